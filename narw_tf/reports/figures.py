"""The figures of a report, as PNG data URLs."""

import base64
import fnmatch
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import precision_recall_curve

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.metrics.clips import Predictions

_STYLE = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}
_CURVE_PANELS = (
    ("Training loss", ("train/loss", "train/*_term")),
    ("Validation", ("validation/roc_auc", "validation/f1", "validation/loss")),
    ("Learning rate", ("train/learning_rate",)),
)
_SHOWN_RANGE_PERCENTILES = (20, 99.9)


@contextmanager
def report_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The page's tables still show a name that the plotting font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def learning_curves(history: Sequence[Mapping[str, float]], best_step: int) -> str:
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


def confusion_matrix(predictions: Predictions) -> str:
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


def precision_recall(predictions: Predictions) -> str:
    figure, axes = _square()
    lines, names = [], []
    for label in np.unique(predictions.labels[predictions.labels > 0]):
        precision, recall, _ = precision_recall_curve(
            predictions.labels == label, predictions.probabilities[:, label]
        )
        lines += axes.step(recall, precision, where="post", color=f"C{label}")
        names.append(predictions.class_names[label])
    headline = predictions.headline()
    lines += axes.plot(headline["recall"], headline["precision"], "ko", clip_on=False)
    axes.legend(lines, [*names, "the model's decision"], frameon=False, loc="lower left")
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return data_url(figure)


def embedding_map(embeddings: np.ndarray, predictions: Predictions) -> str:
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


def spectrogram(decibels: np.ndarray, seconds: float) -> str:
    figure = Figure((2.7, 2.1), layout="constrained")
    axes = figure.subplots()
    extent = (0, seconds, 0, SAMPLE_RATE_HZ / 2)
    axes.imshow(coloured(decibels), aspect="auto", extent=extent)
    axes.set(xlabel="Time (s)", ylabel="Frequency (Hz)")
    return data_url(figure)


def coloured(decibels: np.ndarray) -> np.ndarray:
    """An RGB picture of one `(frames, bands)` spectrogram, with low frequencies at the bottom."""
    low, high = np.percentile(decibels, _SHOWN_RANGE_PERCENTILES)
    brightness = (decibels.T[::-1] - low) / max(high - low, 1e-6)
    return np.asarray(matplotlib.colormaps["magma"](brightness, bytes=True))[..., :3]


def _square(inches: float = 3.7) -> tuple[Figure, Axes]:
    figure = Figure((inches, inches), layout="constrained")
    return figure, figure.subplots()


def data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
