"""One recorder's record of one class, by day and by hour: all that a report needs of a scan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import groupby
from statistics import median_low
from typing import Any, cast

import numpy as np
import pandas as pd

from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED, UNSURE
from narw_tf.models.metadata import BUNDLED_1, read_metadata
from narw_tf.presence.daily import DailyPresence, Presence
from narw_tf.presence.days import Calendar
from narw_tf.presence.listening import best_hours, listening_area
from narw_tf.presence.rule import Rule
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S
from narw_tf.recordings.effort import seconds_within
from narw_tf.scan.conditions import HOUR_S, NOT_MEASURED, OK
from narw_tf.scan.results import ScanResults, SoundClass

NO_EFFORT = "no_effort"


@dataclass(frozen=True)
class Record:
    """One class at one recorder.

    Attributes:
        zone: That of its days. None if it is unknown: moments are then as if it were UTC.
        hours: Every hour of the days: `day`, a position among them, `date`, `hour` by the clock,
            `moment_s`, the counts of detections that are `confirmed`, `unsure` and `unreviewed`,
            `effort_s`, and the best channel's `state`, `level_db` and `listening_area`.
        level_re: What `level_db` is relative to.
        span_s: The start of the first recording and the end of the last.
        told: What the audio tells of the deployment, by PARS field.
        paths: Of its recordings.
        version: The release that scanned it. It is empty for another tool's detections.
    """

    recorder: str
    sound: SoundClass
    rule: Rule
    zone: tzinfo | None
    days: Sequence[DailyPresence]
    hours: pd.DataFrame
    level_re: str
    span_s: tuple[float, float]
    told: Mapping[str, object]
    paths: frozenset[str]
    version: str


def scan_records(
    scan: ScanResults, calendar: Calendar, presence: Presence, calls: pd.DataFrame
) -> Iterator[Record]:
    """Yield a record for each class and recorder. `calls` are as `Presence.count` takes them."""
    counted, version = presence.count(calls), str(scan.config.get("narw_tf_version") or "unknown")
    for sound in presence.sounds:
        own = calls[calls["label"].isin(presence.labels_of(sound.label, calls["label"].unique()))]
        conditions, first = best_hours(scan, calendar, sound), 0
        unscanned = {n for n, labels in scan.unscanned_labels.items() if sound.label in labels}
        for recorder, group in groupby(counted[sound.label], lambda each: each.day.recorder):
            days, zone = list(group), calendar.zone(recorder)
            measured = conditions[conditions["recorder"] == recorder]
            hours = _hours(days, zone or UTC, own[own["day"].between(first, first + len(days) - 1)])
            hours["effort_s"] = seconds_within(
                calendar.effort_spans(recorder, unscanned),
                hours["moment_s"],
                hours["moment_s"] + HOUR_S,
            ).round(3)
            _add_conditions(hours, measured, presence.rule.spreading)
            first += len(days)
            files = calendar.recordings(recorder)
            stretches_s = sorted(
                (
                    start_s := cast(datetime, each.time).timestamp(),
                    start_s + each.end_s - each.start_s,
                )
                for file in files
                for each in file.stretches(scan.durations_s.get(file.name, 0))
            )
            yield Record(
                *(recorder, _with_band(sound), presence.rule, zone, days, hours),
                level_re=next(iter(measured["level_re"]), "full scale"),
                span_s=(stretches_s[0][0], max(end_s for _, end_s in stretches_s)),
                told=_formats(scan, [each.name for each in files], zone) | _schedule(stretches_s),
                paths=frozenset(str(each.path) for each in files),
                version=version if scan.shows_absence else "",
            )


def _with_band(sound: SoundClass) -> SoundClass:
    """The first release's scans state no band, but its bundled model is still here to tell."""
    if sound.bands_hz or sound.model_sha256 != (first := read_metadata(BUNDLED_1)).sha256:
        return sound
    return sound._replace(bands_hz=(first.band_hz,), model=BUNDLED_1)


