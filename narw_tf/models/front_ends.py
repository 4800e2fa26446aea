"""A front end that ignores gain and the shape of the background, one frame at a time."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf.layers.base import Float32Layer, Shape, Tensor

_POWER_FLOOR = 1e-20  # Keeps digital silence finite.
_DECIBELS_PER_UNIT = 10


@keras.saving.register_keras_serializable("narw_tf")
class FrameContrast(Float32Layer):
    """Each band's level above the bands around it in the same frame, in tens of decibels.

    Takes `(batch, samples)` and returns `(batch, frames, bands, 1)`. Frames are not padded, and
    none depends on another, so a long signal gives the same values as any piece of it.

    Args:
        window_samples: The length of the Hann window, which lets no constant offset through.
        hop_samples: The step between frames.
        first_band: The lowest bin of the transform that is kept.
        bands: How many are kept.
        spread_bands: The standard deviation of the Gaussian that weighs the bands around.
        floor_db: How far below those a level may lie. The depth of a trough is only noise.
    """

    def __init__(
        self,
        window_samples: int,
        hop_samples: int,
        first_band: int,
        bands: int,
        spread_bands: float,
        floor_db: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.window_samples, self.hop_samples = window_samples, hop_samples
        self.first_band, self.bands = first_band, bands
        self.spread_bands, self.floor_db = spread_bands, floor_db

    def call(self, waveforms: Tensor) -> Tensor:
        kernel = ops.convert_to_tensor(self._fourier_kernel(), "float32")
        squares = ops.square(
            ops.conv(waveforms[..., None], kernel, self.hop_samples, data_format="channels_last")
        )
        power = squares[..., : self.bands] + squares[..., self.bands :]
        levels = ops.log(ops.maximum(power, _POWER_FLOOR))
        contrast = ops.matmul(levels, ops.convert_to_tensor(self._contrast_matrix(), "float32"))
        return ops.maximum(contrast, -self.floor_db / _DECIBELS_PER_UNIT)[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        frames = samples and (samples - self.window_samples) // self.hop_samples + 1
        return batch, frames, self.bands, 1

    def get_config(self) -> dict[str, Any]:
        names = ("window_samples", "hop_samples", "first_band", "bands", "spread_bands", "floor_db")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _fourier_kernel(self) -> np.ndarray:
        turns = np.arange(self.window_samples)[:, None] / self.window_samples
        angles = 2 * np.pi * turns * (self.first_band + np.arange(self.bands))
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        return np.asarray(np.sin(np.pi * turns) ** 2 * waves)[:, None, :]

    def _contrast_matrix(self) -> np.ndarray:
        offsets = np.subtract.outer(np.arange(self.bands), np.arange(self.bands))
        around = np.exp(-0.5 * (offsets / self.spread_bands) ** 2)
        scale = 10 / math.log(10) / _DECIBELS_PER_UNIT
        return np.asarray((np.eye(self.bands) - around / around.sum(axis=0)) * scale)
