"""A zip for PAMGuard's Raw Deep Learning Classifier: a SavedModel and its settings."""

import json
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from narw_tf.exports import saved_model
from narw_tf.exports.saved_model import Scorer
from narw_tf.models.classifier import ClipClassifier

RUNTIME = saved_model.RUNTIME

_SLACK_SAMPLES = 4  # PAMGuard's resampler may drop a sample.


def write(model: ClipClassifier, path: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved_model.write(model, folder, partial(_to_length, samples=model.clip_samples))
        # PAMGuard takes the first .pb file that it meets for the model.
        (folder / "fingerprint.pb").unlink(missing_ok=True)
        (folder / "settings.pdtf").write_text(json.dumps(_settings(model), indent=2))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for entry in sorted(folder.rglob("*")):
                archive.write(entry, entry.relative_to(folder).as_posix())


def load(path: Path) -> Scorer:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        return saved_model.load(Path(folder))


def _to_length(waveforms: tf.Tensor, samples: int) -> tf.Tensor:
    """A segment of quite another length is a wrong setting, and must not get a score."""
    length = tf.shape(waveforms)[1]
    fits = tf.debugging.Assert(
        tf.abs(length - samples) <= _SLACK_SAMPLES,
        [f"This model takes segments of {samples} samples at 1000 Hz, not", length],
    )
    with tf.control_dependencies([fits]):
        padded = tf.pad(waveforms, [[0, 0], [0, _SLACK_SAMPLES]], mode="SYMMETRIC")
    return tf.ensure_shape(padded[:, :samples], [None, samples])


def _settings(model: ClipClassifier) -> dict[str, Any]:
    names = list(model.class_names)
    return {
        "framework_info": {"framework": "Bespoke"},
        "version_info": {"version": 1},
        "model_info": {"input_shape": [-1, model.clip_samples], "output_shape": [-1, len(names)]},
        "class_info": {"num_class": len(names), "name_class": names},
        "seg_size": {"size_ms": 1000 * model.clip_samples / model.sample_rate_hz},
        "transforms": [{"name": "load_audio", "params": {"sr": model.sample_rate_hz}}],
    }
