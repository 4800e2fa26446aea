"""`reviewed.csv`, and writing the tables that follow from the store without losing an edit."""

import csv
import hashlib
import io
import json
import logging
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from narw_tf.annotations.columns import LABEL, header_key
from narw_tf.annotations.formats import reviewed
from narw_tf.annotations.labels import DEFAULT_LABEL, without_formula_guard
from narw_tf.annotations.layout import read_table
from narw_tf.annotations.parsing import parse_table
from narw_tf.errors import InputError
from narw_tf.outputs import as_text, replaced_atomically
from narw_tf.review.store import Store, Verdict
from narw_tf.review.verdicts import combined, given
from narw_tf.scan.results import milliseconds

REVIEWED_FILE = "reviewed.csv"
_LATER_COLUMNS = ("other_label", "added", "low_hz", "high_hz", "reviewer", "note", "by_reviewer")
REVIEWED_HEADER = (*reviewed.HEADER, *_LATER_COLUMNS)
_OWN_FIELDS = ("verdict", "other_label", "note")  # What `by_reviewer` keeps of each verdict.

_log = logging.getLogger(__name__)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) for cell in row] for row in rows)
    return text.getvalue()


def reviewed_line(verdicts: Collection[Verdict]) -> str:
    """The line of `reviewed.csv` for the reviewers' verdicts on one call. Empty without any."""
    if not (votes := given(verdicts)):
        return ""
    call = combined(votes)
    own = {each.reviewer: [getattr(each, name) for name in _OWN_FIELDS] for each in votes}
    row = (
        *(call.filename, call.channel, call.start_ms / 1000, call.end_ms / 1000, call.label),
        *(call.verdict, call.other_label, int(call.is_added), call.low_hz, call.high_hz),
        "; ".join(sorted(filter(None, own))),
        "; ".join(sorted({each.note for each in verdicts} - {""})),
        json.dumps(own, ensure_ascii=False, sort_keys=True) if len(own) > 1 else "",
    )
    return csv_text([row])


def restore_verdicts(folder: Path, store: Store) -> None:
    """Fill a new store from a reviewed.csv, which would otherwise be emptied."""
    path = folder / REVIEWED_FILE
    if store.setting(REVIEWED_FILE) or not path.exists() or store.verdicts():
        return
    if verdicts := list(_read_reviewed(path)):
        store.record(verdicts)
        _log.info(f"Took {len(verdicts):,} verdicts from {path}.")


def _read_reviewed(path: Path) -> Iterator[Verdict]:
    parsed, table = parse_table(path, None, None), read_table(path)
    if (rows := parsed.rows).empty:
        return
    if parsed.on_clock or rows[["name", "verdict"]].isna().any(axis=None):
        raise InputError(
            f"{path} lacks some of the columns {','.join(reviewed.HEADER)}; move it away"
        )
    # Other readers take a relabelled detection for a call of its new label.
    is_relabelled = reviewed.other_labels(table) != ""
    labels = rows["label"].mask(is_relabelled, table.column(LABEL))
    rows = rows.assign(
        verdict=rows["verdict"].mask(is_relabelled, reviewed.REJECTED),
        start=milliseconds(rows["start"]),
        end=milliseconds(rows["end"]),
        label=labels.fillna(DEFAULT_LABEL).map(without_formula_guard),
    )
    for name in _LATER_COLUMNS:
        cells = table.column((header_key(name),))
        rows[name] = "" if cells is None else cells.map(without_formula_guard)
    stamp_us = path.stat().st_mtime_ns // 1000
    for row in rows.itertuples():
        try:
            low_hz, high_hz = (
                float(cell.replace(",", ".")) if cell else None
                for cell in (row.low_hz, row.high_hz)
            )
            call = Verdict(
                *(row.name, row.channel, row.start, row.end, row.label),
                is_added=bool(float(row.added.replace(",", ".") or 0)),
                low_hz=low_hz,
                high_hz=high_hz,
                stamp_us=stamp_us,
            )
            own = {row.reviewer: (row.verdict, row.other_label, row.note)}
            for reviewer, cells in (json.loads(row.by_reviewer or "{}") or own).items():
                verdict, other_label, note = map(str, cells)
                if verdict not in reviewed.VERDICTS:
                    raise ValueError(f"{verdict!r} is no verdict")
                yield call._replace(
                    reviewer=reviewer, verdict=verdict, other_label=other_label, note=note
                )
        except (ValueError, TypeError, AttributeError) as error:
            problem = f"a cell is not as review wrote it ({error!s:.80}); correct or empty it"
            raise table.fault(row.Index, problem) from None


def remove_table(path: Path, store: Store) -> None:
    """Delete a table that `replace_table` wrote, unless it has been edited since."""
    with suppress(OSError):
        if _digest(path.read_bytes()) == store.setting(path.name):
            path.unlink()


def replace_table(path: Path, store: Store, text: str) -> None:
    """Write a table. If someone has edited it since the last time, that version is kept aside."""
    content = text.encode(errors="backslashreplace")
    try:
        old, new = _digest(path.read_bytes()) if path.exists() else None, _digest(content)
        if old not in (None, new, store.setting(path.name)):
            copy = path.with_suffix(f".edited-{old}.csv")
            shutil.copyfile(path, copy)
            _log.warning(
                f"Warning: {path} was edited, and is written anew. The edits are in {copy}."
            )
        if old != new:
            with replaced_atomically(path) as scratch:
                scratch.write_bytes(content)
        store.remember(path.name, new)
    except OSError as error:
        raise InputError(
            f"cannot write {path} ({error.strerror}); close it in other programs, and check the "
            "disk. The verdicts are safe in review.sqlite"
        ) from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
