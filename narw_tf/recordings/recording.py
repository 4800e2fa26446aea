"""A recording: one audio file, with its recorder and its clock."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from narw_tf.audio.headers import harp_blocks
from narw_tf.errors import InputError
from narw_tf.recordings import clock, storage
from narw_tf.settings import PathLike

Restart = tuple[float, datetime]  # A position in the file in seconds, and the time there.
HeaderTimes = tuple[Restart, ...] | None  # Where a HARP file's stretches begin; None for others.

_MAX_DRIFT_S = 0.5  # Between a block's stated time and the end of the block before it.


class Stretch(NamedTuple):
    """A part of a file that was recorded without a pause, and the time at which it began."""

    start_s: float
    end_s: float
    time: datetime | None


@dataclass(frozen=True, slots=True)
class Recording:
    """One audio file.

    Attributes:
        name: Its `filename` in the tables.
        start: Naive where the zone is unknown, and None where nothing states the time.
        recorder: Its folder less any date folders, and then its name less the time.
        restarts: Where a duty-cycled recorder went on after a pause within this file.
        kept_clips: Where its clips would be, if the file has been removed since its scan.
        sound: The digest of its audio, by which it is known. Empty until it has been read.
    """

    name: str
    path: Path
    start: datetime | None = None
    recorder: str = ""
    restarts: tuple[Restart, ...] = ()
    header_times: HeaderTimes = field(default=None, compare=False)
    kept_clips: Path | None = field(default=None, compare=False)
    sound: str = field(default="", compare=False)

    @property
    def audio(self) -> Path:
        """The file to read."""
        return self.kept_clips or self.path

    def stretches(self, duration_s: float) -> list[Stretch]:
        """Split the file at its restarts. Most files are one stretch."""
        starts = [(0.0, self.start), *(each for each in self.restarts if each[0] < duration_s)]
        ends_s = [*(start_s for start_s, _ in starts[1:]), duration_s]
        return [Stretch(s, end_s, time) for (s, time), end_s in zip(starts, ends_s, strict=True)]

    def time_at(self, offset_s: float, *, is_end: bool = False) -> datetime | None:
        """Return the clock time of a position. An end at a restart belongs to the time before."""
        index = bisect_right(self.restarts, offset_s - 0.001 * is_end, key=lambda each: each[0])
        origin_s, origin = self.restarts[index - 1] if index else (0, self.start)
        if origin is None:
            return None
        moment = steady(origin) + timedelta(milliseconds=round((offset_s - origin_s) * 1000))
        return moment.astimezone(origin.tzinfo) if origin.tzinfo else moment

    def clock_time(self, offset_s: float, *, is_end: bool = False) -> str:
        """Return `time_at` in ISO 8601, or an empty text."""
        moment = self.time_at(offset_s, is_end=is_end)
        return moment.isoformat(timespec="milliseconds") if moment else ""

    def restarts_text(self) -> str:
        """Return the restarts as `effort.csv` has them: `75=2017-07-16T23:50:00.000 150=…`."""
        return " ".join(f"{at_s:.10g}={self.clock_time(at_s)}" for at_s, _ in self.restarts)

    def in_zone(self, zone: tzinfo) -> "Recording":
        """Give `zone` to the times that have none, unless daylight saving makes them unclear."""
        start = self.start and (clock.in_zone(self.start, zone) or self.start)
        if start is None or start.tzinfo is None:
            return self
        # A recorder's clock runs on through a change of daylight saving within a file.
        shift = start.utcoffset() or timedelta()
        restarts = [
            (at_s, time if time.tzinfo else (time - shift).replace(tzinfo=UTC).astimezone(zone))
            for at_s, time in self.restarts
        ]
        return replace(self, start=start, restarts=tuple(restarts))


def parse_restarts(text: str) -> tuple[Restart, ...]:
    """Read what `Recording.restarts_text` wrote. Raises ValueError for any other text."""
    pairs = (word.split("=") for word in text.split())
    return tuple((float(at_s), datetime.fromisoformat(time)) for at_s, time in pairs)


def steady(moment: datetime) -> datetime:
    """Return a time for arithmetic: within one zone, Python's ignores daylight saving."""
    return moment.astimezone(UTC) if moment.tzinfo else moment


def list_recordings(
    paths: Iterable[PathLike], timezone: str | None = None, time_pattern: str | None = None
) -> list[Recording]:
    """List every audio file under the paths, once, in the order of their names."""
    roots = sorted(set(map(storage.absolute, paths)), key=str)
    files = (path for root in roots for path in storage.find_audio(root).values())
    return describe_recordings(name_files(roots, files), timezone, time_pattern)