def _hours(days: Sequence[DailyPresence], zone: tzinfo, calls: pd.DataFrame) -> pd.DataFrame:
    by_day = [np.arange(each.day.start_s, each.day.end_s, HOUR_S) for each in days]
    moments_s, numbers = np.concatenate(by_day), np.repeat(range(len(days)), [*map(len, by_day)])
    hours = pd.DataFrame(
        {
            "day": numbers,
            "date": np.array([each.day.date.isoformat() for each in days], object)[numbers],
            "hour": pd.to_datetime(moments_s, unit="s", utc=True).tz_convert(zone).hour,
            "moment_s": moments_s,
        }
    )
    rows, verdicts = np.searchsorted(moments_s, calls["moment_s"], "right") - 1, calls["verdict"]
    chosen = {name: verdicts == name for name in (CONFIRMED, UNSURE)}
    chosen["unreviewed"] = ~verdicts.isin([CONFIRMED, REJECTED, UNSURE])
    for name, is_chosen in chosen.items():
        hours[name] = np.bincount(rows[is_chosen.to_numpy()], minlength=len(hours))
    return hours


def _add_conditions(hours: pd.DataFrame, measured: pd.DataFrame, spreading: float) -> None:
    rows = np.searchsorted(hours["moment_s"], measured["moment_s"] + HOUR_S / 2, "right") - 1
    placed = measured.set_index(rows)
    placed = placed[~placed.index.duplicated()].reindex(hours.index)
    unstated = pd.Series(np.where(hours["effort_s"] > 0, NOT_MEASURED, NO_EFFORT))
    hours["state"] = placed["state"].astype(object).fillna(unstated)
    hours["level_db"] = placed["level_p50_db"]
    area = listening_area(placed["noise_rise_db"].to_numpy(float), spreading)
    is_measured = ~hours["state"].isin([NOT_MEASURED, NO_EFFORT])
    hours["listening_area"] = np.where(hours["state"] == OK, area, np.where(is_measured, 0, np.nan))


def _formats(scan: ScanResults, names: Sequence[str], zone: tzinfo | None) -> dict[str, object]:
    """What all of a recorder's files agree on."""
    formats = [each for name in names if (each := scan.formats.get(name, (0,)))[0]]
    starts = (scan.recordings[name].start for name in names)
    stated: dict[str, set[Any]] = {
        "recording_sample_rate_khz": {rate_hz / 1000 for rate_hz, _, _ in formats},
        "recording_n_channels": {channels for _, channels, _ in formats},
        "recording_bit_depth": {bits for _, _, bits in formats},
        "recording_timezone": {str(start.tzinfo or zone or "") for start in starts if start},
    }
    if len(stated["recording_timezone"]) > 1 and zone is not UTC:  # Daylight saving's offsets.
        stated["recording_timezone"] = {str(zone or "")}
    return {name: min(each) for name, each in stated.items() if len(each) == 1 and all(each)}


def _schedule(stretches_s: Sequence[tuple[float, float]]) -> dict[str, object]:
    """The seconds that a recorder is on, and those of its cycle. Empty if it has no schedule."""
    spans_s = np.array([each for each in stretches_s if each[1] > each[0]])
    if not len(spans_s):
        return {}
    is_apart = spans_s[1:, 0] - spans_s[:-1, 1] > JOIN_TOLERANCE_S
    starts_s, ends_s = spans_s[np.append(True, is_apart), 0], spans_s[np.append(is_apart, True), 1]
    on_s, cycle_s = _usual(ends_s - starts_s), _usual(np.diff(starts_s))
    if not (on_s and cycle_s):
        if is_apart.sum() > len(is_apart) / 2:
            return {}
        on_s = cycle_s = round(median_low(spans_s[:, 1] - spans_s[:, 0]))  # Continuous files.
    return {"recording_duration_secs": on_s, "recording_interval_secs": cycle_s}


def _usual(seconds: np.ndarray) -> int | None:
    """The value that most of these have."""
    middle = median_low(seconds) if len(seconds) else 0
    agreeing = np.count_nonzero(abs(seconds - middle) <= JOIN_TOLERANCE_S)
    return round(middle) if agreeing > len(seconds) / 2 else None
