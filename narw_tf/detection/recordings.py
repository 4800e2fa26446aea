"""The files of a scan: their names, their clock times, and which ones follow each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from pathlib import Path
from typing import cast

from narw_tf.audio.decoder import AudioInfo
from narw_tf.detection.config import ScanConfig
from narw_tf.recordings import clock
from narw_tf.recordings.storage import find_recordings

_JOIN_TOLERANCE_S = 0.999  # Names round the time to a second, so an apparent gap stays below one.


@dataclass(frozen=True, slots=True)
class Recording:
    """One input file.

    Attributes:
        name: Its `filename` in the tables.
        path: Absolute.
        start: Naive where the zone is unknown, and None where the name gives no time.
        series: What it shares with the other files of its recorder, if it has a `start`.
    """

    name: str
    path: Path
    size_bytes: int
    modified_ns: int
    start: datetime | None
    series: str | None

    @property
    def version(self) -> str:
        """Changes when the file does."""
        return f"{self.size_bytes}:{self.modified_ns}"

    def clock_time(self, offset_s: float) -> str:
        """In ISO 8601, or empty."""
        if self.start is None:
            return ""
        moment = _steady(self.start) + timedelta(milliseconds=round(offset_s * 1000))
        local = moment.astimezone(self.start.tzinfo) if self.start.tzinfo else moment
        return local.isoformat(timespec="milliseconds")


def given_paths(config: ScanConfig) -> list[Path]:
    """Absolute. A link to a file keeps its own name, which may be what holds the time."""
    paths = [Path(path).expanduser() for path in cast(tuple[str, ...], config.paths)]
    return [
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in paths
    ]


def list_recordings(config: ScanConfig) -> list[Recording]:
    """Every audio file under the paths, once, in the order of their names.

    A name is relative to the folder given. If two would be the same, all are relative to the
    folder that holds every path.
    """
    zone = clock.parse_zone(config.timezone) if config.timezone else None
    names: dict[Path, str] = {}
    roots = given_paths(config)
    for root in sorted(roots):
        for name, path in find_recordings(root).items():
            names.setdefault(path, name)
    if len(set(names.values())) < len(names):
        levels = zip(*(root.parts for root in roots), strict=False)
        shared_parts = len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))
        names = {path: Path(*path.parts[shared_parts:]).as_posix() for path in names}
    recordings = []
    for path, name in names.items():
        start = clock.start_time(path.as_posix(), config.time_pattern)
        series = clock.without_time(path.as_posix(), start, config.time_pattern) if start else None
        if start and zone:
            start = clock.in_zone(start, zone) or start
        recordings.append(Recording(name, path, *_size_and_time(path), start, series))
    return sorted(recordings, key=lambda recording: recording.name)


def contiguous_pairs(
    recordings: Sequence[Recording], infos: Mapping[str, AudioInfo]
) -> Iterator[tuple[Recording, Recording]]:
    """The files of one recorder, among those named in `infos`, that end as the next begins."""
    by_recorder: dict[object, list[tuple[datetime, str, Recording]]] = defaultdict(list)
    for each in recordings:
        if each.start and (info := infos.get(each.name)):
            recorder = (each.series, each.start.tzinfo is None, info.rate_hz, info.channels)
            by_recorder[recorder].append((_steady(each.start), each.name, each))
    for files in by_recorder.values():
        for (start, name, earlier), (next_start, _, later) in pairwise(sorted(files)):
            gap_s = (next_start - start).total_seconds() - infos[name].duration_s
            if abs(gap_s) <= _JOIN_TOLERANCE_S and next_start > start:
                yield earlier, later


def _steady(moment: datetime) -> datetime:
    # Within one zone, Python's arithmetic ignores daylight saving.
    return moment.astimezone(UTC) if moment.tzinfo else moment


def _size_and_time(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:  # Such as a broken link. Reading it will say why.
        return 0, 0
    return status.st_size, status.st_mtime_ns
