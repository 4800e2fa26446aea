from itertools import groupby

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from narw_tf.audio.silence import SilenceFinder

RATE_HZ = 5


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(-1, 1), st.integers(1, 8)), min_size=1, max_size=12),
    st.integers(1, 20),
)
def test_runs_of_a_second_are_found_whatever_the_blocks(runs, block):
    samples = np.repeat(*zip(*runs, strict=True)).astype(np.float32)
    expected, start = [], 0
    for _, run in groupby(samples):
        end = start + len(list(run))
        if end - start >= RATE_HZ:
            expected.append((start / RATE_HZ, end / RATE_HZ))
        start = end
    finder = SilenceFinder(RATE_HZ)
    for first in range(0, len(samples), block):
        finder.add(samples[first : first + block])
    assert finder.spans_s() == expected
