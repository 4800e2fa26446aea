"""What a scan knows of one file: its windows' scores, and how much of it was heard."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo
from narw_tf.recordings.effort import Span

Floats = NDArray[np.float32]
Scores = NDArray[np.floating]  # float64 where scores near 1 must stay apart.

MIN_DECIMALS, _MAX_DECIMALS = 6, 15


@dataclass(frozen=True, slots=True)
class Grid:
    """Window i is `signal[i * step_samples :][:window_samples]`, at the models' rate."""

    window_samples: int
    step_samples: int

    def windows(self, samples: int) -> int:
        return max((samples - self.window_samples) // self.step_samples + 1, 0)

    def samples(self, windows: int) -> int:
        return (windows - 1) * self.step_samples + self.window_samples


@dataclass(frozen=True)
class Scorer:
    """Any way to score windows.

    Attributes:
        score: From a mono signal to `(windows, labels)`. Higher is better, and a score of 0 or less
            is never a peak.
        threads: How many may call it at once.
    """

    grid: Grid
    score: Callable[[Floats], Scores]
    threads: int = 2

    def score_channels(self, samples: Floats) -> Scores:
        """From `(samples, channels)` to `(channels, windows, labels)`."""
        return np.stack([self.score(np.ascontiguousarray(signal)) for signal in samples.T])


@dataclass(frozen=True, slots=True)
class Effort:
    """How a file's scan went.

    Attributes:
        info: None if the file is unreadable, and `error` then says why.
        silence_s: The spans of digital silence, by the number of each channel that was read.
    """

    grid: Grid
    info: AudioInfo | None
    silence_s: dict[int, list[Span]] = field(default_factory=dict)
    error: str = ""

    @property
    def samples(self) -> int:
        return self.info.samples if self.info else 0

    @property
    def has_scores(self) -> bool:
        return bool(self.silence_s and self.grid.windows(self.samples))


@dataclass(frozen=True)
class ScannedFile:
    """A file's own result, which no other file affects.

    Attributes:
        scores: `(channels, windows, labels)`.
        edges: The first and the last window's length of audio, `(2, samples, channels)`, from which
            a join with a neighbour can be scored without reading the file again.
    """

    effort: Effort
    scores: Scores = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    edges: Floats = field(default_factory=lambda: np.empty((2, 0, 0), np.float32))


def rounded_scores(scores: Scores | np.float64) -> Scores:
    """Near 1, to as many decimals as leave four digits of 1 − score, so that these still rank."""
    decimals = 3 - np.floor(np.log10(np.maximum(1 - scores, 10.0**-_MAX_DECIMALS)))
    units = 10 ** decimals.clip(MIN_DECIMALS, _MAX_DECIMALS).astype(np.int64)
    return np.asarray(np.rint(scores * units) / units)


def audio_across(earlier: Effort, tail: Floats, head: Floats) -> Floats:
    """The `(samples, channels)` of the windows that begin in one file and end in the next."""
    grid = earlier.grid
    unused = earlier.samples - grid.windows(earlier.samples) * grid.step_samples
    return np.concatenate([tail[len(tail) - unused :], head[:-1]])
