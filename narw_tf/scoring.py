"""What `run` and `evaluate` share: scoring a model on clips, and writing the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy import stats

from narw_tf.clips.clip_set import Clips
from narw_tf.html.clip_report import ScoredClips, write_report
from narw_tf.html.table import CHANCE_WARNING, NextStep
from narw_tf.metrics.clips import (
    COLLAPSED_SPREAD,
    MultiLabelPredictions,
    Predictions,
    embedding_spread,
    predictions_for,
    retrieval_scores,
)
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.network import batched
from narw_tf.outputs import write_csv

_CHANCE_AUC, _CLEAR_AUC = 0.6, 0.9  # Between the two, it depends on how many clips there are.
_LUCK = 0.01


def score(model: ClipClassifier, clips: Clips) -> ScoredClips:
    """Run the model over the clips, for their probabilities and embeddings."""
    both = keras.Model(model.input, [model.output, model.get_layer("embedding").output])
    probabilities, embeddings = batched(both, "Scoring")(clips.waveforms)
    thresholds = list(model.class_thresholds) if model.multi_label else [model.threshold]
    predictions = predictions_for(
        clips.labels, clips.targets, probabilities, clips.class_names, thresholds
    )
    return ScoredClips(
        filenames=clips.filenames.tolist(),
        waveforms=clips.waveforms,
        rate_hz=clips.rate_hz,
        band_hz=model.facts.band_hz,
        simulated=clips.simulated,
        predictions=predictions,
        embeddings=embeddings,
        warnings=diagnose(predictions, embeddings),
    )


def diagnose(predictions: Predictions, embeddings: np.ndarray) -> list[str]:
    """Plain warnings for a model that has learnt nothing usable."""
    warnings = []
    spread = embedding_spread(embeddings)
    if spread < COLLAPSED_SPREAD:
        warnings.append(
            f"The embedding has collapsed: all clips lie near one point (spread {spread:.2g}). "
            "Train for more --steps, or use a loss that pushes classes apart, such as triplet."
        )
    predicted = np.unique(predictions.predicted)
    if len(predicted) == 1:
        warnings.append(
            f"The model predicts one class only: every clip is called "
            f"{predictions.class_names[predicted[0]]}. Train for more --steps, on more "
            "--positives, or with --sampling=balanced."
        )
    for label, name in enumerate(predictions.class_names[1:], 1):
        truth, scores = predictions.truth_and_scores(label)
        if truth.all() or not truth.any():
            continue
        ranks = stats.mannwhitneyu(scores[truth], scores[~truth], alternative="greater")
        auc = ranks.statistic / (truth.sum() * (~truth).sum())
        if auc < _CHANCE_AUC or (auc < _CLEAR_AUC and ranks.pvalue > _LUCK):
            warnings.append(
                f"{CHANCE_WARNING} at finding {name}, as far as {truth.sum():,} test clips of it "
                f"can show (ROC AUC {auc:.2f}; guessing gives 0.5). Do not scan with it. Check "
                "the labels, --band_hz and --clip_seconds, or add examples."
            )
    return warnings


def write_results(
    folder: Path,
    scored: ScoredClips,
    title: str,
    settings: Mapping[str, Any],
    extras: Mapping[str, Any],
    next_steps: Sequence[NextStep],
    suspects: Clips | None = None,
) -> dict[str, Any]:
    """Write `predictions.csv` and `report.html`, and return the content of `metrics.json`.

    Args:
        settings: The table at the end of the report.
        extras: Further metrics: the `notes`, and after training its `history` and `best_step`.
        next_steps: What the report advises, unless the model has learnt nothing.
        suspects: Background that was left out of training, as in `Splits`.
    """
    metrics = write_predictions(folder, scored) | dict(extras)
    shown = list(zip(suspects.filenames, suspects.waveforms, strict=True)) if suspects else []
    write_report(folder / "report.html", scored, metrics, title, settings, next_steps, shown)
    return metrics


def write_predictions(folder: Path, scored: ScoredClips) -> dict[str, Any]:
    """Write `predictions.csv`, and return the clips' metrics."""
    predictions, names = scored.predictions, scored.predictions.class_names
    clips = range(len(scored.filenames))
    columns: dict[str, Any] = {
        "filename": scored.filenames,
        "label": map(predictions.true_names, clips),
        "predicted": map(predictions.predicted_names, clips),
        "score": predictions.scores,
    }
    if len(names) > 2:
        columns |= {
            f"score_{n}": p for n, p in zip(names, predictions.probabilities.T, strict=True)
        }
    if isinstance(predictions, MultiLabelPredictions):
        for name, column in zip(names[1:], predictions.targets.T, strict=True):
            columns[f"holds_{name}"] = ["" if value < 0 else int(value) for value in column]
    write_csv(folder / "predictions.csv", list(columns), zip(*columns.values(), strict=True))
    metrics = predictions.summary() | {"simulated": scored.simulated, "warnings": scored.warnings}
    return metrics | retrieval_scores(scored.embeddings, predictions.labels)
