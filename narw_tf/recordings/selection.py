"""Which recordings a scan is asked for: those under some paths, within a span of dates."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from narw_tf.errors import InputError
from narw_tf.recordings import clock, storage
from narw_tf.recordings.recording import HeaderTimes, Recording, describe_recordings, name_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """Absolute paths or URLs, how to read the times in names, and the span in which files begin."""

    roots: Sequence[Path]
    timezone: str | None = None
    time_pattern: str | None = None
    span: clock.DateSpan | None = None

    def __post_init__(self) -> None:
        # A mistake in either shows now, and not with the first file that arrives.
        clock.start_time("", self.time_pattern)
        if self.timezone:
            clock.parse_zone(self.timezone)

    def files(self, *, may_be_empty: bool = False, may_be_missing: bool = False) -> list[Path]:
        """List each file once. None is opened.

        Raises:
            InputError: If there is none, or a root does not exist, unless that may be.
        """
        found: dict[Path, None] = {}
        for root in self.roots:
            # A bucket has no empty folders.
            place = root.parents[-3] if storage.is_remote(root) and root.parents[2:] else root
            is_lenient = may_be_missing or (may_be_empty and place.exists())
            found |= dict.fromkeys(storage.find_audio(root, may_be_empty=is_lenient).values())
        if self.span is None:
            return list(found)
        starts = {path: self._start(path) for path in found}
        undated = [path.name for path, start in starts.items() if not start]
        remedy = "--time_pattern says where a name has its time"
        if not (chosen := self.in_span(found)) and not may_be_empty:
            dates = [start.date() for start in starts.values() if start]
            remedy = f"the names run from {min(dates)} to {max(dates)}" if dates else remedy
            raise InputError(f"no recording begins between --start and --end; {remedy}")
        if undated:
            log.warning(
                "Warning: --start and --end leave out %s file(s) without a time, such as %s; %s.",
                *(f"{len(undated):,}", undated[0], remedy),
            )
        return chosen

    def in_span(self, files: Iterable[Path]) -> list[Path]:
        if (span := self.span) is None:
            return list(files)
        zone = clock.parse_zone(self.timezone) if self.timezone else None
        return [path for path in files if (start := self._start(path)) and span.holds(start, zone)]

    def covers(self, path: Path) -> bool:
        """Whether a file would be listed if it were there."""
        return any(path.parts[: len(root.parts)] == root.parts for root in self.roots)

    def describe(
        self, files: Iterable[Path], known_times: Mapping[Path, HeaderTimes] | None = None
    ) -> list[Recording]:
        named = name_files(self.roots, files)
        return describe_recordings(named, self.timezone, self.time_pattern, known_times=known_times)

    def _start(self, path: Path) -> datetime | None:
        return clock.start_time(path.as_posix(), self.time_pattern)
