import numpy as np
import pytest

from narw_tf import losses
from tests.losses import equations

METRICS = ["L2", "squared-L2", "angular"]


def batches():
    rng = np.random.default_rng(0)
    for size, classes in [(2, 1), (2, 2), (7, 2), (16, 2), (17, 4), (6, 1)]:
        points = rng.normal(size=(size, 5))
        labels = rng.permutation(np.arange(size) % classes)
        yield labels, points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize("metric", METRICS)
def test_contrastive(metric):
    for labels, points in batches():
        expected = equations.contrastive(labels, points, 1.3, metric)
        actual = losses.ContrastiveLoss(1.3, metric)(labels, points)
        assert float(actual) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("classes", [None, [1], [1, 3]])
def test_positive_pairs(metric, classes):
    loss = losses.PositivePairLoss(anchor_classes=classes, distance_metric=metric)
    for labels, points in batches():
        expected = equations.pair_distance(labels, points, classes, metric) / 2
        assert float(loss(labels, points)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("anchors", [None, [1], [1, 3]])
def test_semi_hard_triplets_and_their_active_share(metric, anchors):
    loss = losses.TripletSemiHardLoss(0.2, metric, anchor_classes=anchors)
    for labels, points in batches():
        hinges = equations.semi_hard_hinges(labels, points, 0.2, anchors, metric)
        assert float(loss(labels, points)) == pytest.approx(equations.mean(hinges), abs=1e-5)
        active = equations.mean([hinge > 0 for hinge in hinges])
        assert float(loss.active_share(labels, points)) == pytest.approx(active, abs=1e-5)


@pytest.mark.parametrize("anchors", [None, [1]])
@pytest.mark.parametrize("pairs", [None, [1]])
def test_triplets_with_pairs(anchors, pairs):
    loss = losses.TripletPairLoss(0.5, pair_weight=0.3, anchor_classes=anchors, pair_classes=pairs)
    for labels, points in batches():
        expected = equations.mean(equations.semi_hard_hinges(labels, points, 0.5, anchors, "L2"))
        expected += 0.3 * equations.pair_distance(labels, points, pairs, "L2")
        assert float(loss(labels, points)) == pytest.approx(expected, abs=1e-5)


def test_a_negative_exactly_as_far_as_the_positive_is_not_semi_hard():
    distances = losses.pairwise_distances([[0.0], [2.0], [-2.0], [4.0]])
    assert float(losses.mine_semi_hard([0, 0, 1, 1], distances)[0, 1]) == 4


def test_a_negative_that_is_farther_by_rounding_alone_is_not_semi_hard():
    rounded = np.nextafter(np.float32(2), np.float32(3))
    distances = np.tile(np.array([0, 2, rounded, 4], "float32"), (4, 1))
    assert float(losses.mine_semi_hard([0, 0, 1, 1], distances)[0, 1]) == 4


def test_distances_stay_precise_in_a_tight_cluster():
    points = (1 + 1e-3 * np.random.default_rng(0).normal(size=(6, 64))).astype("float32")
    expected = np.linalg.norm(points[:, None] - points[None], axis=-1)
    np.testing.assert_allclose(losses.pairwise_distances(points), expected, rtol=1e-4)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("anchors", [None, [1, 3]])
def test_hard_triplets(metric, anchors):
    loss = losses.TripletHardLoss(0.2, distance_metric=metric, anchor_classes=anchors)
    for labels, points in batches():
        expected = equations.hard_triplets(labels, points, 0.2, anchors, metric)
        assert float(loss(labels, points)) == pytest.approx(expected, abs=1e-5)


def test_triple_header_hinge():
    quintuplets = np.random.default_rng(0).normal(0, 0.4, size=(40, 5, 3))
    expected = equations.triple_header_hinge(quintuplets, (0.1, 0.2, 0.7))
    actual = losses.TripleHeaderHingeLoss((0.1, 0.2, 0.7))(np.zeros(40), quintuplets)
    assert float(actual) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("candidate_step", [1, 2])
def test_quintuplets_across_blocks_and_with_tiny_classes(monkeypatch, seed, candidate_step):
    monkeypatch.setattr("narw_tf.losses.quintuplets._BLOCK_DISTANCES", 700)
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat([0, 5, 6, 9], [30, 12, 2, 1]))
    points, clusters = rng.normal(size=(45, 4)), rng.integers(3, size=45)
    candidates = np.arange(0, 45, candidate_step)
    mined = losses.mine_quintuplets(
        points, labels, clusters, candidates=candidates if candidate_step > 1 else None
    )
    expected = [equations.quintuplet(a, points, labels, clusters, candidates) for a in range(45)]
    np.testing.assert_array_equal(mined, expected)


@pytest.mark.parametrize("step", [1, 0.25, 2**-12])
def test_equal_distances_between_quantised_embeddings_stay_equal(step):
    rng = np.random.default_rng(0)
    for size in (3, 6, 7, 13):
        points = (rng.integers(-3, 4, size=(size, 3)) * step).astype("float32")
        expected = np.square(points[:, None] - points[None]).sum(axis=2)
        squared = losses.pairwise_distances(points, distance_metric="squared-L2")
        np.testing.assert_array_equal(squared, expected)

        labels = np.arange(size) % 2
        hinges = equations.semi_hard_hinges(labels, points, 1.0, None, "L2")
        actual = losses.TripletSemiHardLoss(1.0)(labels, points)
        assert float(actual) == pytest.approx(np.mean(hinges), abs=1e-5)
