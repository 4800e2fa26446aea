"""Triplets of an anchor, a positive of its class and a negative of another: miners and losses."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import EmbeddingLoss, Pairs, Tensor, at_least_float32, flat_labels

_ROUNDING_STEPS = 16  # By which compilers and CPUs may set two equal distances apart.


def mine_semi_hard(labels: Tensor, distances: Tensor) -> Tensor:
    """For every anchor and positive, the distance from the anchor to its semi-hard negative.

    That is min {d(a, n) : d(a, n) > d(a, p)} over the negatives n, or the largest d(a, n) if none
    is farther than p (Schroff et al., FaceNet, 2015). Distances that differ by rounding alone
    count as equal. An anchor without negatives gets 0, as in tensorflow-addons. Memory grows as n²,
    not n³.

    Args:
        labels: Shape `(n,)` or `(n, 1)`.
        distances: Shape `(n, n)`, from `pairwise_distances`.

    Returns:
        Shape `(n, n)`, indexed by anchor and positive. Gradients flow to `distances`.

    Example:
        >>> from narw_tf.losses import pairwise_distances
        >>> distances = pairwise_distances([[0.0], [2.0], [1.0], [5.0]])
        >>> float(mine_semi_hard([0, 0, 1, 1], distances)[0, 1])
        5.0
    """
    return _semi_hard(*_checked(labels, distances))


def _semi_hard(pairs: Pairs, distances: Tensor) -> Tensor:
    is_negative = pairs.negative
    fixed = ops.stop_gradient(distances)
    negatives = ops.where(is_negative, fixed, float("inf"))
    order = ops.argsort(negatives, axis=1)
    negative_count = ops.sum(ops.cast(is_negative, "int32"), axis=1, keepdims=True)
    limits = fixed + ops.abs(fixed) * (_ROUNDING_STEPS * float(np.finfo(ops.dtype(fixed)).eps))
    rank = _count_not_above(ops.take_along_axis(negatives, order, axis=1), limits)
    rank = ops.maximum(ops.minimum(rank, negative_count - 1), 0)
    chosen = ops.take_along_axis(distances, ops.take_along_axis(order, rank, axis=1), axis=1)
    return ops.where(negative_count > 0, chosen, 0.0)


def mine_hard(labels: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
    """For every anchor, max d(a, p) over its positives and min d(a, n) over its negatives.

    From Hermans et al., In Defense of the Triplet Loss, 2017. As in tensorflow-addons, an anchor
    without positives gets 0, and one without negatives gets its largest distance.

    Args:
        labels: Shape `(n,)` or `(n, 1)`.
        distances: Shape `(n, n)`, from `pairwise_distances`.

    Returns:
        The distances to the hardest positive and to the hardest negative, each of shape `(n,)`.

    Example:
        >>> from narw_tf.losses import pairwise_distances
        >>> distances = pairwise_distances([[0.0], [2.0], [1.0], [5.0]])
        >>> [float(hardest[0]) for hardest in mine_hard([0, 0, 1, 1], distances)]
        [2.0, 1.0]
    """
    return _hardest(*_checked(labels, distances))


def _hardest(pairs: Pairs, distances: Tensor) -> tuple[Tensor, Tensor]:
    farthest = ops.max(ops.where(pairs.used, distances, 0.0), axis=1, keepdims=True)
    return (
        ops.max(ops.where(pairs.positive(), distances, 0.0), axis=1),
        ops.min(ops.where(pairs.negative, distances, farthest), axis=1),
    )


def _checked(labels: Tensor, distances: Tensor) -> tuple[Pairs, Tensor]:
    distances = at_least_float32(distances)
    arguments.require_shape("distances", distances.shape, "n", "n")
    arguments.require_shape("distances", distances.shape, *[distances.shape[0] or "n"] * 2)
    return Pairs(flat_labels(labels, distances)), distances


def _count_not_above(sorted_rows: Tensor, limits: Tensor) -> Tensor:
    """A binary search of every limit in its own row; `ops.searchsorted` takes one row only.

    Each row must end in a value above all limits.
    """
    last = ops.cast(ops.shape(sorted_rows)[1], "int32") - 1

    def narrow(count: Tensor, span: Tensor) -> tuple[Tensor, Tensor]:
        half = span // 2
        probe = ops.take_along_axis(sorted_rows, count + (half - 1), axis=1)
        count_after = count + ops.cast(probe <= limits, "int32") * half
        return ops.reshape(count_after, ops.shape(count)), span - half

    start = ops.zeros_like(limits, dtype="int32")
    return ops.while_loop(lambda count, span: span > 1, narrow, (start, last + 1))[0]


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

    @property
    def active_share(self) -> "ActiveShare":
        """The share of the mined triplets that violate the margin, for use as a Keras metric."""
        return ActiveShare(self)

    def _hinges(self, pairs: Pairs, distances: Tensor) -> Tensor:
        return ops.relu(distances - _semi_hard(pairs, distances) + self.margin)

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        return pairs.per_anchor(self._hinges(pairs, distances), pairs.positive(self.anchor_classes))

    def get_config(self) -> dict[str, Any]:
        own = {"margin": self.margin, "anchor_classes": self.anchor_classes}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("narw_tf")
class ActiveShare:
    """A loss's `active_share`. It is an object, as Keras cannot save a method with a model."""

    name = "active_share"

    def __init__(self, loss: TripletSemiHardLoss) -> None:
        self.loss = loss

    def __call__(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, distances = self.loss._labels_and_distances(y_true, y_pred)
        pairs = Pairs(labels)
        is_active = ops.cast(self.loss._hinges(pairs, distances) > 0, distances.dtype)
        return ops.mean(pairs.per_anchor(is_active, pairs.positive(self.loss.anchor_classes)))

    def get_config(self) -> dict[str, Any]:
        return {"loss": keras.losses.serialize(self.loss)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.losses.get(config["loss"]))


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

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        pull = pairs.per_anchor(distances, pairs.positive(self.pair_classes))
        return super()._from_distances(pairs, distances) + self.pair_weight * pull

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

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        to_positive, to_negative = _hardest(pairs, distances)
        excess = to_positive - to_negative
        costs = ops.softplus(excess) if self.soft else ops.relu(excess + self.margin)
        return pairs.per_anchor(costs[:, None], pairs.anchors(self.anchor_classes))

    def get_config(self) -> dict[str, Any]:
        own = {"margin": self.margin, "soft": self.soft, "anchor_classes": self.anchor_classes}
        return {**super().get_config(), **own}
