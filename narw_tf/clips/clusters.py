"""k-means within each class, as LMLE needs it."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from narw_tf import arguments

_LARGEST_DEFAULT_SIZE = 200


class Clusters(NamedTuple):
    """Each example's cluster `(n,)`, the clusters' centres `(m, d)`, and their classes `(m,)`."""

    assignments: NDArray[np.int64]
    centres: NDArray[np.float32]
    labels: np.ndarray


def cluster_within_classes(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    cluster_size: int | None = None,
    max_clusters: int = 64,
    seed: int = 0,
) -> Clusters:
    """Run k-means in every class, with k = the class's size ÷ `cluster_size`, and at least 1.

    Args:
        embeddings: Shape `(n, d)`.
        labels: Shape `(n,)` or `(n, 1)`.
        cluster_size: The mean size to aim for. By default half the rarest class, which then has
            the two clusters that a whole quintuplet needs, but from 2 to 200.
        max_clusters: The most clusters of one class, which keeps time in proportion to n.
        seed: The same seed gives the same clusters.

    Example:
        >>> points, labels = [[0.0], [1.0], [8.0], [9.0], [5.0]], [0, 0, 0, 0, 1]
        >>> sorted(cluster_within_classes(points, labels).centres.ravel().tolist())
        [0.5, 5.0, 8.5]
    """
    points, labels = np.asarray(embeddings, np.float32), np.asarray(labels)
    arguments.require_shape("embeddings", points.shape, "n", "d")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    arguments.require_shape("labels", labels.shape, len(points))
    arguments.positive_integer("max_clusters", max_clusters)
    classes, sizes = np.unique(labels, return_counts=True)
    if cluster_size is None:
        cluster_size = int(np.clip(sizes.min() // 2, 2, _LARGEST_DEFAULT_SIZE))
    arguments.positive_integer("cluster_size", cluster_size)

    assignments = np.zeros(len(points), np.int64)
    centres: list[np.ndarray] = []
    centre_labels = []
    for label, size in zip(classes, sizes, strict=True):
        members = labels == label
        count = int(np.clip(size // cluster_size, 1, max_clusters))
        # Threads would add their sums in any order, and identical points leave clusters empty.
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            means = KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(points[members])
        used, within_class = np.unique(means.labels_, return_inverse=True)
        assignments[members] = len(centres) + within_class
        centres.extend(means.cluster_centers_[used])
        centre_labels += [label] * len(used)
    return Clusters(assignments, np.stack(centres), np.array(centre_labels))
