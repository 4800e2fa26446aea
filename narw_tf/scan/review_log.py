"""review.sqlite: the log of all that reviewers have said, and the settings that review remembers.

The log is only appended to. An entry names the entries that it replaces, so no clock decides which
is the later, and the union of two logs is a log.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from narw_tf.annotations.reviewed import CONFIRMED, REJECTED, UNSURE, VERDICTS
from narw_tf.errors import InputError
from narw_tf.recordings.recording import Recording

LOG_FILE = "review.sqlite"
FORMAT_VERSION = 3
OLD_VERSIONS = (1, 2)
UNREVIEWED = "unreviewed"
STATES = (UNREVIEWED, *VERDICTS)
DETECTION, BOX, AUDIT, ABSENCE_AUDIT = KINDS = ("detection", "box", "audit", "absence_audit")


class Opinion(NamedTuple):
    """What one reviewer says of a call, or what all of them come to."""

    verdict: str = UNREVIEWED
    other_label: str = ""
    note: str = ""


class Entry(NamedTuple):
    """All that one reviewer says, from now on, of one call or of one audited stretch.

    Attributes:
        id: The same in every log that holds the entry.
        replaces: The ids of the entries that it supersedes, separated by spaces.
        kind: A model's `detection`, a `box` drawn from `low_hz` to `high_hz`, or a stretch of an
            `audit`, which is an `absence_audit` if it was dealt from NOT_DETECTED days only.
        sound: The recording's digest. `recorder` and `recording_start` tell equal sounds apart.
        filename: The recording's name at the time. It counts only while `sound` is empty.
        species: The `species/call_type` of the label's class, by which other models' names for
            the same call are known.
        verdict: `unreviewed` withdraws a verdict. A stretch is `confirmed` once it is audited.
        other_label: What a rejected detection is instead.
        logged_at: For people to read. Nothing depends on it.
    """

    id: str = ""
    replaces: str = ""
    reviewer: str = ""
    kind: str = DETECTION
    sound: str = ""
    recorder: str = ""
    recording_start: str = ""
    filename: str = ""
    channel: int = 1
    start_ms: int = 0
    end_ms: int = 0
    label: str = ""
    species: str = ""
    verdict: str = UNREVIEWED
    other_label: str = ""
    note: str = ""
    score: float | None = None
    low_hz: float | None = None
    high_hz: float | None = None
    snr_db: float | None = None
    logged_at: str = ""

    @property
    def opinion(self) -> Opinion:
        return Opinion(self.verdict, self.other_label, self.note)

    def on(self, recording: Recording) -> "Entry":
        """Return the entry with all that identifies a recording."""
        return self._replace(
            sound=recording.sound,
            recorder=printable(recording.recorder),
            recording_start=recording.start.isoformat() if recording.start else "",
            filename=printable(recording.name),
        )


def opinions(standing: Sequence[Entry]) -> dict[str, Opinion]:
    """Return what each reviewer says in the entries that stand on one call.

    One who has changed a verdict in two copies of a folder has two entries. Neither is known to be
    the later, so they are unsure until that reviewer has judged the call again.
    """
    if len(standing) == 1:
        return {standing[0].reviewer: standing[0].opinion}
    said: dict[str, set[Opinion]] = {}
    for entry in standing:
        said.setdefault(entry.reviewer, set()).add(entry.opinion)
    return {name: _majority(said[name], unanimous=True) for name in sorted(said)}


def given(by_reviewer: Mapping[str, Opinion]) -> dict[str, Opinion]:
    """Leave out the reviewers who have only a note on a call, or have withdrawn their verdict."""
    return {name: said for name, said in by_reviewer.items() if said.verdict != UNREVIEWED}


def combined(by_reviewer: Mapping[str, Opinion]) -> Opinion:
    """Return the majority of confirmations and rejections. A tie is unsure."""
    return _majority(by_reviewer.values())


def is_disputed(standing: Iterable[Entry]) -> bool:
    """Whether the entries on a call have different verdicts, or name different sounds."""
    votes = [entry for entry in standing if entry.verdict != UNREVIEWED]
    labels = {entry.other_label for entry in votes} - {""}
    return len({entry.verdict for entry in votes}) > 1 or len(labels) > 1


def _majority(said: Collection[Opinion], *, unanimous: bool = False) -> Opinion:
    if len(said) < 2:
        return next(iter(said), Opinion())
    votes = Counter(opinion.verdict for opinion in said if opinion.verdict != UNREVIEWED)
    lead = 0 if unanimous and len(votes) > 1 else votes[CONFIRMED] - votes[REJECTED]
    verdict = CONFIRMED if lead > 0 else REJECTED if lead < 0 else UNSURE if votes else UNREVIEWED
    labels = {opinion.other_label for opinion in said} - {""}
    other_label = labels.pop() if verdict == REJECTED and len(labels) == 1 else ""
    return Opinion(verdict, other_label, "; ".join(sorted({o.note for o in said} - {""})))


def standing_entries(entries: Sequence[Entry]) -> list[Entry]:
    """One copy of each entry that stands: that which knows its recording's sound, if any does."""
    replaced = {old for entry in entries for old in entry.replaces.split()}
    standing: dict[str, Entry] = {}
    for entry in entries:
        if entry.id not in replaced and entry.sound >= standing.get(entry.id, entry).sound:
            standing[entry.id] = entry
    return list(standing.values())


