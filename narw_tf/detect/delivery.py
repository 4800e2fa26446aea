"""Handing each detection to the user's program at least once, from a queue that survives a kill."""

import hashlib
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
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from narw_tf.errors import InputError
from narw_tf.outputs import FORMULA
from narw_tf.recordings.recording import Recording
from narw_tf.scan.tables import DETECTIONS_FILE, Row, cell_of, read_rows

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DELIVERIES_FILE = "deliveries.sqlite"
TIMEOUT_S = 30.0

_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 600.0
_LAST_CHANCE_S = 5.0  # For what still waits when a watch ends.
_MAX_FAILURES = 3  # In a row, after which a scan that has ended stops trying.
_TEXT_COLUMNS = ("filename", "label", "start_time", "end_time")
# `message` is NULL once it has been delivered. `due` is in seconds since 1970.
_SCHEMA = (
    "CREATE TABLE deliveries (id TEXT PRIMARY KEY, filename TEXT, message TEXT, tries, due)",
    "CREATE INDEX waiting ON deliveries (tries, due) WHERE message IS NOT NULL",
    "CREATE INDEX waiting_by_file ON deliveries (filename) WHERE message IS NOT NULL",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def program_arguments(command: str) -> list[str]:
    """Split a command as a shell would, though none runs it. A path with spaces needs no quotes."""
    with suppress(ValueError):
        name, *arguments = [command] if os.path.isfile(command) else shlex.split(command)
        name = os.path.expanduser(name)
        if program := shutil.which(name) or shutil.which(os.path.abspath(name)):
            return [program, *arguments]
    raise InputError(
        "--on_detection does not begin with a program that can be run; check its path and "
        "quotes, and that it is executable (chmod +x)"
    )


class Outbox:
    """The detections that have been delivered, and those that wait."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._table, self._database = folder / DETECTIONS_FILE, database
        self._lock = threading.Lock()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer narw_tf; upgrade narw_tf")
        if not version:  # What earlier scans found, without a program, is no news.
            with database:
                database.execute("BEGIN")
                for statement in _SCHEMA:
                    database.execute(statement)
                old = zip(map(_id, read_rows(self._table) if self._table.exists() else ()))
                database.executemany("INSERT OR IGNORE INTO deliveries (id) VALUES (?)", old)

    def offer(
        self, rows: Iterable[Row], filenames: Collection[str], delay_s: Callable[[Row], float]
    ) -> None:
        """Queue the rows that are new. They replace all that still waits of these files."""
        with self._lock, self._database:
            self._database.executemany(
                "DELETE FROM deliveries WHERE filename = ? AND message IS NOT NULL AND tries = 0",
                ((name,) for name in filenames),
            )
            self._database.executemany(
                "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, 0, ?)",
                ((_id(r), r["filename"], _message(r), time.time() + delay_s(r)) for r in rows),
            )

    def offer_table(
        self, recordings: Iterable[Recording], delay_s: Callable[[Row], float] = lambda row: 0
    ) -> None:
        self.offer(read_rows(self._table), [cell_of(each.name) for each in recordings], delay_s)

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
                self._database.execute("REPLACE INTO deliveries (id) VALUES (?)", (id_,))
            else:
                query = "UPDATE deliveries SET tries = ?, due = ? WHERE id = ?"
                self._database.execute(query, (tries + 1, due, id_))

    def waiting(self) -> int:
        query = "SELECT count(*) FROM deliveries WHERE message IS NOT NULL"
        with self._lock:
            return int(self._database.execute(query).fetchone()[0])


@contextmanager
def delivering(folder: Path, program: Sequence[str], *, is_live: bool) -> Iterator[Outbox]:
    """Deliver what is offered on a thread, and at the end try once more what still waits."""
    path = folder / DELIVERIES_FILE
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
                log.warning("Warning: cannot use %s (%s).", path, error)
                is_over.wait(_FIRST_RETRY_S)

    try:
        with closing(sqlite3.connect(path, check_same_thread=False)) as database:
            outbox, thread = Outbox(folder, database), threading.Thread(target=work, name="deliver")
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
                if (is_delivered := deliver(math.inf)) is None:
                    break
                failures = 0 if is_delivered else failures + 1
            if waiting := outbox.waiting():
                log.warning(
                    "Warning: %s detection(s) are not delivered yet; the next run with "
                    "--on_detection goes on with them.",
                    f"{waiting:,}",
                )
    except sqlite3.Error as error:
        raise InputError(
            f"cannot use {path} ({error}); check the disk, or delete it, and only detections that "
            "are new from then on get delivered"
        ) from None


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


def _id(row: Row) -> str:
    key = [row.get(column) for column in ("filename", "channel", "start", "end", "label")]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


def _message(row: Row) -> str:
    def value(column: str, cell: str) -> object:
        if not cell:
            return None
        if column not in _TEXT_COLUMNS:
            return json.loads(cell)
        return cell.removeprefix("'") if FORMULA.match(cell) else cell

    return json.dumps({"id": _id(row), **{column: value(column, row[column]) for column in row}})
