"""The spectrogram as a layer."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.layers.base import Float32Layer, Shape, Tensor

_POWER_FLOOR = 1e-20  # −200 dB: keeps digital silence finite, far below any recorded noise.


@keras.saving.register_keras_serializable("narw_tf")
class Spectrogram(Float32Layer):
    """20 log₁₀ |DFT(Hamming window × frame)|, in decibels.

    Takes `(batch, samples)` and returns `(batch, frames, window_samples // 2 + 1)`, where
    frames = ⌈samples / hop_samples⌉. Each frame is centred on its hop, and the signal is reflected
    at its ends, so it must be at least one window long.

    Args:
        window_samples: The length of a frame and of its transform.
        hop_samples: The step between frames; at most `window_samples`.

    Example:
        >>> tuple(Spectrogram()(np.zeros((1, 3000))).shape)
        (1, 94, 129)
    """

    def __init__(self, window_samples: int = 256, hop_samples: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.window_samples = arguments.positive_integer("window_samples", window_samples)
        self.hop_samples = arguments.positive_integer("hop_samples", hop_samples)
        if hop_samples > window_samples:
            raise ValueError(
                f"`hop_samples` must be at most `window_samples` ({window_samples}). "
                f"Received: hop_samples={hop_samples}"
            )
        self._bands = window_samples // 2 + 1

    def build(self, input_shape: Shape) -> None:
        self._check(input_shape)

    def call(self, waveforms: Tensor) -> Tensor:
        self._check(waveforms.shape)
        overlap = self.window_samples - self.hop_samples
        before = overlap // 2
        after = overlap - before + (-ops.shape(waveforms)[1]) % self.hop_samples
        signal = ops.cast(waveforms, self.compute_dtype)
        padded = ops.pad(signal, [[0, 0], [before, after]], mode="reflect")
        # A fixed convolution is more precise than a float32 FFT, and every export format has it.
        kernel = ops.convert_to_tensor(self._fourier_kernel(), self.compute_dtype)
        squares = ops.square(
            ops.conv(padded[..., None], kernel, self.hop_samples, data_format="channels_last")
        )
        power = squares[..., : self._bands] + squares[..., self._bands :]
        return ops.log(ops.maximum(power, _POWER_FLOOR)) * (10 / math.log(10))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        return batch, samples and math.ceil(samples / self.hop_samples), self._bands

    def get_config(self) -> dict[str, Any]:
        own = {"window_samples": self.window_samples, "hop_samples": self.hop_samples}
        return {**super().get_config(), **own}

    def _fourier_kernel(self) -> Tensor:
        turns = np.outer(np.arange(self.window_samples), np.arange(self._bands))
        angles = 2 * np.pi * turns / self.window_samples
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        return (np.hamming(self.window_samples)[:, None] * waves)[:, None, :]

    def _check(self, shape: Shape) -> None:
        arguments.require_shape("waveforms", shape, "batch", "samples")
        if isinstance(shape[1], int) and shape[1] < self.window_samples:
            raise ValueError(
                f"`waveforms` must have at least {self.window_samples} samples. "
                f"Received: waveforms.shape={tuple(shape)}"
            )
