"""Distances between the embeddings of a batch."""

from typing import Any

from keras import ops

from narw_tf import arguments

Tensor = Any

_TINY = 1e-12


def _squared_l2(embeddings: Tensor) -> Tensor:
    # Centring changes no distance, and keeps the subtraction precise in a tight cluster. A row is
    # the centre, as a mean would be rounded, and then round equal distances apart.
    centred = embeddings - ops.stop_gradient(embeddings[:1])
    products = ops.matmul(centred, ops.transpose(centred))
    norms = ops.sum(ops.square(centred), axis=1)
    return ops.relu(norms[:, None] + norms[None, :] - 2 * products)


def _l2(embeddings: Tensor) -> Tensor:
    squared = _squared_l2(embeddings)
    # The root's slope is infinite at 0, and under XLA masking afterwards still gives NaN.
    return ops.where(squared <= _TINY, 0.0, ops.sqrt(ops.maximum(squared, _TINY)))


def _angular(embeddings: Tensor) -> Tensor:
    norms = ops.sum(ops.square(embeddings), axis=1, keepdims=True)
    unit = embeddings * ops.rsqrt(ops.maximum(norms, _TINY))
    return ops.relu(1 - ops.matmul(unit, ops.transpose(unit)))


DISTANCES = {"L2": _l2, "squared-L2": _squared_l2, "angular": _angular}


def pairwise_distances(embeddings: Tensor, *, distance_metric: str = "L2") -> Tensor:
    """Distances between all rows, with an exact 0 on the diagonal and finite gradients.

    `"L2"` is ‖a − b‖, `"squared-L2"` is ‖a − b‖², and `"angular"` is 1 − cos(a, b).

    Args:
        embeddings: Shape `(n, d)`. Half-precision values are cast to float32.
        distance_metric: One of the three names above.

    Returns:
        Shape `(n, n)`.

    Example:
        >>> ops.convert_to_numpy(pairwise_distances([[0.0, 0.0], [3.0, 4.0]])).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    arguments.one_of("distance_metric", distance_metric, DISTANCES)
    embeddings = at_least_float32(embeddings)
    arguments.require_shape("embeddings", embeddings.shape, "n", "d")
    return ops.where(off_diagonal(embeddings), DISTANCES[distance_metric](embeddings), 0.0)


def at_least_float32(values: Tensor) -> Tensor:
    values = ops.convert_to_tensor(values)
    return values if ops.dtype(values) == "float64" else ops.cast(values, "float32")


def off_diagonal(rows: Tensor) -> Tensor:
    """An `(n, n)` mask that is false where a row meets itself."""
    index = ops.arange(ops.shape(rows)[0])
    return ops.not_equal(index[:, None], index[None, :])
