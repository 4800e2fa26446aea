"""Front ends that ignore gain and the background: levels above their surroundings."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf.layers.base import Float32Layer, Shape, Tensor

_POWER_FLOOR = 1e-20  # Keeps digital silence finite.
_UNITS_PER_LOG = 1 / math.log(10)  # From the natural logarithm of power to tens of decibels.
_HIGHEST_LEVEL = 6.0  # Beside digital silence, any sound would be 200 dB above the median.


class _Contrast(Float32Layer):
    """Takes `(batch, samples)` and returns `(batch, frames, bands, 1)`, in tens of decibels.

    Args:
        window_samples: The length of the Hann window, which lets no constant offset through.
        hop_samples: The step between frames, which are not padded.
        first_band: The lowest bin of the transform that is kept.
        bands: How many are kept.
        floor_db: How far below its surroundings a level may lie. A trough's depth is only noise.
    """

    def __init__(
        self,
        window_samples: int,
        hop_samples: int,
        first_band: int,
        bands: int,
        *,
        floor_db: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.window_samples, self.hop_samples = window_samples, hop_samples
        self.first_band, self.bands, self.floor_db = first_band, bands, floor_db

    def call(self, waveforms: Tensor) -> Tensor:
        kernel = ops.convert_to_tensor(self._fourier_kernel(), "float32")
        squares = ops.square(
            ops.conv(waveforms[..., None], kernel, self.hop_samples, data_format="channels_last")
        )
        power = squares[..., : self.bands] + squares[..., self.bands :]
        contrast = self._contrast(ops.log(ops.maximum(power, _POWER_FLOOR)))
        return ops.maximum(contrast, -self.floor_db / 10)[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        frames = samples and (samples - self.window_samples) // self.hop_samples + 1
        return batch, frames, self.bands, 1

    def get_config(self) -> dict[str, Any]:
        names = ("window_samples", "hop_samples", "first_band", "bands", "floor_db")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _contrast(self, log_power: Tensor) -> Tensor:
        raise NotImplementedError

    def _fourier_kernel(self) -> np.ndarray:
        turns = np.arange(self.window_samples)[:, None] / self.window_samples
        angles = 2 * np.pi * turns * (self.first_band + np.arange(self.bands))
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        return np.asarray(np.sin(np.pi * turns) ** 2 * waves)[:, None, :]


@keras.saving.register_keras_serializable("narw_tf")
class FrameContrast(_Contrast):
    """Each band's level above the bands around it in the same frame.

    No frame depends on another, so a long signal gives the same values as any piece of it.

    Args:
        spread_bands: The standard deviation of the Gaussian that weighs the bands around.
    """

    def __init__(self, *args: int, spread_bands: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.spread_bands = spread_bands

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spread_bands": self.spread_bands}

    def _contrast(self, log_power: Tensor) -> Tensor:
        offsets = np.subtract.outer(np.arange(self.bands), np.arange(self.bands))
        around = np.exp(-0.5 * (offsets / self.spread_bands) ** 2)
        matrix = (np.eye(self.bands) - around / around.sum(axis=0)) * _UNITS_PER_LOG
        return ops.matmul(log_power, ops.convert_to_tensor(matrix, "float32"))


@keras.saving.register_keras_serializable("narw_tf")
class MedianContrast(_Contrast):
    """Each band's level above its median over the window, so that steady tones vanish."""

    def _contrast(self, log_power: Tensor) -> Tensor:
        frames = log_power.shape[1]
        # Unlike a sort, top_k exists in every runtime that models are exported to.
        upper_half = ops.top_k(ops.swapaxes(log_power, 1, 2), frames // 2 + 1)[0]
        median = ops.mean(upper_half[..., (frames - 1) // 2 :], axis=2)
        return ops.minimum((log_power - median[:, None]) * _UNITS_PER_LOG, _HIGHEST_LEVEL)
