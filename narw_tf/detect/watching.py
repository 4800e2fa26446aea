"""`detect --watch`: scanning files as they arrive, until a signal ends it."""

import logging
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from narw_tf.audio.headers import OK
from narw_tf.detect.background import Chore, Signals
from narw_tf.detect.delivery import Outbox
from narw_tf.detect.intake import Intake
from narw_tf.detect.live_tables import LiveTables
from narw_tf.errors import InputError
from narw_tf.models.windows import context_windows
from narw_tf.outputs import Result
from narw_tf.recordings import storage
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.storage import FetchError, Stat
from narw_tf.scan.folder import ScanFolder
from narw_tf.scan.scanning import Scan, counted
from narw_tf.scan.scores import NOT_FETCHED, Grid
from narw_tf.scan.tables import Row, cell_of

log = logging.getLogger(__name__)

POLL_S, RETRY_S = 0.2, 10.0
MIN_REFRESH_PAUSE_S, MIN_SURVEY_PAUSE_S = 2.0, 10.0


def watch(
    folder: ScanFolder, files: Sequence[Path], removed: Mapping[Path, Stat], outbox: Outbox | None
) -> Result:
    """Scan the files, and those that follow until Ctrl+C or SIGTERM. Then complete every output."""
    with Signals() as signals, ThreadPoolExecutor(2, "watch") as pool:
        live = Watch(folder, outbox, pool, signals)
        with suppress(KeyboardInterrupt):
            live.begin(files, removed)
            log.info("Watching %s. Ctrl+C stops.", ", ".join(map(str, folder.selection.roots)))
            while not signals.have_come:
                live.step()
                time.sleep(POLL_S)
        log.info("Completing the outputs.")
        return live.end()


