"""Front ends that ignore gain and the background: levels above their surroundings."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf.audio.spectrogram import fourier_kernel, periodic_hann
from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor, log_power

_UNITS_PER_LOG = 1 / math.log(10)  # From the natural logarithm of power to tens of decibels.
_HIGHEST_LEVEL = 6.0  # Beside digital silence, any sound would be 200 dB above the median.


class _Contrast(Float32Layer):
    """A spectrogram of levels above their surroundings, in tens of decibels.

    Takes `(batch, samples)` and returns `(batch, frames, bands, 1)`.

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
        bins = range(self.first_band, self.first_band + self.bands)
        kernel = fourier_kernel(periodic_hann(self.window_samples), bins)
        contrast = self._contrast(log_power(waveforms, kernel, self.hop_samples))
        return ops.maximum(contrast, -self.floor_db / 10)[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        frames = samples and (samples - self.window_samples) // self.hop_samples + 1
        return batch, frames, self.bands, 1

    def get_config(self) -> dict[str, Any]:
        names = ("window_samples", "hop_samples", "first_band", "bands", "floor_db")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _contrast(self, levels: Tensor) -> Tensor:
        raise NotImplementedError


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

    def _contrast(self, levels: Tensor) -> Tensor:
        offsets = np.subtract.outer(np.arange(self.bands), np.arange(self.bands))
        around = np.exp(-0.5 * (offsets / self.spread_bands) ** 2)
        matrix = (np.eye(self.bands) - around / around.sum(axis=0)) * _UNITS_PER_LOG
        return ops.matmul(levels, ops.convert_to_tensor(matrix, "float32"))


@keras.saving.register_keras_serializable("narw_tf")
class MedianContrast(_Contrast):
    """Each band's level above its median over the window, so that steady tones vanish."""

    def _contrast(self, levels: Tensor) -> Tensor:
        frames = levels.shape[1]
        # Unlike a sort, top_k exists in every runtime that models are exported to.
        upper_half = ops.top_k(ops.swapaxes(levels, 1, 2), frames // 2 + 1)[0]
        median = ops.mean(upper_half[..., (frames - 1) // 2 :], axis=2)
        return ops.minimum((levels - median[:, None]) * _UNITS_PER_LOG, _HIGHEST_LEVEL)
