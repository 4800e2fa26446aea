"""Handing each detection to the user's program at least once, from a queue that survives a kill."""

import json
import logging
import math
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd

from narw_tf.errors import InputError
from narw_tf.scan.database import Scan, connect, delivery_id
from narw_tf.scan.exports import DETECTION_COLUMNS, detection_cells
from narw_tf.scan.results import ScanResults, results_of

log = logging.getLogger(__name__)

TIMEOUT_S = 30.0

_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 600.0
_LAST_CHANCE_S = 5.0  # For what still waits when a watch ends.
_MAX_FAILURES = 3  # In a row, after which a scan that has ended stops trying.
_TEXT_COLUMNS = ("filename", "label", "start_time", "end_time")
_PLACE = ["recording", "channel", "label"]

Delay = Callable[[str, float, float], float]  # From a filename, a start and an end, in seconds.


def program_arguments(command: str) -> list[str]:
    """Split a command as a shell would, though none runs it. A path with spaces needs no quotes."""
    with suppress(ValueError):
        name, *arguments = [command] if os.path.isfile(command) else _split(command)
        name = os.path.expanduser(name)
        if program := shutil.which(name) or shutil.which(os.path.abspath(name)):
            return [program, *arguments]
    raise InputError(
        "--on_detection does not begin with a program that can be run; check its path and "
        "quotes, and that it is executable (chmod +x)"
    )


def _split(command: str) -> list[str]:
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":  # There a backslash parts folders, and only double quotes quote.
        words.escape, words.quotes = "", '"'
    return list(words)


