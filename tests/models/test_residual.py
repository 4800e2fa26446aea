import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from narw_tf.models.metadata import SavedLayer
from narw_tf.models.residual import (
    BOLD,
    CAUTIOUS,
    Learner,
    fit_residual,
    residual_step,
    shifted_scores,
)

ORIGIN = np.zeros(16, np.float32)


def clustered(rng, count):
    """Embeddings of eight kinds of sound, of which the even ones are calls."""
    kinds = rng.integers(8, size=count)
    return (np.eye(16)[kinds] + rng.normal(0, 0.08, (count, 16))).astype(np.float32), kinds % 2 == 0


def kernel(first, second):
    first, second = (each / np.linalg.norm(each, axis=1)[:, None] for each in (first, second))
    return 2 * np.exp(5 * (first.astype(float) @ second.T - 1))


@given(st.integers(0, 1000), st.integers(1, 40))
def test_the_fit_is_the_mode_of_the_gaussian_process(seed, count):
    rng = np.random.default_rng(seed)
    (values, is_call), prior = clustered(rng, count), rng.normal(0, 3, count)
    values[count // 2] = values[0]  # The same sound twice, perhaps with opposite verdicts.
    residual, others = fit_residual(values, prior, is_call, ORIGIN), clustered(rng, 20)[0]
    errors = is_call - expit(prior + residual.shifts(values))
    np.testing.assert_allclose(residual.shifts(others), kernel(others, values) @ errors, atol=0.02)


def test_few_references_stand_in_for_many_verdicts():
    rng = np.random.default_rng(0)
    (values, is_call), (others, _) = clustered(rng, 400), clustered(rng, 100)
    exact, small = (
        fit_residual(values, np.zeros(400), is_call, ORIGIN, max_references=n) for n in (400, 40)
    )
    assert len(small.weights) == 40
    assert np.corrcoef(exact.shifts(others), small.shifts(others))[0, 1] > 0.99


def test_far_from_every_verdict_the_score_stands():
    values = np.eye(16, dtype=np.float32)
    residual = fit_residual(values[:1], np.array([3.0]), np.array([False]), ORIGIN)
    near, far = residual.shifts(values[:2])
    assert near < -1
    assert abs(far) < 0.02


def test_embeddings_at_the_centre_give_finite_shifts():
    values = np.zeros((3, 16), np.float32)
    residual = fit_residual(values, np.zeros(3), np.array([True, False, True]), ORIGIN)
    assert np.isfinite(residual.shifts(values)).all()


def test_wide_logits_are_not_stretched():
    values = np.eye(2, dtype=np.float32)
    smoothed, wide = (Learner.of(CAUTIOUS, values, np.full(2, top), 0.82) for top in (0.97, 1.0))
    assert (smoothed.slope, smoothed.midpoint) == pytest.approx((2.5, 2.0), abs=0.02)
    assert wide.slope * (logit(1 - 1e-15) - wide.midpoint) == pytest.approx(6, abs=0.1)


def test_rejecting_a_look_alike_does_not_sink_the_calls():
    """Beside the many weak peaks of a low threshold, a call and its look-alike are alike."""
    rng = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2], [16, 16, 500])
    values = np.array([[3, 1, 0], [3, 0, 1], [0, 0, 0]])[kinds] + rng.normal(0, 0.1, (532, 3))
    scores = np.array([0.9, 0.95, 0.3])[kinds]
    learner = Learner.of(BOLD, values, scores, 0.5)
    after = logit(scores) + learner.fit(values[16:19], scores[16:19], np.zeros(3, bool)).shifts(
        values
    )
    assert after[kinds == 0].min() > after[kinds != 0].max()


def layer_and_inputs(multi_label):
    rng = np.random.default_rng(0)
    values, is_call = clustered(rng, 60)
    residual = fit_residual(values, np.zeros(60), is_call, ORIGIN + 0.1)
    shares = rng.dirichlet([1, 1, 1], 60)
    if multi_label:
        shares[:, 0] = np.prod(1 - shares[:, 1:], axis=1)
    config = {"column": 2, "sharpness": 5.0, "floor": 0.125, "multi_label": multi_label}
    layer = SavedLayer("residual", [], "KernelResidual", config, list(residual[:3]))
    return layer, residual, values, shares.astype(np.float32)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_layer_shifts_one_class_above_its_floor(multi_label):
    layer, residual, values, before = layer_and_inputs(multi_label)
    after, shifts = residual_step(layer)(values, before), residual.shifts(values)
    is_under, is_over = before[:, 2] <= 0.125, before[:, 2] >= 0.25
    assert min(is_under.sum(), is_over.sum()) > 5
    np.testing.assert_array_equal(after[is_under], before[is_under])
    moved = logit(after[:, 2]) - logit(before[:, 2])
    np.testing.assert_allclose(moved[is_over], shifts[is_over], atol=1e-4)
    np.testing.assert_allclose(after[:, 2], shifted_scores(before[:, 2], shifts, 0.125), atol=1e-5)
    if multi_label:
        np.testing.assert_array_equal(after[:, 1], before[:, 1])
        np.testing.assert_allclose(after[:, 0], np.prod(1 - after[:, 1:], axis=1), atol=1e-5)
    else:
        np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("multi_label", [False, True])
def test_keras_and_numpy_agree(multi_label):
    from narw_tf.models.residual_layer import KernelResidual

    saved, residual, values, before = layer_and_inputs(multi_label)
    layer = KernelResidual(len(residual.weights), **saved.config)
    layer.build(values.shape, before.shape)
    layer.set_weights(saved.weights)
    expected = residual_step(saved)(values, before)
    np.testing.assert_allclose(layer(values, before), expected, atol=1e-5)
