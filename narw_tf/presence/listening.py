"""How well a recorder could hear a class of calls, hour by hour and day by day."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from narw_tf.audio.headers import TRUNCATED
from narw_tf.presence.days import Calendar, Day
from narw_tf.presence.rule import MIN_USABLE_S, USUAL_DAY_SHARE, Rule
from narw_tf.recordings.effort import seconds_within
from narw_tf.scan.conditions import CLIPPED, DEAD, HOUR_S, MASKED, NOT_MEASURED, OK
from narw_tf.scan.database import UNREADABLE
from narw_tf.scan.effort import INVALID, RATE_TOO_LOW
from narw_tf.scan.results import ScanResults, SoundClass

_LOST = {MASKED: "masked by noise", DEAD: "hydrophone dead", CLIPPED: "clipped"}
_FAULTS = {
    UNREADABLE: "unreadable",
    TRUNCATED: "cut short",
    INVALID: "with invalid samples",
    RATE_TOO_LOW: "sampled too slowly",
}
_ROUNDING_S = 1.0  # Recorders stop a moment early.


@dataclass(frozen=True)
class Listening:
    """One day's effort for one class.

    Attributes:
        usable_s: The effort less the hours in which no channel could hear. It includes
            `unmeasured_s`, whose conditions are unknown.
        area: The mean listening area over the measured effort, in which an unusable hour has
            none. None without such effort.
        notes: Why effort is lacking or in doubt, in words.
    """

    effort_s: float
    usable_s: float
    unmeasured_s: float
    area: float | None
    shows_absence: bool
    notes: tuple[str, ...]


def listening_area(rise_db: np.ndarray, spreading: float) -> np.ndarray:
    """The share of its quiet hours' area over which a recorder hears, under so much more noise."""
    return np.asarray(10 ** (-2 * rise_db / spreading))


def best_hours(scan: ScanResults, calendar: Calendar, sound: SoundClass) -> pd.DataFrame:
    """Return each recorder's hours, each as the channel that heard the class's band best.

    The columns are those of `ScanResults.conditions`, `moment_s`, and `effort_s`, the most that
    any channel recorded.
    """
    hours = scan.conditions
    if sound.bands_hz:
        is_of_band = [
            (abs(hours["low_hz"] - low_hz) < 0.1) & (abs(hours["high_hz"] - high_hz) < 0.1)
            for low_hz, high_hz in sound.bands_hz
        ]
        hours = hours[np.any(is_of_band, axis=0)]
    hours = calendar.place_hours(hours)
    keys = ["recorder", "moment_s"]
    hours = hours.assign(
        effort_s=hours.groupby(keys)["seconds"].transform("max"),
        lost_s=-hours["seconds"].round() * hours["state"].isin([OK, NOT_MEASURED]),
    )
    best = hours.sort_values([*keys, "lost_s", "noise_rise_db"]).drop_duplicates(keys)
    return best.drop(columns="lost_s").reset_index(drop=True)


def daily_listening(
    scan: ScanResults, calendar: Calendar, days: Sequence[Day], sound: SoundClass, rule: Rule
) -> list[Listening]:
    """Return the listening of each of the days, which are as `Calendar.place` returns them."""
    if not scan.shows_absence:  # Another tool's detections do not say what was listened to.
        return [Listening(0, 0, 0, None, False, ("effort unknown",))] * len(days)
    hours = best_hours(scan, calendar, sound)
    unscanned = {name for name, labels in scan.unscanned_labels.items() if sound.label in labels}
    faults = {
        name: _FAULTS[status]
        for name, status in scan.statuses.items()
        # A rate may be too low for other classes only.
        if status in _FAULTS and (status != RATE_TOO_LOW or name not in scan.unscanned_labels)
    }
    faults |= {
        name: _FAULTS[RATE_TOO_LOW] if scan.statuses.get(name) == RATE_TOO_LOW else "not scanned"
        for name in unscanned
    }
    listening = []
    for recorder, group in groupby(days, lambda day: day.recorder):
        own = list(group)
        spans_s = calendar.effort_spans(recorder, without=unscanned)
        starts_s, ends_s = np.array([(day.start_s, day.end_s) for day in own]).T
        effort_s = seconds_within(spans_s, starts_s, ends_s).round(3)
        sums = _daily_sums(hours[hours["recorder"] == recorder], spans_s, own, rule.spreading)
        if not scan.has_conditions:
            sums[NOT_MEASURED] = effort_s
        needed_s = _needed_s(effort_s, rule.min_effort_hours)
        files: list[Counter[str]] = [Counter() for _ in own]
        for file in calendar.recordings(recorder):
            if file.name in faults and file.start:
                number = np.searchsorted(starts_s, file.start.timestamp(), "right") - 1
                files[number][faults[file.name]] += 1
        for seconds, day_sums, faulty in zip(effort_s, sums.to_dict("records"), files, strict=True):
            listening.append(_listening(float(seconds), needed_s, day_sums, faulty))
    return listening


