"""`scores.sqlite`, which holds all that a scan has computed from audio."""

import hashlib
import io
import json
import os
import secrets
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo
from narw_tf.errors import InputError
from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.models.windows import Grid
from narw_tf.outputs import OwnFiles, as_text, replaced_atomically
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Header, Recording
from narw_tf.recordings.storage import as_path

FORMAT_VERSION = 3
DATABASE_FILE = "scores.sqlite"
MODELS_FOLDER, AUDACITY_FOLDER = "models", "audacity"
UNREADABLE, NOT_FETCHED = "unreadable", "not_fetched"

_BUSY_TIMEOUT_S = 120
_MAX_NAME_BYTES = 255
_DESCRIBED = ("name", "start", "recorder", "restarts", "clock_warning")
# The journal is SQLite's default one, as its write-ahead log does not work on network disks.
_SCHEMA = f"""
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE models (id INTEGER PRIMARY KEY, sha256 TEXT UNIQUE, grid TEXT, classes TEXT);
CREATE TABLE recordings (id INTEGER PRIMARY KEY, path BLOB, description TEXT);
-- `doubts` holds 1 − score of the windows that begin in the file, `position` is that of the file on
-- the grid of windows, and `blocks` has a checksum of the audio behind each block of them.
CREATE TABLE scores (
    recording INTEGER, model INTEGER, position INTEGER, windows INTEGER, blocks BLOB,
    picked_from INTEGER, picked_down_to TEXT, noise BLOB, doubts BLOB,
    PRIMARY KEY (recording, model)
);
-- `centre` counts samples at the model's rate.
CREATE TABLE detections (
    recording INTEGER, model INTEGER, channel INTEGER, label TEXT, centre INTEGER,
    start_ms INTEGER, end_ms INTEGER, score REAL, is_measured INTEGER,
    call_start REAL, call_end REAL, low_hz REAL, high_hz REAL, peak_hz REAL, snr_db REAL,
    PRIMARY KEY (recording, model, channel, label, centre)
) WITHOUT ROWID;
CREATE INDEX unmeasured ON detections (model) WHERE NOT is_measured;
CREATE TABLE clips (recording INTEGER PRIMARY KEY, checksum INTEGER, audio BLOB);
CREATE TABLE edges (
    recording INTEGER, first_frame INTEGER, frames INTEGER, samples BLOB,
    PRIMARY KEY (recording, first_frame)
);
-- `message` is NULL once it has been delivered. `due` is in seconds since 1970.
CREATE TABLE deliveries (
    id TEXT, recording INTEGER, channel INTEGER, label TEXT, centre_ms INTEGER,
    message TEXT, tries INTEGER, due REAL
);
CREATE INDEX waiting ON deliveries (tries, due) WHERE message IS NOT NULL;
CREATE INDEX waiting_by_id ON deliveries (id) WHERE message IS NOT NULL;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
COMPUTED_TABLES = ("scores", "detections", "clips", "edges")  # Each has a column `recording`.


class Entry(NamedTuple):
    """What a scan knows of one recording, whether or not its file is still there.

    Attributes:
        version: The file's size and time when it was last opened.
        info: None if it could not be read. `failure` is then its status, and `error` says why.
        sound: Its digest, and `opening` that of its first samples. Both are empty for a recording
            of an older folder that has not been seen since; `older_opening` then identifies it.
        earlier_sounds: The digests that it had before it grew.
        stamp: Changes whenever its audio may have.
        header: None if it has not been read.
        gaps_s: By channel, the spans that are no effort. None until the file has been scanned.
        invalid_s: By channel, how many seconds hold invalid samples.
        recording: As its name and header describe it. None if the tables leave it out.
        original: The id of the recording that counts in its place, if it is a copy.
        previous: The id of the recording that ends as it begins.
        is_replaced: Whether other files hold the audio of this removed one. None until some have
            covered its time.
        successor: The id of the one file that does, such as a copy or a conversion.
    """

    id: int
    path: Path
    version: str = ""
    is_present: bool = True
    info: AudioInfo | None = None
    failure: str = ""
    error: str = ""
    sound: str = ""
    opening: str = ""
    older_opening: tuple[int, list[float]] | None = None
    earlier_sounds: tuple[str, ...] = ()
    stamp: int = 0
    header: Header | None = None
    gaps_s: Mapping[int, list[Span]] | None = None
    invalid_s: Mapping[int, int] | None = None
    recording: Recording | None = None
    original: int | None = None
    previous: int | None = None
    is_replaced: bool | None = None
    successor: int | None = None


class ScanModel(NamedTuple):
    """One model that has scanned a folder, or another tool whose detections the folder holds.

    Attributes:
        classes: For each label, its entry of `classes` in `config.json`, threshold included.
    """

    id: int
    sha256: str
    grid: Grid
    classes: list[dict[str, Any]]

    @property
    def thresholds(self) -> dict[str, float]:
        return {sound["label"]: sound["threshold"] for sound in self.classes}

    def file(self, folder: Path) -> Path:
        """Return where the folder keeps its copy of the model."""
        return folder / MODELS_FOLDER / f"{self.sha256[:16]}.keras"

    def keep_copy(self, folder: Path, source: Path) -> None:
        if self.find(folder) != self.file(folder):
            OwnFiles(folder).add([self.file(Path()).as_posix()])
            with replaced_atomically(self.file(folder)) as scratch:
                shutil.copyfile(source, scratch)

    def find(self, folder: Path) -> Path | None:
        """Return the folder's copy, or else the model where it was given, if it is the same."""
        for source in filter(None, (self.file(folder), self.classes[0].get("model"))):
            with suppress(InputError):
                if read_metadata(source).sha256 == self.sha256:
                    return model_file(source)
        return None


