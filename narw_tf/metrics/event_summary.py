"""The figures of matched detections, with their intervals, as JSON values."""

import math
from typing import Any

import numpy as np

from narw_tf.metrics.event_intervals import (
    CONFIDENCE,
    RESAMPLES,
    Interval,
    Outcomes,
    percentile_interval,
    rate_interval,
    share_interval,
)
from narw_tf.metrics.events import Curve, Floats

_POINT_FIGURES = ("precision", "recall", "false_per_hour")
_BAND_POINTS = 100
_MAX_CURVE_POINTS = 5000  # Besides those at which recall rises.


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
