"""One table of calls or of scored detections, before its rows are matched to recordings."""

import re
import unicodedata
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations import columns, formats, reviewed
from narw_tf.annotations.labels import (
    is_background_name,
    label_cells,
    named_column,
    unsure_rows,
)
from narw_tf.annotations.layout import read_table
from narw_tf.annotations.names import has_audio_suffix, name_stem
from narw_tf.annotations.table import Table
from narw_tf.errors import InputError
from narw_tf.outputs import from_text

MAX_PATH_CHARACTERS = 1000
ROW_COLUMNS = [
    "name",
    "channel",
    "start",
    "end",
    "label",
    "verdict",
    "is_unsure",
    "annotator",
    "split",
]
TRAIN, VALIDATION, TEST, LEFT_OUT = "train", "validation", "test", "left_out"
CLIPS_HEADER = ["filename", "channel", "start", "end", "label", "split"]
BAND_COLUMNS = ["low_hz", "high_hz"]
_SPLITS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST, "leftout": LEFT_OUT}
_SPLITS |= {"val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "": ""}
_SHORTEST_PERIOD_S, _FEWEST_PERIODS = 59, 3
_THOUSANDS = r"[1-9]\d{0,2},\d{3}"  # Or three decimals after a comma.
_CHANNEL = re.compile(r"(?i)(?:ch(?:annel)? ?)?(\d{1,4})(?:[.,]0+)?")
_NUMBER = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?) ?(%?)")


@dataclass(frozen=True)
class Parsed:
    """One table's `rows`, which have the `ROW_COLUMNS` and are indexed by row number.

    Where the table has no such column, `name`, `label` and `verdict` are null, and `annotator` and
    `split` are blank.
    """

    path: Path
    rows: pd.DataFrame
    names_files: bool
    notes: list[str]
    on_clock: bool = False
    may_run_on: bool = False
    may_be_time_of_day: bool = False


def parse_table(path: Path, zone: tzinfo | None, label_column: str | None) -> Parsed:
    """Read a table of any format. `zone` is for clock times that state none."""
    return _parse_cells(formats.call_rows(read_table(path)), zone, label_column)


def parse_boxes(path: Path, zone: tzinfo | None, label_column: str | None) -> Parsed:
    """The table's rows with the `BAND_COLUMNS`, which are NaN where it gives no frequencies."""
    table = formats.call_rows(read_table(path))
    parsed = _parse_cells(table, zone, label_column)
    return replace(parsed, rows=parsed.rows.join(_bands(table)))


def parse_detections(
    path: Path, zone: tzinfo | None, label_column: str | None, score_column: str | None
) -> Parsed:
    """The table's rows with a `score`, which is NaN if the table has no scores."""
    table = formats.call_rows(replace(read_table(path), holds_detections=True))
    if table.cells.empty:
        return _parse_cells(table, zone, label_column)
    cells = _score_cells(table, score_column)
    if cells is None:
        parsed = _parse_cells(table, zone, label_column)
        return replace(parsed, rows=parsed.rows.assign(score=np.nan))
    # Without their cells, scores of 0 and 1 cannot pass for verdicts, nor their header for labels.
    blanked = table.cells.copy()
    blanked[table.headers.index(str(cells.name))] = ""
    parsed = _parse_cells(replace(table, cells=blanked), zone, label_column)
    cells = _of_any_view(table, cells)[parsed.rows.index]
    scores = cells.map({cell: _score(cell) for cell in cells.unique()}).astype(float)
    table.refuse(cells, ~np.isfinite(scores), "which is no score; write a number in every row")
    return replace(parsed, rows=parsed.rows.assign(score=scores))


