"""How well a recorder could hear a class of calls, hour by hour and day by day."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from narw_tf.audio.headers import TRUNCATED
from narw_tf.presence.days import Calendar, Day
from narw_tf.presence.rule import LOW_AREA, MIN_USABLE_S, USUAL_DAY_SHARE, Rule
from narw_tf.recordings.effort import seconds_within
from narw_tf.scan.conditions import CLIPPED, DEAD, HOUR_S, MASKED, NOT_MEASURED, OK
from narw_tf.scan.database import NOT_FETCHED, UNREADABLE
from narw_tf.scan.effort import INVALID, NOT_SCANNED, RATE_TOO_LOW
from narw_tf.scan.results import ScanResults, SoundClass

_LOST = {MASKED: "masked by noise", DEAD: "hydrophone dead", CLIPPED: "clipped"}
_FAULTS = {
    UNREADABLE: "unreadable",
    NOT_FETCHED: "could not be fetched",
    NOT_SCANNED: "not scanned yet",
    TRUNCATED: "cut short",
    INVALID: "with invalid samples",
    RATE_TOO_LOW: "sampled too slowly",
}
_ROUNDING_S = 1.0  # Recorders stop a moment early.
_STEP_DB, _STEP_DAYS = 7.0, 5  # A rise of 7.5 dB leaves `LOW_AREA`.


@dataclass(frozen=True)
class Listening:
    """One day's effort for one class.

    Attributes:
        usable_s: The effort less the hours in which no channel could hear. It includes
            `unmeasured_s`, whose conditions are unknown.
        area: The mean listening area over the measured effort, in which an unusable hour has
            none. None without such effort.
        could_not_hear: Whether the usable effort is known to be too little.
        notes: Why effort is lacking or in doubt, in words.
    """

    effort_s: float
    usable_s: float
    unmeasured_s: float
    area: float | None
    could_not_hear: bool
    shows_absence: bool
    notes: tuple[str, ...]

    @property
    def has_low_area(self) -> bool:
        return self.usable_s > 0 and self.area is not None and self.area < LOW_AREA


def listening_area(rise_db: np.ndarray, spreading: float) -> np.ndarray:
    """The share of its quiet hours' area over which a recorder hears, under so much more noise."""
    return np.asarray(10 ** (-2 * rise_db / spreading))


def threshold_doubt(sound: SoundClass) -> str:
    """Return why a class's threshold cannot show absence, or an empty text if it can."""
    own = sound.own_threshold
    if sound.threshold is None or own is None or sound.threshold <= own:
        return ""
    return f"the threshold {sound.threshold:.15g} is above the model's own {own:.15g}"


def class_hours(scan: ScanResults, calendar: Calendar, sound: SoundClass) -> pd.DataFrame:
    """Return the rows of `ScanResults.conditions` in a class's band, with their `moment_s`."""
    hours = scan.conditions
    if sound.bands_hz:
        is_of_band = [
            (abs(hours["low_hz"] - low_hz) < 0.1) & (abs(hours["high_hz"] - high_hz) < 0.1)
            for low_hz, high_hz in sound.bands_hz
        ]
        hours = hours[np.any(is_of_band, axis=0)]
    return calendar.place_hours(hours)


def best_hours(hours: pd.DataFrame) -> pd.DataFrame:
    """Keep the channel that heard each hour best. `effort_s` is the most that any recorded."""
    keys = ["recorder", "moment_s"]
    hours = hours.assign(
        effort_s=hours.groupby(keys)["seconds"].transform("max"),
        lost_s=-hours["seconds"].round() * hours["state"].isin([OK, NOT_MEASURED]),
    )
    best = hours.sort_values([*keys, "lost_s", "noise_rise_db"]).drop_duplicates(keys)
    return best.drop(columns="lost_s").reset_index(drop=True)


def unscanned_files(scan: ScanResults, sound: SoundClass) -> set[str]:
    """Return the recordings that were scanned for other classes only."""
    return {name for name, labels in scan.unscanned_labels.items() if sound.label in labels}


