"""Reading the tables of a scan, and naming any cell that a spreadsheet or a hand has spoilt."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from narw_tf.annotations.columns import header_key
from narw_tf.annotations.labels import without_formula_guard
from narw_tf.annotations.layout import NotATableError, read_table
from narw_tf.annotations.table import Table
from narw_tf.errors import InputError
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording, Restart, describe_recordings, parse_restarts
from narw_tf.recordings.storage import as_path
from narw_tf.scan.conditions import STATES
from narw_tf.scan.tables import EFFORT_FILE

KEY = ["filename", "channel", "start_ms", "end_ms", "label"]  # What identifies a detection.
REMEDY = "correct it, or run detect again with --overwrite, which keeps the verdicts"
MAX_NUMBER = 1e9

_SPAN = re.compile(r"(\d+(?:\.\d*)?)-(\d+(?:\.\d*)?)")
_CONDITION_NUMBERS = ("seconds", "level_p50_db", "noise_rise_db", "low_hz", "high_hz", "offset_s")
_FORMAT_COLUMNS = ("sample_rate_hz", "channels", "bit_depth")


class Effort(NamedTuple):
    """What `effort.csv` gives to `ScanResults`."""

    recordings: dict[str, Recording]
    durations_s: dict[str, float]
    effort_s: dict[str, list[Span]]
    statuses: dict[str, str]
    unscanned_labels: dict[str, set[str]]
    formats: dict[str, tuple[int, ...]]
    warnings: list[str]


def read_effort(path: Path, time_pattern: str | None) -> Effort:
    table = _read_table(path, "start_time")
    recordings, (durations_s, effort_s) = _recordings(table, time_pattern), _effort(table)
    pairs = zip(_column(table, "filename"), _optional(table, "status"), strict=True)
    statuses, warnings = {name: status for name, status in pairs if status != "ok"}, []
    harps = [name for name in recordings if name.lower().endswith((".x.wav", ".x.flac"))]
    if harps and not table.has(("restarts",)):
        warnings.append(
            f"{len(harps):,} HARP file(s), such as {harps[0]}, were scanned without the times "
            "in their headers, so on a duty cycle their days are wrong; run detect again with "
            "--overwrite, which keeps the verdicts."
        )
    unscanned, formats = _unscanned_labels(table), _formats(table)
    return Effort(recordings, durations_s, effort_s, statuses, unscanned, formats, warnings)


def read_detections(path: Path, listed: Collection[str] | None) -> pd.DataFrame:
    """Return the columns of `KEY`, and `score`. With `listed`, any other filename is refused."""
    table = _read_table(path, "start")
    names, channels = _column(table, "filename"), _column(table, "channel")
    table.refuse(names, names == "", f"so the row belongs to no recording; {REMEDY}")
    channel = _numbers(table, channels)
    table.refuse(channels, (channel < 1) | (channel % 1 > 0), f"which is no channel; {REMEDY}")
    ends = _column(table, "end")
    start_s, end_s = _numbers(table, _column(table, "start")).clip(lower=0), _numbers(table, ends)
    table.refuse(ends, end_s < start_s, f"which is before the start; {REMEDY}")
    rows = {
        "filename": names,
        "channel": channel.astype(np.int64),
        "start_ms": milliseconds(start_s),
        "end_ms": milliseconds(end_s),
        "label": _column(table, "label"),
        "score": _numbers(table, _column(table, "score")),
    }
    if listed is not None:
        table.refuse(names, ~names.isin(set(listed)), f"which is not in {EFFORT_FILE}; {REMEDY}")
    return pd.DataFrame(rows).drop_duplicates(KEY).reset_index(drop=True)


def read_conditions(path: Path | None) -> pd.DataFrame:
    """Read `conditions.csv`. Without a path, return only its columns."""
    texts = ("recorder", "state", "level_re", "filename")
    if path is None:
        empty = pd.DataFrame(columns=_CONDITION_NUMBERS, dtype=float)
        return empty.assign(**dict.fromkeys((*texts, "start"), ""))
    table = _read_table(path, "start_time")
    columns = {name: _column(table, name) for name in (*texts, *_CONDITION_NUMBERS, "start_time")}
    states, starts = columns["state"], columns.pop("start_time")
    table.refuse(states, ~states.isin(STATES), f"which is none of {', '.join(STATES)}; {REMEDY}")
    for name in _CONDITION_NUMBERS:
        cells = columns[name]
        columns[name] = _numbers(table, cells if name == "seconds" else cells[cells != ""])
    times = [
        _clock_time(table, starts, row, text) if text else None for row, text in starts.items()
    ]
    return pd.DataFrame(columns | {"start": pd.Series(times, starts.index, object)})


def described(paths: dict[str, Path], time_pattern: str | None) -> dict[str, Recording]:
    """Describe recordings by their paths alone."""
    recordings = describe_recordings(paths, None, time_pattern, read_headers=False)
    return {recording.name: recording for recording in recordings}


def milliseconds(seconds: pd.Series) -> pd.Series:
    return (seconds * 1000).round().astype(np.int64)


def is_list_of(value: object, *types: type) -> bool:
    return isinstance(value, list) and all(type(each) in types for each in value)


def _unscanned_labels(table: Table) -> dict[str, set[str]]:
    names, cells = _column(table, "filename"), _optional(table, "unscanned_labels")
    unscanned: dict[str, set[str]] = {}
    for row, text in cells[cells != ""].items():
        labels = None
        with suppress(ValueError):
            labels = json.loads(text)
        if not is_list_of(labels, str):
            raise table.bad_cell(cells, row, f'and not like ["upcall"]; {REMEDY}')
        unscanned.setdefault(names[row], set()).update(labels or ())
    return unscanned


def _formats(table: Table) -> dict[str, tuple[int, ...]]:
    columns = (_numbers(table, _optional(table, name).replace("", "0")) for name in _FORMAT_COLUMNS)
    formats = zip(*(column.astype(int).tolist() for column in columns), strict=True)
    return dict(zip(_column(table, "filename"), formats, strict=True))


def _recordings(table: Table, time_pattern: str | None) -> dict[str, Recording]:
    """The recordings as the scan described them. What it left out comes from their paths."""
    names = _column(table, "filename").drop_duplicates()
    paths, starts, recorders, restarts = (
        _optional(table, header)[names.index]
        for header in ("path", "start_time", "recorder", "restarts")
    )
    files = {name: as_path(path or name) for name, path in zip(names, paths, strict=True)}
    if (starts != "").all() and (recorders != "").all():  # Reading names is slow, and not needed.
        recordings = {name: Recording(name, path) for name, path in files.items()}
    else:
        recordings = described(files, time_pattern)
    rows = zip(names.index, names, starts, recorders, restarts, strict=True)
    for row, name, start, recorder, has_restarts in rows:
        if start:
            recordings[name] = Recording(
                name,
                files[name],
                _clock_time(table, starts, row, start),
                recorder or recordings[name].recorder,
                _restarts(table, restarts, row) if has_restarts else (),
            )
        elif recorder and not time_pattern:  # The scan found the name's time untrue.
            recordings[name] = replace(recordings[name], start=None)
    return recordings


def _effort(table: Table) -> tuple[dict[str, float], dict[str, list[Span]]]:
    """Each recording's duration, and the spans that were scanned on any of its channels."""
    silences = _optional(table, "silent_spans_s")
    durations_s: dict[str, float] = {}
    effort_s: dict[str, list[Span]] = {}
    for row, has_silences, name, scanned_s, duration_s in zip(
        table.cells.index,
        silences,
        _column(table, "filename"),
        _numbers(table, _column(table, "seconds_scanned")),
        _numbers(table, _optional(table, "duration_s").replace("", "0")),
        strict=True,
    ):
        if duration_s:
            durations_s.setdefault(name, duration_s)
        # Past the file's end, the rounding of many spans would give the next day some effort.
        unheard = sorted(_spans(table, silences, row)) if has_silences else []
        unheard.append((duration_s or math.inf, math.inf))
        effort_s.setdefault(name, []).extend(_scanned(scanned_s, unheard))
    return durations_s, effort_s