def name_files(roots: Iterable[Path], files: Iterable[Path]) -> dict[str, Path]:
    """Return files by their names in the tables, in that order.

    A name is relative to the folder given. If two would be the same, all are relative to the
    folder that holds every path.
    """
    by_parts = {root.parts: root for root in roots}
    depths = sorted({len(parts) for parts in by_parts})
    homes = {
        path: next((by_parts[path.parts[:n]] for n in depths if path.parts[:n] in by_parts), path)
        for path in files
    }
    named = {storage.name_under(root, path): path for path, root in homes.items()}
    if len(named) < len(homes):
        depth = storage.shared_depth({*by_parts.values(), *homes.values()})
        named = {storage.name_below(depth, path): path for path in homes}
    return dict(sorted(named.items()))


def describe_recordings(
    paths: Mapping[str, Path],
    timezone: str | None = None,
    time_pattern: str | None = None,
    *,
    read_headers: bool = True,
    known_times: Mapping[Path, HeaderTimes] | None = None,
) -> list[Recording]:
    """Give each of the named files its clock and its recorder, in the order given.

    Args:
        timezone: The zone of times that state none.
        time_pattern: A `strftime` pattern for names, tried before the built-in ones.
        read_headers: Whether to open HARP files for their times. Otherwise no file need exist.
        known_times: The `header_times` of files that are not to be opened again.
    """
    zone, known = clock.parse_zone(timezone) if timezone else None, dict(known_times or {})
    starts = {name: clock.start_time(path.as_posix(), time_pattern) for name, path in paths.items()}
    recorders = _recorders(paths, starts, time_pattern)
    if read_headers:
        # Renamed HARP files show by a recorder's first one, which spares opening all others.
        firsts = {recorders[name]: path for name, path in reversed(list(paths.items()))}
        known |= _read_header_times(path for path in firsts.values() if path not in known)
        known |= _read_header_times(
            path
            for name, path in paths.items()
            if path not in known
            and (known[firsts[recorders[name]]] is not None or ".x." in name.lower())
        )
    recordings = (
        _timed(Recording(name, path, starts[name], recorders[name]), known.get(path))
        for name, path in paths.items()
    )
    return [each.in_zone(zone) if zone else each for each in recordings]


def _recorders(
    paths: Mapping[str, Path], starts: Mapping[str, datetime | None], pattern: str | None
) -> dict[str, str]:
    """Name each file's recorder by its sub-folders, or by as many folders as tell it apart."""
    members: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, path in paths.items():
        members[clock.without_time(path.as_posix(), starts[name], pattern)].append(name)
    depths = {
        parts: max(len(clock.without_time(names[0], starts[names[0]], pattern)), 2)
        for parts, names in members.items()
    }
    while True:
        by_label = defaultdict(list)
        for parts, depth in depths.items():
            by_label["/".join(filter(None, parts[-depth:])) or "."].append(parts)
        clashes = [p for same in by_label.values() if len(same) > 1 for p in same]
        if not (deeper := {p: depths[p] + 1 for p in clashes if depths[p] < len(p)}):
            return {n: label for label, same in by_label.items() for p in same for n in members[p]}
        depths |= deeper


def _read_header_times(paths: Iterable[Path]) -> dict[Path, HeaderTimes]:
    def read(path: Path) -> tuple[Path, HeaderTimes]:
        blocks, is_harp = None, ".x." in path.name.lower()
        with (
            storage.skipping_faults() if is_harp else suppress(InputError),
            storage.open_bytes(path) as file,
        ):
            blocks = harp_blocks(file)
        starts: list[Restart] = []
        for at_s, time in blocks or ():
            expected = starts and starts[-1][1] + timedelta(seconds=at_s - starts[-1][0])
            if not expected or abs((time - expected).total_seconds()) > _MAX_DRIFT_S:
                starts.append((at_s, time))
        return path, None if blocks is None else tuple(starts)

    return dict(storage.read_ahead(read, paths, lambda path: path))


def _timed(recording: Recording, times: HeaderTimes) -> Recording:
    if times is None:
        return recording
    zone = recording.start.tzinfo if recording.start else None
    starts = [(at_s, time.replace(tzinfo=zone)) for at_s, time in times]
    # Without the blocks' times, those from the name would be wrong after the first pause.
    start = starts[0][1] if starts else None
    return replace(recording, start=start, restarts=tuple(starts[1:]), header_times=times)
