"""Scores for classified clips. Class 0 is the background and class 1 the class of interest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn import metrics

COLLAPSED_SPREAD = 0.05  # An embedding with less no longer tells its clips apart.

_SHARES = np.linspace(0, 1, 10_001)

DEFAULT_THRESHOLD = 0.5
_CANDIDATES = np.arange(1, 100) / 100
_BLUR = 0.05  # Each score counts as a small cloud, so that no single clip sets the threshold.
_PRIOR_CALLS = 16

_MOST_QUERIES = 1024


@dataclass(frozen=True)
class Predictions:
    """A model's `(clips, classes)` probabilities beside the true labels."""

    labels: NDArray[np.integer]
    probabilities: NDArray[np.floating]
    class_names: Sequence[str]
    threshold: float = 0.5

    @property
    def scores(self) -> NDArray[np.floating]:
        return self.probabilities[:, 1]

    @cached_property
    def predicted(self) -> NDArray[np.integer]:
        """With two classes, whether the score is above the threshold; else the likeliest class."""
        if len(self.class_names) == 2:
            return (self.scores > self.threshold).astype(np.int64)
        return np.asarray(self.probabilities.argmax(axis=1))

    @cached_property
    def confusion(self) -> NDArray[np.integer]:
        """Counts of clips, with a row per true class and a column per predicted class."""
        counts = np.zeros((len(self.class_names),) * 2, np.int64)
        np.add.at(counts, (self.labels, self.predicted), 1)
        return counts

    def truth_and_scores(self, label: int) -> tuple[NDArray[np.bool_], NDArray[np.floating]]:
        """Whether each clip is of a class, and its score for that class."""
        return self.labels == label, self.probabilities[:, label]

    def true_names(self, clip: int) -> str:
        return self.class_names[int(self.labels[clip])]

    def predicted_names(self, clip: int) -> str:
        return self.class_names[int(self.predicted[clip])]

    def headline(self) -> dict[str, float]:
        """Two accuracies over all classes, and five figures for the class of interest."""
        clips = self.confusion.sum(axis=1)
        hits = self.confusion.diagonal()
        return {
            "accuracy": float(hits.sum() / clips.sum()),
            "balanced_accuracy": float(np.mean(hits[clips > 0] / clips[clips > 0])),
            **self._against_the_rest(1),
        }

    def summary(self) -> dict[str, Any]:
        """The headline, the figures of every class that has clips, and the confusion matrix."""
        per_class = {
            self.class_names[label]: {"clips": int(clips), **self._against_the_rest(label)}
            for label, clips in enumerate(self.confusion.sum(axis=1))
            if clips
        }
        return {
            **self.headline(),
            "intervals": score_intervals(self.headline(), self.confusion),
            "threshold": self.threshold,
            "class_names": list(self.class_names),
            "per_class": per_class,
            "confusion_matrix": self.confusion.tolist(),
        }

    def balanced_brier(self) -> float:
        """Squared error of the probabilities, with the same weight for every class.

        Unlike F1 it moves smoothly on a few dozen calls, and unlike a training loss it means the
        same for every method.
        """
        truth = np.eye(len(self.class_names))[self.labels]
        errors = np.square(self.probabilities - truth).sum(axis=1) / 2
        return float(np.mean([errors[self.labels == c].mean() for c in np.unique(self.labels)]))

    def worst_mistakes(self, count: int) -> list[int]:
        """Indices of the most confident mistakes, taking the true classes in turn."""
        belief_in_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        order = np.argsort(belief_in_truth, kind="stable")
        wrong = order[self.predicted[order] != self.labels[order]]
        rank_in_class = np.zeros(len(wrong), np.int64)
        for label in np.unique(self.labels[wrong]):
            members = self.labels[wrong] == label
            rank_in_class[members] = np.arange(members.sum())
        return [int(index) for index in wrong[np.argsort(rank_in_class, kind="stable")][:count]]

    def _against_the_rest(self, label: int) -> dict[str, float]:
        return _figures(*self.truth_and_scores(label), self.predicted == label)