class Outbox:
    """The detections that have been delivered, and those that wait.

    A detection is known by its recording and its place there. It is no news when its file is
    renamed or converted, nor when a new neighbour moves its window.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()

    def offer(self, results: ScanResults, delay_s: Delay | None = lambda *_: 0) -> None:
        """Queue the detections that are new. Without `delay_s` they count as delivered."""
        table = results.detections
        ids = {name: entry.id for name, entry in results.entries.items()}
        places = table[["channel", "label"]].assign(
            recording=table["filename"].map(ids).astype(np.int64),
            centre_ms=(table["start_ms"] + table["end_ms"]) // 2,
        )
        with self._lock, self._database:
            self._database.execute("BEGIN IMMEDIATE")
            # What has not been tried yet gives way to the detections as they are now.
            untried = "FROM deliveries WHERE message IS NOT NULL AND tries = 0"
            rows = self._database.execute(f"SELECT id, due, recording {untried}").fetchall()
            dues, shown = {id_: due for id_, due, _ in rows}, set(ids.values())
            outdated = [(id_,) for id_, _, recording in rows if recording in shown]
            self._database.executemany(f"DELETE {untried} AND id = ?", outdated)
            new = self._unknown(places, results)
            for row, cells in zip(new, detection_cells(results, new), strict=True):
                name, channel, start_ms, end_ms, label = table.iloc[row, :5].tolist()
                id_ = delivery_id(name, channel, start_ms, end_ms, label)
                message, due = None, None
                if delay_s:
                    message = _message(id_, cells)
                    due = time.time() + delay_s(name, start_ms / 1000, end_ms / 1000)
                    due = min(due, dues.get(id_, due))
                place = (ids[name], int(channel), label, int(start_ms + end_ms) // 2)
                query = "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, 0, ?)"
                self._database.execute(query, (id_, *place, message, due))

    def _unknown(self, places: pd.DataFrame, results: ScanResults) -> list[int]:
        """Return the positions of the detections with no delivery within a quarter of a gap."""
        query = "SELECT recording, channel, label, centre_ms FROM deliveries WHERE recording"
        known = pd.DataFrame(
            self._database.execute(query).fetchall(), columns=[*_PLACE, "centre_ms"]
        )
        holders = {entry.id: results.entries[name].id for entry, name in results.holders}
        known["recording"] = known["recording"].map(lambda id_: holders.get(id_, id_))
        known = known.astype(places.dtypes.to_dict()).assign(
            known_ms=lambda rows: rows["centre_ms"]
        )
        ordered = places.reset_index().sort_values("centre_ms")
        nearest = pd.merge_asof(
            ordered, known.sort_values("centre_ms"), "centre_ms", by=_PLACE, direction="nearest"
        )
        reach_ms = nearest["label"].map(
            {sound.label: 250 * sound.gap_s for sound in results.classes}
        )
        is_known = (nearest["centre_ms"] - nearest["known_ms"]).abs() <= reach_ms
        return sorted(nearest["index"][~is_known].tolist())

    def next_due(self, until: float) -> tuple[str, str, int] | None:
        """Return an id, its message and its tries. One that keeps failing holds up no other."""
        query = (
            "SELECT id, message, tries FROM deliveries WHERE message IS NOT NULL AND due <= ? "
            "ORDER BY tries, due LIMIT 1"
        )
        with self._lock:
            row = self._database.execute(query, (until,)).fetchone()
            return tuple(row) if row else None

    def note(self, id_: str, tries: int, *, is_delivered: bool) -> None:
        due = time.time() + min(_FIRST_RETRY_S * 2 ** min(tries, 20), _LAST_RETRY_S)
        with self._lock, self._database:
            if is_delivered:
                query = "UPDATE deliveries SET message = NULL WHERE id = ? AND message IS NOT NULL"
                self._database.execute(query, (id_,))
            else:
                query = (
                    "UPDATE deliveries SET tries = ?, due = ? WHERE id = ? AND message IS NOT NULL"
                )
                self._database.execute(query, (tries + 1, due, id_))

    def waiting(self) -> int:
        query = "SELECT count(*) FROM deliveries WHERE message IS NOT NULL"
        with self._lock:
            return int(self._database.execute(query).fetchone()[0])


@contextmanager
def delivering(scan: Scan, program: Sequence[str], *, is_live: bool) -> Iterator[Outbox]:
    """Deliver what is offered on a thread, and at the end try once more what still waits."""
    is_over, deadline = threading.Event(), math.inf

    def deliver(until: float) -> bool | None:
        """Try the next one. Returns whether that worked, or None if none is due."""
        if not (due := outbox.next_due(until)):
            return None
        id_, message, tries = due
        if problem := _run(program, message, lambda: time.monotonic() > deadline):
            log.warning("Warning: --on_detection %s on %s, and will get it again.", problem, id_)
        outbox.note(id_, tries, is_delivered=not problem)
        return not problem

    def work() -> None:
        while not is_over.is_set():
            try:
                if deliver(time.time()) is None:
                    is_over.wait(0.1)
            except sqlite3.Error as error:  # Such as a full disk, which may pass.
                log.warning("Warning: cannot use %s (%s).", scan.path, error)
                is_over.wait(_FIRST_RETRY_S)

    with connect(scan.path) as database:
        outbox = Outbox(database)
        if not scan.settings.get("delivers"):  # What earlier scans found is no news.
            if scan.models:
                outbox.offer(results_of(scan), None)
            with scan.changing():
                scan.remember(delivers=True)
        thread = threading.Thread(target=work, name="deliver")
        thread.start()
        patience_s = 0.0
        try:
            yield outbox
            patience_s = _LAST_CHANCE_S if is_live else math.inf
        finally:
            deadline = time.monotonic() + patience_s
            is_over.set()
            thread.join()
        failures = 0
        while failures < _MAX_FAILURES and time.monotonic() < deadline:
            is_delivered = deliver(math.inf)
            if is_delivered is None:
                break
            failures = 0 if is_delivered else failures + 1
        if outbox.waiting():
            log.warning(
                "Warning: %s detection(s) are not delivered yet; the next run with "
                "--on_detection goes on with them.",
                f"{outbox.waiting():,}",
            )


def _run(program: Sequence[str], message: str, is_late: Callable[[], bool]) -> str:
    """Run the program once, and return what went wrong, if anything."""
    try:
        # In a session of its own, Ctrl+C does not reach it, and its children can end with it.
        process = subprocess.Popen(program, stdin=subprocess.PIPE, start_new_session=True)
    except OSError as error:
        return f"could not be started ({error.strerror})"
    content: bytes | None = f"{message}\n".encode()
    limit = time.monotonic() + TIMEOUT_S
    try:
        while time.monotonic() < limit and not is_late():
            with suppress(subprocess.TimeoutExpired):
                process.communicate(content, timeout=0.2)
                return f"ended with status {process.returncode}" if process.returncode else ""
            content = None
        return "took too long"
    finally:
        if process.poll() is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
            process.wait()


def _message(id_: str, cells: Sequence[object]) -> str:
    def value(column: str, cell: object) -> object:
        if cell == "":
            return None
        return cell if column in _TEXT_COLUMNS else json.loads(str(cell))

    pairs = zip(DETECTION_COLUMNS, cells, strict=True)
    return json.dumps({"id": id_, **{column: value(column, cell) for column, cell in pairs}})
