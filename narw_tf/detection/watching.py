"""`detect --watch`: scanning files as they arrive, until a signal ends it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from narw_tf.audio.headers import OK
from narw_tf.detection.delivery import Outbox
from narw_tf.detection.folder import ScanFolder
from narw_tf.detection.growing import Row, cell_of
from narw_tf.detection.live_tables import LiveTables
from narw_tf.detection.scanning import Scan, counted
from narw_tf.detection.scores import NOT_FETCHED, Grid
from narw_tf.errors import InputError
from narw_tf.models.windows import context_windows
from narw_tf.outputs import Result
from narw_tf.recordings import storage
from narw_tf.recordings.archive import Archive
from narw_tf.recordings.arrivals import Folders, Habit, files_after, is_whole
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.selection import Selection
from narw_tf.recordings.storage import FetchError, Stat

log = logging.getLogger(__name__)

POLL_S, BUCKET_POLL_S = 0.2, 2.0
# How long a file must stay the same: if it is whole; if not, and a later one is there; and else.
STEADY_S, OVERTAKEN_S, ABANDONED_S = 0.5, 30.0, 300.0
RETRY_S = 10.0

_BACKGROUND_SHARE = 0.05  # Of the time, for each task that grows with the archive.
_MIN_REFRESH_PAUSE_S, _MIN_SURVEY_PAUSE_S = 2.0, 10.0
_BATCH_FILES = 100


def watch(
    folder: ScanFolder, files: Sequence[Path], removed: Mapping[Path, Stat], outbox: Outbox | None
) -> Result:
    """Scan the files, and those that follow until Ctrl+C or SIGTERM. Then complete every output."""
    with _Signals() as signals, ThreadPoolExecutor(2, "watch") as pool:
        live = Watch(folder, outbox, pool, signals.interruptible)
        with suppress(KeyboardInterrupt):
            live.begin(files, removed)
            log.info("Watching %s. Ctrl+C stops.", ", ".join(map(str, folder.selection.roots)))
            while not signals.have_come:
                live.step()
                time.sleep(POLL_S)
        log.info("Completing the outputs.")
        return live.end()


@dataclass
class _Waiting:
    """A file that has not been scanned in this state. Times are those of `time.monotonic`."""

    path: Path
    stat: Stat
    since: float
    is_whole: bool | None = None


@dataclass
class _Chore:
    """Work on another thread, with pauses that hold it to a share of the time."""

    min_pause_s: float
    due: float = 0
    future: Future[Any] | None = None

    def is_due(self) -> bool:
        return not self.future and time.monotonic() >= self.due

    def start(self, pool: ThreadPoolExecutor, work: Callable[[], Any]) -> None:
        def timed() -> Any:
            began = time.monotonic()
            try:
                return work()
            finally:
                self.rest(time.monotonic() - began)

        self.future = pool.submit(timed)

    def rest(self, worked_s: float) -> None:
        self.due = time.monotonic() + max(worked_s / _BACKGROUND_SHARE, self.min_pause_s)

    def take(self) -> Future[Any] | None:
        """Return the work once, when it has ended."""
        if not (future := self.future) or not future.done():
            return None
        self.future = None
        return future


class Watch:
    """The state of a watch. All of it is rebuilt from the stores at the start."""

    def __init__(
        self,
        folder: ScanFolder,
        outbox: Outbox | None,
        pool: ThreadPoolExecutor,
        interruptible: Callable[[], Any] = suppress,
    ) -> None:
        self._folder, self._outbox, self._pool = folder, outbox, pool
        self._interruptible, self._selection = interruptible, folder.selection
        self._archive, self._folders = Archive(), Folders(folder.selection.roots)
        self._waiting: dict[Path, _Waiting] = {}
        self._changed: dict[str, Recording] = {}  # Since their rows were written, by name.
        self._new: set[str] = set()  # The names among those that have no rows.
        self._habits: dict[str, Habit] = {}
        self._refresh, self._survey = _Chore(_MIN_REFRESH_PAUSE_S), _Chore(_MIN_SURVEY_PAUSE_S)
        self._is_refresh_void, self._has_begun = False, False
        self._bucket_due, self._retry_due, self._problem = 0.0, 0.0, ""
        grids = [Grid.of(model) for model in folder.models]
        # How far a file's audio can bear on the detections of another.
        self._reach_s = max(
            (context_windows(g) + 2 * g.context_windows) * g.step_samples / g.rate_hz
            + 3 * g.window_s
            for g in grids
        )
        self._edge_s = max(grid.gap_s + grid.window_s / 2 for grid in grids)

    def begin(self, files: Sequence[Path], removed: Mapping[Path, Stat]) -> None:
        """Catch up with the files that are there. Those that may still grow wait their turn."""
        scanned, stats = self._folder.detectors[0].store.versions(), dict(removed)
        for path in files:
            stat = storage.stat(path)
            if scanned.get(path) == stat.version or time.time() - stat.modified_s > ABANDONED_S:
                stats[path] = stat
            else:
                self._notice(path)
        self._rebuild(stats, removed)
        if not self._folder.remote:
            for detector in self._folder.detectors:
                detector.make_scorer()
        for path in self._folders.changes():
            if path not in stats:
                self._notice(path)
        self._survey.rest(0)

    def step(self) -> None:
        """Look for files, and scan those that are ready."""
        if time.monotonic() >= self._retry_due:
            try:
                self._take_chores()
                self._look()
                self._take_in(self._ready())
                self._publish()
                self._start_chores()
            except FetchError as error:
                self._warn(error)
                self._retry_due = time.monotonic() + RETRY_S
        for recorder, habit in self._habits.items():
            habit.warn_if_quiet(recorder, time.time())

    def end(self) -> Result:
        """Write every output as a plain scan would, of the files that have been scanned."""
        if self._refresh.future:
            self._refresh.future.exception()
        if self._has_begun:
            self._tables.drop_refresh()
        stats, stores = self._archive.stats, [each.store for each in self._folder.detectors]
        done = [
            each
            for each in self._archive.in_order()
            if each.kept_clips or all(s.coverage(each, stats[each.path].version) for s in stores)
        ]
        result = self._folder.update(self._folder.scans(done, stats, read_audio=False))
        if self._outbox:
            self._outbox.offer_table([cell_of(each.name) for each in done])
        return result

    def _rebuild(self, stats: Mapping[Path, Stat], removed: Collection[Path]) -> None:
        """Describe and scan all files, and write every output."""
        began, recordings = time.monotonic(), self._folder.describe(stats, removed)
        self._archive, self._changed, self._new = Archive(), {}, set()
        for recording in recordings:
            self._archive.put(recording, stats[recording.path])
        with self._interruptible():
            scans = self._folder.scans(recordings, stats)
        self._tables = LiveTables(self._folder, self._folder.update(scans).metrics)
        self._has_begun = True
        self._habits = {
            recorder: Habit(
                stats[last.path].modified_s or time.time(), self._archive.step_s(recorder)
            )
            for recorder, last in self._archive.newest().items()
        }
        self._retry_unfetched(scans)
        if self._outbox:
            self._outbox.offer_table([cell_of(r.name) for r in recordings], self._delay_s(scans))
        self._refresh.rest(min(time.monotonic() - began, 1))

    def _look(self) -> None:
        newest = [each.path for each in self._archive.newest().values()]
        paths = [*self._folders.changes(), *self._waiting, *newest]
        for path in dict.fromkeys(path for path in paths if not storage.is_remote(path)):
            self._notice(path)
        if (
            urls := list(filter(storage.is_remote, newest))
        ) and time.monotonic() >= self._bucket_due:
            self._bucket_due = time.monotonic() + BUCKET_POLL_S
            for url in {each for last in urls for each in files_after(last)}:
                self._notice(url)

    def _notice(self, path: Path) -> None:
        """Take note of a file that may be new, changed or gone."""
        root = next((r for r in self._selection.roots if path.is_relative_to(r)), None)
        if not (root and storage.is_audio(path) and self._selection.in_span([path])):
            return
        if any(map(storage.is_hidden, path.parts[len(root.parts) :])):
            return
        if not (storage.is_remote(path) or os.path.lexists(path)):
            self._forget(path)
            return
        stat, known = storage.stat(path), self._archive.recordings.get(path)
        if (waiting := self._waiting.get(path)) and waiting.stat.version == stat.version:
            return
        if known and self._archive.stats[path].version == stat.version:
            self._waiting.pop(path, None)
            if known.kept_clips:  # It is back, as after a lost mount.
                self._archive.put(replace(known, kept_clips=None), stat)
        else:
            self._waiting[path] = _Waiting(path, stat, time.monotonic())

    def _forget(self, path: Path) -> None:
        self._waiting.pop(path, None)
        if not (known := self._archive.recordings.get(path)) or known.kept_clips:
            return
        stat = self._archive.stats[path]
        if self._folder.keeps_removed and self._folder.was_read(path, stat.version):
            self._archive.put(self._folder.as_removed(known), stat)
        else:
            self._archive.drop(path)
            self._changed[known.name] = known

    def _ready(self) -> list[_Waiting]:
        """Return the files that are whole, or that nobody seems to write to any more."""
        ready: list[_Waiting] = []
        for each in sorted(self._waiting.values(), key=lambda each: str(each.path)):
            steady_s = time.monotonic() - each.since
            if steady_s < (0 if storage.is_remote(each.path) else STEADY_S):
                continue
            if each.is_whole is None:
                try:
                    each.is_whole = is_whole(each.path)
                except FetchError:
                    storage.require_server(each.path)
                    each.is_whole = True  # Its scan will say that it was not fetched.
            is_overtaken = steady_s > OVERTAKEN_S and self._is_overtaken(each.path)
            if each.is_whole or is_overtaken or steady_s > ABANDONED_S:
                ready.append(each)
            if len(ready) == _BATCH_FILES:
                break
        return ready

    def _is_overtaken(self, path: Path) -> bool:
        newest = self._archive.newest()
        (own,) = (each for each in self._described([path]) if each.path == path)
        last = newest.get(own.recorder)
        return bool(own.start and last and last.path != path and last.name > own.name)

    def _described(self, paths: Collection[Path]) -> list[Recording]:
        """Describe files together with one of each recorder, as that tells recorders apart."""
        others = [each for each in self._archive.newest().values() if each.path not in paths]
        known_times = {each.path: each.header_times for each in others}
        return self._selection.describe([*paths, *known_times], known_times)

    def _take_in(self, ready: Sequence[_Waiting]) -> None:
        if not ready:
            return
        stats, archive = {each.path: each.stat for each in ready}, self._archive
        described, now_s = self._described(stats), time.time()
        if any(
            archive.paths_by_name.get(each.name, each.path) != each.path
            or (known := archive.recordings.get(each.path, each)).name != each.name
            or known.recorder != each.recorder
            for each in described
        ):  # A namesake has come, so that other files' names or recorders change.
            if self._refresh.future:
                return
            removed = [p for p, r in archive.recordings.items() if r.kept_clips and p not in stats]
            self._rebuild(archive.stats | stats, removed)
            return
        for recording in (each for each in described if each.path in stats):
            del self._waiting[recording.path]
            if recording.path in archive.recordings:
                self._is_refresh_void = True  # The store will no longer hold what it describes.
            elif recording.name not in self._changed:
                self._new.add(recording.name)
            archive.put(recording, stats[recording.path])
            self._changed[recording.name] = recording
            habit = self._habits.setdefault(recording.recorder, Habit(now_s))
            habit.note_arrival(recording.recorder, now_s)
            habit.step_s = archive.step_s(recording.recorder)

    def _publish(self) -> None:
        """Scan the files that have changed, and write their rows and their neighbours'."""
        if not self._changed:
            return
        archive = self._archive
        touched = archive.around(self._changed.values(), self._reach_s)
        context = archive.around((archive.recordings[path] for path in touched), self._reach_s)
        recordings = sorted((archive.recordings[path] for path in context), key=lambda r: r.name)
        with self._interruptible():
            scans = self._folder.scans(recordings, archive.stats, report_progress=False)
        if spoilt := [each for each in self._changed.values() if self._is_spoilt(each, scans)]:
            for each in spoilt:
                archive.drop(each.path)
                self._notice(each.path)
            return
        names = {*self._changed, *(archive.recordings[path].name for path in touched)}
        found = self._tables.put(scans, names, self._new)
        if self._outbox:
            rows = [row for some in found.values() for row in some]
            self._outbox.offer(rows, found, self._delay_s(scans))
        for name in sorted(self._changed.keys() & scans[0].coverage.keys()):
            coverage = scans[0].coverage[name]
            if coverage.info and coverage.info.status == OK:
                log.info("%s: %s.", name, counted(len(found[cell_of(name)]), "detection"))
            else:
                log.warning("Warning: %s is faulty or was not fetched; see effort.csv.", name)
        self._retry_unfetched(scans)
        self._changed, self._new, self._problem = {}, set(), ""

    def _is_spoilt(self, recording: Recording, scans: Sequence[Scan]) -> bool:
        """Whether a file was written to during its scan, or was deleted before it."""
        path = recording.path
        if path not in self._archive.stats or storage.is_remote(path):
            return False
        if not os.path.lexists(path):
            return not any(scan.coverage[recording.name].info for scan in scans)
        return storage.stat(path).version != self._archive.stats[path].version

    def _retry_unfetched(self, scans: Sequence[Scan]) -> None:
        for each in scans[0].recordings:
            if any(scan.coverage[each.name].failure == NOT_FETCHED for scan in scans):
                due = time.monotonic() + 6 * RETRY_S
                self._waiting[each.path] = _Waiting(each.path, self._archive.stats[each.path], due)

    def _delay_s(self, scans: Sequence[Scan]) -> Callable[[Row], float]:
        """Hold back a detection at a file's open end, as the next file may yet move it."""
        scan, newest = max(scans, key=lambda each: len(each.infos)), self._archive.newest()
        files = {cell_of(r.name): r for r in scan.recordings if r.name in scan.infos}

        def delay_s(row: Row) -> float:
            if not (file := files.get(row["filename"])):
                return 0
            duration_s, is_newest = scan.infos[file.name].duration_s, newest[file.recorder] == file
            is_at_end = (
                float(row["end"]) > duration_s - self._edge_s and file.name not in scan.following
            )
            is_at_start = float(row["start"]) < self._edge_s and file.name not in scan.previous
            if file.start and (
                (is_at_end and is_newest) or ((is_at_end or is_at_start) and self._waiting)
            ):
                return 1.5 * (self._habits[file.recorder].usual_s or duration_s) + 5
            return 0

        return delay_s

    def _start_chores(self) -> None:
        archive = self._archive
        if self._tables.is_behind and not self._changed and self._refresh.is_due():
            recordings, stats = list(archive.recordings.values()), dict(archive.stats)

            def scans() -> list[Scan]:
                recordings.sort(key=lambda each: each.name)
                return self._folder.scans(recordings, stats, read_audio=False)

            self._is_refresh_void = False
            self._refresh.start(self._pool, self._tables.begin_refresh(scans))
        if self._survey.is_due():
            survey = partial(
                _survey, self._selection, dict(archive.recordings), dict(archive.stats)
            )
            self._survey.start(self._pool, survey)

    def _take_chores(self) -> None:
        if refresh := self._refresh.take():
            if self._is_refresh_void or isinstance(refresh.exception(), FetchError):
                self._tables.drop_refresh()
            else:
                refresh.result()()
        if survey := self._survey.take():
            try:
                changed, gone = survey.result()
            except InputError as error:
                self._warn(error)
                return
            for path in changed:
                self._notice(path)
            for path in gone:
                self._forget(path) if storage.is_remote(path) else self._notice(path)

    def _warn(self, error: InputError) -> None:
        if str(error) != self._problem:
            log.warning("Warning: %s. The watch keeps trying.", str(error).rpartition("; ")[0])
        self._problem = str(error)


