"""The scores of a scan, saved file by file in one SQLite database."""

import io
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.recordings.recording import HeaderTimes, Recording
from narw_tf.recordings.storage import as_path
from narw_tf.scan.scores import Coverage, Floats, Grid, ScannedFile, Scores

FORMAT_VERSION = 2  # Version 1 lacks `noise`, `boxes` and some keys of `effort`. It is read as is.
STORE_FILE = "scores.sqlite"
STORE_FILES = (STORE_FILE, f"{STORE_FILE}-wal", "more_scores")

_VERSION_1_RATE_HZ = 1000
# Exclusive locking lets the write-ahead log work without shared memory, so on network drives too.
_SETTINGS = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = NORMAL;"
# The columns named `doubts` hold 1 − score.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE files (path BLOB PRIMARY KEY, version TEXT, effort TEXT, edges BLOB, doubts BLOB);
CREATE TABLE joins (earlier BLOB, later BLOB, doubts BLOB, PRIMARY KEY (earlier, later));
CREATE INDEX joins_by_later ON joins (later);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Made by the first save, so that reading a store of version 1 changes nothing.
_NOISE_TABLE = "CREATE TABLE IF NOT EXISTS noise (path BLOB PRIMARY KEY, minutes BLOB)"
_BOXES_TABLE = "CREATE TABLE IF NOT EXISTS boxes (path BLOB PRIMARY KEY, version TEXT, boxes TEXT)"
_CLIPS_TABLE = "CREATE TABLE IF NOT EXISTS clips (path BLOB PRIMARY KEY, digest TEXT)"


class _SharedConnection(sqlite3.Connection):
    """Threads read at will, and take turns at transactions."""

    _turn = threading.RLock()

    def __enter__(self) -> Self:
        self._turn.acquire()
        return super().__enter__()

    def __exit__(self, *error: Any) -> Literal[False]:
        try:
            return super().__exit__(*error)
        finally:
            self._turn.release()


