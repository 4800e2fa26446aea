"""The self-contained page about a model's results on clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from narw_tf.metrics.clips import Predictions
from narw_tf.outputs import write_text
from narw_tf.reports import figures
from narw_tf.reports.table import METRIC_TITLES


@dataclass(frozen=True)
class ScoredClips:
    """A model's view of some clips. `mistakes` maps the worst clips' indices to spectrograms."""

    filenames: list[str]
    predictions: Predictions
    embeddings: np.ndarray
    mistakes: dict[int, np.ndarray]
    clip_seconds: float
    warnings: list[str]


def write_report(
    path: Path,
    scored: ScoredClips,
    *,
    title: str,
    simulated: bool,
    notes: Sequence[str],
    settings: Mapping[str, Any],
    history: Sequence[Mapping[str, float]],
    best_step: int | None,
) -> None:
    predictions, names = scored.predictions, scored.predictions.class_names
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    with figures.report_style():
        page = environment.get_template("clip_report.html").render(
            title=title,
            simulated=simulated,
            warnings=scored.warnings,
            notes=notes,
            settings=settings,
            titles=METRIC_TITLES,
            metrics=predictions.summary(),
            clip_count=len(scored.filenames),
            best_step=best_step,
            curves=figures.learning_curves(history, best_step) if best_step else None,
            confusion=figures.confusion_matrix(predictions),
            precision_recall=figures.precision_recall(predictions),
            embedding=figures.embedding_map(scored.embeddings, predictions),
            mistakes=[
                {
                    "picture": figures.spectrogram(decibels, scored.clip_seconds),
                    "filename": scored.filenames[index],
                    "label": names[predictions.labels[index]],
                    "predicted": names[predictions.predicted[index]],
                    "score": predictions.scores[index],
                }
                for index, decibels in scored.mistakes.items()
            ],
        )
    write_text(path, page)
