"""Large Margin Local Embedding (Huang et al., CVPR 2016): its miner and its loss."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import RowLoss, Tensor, at_least_float32, flat_labels

_BLOCK_DISTANCES = 2**21  # Held at once, whatever the size of the data.


def mine_quintuplets(
    embeddings: Tensor, labels: Tensor, clusters: Tensor, *, candidates: Tensor | None = None
) -> Tensor:
    """For every example, the indices of its quintuplet (a, p+, p−, p−−, n).

    By Euclidean distance from the anchor a: p+ is the farthest member of its cluster, p− the
    nearest member of its class in another cluster, p−− the farthest member of its class, and n the
    nearest example of another class. A missing p+ or p−− is the anchor itself, and a missing p− is
    p−−, so that a class with one cluster or one example still meets its negatives.

    Call it eagerly, between rounds of training. It works in blocks, so memory grows with n, and
    time with n × candidates.

    Args:
        embeddings: Shape `(n, d)`.
        labels: Classes, of shape `(n,)` or `(n, 1)`.
        clusters: Each example's cluster within its class, of the same shape.
        candidates: Indices of the examples that may be chosen, from two or more classes. By
            default all; a random part keeps one wrong label out of every quintuplet.

    Returns:
        Integers of shape `(n, 5)`.

    Example:
        >>> points = [[0.0], [1.0], [3.0], [4.0], [9.0]]
        >>> chosen = mine_quintuplets(points, labels=[0, 0, 0, 0, 1], clusters=[0, 0, 1, 1, 2])
        >>> ops.convert_to_numpy(chosen)[0].tolist()
        [0, 1, 2, 3, 4]
    """
    embeddings = at_least_float32(embeddings)
    arguments.require_shape("embeddings", embeddings.shape, "n", "d")
    classes, labels = _numbered(flat_labels(labels, embeddings))
    _, clusters = _numbered(flat_labels(clusters, embeddings, "clusters"))
    count = embeddings.shape[0]
    everyone = ops.arange(count, dtype="int32")
    pool = everyone if candidates is None else _checked_indices(candidates, count)
    # Centring changes no distance, and keeps the subtraction precise in a tight cluster.
    embeddings = embeddings - ops.mean(embeddings, axis=0, keepdims=True)
    points, pool_labels, pool_clusters = (
        ops.take(values, pool, axis=0) for values in (embeddings, labels, clusters)
    )
    if ops.all(pool_labels == pool_labels[:1]):
        raise ValueError(
            "`labels` must hold two or more classes among the candidates. "
            f"Received: only {classes[ops.convert_to_numpy(pool_labels[:1])].tolist()}"
        )
    norms, columns = ops.sum(ops.square(points), axis=1), -2 * ops.transpose(points)

    def mine(block: slice) -> Tensor:
        # The anchor's own norm is left out: it is the same along a row.
        ranks = norms + ops.matmul(embeddings[block], columns)
        in_class = labels[block, None] == pool_labels
        in_cluster = clusters[block, None] == pool_clusters

        def pick(scores: Tensor, allowed: Tensor, otherwise: Tensor) -> Tensor:
            best = ops.argmax(ops.where(allowed, scores, float("-inf")), axis=1)
            return ops.where(ops.any(allowed, axis=1), ops.take(pool, best), otherwise)

        anchor, nearness = everyone[block], -ranks
        far_in_cluster = pick(ranks, in_class & in_cluster, anchor)
        far_in_class = pick(ranks, in_class, anchor)
        near_outside = pick(nearness, in_class & ~in_cluster, far_in_class)
        negative = pick(nearness, ~in_class, anchor)
        return ops.stack([anchor, far_in_cluster, near_outside, far_in_class, negative], axis=1)

    rows = max(1, _BLOCK_DISTANCES // pool.shape[0])
    return ops.concatenate([mine(slice(at, at + rows)) for at in range(0, count, rows)], axis=0)


def _numbered(labels: Tensor) -> tuple[np.ndarray, Tensor]:
    """The distinct labels, and each example's index among them, which fits any backend."""
    distinct, indices = np.unique(ops.convert_to_numpy(labels), return_inverse=True)
    return distinct, ops.convert_to_tensor(indices.astype("int32"))


def _checked_indices(candidates: Tensor, count: int) -> Tensor:
    indices = ops.convert_to_numpy(candidates)
    is_index_list = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if not is_index_list or indices.min() < 0 or indices.max() >= count:
        raise ValueError(
            f"`candidates` must list integer indices from 0 to {count - 1}. "
            f"Received: candidates={indices!r}"
        )
    return ops.convert_to_tensor(indices.astype("int32"))


@keras.saving.register_keras_serializable("narw_tf")
class TripleHeaderHingeLoss(RowLoss):
    """LMLE's loss, which asks for D(a, p+) < D(a, p−) < D(a, p−−) < D(a, n).

    With D the squared Euclidean distance, each quintuplet costs
    max(0, g₁ + D(a, p+) − D(a, p−)) + max(0, g₂ + D(a, p−) − D(a, p−−))
    + max(0, g₃ + D(a, p−−) − D(a, n)).

    Takes embeddings `(n, 5, d)` in the order of `mine_quintuplets`. The labels, `(n,)` or `(n, 1)`,
    are not used. Pass class costs as `sample_weight`, and leave λ‖W‖² to the optimiser's
    `weight_decay`.

    Args:
        margins: g₁, g₂ and g₃. The defaults suit unit embeddings.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> quintuplet = np.array([[[0.0], [1.0], [2.0], [3.0], [3.0]]])
        >>> float(TripleHeaderHingeLoss(margins=(1.0, 1.0, 2.0))(np.zeros(1), quintuplet))
        2.0
    """

    def __init__(self, margins: Sequence[float] = (0.05, 0.05, 0.5), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not hasattr(margins, "__len__") or len(margins) != 3:
            raise ValueError(f"`margins` must be three numbers. Received: margins={margins!r}")
        self.margins = [arguments.non_negative(f"margins[{i}]", g) for i, g in enumerate(margins)]

    def _per_row(self, y_true: Tensor, y_pred: Tensor, is_used: Tensor) -> Tensor:
        return ops.sum(self.hinges(y_pred), axis=1)

    def hinges(self, y_pred: Tensor) -> Tensor:
        """The three terms of every quintuplet, of shape `(n, 3)`."""
        y_pred = at_least_float32(y_pred)
        arguments.require_shape("y_pred", y_pred.shape, "n", 5, "d")
        distances = ops.sum(ops.square(y_pred[:, 1:] - y_pred[:, :1]), axis=2)
        margins = ops.convert_to_tensor(self.margins, distances.dtype)
        return ops.relu(margins + distances[:, :-1] - distances[:, 1:])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margins": list(self.margins)}
