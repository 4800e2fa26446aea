"""The deployment sheet: when each recorder was in the water, where, and on which clock."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from narw_tf.errors import InputError
from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording, steady, with_zone
from narw_tf.settings import PathLike

START, END, ZONE = "monitoring_start_datetime", "monitoring_end_datetime", "recording_timezone"

Gaps = Mapping[int, Sequence[Span]]  # By channel, in seconds from the file's start.


@dataclass(frozen=True)
class Period:
    """One row of the sheet: one stay of one recorder at one site.

    Attributes:
        values: The filled cells by their columns' names, as numbers or as text in a standard form.
    """

    row: int
    values: dict[str, Any]

    @property
    def recorder(self) -> str:
        return str(self.values["recorder"])

    @cached_property
    def zone(self) -> tzinfo | None:
        """The zone of the recorder's clock."""
        return parse_zone(self.values[ZONE]) if ZONE in self.values else None

    @property
    def clock_offset_s(self) -> float:
        """What is added to the recorder's clock to give the true time."""
        return float(self.values.get("clock_offset_s", 0))

    @property
    def position(self) -> tuple[float, float] | None:
        """Latitude and longitude in degrees."""
        with suppress(KeyError):
            return self.values["deployment_latitude"], self.values["deployment_longitude"]
        return None

    @cached_property
    def limits(self) -> tuple[datetime | None, datetime | None]:
        """The start and the end as written. An end that is a date alone includes that day."""
        start, end = self.values.get(START), self.values.get(END)
        if end and "T" not in end:
            end = datetime.combine(date.fromisoformat(end) + timedelta(1), time()).isoformat()
        first, last = (datetime.fromisoformat(text) if text else None for text in (start, end))
        return first, last

    def span_s(self, clock_zone: tzinfo | None) -> Span:
        """Return the limits as `epoch_s` does, for recordings whose times have that zone."""
        if clock_zone not in self._spans_s:
            zone = clock_zone and (self.zone or clock_zone)
            self._spans_s[clock_zone] = _span_s(*self.limits, zone)
        return self._spans_s[clock_zone]

    @cached_property
    def _spans_s(self) -> dict[tzinfo | None, Span]:
        return {}


@dataclass(frozen=True)
class Sheet:
    """The periods of a sheet, by recorder and start. Without any it is false, and changes nothing.

    Attributes:
        modified_s: When its file was last saved, which tells the newer of two sheets.
        warnings: About columns that were not read.
    """

    path: str = ""
    modified_s: float = 0.0
    periods: Sequence[Period] = ()
    warnings: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.periods)

    def to_json(self) -> dict[str, Any]:
        periods = [asdict(period) for period in self.periods]
        return {**asdict(self), "periods": periods, "warnings": list(self.warnings)}

    @classmethod
    def from_json(cls, value: Mapping[str, Any] | None) -> "Sheet":
        if not value:
            return cls()
        return cls(**{**value, "periods": [Period(**period) for period in value["periods"]]})

    def periods_of(self, recorder: str) -> list[Period]:
        """Return a recorder's periods. The sheet may give only its name, or only its folder."""
        parts = recorder.split("/")
        endings = (parts[first:] for first in range(len(parts)))
        folders = (parts[:last] for last in range(len(parts) - 1, 0, -1))
        for name in map("/".join, (*endings, *folders)):
            if periods := [period for period in self.periods if period.recorder == name]:
                return periods
        return []

    def is_outdated(self) -> bool:
        """Whether its file is still there, and now says something else."""
        try:
            is_touched = bool(self) and Path(self.path).stat().st_mtime != self.modified_s
            return is_touched and list(read_sheet(self.path).periods) != list(self.periods)
        except OSError:
            return False
        except InputError:
            return True

    def place(self, period: Period) -> str:
        """Return where a period stands, for messages."""
        return f"{self.path}, row {period.row}"


class Deployed(NamedTuple):
    """A scan's recordings as the sheet has them. `outside_s` is what it adds to `gaps_s`."""

    recordings: dict[str, Recording]
    gaps_s: dict[str, Gaps]
    outside_s: dict[str, list[Span]]
    detections: pd.DataFrame
    warnings: list[str]


