"""Scores for detections in recordings: matching them to calls, and the curve that results."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

NO_CALL = -1
_ROUNDING_S = 1e-6  # So that 1.5 s is within 1.5 s, however the times were added up.


def match_calls(times_s: Floats, scores: Floats, calls_s: Floats, tolerance_s: float) -> Integers:
    """For each detection, the index of its call, or `NO_CALL`.

    Detections are taken best score first, and the earlier first among equals. Each takes the
    nearest call within the tolerance that is still free.
    """
    by_time = np.argsort(calls_s, kind="stable")
    sorted_s = calls_s[by_time]
    firsts = np.searchsorted(sorted_s, times_s - tolerance_s - _ROUNDING_S, side="left")
    lasts = np.searchsorted(sorted_s, times_s + tolerance_s + _ROUNDING_S, side="right")
    matches = np.full(len(times_s), NO_CALL, np.int64)
    is_free = np.ones(len(calls_s), bool)
    order = np.lexsort((times_s, -scores))
    for index in order[lasts[order] > firsts[order]]:
        near = firsts[index] + np.flatnonzero(is_free[firsts[index] : lasts[index]])
        if near.size:
            nearest = near[np.abs(sorted_s[near] - times_s[index]).round(6).argmin()]
            is_free[nearest] = False
            matches[index] = by_time[nearest]
    return matches


@dataclass(frozen=True)
class Curve:
    """Counts of the detections that score at least each of the descending `thresholds`.

    The first threshold is infinite, and admits nothing. What is undefined is NaN.
    """

    thresholds: Floats
    hits: Floats
    false_alarms: Floats
    calls: float
    hours: float

    @property
    def recall(self) -> Floats:
        return _ratio(self.hits, self.calls)

    @property
    def precision(self) -> Floats:
        return _ratio(self.hits, self.hits + self.false_alarms)

    @property
    def false_per_hour(self) -> Floats:
        return _ratio(self.false_alarms, self.hours)

    @property
    def average_precision(self) -> float:
        """Not interpolated. Calls that are never found count against it."""
        gains = np.diff(self.hits, prepend=0)
        return float(_ratio(np.nansum(gains * self.precision), self.calls))

    def at_threshold(self, threshold: float) -> int:
        return int(np.count_nonzero(self.thresholds >= threshold)) - 1

    def within_rate(self, false_per_hour: float) -> int:
        """The last point with at most this many false alarms per hour."""
        return int(np.count_nonzero(self.false_alarms <= false_per_hour * self.hours + 1e-9)) - 1

    def reaching(self, recall: float) -> int | None:
        """The first point with at least this recall."""
        reached = np.flatnonzero(self.recall >= recall - 1e-12)
        return int(reached[0]) if reached.size else None


def curve_of(scores: Floats, is_hit: NDArray[np.bool_], calls: int, hours: float) -> Curve:
    """A point for each distinct score, so that the order of equal scores does not matter."""
    negated, levels = np.unique(-scores, return_inverse=True)
    hits, false_alarms = (
        np.bincount(levels[chosen] + 1, minlength=len(negated) + 1).cumsum().astype(float)
        for chosen in (is_hit, ~is_hit)
    )
    return Curve(np.r_[np.inf, -negated], hits, false_alarms, calls, hours)


def _ratio(top: Floats | float, bottom: Floats | float) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.divide(top, bottom), np.float64)