def daily_listening(
    scan: ScanResults, calendar: Calendar, days: Sequence[Day], sound: SoundClass, rule: Rule
) -> list[Listening]:
    """Return the listening of each of the days, which are as `Calendar.place` returns them."""
    if not scan.shows_absence:  # Another tool's detections do not say what was listened to.
        return [Listening(0, 0, 0, None, False, False, ("effort unknown",))] * len(days)
    all_hours, unscanned = class_hours(scan, calendar, sound), unscanned_files(scan, sound)
    faults, doubt = _faults(scan, unscanned), threshold_doubt(sound)
    listening = []
    for recorder, group in groupby(days, lambda day: day.recorder):
        own, hours = list(group), all_hours[all_hours["recorder"] == recorder]
        spans_s = calendar.effort_spans(recorder, without=unscanned)
        starts_s, ends_s = np.array([(day.start_s, day.end_s) for day in own]).T
        sums = _daily_sums(best_hours(hours), spans_s, starts_s, rule.spreading)
        sums["effort"] = seconds_within(spans_s, starts_s, ends_s).round(3)
        if not scan.has_conditions:
            sums[NOT_MEASURED] = sums["effort"]
        # Each period has its own schedule and its own quiet level.
        periods_s = calendar.periods_s(recorder)
        shared_s = np.minimum(ends_s, periods_s[:, 1:]) - np.maximum(starts_s, periods_s[:, :1])
        periods, is_deployed = shared_s.argmax(axis=0), shared_s.max(axis=0) > 0
        # The upper quartile, as a deployment's first and last days are partial.
        recorded_s = sums["effort"].where(sums["effort"] > 0).groupby(periods)
        sums["usual"] = recorded_s.transform("quantile", 0.75, interpolation="higher").fillna(0)
        steps = _steps(hours, own, periods_s)
        files = _faulty_files(calendar, recorder, faults, starts_s)
        for number, day_sums in enumerate(sums.to_dict("records")):
            if is_deployed[number]:
                listening.append(_listening(day_sums, rule, steps[number], files[number], doubt))
            else:
                notes = ("no effort: outside the sheet's periods",)
                listening.append(Listening(0, 0, 0, None, True, False, notes))
    return listening


def _faults(scan: ScanResults, unscanned: set[str]) -> dict[str, str]:
    """What is wrong with each recording that has lost effort for a class."""
    faults = dict.fromkeys(unscanned, "not scanned")
    for name, status in scan.statuses.items():
        # A rate may be too low, or a scan unfinished, for other classes only.
        is_of_others = name in scan.unscanned_labels and name not in unscanned
        if status in _FAULTS and not (is_of_others and status in (RATE_TOO_LOW, NOT_SCANNED)):
            faults[name] = _FAULTS[status]
    return faults


def _faulty_files(
    calendar: Calendar, recorder: str, faults: dict[str, str], midnights_s: np.ndarray
) -> list[Counter[str]]:
    files: list[Counter[str]] = [Counter() for _ in midnights_s]
    for file in calendar.recorders[recorder] if faults else ():
        if file.name in faults and file.start:
            start_s = file.start.timestamp()
            if calendar.is_deployed(recorder, start_s, start_s + _ROUNDING_S).any():
                files[np.searchsorted(midnights_s, start_s, "right") - 1][faults[file.name]] += 1
    return files


def _daily_sums(
    hours: pd.DataFrame, spans_s: np.ndarray, midnights_s: np.ndarray, spreading: float
) -> pd.DataFrame:
    """For each day, the seconds in each state, and `area`: the listening area times seconds."""
    moments_s, state = hours["moment_s"].to_numpy(), hours["state"].to_numpy()
    all_s = seconds_within(spans_s, moments_s, moments_s + HOUR_S)
    # An hour may reach into a period that is not being counted.
    heard_s, effort_s = (np.minimum(hours[n].to_numpy(), all_s) for n in ("seconds", "effort_s"))
    seconds = {name: (state == name) * heard_s for name in (OK, NOT_MEASURED)}
    seconds |= {name: (state == name) * effort_s for name in _LOST}
    area = np.nan_to_num(listening_area(hours["noise_rise_db"].to_numpy(), spreading))
    seconds["area"] = area * seconds[OK]
    # In a zone half an hour from the recorder's, an hour spans midnight.
    first, last = (
        (np.searchsorted(midnights_s, moments_s + s, "right") - 1).clip(0) for s in (0, HOUR_S - 1)
    )
    later_s = seconds_within(spans_s, np.maximum(midnights_s[last], moments_s), moments_s + HOUR_S)
    later = np.divide(later_s, all_s, out=np.zeros(len(hours)), where=all_s > 0)
    return pd.DataFrame(
        {
            name: np.bincount(first, values * (1 - later), len(midnights_s))
            + np.bincount(last, values * later, len(midnights_s))
            for name, values in seconds.items()
        },
        dtype=float,
    )


