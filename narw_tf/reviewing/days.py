"""Which recorder and day each moment of a recording belongs to. A zone is never guessed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

import numpy as np
import pandas as pd

from narw_tf.recordings.clock import in_zone, parse_zone, start_time
from narw_tf.reviewing.findings import Recording, Span

NO_DAY = -1
UNKNOWN_ZONE = "unknown"


@dataclass(frozen=True)
class Day:
    recorder: str
    date: date
    zone_name: str
    effort_s: float


@dataclass(frozen=True)
class _Clock:
    """A recorder's. With the zone unknown, UTC stands in, so that times stay as written."""

    zone: tzinfo
    zone_name: str
    began_s: dict[str, float]

    def date_at(self, moment_s: float) -> date:
        return datetime.fromtimestamp(moment_s, self.zone).date()

    def midnight_s(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()


class Calendar:
    """Every day of every recorder, from its first recording to its last."""

    def __init__(
        self, recordings: Mapping[str, Recording], zone_text: str | None, pattern: str | None
    ) -> None:
        self.warnings: list[str] = []
        self._recordings = recordings
        zone = parse_zone(zone_text) if zone_text else None
        moments: dict[str, dict[str, datetime]] = defaultdict(dict)
        undated, unclear = [], []
        for name, recording in recordings.items():
            moment = recording.began or start_time(name, pattern)
            if moment is None:
                undated.append(name)
                continue
            if zone and not moment.tzinfo:
                # An unclear hour is kept, as the day could otherwise pass as free of calls.
                unclear += [] if in_zone(moment, zone) else [name]
                moment = moment.replace(tzinfo=zone)
            moments[_recorder(name, recording, moment)][name] = moment
        self._clocks = {recorder: _clock(moments[recorder], zone) for recorder in sorted(moments)}
        self._recorders = {name: recorder for recorder in moments for name in moments[recorder]}
        unzoned = [n for n, r in self._recorders.items() if moments[r][n].tzinfo is None]
        self._warn(
            undated,
            "have no clock time in their names, so they are in no day; give --time_pattern, such "
            "as --time_pattern=%y%m%d-%H%M%S",
        )
        self._warn(
            unclear,
            f"begin at a time that daylight saving repeats or skips in {zone}, so they may be an "
            "hour off; give the recorder's offset from UTC, such as --timezone=-05:00",
        )
        self._warn(
            unzoned,
            "state no time zone, so their days are those of the names and the zone is reported as "
            f"{UNKNOWN_ZONE}; give it with --timezone, such as --timezone=-05:00",
        )

    def place(self, detections: pd.DataFrame) -> tuple[list[Day], pd.DataFrame]:
        """The days, and the detections with their `day` (an index) and `moment_s` (since 1970)."""
        began_s = {name: s for clock in self._clocks.values() for name, s in clock.began_s.items()}
        names = detections["filename"]
        moments_s = (names.map(began_s).astype(float) + detections["start_ms"] / 1000).to_numpy()
        members = detections.groupby(names.map(self._recorders)).indices
        numbers = np.full(len(detections), NO_DAY)
        days: list[Day] = []
        for recorder, clock in self._clocks.items():
            rows = members.get(recorder, [])
            effort_s = self._effort_s(clock)
            known_s = [*clock.began_s.values(), *moments_s[rows]]
            first = clock.date_at(min(known_s))
            last = max([clock.date_at(max(known_s)), *effort_s])
            dates = [first + timedelta(n) for n in range((last - first).days + 1)]
            edges_s = [clock.midnight_s(day) for day in dates]
            numbers[rows] = len(days) + np.searchsorted(edges_s, moments_s[rows], "right") - 1
            days += [Day(recorder, day, clock.zone_name, effort_s[day]) for day in dates]
        return days, detections.assign(day=numbers, moment_s=moments_s)

    def clock_time(self, filename: str, moment_s: float) -> str | None:
        if filename not in self._recorders:
            return None
        zone = self._clocks[self._recorders[filename]].zone
        return f"{datetime.fromtimestamp(moment_s, zone):%Y-%m-%d %H:%M:%S}"

    def _effort_s(self, clock: _Clock) -> Counter[date]:
        """Time that several channels or files cover counts once."""
        spans = [
            (began_s + start_s, began_s + end_s)
            for name, began_s in clock.began_s.items()
            for start_s, end_s in self._recordings[name].heard_s
        ]
        effort_s: Counter[date] = Counter()
        for start_s, end_s in _without_overlaps(spans):
            day = clock.date_at(start_s)
            while start_s < end_s:
                until_s = min(end_s, clock.midnight_s(day + timedelta(1)))
                effort_s[day] += until_s - start_s  # type: ignore[assignment]
                start_s, day = until_s, day + timedelta(1)
        return effort_s

    def _warn(self, names: list[str], problem: str) -> None:
        if names:
            self.warnings.append(f"{len(names):,} recording(s), such as {names[0]}, {problem}.")


def _without_overlaps(spans: list[Span]) -> Iterator[Span]:
    reached_s = -np.inf
    for start_s, end_s in sorted(spans):
        if end_s > reached_s:
            yield max(start_s, reached_s), end_s
            reached_s = end_s


def _clock(moments: dict[str, datetime], zone: tzinfo | None) -> _Clock:
    stated = {moment.tzinfo for moment in moments.values()}
    if None in stated:
        as_written = {name: m.replace(tzinfo=UTC).timestamp() for name, m in moments.items()}
        return _Clock(UTC, UNKNOWN_ZONE, as_written)
    zone = zone or (stated.pop() if len(stated) == 1 else None) or UTC
    return _Clock(zone, str(zone), {name: moment.timestamp() for name, moment in moments.items()})


def _recorder(filename: str, recording: Recording, began: datetime) -> str:
    """The file's folder, less the sub-folders that only spell its date, as in buoy/2024/05."""
    folders = filename.split("/")[:-1]
    own = folders or (list(recording.path.parent.parts[1:]) if recording.path else [])
    stamps = {f"{began:%Y}", f"{began:%Y%m}", f"{began:%Y%m%d}"}
    for depth in range(len(own)):
        if "".join(own[depth:]).replace("-", "").replace("_", "") in stamps:
            own = own[:depth]
            break
    # Files that lie directly in the folder that was given take that folder's name.
    return "/".join(own if folders else own[-1:]) or "."
