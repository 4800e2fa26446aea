"""Each recorder's days, and the effort in each. A time zone is never guessed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from narw_tf.recordings.clock import in_zone, parse_zone
from narw_tf.recordings.deployment import LONGEST_PAUSE, stray_clocks
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording

NO_DAY = -1
UNKNOWN_ZONE = "unknown"
NO_ZONE_WARNING = (
    "state no time zone, so their days are those of the names and the zone is reported as "
    f"{UNKNOWN_ZONE}; give it to review, such as --timezone=-05:00"
)

_ZONE_STEP_S = 60  # No zone's midnight lies within a minute.


@dataclass(frozen=True)
class Day:
    """One day of one recorder. In `effort_s`, time on several channels or files counts once."""

    recorder: str
    date: date
    zone_name: str
    effort_s: float
    start_s: float  # Its midnights, in seconds since 1970.
    end_s: float


class Calendar:
    """Every day of every recorder, from its first recording to its last.

    Only a gap of over `LONGEST_PAUSE`, as after a reset of the clock, has no days.

    Args:
        effort_s: The spans that were scanned, by recording, in seconds from the file's start.
        timezone: The zone in which days are counted, and that of start times that state none.

    Attributes:
        warnings: About recordings whose day is unknown or in doubt.
    """

    def __init__(
        self,
        recordings: Collection[Recording],
        effort_s: Mapping[str, Sequence[Span]],
        timezone: str | None,
    ) -> None:
        zone = parse_zone(timezone) if timezone else None
        self.warnings = list(_clock_warnings(recordings, zone))
        by_recorder = defaultdict(list)
        for each in recordings:
            if each.start:
                by_recorder[each.recorder].append(each)
        self._zones = {name: _zone_of(files, zone) for name, files in by_recorder.items()}
        self._recorders = {
            name: [_zoned(each, self._zones[name]) for each in by_recorder[name]]
            for name in sorted(by_recorder)
        }
        self._recorder_of = {each.name: each.recorder for each in recordings if each.start}
        self._files = {each.name: each for files in self._recorders.values() for each in files}
        self._spans = {
            name: list(_spans_on_clock(each, effort_s.get(name, ())))
            for name, each in self._files.items()
        }

    def zone(self, recorder: str) -> tzinfo | None:
        """The zone of a recorder's days. If it is unknown, moments are as if it were UTC."""
        return self._zones[recorder]

    def effort_spans(self, recorder: str, without: Collection[str] = ()) -> NDArray[np.float64]:
        """When a recorder listened, as rows of seconds since 1970 that are in order and apart."""
        names = (each.name for each in self._recorders[recorder] if each.name not in without)
        spans = np.array(sorted(span for name in names for span in self._spans[name]))
        if not len(spans):
            return np.empty((0, 2))
        reached_s = np.maximum.accumulate(spans[:, 1])
        is_apart = spans[1:, 0] > reached_s[:-1]
        firsts, lasts = np.append(True, is_apart), np.append(is_apart, True)
        return np.column_stack([spans[firsts, 0], reached_s[lasts]])

    def recordings(self, recorder: str) -> list[Recording]:
        """A recorder's files. Their times have a zone, which is UTC if the true one is unknown."""
        return self._recorders[recorder]

    def place_hours(self, hours: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `ScanResults.conditions` that lie in a day, with their `moment_s`."""
        recorders, moments_s = [], []
        columns = (hours[name].tolist() for name in ("recorder", "start", "filename", "offset_s"))
        for recorder, start, filename, offset_s in zip(*columns, strict=True):
            moment_s = np.nan
            if start and recorder in self._zones:
                zone = self._zones[recorder]
                moment_s = start.replace(tzinfo=(start.tzinfo or zone) if zone else UTC).timestamp()
            elif file := self._files.get(filename):  # It got its time after the scan.
                recorder, moment_s = file.recorder, float(_moments_s(file, offset_s))
            recorders.append(recorder)
            moments_s.append(moment_s)
        placed = hours.assign(recorder=recorders, moment_s=np.array(moments_s, float))
        return placed[placed["moment_s"].notna()]

    def place(self, calls: pd.DataFrame) -> tuple[list[Day], pd.DataFrame]:
        """Put calls, by their `filename` and `start_ms`, in their days.

        Returns:
            The days, by recorder and date, and the calls with two more columns: `day`, a position
            in that list or `NO_DAY`, and `moment_s`, in seconds since 1970.
        """
        rows_of = calls.groupby("filename").indices
        offsets_s = calls["start_ms"].to_numpy() / 1000
        moments_s, numbers = np.full(len(calls), np.nan), np.full(len(calls), NO_DAY)
        days: list[Day] = []
        for recorder, files in self._recorders.items():
            zone = self._zones[recorder] or UTC
            rows: list[int] = []
            for each in files:
                if (own := rows_of.get(each.name)) is not None:
                    moments_s[own] = _moments_s(each, offsets_s[own])
                    rows.extend(own)
            effort_s = _seconds_by_date(self.effort_spans(recorder).tolist(), zone)
            known_s = [
                *(cast(datetime, each.start).timestamp() for each in files),
                *np.unique(moments_s[rows] // _ZONE_STEP_S * _ZONE_STEP_S),
            ]
            listed = _with_gaps_filled({*effort_s, *(_date_at(s, zone) for s in known_s)})
            midnights_s = [_midnight_s(day, zone) for day in listed]
            numbers[rows] = len(days) + np.searchsorted(midnights_s, moments_s[rows], "right") - 1
            zone_name = str(self._zones[recorder] or UNKNOWN_ZONE)
            for day, start_s in zip(listed, midnights_s, strict=True):
                end_s = _midnight_s(day + timedelta(1), zone)
                days.append(Day(recorder, day, zone_name, effort_s.get(day, 0), start_s, end_s))
        return days, calls.assign(day=numbers, moment_s=moments_s)

    def clock_time(self, filename: str, moment_s: float) -> str | None:
        """A moment as text, in the zone of the recording's days. None if it has no start time."""
        if filename not in self._recorder_of:
            return None
        zone = self._zones[self._recorder_of[filename]] or UTC
        return f"{datetime.fromtimestamp(moment_s, zone):%Y-%m-%d %H:%M:%S}"


def _zone_of(files: Sequence[Recording], given: tzinfo | None) -> tzinfo | None:
    """The zone of a recorder's days, or None if it is unknown."""
    stated = {each.start.tzinfo for each in files if each.start}
    if given or None in stated:
        return given
    return stated.pop() if len(stated) == 1 else UTC


def _zoned(recording: Recording, zone: tzinfo | None) -> Recording:
    """The recording with a zone. If that is unknown UTC stands in, so times stay as written."""
    start = cast(datetime, recording.start)
    if zone and start.tzinfo == zone and not recording.restarts:
        return recording
    if zone:
        # An hour that daylight saving repeats is kept, or its day could pass as free of calls.
        return replace(recording, start=start.replace(tzinfo=start.tzinfo or zone)).in_zone(zone)
    restarts = tuple((at_s, moment.replace(tzinfo=UTC)) for at_s, moment in recording.restarts)
    return replace(recording, start=start.replace(tzinfo=UTC), restarts=restarts)


def _moments_s(recording: Recording, offsets_s: ArrayLike) -> NDArray[np.float64]:
    """`Recording.time_at` for many positions, in seconds since 1970."""
    stretches = recording.stretches(np.inf)
    shifts_s = np.array(
        [cast(datetime, each.time).timestamp() - each.start_s for each in stretches]
    )
    numbers = np.searchsorted([each.end_s for each in stretches], offsets_s, "right")
    return np.asarray(shifts_s[numbers] + offsets_s)


def _spans_on_clock(recording: Recording, spans: Iterable[Span]) -> Iterator[Span]:
    """Spans of a file in seconds since 1970, cut wherever its clock jumps."""
    stretches = recording.stretches(np.inf)
    for start_s, end_s in spans:
        for first_s, last_s, moment in stretches:
            if start_s < last_s and end_s > first_s:
                shift_s = cast(datetime, moment).timestamp() - first_s
                yield shift_s + max(start_s, first_s), shift_s + min(end_s, last_s)


def _seconds_by_date(spans: Iterable[Span], zone: tzinfo) -> dict[date, float]:
    """How long the spans last on each date."""
    seconds: dict[date, float] = defaultdict(float)
    for reached_s, end_s in spans:
        day = _date_at(reached_s, zone)
        while reached_s < end_s:
            until_s = min(end_s, _midnight_s(day + timedelta(1), zone))
            seconds[day] += until_s - reached_s
            reached_s, day = until_s, day + timedelta(1)
    return seconds


def _with_gaps_filled(dates: set[date]) -> list[date]:
    pauses = [(a, b - a) for a, b in pairwise(sorted(dates)) if b - a <= LONGEST_PAUSE]
    return sorted(dates | {day + timedelta(n) for day, pause in pauses for n in range(pause.days)})


def _date_at(moment_s: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(moment_s, zone).date()


def _midnight_s(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def _clock_warnings(recordings: Collection[Recording], zone: tzinfo | None) -> Iterator[str]:
    def warning(names: Collection[str], problem: str) -> list[str]:
        return [f"{len(names):,} recording(s), such as {min(names)}, {problem}."] if names else []

    yield from warning(
        [each.name for each in recordings if not each.start],
        "have no clock time in their names, so they are in no day; give review a pattern, such as "
        "--time_pattern=%y%m%d-%H%M%S",
    )
    yield from warning(
        [each.name for each in stray_clocks(recordings)],
        "are stamped at a clock's zero or over a year from the rest. If the clock was reset, their "
        "calls are missing from their true days; correct their names, and run detect again",
    )
    unzoned = {each.name: each.start for each in recordings if each.start and not each.start.tzinfo}
    if zone:
        yield from warning(
            [name for name, start in unzoned.items() if not in_zone(start, zone)],
            f"begin at a time that daylight saving repeats or skips in {zone}, so they may be an "
            "hour off; give review the recorder's offset from UTC, such as --timezone=-05:00",
        )
    else:
        yield from warning(unzoned, NO_ZONE_WARNING)