@dataclass(frozen=True, kw_only=True)
class MultiLabelPredictions(Predictions):
    """Predictions in which each class is judged alone, on the clips where its truth is known.

    Attributes:
        targets: A column for each class but the background: 1, 0, or negative for unknown.
        thresholds: One for each of those columns.
    """

    targets: NDArray[np.floating]
    thresholds: Sequence[float]

    @cached_property
    def is_found(self) -> NDArray[np.bool_]:
        return np.asarray(self.probabilities[:, 1:] > self.thresholds)

    @cached_property
    def predicted(self) -> NDArray[np.integer]:
        """The likeliest of the classes that were found, or else the background."""
        likeliest = (self.probabilities[:, 1:] * self.is_found).argmax(axis=1) + 1
        return np.asarray(likeliest * self.is_found.any(axis=1))

    @cached_property
    def confusion(self) -> NDArray[np.integer]:
        """How often each class was found (column) in the clips that hold each class (row)."""
        held, found = (
            np.c_[~is_so.any(axis=1), is_so] for is_so in (self.targets > 0, self.is_found)
        )
        return np.asarray(held.T.astype(np.int64) @ found)

    def truth_and_scores(self, label: int) -> tuple[NDArray[np.bool_], NDArray[np.floating]]:
        column = self.targets[:, label - 1]
        # Among a few clips none may be known to lack the class. The background is the best guess.
        is_known = (column >= 0) | ((self.labels == 0) & (column != 0).all())
        return column[is_known] > 0, self.probabilities[is_known, label]

    def true_names(self, clip: int) -> str:
        return self._names(self.targets[clip] > 0)

    def predicted_names(self, clip: int) -> str:
        return self._names(self.is_found[clip])

    def headline(self) -> dict[str, float]:
        """The accuracies are over every known pair of a clip and a class."""
        is_right = self.is_found == (self.targets > 0)
        sides = [is_right[self.targets[:, c] == side, c] for c in self._columns for side in (0, 1)]
        return {
            "accuracy": float(is_right[self.targets >= 0].mean()),
            "balanced_accuracy": float(np.mean([side.mean() for side in sides if len(side)])),
            **self._against_the_rest(1),
        }

    def summary(self) -> dict[str, Any]:
        per_class = {
            self.class_names[column + 1]: {
                "clips": int((self.targets[:, column] > 0).sum()),
                **self._against_the_rest(column + 1),
                "threshold": self.thresholds[column],
            }
            for column in self._columns
        }
        return {
            **self.headline(),
            "threshold": self.thresholds[0],
            "class_names": list(self.class_names),
            "per_class": per_class,
            "confusion_matrix": self.confusion.tolist(),
            "multi_label": True,
        }

    def balanced_brier(self) -> float:
        errors = np.square(self.probabilities[:, 1:] - self.targets)
        sides = [errors[self.targets[:, c] == side, c] for c in self._columns for side in (0, 1)]
        return float(np.mean([side.mean() for side in sides if len(side)]))

    def worst_mistakes(self, count: int) -> list[int]:
        is_wrong = (self.is_found != (self.targets > 0)) & (self.targets >= 0)
        errors = (np.abs(self.probabilities[:, 1:] - self.targets) * is_wrong).max(axis=1)
        order = np.argsort(-errors, kind="stable")
        return [int(clip) for clip in order[: min(count, is_wrong.any(axis=1).sum())]]

    @cached_property
    def _columns(self) -> list[int]:
        """Of the classes that some clips hold and others lack."""
        truths = (self.truth_and_scores(label)[0] for label in range(1, len(self.class_names)))
        return [column for column, truth in enumerate(truths) if truth.any() and not truth.all()]

    def _names(self, is_so: NDArray[np.bool_]) -> str:
        return "+".join(compress(self.class_names[1:], is_so)) or self.class_names[0]

    def _against_the_rest(self, label: int) -> dict[str, float]:
        truth, scores = self.truth_and_scores(label)
        return _figures(truth, scores, scores > self.thresholds[label - 1])


def predictions_for(
    labels: NDArray[np.integer],
    targets: NDArray[np.floating] | None,
    probabilities: NDArray[np.floating],
    class_names: Sequence[str],
    thresholds: Sequence[float] = (),
) -> Predictions:
    """Multi-label predictions if there are `targets`. The `thresholds` are 0.5 unless given."""
    thresholds = thresholds or [0.5] * (len(class_names) - 1)
    if targets is None:
        return Predictions(labels, probabilities, class_names, thresholds[0])
    return MultiLabelPredictions(
        labels, probabilities, class_names, targets=targets, thresholds=thresholds
    )


