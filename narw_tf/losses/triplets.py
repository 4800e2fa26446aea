"""Losses on triplets of an anchor, a positive of its class and a negative of another."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import EmbeddingLoss, anchors, per_anchor, positive_pairs
from narw_tf.losses.distances import Tensor
from narw_tf.losses.mining import mine_hard, mine_semi_hard


@keras.saving.register_keras_serializable("narw_tf")
class TripletSemiHardLoss(EmbeddingLoss):
    """Triplet loss with one semi-hard negative for every anchor and positive.

    The mean of max(0, d(a, p) − d(a, n) + margin) over the ordered pairs (a, p) of one class, with
    n chosen by `mine_semi_hard`; 0 if the batch has no such pair. Takes labels `(n,)` or `(n, 1)`
    and embeddings `(n, d)`.

    Args:
        margin: How much farther than the positive the negative should be.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        name: The loss's name.
        anchor_classes: The labels that serve as anchors; all by default.
        **kwargs: `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([0, 0, 1]), np.array([[0.0], [2.0], [4.0]])
        >>> round(float(TripletSemiHardLoss(margin=1.0)(labels, embeddings)), 3)
        0.5
    """

    def __init__(
        self,
        margin: float = 1.0,
        distance_metric: str = "L2",
        name: str | None = None,
        *,
        anchor_classes: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(distance_metric, name=name, **kwargs)
        self.margin = arguments.non_negative("margin", margin)
        self.anchor_classes = arguments.class_labels("anchor_classes", anchor_classes)

    def active_share(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """The share of the mined triplets that violate the margin, for use as a Keras metric."""
        labels, distances = self._labels_and_distances(y_true, y_pred)
        is_active = ops.cast(self._hinges(labels, distances) > 0, distances.dtype)
        return ops.mean(per_anchor(is_active, positive_pairs(labels, self.anchor_classes)))

    def _hinges(self, labels: Tensor, distances: Tensor) -> Tensor:
        return ops.relu(distances - mine_semi_hard(labels, distances) + self.margin)

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        pairs = positive_pairs(labels, self.anchor_classes)
        return per_anchor(self._hinges(labels, distances), pairs)

    def get_config(self) -> dict[str, Any]:
        own = {"margin": self.margin, "anchor_classes": self.anchor_classes}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("narw_tf")
class TripletPairLoss(TripletSemiHardLoss):
    """`TripletSemiHardLoss` plus a term that pulls pairs of one class together.

    mean max(0, d(a, p) − d(a, n) + margin) + pair_weight × mean d(i, j), each mean over its own
    ordered pairs. Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`.

    Args:
        margin: How much farther than the positive the negative should be.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        pair_weight: The weight of the pair term.
        anchor_classes: The labels that anchor triplets; all by default.
        pair_classes: The labels whose pairs are pulled together; all by default.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([1, 1, 0]), np.array([[0.0], [2.0], [4.0]])
        >>> round(float(TripletPairLoss(pair_classes=[1])(labels, embeddings)), 3)
        2.5
    """

    def __init__(
        self,
        margin: float = 1.0,
        distance_metric: str = "L2",
        *,
        pair_weight: float = 1.0,
        anchor_classes: Sequence[int] | None = None,
        pair_classes: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(margin, distance_metric, anchor_classes=anchor_classes, **kwargs)
        self.pair_weight = arguments.non_negative("pair_weight", pair_weight)
        self.pair_classes = arguments.class_labels("pair_classes", pair_classes)

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        pull = per_anchor(distances, positive_pairs(labels, self.pair_classes))
        return super()._from_distances(labels, distances) + self.pair_weight * pull

    def get_config(self) -> dict[str, Any]:
        own = {"pair_weight": self.pair_weight, "pair_classes": self.pair_classes}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("narw_tf")
class TripletHardLoss(EmbeddingLoss):
    """Triplet loss with the farthest positive and the nearest negative of every anchor.

    The mean over all anchors of max(0, d(a, p) − d(a, n) + margin), with p and n chosen by
    `mine_hard`. Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`.

    Args:
        margin: How much farther than the positive the negative should be.
        soft: Use log(1 + exp(d(a, p) − d(a, n))) instead, which has no margin.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        name: The loss's name.
        anchor_classes: The labels that serve as anchors; all by default.
        **kwargs: `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([0, 0, 1, 1]), np.array([[0.0], [2.0], [4.0], [6.0]])
        >>> float(TripletHardLoss(margin=1.0)(labels, embeddings))
        0.5
    """

    def __init__(
        self,
        margin: float = 1.0,
        soft: bool = False,
        distance_metric: str = "L2",
        name: str | None = None,
        *,
        anchor_classes: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(distance_metric, name=name, **kwargs)
        self.margin = arguments.non_negative("margin", margin)
        if soft not in (True, False):
            raise ValueError(f"`soft` must be True or False. Received: soft={soft!r}")
        self.soft = bool(soft)
        self.anchor_classes = arguments.class_labels("anchor_classes", anchor_classes)

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        to_positive, to_negative = mine_hard(labels, distances)
        excess = to_positive - to_negative
        costs = ops.softplus(excess) if self.soft else ops.relu(excess + self.margin)
        return per_anchor(costs[:, None], anchors(labels, self.anchor_classes))

    def get_config(self) -> dict[str, Any]:
        own = {"margin": self.margin, "soft": self.soft, "anchor_classes": self.anchor_classes}
        return {**super().get_config(), **own}
