"""The study's findings as differences between our runs, with paired bootstrap intervals."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from experiments.study.grids import BALANCED, GRIDS, IMBALANCED, SIZES, Budget, Cell
from experiments.study.published import published
from experiments.study.results import Outcome, Results

RESAMPLES = 2000
_AS_GOOD_WITHIN = 0.01
_SCRATCH, _PRETRAINED = IMBALANCED
_LOSSES = ("cross_entropy", "triplet")


class Finding(NamedTuple):
    """The claim holds if the mean of `better`, plus `allowance`, exceeds the mean of `worse`.

    Attributes:
        metric: The one that the study argues from.
    """

    claim: str
    comparison: str
    better: list[Cell]
    worse: list[Cell]
    metric: str = "accuracy"
    allowance: float = 0.0
    scale: int = 1  # 2 makes the result a difference between two differences.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "agrees" if self.low > 0 else "differs" if self.high < 0 else "cannot tell"


def findings(budget: Budget) -> Iterator[Finding]:
    def cells(
        losses: Iterable[str],
        scenarios: Iterable[str],
        sizes: Iterable[int],
        sampling: str = "balanced",
    ) -> list[Cell]:
        combinations = product(losses, [sampling], scenarios, sizes)
        return [budget.cell(*combination) for combination in combinations]

    entropy, triplet, contrastive = ["cross_entropy"], ["triplet"], ["contrastive"]
    scratch, pretrained, few, many = [_SCRATCH], [_PRETRAINED], SIZES[:2], SIZES[-2:]
    yield Finding(
        "ImageNet weights help when calls are few",
        "Their gain at 16 and 32 calls",
        cells(_LOSSES, pretrained, few),
        cells(_LOSSES, scratch, few),
        "f1",
    )
    yield Finding(
        "They help most when calls are few",
        "That gain, less the one at 512 and 1,024",
        cells(_LOSSES, pretrained, few) + cells(_LOSSES, scratch, many),
        cells(_LOSSES, scratch, few) + cells(_LOSSES, pretrained, many),
        "f1",
        scale=2,
    )
    yield Finding(
        "They help cross-entropy more than triplet loss",
        "The gain of one less that of the other, from 128 calls on",
        cells(entropy, pretrained, SIZES[3:]) + cells(triplet, scratch, SIZES[3:]),
        cells(entropy, scratch, SIZES[3:]) + cells(triplet, pretrained, SIZES[3:]),
        "average_precision",
        scale=2,
    )
    for rival, sampling, losses in (
        ("random ones", "random", entropy + contrastive),
        ("oversampling to 90%", "oversample", [*_LOSSES, *contrastive, "triplet_pp"]),
    ):
        yield Finding(
            f"Balanced batches beat {rival}",
            f"At 64 calls, over the {len(losses)} losses that have both",
            cells(losses, IMBALANCED, [64]),
            cells(losses, IMBALANCED, [64], sampling),
        )
    for claim, winner, loser, start in (
        ("cross-entropy wins when pretrained", entropy, triplet, pretrained),
        ("triplet loss wins from scratch", triplet, entropy, scratch),
    ):
        yield Finding(
            f"Under imbalance, {claim}",
            "Against the other, from 16 to 512 calls",
            cells(winner, start, SIZES[:-1]),
            cells(loser, start, SIZES[:-1]),
        )
    for claim, winner, loser in (
        ("triplet loss beats cross-entropy", triplet, entropy),
        ("contrastive loss is weaker than cross-entropy", entropy, contrastive),
        ("contrastive loss is weaker than triplet loss", triplet, contrastive),
    ):
        yield Finding(
            f"On small balanced sets, {claim}",
            "At 16 and 128 calls",
            cells(winner, BALANCED, [16, 128]),
            cells(loser, BALANCED, [16, 128]),
        )
    yield Finding(
        "512 calls are enough to match the baseline",
        f"Pretrained cross-entropy, plus {_AS_GOOD_WITHIN}, less `lenet` on all the data",
        cells(entropy, pretrained, [512]),
        GRIDS["baselines"](budget)[:1],
        "average_precision",
        _AS_GOOD_WITHIN,
    )


def estimate(finding: Finding, metric: str, results: Results) -> Estimate | None:
    """None until every run exists. All runs are scored on the same resamples of the test clips."""
    cells = finding.better + finding.worse
    outcomes = [outcome for cell in cells if (outcome := results.outcome(cell))]
    if len(outcomes) < len(cells):
        return None
    clips = len(outcomes[0].is_call)
    draws = np.random.default_rng(0).multinomial(clips, np.full(clips, 1 / clips), RESAMPLES)
    weights = np.vstack([np.ones(clips), draws])
    figures = [_METRICS[metric](outcome, weights) for outcome in outcomes]
    better, worse = (part.mean(axis=0) for part in np.split(figures, [len(finding.better)]))
    gaps = finding.scale * (better - worse) + finding.allowance
    return Estimate(gaps[0], *np.quantile(gaps[1:], [0.025, 0.975]))


def published_gap(finding: Finding, metric: str) -> float | None:
    """The same difference between the study's figures, if it prints them all."""
    figures = np.array([published(c, metric) for c in finding.better + finding.worse], float)
    better, worse = (part.mean() for part in np.split(figures, [len(finding.better)]))
    return float(finding.scale * (better - worse)) if np.isfinite(figures).all() else None


def _accuracy(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights @ (outcome.is_call == outcome.is_predicted) / weights.sum(axis=1))


def _f1(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    hits = weights @ (outcome.is_call & outcome.is_predicted)
    return np.asarray(2 * hits / (weights @ outcome.is_call + weights @ outcome.is_predicted))


def _average_precision(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    """scikit-learn's, for every row of `weights` at once: one by one, the page takes minutes."""
    order = np.argsort(-outcome.scores)
    last_of_ties = np.flatnonzero(np.diff(outcome.scores[order], append=-np.inf))
    taken = np.cumsum(weights[:, order], axis=1)[:, last_of_ties]
    hits = np.cumsum((weights * outcome.is_call)[:, order], axis=1)[:, last_of_ties]
    precision = hits / np.maximum(taken, 1)
    return np.asarray((precision * np.diff(hits, prepend=0)).sum(axis=1) / hits[:, -1])


_METRICS = {"accuracy": _accuracy, "f1": _f1, "average_precision": _average_precision}
