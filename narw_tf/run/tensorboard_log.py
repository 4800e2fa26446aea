"""What a run shows in TensorBoard."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata

from narw_tf.clips.clip_set import Clips
from narw_tf.html.clip_report import ScoredClips
from narw_tf.html.figures import draw_spectrogram, report_style
from narw_tf.outputs import write_text

_EXAMPLES_PER_CLASS = 3
_PR_THRESHOLDS = 201
_LONGEST_TITLE = 36


class TensorBoardLog:
    """A run's log, which begins with the epochs of `history`."""

    def __init__(
        self, folder: Path, settings: Mapping[str, Any], history: Sequence[Mapping[str, float]]
    ) -> None:
        self._folder = folder
        self._audio = "simulated_" if settings["simulated"] else ""
        with _as_os_error():
            self._writer = tf.summary.create_file_writer(str(folder))
        with self._writing(0):
            # Given no list of columns, TensorBoard takes every run's and leads with those that
            # differ. Without a trial's name it would merge runs with equal settings.
            values = {name: "none" if value is None else value for name, value in settings.items()}
            run = folder.parent.resolve()  # A narrow column shows only the name's beginning.
            hparams.hparams(values, trial_id=f"{run.name} in {run.parent}")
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

    def add_examples(self, clips: Clips, band_hz: tuple[float, float]) -> None:
        """Show the spectrograms of the first few clips of each class."""
        for label, name in enumerate(clips.class_names):
            rows = np.flatnonzero(clips.labels == label)[:_EXAMPLES_PER_CLASS]
            caption = f"{'Simulated t' if clips.simulated else 'T'}raining clips of {name}"
            with report_style():
                picture = _spectrograms(clips.take(rows), band_hz, caption)
            with self._writing(0):
                tf.summary.image(
                    f"{self._audio}spectrograms/{name}",
                    picture[None],
                    description="Before augmentation. Brighter is louder within a clip.",
                )

    def add_result(self, scored: ScoredClips, kept_epoch: Mapping[str, float], step: int) -> None:
        """Log the kept model's figures, on the test clips and on the validation clips."""
        predictions = scored.predictions
        with self._writing(step):
            # The hparams view leads with the first five scalars by name, each at its last step.
            tf.summary.scalar("result/validation_loss", kept_epoch["validation/loss"])
            for name in ("f1", "roc_auc"):
                tf.summary.scalar(f"result/validation_{name}", kept_epoch[f"validation/{name}"])
                tf.summary.scalar(f"result/test_{name}", predictions.headline()[name])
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


def _spectrograms(clips: Clips, band_hz: tuple[float, float], caption: str) -> np.ndarray:
    """An RGBA picture of some clips, each under its name."""
    figure = Figure((3.5, 5.5), dpi=100, layout="constrained")  # As wide as TensorBoard's card.
    # With `wrap`, Matplotlib would read dollar signs in a class's name as mathematics.
    figure.suptitle(textwrap.fill(caption, _LONGEST_TITLE), fontsize=10)
    for index, (waveform, name) in enumerate(zip(clips.waveforms, clips.filenames, strict=True)):
        axes = figure.add_subplot(_EXAMPLES_PER_CLASS, 1, index + 1)
        draw_spectrogram(axes, waveform, clips.rate_hz, band_hz)
        axes.set_title(name[-_LONGEST_TITLE:].encode(errors="replace").decode(), fontsize=8)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def _pr_curve(is_call: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The plug-in's six rows; its own writer works only in TensorFlow 1 graphs."""
    is_above = scores >= np.linspace(0, 1, _PR_THRESHOLDS)[:, None]
    hits, false_alarms = (is_above & is_call).sum(axis=1), (is_above & ~is_call).sum(axis=1)
    rejections, misses = (~is_call).sum() - false_alarms, is_call.sum() - hits
    precision, recall = hits / np.maximum(hits + false_alarms, 1), hits / is_call.sum()
    return np.stack([hits, false_alarms, rejections, misses, precision, recall]).astype(np.float32)
