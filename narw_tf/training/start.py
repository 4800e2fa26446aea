"""Where a run's initial weights come from. Only reading those of a model loads TensorFlow."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

from narw_tf.data.classes import name_key
from narw_tf.errors import InputError
from narw_tf.models.imagenet import LayerWeights, read_imagenet_weights
from narw_tf.models.metadata import BUNDLED, model_file
from narw_tf.runtime import start_tensorflow
from narw_tf.training.config import RunConfig

_BACKBONE_BY_FIRST_LAYER = {
    "compact0_conv": "compact",
    "compact_median0_conv": "compact_median",
    "lenet0_conv": "lenet",
    "stem_conv": "resnet18",
}


@dataclass(frozen=True)
class Start:
    """The meaning of `--init`, and the backbone that goes with it.

    Attributes:
        name: `scratch`, `imagenet`, `bundled` or `model`.
        backbone: None leaves it to the scenario and the amount of data.
        file: The saved model, for the last two.
    """

    name: str
    backbone: str | None
    file: Path | None = None
    fingerprint: str | None = None

    def weights(self, config: RunConfig, class_names: tuple[str, ...]) -> LayerWeights:
        if self.file is None:
            is_pretrained = self.name == "imagenet"
            return read_imagenet_weights(str(config.imagenet_weights)) if is_pretrained else {}
        start_tensorflow()
        from narw_tf.models.classifier import load_model

        model = load_model(self.file)
        unfit = {"decision"}  # It holds references, which every run collects anew.
        labels = {name_key(name): label for label, name in enumerate(model.class_names)}
        if any(labels.get(name_key(name), new) != new for new, name in enumerate(class_names)):
            unfit.add("probabilities")  # It would give one class the scores of another.
        layers = [layer for layer in model.layers if layer.name not in unfit]
        return {layer.name: layer.get_weights() for layer in layers if layer.weights}


def choose_start(config: RunConfig) -> Start:
    init = str(config.init or config.defaults.init)
    if init == "scratch":
        return Start(init, config.backbone)
    start = Start(init, "resnet18") if init == "imagenet" else _saved_model(init)
    if config.backbone not in (None, start.backbone):
        raise InputError(
            f"--init={init} gives the weights of a {start.backbone}, which do not fit "
            f"--backbone={config.backbone}; drop --backbone, or use --init=scratch"
        )
    return start


def _saved_model(init: str) -> Start:
    if init != BUNDLED and not Path(init).expanduser().exists():
        raise InputError(
            f"--init={init} does not exist; give scratch, imagenet, bundled, or the model.keras "
            "of a finished run"
        )
    file = model_file(init)
    try:
        with zipfile.ZipFile(file) as archive:
            layers = json.loads(archive.read("config.json"))["config"]["graph"]["layers"]
            digest = hashlib.sha256(archive.read("model.weights.h5")).hexdigest()
        (first,) = {layer["name"] for layer in layers} & set(_BACKBONE_BY_FIRST_LAYER)
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError):
        raise InputError(
            f"--init={init} is damaged or is not a narw_tf model; give the model.keras of a "
            "finished run"
        ) from None
    name = BUNDLED if init == BUNDLED else "model"
    return Start(name, _BACKBONE_BY_FIRST_LAYER[first], file, digest[:16])
