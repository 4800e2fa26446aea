import numpy as np
import pytest
import tensorflow as tf

from narw_tf import losses

LOSSES = {
    "contrastive": losses.ContrastiveLoss(),
    "pp": losses.PositivePairLoss(),
    "triplet": losses.TripletSemiHardLoss(),
    "triplet_squared": losses.TripletSemiHardLoss(distance_metric="squared-L2"),
    "triplet_angular": losses.TripletSemiHardLoss(distance_metric="angular"),
    "hard": losses.TripletHardLoss(),
    "hard_soft": losses.TripletHardLoss(soft=True),
    "triplet_pa_pp_pa": losses.TripletPairLoss(anchor_classes=[1], pair_classes=[1]),
    "supervised_contrastive": losses.SupervisedContrastiveLoss(),
    "multi_similarity": losses.MultiSimilarityLoss(),
}
POINTS = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")
TWO_CLASSES = np.array([0, 0, 0, 1, 1, 1])
DEGENERATE = [
    (TWO_CLASSES, np.ones_like(POINTS)),
    (TWO_CLASSES, np.zeros_like(POINTS)),
    (TWO_CLASSES, POINTS[[0, 0, 1, 2, 2, 1]]),
    (np.zeros(6, int), POINTS),
    (np.ones(6, int), POINTS),
    (np.arange(6), POINTS),
]


def value_and_gradient(loss, labels, points):
    with tf.GradientTape() as tape:
        tape.watch(points)
        value = loss(labels, points)
    return value, tape.gradient(value, points)


@pytest.mark.parametrize("name", LOSSES)
def test_degenerate_batches_have_finite_gradients_eagerly_and_under_xla(name):
    compiled = tf.function(value_and_gradient, jit_compile=True, autograph=False)
    for labels, points in DEGENERATE:
        inputs = LOSSES[name], tf.constant(labels), tf.constant(points)
        eager, xla = value_and_gradient(*inputs), compiled(*inputs)
        assert all(np.isfinite(result).all() for result in (*eager, *xla))
        np.testing.assert_allclose(xla[0], eager[0], atol=2e-3)


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_equals_finite_differences(name):
    loss = type(LOSSES[name]).from_config({**LOSSES[name].get_config(), "dtype": "float64"})
    points = POINTS.astype("float64")
    direction = np.random.default_rng(1).normal(size=points.shape)
    _, gradient = value_and_gradient(loss, TWO_CLASSES, tf.constant(points))
    above, below = (loss(TWO_CLASSES, points + step * direction) for step in (1e-6, -1e-6))
    assert np.sum(gradient * direction) == pytest.approx(float(above - below) / 2e-6, abs=1e-5)
