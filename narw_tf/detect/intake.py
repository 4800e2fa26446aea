"""Which files a watch has to scan: noticing them, and waiting until they have been written."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from narw_tf.recordings import storage
from narw_tf.recordings.archive import Archive
from narw_tf.recordings.arrivals import Folders, Habit, files_after, is_whole
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.storage import Stat
from narw_tf.scan.folder import ScanFolder

BUCKET_POLL_S = 2.0
# How long a file must stay the same: if it is whole; if not, and a later one is there; and else.
STEADY_S, OVERTAKEN_S, ABANDONED_S = 0.5, 30.0, 300.0

_REFETCH_S = 60.0
_BATCH_FILES = 100


@dataclass
class _Waiting:
    """A file that has not been scanned in this state. `since` is a time of `time.monotonic`."""

    stat: Stat
    since: float
    is_whole: bool | None = None


class Intake:
    """The files of a watch. Each is first `waiting`, and then in the `archive`.

    Attributes:
        changed: The recordings that have come, changed or gone since their rows were written.
        new: The names among those that have no rows.
        rescans: How often a file of the archive has been taken in again.
        habits: By recorder.
    """

    def __init__(self, folder: ScanFolder) -> None:
        self._folder, self._selection = folder, folder.selection
        self._folders, self._bucket_due = Folders(folder.selection.roots), 0.0
        self.archive, self.rescans = Archive(), 0
        self.waiting: dict[Path, _Waiting] = {}
        self.changed: dict[str, Recording] = {}
        self.new: set[str] = set()
        self.habits: dict[str, Habit] = {}

    def settled(self, files: Iterable[Path]) -> dict[Path, Stat]:
        """Return the files that have been scanned or are old. The others may grow, and wait."""
        scanned, stats = self._folder.detectors[0].store.versions(), {}
        for path in files:
            stat = storage.stat(path)
            if scanned.get(path) == stat.version or time.time() - stat.modified_s > ABANDONED_S:
                stats[path] = stat
            else:
                self.notice(path)
        return stats

    def reset(self, stats: Mapping[Path, Stat], removed: Collection[Path]) -> list[Recording]:
        """Describe all files anew, and make them the archive."""
        recordings = self._folder.describe(stats, removed)
        self.archive, self.changed, self.new = Archive(), {}, set()
        for recording in recordings:
            self.archive.put(recording, stats[recording.path])
        self.habits = {
            name: Habit(stats[last.path].modified_s or time.time(), self.archive.step_s(name))
            for name, last in self.archive.newest().items()
        }
        return recordings

    def look(self) -> None:
        """Look where files are likely to come or grow."""
        newest = [each.path for each in self.archive.newest().values()]
        for path in dict.fromkeys([*self._folders.changes(), *self.waiting, *newest]):
            if not storage.is_remote(path):
                self.notice(path)
        if time.monotonic() >= self._bucket_due:
            self._bucket_due = time.monotonic() + BUCKET_POLL_S
            for url in {u for last in filter(storage.is_remote, newest) for u in files_after(last)}:
                self.notice(url)

    def survey(self) -> Callable[[], Callable[[], None]]:
        """Return the work of listing everything, for another thread, to find what `look` misses.

        That work returns the last step, which is for this thread.
        """
        recordings, stats = dict(self.archive.recordings), dict(self.archive.stats)

        def work() -> Callable[[], None]:
            found = (storage.find_audio(root, may_be_empty=True) for root in self._selection.roots)
            listed = {path: storage.stat(path).version for some in found for path in some.values()}
            known = {p: stats[p].version for p, each in recordings.items() if not each.kept_clips}
            changed = self._selection.in_span(p for p in listed if listed[p] != known.get(p))

            def take_note() -> None:
                for path in changed:
                    self.notice(path)
                for path in known.keys() - listed.keys():
                    (self._forget if storage.is_remote(path) else self.notice)(path)

            return take_note

        return work

    def notice(self, path: Path) -> None:
        """Take note of a file that may be new, changed or gone."""
        root = next((r for r in self._selection.roots if path.is_relative_to(r)), None)
        if not (root and storage.is_audio(path) and self._selection.in_span([path])):
            return
        if any(map(storage.is_hidden, path.parts[len(root.parts) :])):
            return
        if not (storage.is_remote(path) or os.path.lexists(path)):
            self._forget(path)
            return
        stat, known = storage.stat(path), self.archive.recordings.get(path)
        if (waiting := self.waiting.get(path)) and waiting.stat.version == stat.version:
            return
        if known and self.archive.stats[path].version == stat.version:
            self.waiting.pop(path, None)
            if known.kept_clips:  # It is back, as after a lost mount.
                self.archive.put(replace(known, kept_clips=None), stat)
        else:
            self.waiting[path] = _Waiting(stat, time.monotonic())

    def fetch_later(self, path: Path) -> None:
        self.waiting[path] = _Waiting(self.archive.stats[path], time.monotonic() + _REFETCH_S)

    def ready(self) -> dict[Path, Stat]:
        """Return some files that are whole, or that nobody seems to write to any more."""
        paths = filter(self._is_ready, sorted(self.waiting, key=str))
        return {path: self.waiting[path].stat for path in islice(paths, _BATCH_FILES)}

    def take_in(self, stats: Mapping[Path, Stat]) -> bool:
        """Move files into the archive. Return False if that would change other files' names."""
        archive, described, now_s = self.archive, self._described(stats), time.time()
        if any(
            archive.paths_by_name.get(each.name, each.path) != each.path
            or (known := archive.recordings.get(each.path, each)).name != each.name
            or known.recorder != each.recorder
            for each in described
        ):
            return False
        for recording in (each for each in described if each.path in stats):
            del self.waiting[recording.path]
            if recording.path in archive.recordings:
                self.rescans += 1
            elif recording.name not in self.changed:
                self.new.add(recording.name)
            archive.put(recording, stats[recording.path])
            self.changed[recording.name] = recording
            habit = self.habits.setdefault(recording.recorder, Habit(now_s))
            habit.note_arrival(recording.recorder, now_s)
            habit.step_s = archive.step_s(recording.recorder)
        return True

    def _forget(self, path: Path) -> None:
        self.waiting.pop(path, None)
        if not (known := self.archive.recordings.get(path)) or known.kept_clips:
            return
        stat = self.archive.stats[path]
        if self._folder.keeps_removed and self._folder.was_read(path, stat.version):
            self.archive.put(self._folder.as_removed(known), stat)
        else:
            self.archive.drop(path)
            self.changed[known.name] = known

    def _is_ready(self, path: Path) -> bool:
        waiting = self.waiting[path]
        steady_s = time.monotonic() - waiting.since
        if steady_s < (0 if storage.is_remote(path) else STEADY_S):
            return False
        if waiting.is_whole is None:
            try:
                waiting.is_whole = is_whole(path)
            except storage.FetchError:
                storage.require_server(path)
                waiting.is_whole = True  # Its scan will say that it was not fetched.
        if waiting.is_whole or steady_s > ABANDONED_S:
            return True
        return steady_s > OVERTAKEN_S and self._is_overtaken(path)

    def _is_overtaken(self, path: Path) -> bool:
        (own,) = (each for each in self._described([path]) if each.path == path)
        last = self.archive.newest().get(own.recorder)
        return bool(own.start and last and last.name > own.name)

    def _described(self, paths: Collection[Path]) -> list[Recording]:
        """Describe files together with one of each recorder, as that tells recorders apart."""
        others = [each for each in self.archive.newest().values() if each.path not in paths]
        known_times = {each.path: each.header_times for each in others}
        return self._selection.describe([*paths, *known_times], known_times)
