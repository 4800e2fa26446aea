import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score

from narw_tf.metrics.events import (
    NO_CALL,
    Outcomes,
    curve_of,
    match_calls,
    rate_interval,
    share_interval,
    summarise,
)

TIMES = st.integers(0, 40).map(lambda halves: halves / 2)
DETECTIONS = st.lists(st.tuples(TIMES, st.integers(-2, 3).map(float)), max_size=25)


def outcomes(scores, is_hit, stretches, calls):
    return Outcomes(
        np.array(scores, float),
        np.array(is_hit, bool),
        np.array(stretches, np.int64),
        np.array(calls),
        np.ones(len(calls)),
    )


def summary(found, threshold=None):
    return summarise(found, threshold=threshold, false_per_hour=0.1, recall=0.8)


@given(DETECTIONS, st.lists(TIMES, max_size=10))
def test_matching_equals_a_plain_loop(detections, calls_s):
    expected, free = {}, sorted(range(len(calls_s)), key=calls_s.__getitem__)
    for index, (time_s, _) in sorted(enumerate(detections), key=lambda d: (-d[1][1], d[1][0])):
        if near := [call for call in free if abs(calls_s[call] - time_s) <= 1.5]:
            expected[index] = min(near, key=lambda call: abs(calls_s[call] - time_s))
            free.remove(expected[index])
    times_s, scores = np.reshape(detections, (-1, 2)).T
    matches = match_calls(times_s, scores, np.array(calls_s), 1.5)
    assert matches.tolist() == [expected.get(index, NO_CALL) for index in range(len(detections))]


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30), st.integers(0, 5))
def test_average_precision_is_sklearns_less_the_calls_never_found(rows, missed):
    scores, is_hit = np.array([(3, True), *rows], float).T
    hits = int(is_hit.sum())
    curve = curve_of(scores, is_hit > 0, hits + missed, 1.0)
    expected = average_precision_score(is_hit, scores) * hits / (hits + missed)
    assert curve.average_precision == pytest.approx(expected)


def test_thresholds_for_a_wanted_rate_and_recall():
    found = outcomes([9, 8, 7, 6, 5, 4, 3], [1, 1, 0, 1, 0, 1, 0], range(7), [1] * 5 + [0] * 5)
    figures = summary(found, threshold=6)
    assert (figures["precision"], figures["recall"], figures["false_per_hour"]) == (0.75, 0.6, 0.1)
    assert figures["at_false_per_hour"]["threshold"] == 6
    assert figures["at_recall"]["threshold"] == 4
    assert figures["at_recall"]["false_per_hour"] == 0.2
    assert figures["curve"]["recall"] == [0.2, 0.4, 0.4, 0.6, 0.6, 0.8, 0.8]


def test_a_burst_of_false_alarms_is_less_certain_than_a_steady_rate():
    def interval(stretches):
        found = outcomes(np.ones(200), np.zeros(200), stretches, [0] * 20)
        return summary(found)["intervals"]["false_per_hour"]

    assert interval(np.arange(200) % 20) == pytest.approx(rate_interval(200, 20))
    assert interval(np.zeros(200)) == [0, 30]


def test_resampled_curves_equal_those_of_the_repeated_stretches():
    rng = np.random.default_rng(1)
    scores, is_hit, stretches = rng.random(60), rng.random(60) < 0.3, rng.integers(0, 10, 60)
    calls = np.bincount(stretches[is_hit], minlength=10) + 1
    resampled = next(outcomes(scores, is_hit, stretches, calls).resampled(0.5))
    weights = np.random.default_rng(0).multinomial(10, np.full(10, 0.1))
    repeats = weights[stretches]
    plain = curve_of(scores.repeat(repeats), is_hit.repeat(repeats), weights @ calls, 10)
    assert resampled.average_precision == pytest.approx(plain.average_precision)
    assert (
        resampled.precision[resampled.at_threshold(0.5)] == plain.precision[plain.at_threshold(0.5)]
    )
    assert resampled.recall[resampled.within_rate(1)] == plain.recall[plain.within_rate(1)]


def test_a_perfect_detector_is_not_reported_as_certain():
    intervals = summary(outcomes(np.ones(10), np.ones(10), range(10), [1] * 10))["intervals"]
    assert intervals["recall"] == pytest.approx([0.6915, 1], abs=1e-4)
    assert intervals["false_per_hour"] == pytest.approx([0, 0.3689], abs=1e-4)


def test_exact_intervals_agree_with_scipy():
    assert share_interval(7, 20) == pytest.approx(tuple(stats.binomtest(7, 20).proportion_ci()))
    assert rate_interval(3, 2) == pytest.approx(stats.chi2.ppf([0.025, 0.975], [6, 8]) / 4)


def test_a_long_curve_keeps_every_rise_in_recall():
    is_hit = np.arange(20_000) % 997 == 0
    found = outcomes(-np.arange(20_000), is_hit, np.arange(20_000) % 10, [3] * 10)
    curve = summary(found)["curve"]
    assert len(curve["threshold"]) < 5100
    assert {*-np.flatnonzero(is_hit), -19_999} <= set(curve["threshold"])