def _figures(
    truth: NDArray[np.bool_], scores: NDArray[np.floating], is_claimed: NDArray[np.bool_]
) -> dict[str, float]:
    hits, actual, claimed = (truth & is_claimed).sum(), truth.sum(), is_claimed.sum()
    return {
        "precision": float(hits / max(claimed, 1)),
        "recall": float(hits / actual),
        "f1": float(2 * hits / (actual + claimed)),
        "average_precision": float(metrics.average_precision_score(truth, scores)),
        "roc_auc": float(metrics.roc_auc_score(truth, scores)),
    }


def score_intervals(
    values: Mapping[str, Any], confusion: NDArray[np.integer]
) -> dict[str, list[float]]:
    """95% score intervals of the headline, which stay wide when a few clips are all right.

    They take the clips as independent, and do not cover other seeds or sites.
    """
    clips = confusion.sum(axis=1)
    calls, hits, claimed = clips[1], confusion[1, 1], confusion[:, 1].sum()
    others, either = clips.sum() - calls, calls + claimed - hits
    recalls = [wilson(confusion[n, n] / c, c) for n, c in enumerate(clips) if c]
    # Hanley and McNeil's variance, with both classes at their mean size as Newcombe has it.
    spread = 1 + (clips.sum() / 2 - 1) * ((1 - _SHARES) / (2 - _SHARES) + _SHARES / (1 + _SHARES))
    return {
        "accuracy": wilson(values["accuracy"], clips.sum()),
        "balanced_accuracy": np.mean(recalls, axis=0).tolist(),
        "precision": wilson(values["precision"], claimed),
        "recall": wilson(values["recall"], calls),
        "f1": [2 * share / (1 + share) for share in wilson(hits / either, either)],
        "average_precision": wilson(values["average_precision"], calls),
        "roc_auc": wilson(values["roc_auc"], calls * others / spread),
    }


def wilson(share: float, trials: Any) -> list[float]:
    """Return Wilson's 95% interval: the true shares from which this one is no surprise."""
    fits = _SHARES[(share - _SHARES) ** 2 * trials <= 1.96**2 * _SHARES * (1 - _SHARES)]
    return [float(fits.min(initial=share)), float(fits.max(initial=share))]


def embedding_spread(embeddings: np.ndarray) -> float:
    """The root-mean-square distance from their mean, at unit length: 0 for one point, up to 1."""
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    return float(np.sqrt(unit.var(axis=0).sum()))


def fit_threshold(
    call_scores: NDArray[np.floating], background_scores: NDArray[np.floating]
) -> float:
    """The threshold with the best expected F1, were calls and background equally common.

    Three held-out calls say little about recall, so they are pooled with `_PRIOR_CALLS` imagined
    ones, whose scores are the more likely the higher they are.
    """
    hits = _count_above(call_scores) + _PRIOR_CALLS * (1 - _CANDIDATES**2)
    recall = hits / (len(call_scores) + _PRIOR_CALLS)
    false_share = _count_above(background_scores) / len(background_scores)
    return float(_CANDIDATES[np.argmax(recall / (1 + recall + false_share))])


def _count_above(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(expit((scores[:, None] - _CANDIDATES) / _BLUR).sum(axis=0))


def retrieval_scores(
    embeddings: NDArray[np.floating], labels: NDArray[np.integer]
) -> dict[str, float]:
    """Precision at 1 and MAP@R, with each clip as a query among the others, by cosine.

    R is the number of other clips of the query's class. Of many clips, an even sample serve as
    queries. The result is empty if no class has two clips.
    """
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    relevant = np.bincount(labels)[labels] - 1
    queries = np.flatnonzero(relevant)
    scores = []
    for query in queries[:: max(1, -(-len(queries) // _MOST_QUERIES))]:
        is_kin = labels == labels[query]
        order = np.lexsort([is_kin, -(unit @ unit[query])])  # A tie earns nothing.
        hits = is_kin[order[order != query][: relevant[query]]]
        scores.append((hits[0], np.mean(hits * hits.cumsum() / np.arange(1, len(hits) + 1))))
    means = np.mean(scores, axis=0).tolist() if scores else []
    return dict(zip(("precision_at_1", "map_at_r"), means, strict=False))