def epoch_s(moment: datetime) -> float:
    """Return the seconds since 1970. A time whose zone is unknown is taken as if it were UTC."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _span_s(start: datetime | None, end: datetime | None, zone: tzinfo | None) -> Span:
    def placed_s(limit: datetime) -> float:
        return epoch_s(limit.replace(tzinfo=zone and (limit.tzinfo or zone)))

    return placed_s(start) if start else -math.inf, placed_s(end) if end else math.inf


def read_sheet(path: PathLike) -> Sheet:
    """Read a deployment sheet from a text table or a workbook.

    Raises:
        InputError: With every mistake in it, each with its row and an example of a good value.
    """
    from narw_tf.scan.sheet_cells import read_rows  # Slow to import, and most scans need none.

    file = Path(path).expanduser().absolute()
    rows, mistakes, warnings = read_rows(file)
    by_recorder = defaultdict(list)
    for number, values in rows.items():
        by_recorder[values["recorder"]].append(Period(number, values))
    periods = []
    for own in by_recorder.values():
        own = _handed_over(sorted(own, key=lambda period: period.span_s(UTC)))
        doubtful = {number for number, text in mistakes if text.startswith((START, END))}
        mistakes += _order_mistakes([period for period in own if period.row not in doubtful])
        periods += own
    if mistakes:
        lines = "".join(f"\n  row {number}: {text}." for number, text in sorted(mistakes))
        raise InputError(f"{file} has {len(mistakes)} mistake(s):{lines}")
    return Sheet(str(file), file.stat().st_mtime, periods, warnings)


def _handed_over(periods: Sequence[Period]) -> list[Period]:
    """Cut a period whose end is a date alone where the next one begins on that day."""
    cut = list(periods)
    for number, (period, following) in enumerate(pairwise(periods)):
        start = following.values.get(START, "")
        if re.fullmatch(r"[\d-]+", period.values.get(END, "")) and period.values[END] == start[:10]:
            end = datetime.fromisoformat(start)
            end = end.replace(tzinfo=end.tzinfo or following.zone)
            cut[number] = Period(period.row, period.values | {END: end.isoformat()})
    return cut


def _order_mistakes(periods: Sequence[Period]) -> Iterator[tuple[int, str]]:
    latest, reached_s = None, -math.inf
    for period in periods:
        start_s, end_s = period.span_s(UTC)
        if end_s <= start_s:
            yield period.row, f"{END} is not after {START}; write as in 2024-05-01 and 2024-10-31"
            continue
        if latest and start_s < reached_s:
            text = (
                f"this period of {period.recorder} overlaps that of row {latest.row}; give the "
                f"earlier one a {END}, and the later one a {START}, such as 2024-05-01T06:00Z"
            )
            yield period.row, text
        if end_s > reached_s:
            latest, reached_s = period, end_s


def apply_sheet(
    recordings: Mapping[str, Recording],
    durations_s: Mapping[str, float],
    gaps_s: Mapping[str, Gaps],
    detections: pd.DataFrame,
    sheet: Sheet,
    timezone: str | None = None,
) -> Deployed:
    """Set the recordings' clocks by their periods, and leave out what lies in none.

    Args:
        recordings: With the times that their names and headers state.
        detections: With `filename` and `start_ms`.
        timezone: The zone of times to which neither the file nor the sheet gives one.
    """
    zone = parse_zone(timezone) if timezone else None
    recorders = {recording.recorder for recording in recordings.values()}
    periods = {recorder: sheet.periods_of(recorder) for recorder in recorders}
    on_one_clock: dict[int, tuple[Period | None, list[Recording]]] = {}
    for recording in recordings.values():
        duration_s = durations_s.get(recording.name, 0.0)
        period = _nearest_period(recording, duration_s, periods[recording.recorder], zone)
        on_one_clock.setdefault(period.row if period else 0, (period, []))[1].append(recording)
    corrected, outside_s = dict(recordings), {}
    doubts: dict[str, None] = {}
    for period, files in on_one_clock.values():
        own_zone = (period and period.zone) or zone
        for stated, file in zip(
            files, with_zone(files, own_zone) if own_zone else files, strict=True
        ):
            corrected[file.name] = _shifted(file, period.clock_offset_s) if period else file
            if period and stated.start:
                if doubt := _zone_doubt(stated.start, period, zone):
                    doubts[f"{sheet.place(period)}: {doubt}"] = None
                own, duration_s = periods[file.recorder], durations_s.get(file.name, 0.0)
                if spans_s := _outside(corrected[file.name], duration_s, own):
                    outside_s[file.name] = spans_s
    gaps_s = dict(gaps_s)
    for name in outside_s.keys() & gaps_s.keys():
        gaps_s[name] = {n: _merged([*own, *outside_s[name]]) for n, own in gaps_s[name].items()}
    is_outside = np.zeros(len(detections), bool)
    if outside_s:
        starts_s = detections["start_ms"].to_numpy().clip(0) / 1000
        for name, rows in detections.groupby("filename").indices.items():
            if name in outside_s:
                edges_s = np.ravel(outside_s[name])
                is_outside[rows] = np.searchsorted(edges_s, starts_s[rows], "right") % 2
    warnings = [*sheet.warnings, *doubts, *_unnamed_warnings(sheet, periods)]
    if sheet.is_outdated():
        warnings.append(f"{sheet.path} has changed since it was read; give it with --deployments.")
    if outside_s:
        hours = sum(end - start for spans in outside_s.values() for start, end in spans) / 3600
        warnings.append(
            f"{hours:,.2f} h of audio, such as in {min(outside_s)}, lie outside the periods of "
            f"{sheet.path}, and are left out with their {is_outside.sum():,} detection(s). For a "
            f"recorder that is still in the water, leave its {END} empty."
        )
    kept = detections[~is_outside].reset_index(drop=True) if is_outside.any() else detections
    return Deployed(corrected, gaps_s, outside_s, kept, warnings)


def _nearest_period(
    recording: Recording, duration_s: float, periods: Sequence[Period], zone: tzinfo | None
) -> Period | None:
    """The period that, by its own clock, holds most of a recording or else lies nearest to it."""
    stated = recording.start
    if stated is None or len(periods) < 2:
        return periods[0] if stated and periods else None

    def overlap_s(period: Period) -> float:
        start = stated.replace(tzinfo=stated.tzinfo or period.zone or zone)
        first_s, last_s = period.span_s(start.tzinfo)
        start_s = epoch_s(start) + period.clock_offset_s
        return min(last_s, start_s + max(duration_s, 1)) - max(first_s, start_s)

    return max(periods, key=overlap_s)


def _shifted(recording: Recording, offset_s: float) -> Recording:
    if not (offset_s and recording.start):
        return recording

    def shifted(moment: datetime) -> datetime:
        later = steady(moment) + timedelta(seconds=offset_s)
        return later.astimezone(moment.tzinfo) if moment.tzinfo else later

    restarts = tuple((at_s, shifted(moment)) for at_s, moment in recording.restarts)
    return replace(recording, start=shifted(recording.start), restarts=restarts)


def _zone_doubt(start: datetime, period: Period, zone: tzinfo | None) -> str:
    is_stated_twice = start.tzinfo and period.zone
    if is_stated_twice and start.utcoffset() != start.astimezone(period.zone).utcoffset():
        return (
            f"{ZONE} is {period.zone}, but the recordings state {start.tzinfo}, which holds. If "
            "they are wrong, correct them with clock_offset_s."
        )
    is_unknown = not (start.tzinfo or period.zone or zone)
    if is_unknown and any(limit and limit.tzinfo for limit in period.limits):
        return (
            "the recordings state no zone, so the period's times are compared with theirs as "
            f"written. Give the recorder's {ZONE}, such as UTC-05:00."
        )
    return ""


def _outside(recording: Recording, duration_s: float, periods: Sequence[Period]) -> list[Span]:
    """The spans of a file that lie in none of the periods, which are in order."""
    spans_s = []
    for reached_s, end_s, moment in recording.stretches(duration_s):
        if moment is None:
            continue
        origin_s = epoch_s(moment) - reached_s
        for period in periods:
            first_s, last_s = period.span_s(moment.tzinfo or period.zone)
            spans_s.append((reached_s, min(first_s - origin_s, end_s)))
            reached_s = max(reached_s, last_s - origin_s)
        spans_s.append((reached_s, end_s))
    return _merged(span for span in spans_s if span[1] - span[0] > 0.001)


def _merged(spans_s: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start_s, end_s in sorted(spans_s):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged


def _unnamed_warnings(sheet: Sheet, periods: Mapping[str, Sequence[Period]]) -> Iterator[str]:
    used = {period.recorder for own in periods.values() for period in own}
    unused = sorted({period.recorder for period in sheet.periods} - used)
    for recorder in sorted(name for name, own in periods.items() if sheet and not own):
        similar = get_close_matches(recorder.rpartition("/")[2], unused, 3, cutoff=0)
        hint = f" It has rows for {', '.join(similar)}, which match no recorder." if similar else ""
        yield (
            f"{sheet.path} has no row for the recorder {recorder}, so all its audio counts, as it "
            f"is stamped.{hint}"
        )
