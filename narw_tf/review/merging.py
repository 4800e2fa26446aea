"""Bringing in the verdicts from a colleague's folder, which is left as it is."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from narw_tf.annotations.names import NameIndex
from narw_tf.errors import InputError
from narw_tf.scan.review_log import BOX, LOG_FILE, Entry, Opinion, log_version, read_log
from narw_tf.scan.review_migration import read_old_log
from narw_tf.scan.reviewed_table import ID_PREFIX, REVIEWED_FILE, read_reviewed
from narw_tf.scan.verdicts import Verdicts

_log = logging.getLogger(__name__)


def require_verdicts(other: Path) -> None:
    """Raise InputError unless a folder holds a log or a table, as far as no scan is needed."""
    _require_files(other)
    if not read_log(other) and log_version(other) not in (1, 2):
        _table_rows(other)


def new_entries(folder: Path, verdicts: Verdicts, other: Path) -> list[Entry]:
    """Return the entries of another folder that the log of this one lacks.

    Verdicts without a reviewer's name get the name of the other folder.

    Raises:
        InputError: If they cannot be read, or are about other recordings.
    """
    _require_files(other)
    logged = read_old_log(other, verdicts.scan) or read_log(other)
    theirs = list(_in_own_names(logged or _table_rows(other), verdicts, other))
    if theirs and not any(map(verdicts.key_of, theirs)):
        raise InputError(
            f"the verdicts in {other} are about other recordings, or other sound under the same "
            f"names, such as {theirs[0].filename}; merge a review of those that {folder} was "
            "scanned from"
        )
    parts = Path(os.path.relpath(other.resolve(), folder.resolve())).parts
    unnamed = "/".join(part for part in parts if part != "..") or other.resolve().name
    unnamed = unnamed.encode(errors="replace").decode()
    if logged:
        return list(_from_log(theirs, verdicts, unnamed))
    return list(_from_table(theirs, verdicts, unnamed, other / REVIEWED_FILE))


def _require_files(other: Path) -> None:
    if not any((other / name).is_file() for name in (LOG_FILE, REVIEWED_FILE)):
        raise InputError(
            f"--merge={other} holds no {LOG_FILE} or {REVIEWED_FILE}; give the folder that your "
            "colleague has reviewed"
        )


def _table_rows(other: Path) -> list[Entry]:
    path = other / REVIEWED_FILE
    return list(read_reviewed(path)) if path.exists() else []


def _in_own_names(theirs: list[Entry], verdicts: Verdicts, other: Path) -> Iterator[Entry]:
    """Where only a name is known, the colleague may have scanned the file from another folder."""
    recordings = verdicts.scan.recordings
    by_name = dict.fromkeys(sorted({e.filename for e in theirs if not e.sound}), str(other))
    matches = NameIndex({name: r.path for name, r in recordings.items()}).match(by_name)
    for entry in theirs:
        is_matched = not entry.sound and entry.filename in matches
        yield entry.on(recordings[matches[entry.filename]]) if is_matched else entry


def _from_log(theirs: Iterable[Entry], verdicts: Verdicts, unnamed: str) -> Iterator[Entry]:
    held = {(entry.id, entry.replaces, entry.sound) for entry in verdicts.entries}
    reviewers = {entry.id: entry.reviewer for entry in verdicts.entries}
    table_ids = {
        (_call(entry, verdicts), entry.reviewer, entry.opinion): entry.id
        for entry in verdicts.entries
        if entry.id.startswith(ID_PREFIX)
    }
    for entry in theirs:
        if not entry.reviewer and reviewers.get(entry.id) != "":
            # In a copy of this folder, a colleague without a name must not overrule its owner.
            kept = [old for old in entry.replaces.split() if reviewers.get(old) != ""]
            entry = entry._replace(
                reviewer=reviewers.get(entry.id, unnamed), replaces=" ".join(kept)
            )
        if (entry.id, entry.replaces, entry.sound) not in held:
            yield entry
        if table_ids and entry.id not in reviewers and not entry.id.startswith(ID_PREFIX):
            # A row that came earlier by a table was a copy of this entry, which takes its place.
            copy = table_ids.get((_call(entry, verdicts), entry.reviewer, entry.opinion))
            if copy:
                yield entry._replace(replaces=copy)


def _from_table(
    rows: Iterable[Entry], verdicts: Verdicts, unnamed: str, path: Path
) -> Iterator[Entry]:
    """A table has no history, so a row is the reviewer's last word unless the log has had it."""
    known_ids, outdated = {entry.id for entry in verdicts.entries}, 0
    history: dict[tuple[object, str], set[Opinion]] = defaultdict(set)
    for entry in verdicts.entries:
        history[_call(entry, verdicts), entry.reviewer].add(entry.opinion)
    for row in map(verdicts.from_table, rows):
        call, reviewer = _call(row, verdicts), row.reviewer or unnamed
        earlier = history[call, reviewer] | history[call, row.reviewer]
        standing = [e for e in verdicts.standing.get(str(call), ()) if e.reviewer == reviewer]
        vote = row.opinion[:2]
        is_overruled = any(said[:2] == vote for said in earlier) and any(
            entry.opinion[:2] != vote for entry in standing
        )
        outdated += is_overruled
        if not (is_overruled or row.id in known_ids or row.opinion in earlier):
            known_ids.add(row.id)
            yield row._replace(reviewer=reviewer, replaces=" ".join(e.id for e in standing))
    if outdated:
        _log.warning(
            f"Warning: {outdated:,} row(s) of {path} repeat verdicts that their reviewer has "
            f"changed since, and are left out. If they are newer, merge the folder's {LOG_FILE}."
        )


def _call(entry: Entry, verdicts: Verdicts) -> object:
    key = verdicts.key_of(entry)
    if key:
        return verdicts.find(key, is_box=entry.kind == BOX)
    return entry.filename, entry.channel, entry.start_ms, entry.end_ms, entry.label
