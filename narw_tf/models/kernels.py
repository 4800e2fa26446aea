"""The layer classes, the optimiser and the precision with which a backbone trains on this machine.

`CPU_TRAINING_LAYERS` compute the same functions as Keras's own, with the same weights, through
ops that train faster on a CPU. They never reach a saved model.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from narw_tf.models.backbones import PLAIN_LAYERS, LayerKit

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


CPU_TRAINING_LAYERS = LayerKit(conv=SmallMapConv2D, batch_norm=FusedBatchNormalization)


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam in one pass over each weight instead of a dozen."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: float) -> None:
        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    kit: LayerKit
    adam: type[keras.optimizers.Adam]


def choose_hardware(precision: str) -> Hardware:
    """Resolve `auto`, and take the fast CPU kernels where there is no GPU."""
    gpus = tf.config.list_physical_devices("GPU")
    if precision == "auto":
        has_bfloat16 = _gpu_has_bfloat16(gpus[0]) if gpus else _cpu_has_bfloat16()
        precision = "bfloat16" if has_bfloat16 else "float32"
    dtype = "mixed_bfloat16" if precision == "bfloat16" else "float32"
    if gpus:
        return Hardware("GPU", precision, replace(PLAIN_LAYERS, dtype=dtype), keras.optimizers.Adam)
    return Hardware("CPU", precision, replace(CPU_TRAINING_LAYERS, dtype=dtype), FusedAdam)


def _gpu_has_bfloat16(gpu: tf.config.PhysicalDevice) -> bool:
    details = tf.config.experimental.get_device_details(gpu)
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))


def _cpu_has_bfloat16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not cpuinfo.exists():
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpuinfo.read_text().split())