class ScoreState(NamedTuple):
    """The small columns of a row of `scores`. `blocks` is None for those of an older folder."""

    position: int
    windows: int
    blocks: bytes | None
    picked_from: int | None = None
    picked_down_to: str | None = None


class Scan:
    """An open `scores.sqlite`, with its small tables in memory. Write within `changing()`."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self.database = folder, database
        query = "SELECT CAST(file AS BLOB) FROM pragma_database_list"
        self.path = Path(os.fsdecode(database.execute(query).fetchone()[0]))
        self.reload()

    def reload(self) -> None:
        database = self.database
        with decoding():
            self.settings = read_settings(database)
            rows = database.execute("SELECT * FROM models").fetchall()
            self.all_models = {
                sha256: ScanModel(id_, sha256, Grid(**json.loads(grid)), json.loads(classes))
                for id_, sha256, grid, classes in rows
            }
            rows = database.execute("SELECT * FROM recordings").fetchall()
            self.entries = {row[0]: _entry(*row) for row in rows}
            columns = ", ".join(ScoreState._fields)
            rows = database.execute(f"SELECT recording, model, {columns} FROM scores").fetchall()
            self.states = {(row[0], row[1]): ScoreState(*row[2:]) for row in rows}

    @property
    def models(self) -> list[ScanModel]:
        """The models whose detections the tables show."""
        with decoding():
            return [self.all_models[sha256] for sha256 in self.settings.get("models", ())]

    def shown(self) -> list[tuple[Entry, Recording]]:
        """Return the recordings that the tables show, in the order of their names."""
        pairs = [(entry, entry.recording) for entry in self.entries.values() if entry.recording]
        return sorted(pairs, key=lambda pair: pair[1].name)

    def channels_of(self, info: AudioInfo) -> list[int]:
        """Return the numbers of a file's channels that are to be scanned."""
        chosen = self.settings.get("channels") or range(1, info.channels + 1)
        return [number for number in chosen if number <= info.channels]

    def has_scores(self, entry: Entry) -> bool:
        return any((entry.id, model.id) in self.states for model in self.all_models.values())

    def scanned_by(self) -> list[ScanModel]:
        """Return the models that have scores, whether or not the tables show them."""
        ids = {model for _, model in self.states}
        return [model for model in self.all_models.values() if model.id in ids]

    def holder_of(self, entry: Entry) -> Entry:
        """Return the recording that counts for an entry: itself, its original or its successor."""
        for _ in self.entries:  # Files can come and go so that this would lead in a circle.
            other = entry.original or (None if entry.is_present else entry.successor)
            if other is None:
                break
            entry = self.entries[other]
        return entry

    def remember(self, **settings: Any) -> None:
        for name, value in settings.items():
            text = json.dumps(value)
            if name not in self.settings or self.settings[name] != json.loads(text):
                self.database.execute("REPLACE INTO settings VALUES (?, ?)", (name, text))
                self.settings[name] = json.loads(text)

    def save_model(self, sha256: str, grid: Grid, classes: list[dict[str, Any]]) -> None:
        known = self.all_models.get(sha256)
        id_ = known.id if known else len(self.all_models) + 1
        model = ScanModel(id_, sha256, grid, json.loads(json.dumps(classes)))
        if model != known:
            fields = {name: getattr(grid, name) for name in Grid.__dataclass_fields__}
            row = (id_, sha256, json.dumps(fields), json.dumps(classes))
            self.database.execute("REPLACE INTO models VALUES (?, ?, ?, ?)", row)
            self.all_models[sha256] = model

    def save_entries(self, entries: Iterable[Entry]) -> None:
        """Write those that differ from what is stored."""
        changed = [entry for entry in entries if _differs(entry, self.entries.get(entry.id))]
        if changed:
            rows = map(_row, changed)
            self.database.executemany("REPLACE INTO recordings VALUES (?, ?, ?)", rows)
            self.entries |= {entry.id: entry for entry in changed}

    def forget_scores(self, entry: Entry) -> None:
        """Delete what was computed from a recording that is about to be scanned anew."""
        for table in COMPUTED_TABLES:
            self.database.execute(f"DELETE FROM {table} WHERE recording = ?", (entry.id,))
        for model in self.all_models.values():
            self.states.pop((entry.id, model.id), None)

    def scores(self, entry_id: int, model: ScanModel) -> NDArray[np.float64]:
        """Return `(channels, windows, labels)`."""
        query = "SELECT doubts FROM scores WHERE recording = ? AND model = ?"
        with decoding():
            (doubts,) = self.database.execute(query, (entry_id, model.id)).fetchone()
            return 1 - unpacked(doubts).astype(np.float64)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One transaction. If it changes anything, the scan gets a new `revision`."""
        changes = self.database.total_changes
        with self.database:
            yield
            if self.database.total_changes != changes:
                self.remember(revision=secrets.token_hex(8))


@contextmanager
def connect(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a database of any version. Whatever SQLite raises in the block is an InputError."""
    if not (create or path.is_file()):
        raise InputError(
            f"{path.parent} holds no {DATABASE_FILE}; give the --output_dir of detect or search, "
            "or repeat that command, which keeps any verdicts"
        )
    with (
        refusing_damage(path),
        closing(sqlite3.connect(path, _BUSY_TIMEOUT_S, check_same_thread=False)) as database,
    ):
        version = version_of(database)
        if version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer narw_tf; upgrade narw_tf")
        if create and not version:
            database.executescript(_SCHEMA)
        yield database


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise _input_error(path, error) from None


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def read_settings(database: sqlite3.Connection) -> dict[str, Any]:
    with decoding():
        rows = database.execute("SELECT name, value FROM settings").fetchall()
        return {name: json.loads(value) for name, value in rows}


