"""Choosing triplets within a batch."""

import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import flat_labels, negative_pairs, positive_pairs
from narw_tf.losses.distances import Tensor, at_least_float32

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
    labels, distances = _checked(labels, distances)
    is_negative = negative_pairs(labels)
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
    labels, distances = _checked(labels, distances)
    farthest = ops.max(distances, axis=1, keepdims=True)
    return (
        ops.max(ops.where(positive_pairs(labels), distances, 0.0), axis=1),
        ops.min(ops.where(negative_pairs(labels), distances, farthest), axis=1),
    )


def _checked(labels: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
    distances = at_least_float32(distances)
    arguments.require_shape("distances", distances.shape, "n", "n")
    arguments.require_shape("distances", distances.shape, *[distances.shape[0] or "n"] * 2)
    return flat_labels(labels, distances), distances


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
