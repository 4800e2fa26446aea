"""Scoring a finished model on clips, and writing what came out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from narw_tf import outputs
from narw_tf.data.clips import Clips
from narw_tf.layers import Spectrogram
from narw_tf.metrics.clips import Predictions
from narw_tf.metrics.embeddings import COLLAPSED_SPREAD, embedding_spread
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.inference import batched
from narw_tf.reports.clip_report import ScoredClips, write_report

_MISTAKES_SHOWN = 12


def score(model: ClipClassifier, clips: Clips) -> ScoredClips:
    both = keras.Model(model.input, [model.output, model.get_layer("embedding").output])
    probabilities, embeddings = batched(both, "Scoring")(clips.waveforms)
    predictions = Predictions(clips.labels, probabilities, clips.class_names, model.threshold)
    mistakes = predictions.worst_mistakes(_MISTAKES_SHOWN)
    pictures = list(spectrograms(clips.waveforms[mistakes])) if mistakes else []
    return ScoredClips(
        filenames=clips.filenames.tolist(),
        predictions=predictions,
        embeddings=embeddings,
        mistakes=dict(zip(mistakes, pictures, strict=True)),
        clip_seconds=clips.clip_samples / model.sample_rate_hz,
        warnings=diagnose(predictions, embeddings),
    )


def spectrograms(waveforms: np.ndarray) -> np.ndarray:
    return np.asarray(Spectrogram()(waveforms))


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
    *,
    title: str,
    simulated: bool,
    notes: Sequence[str],
    settings: Mapping[str, Any],
    training: Mapping[str, Any],
) -> None:
    """Write the predictions, the report and, last, the metrics. `training` may be empty."""
    _write_predictions(folder / "predictions.csv", scored)
    write_report(
        folder / "report.html",
        scored,
        title=title,
        simulated=simulated,
        notes=notes,
        settings=settings,
        history=training.get("history", []),
        best_step=training.get("best_step"),
    )
    metrics = {
        "format_version": outputs.FORMAT_VERSION,
        **scored.predictions.summary(),
        "simulated": simulated,
        "warnings": scored.warnings,
        "notes": list(notes),
        **training,
    }
    outputs.write_json(folder / outputs.METRICS_FILE, metrics)


def _write_predictions(path: Path, scored: ScoredClips) -> None:
    predictions = scored.predictions
    names = predictions.class_names
    extra = names if len(names) > 2 else ()
    outputs.write_csv(
        path,
        ["filename", "label", "predicted", "score", *(f"score_{name}" for name in extra)],
        (
            [filename, names[label], names[predicted], row[1], *row[: len(extra)]]
            for filename, label, predicted, row in zip(
                scored.filenames,
                predictions.labels,
                predictions.predicted,
                predictions.probabilities,
                strict=True,
            )
        ),
    )
