"""The self-contained page about a model's results on clips, and its figures."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import precision_recall_curve

from narw_tf.html.figures import data_url, draw_spectrogram, report_style
from narw_tf.html.pages import write_page
from narw_tf.html.table import METRIC_TITLES, NextStep, cautions
from narw_tf.metrics.clips import Predictions

_MISTAKES_SHOWN = _SUSPECTS_SHOWN = 12
_CURVE_PANELS = (
    ("Training loss", ("train/loss", "train/*_term")),
    ("Validation", ("validation/roc_auc", "validation/f1", "validation/loss")),
    ("Learning rate", ("train/learning_rate",)),
)


@dataclass(frozen=True, kw_only=True)
class ScoredClips:
    """Clips, with what a model made of them."""

    filenames: list[str]
    waveforms: np.ndarray
    rate_hz: int
    band_hz: tuple[float, float]
    simulated: bool
    predictions: Predictions
    embeddings: np.ndarray
    warnings: list[str]


def write_report(
    path: Path,
    scored: ScoredClips,
    metrics: Mapping[str, Any],
    title: str,
    settings: Mapping[str, Any],
    next_steps: Sequence[NextStep],
    suspects: Sequence[tuple[str, np.ndarray]] = (),
) -> None:
    """Write the page.

    Args:
        metrics: The content of `metrics.json`, with or without a history.
        suspects: The name and waveform of each clip that was left out as it may hold an unmarked
            call, the likeliest first.
    """
    predictions = scored.predictions
    best_step = metrics.get("best_step")
    with report_style():
        write_page(
            path,
            "clip_report.html",
            title=title,
            settings=settings,
            next_steps=next_steps,
            titles=METRIC_TITLES,
            cautions=cautions(metrics),
            metrics=metrics,
            band_hz=scored.band_hz,
            clip_s=scored.waveforms.shape[1] / scored.rate_hz,
            clip_count=len(scored.filenames),
            curves=_learning_curves(metrics["history"], best_step) if best_step else None,
            confusion=_confusion_matrix(predictions),
            precision_recall=_precision_recall(predictions),
            embedding=_embedding_map(scored.embeddings, predictions),
            mistakes=[
                {
                    "picture": _spectrogram(
                        scored.waveforms[index], scored.rate_hz, scored.band_hz
                    ),
                    "filename": scored.filenames[index],
                    "label": predictions.true_names(index),
                    "predicted": predictions.predicted_names(index),
                    "score": predictions.scores[index],
                }
                for index in predictions.worst_mistakes(_MISTAKES_SHOWN)
            ],
            suspect_count=len(suspects),
            suspects={
                filename: _spectrogram(waveform, scored.rate_hz, scored.band_hz)
                for filename, waveform in suspects[:_SUSPECTS_SHOWN]
            },
        )


def _learning_curves(history: Sequence[Mapping[str, float]], best_step: int) -> str:
    figure = Figure((11, 3.5), layout="constrained")
    steps = [epoch["step"] for epoch in history]
    for axes, (title, names) in zip(figure.subplots(1, 3), _CURVE_PANELS, strict=True):
        for pattern in names:
            for name in fnmatch.filter(history[0], pattern):
                label = name.split("/")[1].replace("_", " ")
                axes.plot(steps, [epoch[name] for epoch in history], ".-", label=label)
        axes.axvline(best_step, color="grey", linestyle=":", label="model kept")
        axes.set(title=title, xlabel="Step", ylim=(0, 1.04 * axes.get_ylim()[1]))
        axes.legend(
            fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2, frameon=False
        )
    return data_url(figure)


def _confusion_matrix(predictions: Predictions) -> str:
    counts, names = predictions.confusion, predictions.class_names
    figure, axes = _square(max(3.7, 0.6 * len(names)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix", xlabel="Predicted", ylabel="Label")
    return data_url(figure)


def _precision_recall(predictions: Predictions) -> str:
    figure, axes = _square()
    lines, names = [], []
    for label in np.unique(predictions.labels[predictions.labels > 0]):
        precision, recall, _ = precision_recall_curve(*predictions.truth_and_scores(label))
        lines += axes.step(recall, precision, where="post", color=f"C{label}")
        names.append(predictions.class_names[label])
    headline = predictions.headline()
    lines += axes.plot(headline["recall"], headline["precision"], "ko", clip_on=False)
    axes.legend(lines, [*names, "the model's decision"], frameon=False, loc="lower left")
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return data_url(figure)


def _embedding_map(embeddings: np.ndarray, predictions: Predictions) -> str:
    figure, axes = _square()
    with np.errstate(invalid="ignore"):  # A collapsed embedding has no variance to share out.
        points = PCA(2, random_state=0).fit_transform(embeddings)
    labels = np.unique(predictions.labels)
    dots = [
        axes.plot(*points[predictions.labels == label].T, ".", ms=4, alpha=0.5, c=f"C{label}")[0]
        for label in labels
    ]
    axes.legend(dots, [predictions.class_names[label] for label in labels], markerscale=2)
    axes.set(title="Embedding", xlabel="First principal component", ylabel="Second")
    return data_url(figure)


def _spectrogram(waveform: np.ndarray, rate_hz: int, band_hz: tuple[float, float]) -> str:
    figure = Figure((2.7, 2.1), layout="constrained")
    draw_spectrogram(figure.subplots(), waveform, rate_hz, band_hz)
    return data_url(figure)


def _square(inches: float = 3.7) -> tuple[Figure, Axes]:
    figure = Figure((inches, inches), layout="constrained")
    return figure, figure.subplots()
