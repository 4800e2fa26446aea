"""Each recorder's days, and the effort in each. A time zone is never guessed."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.deployment import LONGEST_PAUSE, stray_clocks
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording
from narw_tf.scan.deployments import Period, Sheet, epoch_s
from narw_tf.scan.results import ScanResults

NO_DAY = -1
UNKNOWN_ZONE = "unknown"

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

    Only a gap of over `LONGEST_PAUSE`, as after a reset of the clock, has no days. Moments are in
    seconds since 1970. Those of a recorder whose zone is unknown are as if it were UTC.

    Args:
        effort_s: The spans that were scanned, by recording, in seconds from the file's start.
        timezone: The zone in which days are counted. It moves no recording.
        sheet: Nothing counts outside its periods.
        clock_timezone: The zone that `detect` was given for the recorders' clocks.

    Attributes:
        recorders: Each recorder's files, with times that have a zone.
        warnings: About recordings whose day is unknown or in doubt.
    """

    def __init__(
        self,
        recordings: Collection[Recording],
        effort_s: Mapping[str, Sequence[Span]],
        timezone: str | None,
        sheet: Sheet | None = None,
        clock_timezone: str | None = None,
    ) -> None:
        days_zone, clock_zone = (parse_zone(t) if t else None for t in (timezone, clock_timezone))
        by_recorder = defaultdict(list)
        for recording in recordings:
            if recording.start:
                by_recorder[recording.recorder].append(recording)
        self.recorders: dict[str, list[Recording]] = {}
        self._periods = {name: sheet.periods_of(name) if sheet else [] for name in by_recorder}
        self._zones: dict[str, tzinfo | None] = {}
        self._clock_zones: dict[str, tzinfo | None] = {}
        self._is_part = False
        for name, files in sorted(by_recorder.items()):
            given = {period.zone or clock_zone for period in self._periods[name]} or {clock_zone}
            given_zone = given.pop() if len(given) == 1 else None
            # An hour that daylight saving repeats is kept, or its day could pass as free of calls.
            stated = {_start(file).tzinfo or given_zone for file in files}
            self._clock_zones[name] = self._zones[name] = None
            if None not in stated:
                own_zone = stated.pop() if len(stated) == 1 else given_zone or UTC
                self._clock_zones[name] = own_zone
                self._zones[name] = days_zone or clock_zone or given_zone or own_zone
            self.recorders[name] = [_zoned(file, self._clock_zones[name]) for file in files]
        self._files = {file.name: file for files in self.recorders.values() for file in files}
        self._spans = {
            name: list(_spans_on_clock(file, effort_s.get(name, ())))
            for name, file in self._files.items()
        }
        unzoned = [name for name, zone in self._zones.items() if not zone]
        self.warnings = list(_clock_warnings(recordings, unzoned, timezone))

    @classmethod
    def of(cls, scan: ScanResults, timezone: str | None = None) -> "Calendar":
        """Return the calendar of a scan. A folder of backups is no recorder."""
        recordings = [file for name, file in scan.recordings.items() if name not in scan.copies]
        sheet = Sheet.from_json(scan.config.get("deployments"))
        return cls(recordings, scan.effort_s, timezone, sheet, scan.config.get("timezone"))

    def within(self, recorder: str, periods: Sequence[Period], zone: tzinfo | None) -> "Calendar":
        """Return the days of one recorder in some of its periods, counted in this zone."""
        part = copy.copy(self)
        part.recorders, part._periods = {recorder: self.recorders[recorder]}, {recorder: [*periods]}
        part._zones, part._is_part = {recorder: self._zones[recorder] and zone}, True
        return part

    def zone(self, recorder: str) -> tzinfo | None:
        """Return the zone of a recorder's days, or None if that of its clock is unknown."""
        return self._zones[recorder]

    def periods(self, recorder: str) -> list[Period]:
        return self._periods[recorder]

    def periods_s(self, recorder: str) -> NDArray[np.float64]:
        """Return when a recorder was in the water, as rows of moments. Without a sheet: always."""
        spans_s = [period.span_s(self._clock_zones[recorder]) for period in self._periods[recorder]]
        return np.array(spans_s or [(-np.inf, np.inf)])

    def is_deployed(
        self, recorder: str, starts_s: ArrayLike, ends_s: ArrayLike
    ) -> NDArray[np.bool_]:
        """Return which of these spans of time reach into one of the recorder's periods."""
        firsts_s, lasts_s = self.periods_s(recorder).T[..., None]
        return np.asarray(((firsts_s < ends_s) & (lasts_s > starts_s)).any(axis=0))

    def effort_spans(self, recorder: str, without: Collection[str] = ()) -> NDArray[np.float64]:
        """Return when a recorder listened, as rows of moments that are in order and apart."""
        names = (file.name for file in self.recorders[recorder] if file.name not in without)
        spans = np.array(sorted(span for name in names for span in self._spans[name]))
        spans = np.concatenate([spans.reshape(-1, 2).clip(*s) for s in self.periods_s(recorder)])
        spans = spans[spans[:, 1] - spans[:, 0] > 0.001]
        if not len(spans):
            return np.empty((0, 2))
        reached_s = np.maximum.accumulate(spans[:, 1])
        is_apart = spans[1:, 0] > reached_s[:-1]
        firsts, lasts = np.append(True, is_apart), np.append(is_apart, True)
        return np.column_stack([spans[firsts, 0], reached_s[lasts]])

    def place_hours(self, hours: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `ScanResults.conditions` that lie in a day, with their `moment_s`."""
        hours = hours[hours["recorder"].isin(list(self.recorders)) & (hours["start_time"] != "")]
        moments_s = []
        for recorder, text in zip(
            hours["recorder"].tolist(), hours["start_time"].tolist(), strict=True
        ):
            start, zone = datetime.fromisoformat(text), self._clock_zones[recorder]
            moments_s.append(epoch_s(start.replace(tzinfo=zone and (start.tzinfo or zone))))
        return hours.assign(moment_s=np.array(moments_s, float))

    def place(self, calls: pd.DataFrame) -> tuple[list[Day], pd.DataFrame]:
        """Put calls, by their `filename` and `start_ms`, in their days.

        Returns:
            The days, by recorder and date, and the calls with two more columns: `moment_s`, and
            `day`, a position in that list or `NO_DAY`.
        """
        rows_of = calls.groupby("filename").indices
        offsets_s = calls["start_ms"].to_numpy() / 1000
        moments_s, numbers = np.full(len(calls), np.nan), np.full(len(calls), NO_DAY)
        days: list[Day] = []
        for recorder, files in self.recorders.items():
            found = [np.empty(0, int)]
            for file in files:
                if file.name in rows_of:
                    found.append(rows_of[file.name])
                    moments_s[found[-1]] = _moments_s(file, offsets_s[found[-1]])
            rows = np.concatenate(found)
            rows = rows[self.is_deployed(recorder, moments_s[rows], moments_s[rows] + 0.001)]
            own = self._days(recorder, moments_s[rows])
            midnights_s = [day.start_s for day in own]
            numbers[rows] = len(days) + np.searchsorted(midnights_s, moments_s[rows], "right") - 1
            days += own
        return days, calls.assign(day=numbers, moment_s=moments_s)

    def clock_time(self, filename: str, moment_s: float) -> str | None:
        """Return a moment as text, in the zone of a recording's days. None if it is in no day."""
        if filename not in self._files:
            return None
        zone = self._zones[self._files[filename].recorder] or UTC
        return f"{datetime.fromtimestamp(moment_s, zone):%Y-%m-%d %H:%M:%S}"

    def _days(self, recorder: str, calls_s: NDArray[np.float64]) -> list[Day]:
        zone, name = self._zones[recorder] or UTC, str(self._zones[recorder] or UNKNOWN_ZONE)
        effort_s = _seconds_by_date(self.effort_spans(recorder).tolist(), zone)
        known_s = np.append(
            [_start(file).timestamp() for file in self.recorders[recorder]], calls_s
        )
        if self._is_part:
            known_s = known_s[self.is_deployed(recorder, known_s, known_s + 0.001)]
        known_s = np.unique(known_s // _ZONE_STEP_S * _ZONE_STEP_S)
        dates = with_gaps_filled({*effort_s, *(_date_at(s, zone) for s in known_s.tolist())})
        return [
            Day(recorder, day, name, effort_s.get(day, 0), *midnights_s(day, zone)) for day in dates
        ]


def with_gaps_filled(dates: Collection[date], longest: timedelta = LONGEST_PAUSE) -> list[date]:
    """Return the dates in order, with those in each gap that is no longer than `longest`."""
    pauses = [(a, b - a) for a, b in pairwise(sorted(dates)) if b - a <= longest]
    return sorted({*dates, *(day + timedelta(n) for day, gap in pauses for n in range(gap.days))})


def midnights_s(day: date, zone: tzinfo) -> Span:
    """Return the moments at which a day begins and ends."""
    start = datetime.combine(day, time(), zone)
    return start.timestamp(), (start + timedelta(1)).timestamp()


def _start(recording: Recording) -> datetime:
    return cast(datetime, recording.start)


def _zoned(recording: Recording, zone: tzinfo | None) -> Recording:
    """The recording with a zone. If that is unknown UTC stands in, so times stay as written."""
    start = _start(recording)
    if zone:
        if start.tzinfo:
            return recording
        return replace(recording, start=start.replace(tzinfo=zone)).in_zone(zone)
    restarts = tuple((at_s, moment.replace(tzinfo=UTC)) for at_s, moment in recording.restarts)
    return replace(recording, start=start.replace(tzinfo=UTC), restarts=restarts)


def _moments_s(recording: Recording, offsets_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """`Recording.time_at` for many positions."""
    if not recording.restarts:
        return _start(recording).timestamp() + offsets_s
    stretches = recording.stretches(np.inf)
    shifts_s = np.array([cast(datetime, s.time).timestamp() - s.start_s for s in stretches])
    numbers = np.searchsorted([stretch.end_s for stretch in stretches], offsets_s, "right")
    return np.asarray(shifts_s[numbers] + offsets_s)


def _spans_on_clock(recording: Recording, spans: Iterable[Span]) -> Iterator[Span]:
    """Spans of a file as moments, cut wherever its clock jumps."""
    stretches = recording.stretches(np.inf)
    for start_s, end_s in spans:
        for first_s, last_s, moment in stretches:
            if start_s < last_s and end_s > first_s:
                shift_s = cast(datetime, moment).timestamp() - first_s
                yield shift_s + max(start_s, first_s), shift_s + min(end_s, last_s)


def _seconds_by_date(spans: Iterable[Span], zone: tzinfo) -> dict[date, float]:
    """How long spans, which are in order, last on each date."""
    seconds: dict[date, float] = defaultdict(float)
    day, midnight_s = date.min, -np.inf
    for reached_s, end_s in spans:
        while end_s - reached_s > 0.001:
            if reached_s >= midnight_s:
                day = _date_at(reached_s, zone)
                midnight_s = midnights_s(day, zone)[1]
            seconds[day] += min(end_s, midnight_s) - reached_s
            reached_s = min(end_s, midnight_s)
    return seconds


def _date_at(moment_s: float, zone: tzinfo) -> date:
    # Windows has no `fromtimestamp` before 1970.
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=moment_s)).astimezone(zone).date()


def _clock_warnings(
    recordings: Collection[Recording], unzoned: Sequence[str], timezone: str | None
) -> Iterator[str]:
    def warning(names: Collection[str], problem: str) -> list[str]:
        return [f"{len(names):,} recording(s), such as {min(names)}, {problem}."] if names else []

    yield from warning(
        [recording.name for recording in recordings if not recording.start],
        "have no clock time in their names, so they are in no day; give review a pattern, such as "
        "--time_pattern=%y%m%d-%H%M%S",
    )
    yield from warning(
        [recording.name for recording in stray_clocks(recordings)],
        "are stamped at a clock's zero or over a year from the rest. If the clock was reset, their "
        "calls are missing from their true days; give that period a clock_offset_s in the sheet",
    )
    if unzoned:
        refused = f", and not those of {timezone}" if timezone else ""
        yield (
            f"The time zone of {', '.join(unzoned[:3])}{' and others' * (len(unzoned) > 3)} is "
            f"{UNKNOWN_ZONE}, so the days are those of the files' names{refused}. Give the zone of "
            "the recorder's clock to detect, such as --timezone=-05:00, or as recording_timezone "
            "in the sheet of --deployments."
        )