def _scanned(scanned_s: float, unheard: list[Span]) -> Iterator[Span]:
    """The seconds that were scanned, laid from the file's start around the `unheard` spans."""
    position_s = 0.0
    for start_s, end_s in unheard:
        # Less than the table's last decimal is its rounding, which could spill into another day.
        if (length_s := min(start_s - position_s, scanned_s)) > 0.002:
            yield position_s, position_s + length_s
            scanned_s -= length_s
        position_s = max(position_s, end_s)


def _spans(table: Table, column: pd.Series, row: int) -> list[Span]:
    found = [_SPAN.fullmatch(text) for text in column[row].split()]
    spans = [(float(span[1]), float(span[2])) for span in found if span]
    if not all(found) or not all(start_s <= end_s < MAX_NUMBER for start_s, end_s in spans):
        raise table.bad_cell(column, row, f"and not like 0-12.5 300-360; {REMEDY}")
    return spans


def _restarts(table: Table, column: pd.Series, row: int) -> tuple[Restart, ...]:
    with suppress(ValueError):
        restarts = parse_restarts(column[row])
        in_order = all(a < b for a, b in pairwise([0, *(at_s for at_s, _ in restarts), math.inf]))
        if in_order and all(1000 <= time.year < 3000 for _, time in restarts):
            return restarts
    raise table.bad_cell(column, row, f"and not like 75=2017-07-16T23:50:00; {REMEDY}")


def _clock_time(table: Table, column: pd.Series, row: int, text: str) -> datetime:
    # A date alone would pass for its midnight.
    if re.match(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    raise table.bad_cell(column, row, f"and not like 2009-03-28T00:03:08-05:00; {REMEDY}")


def _numbers(table: Table, column: pd.Series) -> pd.Series:
    # Between commas, "1,234" has a separator of thousands as likely as a decimal comma.
    text = column if table.separator == "," else column.map(lambda cell: cell.replace(",", "."))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    table.refuse(column, ~(numbers.abs() < MAX_NUMBER), f"which is no plain number; {REMEDY}")
    return numbers


def _read_table(path: Path, time_header: str) -> Table:
    usual_limit = csv.field_size_limit(2**30)  # A file's dropouts are all listed in one cell.
    try:
        return read_table(path)
    except NotATableError:
        raise InputError(f"{path} has no column {time_header}; {REMEDY}") from None
    finally:
        csv.field_size_limit(usual_limit)


def _column(table: Table, header: str) -> pd.Series:
    if not table.has((header_key(header),)):
        raise InputError(f"{table.path} has no column {header}; {REMEDY}")
    return _optional(table, header)


def _optional(table: Table, header: str) -> pd.Series:
    cells = table.column((header_key(header),))
    if cells is None:
        return pd.Series("", table.cells.index, object, header)
    return cells.map(lambda cell: without_formula_guard(cell) if cell[:1] == "'" else cell)
