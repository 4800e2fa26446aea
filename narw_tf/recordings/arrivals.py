"""Noticing files as they arrive: where to look, when one is whole, and when a recorder is late."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

from narw_tf.audio.headers import OK
from narw_tf.recordings import storage, urls
from narw_tf.recordings.reading import probe

log = logging.getLogger(__name__)

_CLOCK_STEP_S = 2.1  # FAT's. A folder can change twice within it, and keep its time.
_REMEMBERED_PAUSES = 200
_MIN_QUIET_S = 15.0
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"))


class _Listing(NamedTuple):
    modified_ns: int | None
    names: frozenset[str]
    doubtful_until: float


class Folders:
    """The folders on disks under some roots. One is listed again only when its time changes."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._listings = {
            root: _Listing(None, frozenset(), 0) for root in roots if not storage.is_remote(root)
        }

    def changes(self) -> Iterator[Path]:
        """Yield the audio files that have come or gone since the last call. The first has all."""
        waiting = deque(self._listings)
        while waiting:
            earlier = self._listings[folder := waiting.popleft()]
            try:
                modified_ns, now = folder.stat().st_mtime_ns, time.monotonic()
                is_same = modified_ns == earlier.modified_ns
                if is_same and (not earlier.doubtful_until or now < earlier.doubtful_until):
                    continue
                names = frozenset(os.listdir(folder))
            except OSError:  # No folder, or none just now. A whole listing says what is gone.
                continue
            self._listings[folder] = _Listing(
                modified_ns, names, 0 if is_same else now + _CLOCK_STEP_S
            )
            for name in names ^ earlier.names:
                if storage.is_hidden(name):
                    continue
                if (path := folder / name) in self._listings and name not in names:
                    yield from (path / each for each in self._listings[path].names)
                elif not path.is_dir():
                    yield path
                elif path.resolve() not in {each.resolve() for each in path.parents}:
                    self._listings[path] = _Listing(None, frozenset(), 0)
                    waiting.append(path)


def files_after(url: Path) -> list[Path]:
    """List a recorder's newest file in a bucket, and what may have come since."""
    return cast(list[Path], [each for each in urls.next_to(cast(urls.Url, url)) if each.listed])


def is_whole(path: Path) -> bool:
    """Whether a file holds audio, and as much as its header says."""
    with storage.skipping_faults():
        info = probe(path)
        return info.status == OK and info.frames > 0
    return False


@dataclass
class Habit:
    """How often one recorder's files arrive. Times are in seconds since 1970.

    Attributes:
        step_s: The time between its files by their names, which stands in until some have arrived.
    """

    last_s: float
    step_s: float = 0
    is_quiet: bool = False
    _pauses_s: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_PAUSES))

    @property
    def usual_s(self) -> float:
        """The longest pause that has recurred: files may come in bursts, and one outage is none."""
        return sorted(self._pauses_s)[-2] if len(self._pauses_s) > 2 else self.step_s

    def note_arrival(self, recorder: str, now_s: float) -> None:
        if now_s > self.last_s:
            self._pauses_s.append(now_s - self.last_s)
        if self.is_quiet:
            log.info("%s delivers again.", recorder)
        self.last_s, self.is_quiet = now_s, False

    def warn_if_quiet(self, recorder: str, now_s: float) -> None:
        silence_s = now_s - self.last_s
        if self.is_quiet or silence_s < _MIN_QUIET_S or not 0 < 2 * self.usual_s < silence_s:
            return
        self.is_quiet = True
        log.warning(
            "Warning: the recorder %s has gone quiet: no file for %s, and its habit is one in %s.",
            *(recorder, _duration(silence_s), _duration(self.usual_s)),
        )


def _duration(seconds: float) -> str:
    size, unit = next(each for each in _UNITS if seconds >= 2 * each[0] or each[1] == "s")
    return f"{seconds / size:,.0f} {unit}"
