"""The head of ArcFace (Deng et al., CVPR 2019)."""

from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor


@keras.saving.register_keras_serializable("narw_tf")
class ArcFaceHead(Float32Layer):
    """Learns one direction for each class, and gives an embedding's cosine to each.

    Train it with `losses.ArcFaceLoss`. Takes `(batch, d)` and returns `(batch, classes)`.

    Args:
        classes: How many there are.
        kernel_initializer: Of the directions, which have the shape `(d, classes)`.

    Example:
        >>> import numpy as np
        >>> round(float(ArcFaceHead(2, "identity")(np.array([[3.0, 4.0]]))[0, 1]), 3)
        0.8
    """

    def __init__(
        self, classes: int, kernel_initializer: Any = "glorot_uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.classes = arguments.positive_integer("classes", classes)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Shape) -> None:
        arguments.require_shape("embeddings", input_shape, "batch", "d")
        self.kernel = self.add_weight(
            name="kernel", shape=(input_shape[1], self.classes), initializer=self.kernel_initializer
        )

    def call(self, embeddings: Tensor) -> Tensor:
        return ops.matmul(_unit(embeddings, axis=1), _unit(self.kernel, axis=0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.classes

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.kernel_initializer)
        return {**super().get_config(), "classes": self.classes, "kernel_initializer": initializer}


def _unit(vectors: Tensor, axis: int) -> Tensor:
    squares = ops.sum(ops.square(vectors), axis=axis, keepdims=True)
    return ops.multiply(vectors, ops.rsqrt(ops.maximum(squares, 1e-12)))
