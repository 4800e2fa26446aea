"""A recording: one audio file, with its recorder and its clock."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from narw_tf.audio.header_clocks import HARP, TRIGGERED_NAME
from narw_tf.audio.header_clocks import Header as Header
from narw_tf.audio.header_clocks import harp_header as harp_header
from narw_tf.audio.header_clocks import read_header as read_header
from narw_tf.errors import InputError
from narw_tf.recordings import clock, storage
from narw_tf.recordings.recorders import name_recorders
from narw_tf.settings import PathLike

Restart = tuple[float, datetime]  # A position in the file in seconds, and the time there.

_AGREEMENT_S = 2.001  # A name and a header may be stamped a moment apart.
_ZONE_STEP_S, _MAX_ZONES_APART_S = 900, 26 * 3600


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
        restarts: Where the recorder went on after a pause within this file.
        kept_clips: The clips that its scan kept, if the file has been removed since.
        sound: The digest of its audio, by which it is known. Empty until it has been read.
        clock_warning: What the user should know about its times; see `clock_warnings`.
    """

    name: str
    path: Path
    start: datetime | None = None
    recorder: str = ""
    restarts: tuple[Restart, ...] = ()
    kept_clips: Path | None = field(default=None, compare=False)
    sound: str = field(default="", compare=False)
    clock_warning: str = field(default="", compare=False)

    @property
    def audio(self) -> Path:
        """The file to read."""
        return self.kept_clips or self.path

    def stretches(self, duration_s: float) -> list[Stretch]:
        """Split the file at its restarts. Most files are one stretch."""
        starts = [(0.0, self.start), *(pair for pair in self.restarts if pair[0] < duration_s)]
        ends_s = [*(start_s for start_s, _ in starts[1:]), duration_s]
        return [Stretch(s, end_s, time) for (s, time), end_s in zip(starts, ends_s, strict=True)]

    def time_at(self, offset_s: float, *, is_end: bool = False) -> datetime | None:
        """Return the clock time of a position. An end at a restart belongs to the time before."""
        index = bisect_right(self.restarts, offset_s - 0.001 * is_end, key=itemgetter(0))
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
    return {storage.printable(name): path for name, path in sorted(named.items())}


def describe_recordings(
    paths: Mapping[str, Path],
    timezone: str | None = None,
    time_pattern: str | None = None,
    *,
    headers: Mapping[str, Header] | None = None,
) -> list[Recording]:
    """Give each of the named files its clock and its recorder, in the order given.

    Give all the files at once: a recorder's name, and how its clock took a change of daylight
    saving, show only in the whole series.

    Args:
        timezone: The zone of times that state none.
        time_pattern: A `strftime` pattern for names, tried before the built-in ones.
        headers: What `read_header` found, by name. If given, even empty, no file is opened.
    """
    zone = clock.parse_zone(timezone) if timezone else None
    texts = clock.without_false_milliseconds({name: p.as_posix() for name, p in paths.items()})
    starts = {name: clock.start_time(text, time_pattern) for name, text in texts.items()}
    recorders = name_recorders(texts, starts, time_pattern)
    named = [Recording(name, path, starts[name], recorders[name]) for name, path in paths.items()]
    recordings = _with_headers(named, _read_headers(named) if headers is None else headers, zone)
    return with_zone(recordings, zone) if zone else recordings


def with_zone(recordings: Sequence[Recording], zone: tzinfo) -> list[Recording]:
    """Give `zone` to the recordings that state none.

    A recorder whose names show that its clock ran on through a change of daylight saving keeps the
    offset from UTC with which it began.
    """
    starts = defaultdict(list)
    for recording in recordings:
        if recording.start and not recording.start.tzinfo:
            starts[recording.recorder].append(recording.start)
    offsets = {recorder: clock.unchanged_offsets(times, zone) for recorder, times in starts.items()}

    def placed(recording: Recording) -> Recording:
        start = recording.start
        if start is None or start.tzinfo:
            return recording
        offset = offsets[recording.recorder].get(start)
        result = recording.in_zone(offset or zone)
        if offset and offset.utcoffset(None) != zone.utcoffset(start.replace(fold=1)):
            warning = (
                f"read as {offset}, as the recorder's clock ran on through a change of daylight "
                f"saving in {zone}; if it was set otherwise, give its offset as the time zone"
            )
        elif result is recording:
            warning = (
                f"no time zone, as daylight saving repeats that hour in {zone}; give the offset of "
                "the recorder's clock as the time zone, such as -05:00"
            )
        elif offset is None and start in offsets[recording.recorder]:
            warning = (
                f"read as if the recorder's clock followed a change of daylight saving in {zone}; "
                "if it ran on, as most do, give its offset as the time zone, such as -05:00"
            )
        else:
            return result
        return replace(result, clock_warning=result.clock_warning or warning)

    return [placed(recording) for recording in recordings]


