"""Only which labels are equal matters, however large they are. Also run on JAX."""

import keras
import numpy as np
import pytest
from keras import ops

from narw_tf import layers, losses

POINTS = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
SMALL = np.arange(12) % 3
# Beyond float32; beyond int32; equal in their last 32 bits; beyond float64.
LARGE = [2**24 + np.arange(3), 20240501001 + np.arange(3), 2**32 * np.arange(3)]
LARGE.append(2**60 + np.arange(3))

every_loss = pytest.mark.parametrize(
    "make",
    [
        lambda _, **options: losses.ContrastiveLoss(3.0, **options),
        lambda names, **options: losses.PositivePairLoss(anchor_classes=names[1:], **options),
        lambda names, **options: losses.TripletHardLoss(anchor_classes=names[1:], **options),
        lambda names, **options: losses.TripletSemiHardLoss(anchor_classes=names[1:], **options),
        lambda names, **options: losses.TripletPairLoss(pair_classes=names[:1], **options),
        lambda _, **options: losses.SupervisedContrastiveLoss(**options),
        lambda _, **options: losses.MultiSimilarityLoss(**options),
    ],
)


@every_loss
@pytest.mark.slow
def test_large_labels_give_the_loss_of_small_ones(make):
    expected = float(make([0, 1, 2])(SMALL, POINTS))
    for names in LARGE:
        for labels in (names[SMALL], names[SMALL, None].tolist()):
            assert float(make(names)(labels, POINTS)) == expected
    for names in LARGE[:2]:
        assert float(make(names)(ops.convert_to_tensor(names[SMALL]), POINTS)) == expected
        assert float(make(names)(names[SMALL].astype("float64"), POINTS)) == expected


@every_loss
def test_a_half_precision_loss_keeps_labels_apart(make):
    expected = float(make([0, 1, 2], dtype="bfloat16")(SMALL, POINTS))
    assert float(make([512, 513, 514], dtype="bfloat16")(SMALL + 512, POINTS)) == expected


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_a_half_precision_arcface_finds_each_labels_column(dtype):
    labels, cosines = np.array([2049, 2051]), np.zeros((2, 3000), "float32")
    cosines[[0, 1], labels] = 1
    loss = losses.ArcFaceLoss(dtype=dtype)
    assert float(loss(labels, cosines)) == pytest.approx(0, abs=1e-6)
    assert np.isnan(float(loss(ops.cast(labels, loss.dtype), cosines)))


def test_large_labels_stay_apart_in_a_compiled_model():
    model, names = keras.Sequential([keras.Input((4,)), keras.layers.Identity()]), LARGE[1]
    model.compile(loss=losses.TripletSemiHardLoss(anchor_classes=names[1:]))
    expected = float(losses.TripletSemiHardLoss(anchor_classes=[1, 2])(SMALL, POINTS))
    assert model.test_on_batch(POINTS, names[SMALL]) == pytest.approx(expected)


def test_floats_that_have_merged_the_labels_give_no_loss():
    merged = LARGE[0][SMALL].astype("float32")
    with pytest.raises(ValueError, match="give large labels as integers"):
        losses.ContrastiveLoss()(merged, POINTS)
    assert np.isnan(float(losses.ContrastiveLoss()(ops.convert_to_tensor(merged), POINTS)))


@pytest.mark.parametrize("names", LARGE)
def test_miners_keep_large_labels_apart_and_decision_rules_refuse_them(names):
    distances, clusters = losses.pairwise_distances(POINTS), np.arange(12) // 6
    for mine in (losses.mine_hard, losses.mine_semi_hard):
        np.testing.assert_array_equal(mine(names[SMALL], distances), mine(SMALL, distances))
    np.testing.assert_array_equal(
        losses.mine_quintuplets(POINTS, names[SMALL], names[clusters]),
        losses.mine_quintuplets(POINTS, SMALL, clusters),
    )
    for rule in (layers.NearestNeighbours, layers.NearestClusters):
        with pytest.raises(ValueError, match="`labels` must number"):
            rule.from_references(POINTS, names[SMALL])
