"""Losses on pairs of examples."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import EmbeddingLoss, negative_pairs, per_anchor, positive_pairs
from narw_tf.losses.distances import Tensor, off_diagonal


@keras.saving.register_keras_serializable("narw_tf")
class ContrastiveLoss(EmbeddingLoss):
    """Pulls pairs of one class together, and pushes other pairs at least `margin` apart.

    The mean over all pairs of ½ d(i, j) within a class and ½ max(0, margin − d(i, j)) between
    classes. Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`.

    Args:
        margin: The distance beyond which two classes stop repelling.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> float(ContrastiveLoss(margin=3.0)(np.array([0, 1]), np.array([[0.0], [1.0]])))
        1.0
    """

    def __init__(self, margin: float = 1.0, distance_metric: str = "L2", **kwargs: Any) -> None:
        super().__init__(distance_metric, **kwargs)
        self.margin = arguments.non_negative("margin", margin)

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        costs = ops.where(negative_pairs(labels), ops.relu(self.margin - distances), distances)
        return per_anchor(costs / 2, off_diagonal(distances))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin}


@keras.saving.register_keras_serializable("narw_tf")
class PositivePairLoss(EmbeddingLoss):
    """Pulls pairs of one class together. Nothing pushes, so on its own it can collapse.

    The mean of ½ d(i, j) over the pairs of one class. Takes labels `(n,)` or `(n, 1)` and
    embeddings `(n, d)`.

    Args:
        anchor_classes: The labels whose pairs count; all by default.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([0, 0, 1, 1]), np.array([[0.0], [8.0], [1.0], [3.0]])
        >>> float(PositivePairLoss(anchor_classes=[1])(labels, embeddings))
        1.0
    """

    def __init__(
        self,
        *,
        anchor_classes: Sequence[int] | None = None,
        distance_metric: str = "L2",
        **kwargs: Any,
    ) -> None:
        super().__init__(distance_metric, **kwargs)
        self.anchor_classes = arguments.class_labels("anchor_classes", anchor_classes)

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        return per_anchor(distances / 2, positive_pairs(labels, self.anchor_classes))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "anchor_classes": self.anchor_classes}
