"""LMLE's cluster-wise nearest-neighbour decision as a layer."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from narw_tf.layers.base import Tensor
from narw_tf.layers.references import ReferenceLayer


@keras.saving.register_keras_serializable("narw_tf")
class NearestClusters(ReferenceLayer):
    """The large-margin decision among cluster centres (Huang et al., CVPR 2016).

    It considers the k nearest centres, and the nearest centre of every class. With D the squared
    Euclidean distance, class c has the margin min D(to a centre not of c) − max D(to a centre of c)
    among those, and the probabilities are the softmax of the margins. Takes `(batch, d)` and
    returns `(batch, classes)`.

    Make it with `NearestClusters.from_references(centres, centre_labels, k=3)`.

    Args:
        references_per_class: How many centres each class has.
        k: How many of the nearest centres to consider.

    Example:
        >>> import numpy as np
        >>> centres, labels = np.array([[0.0], [1.0], [3.0]]), np.array([0, 0, 1])
        >>> decide = NearestClusters.from_references(centres, labels, k=1)
        >>> round(float(decide(np.array([[2.0]]))[0, 1]), 3)
        0.5
    """

    def __init__(self, references_per_class: Sequence[int], k: int = 3, **kwargs: Any) -> None:
        super().__init__(references_per_class, k, **kwargs)

    def call(self, embeddings: Tensor) -> Tensor:
        nearest = self._nearest_of_each_class(self._squared_distances(embeddings))
        closest = ops.stack([distances[:, 0] for distances in nearest], axis=1)
        farthest = ops.stack(
            [
                ops.max(ops.where(is_considered, distances, distances[:, :1]), axis=1)
                for distances, is_considered in zip(
                    nearest, self._among_k_nearest(nearest), strict=True
                )
            ],
            axis=1,
        )
        # The nearest rival is the nearest centre of all, except for that centre's own class.
        best_two = -ops.top_k(-closest, 2)[0]
        rival = ops.where(closest > best_two[:, :1], best_two[:, :1], best_two[:, 1:])
        return ops.softmax(rival - farthest, axis=1)