def printable(name: str) -> str:
    """Return a file's name as the tables have it, with escapes for bytes that are no UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _column(name: str) -> str:
    kind = Entry.__annotations__[name]
    if kind is str:
        return f"{name} TEXT CHECK (typeof({name}) = 'text')"
    if kind is int:
        return f"{name} INTEGER CHECK (typeof({name}) = 'integer' AND abs({name}) < 1e12)"
    return f"{name} REAL CHECK (typeof({name}) IN ('real', 'null'))"


_APPLICATION_ID = int.from_bytes(b"NARW")
_COLUMNS = ", ".join(Entry._fields)
# Copies of an entry may know different things: what it replaces, and its recording's sound.
_SCHEMA = (
    f"""CREATE TABLE log (
        {", ".join(map(_column, Entry._fields))},
        CHECK (kind IN {KINDS} AND verdict IN {STATES} AND channel >= 1),
        UNIQUE (id, replaces, sound) ON CONFLICT IGNORE
    )""",
    *(
        f"CREATE TRIGGER no_{change} BEFORE {change} ON log "
        "BEGIN SELECT RAISE(ABORT, 'the log is only appended to'); END"
        for change in ("update", "delete")
    ),
    "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# The others are text.
_SETTING_TYPES = {"min_calls": int, "moved_recordings": dict, "reviewers": dict}
_SETTING_TYPES |= dict.fromkeys(("min_effort_hours", "max_delay_s", "spreading"), float)
# The faults that lie in the file. The others lie in the disk, the access or another program.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


def read_log(folder: Path) -> list[Entry]:
    """Return a folder's entries in the order in which they came. A folder with no log has none."""
    if log_version(folder) < FORMAT_VERSION:
        return []
    with transaction(folder) as database:
        require_intact(database)
        rows = database.execute(f"SELECT {_COLUMNS} FROM log ORDER BY rowid")
        return list(map(Entry._make, rows))


def length(folder: Path) -> int:
    """Return how many entries `read_log` would."""
    if log_version(folder) < FORMAT_VERSION:
        return 0
    with transaction(folder) as database:
        return int(database.execute("SELECT count(*) FROM log").fetchone()[0])


def holds(folder: Path, entries: Iterable[Entry]) -> bool:
    """Return whether a folder has a log, and these entries are in it."""
    if log_version(folder) < FORMAT_VERSION:
        return False
    with transaction(folder) as database:
        query = "SELECT 1 FROM log WHERE id = ?"
        return all(database.execute(query, [entry.id]).fetchone() for entry in entries)


def read_settings(folder: Path) -> dict[str, Any]:
    """Return what review remembers of a folder, such as `timezone` and `min_calls`."""
    if not log_version(folder):
        return {}
    with transaction(folder) as database:
        rows = database.execute("SELECT name, value FROM settings")
        settings = {name: json.loads(value) for name, value in rows}
        for name, value in settings.items():
            if type(value) is not _SETTING_TYPES.get(name, str):
                raise ValueError(f"{name} cannot be {value!r}")
    return settings


def append(folder: Path, entries: Iterable[Entry] = (), **settings: Any) -> None:
    """Store entries and settings, all or none. They are on the disk when this returns."""
    with transaction(folder) as database:
        database.execute("BEGIN IMMEDIATE")
        insert(database, entries)
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        database.executemany("REPLACE INTO settings VALUES (?, ?)", rows)


def insert(database: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Add the entries that a log lacks, within a transaction. The first one makes the table."""
    if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
        for statement in _SCHEMA:
            database.execute(statement)
    marks = ", ".join("?" * len(Entry._fields))
    database.executemany(f"INSERT INTO log ({_COLUMNS}) VALUES ({marks})", entries)


def log_version(folder: Path) -> int:
    """Return the format of a folder's review.sqlite, or 0 if it has none or an empty one."""
    path = folder / LOG_FILE
    if not path.exists():
        return 0
    with transaction(folder) as database:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 0
        application_id = database.execute("PRAGMA application_id").fetchone()[0]
        version = database.execute("PRAGMA user_version").fetchone()[0]
    if application_id != _APPLICATION_ID or version < 1:
        raise InputError(f"{path} is not from narw_tf; move it away")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer narw_tf; upgrade")
    return int(version)


def require_intact(database: sqlite3.Connection) -> None:
    """Check a file before reviewed.csv, which is the way back, is written anew from it."""
    if database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise ValueError("it fails SQLite's check")


@contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open review.sqlite. Within the block, a ValueError or TypeError means that it is damaged."""
    # A connection of its own suits any thread. There is no write-ahead log, which fails on
    # network drives, and without which a copy of the one file holds every verdict.
    path = folder / LOG_FILE
    try:
        with closing(sqlite3.connect(path)) as database, database:
            yield database
    except InputError:
        raise
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        if getattr(error, "sqlite_errorname", _DAMAGE[0]).startswith(_DAMAGE):
            raise InputError(
                f"{path} is damaged ({error!s:.80}); move it away, and the verdicts are restored "
                "from reviewed.csv"
            ) from None
        raise InputError(
            f"cannot use {path} ({error}); check the disk and the folder's access, and close other "
            "programs that have it open"
        ) from None