def _steps(hours: pd.DataFrame, days: Sequence[Day], periods_s: np.ndarray) -> list[str]:
    """For each day on the louder side of a lasting step in the level, words that name the step."""
    notes, midnights_s = [""] * len(days), [day.start_s for day in days]
    hours = hours[hours["state"].isin([OK, MASKED])].dropna(subset="level_p50_db")
    for first_s, last_s in periods_s:
        own = hours[(hours["moment_s"] >= first_s) & (hours["moment_s"] + HOUR_S / 2 < last_s)]
        own = own.assign(day=np.searchsorted(midnights_s, own["moment_s"], "right") - 1)
        for _, series in own[own["day"] >= 0].groupby(["low_hz", "channel"]):
            by_day = series.groupby("day")["level_p50_db"].quantile(0.25)
            numbers, levels_db = by_day.index.to_numpy(), by_day.to_numpy()
            found = list(_lasting_steps(levels_db))
            edges = [0, *(at for at, _ in found), len(numbers)]
            for n, (at, size_db) in enumerate(found):
                louder = slice(at, edges[n + 2]) if size_db > 0 else slice(edges[n], at)
                for number in numbers[louder]:
                    notes[number] = (
                        f"the level steps {'up' if size_db > 0 else 'down'} by {abs(size_db):.0f} "
                        f"dB on {days[numbers[at]].date}: if the gain changed, give the sheet a "
                        "period for each side"
                    )
    return notes


def _lasting_steps(levels_db: np.ndarray) -> Iterator[tuple[int, float]]:
    """Yield each position from which on the days lie apart from those before, and by how much."""
    jumps_db = abs(np.diff(levels_db, prepend=levels_db[:1]))
    for at in np.flatnonzero(jumps_db > _STEP_DB / 2).tolist():
        nearby = slice(max(at - _STEP_DAYS + 1, 0), at + _STEP_DAYS)
        before, after = levels_db[max(at - _STEP_DAYS, 0) : at], levels_db[at : at + _STEP_DAYS]
        size_db = float(np.median(after) - np.median(before))
        quieter, louder = (before, after) if size_db > 0 else (after, before)
        # One loud day at either end of a record is as likely a ship's.
        is_lasting = len(louder) > 1 and louder.min() > max(
            quieter.max(), np.median(quieter) + _STEP_DB / 2
        )
        if is_lasting and abs(size_db) > _STEP_DB and jumps_db[at] == jumps_db[nearby].max():
            yield at, size_db


def _listening(
    sums: dict[str, float], rule: Rule, step: str, faulty: Counter[str], doubt: str
) -> Listening:
    effort_s, usual_s = sums["effort"], sums["usual"]
    usable_s = min(sums[OK] + sums[NOT_MEASURED], effort_s)
    measured_s = sum(sums[name] for name in (OK, *_LOST))
    area = min(sums["area"] / measured_s, 1) if measured_s else None
    needed_s = max(USUAL_DAY_SHARE * usual_s, MIN_USABLE_S)
    if rule.min_effort_hours is not None:
        needed_s = rule.min_effort_hours * HOUR_S
    is_enough = usable_s > 0 and usable_s >= needed_s - _ROUNDING_S
    is_low = area is not None and area < LOW_AREA
    notes = [f"{text} for {_duration(sums[n])}" for n, text in _LOST.items() if sums[n] >= 0.5]
    if is_low and usable_s > 0:
        share = f"{area:.0%}" if area and area >= 0.01 else "under 1%"
        notes.append(f"noise left {share} of the listening area")
    if step and (is_low or (sums[MASKED] and not is_enough)):
        notes.append(step)
    if not effort_s:
        notes.insert(0, "no effort")
    elif not is_enough:
        usable, needed = _duration(usable_s), _duration(needed_s)
        notes.append(f"too little usable effort: {usable} of the {needed} needed")
        if rule.min_effort_hours is None and usual_s / 2 <= usable_s <= usual_s < needed_s:
            hours = math.floor(USUAL_DAY_SHARE * usual_s / HOUR_S * 1e4) / 1e4
            notes.append(f"to accept so short a day, give review --min_effort_hours={hours:g}")
    notes += [f"{count:,} file{'s' * (count > 1)} {fault}" for fault, count in faulty.items()]
    if sums[NOT_MEASURED]:
        notes.append("conditions not measured")
    if doubt and effort_s:
        notes.append(doubt)
    # Such a file may yet prove to hold calls.
    is_waiting = faulty[_FAULTS[NOT_FETCHED]] or faulty[_FAULTS[NOT_SCANNED]]
    shows_absence = is_enough and not (doubt or is_waiting)
    return Listening(
        effort_s, usable_s, sums[NOT_MEASURED], area, not is_enough, shows_absence, tuple(notes)
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < HOUR_S else f"{seconds / HOUR_S:.1f} h"
