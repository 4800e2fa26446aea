"""The overlapping windows of a scan, and from their scores to one peak per call.

Every window that holds a call scores high, so a call is a plateau, often a saturated one, and its
highest point says little about the time. The scores are therefore smoothed over about a window, and
a peak is the middle of a summit of that curve with no higher summit near it.

A peak depends only on the scores within `context_windows` of it, and the sums are in integers, so
the peaks are the same wherever the scores are cut.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from narw_tf.models.metadata import ModelMetadata

Indices = NDArray[np.int64]
Scores = NDArray[np.floating]  # float64 where scores near 1 must stay apart.

BLOCK_CONTEXTS = 64
MIN_DECIMALS, _MAX_DECIMALS = 6, 15

_UNITS_PER_SCORE = 2**24
_SUMMIT_TOLERANCE = 0.01
_WINDOWS_AT_ONCE = 2**16


@dataclass(frozen=True, slots=True)
class Grid:
    """Window i is `signal[i * step_samples :][:window_samples]`, at the model's rate.

    Attributes:
        context_windows: How many steps of audio on either side a window's score may depend on.
        gap_s: The least time between two detections.
        min_rate_hz: The lowest rate of a file that covers the model's band.
        band_hz: The model's band, in which the noise is measured.
    """

    window_samples: int
    step_samples: int
    rate_hz: int
    context_windows: int = 0
    gap_s: float = 2.0
    min_rate_hz: float = field(default=0, compare=False)
    band_hz: Sequence[float] = field(default=(), compare=False)

    @classmethod
    def of(cls, model: ModelMetadata) -> "Grid":
        context = model.context_samples // model.step_samples
        sizes = (model.window_samples, model.step_samples, model.sample_rate_hz, context)
        return cls(*sizes, model.gap_s, 2 * model.band_hz[1], model.band_hz)

    @property
    def window_s(self) -> float:
        return self.window_samples / self.rate_hz

    @property
    def step_s(self) -> float:
        return self.step_samples / self.rate_hz

    @property
    def block_windows(self) -> int:
        """How many windows a scan scores at once. The context on both sides then adds 3%."""
        return BLOCK_CONTEXTS * (
            self.context_windows or -(-self.window_samples // self.step_samples)
        )

    def block_samples(self, blocks: range, total: int) -> range:
        """Return the samples of a signal on which the scores of some blocks depend."""
        first = blocks.start * self.block_windows - self.context_windows
        windows = blocks.stop * self.block_windows + self.context_windows
        return range(max(first, 0) * self.step_samples, min(self.samples(windows), total))

    def windows_in(self, samples: range, total: int) -> range:
        """Return the windows of a signal that begin within some of its samples."""
        first, end = (-(-sample // self.step_samples) for sample in (samples.start, samples.stop))
        return range(min(first, self.windows(total)), min(end, self.windows(total)))

    def windows(self, samples: int) -> int:
        return max((samples - self.window_samples) // self.step_samples + 1, 0)

    def samples(self, windows: int) -> int:
        return (windows - 1) * self.step_samples + self.window_samples


def context_windows(grid: Grid) -> int:
    reach, spacing = _sizes(grid)
    return reach + 3 * spacing + 2


def pick_peaks(scores: Scores, centres: Indices, grid: Grid) -> tuple[Indices, Scores]:
    """The centres and scores of the peaks, in order of time.

    Args:
        scores: One for each consecutive window. Beyond the ends they count as 0.
        centres: The sample at the middle of each window.
    """
    context = context_windows(grid)
    found = [(centres[:0], scores[:0])]
    for first in range(0, len(scores), _WINDOWS_AT_ONCE):
        part = slice(max(first - context, 0), first + _WINDOWS_AT_ONCE + context)
        summits, left, right, heights = _summits(scores[part], grid)
        is_own = (summits + part.start) // _WINDOWS_AT_ONCE == first // _WINDOWS_AT_ONCE
        middles = (centres[part][left] + centres[part][right]) // 2
        found.append((middles[is_own], heights[is_own]))
    return np.concatenate([f[0] for f in found]), np.concatenate([f[1] for f in found])


def rounded_scores(scores: Scores | np.float64) -> Scores:
    """Near 1, to as many decimals as leave four digits of 1 − score, so that these still rank."""
    decimals = 3 - np.floor(np.log10(np.maximum(1 - scores, 10.0**-_MAX_DECIMALS)))
    units = 10 ** decimals.clip(MIN_DECIMALS, _MAX_DECIMALS).astype(np.int64)
    return np.asarray(np.rint(scores * units) / units)


def _sizes(grid: Grid) -> tuple[int, int]:
    """In windows: how far the smoothing reaches, and the distance at which two peaks can stand."""
    gap_samples = grid.gap_s * grid.rate_hz
    spacing_samples = max(gap_samples, 2 * grid.window_samples // 3)
    width_samples = max(gap_samples, grid.window_samples)
    reach = max(round(width_samples / 2 / grid.step_samples) - 1, 1)
    return reach, max(round(spacing_samples / grid.step_samples), 2)


def _summits(scores: Scores, grid: Grid) -> tuple[Indices, Indices, Indices, Scores]:
    """Each summit's index, the first and last index of its flat top, and the best score near it."""
    reach, spacing = _sizes(grid)
    margin = reach + spacing + 1
    padded = np.pad(np.fmax(scores, 0), margin)  # Unlike maximum, fmax drops NaN.
    triangle = reach + 1 - np.abs(np.arange(-reach, reach + 1))
    smooth = np.convolve(np.ceil(padded * _UNITS_PER_SCORE).astype(np.int64), triangle, "same")
    is_summit = (smooth > np.roll(smooth, 1)) & (smooth >= np.roll(smooth, -1))
    summits = np.flatnonzero(is_summit)[:, None]
    heights, rivals = smooth[summits], np.where(is_summit, smooth, 0)
    away = np.arange(1, spacing)
    is_highest = (rivals[summits - away] < heights) & (rivals[summits + away] <= heights)
    summits = summits[is_highest.all(axis=1)]

    def flat_steps(offsets: Indices) -> Indices:
        is_level = np.abs(smooth[summits + offsets] / smooth[summits] - 1) <= _SUMMIT_TOLERANCE
        return np.asarray(np.cumprod(is_level, axis=1).sum(axis=1))

    best = padded[summits + np.arange(-reach, reach + 1)].max(axis=1)
    at = summits[:, 0] - margin
    # Two summits on one flat top share it, or both calls would be put at its middle.
    along, halfway = np.arange(1, spacing + 1), (np.diff(at) - 1) // 2
    left, right = at - flat_steps(-along), at + flat_steps(along)
    left[1:] = np.maximum(left[1:], at[1:] - halfway)
    right[:-1] = np.minimum(right[:-1], at[:-1] + halfway)
    return at, np.maximum(left, 0), np.minimum(right, len(scores) - 1), best
