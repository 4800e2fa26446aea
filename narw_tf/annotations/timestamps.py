"""Cells as moments: ISO 8601, and the dates that spreadsheets write."""

import re
from datetime import UTC, datetime, tzinfo

import pandas as pd

from narw_tf.annotations.columns import ZONE, header_key
from narw_tf.annotations.table import Table
from narw_tf.errors import InputError
from narw_tf.recordings.clock import in_zone, parse_zone

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = (
    r"(?:(?P<year_first>\d{4}(?:[-/.]\d\d?[-/.]\d\d?|\d{4}(?=[T _])))"
    r"|(?P<first>\d\d?)[-/. ](?P<second>\d\d?|[a-z]{3,9})[-/. ](?P<year>\d{4}|\d\d(?= )))"
)
_STARTS_WITH_DATE = re.compile(_DATE, re.I)
_STAMP = re.compile(
    _DATE + r"(?:T|_|,? +)(?P<hour>\d\d?(?=:)|\d\d)(?P<colon>:?)(?P<minute>\d\d)(?P=colon)"
    r"(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))? ?(?P<half>[AP]M)?"
    r" ?(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?",
    re.I,
)
_EXAMPLE = "write it as in 2009-03-28T00:03:08-05:00"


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
    dates = [found for cell in column if (found := re.match(r"(\d\d?)[-/. ](\d\d?)\D", cell))]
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
    if text := found["year_first"]:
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
