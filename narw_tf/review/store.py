"""review.sqlite: the one record of the verdicts, from which the tables are written."""

import json
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from narw_tf.annotations.formats.reviewed import VERDICTS
from narw_tf.errors import InputError
from narw_tf.scan.results import KEY

STORE_FILE = "review.sqlite"
FORMAT_VERSION = 2
UNREVIEWED = "unreviewed"
STATES = (UNREVIEWED, *VERDICTS)

Key = tuple[str, int, int, int, str]  # The `KEY` of a detection, or of a stretch that was audited.


class Verdict(NamedTuple):
    """What one reviewer says of one call. A verdict that was withdrawn stays, as `unreviewed`.

    Attributes:
        path: Where the recording was when it was scanned.
        other_label: What a rejected detection is instead.
        is_added: Whether a reviewer drew it, from `low_hz` to `high_hz`, and no model found it.
        stamp_us: When it was given, in microseconds since 1970. The later one stands.
    """

    filename: str
    channel: int
    start_ms: int
    end_ms: int
    label: str
    verdict: str = UNREVIEWED
    score: float | None = None
    path: str | None = None
    reviewer: str = ""
    other_label: str = ""
    note: str = ""
    is_added: bool = False
    low_hz: float | None = None
    high_hz: float | None = None
    stamp_us: int = 0

    @property
    def key(self) -> Key:
        return self[:5]


_APPLICATION_ID = int.from_bytes(b"NARW")
_COLUMNS, _KEY = ", ".join(Verdict._fields), ", ".join(KEY)
_PLACE = """
    filename TEXT NOT NULL, channel INTEGER NOT NULL, start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL, label TEXT NOT NULL
"""
_FIELDS = f"""
    {_PLACE}, verdict TEXT NOT NULL, score REAL, path TEXT, judged_at TEXT NOT NULL,
    reviewer TEXT NOT NULL, other_label TEXT NOT NULL, note TEXT NOT NULL,
    is_added INTEGER NOT NULL, low_hz REAL, high_hz REAL, stamp_us INTEGER NOT NULL
"""
_TABLES = f"""
    CREATE TABLE verdicts ({_FIELDS}, PRIMARY KEY ({_KEY}, reviewer)) WITHOUT ROWID;
    CREATE TABLE history ({_FIELDS});
    CREATE TABLE audits ({_PLACE}, reviewer TEXT NOT NULL, PRIMARY KEY ({_KEY})) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
"""
_NEW_STORE = f"""
    {_TABLES}
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
"""
_AS_VERSION_2 = "*, '', '', '', 0, NULL, NULL, strftime('%s', judged_at) * 1000000"
_FROM_VERSION_1 = f"""
    ALTER TABLE verdicts RENAME TO verdicts_1;
    ALTER TABLE history RENAME TO history_1;
    {_TABLES}
    INSERT INTO verdicts SELECT {_AS_VERSION_2} FROM verdicts_1;
    INSERT INTO history SELECT {_AS_VERSION_2} FROM history_1 ORDER BY rowid;
    DROP TABLE verdicts_1;
    DROP TABLE history_1;
"""
_IS_SOUND_PLACE = """
    typeof(filename) = 'text' AND typeof(label) = 'text' AND typeof(reviewer) = 'text'
    AND typeof(channel) = 'integer' AND typeof(start_ms) = 'integer' AND typeof(end_ms) = 'integer'
    AND channel >= 1 AND abs(start_ms) < 1e12 AND abs(end_ms) < 1e12
"""
_IS_SOUND_VERDICT = f"""
    {_IS_SOUND_PLACE} AND verdict IN {STATES} AND is_added IN (0, 1)
    AND typeof(score) IN ('real', 'null') AND typeof(path) IN ('text', 'null')
    AND typeof(low_hz) IN ('real', 'null') AND typeof(high_hz) IN ('real', 'null')
    AND typeof(other_label) = 'text' AND typeof(note) = 'text' AND stamp_us BETWEEN 0 AND 9e15
"""
_SETTING_TYPES = {"min_calls": int, "moved_recordings": dict}  # The others are text.
_SETTING_TYPES |= dict.fromkeys(("min_effort_hours", "max_delay_s", "spreading"), float)
# The faults that lie in the file. The others lie in the disk, the access or another program.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