class Watch:
    """The state of a watch. All of it is rebuilt from the stores at the start."""

    def __init__(
        self, folder: ScanFolder, outbox: Outbox | None, pool: Executor, signals: Signals
    ) -> None:
        self._folder, self._outbox, self._signals = folder, outbox, signals
        self._intake, self._tables = Intake(folder), LiveTables(folder, {})
        self._refresh = Chore(pool, MIN_REFRESH_PAUSE_S)
        self._survey = Chore(pool, MIN_SURVEY_PAUSE_S)
        self._rescans_at_refresh, self._retry_due, self._problem = 0, 0.0, ""
        grids = [Grid.of(model) for model in folder.models]
        # How far a file's audio can bear on the detections of another.
        self._reach_s = max(
            (context_windows(g) + 2 * g.context_windows) * g.step_s + 3 * g.window_s for g in grids
        )
        self._edge_s = max(grid.gap_s + grid.window_s / 2 for grid in grids)

    def begin(self, files: Sequence[Path], removed: Mapping[Path, Stat]) -> None:
        """Catch up with the files that are there, and load the models."""
        self._rebuild({**removed, **self._intake.settled(files)}, removed)
        if not self._folder.remote:
            for detector in self._folder.detectors:
                detector.make_scorer()
        self._intake.look()
        self._survey.rest(0)

    def step(self) -> None:
        """Look for files, and scan those that are ready."""
        if time.monotonic() >= self._retry_due:
            try:
                self._take_chores()
                self._intake.look()
                self._take_in()
                self._publish()
                self._start_chores()
            except FetchError as error:
                self._warn(error)
                self._retry_due = time.monotonic() + RETRY_S
        for recorder, habit in self._intake.habits.items():
            habit.warn_if_quiet(recorder, time.time())

    def end(self) -> Result:
        """Write every output as a plain scan would, of the files that have been scanned."""
        if self._refresh.future:
            self._refresh.future.exception()
        self._tables.drop_refresh()
        archive, stores = self._intake.archive, [each.store for each in self._folder.detectors]
        done = [
            each
            for each in archive.in_order()
            if each.kept_clips
            or all(store.coverage(each, archive.stats[each.path].version) for store in stores)
        ]
        scans = self._folder.scans(done, archive.stats, read_audio=False)
        result = self._folder.update(scans, is_quiet=True)
        if self._outbox:
            self._outbox.offer_table(done)
        return result

    def _rebuild(self, stats: Mapping[Path, Stat], removed: Collection[Path]) -> None:
        """Describe and scan all files, and write every output."""
        began, recordings = time.monotonic(), self._intake.reset(stats, removed)
        with self._signals.interruptible():
            scans = self._folder.scans(recordings, stats)
        self._tables = LiveTables(self._folder, self._folder.update(scans, is_quiet=True).metrics)
        self._retry_unfetched(scans)
        if self._outbox:
            self._outbox.offer_table(recordings, self._delay_s(scans))
        self._refresh.rest(min(time.monotonic() - began, 1))

    def _take_in(self) -> None:
        ready, archive = self._intake.ready(), self._intake.archive
        if ready and not self._intake.take_in(ready) and not self._refresh.future:
            removed = [p for p, r in archive.recordings.items() if r.kept_clips and p not in ready]
            self._rebuild(archive.stats | ready, removed)

    def _publish(self) -> None:
        """Scan the files that have changed, and write their rows and their neighbours'."""
        archive, changed = self._intake.archive, self._intake.changed
        if not changed:
            return
        touched = [archive.recordings[p] for p in archive.around(changed.values(), self._reach_s)]
        context = (archive.recordings[path] for path in archive.around(touched, self._reach_s))
        with self._signals.interruptible():
            recordings = sorted(context, key=lambda each: each.name)
            scans = self._folder.scans(recordings, archive.stats, report_progress=False)
        if spoilt := [each for each in changed.values() if self._is_spoilt(each, scans)]:
            for each in spoilt:
                archive.drop(each.path)
                self._intake.notice(each.path)
            return
        found = self._tables.put(scans, {*changed, *(r.name for r in touched)}, self._intake.new)
        if self._outbox:
            rows = [row for some in found.values() for row in some]
            self._outbox.offer(rows, found, self._delay_s(scans))
        for name in sorted(changed.keys() & scans[0].coverage.keys()):
            if (info := scans[0].coverage[name].info) and info.status == OK:
                own = counted(len(found[cell_of(name)]), "detection")
                log.info("%s: %s; %s in all.", name, own, f"{self._tables.detections:,}")
            else:
                log.warning("Warning: %s is faulty or was not fetched; see effort.csv.", name)
        self._retry_unfetched(scans)
        self._intake.changed, self._intake.new, self._problem = {}, set(), ""

    def _is_spoilt(self, recording: Recording, scans: Sequence[Scan]) -> bool:
        """Whether a file was written to during its scan, or was deleted before it."""
        path, stats = recording.path, self._intake.archive.stats
        if path not in stats or storage.is_remote(path):
            return False
        if not os.path.lexists(path):
            return not any(scan.coverage[recording.name].info for scan in scans)
        return storage.stat(path).version != stats[path].version

    def _retry_unfetched(self, scans: Sequence[Scan]) -> None:
        for each in scans[0].recordings:
            if any(scan.coverage[each.name].failure == NOT_FETCHED for scan in scans):
                self._intake.fetch_later(each.path)

    def _delay_s(self, scans: Sequence[Scan]) -> Callable[[Row], float]:
        """Hold back a detection at a file's open end, as the next file may yet move it."""
        scan, intake = max(scans, key=lambda each: len(each.infos)), self._intake
        files = {cell_of(r.name): r for r in scan.recordings if r.name in scan.infos and r.start}
        newest = intake.archive.newest()

        def delay_s(row: Row) -> float:
            if not (file := files.get(row["filename"])):
                return 0
            name, habit = file.name, intake.habits[file.recorder]
            duration_s = scan.infos[name].duration_s
            is_at_end = float(row["end"]) > duration_s - self._edge_s and name not in scan.following
            is_at_start = float(row["start"]) < self._edge_s and name not in scan.previous
            # On a duty cycle, nothing will join the newest file.
            goes_on = name in scan.previous or habit.step_s <= duration_s + JOIN_TOLERANCE_S
            may_move = is_at_end and goes_on and newest[file.recorder] == file
            if may_move or ((is_at_end or is_at_start) and intake.waiting):
                return 1.5 * (habit.usual_s or duration_s) + 5
            return 0

        return delay_s

    def _start_chores(self) -> None:
        archive = self._intake.archive
        if self._tables.is_behind and not self._intake.changed and self._refresh.is_due():
            recordings, stats = list(archive.recordings.values()), dict(archive.stats)

            def scans() -> list[Scan]:
                recordings.sort(key=lambda each: each.name)
                return self._folder.scans(recordings, stats, read_audio=False)

            self._rescans_at_refresh = self._intake.rescans
            self._refresh.start(self._tables.begin_refresh(scans))
        if self._survey.is_due():
            self._survey.start(self._intake.survey())

    def _take_chores(self) -> None:
        if refresh := self._refresh.take():
            # After a rescan, the store no longer holds what the refresh describes.
            is_void = self._intake.rescans != self._rescans_at_refresh
            if is_void or isinstance(refresh.exception(), FetchError):
                self._tables.drop_refresh()
            else:
                refresh.result()()
        if survey := self._survey.take():
            try:
                survey.result()()
            except InputError as error:
                self._warn(error)

    def _warn(self, error: InputError) -> None:
        if str(error) != self._problem:
            log.warning("Warning: %s. The watch keeps trying.", str(error).rpartition("; ")[0])
        self._problem = str(error)
