"""`detect --watch`: updating the scan as files arrive, until a signal ends it."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from narw_tf.audio.headers import OK
from narw_tf.detect.delivery import Outbox
from narw_tf.errors import InputError
from narw_tf.outputs import Result
from narw_tf.presence.daily import renew_presence
from narw_tf.recordings import storage
from narw_tf.recordings.arrivals import ArrivalRate, Arrivals, usual_step_s
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S
from narw_tf.recordings.recording import Recording, describe_recordings, name_files, steady
from narw_tf.recordings.selection import Selection
from narw_tf.scan import folder, inventory
from narw_tf.scan.database import NOT_FETCHED, Scan, read_settings
from narw_tf.scan.results import ScanResults, results_of
from narw_tf.scan.updating import update
from narw_tf.scan.workers import Threads, Workers

log = logging.getLogger(__name__)

POLL_S, RETRY_S, REFETCH_S = 0.2, 10.0, 60.0
MIN_OUTPUTS_PAUSE_S, MIN_LISTING_PAUSE_S = 2.0, 10.0
BUSY_SHARE = 0.05  # Of the time, for each kind of work that can wait.


def watch(
    scan: Scan, selection: Selection, files: Sequence[Path], workers: Workers, outbox: Outbox | None
) -> Result:
    """Scan the files, and those that follow until Ctrl+C or SIGTERM. Then complete every output."""
    with _Signals() as signals:
        watcher = Watcher(scan, selection, workers, outbox, signals)
        with suppress(KeyboardInterrupt):
            watcher.begin(files)
            log.info("Watching %s. Ctrl+C stops.", ", ".join(map(str, selection.roots)))
            while not signals.have_come:
                watcher.step()
                time.sleep(POLL_S)
        log.info("Completing the outputs.")
        scan.reload()  # The signal may have broken off a transaction.
        update(scan, {}, None)
        result = folder.write_outputs(scan)
        renew_presence(scan.folder)
        if outbox:
            outbox.offer(results_of(scan))
        return result


class Watcher:
    """The state of a watch. All of it is rebuilt from the scan at the start."""

    def __init__(
        self,
        scan: Scan,
        selection: Selection,
        workers: Workers,
        outbox: Outbox | None,
        signals: "_Signals",
    ) -> None:
        self.scan, self._selection, self._workers = scan, selection, workers
        self._outbox, self._signals = outbox, signals
        self._arrivals = Arrivals(selection)
        self._changes: dict[Path, storage.Stat | None] = {}  # Until an update has taken them in.
        self._series: dict[str, list[Recording]] = {}  # By recorder, in the order of time.
        self._rates: dict[str, ArrivalRate] = {}
        self._outputs = _Throttle(MIN_OUTPUTS_PAUSE_S)
        self._listings = _Throttle(MIN_LISTING_PAUSE_S)
        self._tables_are_due = self._outputs_are_due = True
        self._retry_at, self._rewrite_at, self._problem = 0.0, 0.0, ""

    def begin(self, files: Sequence[Path]) -> None:
        """Catch up with the files that are there, and load the models."""
        known = {e.path: e.version for e in self.scan.entries.values() if e.is_present}
        changes = inventory.changes(self.scan, self._selection, files)
        self._changes = self._arrivals.begin(changes, known)
        self._update(is_quiet=False)
        for recorder, series in self._series.items():
            state = changes.get(series[-1].path)
            if state and state.modified_s:
                self._rates[recorder].last_s = state.modified_s
        if isinstance(self._workers, Threads):
            for model in self.scan.models:
                self._workers.load(model.id)
        self._write()
        self._listings.rest(0)

    def step(self) -> None:
        """Look for files, scan those that are ready, and write what is due."""
        if time.monotonic() >= self._retry_at:
            try:
                self._listings.run_if_due(self._list_all)
                newest = [series[-1].path for series in self._series.values()]
                self._changes |= self._arrivals.ready(newest, self._is_overtaken)
                if self._changes:
                    self._update(is_quiet=True)
            except storage.FetchError as error:
                self._warn(str(error).rpartition("; ")[0])
                self._retry_at = time.monotonic() + RETRY_S
        self._write()
        for recorder, rate in self._rates.items():
            rate.warn_if_quiet(recorder, time.time())

    def _update(self, *, is_quiet: bool) -> None:
        with self._signals.interruptible():
            update(self.scan, self._changes, self._workers, is_quiet=is_quiet)
        changed, self._changes, self._problem = self._changes, {}, ""
        self._series, now_s = {}, time.time()
        for entry, recording in self.scan.shown():
            self._series.setdefault(recording.recorder, []).append(recording)
            if entry.failure == NOT_FETCHED and changed.get(entry.path):
                self._arrivals.again_after(entry.path, REFETCH_S)
            if is_quiet and changed.get(entry.path):
                rate = self._rates.setdefault(recording.recorder, ArrivalRate(now_s))
                rate.note_arrival(recording.recorder, now_s)
                if entry.info and entry.info.status == OK:
                    log.info("Scanned %s.", recording.name)
                else:
                    log.warning(
                        "Warning: %s is faulty or was not fetched; see effort.csv.", recording.name
                    )
        for recorder, series in self._series.items():
            series.sort(key=_moment)
            self._rates.setdefault(recorder, ArrivalRate(now_s)).step_s = usual_step_s(series)
        self._tables_are_due = self._outputs_are_due = True
        self._rewrite_at = 0.0

    def _write(self) -> None:
        """Write the two main tables at once, and the other outputs when there is time."""
        try:
            if self._tables_are_due and time.monotonic() >= self._rewrite_at:
                self.scan.settings = read_settings(self.scan.database)  # `review` may set a sheet.
                results = results_of(self.scan)
                if self._outbox:
                    self._outbox.offer(results, self._delay_s(results))
                folder.write_all(self.scan.folder, results, folder.MAIN_TABLES)
                self._tables_are_due = False
                folder.write_totals(self.scan.folder, results)
            if self._outputs_are_due and not self._tables_are_due:
                self._outputs.run_if_due(self._write_outputs)
        except (OSError, storage.FetchError) as error:  # Such as a table open in a spreadsheet.
            self._warn(f"cannot write all outputs ({error})")
            self._rewrite_at = time.monotonic() + MIN_OUTPUTS_PAUSE_S

    def _write_outputs(self) -> None:
        folder.write_outputs(self.scan)
        renew_presence(self.scan.folder)
        self._outputs_are_due = False

    def _list_all(self) -> None:
        """Find what a look at the likely places misses."""
        try:
            listing = self._selection.listing(may_be_missing=True)
        except InputError as error:
            self._warn(str(error).rpartition("; ")[0])
            return
        for warning in set(listing.warnings) - set(self.scan.settings["passed_over"]):
            log.warning("Warning: %s", warning)
        with self.scan.changing():
            self.scan.remember(passed_over=listing.warnings)
        self._arrivals.compare(listing.files)

    def _is_overtaken(self, path: Path) -> bool:
        """Whether a later file of its recorder has been scanned."""
        newest = [series[-1].path for series in self._series.values()]
        paths = name_files(self._selection.roots, {path, *newest})
        described = describe_recordings(paths, None, self._selection.time_pattern, headers={})
        own = next(recording for recording in described if recording.path == path)
        others = [recording for recording in described if recording.recorder == own.recorder]
        return bool(own.start) and any(_moment(other) > _moment(own) for other in others)

    def _delay_s(self, results: ScanResults) -> Callable[[str, float, float], float]:
        """Hold back a detection at a file's open end, as the next file may yet move it."""
        edge_s = max(model.grid.gap_s + model.grid.window_s / 2 for model in self.scan.models)

        def delay_s(name: str, start_s: float, end_s: float) -> float:
            recording, duration_s = results.recordings[name], results.durations_s[name]
            rate, has_previous = self._rates.get(recording.recorder), results.entries[name].previous
            if not (recording.start and rate):
                return 0
            is_at_end = end_s > duration_s - edge_s and name not in results.joins
            is_at_start = start_s < edge_s and not has_previous
            # On a duty cycle, nothing will join the newest file.
            goes_on = has_previous or rate.step_s <= duration_s + JOIN_TOLERANCE_S
            may_move = is_at_end and goes_on and self._series[recording.recorder][-1].name == name
            if may_move or ((is_at_end or is_at_start) and self._arrivals.waiting):
                return 1.5 * (rate.usual_s or duration_s) + 5
            return 0

        return delay_s

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("Warning: %s. The watch keeps trying.", problem)
        self._problem = problem


def _moment(recording: Recording) -> tuple[datetime, str]:
    start = steady(recording.start).replace(tzinfo=None) if recording.start else datetime.min
    return start, recording.name


class _Throttle:
    """Pauses between turns of some work that grows with the archive."""

    def __init__(self, min_pause_s: float) -> None:
        self._min_pause_s, self._due = min_pause_s, 0.0

    def run_if_due(self, work: Callable[[], None]) -> None:
        began = time.monotonic()
        if began >= self._due:
            try:
                work()
            finally:
                self.rest(time.monotonic() - began)

    def rest(self, worked_s: float) -> None:
        self._due = time.monotonic() + max(worked_s / BUSY_SHARE, self._min_pause_s)


class _Signals:
    """Turns Ctrl+C and SIGTERM into a request to stop. A second one ends the process at once."""

    def __init__(self) -> None:
        self.have_come, self._may_raise = False, False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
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
        for caught in self._earlier:
            signal.signal(caught, signal.SIG_DFL)
        if self._may_raise:
            raise KeyboardInterrupt
