"""What a scan knows of one file: its windows' scores, and how much of it was heard."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo
from narw_tf.models.windows import Grid, Scores
from narw_tf.recordings.effort import Span

Floats = NDArray[np.float32]

MIN_DECIMALS, _MAX_DECIMALS = 6, 15
UNREADABLE, NOT_FETCHED, REMOVED = "unreadable", "not_fetched", "removed"


@dataclass(frozen=True)
class Scorer:
    """Any way to score windows.

    Attributes:
        score: From a mono signal to `(windows, labels)`, for all of its windows. Higher is better,
            and a score of 0 or less is never a peak.
        threads: How many may call it at once.
    """

    grid: Grid
    score: Callable[[Floats], Scores]
    threads: int = 2

    def score_channels(self, samples: Floats) -> Scores:
        """From `(samples, channels)` to `(channels, windows, labels)`."""
        return np.stack([self.score(np.ascontiguousarray(signal)) for signal in samples.T])


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much of a file a scan has heard.

    Attributes:
        info: None if the file was not read. `failure` is then its status, and `error` says why.
        gaps_s: The spans that are no effort, by the number of each channel that was read.
        invalid_s: How many seconds hold invalid samples, by channel.
    """

    grid: Grid
    info: AudioInfo | None
    gaps_s: dict[int, list[Span]] = field(default_factory=dict)
    error: str = ""
    invalid_s: dict[int, int] = field(default_factory=dict)
    failure: str = UNREADABLE

    @property
    def samples(self) -> int:
        return self.info.samples_at(self.grid.rate_hz) if self.info else 0

    @property
    def lacks_band(self) -> bool:
        return bool(self.info and self.info.rate_hz < self.grid.min_rate_hz)

    @property
    def has_scores(self) -> bool:
        return not self.lacks_band and bool(self.gaps_s and self.grid.windows(self.samples))


@dataclass(frozen=True)
class ScannedFile:
    """A file's own result, which no other file affects.

    Attributes:
        scores: `(channels, windows, labels)`.
        edges: The first and the last window with their context, `(2, samples, channels)`, from
            which a join with a neighbour can be scored without reading the file again.
        noise: `(channels, minutes)` of `noise.MINUTE`.
    """

    coverage: Coverage
    scores: Scores = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    edges: Floats = field(default_factory=lambda: np.empty((2, 0, 0), np.float32))
    noise: NDArray[np.void] | None = None

    @classmethod
    def unreadable(cls, grid: Grid, error: str, failure: str = UNREADABLE) -> "ScannedFile":
        return cls(Coverage(grid, None, error=error, failure=failure))


def rounded_scores(scores: Scores | np.float64) -> Scores:
    """Near 1, to as many decimals as leave four digits of 1 − score, so that these still rank."""
    decimals = 3 - np.floor(np.log10(np.maximum(1 - scores, 10.0**-_MAX_DECIMALS)))
    units = 10 ** decimals.clip(MIN_DECIMALS, _MAX_DECIMALS).astype(np.int64)
    return np.asarray(np.rint(scores * units) / units)
