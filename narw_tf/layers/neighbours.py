"""The k-nearest-neighbour vote as a layer."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from narw_tf.layers.base import Tensor
from narw_tf.layers.references import ReferenceLayer

_DISTANCE_FLOOR = 1e-4  # Keeps the tie-break strictly between 0 and 1 in float32.


@keras.saving.register_keras_serializable("narw_tf")
class NearestNeighbours(ReferenceLayer):
    """A vote of the k nearest references, as probabilities that can be ranked.

    p(c) = (votes for c + t(c)) / (k + 1). The tie-break t(c) is proportional to 1 / (the mean
    Euclidean distance to the k nearest references of class c), and sums to 1 over the classes. It
    never overturns a vote. Takes `(batch, d)` and returns `(batch, classes)`.

    Make it with `NearestNeighbours.from_references(embeddings, labels, k=5)`.

    Args:
        references_per_class: How many references each class has.
        k: The number of votes. With fewer references than that, all of them vote.

    Example:
        >>> import numpy as np
        >>> points, labels = np.array([[0.0], [1.0], [4.0], [5.0]]), np.array([0, 0, 1, 1])
        >>> vote = NearestNeighbours.from_references(points, labels, k=1)
        >>> round(float(vote(np.array([[3.25]]))[0, 1]), 3)
        0.875
    """

    def __init__(self, references_per_class: Sequence[int], k: int = 5, **kwargs: Any) -> None:
        super().__init__(references_per_class, k, **kwargs)

    def call(self, embeddings: Tensor) -> Tensor:
        nearest = self._nearest_of_each_class(self._squared_distances(embeddings))
        votes = ops.stack(
            [
                ops.sum(ops.cast(is_voter, self.compute_dtype), axis=1)
                for is_voter in self._among_k_nearest(nearest)
            ],
            axis=1,
        )
        distances = [ops.sqrt(ops.maximum(squared, _DISTANCE_FLOOR**2)) for squared in nearest]
        closeness = 1 / ops.stack([ops.mean(each, axis=1) for each in distances], axis=1)
        tie_break = closeness / ops.sum(closeness, axis=1, keepdims=True)
        return (votes + tie_break) / (min(self.k, sum(self.references_per_class)) + 1)
