"""A batch of labelled embeddings: its labels, its pairs, and the base of the losses on it."""

import copy
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.losses.distances import (
    DISTANCES,
    Tensor,
    at_least_float32,
    off_diagonal,
    pairwise_distances,
)

# From here on, a float of each type no longer tells a whole number from the next.
_EXACT_BELOW = {"bfloat16": 2.0**8, "float16": 2.0**11, "float32": 2.0**24, "float64": 2.0**53}


class EmbeddingLoss(keras.losses.Loss):
    """A loss of `(n,)` labels and `(n, d)` embeddings that depends on their distances alone."""

    def __init__(self, distance_metric: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance_metric = arguments.one_of("distance_metric", distance_metric, DISTANCES)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Keras would cast the labels to floats, which merges large ones, so they go round it.
        bound: Any = copy.copy(self)
        bound.call = lambda _, embeddings: self.call(y_true, embeddings)
        return keras.losses.Loss.__call__(bound, (), y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, distances = self._labels_and_distances(y_true, y_pred)
        # Masks and maxima can drop a NaN, and a diverged network would then look healthy.
        is_sound = ops.logical_and(ops.all(ops.isfinite(y_pred)), _are_exact(labels))
        return ops.where(is_sound, self._from_distances(labels, distances), float("nan"))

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


class SimilarityLoss(EmbeddingLoss):
    """A loss that is defined on cosine similarities, so that it has no choice of distance."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__("angular", **kwargs)

    def get_config(self) -> dict[str, Any]:
        return dict(keras.losses.Loss.get_config(self))

    def _from_distances(self, labels: Tensor, distances: Tensor) -> Tensor:
        return self._from_similarities(labels, 1 - distances)

    def _from_similarities(self, labels: Tensor, similarities: Tensor) -> Tensor:
        """One value per anchor."""
        raise NotImplementedError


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
    if not is_tensor and not _are_exact(labels):
        raise ValueError(
            f"`{name}` must hold labels that its type can tell apart; give large labels as "
            f"integers. Received: {labels.dtype} labels up to {np.abs(labels).max()}"
        )
    return ops.reshape(labels, (-1,)) if is_tensor else labels.ravel()


def negative_pairs(labels: Tensor) -> Tensor:
    """An `(n, n)` mask of the pairs of different classes."""
    return ops.convert_to_tensor(_library(labels).not_equal(labels[:, None], labels[None, :]))


def positive_pairs(labels: Tensor, anchor_classes: Sequence[int] | None = None) -> Tensor:
    """An `(n, n)` mask of the ordered pairs of one class, with the anchor in the row."""
    negative = negative_pairs(labels)
    pairs = ops.logical_and(ops.logical_not(negative), off_diagonal(negative))
    return ops.logical_and(pairs, anchors(labels, anchor_classes))


def anchors(labels: Tensor, anchor_classes: Sequence[int] | None) -> Tensor:
    """An `(n, 1)` mask of the examples that serve as anchors."""
    if anchor_classes is None:
        return ops.convert_to_tensor(_library(labels).ones_like(labels[:, None], dtype="bool"))
    if isinstance(labels, np.ndarray):
        return ops.convert_to_tensor(np.isin(labels, anchor_classes)[:, None])
    dtype = ops.dtype(labels)
    if not dtype.endswith(("32", "64")):  # In fewer bits, two classes could become one.
        dtype = "float32"
    wanted = ops.convert_to_tensor(np.array(anchor_classes).astype(dtype))
    return ops.any(ops.equal(ops.cast(labels, dtype)[:, None], wanted), axis=1, keepdims=True)


def per_anchor(values: Tensor, pairs: Tensor) -> Tensor:
    """One value per row, scaled so that their mean is the mean of `values` over `pairs`.

    Keras can then apply `sample_weight` and split a batch over replicas, as it cannot for a scalar.
    """
    count = ops.maximum(ops.sum(ops.cast(pairs, values.dtype)), 1.0)
    batch_size = ops.cast(ops.shape(values)[0], values.dtype)
    return ops.sum(ops.where(pairs, values, 0.0), axis=1) * (batch_size / count)


def log_sum_exp(values: Tensor, pairs: Tensor) -> Tensor:
    """log Σ exp over each row's `pairs`. A row without any gets a huge negative number, not −∞."""
    return ops.logsumexp(ops.where(pairs, values, -1e30), axis=1)


def _are_exact(labels: Tensor) -> Tensor:
    """Whether the labels are small enough for their type to have kept them apart."""
    is_array = isinstance(labels, np.ndarray)
    limit = _EXACT_BELOW.get(labels.dtype.name if is_array else ops.dtype(labels))
    return limit is None or _library(labels).all(abs(labels) < limit)


def _library(labels: Tensor) -> Any:
    return np if isinstance(labels, np.ndarray) else ops
