"""What a run shows in TensorBoard."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata

from narw_tf.html.figures import spectrogram_picture
from narw_tf.html.table import METRIC_TITLES
from narw_tf.outputs import write_text
from narw_tf.run.page import ScoredClips

_EXAMPLES_PER_CLASS = 4
_PR_THRESHOLDS = 201


class TensorBoardLog:
    """A log that starts afresh from `history`, so that a resumed run shows each epoch once."""

    def __init__(
        self, folder: Path, settings: Mapping[str, Any], history: Sequence[Mapping[str, float]]
    ) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder
        self._audio = "simulated_" if settings["simulated"] else ""
        with _as_os_error():
            self._writer = tf.summary.create_file_writer(str(folder))
        with self._writing(0):
            values = {name: value for name, value in settings.items() if value is not None}
            metrics = [hparams.Metric(f"test/{name}") for name in METRIC_TITLES]
            hparams.hparams_config([hparams.HParam(name) for name in values], metrics)
            hparams.hparams(values)
            if self._audio:
                tf.summary.text("data", "All audio in this run is **simulated**.")
        for epoch in history:
            self.add_epoch(epoch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(tf.errors.OpError):  # All is flushed, so it would only repeat an error.
            self._writer.close()

    @contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        with _as_os_error(), self._writer.as_default(step):  # Which flushes at its end.
            yield

    def add_epoch(self, epoch: Mapping[str, float]) -> None:
        with self._writing(int(epoch["step"])):
            for name, value in epoch.items():
                if name != "step":
                    tf.summary.scalar(name, value)

    def add_examples(
        self, waveforms: np.ndarray, labels: np.ndarray, class_names: Sequence[str]
    ) -> None:
        """Show the spectrograms of the first few clips of each class."""
        with self._writing(0):
            for label, name in enumerate(class_names):
                rows = np.flatnonzero(labels == label)[:_EXAMPLES_PER_CLASS]
                pictures = np.stack([spectrogram_picture(waveforms[row]) for row in rows])
                tag = f"{self._audio}spectrograms/{name}"
                tf.summary.image(tag, pictures, max_outputs=len(pictures))

    def add_test(self, scored: ScoredClips, step: int) -> None:
        predictions = scored.predictions
        with self._writing(step):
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


@contextmanager
def _as_os_error() -> Iterator[None]:
    """TensorFlow has exceptions of its own for a full disk."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError("TensorBoard's log could not be written") from error


def _pr_curve(is_call: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The plug-in's six rows; its own writer works only in TensorFlow 1 graphs."""
    is_above = scores >= np.linspace(0, 1, _PR_THRESHOLDS)[:, None]
    hits, false_alarms = (is_above & is_call).sum(axis=1), (is_above & ~is_call).sum(axis=1)
    rejections, misses = (~is_call).sum() - false_alarms, is_call.sum() - hits
    precision, recall = hits / np.maximum(hits + false_alarms, 1), hits / is_call.sum()
    return np.stack([hits, false_alarms, rejections, misses, precision, recall]).astype(np.float32)
