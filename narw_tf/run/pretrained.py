"""The weights that training starts from: none, ImageNet's, or those of a saved model."""

import hashlib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from narw_tf.clips.classes import name_key
from narw_tf.errors import InputError
from narw_tf.models.imagenet import LayerWeights, read_imagenet_weights
from narw_tf.models.metadata import (
    BUNDLED,
    GENERAL,
    model_file,
    read_metadata,
    refusing_damage,
)
from narw_tf.run.model_input import ModelInput, Species
from narw_tf.runtime import start_tensorflow

_OF_UPCALLS = ModelInput()


@dataclass(frozen=True)
class InitialWeights:
    """What `--init` stands for. Only reading the weights of a saved model loads TensorFlow.

    Attributes:
        name: `scratch`, `imagenet`, `bundled` or `model`.
        backbone: The network that they fit, or None for any.
        model_input: The rate and band that they were learnt in.
        imagenet_source: `--imagenet_weights`, for `imagenet`.
        file: The saved model, for `bundled` and `model`.
        fingerprint: A hash of that model's weights.
        species: The codes that it states for its classes.
    """

    name: str
    backbone: str | None = None
    model_input: ModelInput = _OF_UPCALLS
    imagenet_source: str | None = None
    file: Path | None = None
    fingerprint: str | None = None
    species: Species = ()

    def read(self, class_names: Sequence[str]) -> LayerWeights:
        """The weights of each layer that is of use to a model of these classes."""
        if self.file is None:
            return read_imagenet_weights(self.imagenet_source) if self.imagenet_source else {}
        start_tensorflow()
        from narw_tf.models.classifier import load_model

        model = load_model(self.file)
        unfit = {"decision"}  # It holds references, which every run collects anew.
        labels = {name_key(name): label for label, name in enumerate(model.class_names)}
        if any(labels.get(name_key(name), new) != new for new, name in enumerate(class_names)):
            unfit.add("probabilities")  # It would give one class the scores of another.
        layers = [layer for layer in model.layers if layer.name not in unfit]
        return {layer.name: layer.get_weights() for layer in layers if layer.weights}


def find_initial_weights(init: str, backbone: str | None, imagenet_source: str) -> InitialWeights:
    """Resolve `--init`. Raises InputError if it cannot be read or does not fit `backbone`."""
    if init == "scratch":
        return InitialWeights(init)
    if init == "imagenet":
        weights = InitialWeights(init, "resnet18", imagenet_source=imagenet_source)
    else:
        weights = _saved_model(init)
    if backbone not in (None, weights.backbone):
        raise InputError(
            f"--init={init} gives the weights of a {weights.backbone}, which do not fit "
            f"--backbone={backbone}; drop --backbone, or use --init=scratch"
        )
    return weights


def _saved_model(init: str) -> InitialWeights:
    if init != BUNDLED and not Path(init).expanduser().exists():
        raise InputError(
            f"--init={init} does not exist; give scratch, imagenet, bundled, or the model.keras "
            "of a finished run"
        )
    metadata, file = read_metadata(init), model_file(init)
    if metadata.backbone is None:
        raise InputError(f"--init={init} has none of the --backbone networks; give another model")
    with refusing_damage(file), zipfile.ZipFile(file) as archive:
        fingerprint = hashlib.sha256(archive.read("model.weights.h5")).hexdigest()[:16]
    name = BUNDLED if init == BUNDLED else "model"
    band_hz = metadata.band_hz if metadata.backbone in ("field", GENERAL) else _OF_UPCALLS.band_hz
    model_input = ModelInput(metadata.sample_rate_hz, band_hz)
    if metadata.backbone == GENERAL or not model_input.is_upcall_band:
        # The clip's length then decides the spectrogram too.
        model_input = replace(model_input, clip_s=metadata.clip_s)
    return InitialWeights(
        name,
        metadata.backbone,
        model_input,
        file=file,
        fingerprint=fingerprint,
        species=metadata.species,
    )
