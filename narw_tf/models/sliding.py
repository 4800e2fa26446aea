"""Scoring every window of a long signal."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from narw_tf.models.classifier import ClipClassifier

Floats = NDArray[np.float32]

_WINDOWS_PER_BATCH = 8
_DENSE_WINDOWS_PER_PASS = 4096


class SlidingModel:
    """A model's outputs for the windows `signal[i * step_samples :][:window_samples]`.

    Attributes:
        is_dense: Whether the windows share one pass, as those of `compact` can.
    """

    def __init__(self, model: ClipClassifier) -> None:
        self.window_samples: int = model.clip_samples
        self._model = model
        metadata = model.facts
        self.step_samples, self.is_dense = metadata.step_samples, metadata.is_one_pass
        self._shared = model.layers[1 : metadata.shared_layers + 1]
        self._to_probabilities = self._up_to(model.output)
        self._to_embeddings = self._up_to(model.get_layer("embedding").output)

    def probabilities(self, signal: Floats) -> Floats:
        """From mono samples to `(windows, classes)`."""
        return self._to_probabilities(signal)

    def embeddings(self, signal: Floats) -> Floats:
        """From mono samples to `(windows, d)`."""
        return self._to_embeddings(signal)

    def _up_to(self, output: keras.KerasTensor) -> Callable[[Floats], Floats]:
        at_once = _DENSE_WINDOWS_PER_PASS if self.is_dense else _WINDOWS_PER_BATCH
        shared = _folded(self._shared)
        per_window = keras.Model(self._shared[-1].output if shared else self._model.input, output)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)], autograph=False)
        def outputs(signal: tf.Tensor) -> tf.Tensor:
            if self.is_dense:
                values = signal[None]
                for step in shared:
                    values = step(values)
                values = values[0][:, None]  # Each position in time is one window.
            else:
                values = tf.signal.frame(signal, self.window_samples, self.step_samples)
            return per_window(values, training=False)

        def apply(signal: Floats) -> Floats:
            windows = (len(signal) - self.window_samples) // self.step_samples + 1
            parts = [np.empty((0, output.shape[-1]), np.float32)]
            for first in range(0, windows, at_once):
                count = min(at_once, windows - first)
                samples = (_usual_count(count) - 1) * self.step_samples + self.window_samples
                part = signal[first * self.step_samples :][:samples]
                parts.append(outputs(np.pad(part, (0, samples - len(part)))).numpy()[:count])
            return np.concatenate(parts)

        return apply


def _usual_count(windows: int) -> int:
    """Round up to one of few counts: oneDNN keeps memory for every shape that it has seen."""
    unit = 1 << max(windows.bit_length() - 2, 3)
    return -(-windows // unit) * unit


def _folded(chain: list[keras.Layer]) -> list[Callable[[tf.Tensor], tf.Tensor]]:
    """Fold each normalisation into the convolution before it, which then runs as one kernel."""
    steps: list[Callable[[tf.Tensor], tf.Tensor]] = []
    for earlier, layer in zip([None, *chain], chain, strict=False):
        if _can_fold(earlier, layer):
            steps[-1] = _normalised_convolution(earlier, layer)
        elif isinstance(layer, keras.layers.ReLU) and _is_plain(layer):
            steps.append(tf.nn.relu)
        else:
            steps.append(layer)
    return steps


def _can_fold(convolution: keras.Layer | None, norm: keras.Layer) -> bool:
    return (
        isinstance(convolution, keras.layers.Conv2D)
        and convolution.activation is keras.activations.linear
        and (convolution.dilation_rate, convolution.groups) == ((1, 1), 1)
        and isinstance(norm, keras.layers.BatchNormalization)
        and norm.center
        and norm.scale
    )


def _is_plain(relu: keras.layers.ReLU) -> bool:
    return relu.max_value is None and not (relu.negative_slope or relu.threshold)


def _normalised_convolution(
    convolution: keras.layers.Conv2D, norm: keras.layers.BatchNormalization
) -> Callable[[tf.Tensor], tf.Tensor]:
    gamma, beta, mean, variance = norm.get_weights()
    scale, (kernel, *bias) = gamma / np.sqrt(variance + norm.epsilon), convolution.get_weights()
    kernel, shift = kernel * scale, beta + (sum(bias) - mean) * scale
    return lambda maps: tf.nn.bias_add(
        tf.nn.conv2d(maps, kernel, convolution.strides, "VALID"), shift
    )