def _parse_cells(table: Table, zone: tzinfo | None, label_column: str | None) -> Parsed:
    path = table.path
    if table.cells.empty:
        # With no rows to name a file, the table's own name says which recording has no calls.
        return Parsed(path, pd.DataFrame(columns=ROW_COLUMNS), False, table.notes)
    _refuse_totals(table)
    times = formats.read_times(table, zone)
    names = _names(table)
    splits = _splits(table)
    verdicts = reviewed.verdict_cells(table, label_column)
    if verdicts is not None:
        labels = reviewed.label_cells(table)
    else:
        # --label_column cannot be about a table with no header, nor about a run's clips.csv.
        is_chosen = table.has_header and not (splits is not None and table.headers == CLIPS_HEADER)
        chosen = label_column if is_chosen else None
        labels = label_cells(table, chosen, any_header=formats.is_raven(table))
    if not table.holds_detections:
        _refuse_periods(table, times, labels)
    rows = pd.DataFrame(
        {
            "name": names,
            "channel": _channels(table),
            "start": times.start_s,
            "end": times.end_s,
            "label": labels,
            "verdict": verdicts,
            "is_unsure": unsure_rows(table, labels) if verdicts is None else False,
            "annotator": _annotators(table),
            "split": "" if splits is None else splits,
        },
        index=times.start_s.index,
    )
    rows = _once_per_selection(table, rows)
    return Parsed(
        path,
        rows,
        names is not None,
        table.notes,
        times.on_clock,
        times.may_run_on,
        times.may_be_time_of_day,
    )


def _refuse_totals(table: Table) -> None:
    first_cell = next(cell for cell in table.cells.iloc[-1] if cell)
    if re.fullmatch(r"(grand)?totals?|sum|mean|average", columns.header_key(first_cell)):
        raise table.fault(table.cells.index[-1], "this is a summary and not a call; remove it")


def _refuse_periods(table: Table, times: formats.Times, labels: pd.Series | None) -> None:
    """A log of presence has a row for each hour or minute with calls, and does not locate them."""
    lengths_s = times.end_s - times.start_s
    if len(lengths_s) < _FEWEST_PERIODS or np.ptp(lengths_s) > 1:
        return
    if labels is not None and all(map(is_background_name, labels.fillna("").unique())):
        return
    is_hourly = times.on_clock and lengths_s.max() == 0 and (times.start_s % 3600 == 0).all()
    if lengths_s.min() >= _SHORTEST_PERIOD_S:
        sign = f"every row lasts {lengths_s.max():,.0f} s"
    elif is_hourly and times.start_s.nunique() >= _FEWEST_PERIODS:
        sign = "every row is on the hour"
    else:
        return
    raise table.fault(
        table.cells.index[0],
        f"{sign}, so the rows are periods of presence, which do not say where the calls are; "
        "give a table with a row for each call",
    )


def _splits(table: Table) -> pd.Series | None:
    """Each row's side in training, or None if no column names sides."""
    cells = table.column(columns.SPLIT)
    if cells is None:
        return None
    splits = cells.map({cell: _SPLITS.get(columns.header_key(cell)) for cell in cells.unique()})
    if (splits.isna() | (splits == "")).all():
        return None  # The user's own column of that name, such as the numbers of folds.
    problem = f"which is no split; write {TRAIN}, {VALIDATION}, {TEST} or {LEFT_OUT}"
    table.refuse(cells, splits.isna(), problem)
    return splits


def _annotators(table: Table) -> pd.Series | str:
    """Who marked each row."""
    for position, header in enumerate(table.headers):
        if columns.is_kind(header, columns.ANNOTATOR):
            return table.cells[position]
    return ""


def _names(table: Table) -> pd.Series | None:
    names = table.column(columns.FILE)
    if names is None:
        _refuse_unread_names(table)
        if table.has(columns.FILE):
            table.notes.append(f"{table.path} has an empty column of files, so its name is used.")
        return None
    if columns.is_kind(str(names.name), columns.PATH):
        names = _with_file_names(table, names)
    table.refuse(names, names == "", "so the row belongs to no recording; fill in the file's name")
    table.refuse(names, names.map(len) > MAX_PATH_CHARACTERS, "which is too long; name the file")
    return names.map({name: from_text(name) for name in names.unique()})