class Store:
    """The verdicts and settings of a folder. A change is on the disk when its call returns.

    Args:
        as_copy: Whether to work on a scratch copy, so that nothing in the folder changes.
    """

    def __init__(self, folder: Path, *, as_copy: bool = False) -> None:
        self._path = self._file = folder / STORE_FILE
        if as_copy:
            scratch = Path(tempfile.mkdtemp())
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            if self._path.exists():
                # Unlike copying the file, this waits for an open page to finish a verdict.
                with self._transaction() as database:
                    database.execute("VACUUM INTO ?", (str(scratch / STORE_FILE),))
            self._file = scratch / STORE_FILE
        with self._transaction() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(f"BEGIN; {_NEW_STORE} COMMIT;")
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{self._path} is not from narw_tf; move it away")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{self._path} was written by a newer narw_tf; upgrade")
            # Checked first, as reviewed.csv is the way back and is about to be written anew.
            if database.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                raise self._damaged("it fails SQLite's check")
            if version == 1:  # Committed only after the checks below.
                database.executescript(f"BEGIN; {_FROM_VERSION_1}")
            database.execute(f"SELECT {_COLUMNS}, judged_at FROM history LIMIT 1")
            for table, is_sound in (("verdicts", _IS_SOUND_VERDICT), ("audits", _IS_SOUND_PLACE)):
                query = f"SELECT 1 FROM {table} WHERE ({is_sound}) IS NOT 1"
                if database.execute(query).fetchone():
                    raise self._damaged(f"a row of its {table} makes no sense")

    def verdicts(self) -> list[Verdict]:
        """Each reviewer's last word on each call."""
        return self._read(f"verdicts ORDER BY {_KEY}, reviewer")

    def history(self, of: Verdict | None = None) -> list[Verdict]:
        """Every change in its order, or those by one reviewer on one call."""
        if of is None:
            return self._read("history ORDER BY rowid")
        where = f"({_KEY}, reviewer) = (?, ?, ?, ?, ?, ?)"
        return self._read(f"history WHERE {where} ORDER BY rowid", *of.key, of.reviewer)

    def record(self, verdicts: Iterable[Verdict]) -> None:
        """Store all of the verdicts, or none."""
        rows = [
            (*each, datetime.fromtimestamp(each.stamp_us // 10**6, UTC).isoformat())
            for each in verdicts
        ]
        values = f"({_COLUMNS}, judged_at) VALUES ({'?, ' * len(Verdict._fields)}?)"
        with self._transaction() as database:
            database.executemany(f"INSERT INTO history {values}", rows)
            database.executemany(f"REPLACE INTO verdicts {values}", rows)

    def audits(self) -> dict[Key, str]:
        """The stretches in which every call of a label has been marked, and by whom."""
        with self._transaction() as database:
            rows = database.execute(f"SELECT {_KEY}, reviewer FROM audits").fetchall()
        return {row[:-1]: row[-1] for row in rows}

    def record_audits(self, audits: Mapping[Key, str]) -> None:
        rows = [(*key, reviewer) for key, reviewer in audits.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO audits VALUES (?, ?, ?, ?, ?, ?)", rows)

    def rename(self, old: str, old_path: str | None, new: str, new_path: str | None) -> None:
        """Give the verdicts on a recording the name and the path that it now has."""
        with self._transaction() as database:
            for table in ("verdicts", "history"):
                database.execute(
                    f"UPDATE OR IGNORE {table} SET filename = ?, path = ? "
                    "WHERE filename = ? AND path IS ?",
                    (new, new_path, old, old_path),
                )
            database.execute(
                "UPDATE OR IGNORE audits SET filename = ? WHERE filename = ?", (new, old)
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

    def _read(self, source: str, *values: object) -> list[Verdict]:
        with self._transaction() as database:
            rows = database.execute(f"SELECT {_COLUMNS} FROM {source}", values).fetchall()
        return list(map(Verdict._make, rows))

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
            database = sqlite3.connect(self._file)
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
