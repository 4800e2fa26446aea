"""Removing an example's level and spread."""

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.layers.base import Float32Layer, Shape, Tensor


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
