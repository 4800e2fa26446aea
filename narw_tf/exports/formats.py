"""The formats, and what each needs. Nothing here loads a converter."""

import importlib.util
from dataclasses import dataclass

from narw_tf.errors import InputError


@dataclass(frozen=True)
class Format:
    """A row of `FORMATS`, named as its extra and as its module in this package.

    That module has `write(model, path)`, `load(path)`, which returns a function from waveforms to
    probabilities, and `RUNTIME`, the name and version of what runs it.

    Attributes:
        requires: The distribution of each module that the extra brings.
    """

    product: str
    requires: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()


FORMATS = {
    "saved_model": Format("saved_model"),
    "litert": Format("model.tflite", (("ai_edge_litert", "ai-edge-litert"),)),
    "onnx": Format("model.onnx", (("tf2onnx", "tf2onnx>=1.17"), ("onnxruntime", "onnxruntime"))),
    "pamguard": Format(
        "pamguard.zip",
        notes=(
            "The zip follows PAMGuard's source code, and has not been opened in PAMGuard.",
            "PAMGuard starts with every class ticked as a detection; untick the background.",
        ),
    ),
}


def require_converter(name: str) -> None:
    requires = FORMATS[name].requires
    if any(importlib.util.find_spec(module) is None for module, _ in requires):
        raise missing_converter(name, "is not installed")


def missing_converter(name: str, problem: str) -> InputError:
    packages = " ".join(f'"{package}"' for _, package in FORMATS[name].requires)
    return InputError(
        f"--format={name} needs the extra narw_tf[{name}], which {problem}; run: "
        f"python -m pip install --upgrade {packages}"
    )
