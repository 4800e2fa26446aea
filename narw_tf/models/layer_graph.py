"""Reading a serialised model's graph for the layers that all windows of a scan can share."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

LayerJson = dict[str, Any]  # One layer of a functional model, as Keras serialises it.

_UNPADDED = {"padding": "valid", "data_format": "channels_last"}
# The layers whose output at one time depends only on the input near it, with the options that
# this needs. Padding would show a window zeros where a long signal has its neighbours.
_LOCAL_IN_TIME: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2D", "SeparableConv2D"], _UNPADDED),
    **dict.fromkeys(["MaxPooling2D", "AveragePooling2D"], _UNPADDED),
    "BatchNormalization": {"axis": -1},
    **{kind: {} for kind in ["FrameContrast", "DualContrast"]},  # With a running median.
    **{kind: {} for kind in ["ReLU", "Activation", "Dropout", "Identity"]},
}


def shared_layers(layers: Sequence[LayerJson]) -> Sequence[LayerJson]:
    """The first layers, if they are local in time and reduce a window to one frame; else none."""
    count = 0
    for earlier, layer in pairwise(layers):
        options = _LOCAL_IN_TIME.get(layer["class_name"])
        is_local = options is not None and options.items() <= layer["config"].items()
        if not is_local or sources(layer) != [earlier["name"]]:
            break
        count += 1
    inside = {layer["name"] for layer in layers[: count + 1]}
    # What the remaining layers take from those: it must be the last one's single frame.
    taken = {
        (tensor["keras_history"][0], len(tensor["shape"]), tensor["shape"][1])
        for layer in layers[count + 1 :]
        for tensor in _tensors(layer["inbound_nodes"])
        if tensor["keras_history"][0] in inside
    }
    is_reduced = taken == {(layers[count]["name"], 4, 1)}
    return layers[1 : count + 1] if is_reduced and "first_band" in layers[1]["config"] else []


def time_stride(config: dict[str, Any]) -> int:
    hop_samples = config.get("hop_samples", 0) * config.get("pooled_frames", 1)
    return int(hop_samples or config.get("strides", [1])[0])


def sources(layer: LayerJson) -> list[str]:
    return [tensor["keras_history"][0] for tensor in _tensors(layer["inbound_nodes"])]


def _tensors(calls: Any) -> Iterator[dict[str, Any]]:
    """The tensors among a layer's arguments, however these are nested."""
    if isinstance(calls, dict) and "keras_history" in calls:
        yield calls
    elif isinstance(calls, dict | list | tuple):
        for part in calls.values() if isinstance(calls, dict) else calls:
            yield from _tensors(part)
