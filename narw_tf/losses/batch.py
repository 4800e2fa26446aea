"""A batch of labelled embeddings: its distances, its pairs, and the base of the losses on it."""

import copy
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf import arguments

Tensor = Any

_TINY = 1e-12
# From here on, a float of each type no longer tells a whole number from the next.
_EXACT_BELOW = {"bfloat16": 2.0**8, "float16": 2.0**11, "float32": 2.0**24, "float64": 2.0**53}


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


def flat_labels(labels: Tensor, rows: Tensor, name: str = "labels") -> Tensor:
    """Return `labels` as `(n,)`, after checking that there is one for each of `rows`.

    Labels that are not tensors yet stay in NumPy, as JAX would cut them to 32 bits.
    """
    is_tensor = ops.is_tensor(labels) or keras.backend.is_keras_tensor(labels)
    labels = labels if is_tensor else np.asarray(labels)
    shape, count = tuple(labels.shape), rows.shape[0]
    is_column = len(shape) == 1 or (len(shape) == 2 and shape[1] in (1, None))
    if not is_column or (None not in (shape[0], count) and shape[0] != count):
        size = "n" if count is None else count
        raise ValueError(
            f"`{name}` must hold one class label per example, with shape ({size},) or "
            f"({size}, 1), not one-hot. Received: {name}.shape={shape}"
        )
    if not is_tensor and not are_exact(labels):
        raise ValueError(
            f"`{name}` must hold labels that its type can tell apart; give large labels as "
            f"integers. Received: {labels.dtype} labels up to {np.abs(labels).max()}"
        )
    return ops.reshape(labels, (-1,)) if is_tensor else labels.ravel()


class Pairs:
    """Masks of the rows and pairs of a batch that a loss may use.

    Args:
        labels: From `flat_labels`.
        is_used: Shape `(n,)`. A row where it is false belongs to no pair. Default: all are used.

    Attributes:
        used: `(n, n)`: the ordered pairs of two different rows.
        negative: `(n, n)`: those of them whose classes differ.
    """

    def __init__(self, labels: Tensor, is_used: Tensor = None) -> None:
        self._labels = labels
        differ = _library(labels).not_equal(labels[:, None], labels[None, :])
        differ = ops.convert_to_tensor(differ)
        self._is_used = ops.ones_like(differ[:, 0], dtype="bool") if is_used is None else is_used
        both_used = ops.logical_and(self._is_used[:, None], self._is_used[None, :])
        self.used = ops.logical_and(both_used, off_diagonal(differ))
        self.negative = ops.logical_and(both_used, differ)

    def positive(self, anchor_classes: Sequence[int] | None = None) -> Tensor:
        """An `(n, n)` mask of the ordered pairs of one class, with the anchor in the row."""
        pairs = ops.logical_and(self.used, ops.logical_not(self.negative))
        return ops.logical_and(pairs, self.anchors(anchor_classes))

    def anchors(self, anchor_classes: Sequence[int] | None) -> Tensor:
        """An `(n, 1)` mask of the rows that serve as anchors."""
        if anchor_classes is None:
            return self._is_used[:, None]
        return ops.logical_and(self._is_used, _is_among(self._labels, anchor_classes))[:, None]

    def per_anchor(self, values: Tensor, pairs: Tensor) -> Tensor:
        """One value per row, whose mean over the used rows is the mean of `values` over `pairs`.

        Keras can then apply `sample_weight` and split a batch over replicas, unlike with a scalar.
        """
        count = ops.maximum(ops.sum(ops.cast(pairs, values.dtype)), 1.0)
        rows = ops.sum(ops.cast(self._is_used, values.dtype))
        return ops.sum(ops.where(pairs, values, 0.0), axis=1) * (rows / count)


class RowLoss(keras.losses.Loss):
    """A loss with a value for each row, which keeps labels exact and ignores rows of weight 0."""

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Keras would cast the labels to floats, which merges large ones, and would not show the
        # weights to `call`. So both go round it.
        bound: Any = copy.copy(self)
        bound.call = lambda _, outputs: self.call(y_true, outputs, sample_weight)
        return keras.losses.Loss.__call__(bound, (), y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_pred = at_least_float32(y_pred)
        if sample_weight is None:
            return self._per_row(y_true, y_pred, None)
        has_weight = ops.reshape(ops.not_equal(sample_weight, 0), (-1,))
        is_used = ops.broadcast_to(has_weight, (ops.shape(y_pred)[0],))
        # Padding may hold anything, and 0 × NaN is NaN.
        cells = ops.reshape(is_used, (-1,) + (1,) * (len(y_pred.shape) - 1))
        values = self._per_row(y_true, ops.where(cells, y_pred, 0.0), is_used)
        return ops.where(is_used, values, 0.0)

    def _per_row(self, y_true: Tensor, y_pred: Tensor, is_used: Tensor) -> Tensor:
        raise NotImplementedError


class EmbeddingLoss(RowLoss):
    """A loss of `(n,)` labels and `(n, d)` embeddings that depends on their distances alone."""

    def __init__(self, distance_metric: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance_metric = arguments.one_of("distance_metric", distance_metric, DISTANCES)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "distance_metric": self.distance_metric}

    def _per_row(self, y_true: Tensor, y_pred: Tensor, is_used: Tensor) -> Tensor:
        labels, distances = self._labels_and_distances(y_true, y_pred)
        values = self._from_distances(Pairs(labels, is_used), distances)
        # Masks and maxima can drop a NaN, and a diverged network would then look healthy.
        is_sound = ops.logical_and(ops.all(ops.isfinite(y_pred)), are_exact(labels))
        return ops.where(is_sound, values, float("nan"))

    def _labels_and_distances(self, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
        y_pred = at_least_float32(y_pred)
        arguments.require_shape("y_pred", y_pred.shape, "n", "d")
        return (
            flat_labels(y_true, y_pred, "y_true"),
            pairwise_distances(y_pred, distance_metric=self.distance_metric),
        )

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        """One value per anchor."""
        raise NotImplementedError


def are_exact(labels: Tensor) -> Tensor:
    """Whether the labels are small enough for their type to have kept them apart."""
    is_array = isinstance(labels, np.ndarray)
    limit = _EXACT_BELOW.get(labels.dtype.name if is_array else ops.dtype(labels))
    return limit is None or _library(labels).all(abs(labels) < limit)


def _is_among(labels: Tensor, classes: Sequence[int]) -> Tensor:
    if isinstance(labels, np.ndarray):
        return ops.convert_to_tensor(np.isin(labels, classes))
    dtype = ops.dtype(labels)
    if not dtype.endswith(("32", "64")):  # In fewer bits, two classes could become one.
        dtype = "float32"
    wanted = ops.convert_to_tensor(np.array(classes).astype(dtype))
    return ops.any(ops.equal(ops.cast(labels, dtype)[:, None], wanted), axis=1)


def _library(labels: Tensor) -> Any:
    return np if isinstance(labels, np.ndarray) else ops
