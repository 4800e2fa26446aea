"""What of a recording counts as effort: the time in which the recorder was listening."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Span = tuple[float, float]  # Start and end in seconds.

# The sea never holds one value for this long, even in a quiet 16-bit file.
_MIN_DROPOUT_S, _MIN_DROPOUT_SAMPLES = 0.02, 32
_SHORTEST_USEFUL_S = 1.0  # About one call.


def seconds_within(
    spans: Sequence[Span] | NDArray[np.float64], starts_s: ArrayLike, ends_s: ArrayLike
) -> NDArray[np.float64]:
    """Return how much of each interval lies in the spans, which are in order and apart."""
    if not len(spans):
        return np.zeros(np.shape(starts_s))
    edges_s = np.ravel(spans)
    totals_s = np.repeat(np.cumsum(np.append(0, edges_s[1::2] - edges_s[::2])), 2)[1:-1]
    before_s, after_s = (np.interp(np.asarray(s), edges_s, totals_s) for s in (starts_s, ends_s))
    return np.asarray(after_s - before_s)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return spans that are in order and apart, and cover the same time."""
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end_s))
        else:
            merged.append((start_s, end_s))
    return merged


class GapFinder:
    """Finds where one channel was not listening: digital silence, dropouts and invalid samples."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._min_run = max(_MIN_DROPOUT_S * rate_hz, _MIN_DROPOUT_SAMPLES)
        self._spans: list[Span] = []
        self._frames = 0
        self._run_start = 0  # The first frame of the run of equal values that reaches the end.
        self._last_value = np.float32(np.nan)

    def add(self, samples: NDArray[np.float32]) -> None:
        """Take the next samples, at the file's own rate: resampling makes silence ring."""
        # A dropout would hold four of these in a row, so most blocks need only their ends seen.
        edge = math.ceil(self._min_run)
        sparse = samples[:: edge // 4]
        repeats = sparse[1:] == sparse[:-1]
        if len(samples) < 64 * edge or (repeats[2:] & repeats[1:-1] & repeats[:-2]).any():
            self._add_closely(samples)
            return
        if samples[0] == self._last_value:
            self._end_run(self._frames + int(np.argmax(samples[:edge] != samples[0])))
        else:
            self._end_run(self._frames)
        self._frames += len(samples)
        self._run_start = self._frames - int(np.argmax(samples[: -edge - 1 : -1] != samples[-1]))
        self._last_value = samples[-1]

    def _add_closely(self, samples: NDArray[np.float32]) -> None:
        if samples[0] != self._last_value:
            self._end_run(self._frames)
        repeats = np.zeros(len(samples) + 1, bool)
        np.equal(samples[1:], samples[:-1], out=repeats[1:-1])
        firsts, lasts = np.flatnonzero(repeats[1:] != repeats[:-1]).reshape(-1, 2).T
        # Runs at the block's edges may go on beyond it.
        matters = (lasts - firsts + 1 >= self._min_run) | (firsts == 0)
        matters |= lasts == len(samples) - 1
        runs = list(zip(firsts[matters].tolist(), lasts[matters].tolist(), strict=True))
        if not repeats[1]:
            runs.insert(0, (0, 0))
        if not repeats[-2] and len(samples) > 1:
            runs.append((len(samples) - 1, len(samples) - 1))
        for first, last in runs:
            if first:
                self._run_start = self._frames + first
            if last < len(samples) - 1:
                self._end_run(self._frames + last + 1)
        self._frames += len(samples)
        self._last_value = samples[-1]

    def spans_s(self, invalid_seconds: set[int]) -> list[Span]:
        """Return the gaps in all that was added, with the whole seconds that are named.

        A scrap of sound before a longer gap, too short to hold a call, is a part of the gap.
        """
        self._end_run(self._frames)
        duration_s = self._frames / self._rate_hz
        invalid = [(second, min(second + 1, duration_s)) for second in invalid_seconds]
        merged: list[Span] = []
        for start_s, end_s in sorted(self._spans + invalid):
            first_s, last_s = merged[-1] if merged else (-np.inf, -np.inf)
            if merged and start_s - last_s < min(_SHORTEST_USEFUL_S, end_s - start_s):
                merged[-1] = (first_s, max(last_s, end_s))
            else:
                merged.append((start_s, end_s))
        return merged

    def _end_run(self, end: int) -> None:
        if end - self._run_start >= self._min_run:
            self._spans.append((self._run_start / self._rate_hz, end / self._rate_hz))
        self._run_start = end
