"""Scoring a finished model on clips, and writing the predictions and the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from narw_tf.data.clips import Clips
from narw_tf.metrics.clips import COLLAPSED_SPREAD, Predictions, embedding_spread
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.inference import batched
from narw_tf.outputs import write_csv
from narw_tf.reports.clip_report import ScoredClips, write_report


def score(model: ClipClassifier, clips: Clips) -> ScoredClips:
    """Run the model over the clips, for their probabilities and embeddings."""
    both = keras.Model(model.input, [model.output, model.get_layer("embedding").output])
    probabilities, embeddings = batched(both, "Scoring")(clips.waveforms)
    predictions = Predictions(clips.labels, probabilities, clips.class_names, model.threshold)
    return ScoredClips(
        filenames=clips.filenames.tolist(),
        waveforms=clips.waveforms,
        rate_hz=clips.rate_hz,
        simulated=clips.simulated,
        predictions=predictions,
        embeddings=embeddings,
        warnings=diagnose(predictions, embeddings),
    )


def diagnose(predictions: Predictions, embeddings: np.ndarray) -> list[str]:
    """Plain warnings for a model that has learnt nothing usable."""
    warnings = []
    if (spread := embedding_spread(embeddings)) < COLLAPSED_SPREAD:
        warnings.append(
            f"The embedding has collapsed: all clips lie near one point (spread {spread:.2g}). "
            "Train for more --steps, or use a loss that pushes classes apart, such as triplet."
        )
    if len(predicted := np.unique(predictions.predicted)) == 1:
        warnings.append(
            f"The model predicts one class only: every clip is called "
            f"{predictions.class_names[predicted[0]]}. Train for more --steps, on more "
            "--positives, or with --sampling=balanced."
        )
    return warnings


def write_results(
    folder: Path,
    scored: ScoredClips,
    title: str,
    settings: Mapping[str, Any],
    extras: Mapping[str, Any],
) -> dict[str, Any]:
    """Write `predictions.csv` and `report.html`, and return the content of `metrics.json`.

    Args:
        settings: The table at the end of the report.
        extras: Further metrics: the `notes`, and after training its `history` and `best_step`.
    """
    predictions, names = scored.predictions, scored.predictions.class_names
    further = names if len(names) > 2 else ()
    columns = scored.filenames, predictions.labels, predictions.predicted, predictions.probabilities
    write_csv(
        folder / "predictions.csv",
        ["filename", "label", "predicted", "score", *(f"score_{name}" for name in further)],
        (
            [filename, names[label], names[predicted], row[1], *row[: len(further)]]
            for filename, label, predicted, row in zip(*columns, strict=True)
        ),
    )
    metrics = predictions.summary() | {"simulated": scored.simulated, "warnings": scored.warnings}
    metrics |= extras
    write_report(folder / "report.html", scored, metrics, title, settings)
    return metrics
