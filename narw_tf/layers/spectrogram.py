"""The spectrogram and its standardisation as layers."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.audio.spectrogram import POWER_FLOOR, fourier_kernel

Tensor = Any
Shape = tuple[int | None, ...]


class Float32Layer(keras.layers.Layer):
    """A layer that computes in float32 whatever the global precision policy is."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})


def log_power(waveforms: Tensor, kernel: np.ndarray, hop_samples: int) -> Tensor:
    """The natural logarithm of the power in each unpadded frame, as `(batch, frames, bins)`.

    Args:
        waveforms: Shape `(batch, samples)`.
        kernel: From `fourier_kernel`.
        hop_samples: The step between frames.
    """
    # A fixed convolution is more precise than a float32 FFT, and every export format has it.
    weights = ops.convert_to_tensor(kernel[:, None, :], ops.dtype(waveforms))
    parts = ops.conv(waveforms[..., None], weights, hop_samples, data_format="channels_last")
    squares, bins = ops.square(parts), kernel.shape[1] // 2
    return ops.log(ops.maximum(squares[..., :bins] + squares[..., bins:], POWER_FLOOR))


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
        kernel = fourier_kernel(np.hamming(self.window_samples), range(self._bands))
        return log_power(padded, kernel, self.hop_samples) * (10 / math.log(10))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, samples = input_shape
        return batch, samples and math.ceil(samples / self.hop_samples), self._bands

    def get_config(self) -> dict[str, Any]:
        own = {"window_samples": self.window_samples, "hop_samples": self.hop_samples}
        return {**super().get_config(), **own}

    def _check(self, shape: Shape) -> None:
        arguments.require_shape("waveforms", shape, "batch", "samples")
        if isinstance(shape[1], int) and shape[1] < self.window_samples:
            raise ValueError(
                f"`waveforms` must have at least {self.window_samples} samples. "
                f"Received: waveforms.shape={tuple(shape)}"
            )


@keras.saving.register_keras_serializable("narw_tf")
class Standardize(Float32Layer):
    """(x − mean) / √(variance + 0.001), with both taken over the whole of each example.

    Takes `(batch, frames, bands)` and returns the same shape. Gain only shifts a spectrogram in
    decibels, so what follows this layer cannot depend on it.

    Example:
        >>> import numpy as np
        >>> quiet_and_loud = np.array([[[-60.0, -40.0]], [[10.0, 30.0]]])
        >>> ops.convert_to_numpy(Standardize()(quiet_and_loud)).round(3).tolist()
        [[[-1.0, 1.0]], [[-1.0, 1.0]]]
    """

    def build(self, input_shape: Shape) -> None:
        arguments.require_shape("spectrograms", input_shape, "batch", "frames", "bands")

    def call(self, spectrograms: Tensor) -> Tensor:
        # Taking the peak off first is exact for a flat input, where a mean leaves rounding noise.
        lowered = spectrograms - ops.max(spectrograms, axis=(1, 2), keepdims=True)
        centred = lowered - ops.mean(lowered, axis=(1, 2), keepdims=True)
        variance = ops.mean(ops.square(centred), axis=(1, 2), keepdims=True)
        return centred * ops.rsqrt(variance + 1e-3)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