def _survey(
    selection: Selection, recordings: Mapping[Path, Recording], stats: Mapping[Path, Stat]
) -> tuple[list[Path], list[Path]]:
    """List everything, to find what a quick look misses. Returns the changed files and the gone."""
    found = (storage.find_audio(root, may_be_empty=True) for root in selection.roots)
    listed = {path: storage.stat(path) for some in found for path in some.values()}
    present = {path for path, each in recordings.items() if not each.kept_clips}
    changed = [p for p, s in listed.items() if p not in present or stats[p].version != s.version]
    return selection.in_span(changed), list(present - listed.keys())


class _Signals:
    """Turns Ctrl+C and SIGTERM into a request to stop. A second one ends the process at once."""

    def __init__(self) -> None:
        self.have_come, self._may_raise = False, False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> "_Signals":
        if threading.current_thread() is threading.main_thread():
            self._earlier = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let the request raise KeyboardInterrupt, in work that is long and safe to break off."""
        self._may_raise = True
        try:
            if self.have_come:
                raise KeyboardInterrupt
            yield
        finally:
            self._may_raise = False

    def _note(self, number: int, frame: object) -> None:
        self.have_come = True
        for each in self._earlier:
            signal.signal(each, signal.SIG_DFL)
        if self._may_raise:
            raise KeyboardInterrupt
