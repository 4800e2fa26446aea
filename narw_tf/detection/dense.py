"""A compact softmax model as NumPy matrix products, from the layers and weights in its file.

TensorFlow computes these layers no faster, and needs as long to start as this needs for 10 hours
of audio. Any layer or option that is not listed here leaves the model to Keras.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR, fourier_kernel, periodic_hann
from narw_tf.detection.convolution import MAX_KERNEL_FRAMES, Step, convolution, runs
from narw_tf.detection.scores import Floats, Grid
from narw_tf.models.metadata import ModelMetadata, SavedLayer, read_layers

_WINDOWS_PER_PASS = 512  # With more, the maps fall out of the processor's cache.
_LARGE_BLOCK_BYTES = 30 * 2**20


@dataclass(frozen=True)
class DenseNetwork:
    grid: Grid
    steps: Sequence[Step]

    def probabilities(self, signal: Floats) -> Floats:
        """From a window or more of mono samples to `(windows, classes)`."""
        windows, parts = self.grid.windows(len(signal)), []
        for first in range(0, windows, _WINDOWS_PER_PASS):
            count = min(_WINDOWS_PER_PASS, windows - first)
            values = signal[first * self.grid.step_samples :][: self.grid.samples(count)]
            for step in self.steps:
                values = step(values)
            parts.append(values)
        return np.concatenate(parts)


def dense_network(model: ModelMetadata) -> DenseNetwork | None:
    """Return None if only Keras can run the model."""
    layers = read_layers(model.source)[1:] if model.is_one_pass else []
    if not (layers and all(map(_is_known, layers))):
        return None
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
    # every map back to the system, and the page faults take as long as the arithmetic.
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
    return DenseNetwork(Grid.of(model), [_KINDS[each.kind].build(each) for each in _folded(layers)])


def _is_known(layer: SavedLayer) -> bool:
    kind = _KINDS.get(layer.kind)
    if layer.kind == "Conv2D" and layer.config["kernel_size"][0] > MAX_KERNEL_FRAMES:
        return False
    return kind is not None and all(layer.config.get(k, v) == v for k, v in kind.requires.items())


def _folded(layers: Sequence[SavedLayer]) -> list[SavedLayer]:
    """Each normalisation that follows a convolution becomes a part of its weights."""
    kept: list[SavedLayer] = []
    for layer in layers:
        if layer.kind == "BatchNormalization" and kept[-1].kind == "Conv2D":
            (scale, shift), (kernel, *bias) = _scale_and_shift(layer), kept[-1].weights
            kept[-1] = kept[-1]._replace(weights=[kernel * scale, sum(bias) * scale + shift])
        else:
            kept.append(layer)
    return kept


def _frame_contrast(layer: SavedLayer) -> Step:
    """The arithmetic of `models.front_ends.FrameContrast`."""
    length, hop, bands = (layer.config[key] for key in ("window_samples", "hop_samples", "bands"))
    numbers = np.arange(bands)[:, None]
    waves = fourier_kernel(periodic_hann(length), layer.config["first_band"] + np.arange(bands)).T
    around = np.exp(-0.5 * ((numbers - numbers.T) / layer.config["spread_bands"]) ** 2)
    contrast = (np.eye(bands) - around / around.sum(axis=1, keepdims=True)) / math.log(10)
    waves, contrast = np.ascontiguousarray(waves, np.float32), contrast.astype(np.float32)
    lowest = -layer.config["floor_db"] / 10  # Levels are in tens of decibels.

    def apply(signal: Floats) -> Floats:
        parts = waves @ np.ascontiguousarray(runs(signal, length, hop)).T
        squares = np.square(parts, out=parts)
        levels = np.log((squares[:bands] + squares[bands:]).clip(POWER_FLOOR, np.inf))
        return np.asarray((contrast @ levels).clip(lowest, np.inf).T[..., None])

    return apply


def _convolution(layer: SavedLayer) -> Step:
    kernel, *bias = layer.weights
    zeros = np.zeros(kernel.shape[-1], np.float32)
    return convolution(kernel, sum(bias, zeros), layer.config["strides"])


def _scale_and_shift(norm: SavedLayer) -> tuple[Floats, Floats]:
    gamma, beta, mean, variance = norm.weights
    scale = gamma / np.sqrt(variance + norm.config["epsilon"])
    return scale, beta - mean * scale


def _normalisation(layer: SavedLayer) -> Step:
    scale, shift = _scale_and_shift(layer)
    return lambda maps: maps * scale + shift


def _relu(maps: Floats) -> Floats:
    # Three times as fast as `maximum`.
    return maps.clip(0, np.inf, out=maps if maps.flags.writeable else None)


def _max_pooling(layer: SavedLayer) -> Step:
    def apply(maps: Floats) -> Floats:
        sizes, strides = layer.config["pool_size"], layer.config["strides"]
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            maps = reduce(np.maximum, np.moveaxis(runs(maps, size, stride, axis), -1, 0))
        return maps

    return apply


def _softmax_head(layer: SavedLayer) -> Step:
    kernel, bias = layer.weights

    def apply(features: Floats) -> Floats:
        logits = features @ kernel + bias
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    return apply


class _Kind(NamedTuple):
    build: Callable[[SavedLayer], Step]
    requires: dict[str, Any]


_UNPADDED = {"padding": "valid", "data_format": "channels_last"}
_KINDS = {
    "FrameContrast": _Kind(_frame_contrast, {}),
    "Conv2D": _Kind(
        _convolution, {**_UNPADDED, "activation": "linear", "dilation_rate": [1, 1], "groups": 1}
    ),
    "BatchNormalization": _Kind(_normalisation, {"axis": -1, "center": True, "scale": True}),
    "ReLU": _Kind(
        lambda _: _relu,
        {"max_value": None, "negative_slope": 0, "threshold": 0},
    ),
    "MaxPooling2D": _Kind(_max_pooling, _UNPADDED),
    "Flatten": _Kind(lambda _: lambda maps: maps.reshape(len(maps), -1), {}),
    "Dense": _Kind(_softmax_head, {"activation": "softmax", "use_bias": True}),
    **dict.fromkeys(["Dropout", "Identity"], _Kind(lambda _: lambda values: values, {})),
}
