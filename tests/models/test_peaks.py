import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.models import windows as peaks
from narw_tf.models.windows import Grid

GRIDS = [Grid(2000, 128, 1000), Grid(2000, 500, 1000), Grid(3000, 500, 1000), Grid(500, 250, 1000)]


def picked_s(score_at, grid, seconds=30):
    centres = np.arange(0, seconds * 1000, grid.step_samples)
    found, scores = peaks.pick_peaks(score_at(centres / 1000).astype(np.float32), centres, grid)
    return found / 1000, scores


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("width_s", [0.6, 1.5, 2.5, 3.4])
@pytest.mark.parametrize("ripple", [0, 1e-4])
def test_a_plateau_gives_one_peak_at_its_middle(grid, width_s, ripple):
    def score_at(time_s):
        return (abs(time_s - 10.1) < width_s / 2) * (1 - ripple * np.sin(9 * time_s) ** 2)

    times_s, scores = picked_s(score_at, grid)
    assert times_s == pytest.approx([10.1], abs=0.3)
    assert scores == pytest.approx([1], abs=1e-3)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("second_score", [1, 0.3])
@pytest.mark.parametrize("first_s", [10, 10.2, 10.37])
def test_calls_three_seconds_apart_keep_their_own_times_and_scores(grid, second_score, first_s):
    def score_at(time_s):
        return (abs(time_s - first_s) < 0.8) + second_score * (abs(time_s - first_s - 3) < 0.8)

    times_s, scores = picked_s(score_at, grid)
    assert times_s == pytest.approx([first_s, first_s + 3], abs=0.4)
    assert scores == pytest.approx([1, second_score])


def test_two_calls_on_one_plateau_are_not_put_at_the_same_time():
    def score_at(time_s):
        return (abs(time_s - 10) < 2.2) * np.where(abs(time_s - 10) < 0.5, 0.995, 1)

    times_s, _ = picked_s(score_at, GRIDS[0])
    assert times_s == pytest.approx([9, 11], abs=0.35)


def test_a_dip_within_a_call_does_not_split_it():
    times_s, _ = picked_s(lambda t: (abs(t - 10) < 1) * (abs(t - 10) > 0.3), GRIDS[0])
    assert times_s == pytest.approx([10], abs=0.7)


def test_calls_at_both_ends_are_found_and_nothing_else_is():
    def score_at(time_s):
        return np.select([time_s == 0, time_s == time_s[-1], time_s < 9], [0.7, 1e-9, -1], np.nan)

    times_s, scores = picked_s(score_at, GRIDS[1])
    assert list(times_s) == [0, 29.5]
    assert scores == pytest.approx([0.7, 1e-9])


@given(st.sampled_from(GRIDS), st.integers(0, 1000), st.integers(1, 90))
def test_the_peaks_do_not_depend_on_where_the_scores_are_cut(grid, seed, at_once):
    rng = np.random.default_rng(seed)
    scores = np.repeat(rng.choice([0, 0, 0.2, 0.999, 1], 60), rng.integers(1, 20, 60))
    scores, centres = scores.astype(np.float32), np.arange(len(scores)) * grid.step_samples
    whole = peaks.pick_peaks(scores, centres, grid)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(peaks, "_WINDOWS_AT_ONCE", at_once)
        np.testing.assert_array_equal(peaks.pick_peaks(scores, centres, grid), whole)
    assert len(whole[0]) and (np.diff(whole[0]) > 0).all()
