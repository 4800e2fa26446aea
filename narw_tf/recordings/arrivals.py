"""Noticing files as they arrive: where to look, when one is whole, and when a recorder is late."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from narw_tf.audio.headers import OK
from narw_tf.recordings import storage
from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import Recording, steady
from narw_tf.recordings.selection import Selection
from narw_tf.recordings.storage import Stat

log = logging.getLogger(__name__)

BUCKET_POLL_S = 2.0
# How long a file must stay the same: if it is whole; if not, and a later one is there; and else.
STEADY_S, OVERTAKEN_S, ABANDONED_S = 0.5, 30.0, 300.0

_CLOCK_STEP_S = 2.1  # FAT's. A folder can change twice within it, and keep its time.
_REMEMBERED_PAUSES = 200
_MIN_QUIET_S = 15.0
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"))


@dataclass
class _Waiting:
    """A file that has not been handed on in this state. `since` is a time of `time.monotonic`."""

    stat: Stat
    since: float
    is_whole: bool | None = None


class Arrivals:
    """Notices the files of a selection that come, change or go, and waits until they are written.

    Attributes:
        waiting: The files that may still be growing.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection, self._folders = selection, _Folders(selection.roots)
        self._versions: dict[Path, str] = {}  # Of the files that have been handed on.
        self._gone: set[Path] = set()
        self._bucket_due = 0.0
        self.waiting: dict[Path, _Waiting] = {}

    def begin(
        self, files: Mapping[Path, Stat | None], known: Mapping[Path, str]
    ) -> dict[Path, Stat | None]:
        """Return the files that are gone, old, or in their `known` version. The others wait."""
        settled = {}
        for path, stat in files.items():
            is_young = stat and time.time() - stat.modified_s < ABANDONED_S
            if stat and is_young and stat.version != known.get(path):
                self.waiting[path] = _Waiting(stat, time.monotonic())
            else:
                settled[path] = stat
        self._versions = {path: stat.version for path, stat in settled.items() if stat}
        self._versions |= {path: known[path] for path in self.waiting if path in known}
        return settled

    def compare(self, listed: Sequence[Path]) -> None:
        """Take note of a whole listing."""
        for path in listed:
            if storage.stat(path).version != self._versions.get(path):
                self._notice(path)
        for path in self._versions.keys() - set(listed):
            if storage.is_remote(path):
                self._gone.add(path)
            else:
                self._notice(path)

    def again_after(self, path: Path, seconds: float) -> None:
        self._versions[path] = ""
        self.waiting[path] = _Waiting(storage.stat(path), time.monotonic() + seconds)

    def ready(
        self, newest: Sequence[Path], is_overtaken: Callable[[Path], bool]
    ) -> dict[Path, Stat | None]:
        """Look where files are likely to come or grow. Return those written, and those gone.

        Args:
            newest: Each recorder's last file.
            is_overtaken: Whether a later file of its recorder is there.
        """
        for path in dict.fromkeys([*self._folders.changes(), *self.waiting, *newest]):
            if not storage.is_remote(path):
                self._notice(path)
        if time.monotonic() >= self._bucket_due:
            self._bucket_due = time.monotonic() + BUCKET_POLL_S
            for last in filter(storage.is_remote, newest):
                for url in storage.files_after(last, self._selection.roots):
                    self._notice(url)
        written = [path for path in self.waiting if self._is_written(path, is_overtaken)]
        files: dict[Path, Stat | None] = {path: self.waiting.pop(path).stat for path in written}
        self._versions |= {path: stat.version for path, stat in files.items() if stat}
        # A file that has moved should be seen to go when it is seen to come.
        moving = {path.name for path in self.waiting}
        moving |= {waiting.stat.version for waiting in self.waiting.values()}
        for path in [path for path in self._gone if not {path.name, self._versions[path]} & moving]:
            self._gone.remove(path)
            del self._versions[path]
            files[path] = None
        return files

    def _notice(self, path: Path) -> None:
        """Take note of a file that may be new, changed or gone."""
        root = next((root for root in self._selection.roots if path.is_relative_to(root)), None)
        if not (root and storage.is_audio(path)):
            return
        if any(map(storage.is_hidden, path.parts[len(root.parts) :])):
            return
        if not (storage.is_remote(path) or os.path.lexists(path)):
            self.waiting.pop(path, None)
            if path in self._versions:
                self._gone.add(path)
            return
        self._gone.discard(path)
        stat = storage.stat(path)
        if stat.version == self._versions.get(path):
            self.waiting.pop(path, None)
        elif path in self.waiting and self.waiting[path].stat.version == stat.version:
            return
        elif path in self._versions or self._selection.in_span([path]):
            self.waiting[path] = _Waiting(stat, time.monotonic())

    def _is_written(self, path: Path, is_overtaken: Callable[[Path], bool]) -> bool:
        """Whether a file is whole, or nobody seems to write to it any more."""
        waiting = self.waiting[path]
        steady_s = time.monotonic() - waiting.since
        if steady_s < (0 if storage.is_remote(path) else STEADY_S):
            return False
        if waiting.is_whole is None:
            try:
                waiting.is_whole = _is_whole(path)
            except storage.FetchError:
                storage.require_server(path)
                waiting.is_whole = True  # Its scan will say that it was not fetched.
        if waiting.is_whole or steady_s > ABANDONED_S:
            return True
        return steady_s > OVERTAKEN_S and is_overtaken(path)


class _Listing(NamedTuple):
    modified_ns: int | None
    names: frozenset[str]
    doubtful_until: float


class _Folders:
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
                    yield from (path / inner for inner in self._listings[path].names)
                elif not path.is_dir():
                    yield path
                elif path.resolve() not in {parent.resolve() for parent in path.parents}:
                    self._listings[path] = _Listing(None, frozenset(), 0)
                    waiting.append(path)


def _is_whole(path: Path) -> bool:
    """Whether a file holds audio, and as much as its header says."""
    with storage.skipping_faults():
        info = probe(path)
        return info.status == OK and info.frames > 0
    return False


@dataclass
class ArrivalRate:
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
            "Warning: the recorder %s has gone quiet: no file for %s, after one in %s.",
            *(recorder, _duration(silence_s), _duration(self.usual_s)),
        )


def usual_step_s(series: Sequence[Recording]) -> float:
    """Return the usual time between the names of a recorder's last files, or 0."""
    starts = sorted({steady(r.start).replace(tzinfo=None) for r in series[-10:] if r.start})
    steps_s = sorted((later - earlier).total_seconds() for earlier, later in pairwise(starts))
    return steps_s[len(steps_s) // 2] if steps_s else 0


def _duration(seconds: float) -> str:
    size, unit = next((s, name) for s, name in _UNITS if seconds >= 2 * s or name == "s")
    return f"{seconds / size:,.0f} {unit}"