@contextmanager
def decoding() -> Iterator[None]:
    """SQLite does not notice damage inside a value."""
    try:
        yield
    except InputError:
        raise
    except (zlib.error, AttributeError, EOFError, LookupError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(repr(error)) from None


def packed(values: NDArray[Any], level: int = 0) -> bytes:
    """Return an array in NumPy's format, through zlib. Level 1 pays for scores, mostly 0."""
    header = _header_of(values.shape, values.dtype)
    return zlib.compress(header + values.tobytes(), level)


def unpacked(content: bytes) -> NDArray[Any]:
    with decoding():
        stream = io.BytesIO(zlib.decompress(content))
        end = 10 + int.from_bytes(stream.getvalue()[8:10], "little")
        shape, is_fortran, dtype = _array_header(stream.read(end))
        return np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if is_fortran else "C")


def packed_scores(scores: NDArray[np.floating]) -> bytes:
    """Store 1 − score, of which float32 keeps the digits that rank the scores near 1."""
    return packed((1 - scores).astype(np.float32), 1)


def checksum(*values: object) -> int:
    return zlib.crc32(repr(values).encode(errors="backslashreplace"))


def delivery_id(filename: str, channel: int, start_ms: int, end_ms: int, label: str) -> str:
    """Digest a detection's cells in `detections.csv`."""
    cells = [filename, str(channel), f"{start_ms / 1000:.3f}", f"{end_ms / 1000:.3f}", label]
    return hashlib.sha256(json.dumps(list(map(as_text, cells))).encode()).hexdigest()[:16]


