"""Decision rules that compare an embedding with stored points: neighbours or cluster centres."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from narw_tf import arguments
from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor

_DISTANCE_FLOOR = 1e-4  # Keeps the tie-break strictly between 0 and 1 in float32.


class ReferenceLayer(Float32Layer):
    """Holds points of every class as a non-trainable weight, in the order of their classes."""

    def __init__(self, references_per_class: Sequence[int], k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if np.ndim(references_per_class) != 1 or len(references_per_class) < 2:
            raise ValueError(
                "`references_per_class` must list a count for each of two or more classes. "
                f"Received: references_per_class={references_per_class!r}"
            )
        self.references_per_class = [
            arguments.positive_integer(f"references_per_class[{label}]", count)
            for label, count in enumerate(references_per_class)
        ]
        self.k = arguments.positive_integer("k", k)

    @classmethod
    def from_references(cls, references: Tensor, labels: Tensor, **kwargs: Any) -> Self:
        """Build the layer around `(m, d)` points and their `(m,)` labels, numbered from 0.

        Further arguments go to the constructor.
        """
        references = ops.convert_to_numpy(ops.cast(references, "float32"))
        labels = ops.convert_to_numpy(labels)
        arguments.require_shape("references", references.shape, "m", "d")
        if labels.shape not in ((len(references),), (len(references), 1)):
            raise ValueError(
                f"`labels` must have shape ({len(references)},) or ({len(references)}, 1). "
                f"Received: labels.shape={labels.shape}"
            )
        classes, counts = np.unique(labels, return_counts=True)
        if len(classes) < 2 or not np.array_equal(classes, np.arange(len(classes))):
            raise ValueError(
                "`labels` must number two or more classes from 0, with none left out. "
                f"Received: labels with the values {classes.tolist()}"
            )
        layer = cls(counts.tolist(), **kwargs)
        layer.build((None, references.shape[1]))
        layer.references.assign(references[np.argsort(labels.ravel(), kind="stable")])
        return layer

    def build(self, input_shape: Shape) -> None:
        arguments.require_shape("embeddings", input_shape, "batch", "d")
        self.references = self.add_weight(
            name="references",
            shape=(sum(self.references_per_class), input_shape[1]),
            initializer="zeros",
            trainable=False,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], len(self.references_per_class)

    def get_config(self) -> dict[str, Any]:
        own = {"references_per_class": list(self.references_per_class), "k": self.k}
        return {**super().get_config(), **own}

    def _squared_distances(self, embeddings: Tensor) -> Tensor:
        """Shape `(batch, references)`."""
        arguments.require_shape("embeddings", embeddings.shape, "batch", self.references.shape[1])
        # Centring changes no distance, and keeps the subtraction precise in a tight cluster.
        centre = ops.mean(self.references, axis=0, keepdims=True)
        queries, references = embeddings - centre, self.references - centre
        return ops.relu(
            ops.sum(ops.square(queries), axis=1)[:, None]
            + ops.sum(ops.square(references), axis=1)[None, :]
            - 2 * ops.matmul(queries, ops.transpose(references))
        )

    def _nearest_of_each_class(self, distances: Tensor) -> list[Tensor]:
        """Per class, its (at most) k smallest distances in rising order: `(batch, ≤ k)`."""
        counts = self.references_per_class
        return [
            -ops.top_k(-distances[:, end - count : end], min(self.k, count))[0]
            for count, end in zip(counts, accumulate(counts), strict=True)
        ]

    def _among_k_nearest(self, nearest: list[Tensor]) -> list[Tensor]:
        """For the result of `_nearest_of_each_class`, masks of the k nearest of all classes."""
        joined = ops.concatenate(nearest, axis=1)
        width = joined.shape[1]
        winners = ops.top_k(-joined, min(self.k, width))[1]
        is_winner = ops.any(ops.equal(winners[:, :, None], ops.arange(width)), axis=1)
        edges = accumulate((part.shape[1] for part in nearest), initial=0)
        # Slices, as LiteRT cannot split booleans.
        return [is_winner[:, start:end] for start, end in pairwise(edges)]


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
        closeness = 1 / ops.stack([ops.mean(of_class, axis=1) for of_class in distances], axis=1)
        tie_break = closeness / ops.sum(closeness, axis=1, keepdims=True)
        return (votes + tie_break) / (min(self.k, sum(self.references_per_class)) + 1)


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
