import numpy as np

from narw_tf import cluster_within_classes

RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.repeat([3, 8], [100, 20]))
POINTS = RNG.normal(size=(120, 4))


def test_clusters_stay_within_classes_and_the_rarest_gets_two():
    assignments, centres, labels = cluster_within_classes(POINTS, LABELS)
    assert labels.tolist() == [3] * 10 + [8] * 2
    np.testing.assert_array_equal(labels[assignments], LABELS)
    means = [POINTS[assignments == cluster].mean(axis=0) for cluster in range(12)]
    np.testing.assert_allclose(centres, means, atol=1e-5)


def test_size_and_limit():
    clusters = cluster_within_classes(POINTS, LABELS[:, None], cluster_size=5, max_clusters=6)
    assert clusters.labels.tolist() == [3] * 6 + [8] * 4


def test_identical_points_leave_no_empty_cluster():
    assert cluster_within_classes(np.ones((120, 4)), LABELS).labels.tolist() == [3, 8]
