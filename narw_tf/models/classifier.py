"""The model that users keep: one Keras file from waveforms to class probabilities."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass
from typing import Any, Self

import keras

import narw_tf.layers  # These register the layers that a saved model names.
import narw_tf.models.front_ends  # noqa: F401
from narw_tf.errors import InputError
from narw_tf.models.metadata import model_file

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelFacts:
    """What a program must know to use a model. Each field is also an attribute of the model.

    Attributes:
        class_names: In output order: the background, the class of interest, then any others.
        threshold: With two classes, a clip that scores above it is a call.
        detection_threshold: The threshold for scanning, at which background validation clips
            raised about `detection_false_per_hour` false alarms or fewer.
        simulated: Whether the model was trained on simulated audio alone.
    """

    class_names: list[str]
    sample_rate_hz: int
    clip_samples: int
    threshold: float
    detection_threshold: float
    detection_false_per_hour: float
    simulated: bool
    format_version: int = FORMAT_VERSION


@keras.saving.register_keras_serializable("narw_tf")
class ClipClassifier(keras.Model):
    """A functional model from `(batch, clip_samples)` to `(batch, classes)`, with its facts."""

    def __init__(self, graph: keras.Model, facts: ModelFacts) -> None:
        super().__init__(inputs=graph.input, outputs=graph.output, name="clip_classifier")
        for name, value in asdict(facts).items():
            setattr(self, name, value)

    @property
    def facts(self) -> ModelFacts:
        values = {name: getattr(self, name) for name in ModelFacts.__dataclass_fields__}
        return ModelFacts(**{**values, "class_names": list(self.class_names)})

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name="graph")
        return {"graph": graph.get_config(), "facts": asdict(self.facts)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        graph = keras.Model.from_config(config["graph"], custom_objects)
        return cls(graph, ModelFacts(**config["facts"]))


def load_model(path: str | os.PathLike[str]) -> ClipClassifier:
    """Open a `model.keras`, the run folder that holds it or `"bundled"`, in Keras's safe mode.

    Returns:
        A Keras model from waveforms `(batch, clip_samples)` to probabilities `(batch, classes)`,
        with the attributes `class_names`, `sample_rate_hz`, `clip_samples`, `threshold`,
        `detection_threshold`, `detection_false_per_hour`, `simulated` and `format_version`.

    Raises:
        InputError: If the file is missing, damaged, not ours, or from a newer release.
    """
    file = model_file(path)
    try:
        with zipfile.ZipFile(file) as archive:
            version = json.loads(archive.read("config.json"))["config"]["facts"]["format_version"]
        if version <= FORMAT_VERSION:
            model: ClipClassifier = keras.saving.load_model(file, compile=False, safe_mode=True)
            return model
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} is damaged or is not a narw_tf model ({type(error).__name__}); "
            "give the model.keras of a finished run, with its .keras ending"
        ) from error
    raise InputError(f"{file} has model format {version}, from a newer narw_tf; upgrade narw_tf")
