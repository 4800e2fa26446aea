"""Cells as seconds: 188.5, 188,5, 3:08.5 or 0:03:08.5."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from narw_tf.annotations.columns import is_kind
from narw_tf.annotations.table import Table

MAX_SECONDS = 100_000_000  # Three years. Seconds since 1970 are ten times as many.
_MAX_LEAD_S = 30

_PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_COLONS = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_THOUSAND_OR_FRACTION = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"([.,])\d+(?:[eE][+-]?\d+)?$")


def is_seconds(cell: str) -> bool:
    return not np.isnan(_value_s(_bare(cell)))


def has_hours(column: pd.Series) -> bool:
    """Whether every cell is written as a time of day would be."""
    return all(cell.count(":") == 2 for cell in column.to_numpy())


def read_seconds(table: Table, *columns: pd.Series) -> list[pd.Series]:
    """Read columns together, since any of their cells may show which mark is the decimal one."""
    for column in columns:
        _refuse_other_units(table, column)
    values = [_plain_numbers(column) for column in columns]
    if any(value is None for value in values):
        bare = [column.map(_bare) for column in columns]
        doubtful_marks = _doubtful_marks(table, bare)
        values = [_spelled_numbers(table, column, doubtful_marks) for column in bare]
    checked = []
    for column, value in zip(columns, values, strict=True):
        assert value is not None
        table.refuse(column, value.isna(), "which is no time; write seconds, or mm:ss.s")
        is_early = value < (-_MAX_LEAD_S if table.may_start_early else 0)
        table.refuse(column, is_early, "which is negative; count from the recording's start")
        table.refuse(
            column, value > MAX_SECONDS, "which is years; count seconds from the recording's start"
        )
        checked.append(value)
    return checked


def _refuse_other_units(table: Table, column: pd.Series) -> None:
    header, remedy = str(column.name), "give the whole time in seconds, in a column named start"
    # Only beside a time_max is time_min the least time.
    is_least = table.has(("t(ime)?max",)) and not re.search(r"[(\[]", header)
    if is_kind(header, ("t(ime)?min",)) and not is_least:
        raise table.bad_cell(column, column.index[0], f"which may be minutes; {remedy}")
    if is_kind(header, ("s|secs?|seconds",)) and table.has(("mins?|minutes?",)):
        raise table.bad_cell(column, column.index[0], f"beside a column of minutes; {remedy}")


def _plain_numbers(column: pd.Series) -> pd.Series | None:
    """The common case, at the speed of one conversion."""
    if not re.search(r"[^0-9.]", "".join(column.to_numpy())):
        with suppress(ValueError):
            return column.astype(float)
    return None


def _bare(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).removesuffix("s").rstrip()


def _doubtful_marks(table: Table, columns: list[pd.Series]) -> set[str]:
    """The marks that may separate thousands in a cell such as 1,234 or 1.234."""
    cells = [cell for column in columns for cell in column.to_numpy()]
    decimal_marks = {
        found[1]
        for cell in cells
        if (found := _DECIMAL_MARK.search(cell)) and not _THOUSAND_OR_FRACTION.fullmatch(cell)
    }
    if not decimal_marks:
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        has_commas = table.separator == ";" and any("," in cell for cell in cells)
        decimal_marks = {"," if has_commas else "."}
    return {".", ","} - decimal_marks if len(decimal_marks) == 1 else {".", ","}


def _spelled_numbers(table: Table, column: pd.Series, doubtful_marks: set[str]) -> pd.Series:
    for row, cell in column.items():
        if (found := _THOUSAND_OR_FRACTION.fullmatch(cell)) and found[1] in doubtful_marks:
            raise table.bad_cell(
                column,
                row,
                f"which may be {cell.replace(found[1], '')} or {cell.replace(',', '.')} s; write "
                "all times with a decimal point and no mark between thousands",
            )
    # Excel takes a typed 3:08 for three hours and eight minutes, and saves it as 3:08:00.
    if len(column) > 1 and all(re.fullmatch(r"\d+:\d\d:00(\.0+)?", cell) for cell in column):
        table.refuse(
            column,
            ~column.str.match(r"0+:"),
            "and no time has any seconds, as when a spreadsheet has taken minutes for hours; "
            "write the times in seconds",
        )
    return column.map(_value_s).astype(float)


def _value_s(cell: str) -> float:
    if _PLAIN.fullmatch(cell):
        return float(cell.replace(",", "."))
    if found := _COLONS.fullmatch(cell):
        minutes = int(found[1] or 0) * 60 + int(found[2])
        return round(minutes * 60 + float(found[3].replace(",", ".")), 9)
    if found := _GROUPED.fullmatch(cell):
        return float(f"{found[1].replace(found[2], '')}.{found[3] or 0}")
    return np.nan
