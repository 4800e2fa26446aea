"""What the losses on a batch of labelled embeddings share."""

from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import flat_labels
from narw_tf.losses.distances import DISTANCES, Tensor, at_least_float32, pairwise_distances


class EmbeddingLoss(keras.losses.Loss):
    """A loss of `(n,)` labels and `(n, d)` embeddings that depends on their distances alone."""

    def __init__(self, distance_metric: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance_metric = arguments.one_of("distance_metric", distance_metric, DISTANCES)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        values = self._from_distances(*self._labels_and_distances(y_true, y_pred))
        # Masks and maxima can drop a NaN, and a diverged network would then look healthy.
        return ops.where(ops.all(ops.isfinite(y_pred)), values, float("nan"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "distance_metric": self.distance_metric}

    def _labels_and_distances(self, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
        y_pred = at_least_float32(y_pred)
        arguments.require_shape("y_pred", y_pred.shape, "n", "d")
        return (
            flat_labels(y_true, y_pred, "y_true"),
            pairwise_distances(y_pred, distance_metric=self.distance_metric),
        )

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        """One value per anchor."""
        raise NotImplementedError