def _refuse_unread_names(table: Table) -> None:
    """Rows about several recordings would all be put in the one that the table is named after."""
    for position, header in enumerate(table.headers):
        if not columns.is_kind(header, columns.KNOWN + columns.COMMENT):
            cells = table.at(position).drop_duplicates()
            problem = "which looks like a recording; name that column filename, or remove it"
            table.refuse(cells, cells.map(has_audio_suffix), problem)


def _with_file_names(table: Table, paths: pd.Series) -> pd.Series:
    """Beside a column of files, a path may be only their folder."""
    if all(map(has_audio_suffix, paths.unique())):
        return paths
    files = table.column(columns.BARE_FILE)
    if files is None:
        return paths
    table.refuse(files, files == "", "so the row belongs to no recording; fill in the file's name")
    pairs = list(zip(paths, files, strict=True))
    joined = {pair: _joined(*pair) for pair in set(pairs)}
    return pd.Series([joined[pair] for pair in pairs], paths.index, object, files.name)


def _joined(path: str, file: str) -> str:
    if has_audio_suffix(path) or name_stem(path) == name_stem(file):
        return path
    return f"{path}/{file}" if path else file


def _channels(table: Table) -> pd.Series | int:
    cells = table.column(columns.CHANNEL)
    if cells is None:
        return 1
    matches = filter(None, map(_CHANNEL.fullmatch, cells.unique()))
    numbers = {match[0]: int(match[1]) for match in matches}
    if set(numbers.values()) == {1}:
        numbers[""] = 1
    channels = cells.map(numbers)
    table.refuse(cells, ~(channels >= 1), "which is no channel; number the channels from 1")
    return channels.astype("int64")


def _once_per_selection(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Raven lists a selection once for each view. Numbers alone repeat when tables are joined."""
    selection = table.column(columns.SELECTION)
    if selection is None and not table.has(columns.VIEW):
        return rows
    keys = rows.assign(selection=selection)
    unlabelled = keys["label"] == ""
    # A view without the label gives way to one that has it.
    labelled_first = keys.loc[unlabelled.sort_values(kind="stable").index]
    repeats = labelled_first.drop(columns="label").duplicated().reindex(keys.index)
    return rows[~(keys.duplicated() | (repeats & unlabelled))]


def _bands(table: Table) -> pd.DataFrame:
    """The band can also be found from the audio, so a table in any doubt gives none."""
    none = pd.DataFrame(columns=BAND_COLUMNS, dtype=float)
    if table.cells.empty:
        return none
    try:
        edges = [table.column(kind) for kind in (columns.LOW_FREQUENCY, columns.HIGH_FREQUENCY)]
    except InputError:
        return none
    bands = {}
    for name, cells in zip(BAND_COLUMNS, edges, strict=True):
        if cells is None or cells.str.fullmatch(_THOUSANDS).any():
            return none
        unit_hz = 1000 if columns.header_key(str(cells.name)).endswith("khz") else 1
        bands[name] = cells.map({cell: unit_hz * _score(cell) for cell in cells.unique()})
    return pd.DataFrame(bands, dtype=float).query("0 <= low_hz < high_hz")


def _score_cells(table: Table, header: str | None) -> pd.Series | None:
    if header:
        return named_column(table, header, "score_column").rename(_spelling(table, header))
    if not table.has(columns.SCORE):
        return None
    found = table.column(columns.SCORE, "choose the scores with --score_column")
    return table.required(columns.SCORE) if found is None else found


def _spelling(table: Table, header: str) -> str:
    if header in table.headers:
        return header
    return next(h for h in table.headers if columns.header_key(h) == columns.header_key(header))


def _of_any_view(table: Table, cells: pd.Series) -> pd.Series:
    """Raven lists a selection once for each view, and may give the score in only one."""
    selection, begin = table.column(columns.SELECTION), table.column(columns.RAVEN_BEGIN)
    if selection is None or begin is None or cells.astype(bool).all():
        return cells
    given = cells.mask(cells == "")
    return given.fillna(given.groupby([selection, begin]).transform("first")).fillna("")


def _score(cell: str) -> float:
    text = unicodedata.normalize("NFKC", from_text(cell)).replace("−", "-")
    found = _NUMBER.fullmatch(text)
    return float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else np.nan