def clock_warnings(recordings: Iterable[Recording]) -> Iterator[str]:
    """Yield one sentence for each kind of doubt that `describe_recordings` had about the times."""
    names = defaultdict(list)
    for recording in recordings:
        if recording.clock_warning:
            names[recording.clock_warning].append(recording.name)
    for warning, (first, *others) in names.items():
        more = f" and {len(others):,} more file(s)" if others else ""
        yield f"{first}{more}: {warning}."


def _read_headers(recordings: Sequence[Recording]) -> dict[str, Header]:
    """Open each recorder's first and last file, and the rest only if a header may have a clock."""

    def read(recording: Recording) -> tuple[str, Header]:
        header: Header = {}
        with (
            storage.skipping_faults() if _needs_header(recording) else suppress(InputError),
            storage.open_bytes(recording.path) as file,
        ):
            header = read_header(file, recording.name)
        return recording.name, header

    def read_all(chosen: Iterable[Recording]) -> dict[str, Header]:
        return dict(storage.read_ahead(read, chosen, lambda recording: recording.path))

    firsts = {recording.recorder: recording for recording in reversed(recordings)}
    lasts = {recording.recorder: recording for recording in recordings}
    ends = dict.fromkeys([*firsts.values(), *lasts.values()])
    headers = read_all(ends)
    with_clocks = {recording.recorder for recording in ends if headers[recording.name]}
    return headers | read_all(
        recording
        for recording in recordings
        if recording.name not in headers
        and (recording.recorder in with_clocks or _needs_header(recording))
    )


def _needs_header(recording: Recording) -> bool:
    return ".x." in recording.name.lower() or bool(TRIGGERED_NAME.search(recording.name))


def _with_headers(
    recordings: Sequence[Recording], headers: Mapping[str, Header], zone: tzinfo | None
) -> list[Recording]:
    # Programs that cut a file into pieces copy its header into each.
    pieces = defaultdict(set)
    for recording in recordings:
        stated = headers.get(recording.name, {}).get("start")
        if stated:
            pieces[recording.recorder, stated].add(recording.start or recording.path.stem)

    def timed(recording: Recording, header: Header) -> Recording:
        start, warning = recording.start, ""
        stated = header.get("start")
        if stated:
            is_piece = len(pieces[recording.recorder, stated]) > 1
            start, warning = _start(start, datetime.fromisoformat(stated), header, is_piece, zone)
        elif "start" in header:
            start = None
        restarts = tuple(
            (position_s, start + timedelta(seconds=elapsed_s))
            for position_s, elapsed_s in header.get("restarts", ())
            if start
        )
        warning = header.get("warning", warning)
        return replace(recording, start=start, restarts=restarts, clock_warning=warning)

    return [
        timed(recording, headers[recording.name]) if headers.get(recording.name) else recording
        for recording in recordings
    ]


def _start(
    named: datetime | None, stated: datetime, header: Header, is_piece: bool, zone: tzinfo | None
) -> tuple[datetime | None, str]:
    """Choose between the time in a file's name and that in its header. Also return any warning."""
    source = f"the {header['source']} header"
    if header["source"] == HARP:
        return stated.replace(tzinfo=named.tzinfo if named else None), ""
    if named is None and is_piece:
        return None, f"no clock time, as {source} is that of another file; put the time in the name"
    warning = ""
    if zone and stated.tzinfo and stated.astimezone(zone).utcoffset() != stated.utcoffset():
        warning = f"{source} states {stated.tzinfo}, which is used, and not --timezone={zone}"
    if named is None:
        return stated, warning
    start = named.replace(tzinfo=named.tzinfo or stated.tzinfo)
    apart_s = abs((start - stated.replace(tzinfo=stated.tzinfo or start.tzinfo)).total_seconds())
    if apart_s <= _AGREEMENT_S:
        return start, "" if named.tzinfo else warning
    is_other_zone = apart_s <= _MAX_ZONES_APART_S and apart_s % _ZONE_STEP_S == 0
    if is_other_zone and stated.tzinfo and not named.tzinfo and not is_piece:
        other_zone = f"the name seems to be in another zone than {source}, whose time is used"
        return stated, warning or other_zone
    return start, f"the name and {source} state different times, and the name's is used"
