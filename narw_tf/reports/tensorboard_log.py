"""What a run shows in TensorBoard."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata

from narw_tf.metrics.clips import HEADLINE_METRICS
from narw_tf.outputs import write_text
from narw_tf.reports.clip_report import ScoredClips
from narw_tf.reports.figures import coloured

_PR_THRESHOLDS = 201


class TensorBoardLog:
    """A log that starts afresh from `history`, so that a resumed run shows each epoch once."""

    def __init__(
        self, folder: Path, settings: Mapping[str, Any], history: Sequence[Mapping[str, float]]
    ) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder
        self._audio = "simulated_" if settings["simulated"] else ""
        self._writer = tf.summary.create_file_writer(str(folder))
        with self._writer.as_default(step=0):
            values = {name: value for name, value in settings.items() if value is not None}
            metrics = [hparams.Metric(f"test/{name}") for name in HEADLINE_METRICS]
            hparams.hparams_config([hparams.HParam(name) for name in values], metrics)
            hparams.hparams(values)
            if self._audio:
                tf.summary.text("data", "All audio in this run is **simulated**.")
        for epoch in history:
            self.add_epoch(epoch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def add_epoch(self, epoch: Mapping[str, float]) -> None:
        with self._writer.as_default(step=int(epoch["step"])):
            for name, value in epoch.items():
                if name != "step":
                    tf.summary.scalar(name, value)

    def add_spectrograms(self, class_name: str, decibels: np.ndarray) -> None:
        pictures = np.stack([coloured(clip) for clip in decibels])
        with self._writer.as_default(step=0):
            tag = f"{self._audio}spectrograms/{class_name}"
            tf.summary.image(tag, pictures, max_outputs=len(pictures))

    def add_test(self, scored: ScoredClips, step: int) -> None:
        predictions = scored.predictions
        with self._writer.as_default(step=step):
            for name, value in predictions.headline().items():
                tf.summary.scalar(f"test/{name}", value)
            metadata = pr_curve_metadata.create_summary_metadata(
                "test/pr_curve", predictions.class_names[1], _PR_THRESHOLDS
            )
            curve = _pr_curve(predictions.labels == 1, predictions.scores)
            tf.summary.write("test/pr_curve", curve, metadata=metadata)
        self._add_embedding(scored)

    def _add_embedding(self, scored: ScoredClips) -> None:
        predictions, names = scored.predictions, scored.predictions.class_names
        np.savetxt(self._folder / "embeddings.tsv", scored.embeddings, "%.5g", "\t")
        rows = [("label", "predicted", "filename")] + [
            (names[label], names[predicted], filename)
            for label, predicted, filename in zip(
                predictions.labels, predictions.predicted, scored.filenames, strict=True
            )
        ]
        # The projector splits at tabs and line ends, and knows no quoting.
        lines = ["\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows]
        write_text(self._folder / "metadata.tsv", "".join(lines))
        config = projector.ProjectorConfig()
        config.embeddings.add(
            tensor_name=f"{self._audio}test_clips",
            tensor_path="embeddings.tsv",
            metadata_path="metadata.tsv",
        )
        projector.visualize_embeddings(str(self._folder), config)


def _pr_curve(is_call: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The plug-in's six rows; its own writer works only in TensorFlow 1 graphs."""
    is_above = scores >= np.linspace(0, 1, _PR_THRESHOLDS)[:, None]
    hits, false_alarms = (is_above & is_call).sum(axis=1), (is_above & ~is_call).sum(axis=1)
    rejections, misses = (~is_call).sum() - false_alarms, is_call.sum() - hits
    precision, recall = hits / np.maximum(hits + false_alarms, 1), hits / is_call.sum()
    return np.stack([hits, false_alarms, rejections, misses, precision, recall]).astype(np.float32)
