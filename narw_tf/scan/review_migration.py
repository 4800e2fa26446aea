"""Opening the `review.sqlite` of earlier releases.

Versions 1 and 2 knew recordings by name, and held last words beside a history.
"""

import hashlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from narw_tf.annotations.reviewed import CONFIRMED
from narw_tf.errors import InputError
from narw_tf.models.metadata import is_upcall
from narw_tf.recordings import storage
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.sound import sound_digest
from narw_tf.scan import review_log
from narw_tf.scan.results import ScanResults

Row = dict[str, Any]

_PLACE = ("channel", "start_ms", "end_ms", "label")
_OPINION = ("verdict", "other_label", "note")
_BAND = ("low_hz", "high_hz")
_NOT_IN_VERSION_1: Row = dict.fromkeys(_BAND) | {
    "reviewer": "",
    "other_label": "",
    "note": "",
    "is_added": 0,
}


def migrate_review(folder: Path, scan: ScanResults) -> None:
    """Convert a folder's review.sqlite if it is old, with its history and its audits.

    Args:
        scan: The folder's scan, before any of its names has come to mean another recording.
    """
    entries = read_old_log(folder, scan)
    if entries is None:
        return
    with review_log.transaction(folder) as database:
        database.execute("BEGIN IMMEDIATE")
        for table in ("verdicts", "history", "audits"):
            database.execute(f"DROP TABLE IF EXISTS {table}")
        review_log.insert(database, entries)


def read_old_log(folder: Path, scan: ScanResults) -> list[review_log.Entry] | None:
    """Return the entries that an old review.sqlite comes to, or None if it is not an old one."""
    version = review_log.log_version(folder)
    if version not in review_log.OLD_VERSIONS:
        return None
    with review_log.transaction(folder) as database:
        review_log.require_intact(database)
        database.row_factory = sqlite3.Row
        history, last_words = (
            [_NOT_IN_VERSION_1 | dict(row) for row in database.execute(query)]
            for query in ("SELECT * FROM history ORDER BY rowid", "SELECT * FROM verdicts")
        )
        audits = list(map(dict, database.execute("SELECT * FROM audits"))) if version > 1 else []
        # The last words were the record. They end the history, unless rows of that were lost.
        ends = {_register(row): row for row in history}
        history += [row for row in last_words if ends.get(_register(row)) != row]
        entries = list(_entries(history, audits, scan))
        # The log's own checks find the rows that make no sense.
        scratch = sqlite3.connect(":memory:")
        review_log.insert(scratch, entries)
        scratch.close()
    return entries


def _register(row: Row) -> tuple[object, ...]:
    return row["filename"], *(row[name] for name in _PLACE), row["reviewer"]


def _entries(
    history: list[Row], audits: list[Row], scan: ScanResults
) -> Iterator[review_log.Entry]:
    by_file = defaultdict(list)
    for row in history:
        by_file[row["filename"], row["path"]].append(row)
    blanks = _judged_recordings(by_file, scan)
    latest_paths = {row["filename"]: row["path"] for row in history}
    last_ids: dict[tuple[object, ...], str] = {}
    repeats: Counter[str] = Counter()

    def new_id(row: Row, *content: object) -> str:
        """Folders that shared a verdict give it one id, whatever name its reviewer had there."""
        text = repr((row["filename"].rpartition("/")[2], [row[name] for name in _PLACE], content))
        repeats[text] += 1
        return hashlib.sha256(f"{text}{repeats[text]}".encode()).hexdigest()[:20]

    for row in history:
        stamp = row.get("stamp_us") or 0
        entry = blanks[row["filename"], row["path"]]._replace(
            id=new_id(row, row["judged_at"][:19], stamp % 10**6, *(row[n] for n in _OPINION)),
            replaces=last_ids.get(_register(row), ""),
            kind=review_log.BOX if row["is_added"] else review_log.DETECTION,
            species="RIWH/RW_UPCALL" if is_upcall(row["label"]) else "",
            logged_at=row["judged_at"],
            **{name: row[name] for name in ("reviewer", "score", *_BAND, *_PLACE, *_OPINION)},
        )
        last_ids[_register(row)] = entry.id
        yield entry
    for row in audits:
        name = row["filename"]
        blank = blanks.get((name, latest_paths.get(name))) or _by_name(name, scan)
        yield blank._replace(
            id=new_id(row, review_log.AUDIT),
            kind=review_log.AUDIT,
            verdict=CONFIRMED,
            **{name: row[name] for name in ("reviewer", *_PLACE)},
        )


def _judged_recordings(
    by_file: Mapping[tuple[str, str | None], list[Row]], scan: ScanResults
) -> dict[tuple[str, str | None], review_log.Entry]:
    """For each name and path that was judged, an entry that says which recording that was.

    It is the one that the scan has at that path, or else the sound that still lies there, or else
    the one of that name. After a folder was renamed, it is the only file of the same name whose
    detections have the very places and scores that were judged.
    """
    by_path = {str(recording.path): recording for recording in scan.recordings.values()}
    blanks = {}
    lost: dict[object, tuple[str, str | None]] = {}
    for (name, path), rows in by_file.items():
        blank = review_log.Entry().on(by_path[path]) if path in by_path else _by_name(name, scan)
        if path and path not in by_path and not storage.is_remote(storage.as_path(path)):
            with suppress(InputError), open_audio(storage.as_path(path)) as decoder:
                blank = blank._replace(sound=sound_digest(decoder))
        blanks[name, path] = blank
        if not blank.sound and name not in scan.recordings:
            lost |= {_fingerprint(row): (name, path) for row in rows}
    matches = defaultdict(set)
    for row in scan.detections.to_dict("records") if lost else ():
        if _fingerprint(row) in lost:
            matches[lost[_fingerprint(row)]].add(row["filename"])
    return blanks | {
        old: _by_name(new.pop(), scan) for old, new in matches.items() if len(new) == 1
    }


def _by_name(name: str, scan: ScanResults) -> review_log.Entry:
    recording = scan.recordings.get(name)
    return (
        review_log.Entry().on(recording)
        if recording
        else review_log.Entry(filename=storage.printable(name))
    )


def _fingerprint(row: Mapping[Any, Any]) -> tuple[object, ...]:
    return row["filename"].rpartition("/")[2], *(row[name] for name in _PLACE), row["score"]