def audacity_name(filename: str, channel: int | None) -> str:
    """Name a recording's label file. A name too long is cut, and kept unique by a digest."""
    folder, slash, name = filename.rpartition("/")
    ending, encoded = f".channel{channel}" * bool(channel) + ".labels.txt", name.encode()
    if len(encoded) + len(ending) > _MAX_NAME_BYTES:
        name = f"{encoded[:200].decode(errors='ignore')}~{zlib.crc32(encoded):08x}"
    return f"{AUDACITY_FOLDER}/{folder}{slash}{name}{ending}"


# For a short file, `np.save` and `np.load` spend most of their time on the header.
@lru_cache(256)
def _header_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    buffer, description = io.BytesIO(), np.lib.format.dtype_to_descr(dtype)
    fields = {"descr": description, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


@lru_cache(256)
def _array_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header[8:]))


def _input_error(path: Path, error: sqlite3.DatabaseError) -> InputError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return InputError(
            f"cannot use {path} ({error}); make room on its disk or allow writing there, and "
            "repeat the command without --overwrite, as all that was saved is still there"
        )
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return InputError(f"another program holds {path}; close that, and repeat the command")
    return InputError(
        f"{path} is damaged ({error}); restore a copy of it, or move it away and scan again"
    )


def _differs(entry: Entry, stored: Entry | None) -> bool:
    if entry != stored:
        return True
    # Recordings compare as equal without their warnings and the zones of their times.
    new, old = entry.recording, stored.recording
    if new is None or old is None:
        return False
    zones = [recording.start and recording.start.tzinfo for recording in (new, old)]
    return new.clock_warning != old.clock_warning or zones[0] != zones[1]


def _row(entry: Entry) -> tuple[int, bytes, str]:
    fields = entry._asdict()
    del fields["id"], fields["path"]
    if entry.info:
        fields["info"] = vars(entry.info)
    if entry.recording:
        fields["recording"] = {name: getattr(entry.recording, name) for name in _DESCRIBED}
    stated = {name: value for name, value in fields.items() if value != Entry._field_defaults[name]}
    return entry.id, os.fsencode(entry.path), json.dumps(stated, default=datetime.isoformat)


def _entry(id_: int, path_bytes: bytes, description: str) -> Entry:
    path, fields = as_path(os.fsdecode(path_bytes)), json.loads(description)
    if "info" in fields:
        fields["info"] = AudioInfo(**fields["info"])
    if "gaps_s" in fields:
        gaps_s = fields["gaps_s"].items()
        fields["gaps_s"] = {int(n): [(a, b) for a, b in spans] for n, spans in gaps_s}
    if "invalid_s" in fields:
        fields["invalid_s"] = {int(n): seconds for n, seconds in fields["invalid_s"].items()}
    fields["earlier_sounds"] = tuple(fields.get("earlier_sounds", ()))
    if "recording" in fields:
        name, start, recorder, restarts, warning = map(fields["recording"].get, _DESCRIBED)
        fields["recording"] = Recording(
            name=name,
            path=path,
            start=start and datetime.fromisoformat(start),
            recorder=recorder,
            restarts=tuple((at_s, datetime.fromisoformat(time)) for at_s, time in restarts),
            sound=fields.get("sound", ""),
            clock_warning=warning,
        )
    return Entry(id_, path, **fields)