class Store:
    """Each file's own scores, and those of the windows across each join. A save is atomic."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def coverage(self, recording: Recording, version: str) -> Coverage | None:
        """Return None if this version of the file has not been scanned."""
        query = "SELECT effort FROM files WHERE path = ? AND version = ?"
        row = self._database.execute(query, (_key(recording), version)).fetchone()
        if row is None:
            return None
        with _decoding():
            stored = json.loads(row[0])
            return Coverage(
                Grid(**{"rate_hz": _VERSION_1_RATE_HZ, **stored["grid"]}),
                stored["info"] and AudioInfo(**stored["info"]),
                {int(n): [(a, b) for a, b in spans] for n, spans in stored["silence_s"].items()},
                stored["error"],
                {int(n): seconds for n, seconds in stored.get("invalid_s", {}).items()},
            )

    def versions(self) -> dict[Path, str]:
        """Return every file that has been scanned, and its version at that time."""
        rows = self._database.execute("SELECT path, version FROM files").fetchall()
        with _decoding():
            return {as_path(os.fsdecode(path)): version for path, version in rows}

    def header_times(self, path: Path) -> HeaderTimes:
        """Return those of a file that has been scanned, which may be gone by now."""
        query = "SELECT effort FROM files WHERE path = ?"
        row = self._database.execute(query, (os.fsencode(path),)).fetchone()
        if row is None:
            return None
        with _decoding():
            # Version 1 did not note them, and a HARP file's name does not stand in for them.
            times = json.loads(row[0]).get("header_times", [] if ".x." in path.name else None)
            return (
                times if times is None else tuple((s, datetime.fromisoformat(t)) for s, t in times)
            )

    def clips_digest(self, recording: Recording) -> str | None:
        """Return what `save_clips_digest` noted of the clips that are kept of a file."""
        if not self._database.execute("PRAGMA table_info(clips)").fetchall():
            return None
        query = "SELECT digest FROM clips WHERE path = ?"
        row = self._database.execute(query, (_key(recording),)).fetchone()
        return row[0] if row else None

    def save_clips_digest(self, recording: Recording, digest: str) -> None:
        with self._database:
            self._database.execute(_CLIPS_TABLE)
            self._database.execute("REPLACE INTO clips VALUES (?, ?)", (_key(recording), digest))

    def scores(self, recording: Recording) -> Scores:
        query = "SELECT doubts FROM files WHERE path = ?"
        return _unpacked_scores(self._database.execute(query, (_key(recording),)).fetchone())

    def edges(self, recording: Recording) -> Floats:
        query = "SELECT edges FROM files WHERE path = ?"
        return _unpacked(self._database.execute(query, (_key(recording),)).fetchone())

    def noise(self, recording: Recording) -> NDArray[np.void] | None:
        """Return None for a file that was scanned into version 1, which did not measure it."""
        if not self._database.execute("PRAGMA table_info(noise)").fetchall():
            return None
        query = "SELECT minutes FROM noise WHERE path = ? AND minutes IS NOT NULL"
        row = self._database.execute(query, (_key(recording),)).fetchone()
        return None if row is None else _unpacked(row)

    def save(self, recording: Recording, version: str, scanned: ScannedFile) -> None:
        key, stored = _key(recording), asdict(scanned.coverage)
        stored["silence_s"] = stored.pop("gaps_s")
        stored["header_times"] = recording.header_times
        # Noise does not compress, unlike scores that are mostly 0.
        row = (
            key,
            version,
            json.dumps(stored, default=datetime.isoformat),
            _packed(scanned.edges, 0),
            _packed_scores(scanned.scores),
        )
        noise = None if scanned.noise is None else _packed(scanned.noise, 0)
        with self._database:
            self._database.execute("DELETE FROM joins WHERE earlier = ? OR later = ?", (key, key))
            self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
            self._database.execute(_NOISE_TABLE)
            self._database.execute("REPLACE INTO noise VALUES (?, ?)", (key, noise))
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def boxes(self, recording: Recording, version: str) -> dict[str, list[float] | None]:
        """Return the measurements of calls that were saved for this version of the file."""
        if not self._database.execute("PRAGMA table_info(boxes)").fetchall():
            return {}
        query = "SELECT boxes FROM boxes WHERE path = ? AND version = ?"
        row = self._database.execute(query, (_key(recording), version)).fetchone()
        with _decoding():
            return dict(json.loads(row[0])) if row else {}

    def save_boxes(self, recording: Recording, version: str, boxes: Mapping[str, Any]) -> None:
        with self._database:
            self._database.execute(_BOXES_TABLE)
            row = (_key(recording), version, json.dumps(boxes))
            self._database.execute("REPLACE INTO boxes VALUES (?, ?, ?)", row)

    def join_scores(self, earlier: Recording, later: Recording) -> Scores | None:
        query = "SELECT doubts FROM joins WHERE earlier = ? AND later = ?"
        row = self._database.execute(query, (_key(earlier), _key(later))).fetchone()
        return None if row is None else _unpacked_scores(row)

    def save_join(self, earlier: Recording, later: Recording, scores: Scores) -> None:
        with self._database:
            row = (_key(earlier), _key(later), _packed_scores(scores))
            self._database.execute("REPLACE INTO joins VALUES (?, ?, ?)", row)


def store_path(folder: Path, sha256: str, first_sha256: str) -> Path:
    """Return where a model's scores lie. The model that a folder began with has `scores.sqlite`."""
    return folder / (STORE_FILE if sha256 == first_sha256 else f"more_scores/{sha256[:16]}.sqlite")


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    path.parent.mkdir(exist_ok=True)
    try:
        # Threads must not share prepared statements.
        shared: Any = {"check_same_thread": False, "cached_statements": 0}
        with closing(sqlite3.connect(path, factory=_SharedConnection, **shared)) as database:
            database.executescript(_SETTINGS)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer narw_tf; upgrade narw_tf")
            if not version:
                database.executescript(_SCHEMA)
            yield Store(database)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot use {path} ({error}); check the disk, or delete it to scan afresh"
        ) from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged ({error}); delete it to scan afresh") from None


@contextmanager
def _decoding() -> Iterator[None]:
    """SQLite does not notice damage inside a value."""
    try:
        yield
    except (zlib.error, AttributeError, LookupError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(repr(error)) from None


def _key(recording: Recording) -> bytes:
    return os.fsencode(recording.path)  # A name need not be valid text.


def _packed_scores(scores: Scores) -> bytes:
    """Store 1 − score, of which float32 keeps the digits that rank the scores near 1."""
    return _packed((1 - scores).astype(np.float32), 1)


def _unpacked_scores(row: tuple[bytes]) -> Scores:
    return 1 - _unpacked(row).astype(np.float64)


def _packed(values: NDArray[Any], level: int) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values, allow_pickle=False)
    return zlib.compress(buffer.getbuffer(), level)


def _unpacked(row: tuple[bytes]) -> NDArray[Any]:
    with _decoding():
        return np.asarray(np.load(io.BytesIO(zlib.decompress(row[0])), allow_pickle=False))
