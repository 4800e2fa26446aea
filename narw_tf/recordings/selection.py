"""Which recordings a scan is asked for: those under some paths, within a span of dates."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from narw_tf.errors import InputError
from narw_tf.recordings import clock, storage
from narw_tf.recordings.reading import probe

log = logging.getLogger(__name__)


class Listing(NamedTuple):
    """The audio files under some paths, whatever their dates, and warnings about other files."""

    files: list[Path]
    warnings: list[str]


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

    def listing(self, *, may_be_empty: bool = False, may_be_missing: bool = False) -> Listing:
        """List each file once. None is opened.

        Raises:
            InputError: If there is none, or a root does not exist, unless that may be.
        """
        found: dict[Path, None] = {}
        everything = []
        for root in self.roots:
            files = storage.list_files(root)
            is_lenient = may_be_missing or (may_be_empty and bool(files or storage.may_fill(root)))
            audio = storage.find_audio(root, may_be_empty=is_lenient, files=files)
            found |= dict.fromkeys(audio.values())
            everything += files
        return Listing(list(found), list(storage.passed_over_warnings(everything)))

    def require_span(self, files: Sequence[Path], *, may_be_empty: bool = False) -> None:
        """Refuse a span that holds none of the files, and warn of those that have no time."""
        if self.span is None:
            return
        starts = {path: self._start(path) for path in files}
        undated = [path.name for path, start in starts.items() if not start]
        remedy = "--time_pattern says where a name has its time"
        if not self.in_span(files) and not may_be_empty:
            dates = [start.date() for start in starts.values() if start]
            remedy = f"the names run from {min(dates)} to {max(dates)}" if dates else remedy
            raise InputError(f"no recording begins between --start and --end; {remedy}")
        if undated:
            log.warning(
                "Warning: --start and --end leave out %s file(s) without a time, such as %s; %s.",
                *(f"{len(undated):,}", undated[0], remedy),
            )

    def in_span(self, files: Iterable[Path]) -> list[Path]:
        span = self.span
        if span is None:
            return list(files)
        zone = clock.parse_zone(self.timezone) if self.timezone else None
        starts = ((path, self._start(path)) for path in files)
        return [path for path, start in starts if start and span.holds(start, zone)]

    def _start(self, path: Path) -> datetime | None:
        return clock.start_time(path.as_posix(), self.time_pattern)


def require_channels(files: Iterable[Path], channels: Sequence[int] | None) -> None:
    """Refuse a channel that no file has. Usually the first file settles it."""
    if not channels:
        return
    most = 0
    for path in files:
        with storage.skipping_faults():
            most = max(most, probe(path).channels)
        if most >= channels[-1]:
            return
    if most:
        raise InputError(
            f"--channels asks for channel {channels[-1]}, but no file has more than {most}; "
            "choose among those"
        )
