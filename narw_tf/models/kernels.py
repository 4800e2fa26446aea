"""Which layer classes and precision a backbone is made of.

`CPU_TRAINING_LAYERS` compute the same functions as Keras's own, with the same weights, through
ops that train faster on a CPU. They never reach a saved model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# On maps with at most this many positions, oneDNN spends longer reordering a 3 × 3 kernel than
# using it, and a plain matrix product is up to four times as fast.
_SMALL_MAP_POSITIONS = 64


class FusedBatchNormalization(keras.layers.BatchNormalization):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        training = training and self.trainable
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            self.gamma,
            self.beta,
            mean=self.moving_mean,
            variance=self.moving_variance,
            epsilon=self.epsilon,
            is_training=bool(training),
            exponential_avg_factor=1 - self.momentum if training else 1.0,
        )
        if training:
            self.moving_mean.assign(mean)
            self.moving_variance.assign(variance)
        return outputs


class SmallMapConv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        _, height, width, filters = self.compute_output_shape(inputs.shape)
        if self.kernel_size != (3, 3) or height * width > _SMALL_MAP_POSITIONS:
            return super().convolution_op(inputs, kernel)
        stride = self.strides[0]

        @tf.custom_gradient
        def convolve(maps: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            is_same = self.padding == "same"
            padded = tf.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]]) if is_same else maps
            _, rows, columns, channels = padded.shape
            places = np.arange(rows * columns).reshape(rows, columns)
            taps = np.lib.stride_tricks.sliding_window_view(places, (3, 3))[::stride, ::stride]
            flat = tf.reshape(padded, [-1, rows * columns, channels])
            patches = tf.reshape(tf.gather(flat, taps.ravel(), axis=1), [-1, 9 * channels])

            def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                to_maps = tf.nn.conv2d_transpose(
                    upstream, weights, tf.shape(maps), stride, self.padding.upper()
                )
                to_weights = tf.matmul(patches, tf.reshape(upstream, [-1, filters]), True)
                return to_maps, tf.reshape(to_weights, weights.shape)

            outputs = patches @ tf.reshape(weights, [-1, filters])
            return tf.reshape(outputs, [-1, height, width, filters]), gradients

        return convolve(inputs, tf.convert_to_tensor(kernel))


@dataclass(frozen=True)
class LayerKit:
    dtype: str = "float32"
    conv: type[keras.layers.Conv2D] = keras.layers.Conv2D
    batch_norm: type[keras.layers.BatchNormalization] = keras.layers.BatchNormalization


PLAIN_LAYERS = LayerKit()
CPU_TRAINING_LAYERS = LayerKit(conv=SmallMapConv2D, batch_norm=FusedBatchNormalization)
