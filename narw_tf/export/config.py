"""What a user can ask of an export, and the table of formats. Nothing here loads a converter."""

from dataclasses import dataclass
from typing import NamedTuple

from narw_tf.models.metadata import BUNDLED
from narw_tf.settings import Config, PathLike, setting, shared_setting


class Format(NamedTuple):
    """One choice of `--format`. The function of its name in `formats.py` writes it.

    Attributes:
        file: What it writes in the output folder.
        requires: Each module that its extra brings, with the package to install.
    """

    file: str
    requires: tuple[tuple[str, str], ...] = ()


FORMATS = {
    "saved_model": Format("saved_model"),
    "litert": Format("model.tflite", (("ai_edge_litert", "ai-edge-litert"),)),
    "onnx": Format("model.onnx", (("tf2onnx", "tf2onnx>=1.17"), ("onnxruntime", "onnxruntime"))),
    "pamguard": Format("pamguard.zip"),
}


@dataclass(frozen=True, kw_only=True)
class ExportConfig(Config):
    """The settings of `export_model`, named as the flags of `python -m narw_tf.export`."""

    model: PathLike = shared_setting("model", BUNDLED)
    format: str = setting("saved_model", "What to write.", choices=FORMATS)
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")
