"""Reading the folder that `detect` or `search` wrote, also after a pass through a spreadsheet."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from narw_tf.annotations.columns import header_key
from narw_tf.annotations.labels import without_formula_guard
from narw_tf.annotations.layout import NotATableError, read_table
from narw_tf.annotations.table import Table
from narw_tf.errors import InputError
from narw_tf.outputs import CONFIG_FILE, FORMAT_VERSION, METRICS_FILE

DETECTIONS_FILE, EFFORT_FILE = "detections.csv", "effort.csv"
KEY = ["filename", "channel", "start_ms", "end_ms", "label"]  # What a verdict is about.

Span = tuple[float, float]

_REMEDY = "correct it, or run detect again with --overwrite, which keeps the verdicts"
_MAX_SECONDS = 1e9
_SPAN = re.compile(r"(\d+(?:\.\d*)?)-(\d+(?:\.\d*)?)")


@dataclass(frozen=True)
class Recording:
    """`heard_s` is what was scanned on any channel, in seconds from the file's start."""

    path: Path | None
    began: datetime | None
    duration_s: float | None
    heard_s: list[Span]


@dataclass(frozen=True)
class Findings:
    """`config` is the content of config.json, and `detections` has the `KEY` and a `score`."""

    config: dict[str, Any]
    recordings: dict[str, Recording]
    detections: pd.DataFrame


def require_findings(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder; give the --output_dir of detect or search")
    if not (folder / DETECTIONS_FILE).is_file():
        raise InputError(
            f"{folder} holds no {DETECTIONS_FILE}; give the --output_dir of a detect or search "
            "that has finished"
        )


def read_findings(folder: Path) -> Findings:
    require_findings(folder)
    config = _config(folder / CONFIG_FILE)
    recordings = {}
    if config.get("command") == "detect" or (folder / EFFORT_FILE).exists():
        recordings = _recordings(_table(folder / EFFORT_FILE, "start_time"))
    detections = _detections(table := _table(folder / DETECTIONS_FILE, "start"))
    if config.get("command") == "detect":
        # Its day would look free of detections.
        names = _column(table, "filename")
        table.refuse(names, ~names.isin(recordings), f"which is not in {EFFORT_FILE}; {_REMEDY}")
    for name in detections["filename"].unique():
        recordings.setdefault(name, Recording(None, None, None, []))
    return Findings(config, recordings, detections)


def removed_rows(folder: Path, findings: Findings) -> int:
    """How many of the detections that the scan counted are no longer in its table."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        counted = int(json.loads((folder / METRICS_FILE).read_bytes())["detections"])
        return max(0, counted - len(findings.detections))
    return 0


def _config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        config: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = config["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or not from narw_tf; {_REMEDY}") from None
    if is_newer:
        raise InputError(f"{path.parent} was written by a newer narw_tf; upgrade")
    return config


def _table(path: Path, time_header: str) -> Table:
    try:
        return read_table(path)
    except NotATableError:
        raise InputError(f"{path} has no column {time_header}; {_REMEDY}") from None


def _detections(table: Table) -> pd.DataFrame:
    names, channels = _column(table, "filename"), _column(table, "channel")
    table.refuse(names, names == "", f"so the row belongs to no recording; {_REMEDY}")
    channel = _numbers(table, channels)
    table.refuse(channels, (channel < 1) | (channel % 1 > 0), f"which is no channel; {_REMEDY}")
    ends = _column(table, "end")
    start_s, end_s = _numbers(table, _column(table, "start")).clip(lower=0), _numbers(table, ends)
    table.refuse(ends, end_s < start_s, f"which is before the start; {_REMEDY}")
    rows = {
        "filename": names,
        "channel": channel.astype(np.int64),
        "start_ms": milliseconds(start_s),
        "end_ms": milliseconds(end_s),
        "label": _column(table, "label"),
        "score": _numbers(table, _column(table, "score")),
    }
    return pd.DataFrame(rows).drop_duplicates(KEY).reset_index(drop=True)


def milliseconds(seconds: pd.Series) -> pd.Series:
    return (seconds * 1000).round().astype(np.int64)


def _recordings(table: Table) -> dict[str, Recording]:
    times, silences = _optional(table, "start_time"), _optional(table, "silent_spans_s")
    recordings: dict[str, Recording] = {}
    for row, name, path, scanned_s, duration_s in zip(
        table.cells.index,
        _column(table, "filename"),
        _optional(table, "path"),
        _numbers(table, _column(table, "seconds_scanned")),
        _numbers(table, _optional(table, "duration_s").replace("", "0")),
        strict=True,
    ):
        if name not in recordings:
            began = _moment(table, times, row)
            recordings[name] = Recording(
                Path(path) if path else None, began, duration_s or None, []
            )
        recordings[name].heard_s.extend(_heard(scanned_s, _spans(table, silences, row)))
    return recordings


def _heard(scanned_s: float, silences: list[Span]) -> list[Span]:
    """The seconds that were scanned, laid from the file's start around its silences."""
    spans, position_s = [], 0.0
    for start_s, end_s in [*sorted(silences), (np.inf, np.inf)]:
        # Less than the table's last decimal is its rounding, which could spill into another day.
        if (length_s := min(start_s - position_s, scanned_s)) > 0.002:
            spans.append((position_s, position_s + length_s))
            scanned_s -= length_s
        position_s = max(position_s, end_s)
        if position_s == np.inf:
            break
    return spans


def _spans(table: Table, column: pd.Series, row: int) -> list[Span]:
    found = [_SPAN.fullmatch(text) for text in column[row].split()]
    if not all(found):
        raise table.bad_cell(column, row, f"and not like 0-12.5 300-360; {_REMEDY}")
    return [(float(span[1]), float(span[2])) for span in found if span]


def _moment(table: Table, column: pd.Series, row: int) -> datetime | None:
    if not (cell := column[row]):
        return None
    # A date alone would pass for its midnight.
    if re.match(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", cell):
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            pass
    raise table.bad_cell(column, row, f"and not like 2009-03-28T00:03:08-05:00; {_REMEDY}")


def _numbers(table: Table, column: pd.Series) -> pd.Series:
    # Between commas, "1,234" has a separator of thousands as likely as a decimal comma.
    text = column if table.separator == "," else column.map(lambda cell: cell.replace(",", "."))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    table.refuse(column, ~(numbers.abs() < _MAX_SECONDS), f"which is no plain number; {_REMEDY}")
    return numbers


def _column(table: Table, header: str) -> pd.Series:
    if not table.has((header_key(header),)):
        raise InputError(f"{table.path} has no column {header}; {_REMEDY}")
    return _optional(table, header)


def _optional(table: Table, header: str) -> pd.Series:
    cells = table.column((header_key(header),))
    if cells is None:
        return pd.Series("", table.cells.index, object, header)
    return cells.map(lambda cell: without_formula_guard(cell) if cell[:1] == "'" else cell)
