"""Finding a model's file, without TensorFlow."""

import os
from pathlib import Path

from narw_tf.errors import InputError

BUNDLED = "bundled"


def model_file(path: str | os.PathLike[str]) -> Path:
    """The `model.keras` that a path, a run folder or the word `bundled` stands for."""
    if path == BUNDLED:
        return Path(__file__).with_name("bundled.keras")
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "model.keras"
    if not file.is_file():
        raise InputError(f"{file} does not exist; give the model.keras of a finished run")
    return file
