"""ImageNet weights for ResNet-18, converted from a PyTorch checkpoint without PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from narw_tf.errors import InputError

LayerWeights = dict[str, list[NDArray[np.float32]]]

_WEIGHTS_FILE = "model.safetensors"
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")  # In Keras's order.
_REMEDY = (
    f"pass --imagenet_weights=FOLDER with the {_WEIGHTS_FILE} of microsoft/resnet-18, "
    "or use --init=scratch (for resnet18_backbone, weights=FOLDER or None)"
)


def read_imagenet_weights(source: str) -> LayerWeights:
    """Return the weights of `resnet18` for one input channel, by layer name.

    Args:
        source: A folder, a safetensors file, or the name of a model on huggingface.co, in the
            layout of either `microsoft/resnet-18` or timm.
    """
    path = _locate(source)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read ImageNet weights from {path} ({error}); {_REMEDY}") from None
    weights: LayerWeights = {}
    unused = {name for name in tensors if name.endswith(".running_mean")}
    try:
        for ours, conv, norm, shape in _layers(is_timm="conv1.weight" in tensors):
            kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
            if kernel.shape != shape:
                raise KeyError(conv)
            weights[f"{ours}_conv"] = [kernel]
            weights[f"{ours}_norm"] = [tensors[f"{norm}.{part}"] for part in _NORM_PARTS]
            unused.remove(f"{norm}.running_mean")
        if unused:  # A ResNet-34 has every layer of a ResNet-18, and more.
            raise KeyError(min(unused))
    except KeyError as error:
        raise InputError(f"{path} is not a ResNet-18 (it differs at {error}); {_REMEDY}") from None
    # A grey image repeated in three channels gives the same result as the summed kernel.
    weights["stem_conv"] = [weights["stem_conv"][0].sum(axis=2, keepdims=True)]
    return weights


def _locate(source: str) -> Path:
    local = Path(source).expanduser()
    if local.exists():
        return local / _WEIGHTS_FILE if local.is_dir() else local
    if local.is_absolute() or source.startswith(".") or source.count("/") != 1:
        raise InputError(f"the ImageNet weights folder {source} does not exist; {_REMEDY}")
    try:
        return Path(huggingface_hub.hf_hub_download(source, _WEIGHTS_FILE))
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise InputError(
            f"the ImageNet weights {source} are not a folder here, and could not be fetched from "
            f"huggingface.co ({type(error).__name__}); {_REMEDY}"
        ) from error


def _layers(*, is_timm: bool) -> Iterator[tuple[str, str, str, tuple[int, ...]]]:
    """Per layer: our name, the checkpoint's for convolution and norm, and the kernel shape."""

    def names(microsoft: str, timm_conv: str, timm_norm: str) -> tuple[str, str]:
        if is_timm:
            return timm_conv, timm_norm
        return f"resnet.{microsoft}.convolution", f"resnet.{microsoft}.normalization"

    yield "stem", *names("embedder.embedder", "conv1", "bn1"), (7, 7, 3, 64)
    inputs = 64
    for stage, filters in enumerate((64, 128, 256, 512)):
        for block in range(2):
            ours, timm = f"stage{stage}_block{block}", f"layer{stage + 1}.{block}"
            theirs = f"encoder.stages.{stage}.layers.{block}"
            first = names(f"{theirs}.layer.0", f"{timm}.conv1", f"{timm}.bn1")
            second = names(f"{theirs}.layer.1", f"{timm}.conv2", f"{timm}.bn2")
            shortcut = names(f"{theirs}.shortcut", f"{timm}.downsample.0", f"{timm}.downsample.1")
            yield f"{ours}_first", *first, (3, 3, inputs, filters)
            yield f"{ours}_second", *second, (3, 3, filters, filters)
            if inputs != filters:
                yield f"{ours}_shortcut", *shortcut, (1, 1, inputs, filters)
            inputs = filters
