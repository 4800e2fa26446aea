"""Unpadded convolutions of `(frames, bands, channels)` maps, as NumPy matrix products.

In time they use the Toom-Cook method (Winograd's minimal filtering): four outputs of a kernel of
three frames take six products instead of twelve. Across bands, the inputs of neighbouring outputs
are overlapping views, so nothing is copied.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Step = Callable[[Floats], Floats]

MAX_KERNEL_FRAMES = 5  # Rounding errors grow quickly with the kernel, and with the tile.
_TILE_OUTPUTS = 4


def convolution(kernel: Floats, bias: Floats, strides: Sequence[int]) -> Step:
    """The kernel is `(frames, bands, channels, filters)`, and the strides `(frames, bands)`."""
    has_few_channels = kernel.shape[2] <= 2  # Too few for the transforms to pay.
    return (_direct if has_few_channels else _tiled)(kernel, bias, *strides)


def runs(values: Floats, size: int, stride: int, axis: int = 0) -> Floats:
    """A view of every `stride`th run of `size` along an axis, with each run on a new last axis."""
    shape, strides = [*values.shape, size], [*values.strides, values.strides[axis]]
    shape[axis], strides[axis] = (shape[axis] - size) // stride + 1, strides[axis] * stride
    return as_strided(values, shape, strides, writeable=False)


def _direct(kernel: Floats, bias: Floats, frame_step: int, band_step: int) -> Step:
    frames, bands, channels, filters = kernel.shape
    matrix = np.vstack([kernel.transpose(2, 1, 0, 3).reshape(-1, filters), bias])

    def apply(maps: Floats) -> Floats:
        patches = runs(runs(maps, bands, band_step, axis=1), frames, frame_step)
        rows = np.empty((patches.shape[1], len(matrix), len(patches)), np.float32)
        taps = rows[:, :-1].reshape(-1, channels, bands, frames, len(patches))
        taps[:], rows[:, -1] = np.moveaxis(patches, 0, -1), 1
        outputs = np.empty((*patches.shape[:2], filters), np.float32)
        np.matmul(rows.swapaxes(1, 2), matrix, out=outputs.swapaxes(0, 1))
        return outputs

    return apply


def _tiled(kernel: Floats, bias: Floats, frame_step: int, band_step: int) -> Step:
    frames, bands, channels, filters = kernel.shape
    of_inputs, of_kernel, of_products = _transforms(frames, frame_step)
    kernels = (of_kernel @ kernel.reshape(frames, -1)).astype(np.float32)
    kernels = kernels.reshape(-1, 1, bands * channels, filters)
    (terms, tile_frames), tile_step = of_inputs.shape, _TILE_OUTPUTS * frame_step
    of_inputs = of_inputs.astype(np.float32)
    of_products = np.c_[of_products, np.ones(_TILE_OUTPUTS)].astype(np.float32)  # Adds the bias.

    def apply(maps: Floats) -> Floats:
        rows, outputs = maps.reshape(len(maps), -1), (len(maps) - frames) // frame_step + 1
        whole, tiles = outputs // _TILE_OUTPUTS, -(-outputs // _TILE_OUTPUTS)
        inputs = np.empty((terms, tiles, rows.shape[1]), np.float32)
        if whole:
            in_tiles = runs(rows, tile_frames, tile_step).swapaxes(1, 2)
            np.matmul(of_inputs, in_tiles, out=inputs[:, :whole].swapaxes(0, 1))
        if whole < tiles:  # As if zeros followed.
            rest = rows[whole * tile_step :]
            inputs[:, whole] = of_inputs[:, : len(rest)] @ rest
        patches = runs(inputs, bands * channels, band_step * channels, axis=2)
        products = np.empty((terms + 1, *patches.shape[1:3], filters), np.float32)
        np.matmul(patches.swapaxes(1, 2), kernels, out=products[:-1].swapaxes(1, 2))
        products[-1].reshape(tiles, -1)[:] = np.tile(bias, patches.shape[2])
        results = of_products @ products.reshape(terms + 1, tiles, -1).swapaxes(0, 1)
        return np.asarray(results.reshape(-1, patches.shape[2], filters)[:outputs])

    return apply


def _transforms(taps: int, stride: int) -> tuple[NDArray[np.float64], ...]:
    """B, G and A, such that a tile's outputs are A @ ((B @ inputs) * (G @ kernel)).

    A strided convolution is a sum of plain ones, each over every `stride`th tap and input.
    """
    inputs, kernel = np.eye((_TILE_OUTPUTS - 1) * stride + taps), np.eye(taps)
    of_inputs, of_kernel, of_products = [], [], []
    for phase in range(min(stride, taps)):
        own_taps = kernel[phase::stride]
        points = _TILE_OUTPUTS + len(own_taps) - 1
        of_inputs.append(np.linalg.inv(_evaluation(points, points)).T @ inputs[phase::stride])
        of_kernel.append(_evaluation(points, len(own_taps)) @ own_taps)
        of_products.append(_evaluation(points, _TILE_OUTPUTS).T)
    return np.vstack(of_inputs), np.vstack(of_kernel), np.hstack(of_products)


def _evaluation(points: int, coefficients: int) -> NDArray[np.float64]:
    """Evaluates a homogeneous polynomial around a half circle, which keeps the inverse precise."""
    angles, powers = np.pi * np.arange(points)[:, None] / points, np.arange(coefficients)
    return np.asarray(np.sin(angles) ** powers * np.cos(angles) ** powers[::-1])
