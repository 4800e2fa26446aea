"""Intervals for event scores, from resampled stretches of audio.

Calls come in bouts and false alarms in bursts, so single detections are not independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from narw_tf.metrics.events import Curve, Floats, Integers, curve_of

CONFIDENCE = 0.95
RESAMPLES = 2000

_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
_STRETCH_S = 300
_FEWEST_STRETCHES, _MOST_STRETCHES = 10, 200

Interval = tuple[float, float]


@dataclass(frozen=True)
class Outcomes:
    """Matched detections, each in a stretch of audio, and the calls and hours of each stretch."""

    scores: Floats
    is_hit: NDArray[np.bool_]
    stretches: Integers
    calls: Integers
    hours: Floats

    @cached_property
    def curve(self) -> Curve:
        return curve_of(self.scores, self.is_hit, int(self.calls.sum()), float(self.hours.sum()))

    def resampled(self, threshold: float) -> Iterator[Curve]:
        """Curves with a point at `threshold`, and at every score where recall can change."""
        negated = np.unique(-np.r_[np.inf, self.scores[self.is_hit], threshold, -np.inf])
        count = len(self.hours)
        cells = np.searchsorted(negated, -self.scores) * count + self.stretches
        # Counted once here, a million false alarms cost a resample no more than a few.
        tallies = [np.unique(cells[is_in], return_counts=True) for is_in in self._sides()]
        places = [(*np.divmod(cell, count), sizes) for cell, sizes in tallies]
        rng = np.random.default_rng(0)
        for weights in rng.multinomial(count, np.full(count, 1 / count), RESAMPLES):
            hits, false_alarms = (
                np.bincount(levels, sizes * weights[stretches], len(negated)).cumsum()
                for levels, stretches, sizes in places
            )
            yield Curve(-negated, hits, false_alarms, weights @ self.calls, weights @ self.hours)

    def _sides(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        return self.is_hit, ~self.is_hit


def stretch_count(total_s: float) -> int:
    return int(np.clip(round(total_s / _STRETCH_S), _FEWEST_STRETCHES, _MOST_STRETCHES))


def percentile_interval(draws: ArrayLike, at_least: Interval = (np.nan, np.nan)) -> Interval:
    """The middle of the draws that are defined, widened to hold `at_least`.

    No resample of audio without a false alarm has one, though the true rate is not 0. So the
    intervals of counts are never narrower than they would be for independent events.
    """
    values = np.asarray(draws, float)
    values = values[~np.isnan(values)]
    if not values.size:
        return np.nan, np.nan
    low, high = np.quantile(values, _TAILS, method="inverted_cdf")
    return float(np.fmin(low, at_least[0])), float(np.fmax(high, at_least[1]))


def share_interval(part: float, whole: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    low = special.betaincinv(part, whole - part + 1, _TAILS[0]) if part else 0.0
    high = special.betaincinv(part + 1, whole - part, _TAILS[1]) if part < whole else 1.0
    return float(low), float(high)


def rate_interval(count: float, hours: float) -> Interval:
    """The exact interval of a Poisson rate."""
    low = special.gammaincinv(count, _TAILS[0]) if count else 0.0
    return float(low / hours), float(special.gammaincinv(count + 1, _TAILS[1]) / hours)
