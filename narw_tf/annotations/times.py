"""Cells as times: seconds (188.5, 188,5, 3:08.5), or dates with a time of day."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

import numpy as np
import pandas as pd

from narw_tf.annotations.columns import ZONE, header_key, is_kind
from narw_tf.annotations.table import Table
from narw_tf.errors import InputError
from narw_tf.recordings.clock import in_zone, parse_zone

MAX_SECONDS = 100_000_000  # Three years. Seconds since 1970 are ten times as many.
_MAX_LEAD_S = 30

_PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_COLONS = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_THOUSAND_OR_FRACTION = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"([.,])\d+(?:[eE][+-]?\d+)?$")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = (
    r"(?:(?P<year_first>\d{4}(?:[-/.]\d\d?[-/.]\d\d?|\d{4}(?=[T _])))"
    r"|(?P<first>\d\d?)[-/. ](?P<second>\d\d?|[a-z]{3,9})[-/. ](?P<year>\d{4}|\d\d(?= )))"
)
_TWO_SHORT_NUMBERS = re.compile(r"(\d\d?)[-/. ](\d\d?)\D")
_STARTS_WITH_DATE = re.compile(_DATE, re.I)
_STAMP = re.compile(
    _DATE + r"(?:T|_|,? +)(?P<hour>\d\d?(?=:)|\d\d)(?P<colon>:?)(?P<minute>\d\d)(?P=colon)"
    r"(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))? ?(?P<half>[AP]M)?"
    r" ?(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?",
    re.I,
)
_EXAMPLE = "write it as in 2009-03-28T00:03:08-05:00"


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
        ambiguous_marks = _ambiguous_marks(table, bare)
        values = [_spelled_numbers(table, column, ambiguous_marks) for column in bare]
    checked = []
    for column, value in zip(columns, values, strict=True):
        assert value is not None
        table.refuse(column, value.isna(), "which is no time; write seconds, or mm:ss.s")
        is_early = value < (-_MAX_LEAD_S if table.holds_detections else 0)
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


def _ambiguous_marks(table: Table, columns: list[pd.Series]) -> set[str]:
    """The marks that may separate thousands in a cell such as 1,234 or 1.234."""
    cells = [cell for column in columns for cell in column.to_numpy()]
    clear = (cell for cell in cells if not _THOUSAND_OR_FRACTION.fullmatch(cell))
    decimal_marks = {found[1] for found in map(_DECIMAL_MARK.search, clear) if found}
    if not decimal_marks:
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        has_commas = table.separator == ";" and any("," in cell for cell in cells)
        decimal_marks = {"," if has_commas else "."}
    return {".", ","} - decimal_marks if len(decimal_marks) == 1 else {".", ","}


def _spelled_numbers(table: Table, column: pd.Series, ambiguous_marks: set[str]) -> pd.Series:
    for row, cell in column.items():
        found = _THOUSAND_OR_FRACTION.fullmatch(cell)
        if found and found[1] in ambiguous_marks:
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
    found = _COLONS.fullmatch(cell)
    if found:
        minutes = int(found[1] or 0) * 60 + int(found[2])
        return round(minutes * 60 + float(found[3].replace(",", ".")), 9)
    found = _GROUPED.fullmatch(cell)
    if found:
        return float(f"{found[1].replace(found[2], '')}.{found[3] or 0}")
    return np.nan


def has_date(cell: str) -> bool:
    return _STARTS_WITH_DATE.match(cell) is not None


def read_moments(table: Table, column: pd.Series, zone: tzinfo | None) -> pd.Series:
    """Seconds since 1970 in UTC. The zone is the cell's, the header's, the row's, or `zone`."""
    row_zones: dict[int, tzinfo] = {}
    if re.search("utc|gmt", header_key(str(column.name))):
        stated = re.search(r"(?:utc|gmt) ?([+−-] ?\d[\d:]*)", str(column.name), re.I)
        zone = parse_zone(stated[1].replace(" ", "")) if stated else UTC
    else:
        row_zones = _row_zones(table)
    day_first = _is_day_first(column)
    moments_s = []
    for row, cell in column.items():
        try:
            moments_s.append(_moment(cell, day_first, row_zones.get(row, zone)).timestamp())
        except _UnclearError as error:
            raise table.bad_cell(column, row, str(error)) from None
        except (ValueError, OverflowError):
            problem = f"which is not a full date and a time with seconds; {_EXAMPLE}"
            raise table.bad_cell(column, row, problem) from None
    return pd.Series(moments_s, index=column.index, dtype=float)


def _row_zones(table: Table) -> dict[int, tzinfo]:
    cells = table.column(ZONE)
    if cells is None:
        return {}
    zones = {}
    for row, cell in cells.drop_duplicates().items():
        try:
            zones[cell] = UTC if cell == "0" else parse_zone(cell)
        except InputError:
            problem = "which is no time zone; write one such as UTC, -05:00 or America/Halifax"
            raise table.bad_cell(cells, row, problem) from None
    return {row: zones[cell] for row, cell in cells.items()}


class _UnclearError(Exception):
    """A cell can be read in more ways than one."""


def _is_day_first(column: pd.Series) -> bool | None:
    """Only a number above 12 shows which of the two is the day."""
    dates = list(filter(None, map(_TWO_SHORT_NUMBERS.match, column)))
    day_first = any(int(date[1]) > 12 for date in dates)
    month_first = any(int(date[2]) > 12 for date in dates)
    return None if day_first == month_first else day_first


def _moment(cell: str, day_first: bool | None, zone: tzinfo | None) -> datetime:
    found = _STAMP.fullmatch(cell)
    if not found:
        raise ValueError(cell)
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].upper() == "PM" else 0)
    microsecond = int((found["fraction"] or "")[:6].ljust(6, "0"))
    year, month, day = _date(found, day_first)
    moment = datetime(
        year, month, day, hour, int(found["minute"]), int(found["seconds"]), microsecond
    )
    zone = parse_zone(found["zone"]) if found["zone"] else zone
    if zone is None:
        raise _UnclearError("with no time zone; give it with --timezone, such as --timezone=-05:00")
    placed = in_zone(moment, zone)
    if placed is None:
        raise _UnclearError(f"which daylight saving repeats or skips in {zone}; {_EXAMPLE}")
    return placed


def _date(found: re.Match[str], day_first: bool | None) -> tuple[int, int, int]:
    text = found["year_first"]
    if text:
        parts = (text[:4], text[4:6], text[6:]) if text.isdigit() else re.split(r"\D", text)
        return int(parts[0]), int(parts[1]), int(parts[2])
    if len(found["year"]) < 4:
        raise _UnclearError(f"where the year could be the first or the last number; {_EXAMPLE}")
    year, first = int(found["year"]), int(found["first"])
    if found["second"].isalpha():
        return year, _MONTHS.index(found["second"][:3].lower()) + 1, first
    second = int(found["second"])
    if day_first is None and first != second:
        raise _UnclearError(f"and the column does not show if day or month is first; {_EXAMPLE}")
    return (year, second, first) if day_first else (year, first, second)