def _needed_s(effort_s: np.ndarray, min_effort_hours: float | None) -> float:
    """The usual day is the upper quartile, as a deployment's first and last days are partial."""
    if min_effort_hours is not None:
        return min_effort_hours * HOUR_S
    recorded_s = effort_s[effort_s > 0]
    usual_s = np.percentile(recorded_s, 75, method="higher") if len(recorded_s) else 0
    return max(float(USUAL_DAY_SHARE * usual_s), MIN_USABLE_S)


def _daily_sums(
    hours: pd.DataFrame, spans_s: np.ndarray, days: Sequence[Day], spreading: float
) -> pd.DataFrame:
    """For each day, the seconds in each state, and `area`: the listening area times seconds."""
    moments_s, state = hours["moment_s"].to_numpy(), hours["state"].to_numpy()
    seconds = {name: (state == name) * hours["seconds"].to_numpy() for name in (OK, NOT_MEASURED)}
    seconds |= {name: (state == name) * hours["effort_s"].to_numpy() for name in _LOST}
    area = np.nan_to_num(listening_area(hours["noise_rise_db"].to_numpy(), spreading))
    seconds["area"] = area * seconds[OK]
    # In a zone half an hour from the scan's, or at a file's start, an hour spans midnight.
    midnights_s = np.array([day.start_s for day in days])
    first, last = (
        np.searchsorted(midnights_s, moments_s + s, "right") - 1 for s in (0, HOUR_S - 1)
    )
    last = last.clip(0)
    later_s = seconds_within(spans_s, np.maximum(midnights_s[last], moments_s), moments_s + HOUR_S)
    all_s = seconds_within(spans_s, moments_s, moments_s + HOUR_S)
    later = np.divide(later_s, all_s, out=np.zeros(len(hours)), where=all_s > 0)
    return pd.DataFrame(
        {
            name: np.bincount(first.clip(0), values * (1 - later), len(days))
            + np.bincount(last, values * later, len(days))
            for name, values in seconds.items()
        },
        dtype=float,
    )


def _listening(
    effort_s: float, needed_s: float, sums: dict[str, float], faulty: Counter[str]
) -> Listening:
    usable_s = min(sums[OK] + sums[NOT_MEASURED], effort_s)
    measured_s = sum(sums[name] for name in (OK, *_LOST))
    is_enough = usable_s > 0 and usable_s >= needed_s - _ROUNDING_S
    notes = [f"{words} for {_duration(sums[name])}" for name, words in _LOST.items() if sums[name]]
    if not effort_s:
        notes.insert(0, "no effort")
    elif not is_enough:
        usable, needed = _duration(usable_s), _duration(needed_s)
        notes.append(f"too little usable effort: {usable} of the {needed} needed")
    notes += [f"{count:,} file{'s' * (count > 1)} {fault}" for fault, count in faulty.items()]
    if sums[NOT_MEASURED]:
        notes.append("conditions not measured")
    area = min(sums["area"] / measured_s, 1) if measured_s else None
    return Listening(effort_s, usable_s, sums[NOT_MEASURED], area, is_enough, tuple(notes))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < HOUR_S else f"{seconds / HOUR_S:.1f} h"
