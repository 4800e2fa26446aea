"""The model that users keep: one Keras file from waveforms to class probabilities."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras
import pandas as pd
from numpy.typing import ArrayLike

import narw_tf.layers  # These register the layers that a saved model names.
import narw_tf.models.front_ends
import narw_tf.models.general
import narw_tf.models.heads
import narw_tf.models.residual_layer  # noqa: F401
from narw_tf.errors import InputError
from narw_tf.models.detecting import detect_in_array
from narw_tf.models.metadata import (
    STORED_FIELDS,
    ModelMetadata,
    model_file,
    read_metadata,
    refusing_damage,
)
from narw_tf.models.sliding import SlidingModel


@keras.saving.register_keras_serializable("narw_tf")
class ClipClassifier(keras.Model):
    """A functional model from `(batch, clip_samples)` to `(batch, classes)`, with its metadata.

    Each stored field of the metadata is also an attribute, which is saved if you change it.
    """

    def __init__(self, graph: keras.Model, facts: ModelMetadata) -> None:
        super().__init__(inputs=graph.input, outputs=graph.output, name="clip_classifier")
        for name, value in facts.stored().items():
            setattr(self, name, value)

    @property
    def facts(self) -> ModelMetadata:
        """What `read_metadata` would say of this model, less the file's path and checksum."""
        config = self.get_config()
        return ModelMetadata(**config["facts"]).with_layers(config["graph"]["layers"])

    def detect(
        self,
        waveform: ArrayLike,
        rate_hz: int,
        *,
        threshold: float | Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Find the calls in an array, as `python -m narw_tf.detect` would in a file that holds it.

        Args:
            waveform: Shape `(samples,)` or `(samples, channels)`, as `soundfile.read` gives it.
            rate_hz: Its sample rate. It is resampled to the model's.
            threshold: The lowest score returned, or one for each label. Default: the model's own.

        Returns:
            A row for each detection, with the columns of `detections.csv` that need no file:
            `channel`, `start`, `end`, `label`, `score` and the call's measurements.

        Raises:
            InputError: If the waveform has another shape, is too short, or lacks the model's band.

        Example:
            calls = narw_tf.load_model("bundled").detect(*soundfile.read("buoy.wav"))
        """
        with tempfile.TemporaryDirectory() as folder:  # A scan reads the weights from a file.
            self.save(Path(folder, "model.keras"))
            model = read_metadata(folder)
            return detect_in_array(model, SlidingModel(model, self), waveform, rate_hz, threshold)

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name="graph")
        facts = ModelMetadata(**{name: getattr(self, name) for name in STORED_FIELDS})
        # Keras quotes the config when it cannot find this class, and that should name the remedy.
        remedy = {"open_with": "narw_tf.load_model"}
        return {"graph": graph.get_config(), "facts": facts.stored(), **remedy}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        graph = keras.Model.from_config(config["graph"], custom_objects)
        return cls(graph, ModelMetadata(**config["facts"]))


def load_model(path: str | os.PathLike[str]) -> ClipClassifier:
    """Open a model, in Keras's safe mode.

    Args:
        path: A `model.keras`, the run folder that holds it, or `"bundled"`.

    Returns:
        A Keras model from waveforms `(batch, clip_samples)` to probabilities `(batch, classes)`,
        with the attributes `class_names`, `sample_rate_hz`, `clip_samples`, `threshold`,
        `detection_threshold`, `detection_false_per_hour`, `simulated` and `format_version`.

    Raises:
        InputError: If the file is missing, damaged, not ours, or from a newer release.

    Example:
        >>> load_model("bundled").input_shape
        (None, 2000)
    """
    read_metadata(path)  # Refuses a newer format, which Keras would misread.
    file = model_file(path)
    with refusing_damage(file):
        try:
            model: ClipClassifier = keras.saving.load_model(file, compile=False, safe_mode=True)
        except TypeError as error:
            if not (unknown := re.search(r"Could not locate \w+ '(\w+)'", str(error))):
                raise
            raise InputError(
                f"{file} needs {unknown[1]}, which this program does not define; use the model "
                "from Python, after importing the module that registers it with Keras"
            ) from error
    return model
