"""The pairs of a labelled batch, and how a term is averaged over them."""

from collections.abc import Sequence

from keras import ops

from narw_tf.losses.distances import Tensor, off_diagonal


def flat_labels(labels: Tensor, rows: Tensor, name: str = "labels") -> Tensor:
    """Return `labels` as `(n,)`, after checking that there is one for each of `rows`."""
    labels = ops.convert_to_tensor(labels)
    shape, count = tuple(labels.shape), rows.shape[0]
    is_column = len(shape) == 1 or (len(shape) == 2 and shape[1] in (1, None))
    if not is_column or (None not in (shape[0], count) and shape[0] != count):
        size = "n" if count is None else count
        raise ValueError(
            f"`{name}` must hold one class label per example, with shape ({size},) or "
            f"({size}, 1), not one-hot. Received: {name}.shape={shape}"
        )
    return ops.reshape(labels, (-1,))


def negative_pairs(labels: Tensor) -> Tensor:
    return ops.not_equal(labels[:, None], labels[None, :])


def positive_pairs(labels: Tensor, anchor_classes: Sequence[int] | None = None) -> Tensor:
    """Mask of the ordered pairs of one class, with the anchor in the row."""
    pairs = ops.logical_and(ops.equal(labels[:, None], labels[None, :]), off_diagonal(labels))
    return ops.logical_and(pairs, anchors(labels, anchor_classes))


def anchors(labels: Tensor, anchor_classes: Sequence[int] | None) -> Tensor:
    """An `(n, 1)` mask of the examples that serve as anchors."""
    if anchor_classes is None:
        return ops.ones_like(labels[:, None], dtype="bool")
    wanted = ops.cast(ops.convert_to_tensor(list(anchor_classes)), labels.dtype)
    return ops.any(ops.equal(labels[:, None], wanted[None, :]), axis=1, keepdims=True)


def per_anchor(values: Tensor, pairs: Tensor) -> Tensor:
    """One value per row, scaled so that their mean is the mean of `values` over `pairs`.

    Keras can then apply `sample_weight` and split a batch over replicas, as it cannot for a scalar.
    """
    count = ops.maximum(ops.sum(ops.cast(pairs, values.dtype)), 1.0)
    batch_size = ops.cast(ops.shape(values)[0], values.dtype)
    return ops.sum(ops.where(pairs, values, 0.0), axis=1) * (batch_size / count)
