"""Audacity labels: start, end and text, with no header, and perhaps a line of frequencies each."""

from dataclasses import replace
from datetime import tzinfo
from itertools import dropwhile

import pandas as pd

from narw_tf.annotations.formats import ketos
from narw_tf.annotations.sheets import Row
from narw_tf.annotations.table import Table, Times
from narw_tf.annotations.times import is_seconds

HEADERS = ["start", "end", "label"]
_FREQUENCY_MARK = "\\"


def first_row(top: list[Row], separator: str) -> int | None:
    """Where the labels begin, below any title. A mistyped first row counts, so that it is named."""
    rows = list(dropwhile(lambda row: len(row[1]) == 1 and not row[1][0][0].isdigit(), top))
    if not rows:
        return None
    number, first = rows[0]
    has_digits = [any(map(str.isdigit, cell)) for cell in first[:2]]
    if any(has_digits) and any(_is_label(cells, separator) for _, cells in rows):
        return number
    has_one_time = any("." in cell and is_seconds(cell) for cell in first[:2])
    is_lone_label = len(rows) == 1 and len(first) == 3 and separator == "\t"
    return number if is_lone_label and has_one_time and all(has_digits) else None


def _is_label(cells: list[str], separator: str) -> bool:
    times = cells[:2]
    # Between commas, 12,5 may be one number.
    is_clear = separator != "," or all("." in cell or ":" in cell for cell in times)
    return 2 <= len(cells) <= 3 and is_clear and all(map(is_seconds, times))


def fits(table: Table) -> bool:
    return table.headers is HEADERS


def frequency_cells(table: Table) -> list[pd.Series]:
    """The low and the high frequency of each label, from the line below it."""
    below = table.cells.shift(-1)
    return [below[position].where(below[0] == _FREQUENCY_MARK, "") for position in (1, 2)]


def read(table: Table, zone: tzinfo | None) -> Times:
    labels = table.cells[table.cells[0] != _FREQUENCY_MARK]
    return ketos.read(replace(table, cells=labels), zone)
