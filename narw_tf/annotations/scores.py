"""Tables of detections: annotation tables with a column of scores."""

import re
import unicodedata
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.labels import named_column, without_formula_guard
from narw_tf.annotations.layout import read_table
from narw_tf.annotations.parsing import Parsed, parse_cells
from narw_tf.annotations.table import Table

_NUMBER = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?) ?(%?)")


def parse_detections(
    path: Path, zone: tzinfo | None, label_column: str | None, score_column: str | None
) -> Parsed:
    """The table's rows with a `score`, which is NaN if the table has no scores."""
    table = replace(read_table(path), may_start_early=True)
    if table.cells.empty:
        return parse_cells(table, zone, label_column)
    cells = _score_cells(table, score_column)
    if cells is None:
        parsed = parse_cells(table, zone, label_column)
        return replace(parsed, rows=parsed.rows.assign(score=np.nan))
    # Without their cells, scores of 0 and 1 cannot pass for verdicts, nor their header for labels.
    blanked = table.cells.copy()
    blanked[table.headers.index(str(cells.name))] = ""
    parsed = parse_cells(replace(table, cells=blanked), zone, label_column)
    cells = _of_any_view(table, cells)[parsed.rows.index]
    scores = cells.map({cell: _value(cell) for cell in cells.unique()}).astype(float)
    table.refuse(cells, ~np.isfinite(scores), "which is no score; write a number in every row")
    return replace(parsed, rows=parsed.rows.assign(score=scores))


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


def _value(cell: str) -> float:
    text = unicodedata.normalize("NFKC", without_formula_guard(cell)).replace("−", "-")
    found = _NUMBER.fullmatch(text)
    return float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else np.nan
