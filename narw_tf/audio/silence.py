"""Finding digital silence: what a recorder writes when it is not listening."""

import numpy as np
from numpy.typing import NDArray

Span = tuple[float, float]  # Start and end in seconds.

MIN_SILENCE_S = 1.0


class SilenceFinder:
    """Notes where one channel holds one value, zero or not, for a second or more."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._spans: list[Span] = []
        self._frames = 0
        self._run_start = 0  # The first frame of the run of equal values that reaches the end.
        self._last_value = np.float32(np.nan)

    def add(self, samples: NDArray[np.float32]) -> None:
        """Take the next samples, at the file's own rate: resampling makes silence ring."""
        if samples[0] != self._last_value:
            self._end_run(self._frames)
        repeats = np.zeros(len(samples) + 1, bool)
        np.equal(samples[1:], samples[:-1], out=repeats[1:-1])
        firsts, lasts = np.flatnonzero(repeats[1:] != repeats[:-1]).reshape(-1, 2).T
        # Runs at the block's edges may go on beyond it.
        matters = (lasts - firsts + 1 >= MIN_SILENCE_S * self._rate_hz) | (firsts == 0)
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

    def spans_s(self) -> list[Span]:
        """The silence in all that was added."""
        self._end_run(self._frames)
        return self._spans

    def _end_run(self, end: int) -> None:
        if end - self._run_start >= MIN_SILENCE_S * self._rate_hz:
            self._spans.append((self._run_start / self._rate_hz, end / self._rate_hz))
        self._run_start = end
