"""Choosing the precision and the kernels for the machine at hand."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import tensorflow as tf

from narw_tf.models.kernels import CPU_TRAINING_LAYERS, PLAIN_LAYERS, LayerKit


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


def make_reproducible(seed: int) -> None:
    """Seed Python, NumPy and TensorFlow, and turn on deterministic ops."""
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()


def _gpu_has_bfloat16(gpu: tf.config.PhysicalDevice) -> bool:
    details = tf.config.experimental.get_device_details(gpu)
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))


def _cpu_has_bfloat16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not cpuinfo.exists():
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpuinfo.read_text().split())
