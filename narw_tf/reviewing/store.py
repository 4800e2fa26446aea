"""review.sqlite: the one record of the verdicts, from which the tables are written."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from narw_tf.annotations.formats.reviewed import VERDICTS
from narw_tf.detection.results import KEY
from narw_tf.errors import InputError

STORE_FILE = "review.sqlite"
FORMAT_VERSION = 1
UNREVIEWED = "unreviewed"
STATES = (UNREVIEWED, *VERDICTS)
COLUMNS = [*KEY, "verdict", "score", "path"]

_APPLICATION_ID = int.from_bytes(b"NARW")
_FIELDS = """
    filename TEXT NOT NULL, channel INTEGER NOT NULL, start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL, label TEXT NOT NULL, verdict TEXT NOT NULL, score REAL, path TEXT,
    judged_at TEXT NOT NULL
"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE verdicts ({_FIELDS}, PRIMARY KEY ({", ".join(KEY)})) WITHOUT ROWID;
    CREATE TABLE history ({_FIELDS});
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_IS_KEY = " AND ".join(f"{name} = ?" for name in KEY)
_IS_SOUND_ROW = f"""
    typeof(filename) = 'text' AND typeof(label) = 'text' AND verdict IN {VERDICTS}
    AND typeof(channel) = 'integer' AND typeof(start_ms) = 'integer' AND typeof(end_ms) = 'integer'
    AND channel >= 1 AND abs(start_ms) < 1e12 AND abs(end_ms) < 1e12
    AND typeof(score) IN ('real', 'null') AND typeof(path) IN ('text', 'null')
"""
_SETTING_TYPES = {"min_calls": int, "moved_recordings": dict}  # The others are text.
# The faults that lie in the file. The others lie in the disk, the access or another program.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


class Store:
    """The verdicts and settings of a folder. A change is on the disk when its call returns."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STORE_FILE
        with self._transaction() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(_SCHEMA)
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{self._path} is not from narw_tf; move it away")
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise InputError(f"{self._path} was written by a newer narw_tf; upgrade")
            database.execute(f"SELECT {', '.join(COLUMNS)}, judged_at FROM history LIMIT 1")
            # Checked first, as reviewed.csv is the way back and is about to be written anew.
            if database.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                raise self._damaged("it fails SQLite's check")
            query = f"SELECT 1 FROM verdicts WHERE ({_IS_SOUND_ROW}) IS NOT 1"
            if database.execute(query).fetchone():
                raise self._damaged("a row holds no verdict")

    def verdicts(self) -> pd.DataFrame:
        """The `COLUMNS`, in the order of the `KEY`."""
        query = f"SELECT {', '.join(COLUMNS)} FROM verdicts ORDER BY {', '.join(KEY)}"
        with self._transaction() as database:
            rows = pd.DataFrame(database.execute(query).fetchall(), columns=COLUMNS, dtype=object)
        return rows.astype(dict.fromkeys(KEY[1:4], "int64") | {"score": float})

    def record(self, changes: Iterable[tuple[Any, ...]]) -> None:
        """Store rows of the `COLUMNS`. The verdict `unreviewed` withdraws one."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        values = f"VALUES ({'?, ' * len(COLUMNS)}?)"
        with self._transaction() as database:
            for change in changes:
                database.execute(f"INSERT INTO history {values}", (*change, now))
                if change[len(KEY)] == UNREVIEWED:
                    database.execute(f"DELETE FROM verdicts WHERE {_IS_KEY}", change[: len(KEY)])
                else:
                    database.execute(f"REPLACE INTO verdicts {values}", (*change, now))

    def follow_names(self, filenames: Mapping[str, str]) -> None:
        """Give verdicts the names that their recordings, known by path, now go by."""
        with self._transaction() as database:
            for old, path in database.execute(
                "SELECT DISTINCT filename, path FROM verdicts"
            ).fetchall():
                if filenames.get(path, old) != old:
                    database.execute(
                        "UPDATE OR IGNORE verdicts SET filename = ? "
                        "WHERE filename = ? AND path = ?",
                        (filenames[path], old, path),
                    )

    def setting(self, name: str, default: Any = None) -> Any:
        with self._transaction() as database:
            row = database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
            value = json.loads(row[0]) if row else default
        if row and type(value) is not _SETTING_TYPES.get(name, str):
            raise self._damaged(f"{name} cannot be {value!r:.80}")
        return value

    def remember(self, name: str, value: Any) -> None:
        if value != self.setting(name):
            with self._transaction() as database:
                database.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} is damaged ({cause}); move it away, and the verdicts are restored from "
            "reviewed.csv"
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # A connection of its own suits any thread. There is no write-ahead log, which fails on
        # network drives, and without which a copy of the one file holds every verdict.
        database = None
        try:
            database = sqlite3.connect(self._path)
            with database:
                yield database
        except InputError:
            raise
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            if getattr(error, "sqlite_errorname", _DAMAGE[0]).startswith(_DAMAGE):
                raise self._damaged(f"{error!s:.80}") from None
            raise InputError(
                f"cannot use {self._path} ({error}); check the disk and the folder's access, and "
                "close other programs that have it open"
            ) from None
        finally:
            if database:
                database.close()
