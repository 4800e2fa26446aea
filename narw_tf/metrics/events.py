"""Scores for detections in recordings: matching them to calls, the curve, and its intervals.

Calls come in bouts and false alarms in bursts, so single detections are not independent. The
intervals therefore come from resampled stretches of audio.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # Its `special` loads on first use, and `review` starts sooner without it.
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

NO_CALL = -1
_ROUNDING_S = 1e-6  # So that 1.5 s is within 1.5 s, however the times were added up.

CONFIDENCE = 0.95
RESAMPLES = 2000

_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
_STRETCH_S = 300
_FEWEST_STRETCHES, _MOST_STRETCHES = 10, 200

Interval = tuple[float, float]

_POINT_FIGURES = ("precision", "recall", "false_per_hour")
_BAND_POINTS = 100
_MAX_CURVE_POINTS = 5000  # Besides those at which recall rises.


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
    low = scipy.special.betaincinv(part, whole - part + 1, _TAILS[0]) if part else 0.0
    high = scipy.special.betaincinv(part + 1, whole - part, _TAILS[1]) if part < whole else 1.0
    return float(low), float(high)


def rate_interval(count: float, hours: float) -> Interval:
    """The exact interval of a Poisson rate."""
    low = scipy.special.gammaincinv(count, _TAILS[0]) if count else 0.0
    return float(low / hours), float(scipy.special.gammaincinv(count + 1, _TAILS[1]) / hours)


def summarise(
    outcomes: Outcomes, *, threshold: float | None, false_per_hour: float, recall: float
) -> dict[str, Any]:
    """The figures at `threshold` (of all detections, if None), at a wanted rate and recall."""
    curve, floor = outcomes.curve, -math.inf if threshold is None else threshold
    band_rates = _band_rates(curve)
    draws: dict[str, list[Any]] = {}
    for resampled in outcomes.resampled(floor):
        for name, value in _drawn(resampled, floor, false_per_hour, recall, band_rates).items():
            draws.setdefault(name, []).append(value)

    def interval(name: str, at_least: Interval = (np.nan, np.nan)) -> list[float | None]:
        return [_number(end) for end in percentile_interval(draws[name], at_least)]

    point = curve.at_threshold(floor)
    by_rate, by_recall = curve.within_rate(false_per_hour), curve.reaching(recall)
    band = np.array([percentile_interval(column) for column in np.transpose(draws["band"])])
    return {
        "average_precision": _number(curve.average_precision),
        **_point(curve, point),
        "threshold": threshold,
        "intervals": {
            "average_precision": interval("average_precision"),
            **{name: interval(name, _exact(curve, point)[name]) for name in _POINT_FIGURES},
        },
        "at_false_per_hour": {
            "wanted": false_per_hour,
            **_point(curve, by_rate),
            "recall_interval": interval("recall_at_rate", _exact(curve, by_rate)["recall"]),
        },
        "at_recall": {
            "wanted": recall,
            **_point(curve, by_recall),
            "false_per_hour_interval": [None, None]
            if by_recall is None
            else interval("rate_at_recall", _exact(curve, by_recall)["false_per_hour"]),
        },
        "calls": int(curve.calls),
        "detections": len(outcomes.scores),
        "hours": curve.hours,
        "bootstrap": {
            "confidence": CONFIDENCE,
            "resamples": RESAMPLES,
            "stretches": len(outcomes.hours),
        },
        "curve": _stored(curve),
        "recall_band": {
            "false_per_hour": _numbers(band_rates),
            "low": _numbers(band[:, 0]),
            "high": _numbers(band[:, 1]),
        },
    }


def _drawn(
    curve: Curve, threshold: float, false_per_hour: float, recall: float, band_rates: Floats
) -> dict[str, Any]:
    """Each resample chooses its own thresholds for the wanted rate and recall."""
    point, by_recall = curve.at_threshold(threshold), curve.reaching(recall)
    recalls, rates = curve.recall, curve.false_per_hour
    unreached = math.inf if curve.calls else math.nan
    return {
        "average_precision": curve.average_precision,
        "precision": curve.precision[point],
        "recall": recalls[point],
        "false_per_hour": rates[point],
        "recall_at_rate": recalls[curve.within_rate(false_per_hour)],
        "rate_at_recall": unreached if by_recall is None else rates[by_recall],
        "band": recalls[np.searchsorted(rates, band_rates, side="right") - 1],
    }


def _band_rates(curve: Curve) -> Floats:
    one_per_hour = 1 / curve.hours
    most = max(curve.false_per_hour[-1], 10 * one_per_hour)
    return np.append(0.0, np.geomspace(one_per_hour / 2, most, _BAND_POINTS - 1))


def _point(curve: Curve, index: int | None) -> dict[str, Any]:
    if index is None:
        return dict.fromkeys(("threshold", *_POINT_FIGURES, "hits", "false_alarms"))
    return {
        "threshold": _number(curve.thresholds[index]),
        **{name: _number(getattr(curve, name)[index]) for name in _POINT_FIGURES},
        "hits": int(curve.hits[index]),
        "false_alarms": int(curve.false_alarms[index]),
    }


def _exact(curve: Curve, index: int) -> dict[str, Interval]:
    hits, false_alarms = curve.hits[index], curve.false_alarms[index]
    return {
        "precision": share_interval(hits, hits + false_alarms),
        "recall": share_interval(hits, curve.calls),
        "false_per_hour": rate_interval(false_alarms, curve.hours),
    }


def _stored(curve: Curve) -> dict[str, list[float | None]]:
    kept = np.arange(1, len(curve.thresholds))
    if len(kept) > _MAX_CURVE_POINTS:
        spread = np.geomspace(1, kept[-1], _MAX_CURVE_POINTS).round().astype(int)
        kept = np.union1d(spread, kept[np.diff(curve.hits) > 0])
    return {
        "threshold": _numbers(curve.thresholds[kept]),
        **{name: _numbers(getattr(curve, name)[kept]) for name in _POINT_FIGURES},
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _numbers(values: Floats) -> list[float | None]:
    return [_number(value) for value in values]
