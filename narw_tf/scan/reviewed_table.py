"""`reviewed.csv`: a call's row, and reading the table where there is no log to read."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from narw_tf.annotations import reviewed
from narw_tf.annotations.columns import LABEL, header_key
from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.annotations.layout import read_table
from narw_tf.annotations.parsing import parse_table
from narw_tf.errors import InputError
from narw_tf.outputs import from_text
from narw_tf.recordings.recording import Recording
from narw_tf.scan.review_log import BOX, DETECTION, Entry, Opinion, combined, given, printable

REVIEWED_FILE = "reviewed.csv"
ID_PREFIX = "table-"  # Of the entries that come from a table.

_READ = ("other_label", "added", "low_hz", "high_hz", "reviewer", "note", "by_reviewer", "score")
HEADER = (*reviewed.HEADER, *_READ, "start_time", "end_time", "snr_db")


def cells(
    key: tuple[str, int, int, int, str],
    by_reviewer: Mapping[str, Opinion],
    recording: Recording | None,
    is_added: bool,
    low_hz: float | None,
    high_hz: float | None,
    score: float | None,
    snr_db: float | None,
) -> tuple[object, ...]:
    """Return a call's cells under `HEADER`, or none if it has no verdict."""
    votes, result = given(by_reviewer), combined(by_reviewer)
    if not votes:
        return ()
    filename, channel, start_ms, end_ms, label = key
    start_s, end_s = start_ms / 1000, end_ms / 1000
    return (
        *(printable(filename), channel, start_s, end_s, label, result.verdict, result.other_label),
        *((1, _known(low_hz), _known(high_hz)) if is_added else (0, None, None)),
        "; ".join(filter(None, votes)),
        result.note,
        json.dumps(votes, ensure_ascii=False) if len(votes) > 1 else "",
        _known(score),
        recording.clock_time(start_s) if recording else "",
        recording.clock_time(end_s, is_end=True) if recording else "",
        _known(snr_db),
    )


def row_id(row: Entry) -> str:
    """Return an id from a row's content, so that every copy of a table gives the same entries."""
    recording = row.filename.rpartition("/")[2], row.sound
    place = row.channel, row.start_ms, row.end_ms, row.label
    content = repr((recording, place, row.reviewer, row.verdict, row.other_label, row.note))
    return ID_PREFIX + hashlib.sha256(content.encode()).hexdigest()[:20]


def read_reviewed(path: Path) -> Iterator[Entry]:
    """Yield each reviewer's verdict on each call, as an entry with no id and no sound.

    Raises:
        InputError: If the table lacks a column, or a cell cannot be read.
    """
    parsed, table = parse_table(path, None, None), read_table(path)
    rows = parsed.rows
    if rows.empty:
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
        label=labels.fillna(DEFAULT_LABEL).map(from_text),
    )
    for name in (*_READ, "snr_db"):
        column = table.column((header_key(name),))
        rows[name] = "" if column is None else column.map(from_text)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    for row in rows.itertuples():
        try:
            call = Entry(
                kind=BOX if _number(row.added) else DETECTION,
                filename=printable(row.name),
                channel=int(row.channel),
                start_ms=round(row.start * 1000),
                end_ms=round(row.end * 1000),
                label=row.label,
                logged_at=now,
                score=_number(row.score),
                low_hz=_number(row.low_hz),
                high_hz=_number(row.high_hz),
                snr_db=_number(row.snr_db),
            )
            own = {row.reviewer: (row.verdict, row.other_label, row.note)}
            for reviewer, said in (json.loads(row.by_reviewer or "{}") or own).items():
                verdict, other_label, note = (printable(str(cell)) for cell in said)
                if verdict not in reviewed.VERDICTS:
                    raise ValueError(f"{verdict!r} is no verdict")
                other_label = other_label if verdict == reviewed.REJECTED else ""
                yield call._replace(
                    reviewer=printable(reviewer),
                    verdict=verdict,
                    other_label=other_label,
                    note=note,
                )
        except (ValueError, TypeError, AttributeError) as error:
            problem = f"a cell is not as review wrote it ({error!s:.80}); correct or empty it"
            raise table.fault(row.Index, problem) from None


def _number(cell: str) -> float | None:
    return _known(float(cell.replace(",", "."))) if cell else None


def _known(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
