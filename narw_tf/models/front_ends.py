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
        return ops.maximum(self._contrast(self._levels(waveforms)), -self.floor_db / 10)[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        frames = samples and (samples - self.window_samples) // self.hop_samples + 1
        return batch, frames, self.bands, 1

    def get_config(self) -> dict[str, Any]:
        names = ("window_samples", "hop_samples", "first_band", "bands", "floor_db")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _levels(self, waveforms: Tensor) -> Tensor:
        bins = range(self.first_band, self.first_band + self.bands)
        kernel = fourier_kernel(periodic_hann(self.window_samples), bins)
        return log_power(waveforms, kernel, self.hop_samples)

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
        return _above_neighbours(levels, self.spread_bands)


@keras.saving.register_keras_serializable("narw_tf")
class MedianContrast(_Contrast):
    """Each band's level above its median over the window, so that steady tones vanish."""

    def _contrast(self, levels: Tensor) -> Tensor:
        return _above_median(levels, levels)


@keras.saving.register_keras_serializable("narw_tf")
class DualContrast(FrameContrast):
    """Two channels: each band's level above the bands around it, and above its median over time.

    The first ignores knocks and the second steady tones. The median is over every second frame of
    the clip; a scan takes a running one instead. Returns `(batch, frames, bands, 2)`.

    Args:
        pooled_frames: How many consecutive frames have their power averaged into one. A wide band
            has short frames, and a clip would otherwise hold thousands.
    """

    def __init__(self, *args: int, pooled_frames: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pooled_frames = pooled_frames

    def call(self, waveforms: Tensor) -> Tensor:
        levels = self._levels(waveforms)
        if self.pooled_frames > 1:
            power = ops.average_pool(
                ops.exp(levels), self.pooled_frames, data_format="channels_last"
            )
            levels = ops.log(power)
        channels = self._contrast(levels), _above_median(levels, levels[:, ::2])
        return ops.maximum(ops.stack(channels, axis=-1), -self.floor_db / 10)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, frames, bands, _ = super().compute_output_shape(input_shape)
        return batch, frames and frames // self.pooled_frames, bands, 2

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pooled_frames": self.pooled_frames}


def _above_neighbours(levels: Tensor, spread_bands: float) -> Tensor:
    bands = np.arange(levels.shape[2])
    around = np.exp(-0.5 * (np.subtract.outer(bands, bands) / spread_bands) ** 2)
    matrix = (np.eye(len(bands)) - around / around.sum(axis=0)) * _UNITS_PER_LOG
    return ops.matmul(levels, ops.convert_to_tensor(matrix, "float32"))


def _above_median(levels: Tensor, background: Tensor) -> Tensor:
    frames = background.shape[1]
    # Unlike a sort, top_k exists in every runtime that models are exported to.
    upper_half = ops.top_k(ops.swapaxes(background, 1, 2), frames // 2 + 1)[0]
    median = ops.mean(upper_half[..., (frames - 1) // 2 :], axis=2)
    return ops.minimum((levels - median[:, None]) * _UNITS_PER_LOG, _HIGHEST_LEVEL)
