"""The layer that `adapt` puts after a model's output."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor
from narw_tf.models.residual import MAX_SHIFT, SHORTEST


@keras.saving.register_keras_serializable("narw_tf")
class KernelResidual(Float32Layer):
    """Shifts one class's log-odds by the likeness of an embedding to sounds that were judged.

    Takes embeddings `(batch, d)` and probabilities `(batch, classes)`, and returns probabilities.
    Its weights are the `centre`, `references` and `weights` of a `Residual`.

    Args:
        reference_count: How many references it holds.
        column: The class.
        sharpness: How fast the likeness falls with the cosine.
        floor: Probabilities up to this stay as they are. From twice this, the whole shift applies.
        multi_label: Whether the other classes keep their probabilities, and only "none" gives way.
        verdict_ids: The verdicts that it has learnt, so that none is learnt twice.
    """

    def __init__(
        self,
        reference_count: int,
        column: int,
        sharpness: float,
        floor: float,
        multi_label: bool,
        verdict_ids: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.reference_count, self.column, self.sharpness = reference_count, column, sharpness
        self.floor, self.multi_label, self.verdict_ids = floor, multi_label, verdict_ids

    def build(self, embeddings_shape: Shape, probabilities_shape: Shape) -> None:
        def weight(name: str, *shape: int | None) -> Tensor:
            return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)

        self.centre = weight("centre", embeddings_shape[1])
        self.references = weight("references", self.reference_count, embeddings_shape[1])
        self.reference_weights = weight("reference_weights", self.reference_count)

    def call(self, embeddings: Tensor, probabilities: Tensor) -> Tensor:
        offsets = embeddings - self.centre
        lengths = ops.sqrt(ops.maximum(_row_sums(ops.square(offsets)), SHORTEST**2))
        cosines = ops.matmul(offsets / lengths, ops.transpose(self.references))
        shifts = _row_sums(ops.exp(self.sharpness * (cosines - 1)) * self.reference_weights)
        is_own = self._mask([self.column], probabilities)
        own = _row_sums(probabilities * is_own)
        strengths = ops.clip(own / self.floor - 1, 0, 1)
        gains = ops.exp(strengths * ops.clip(shifts, -MAX_SHIFT, MAX_SHIFT))
        shares = probabilities * (is_own * gains + (1 - is_own))
        if not self.multi_label:
            return shares / _row_sums(shares)
        is_moved = self._mask([0, self.column], probabilities)
        return shares / (is_moved * (1 - own + own * gains) + (1 - is_moved))

    def compute_output_shape(self, embeddings_shape: Shape, probabilities_shape: Shape) -> Shape:
        return probabilities_shape

    def get_config(self) -> dict[str, Any]:
        names = ("reference_count", "column", "sharpness", "floor", "multi_label", "verdict_ids")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    @staticmethod
    def _mask(columns: Sequence[int], probabilities: Tensor) -> Tensor:
        is_chosen = np.isin(np.arange(probabilities.shape[1]), columns)
        return ops.convert_to_tensor(is_chosen.astype(np.float32))


def _row_sums(values: Tensor) -> Tensor:
    return ops.sum(values, axis=1, keepdims=True)
