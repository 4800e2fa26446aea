"""A saved model's layers as NumPy matrix products, from the options and weights in its file.

TensorFlow computes these layers no faster, and needs as long to start as this needs for 10 hours
of audio. A head with a layer that is not listed here is left to Keras.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR, fourier_kernel, periodic_hann
from narw_tf.models.convolution import Floats, Step, convolution, runs
from narw_tf.models.embedding import embedding_step, unit_length
from narw_tf.models.metadata import SavedLayer
from narw_tf.models.picture import picture_step
from narw_tf.models.residual import residual_step

_FRAMES_PER_PASS = 512
_HIGHEST_LEVEL = 6.0  # As in `front_ends`.


def front_end(layer: SavedLayer, context_samples: int) -> Step:
    """The function from samples to the maps of a model's first layer."""
    if layer.kind == "RelativePicture":
        return picture_step(layer)
    return _contrast(layer, context_samples)


def _contrast(layer: SavedLayer, context_samples: int) -> Step:
    """The arithmetic of `FrameContrast` or `DualContrast`.

    In the place of a clip's own median, the second channel has a running one. It spans half of
    `context_samples`, and is renewed every quarter.
    """
    length, hop, bands = (layer.config[key] for key in ("window_samples", "hop_samples", "bands"))
    pooled, numbers = layer.config.get("pooled_frames", 1), np.arange(bands)[:, None]
    waves = fourier_kernel(periodic_hann(length), layer.config["first_band"] + np.arange(bands)).T
    around = np.exp(-0.5 * ((numbers - numbers.T) / layer.config["spread_bands"]) ** 2)
    contrast = (np.eye(bands) - around / around.sum(axis=1, keepdims=True)).astype(np.float32)
    waves = np.ascontiguousarray(waves, np.float32)
    channels = 2 if layer.kind == "DualContrast" else 1

    def apply(signal: Floats) -> Floats:
        frames = runs(signal, length, hop)
        maps = np.empty((channels, bands, len(frames) // pooled), np.float32)
        levels = np.empty_like(maps[0])
        for first in range(0, levels.shape[1], _FRAMES_PER_PASS):
            part = levels[:, first : first + _FRAMES_PER_PASS]
            some = frames[first * pooled :][: part.shape[1] * pooled]
            parts = waves @ np.ascontiguousarray(some).T
            squares = np.square(parts, out=parts)
            power = (squares[:bands] + squares[bands:]).clip(POWER_FLOOR, np.inf)
            if pooled > 1:
                power = power.reshape(bands, -1, pooled).mean(axis=2)
            np.multiply(np.log(power, out=power), 1 / math.log(10), out=part)  # Tens of decibels.
        np.matmul(contrast, levels, out=maps[0])
        if channels == 2:
            background = _running_median(levels, context_samples // (4 * hop * pooled))
            np.subtract(levels, background, out=maps[1]).clip(-np.inf, _HIGHEST_LEVEL, out=maps[1])
        return maps.clip(-layer.config["floor_db"] / 10, np.inf, out=maps).T

    return apply


def _running_median(levels: Floats, period_frames: int) -> Floats:
    """For each period, the median of every second frame in it and in half a period each side."""
    frames, sparse = levels.shape[1], levels[:, ::2]
    span = min(period_frames, sparse.shape[1])
    starts = (np.arange(0, frames, period_frames) - period_frames // 2) // 2
    ranked = runs(sparse, span, 1, axis=1)[:, starts.clip(0, sparse.shape[1] - span)]
    ranked.sort()
    medians = (ranked[..., (span - 1) // 2] + ranked[..., span // 2]) / 2
    return np.asarray(np.repeat(medians, period_frames, axis=1)[:, :frames])


def is_known(layer: SavedLayer) -> bool:
    """Whether `step_of` can compute a layer of a head."""
    if layer.kind == "Dense":
        return str(layer.config["activation"]) in _ACTIVATIONS and len(layer.weights) == 2
    return layer.kind in _OF_HEADS


def step_of(layer: SavedLayer) -> Callable[..., Floats]:
    """The function from a layer's inputs to its output. Maps have no axis for the batch."""
    return (_SHARED | _OF_HEADS)[layer.kind](layer)


def folded(layers: Sequence[SavedLayer]) -> list[SavedLayer]:
    """Each normalisation that follows a convolution becomes a part of its weights."""
    kept: list[SavedLayer] = []
    for layer in layers:
        if layer.kind == "BatchNormalization" and kept and kept[-1].kind == "Conv2D":
            (scale, shift), (kernel, *bias) = _scale_and_shift(layer), kept[-1].weights
            kept[-1] = kept[-1]._replace(weights=[kernel * scale, sum(bias) * scale + shift])
        else:
            kept.append(layer)
    return kept


def _convolution(layer: SavedLayer) -> Step:
    kernel, *bias = layer.weights
    zeros = np.zeros(kernel.shape[-1], np.float32)
    return convolution(kernel, sum(bias, zeros), layer.config["strides"])


def _scale_and_shift(norm: SavedLayer) -> tuple[Floats, Floats]:
    gamma, beta, mean, variance = norm.weights
    scale = gamma / np.sqrt(variance + norm.config["epsilon"])
    return scale, beta - mean * scale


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


def _dense(layer: SavedLayer) -> Step:
    (kernel, bias), activation = layer.weights, _ACTIVATIONS[layer.config["activation"]]
    return lambda features: activation(features @ kernel + bias)


def _softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _sigmoid(logits: Floats) -> Floats:
    """In float64, which keeps confident scores apart."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


_Build = Callable[[SavedLayer], Callable[..., Floats]]
_ACTIVATIONS: dict[str, Step] = {"softmax": _softmax, "sigmoid": _sigmoid, "linear": lambda x: x}
# The layers of the backbones that scan in one pass, once their normalisations are `folded`.
_SHARED: dict[str, _Build] = {
    "Conv2D": _convolution,
    "ReLU": lambda _: _relu,
    "MaxPooling2D": _max_pooling,
    "SoundEmbedding": embedding_step,
}
_OF_HEADS: dict[str, _Build] = {
    "Flatten": lambda _: lambda maps: maps.reshape(len(maps), -1),
    "Dense": _dense,
    "PrependNone": lambda _: lambda calls: np.c_[np.prod(1 - calls, axis=1), calls],
    "KernelResidual": residual_step,
    "UnitNormalization": lambda _: unit_length,
    **dict.fromkeys(["Dropout", "Identity"], lambda _: lambda values: values),
}
