from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narw_tf.recordings.effort import GapFinder


def gaps(samples, rate_hz, block=10**9, invalid=()):
    finder = GapFinder(rate_hz)
    for first in range(0, len(samples), block):
        finder.add(samples[first : first + block].astype(np.float32))
    return finder.spans_s(set(invalid))


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(-1, 1), st.integers(1, 50)), min_size=1, max_size=12),
    st.integers(1, 100),
)
def test_long_runs_of_one_value_are_found_whatever_the_blocks(runs, block):
    samples = np.repeat(*zip(*runs, strict=True))
    is_gap = []
    for _, run in groupby(samples):
        length = len(list(run))
        is_gap += [length >= 32] * length
    edges = np.flatnonzero(np.diff([0, *is_gap, 0])).reshape(-1, 2)
    assert gaps(samples, 1, block) == [tuple(pair) for pair in edges.tolist()]


def test_a_dropout_costs_its_own_time_and_scraps_between_long_ones_count_for_nothing():
    samples = np.random.default_rng(0).normal(size=(10, 2000))
    samples[1:3, :100] = 0
    samples[5:8, :1600] = 0
    assert gaps(samples.ravel(), 2000) == [(1, 1.05), (2, 2.05), (5, 7.8)]


@pytest.mark.parametrize("rate_hz", [200, 2000, 96_000])
def test_the_faintest_noise_is_effort(rate_hz):
    assert gaps(np.random.default_rng(0).integers(-1, 2, 200_000), rate_hz) == []


def test_an_invalid_sample_costs_its_second():
    assert gaps(np.arange(950), 100, invalid=[3, 4, 9]) == [(3, 5), (9, 9.5)]
