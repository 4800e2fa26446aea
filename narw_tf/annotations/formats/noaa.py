"""NOAA's logs and Makara tables, and any other that gives clock times in place of seconds."""

import re
from dataclasses import replace
from datetime import tzinfo

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.table import Table, Times, shown
from narw_tf.annotations.times import has_date, read_moments, read_seconds

_DAY_S = 86_400
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)?", re.I)
_RESULT_CODE: columns.Kind = ("detectionresult(code)?",)
_PERIOD_S = 3600  # A Makara row of this length gives presence by the hour or the day.


def detected_rows(table: Table) -> Table:
    """A Makara table without its periods that had no call or no audio. Others are unchanged."""
    cells = table.column(_RESULT_CODE)
    if cells is None:
        return table
    codes = cells.map({cell: columns.header_key(cell) for cell in cells.unique()})
    is_detected = codes.isin(["detected", "possiblydetected"])
    table.refuse(
        cells,
        ~is_detected & ~codes.isin(["notdetected", "notavailable"]),
        "which is no result; write DETECTED, POSSIBLY_DETECTED, NOT_DETECTED or NOT_AVAILABLE",
    )
    if left_out := (~is_detected).sum():
        table.notes.append(
            f"{table.path}: {left_out:,} rows are NOT_DETECTED or NOT_AVAILABLE, and are left out."
        )
    return replace(table, cells=table.cells[is_detected])


def fits(table: Table) -> bool:
    return _start(table) is not None


def read(table: Table, zone: tzinfo | None) -> Times:
    start = _start(table)
    assert start is not None
    has_zone = zone is not None or table.column(columns.ZONE) is not None
    if "local" in columns.header_key(str(start.name)) and not has_zone:
        raise table.bad_cell(start, start.index[0], "in local time; give its zone with --timezone")
    start_s = read_moments(table, _dated(table, start), zone)
    is_plain = not columns.is_kind(str(start.name), columns.CLOCK_START)
    end = table.column(columns.END + columns.CLOCK_END if is_plain else columns.CLOCK_END)
    if end is not None:
        end_s = read_moments(table, _dated(table, end), zone)
        if not has_date(end.iloc[0]):  # It took the start's date, which is wrong past midnight.
            end_s = end_s.mask(start_s - end_s > _DAY_S / 2, end_s + _DAY_S)
        table.refuse(end, end_s < start_s, f"which is before {shown(start.name)}; correct one")
    elif (duration := table.column(columns.DURATION)) is not None:
        end_s = start_s + read_seconds(table, duration)[0]
    else:
        end_s = start_s
    if end is not None and table.has(_RESULT_CODE):
        problem = "so the row is a period of an hour or more; give a table with a row for each call"
        table.refuse(end, end_s - start_s >= _PERIOD_S - 1, problem)
    sites = table.column(("deploymentcode",))
    if sites is not None and table.column(columns.FILE) is None:
        problem = "unlike the first row's; keep only the deployment that made these recordings"
        table.refuse(sites, sites != sites.iloc[0], problem)
    return Times(start_s, end_s, on_clock=True)


def _start(table: Table) -> pd.Series | None:
    """The column of clock times, unless the table gives seconds into a file as well."""
    plain = table.column(columns.START + columns.POINT)
    if plain is None:
        return table.required(columns.CLOCK_START) if table.has(columns.CLOCK_START) else None
    first = plain.iloc[0]
    if has_date(first):
        return plain
    has_files = table.column(columns.FILE) is not None
    if _TIME_OF_DAY.fullmatch(first) and table.column(columns.DATE) is not None:
        if not has_files:
            return plain
        raise table.bad_cell(
            plain,
            plain.index[0],
            "which beside a date and a file may be the time of day or the time into the file; "
            "rename the times Start Clock Time and End Clock Time, or remove the dates",
        )
    return None if has_files else table.column(columns.CLOCK_START[:1])


def _dated(table: Table, times: pd.Series) -> pd.Series:
    """Times of day, each after the date in its row."""
    dates = table.column(columns.DATE)
    if dates is None or has_date(times.iloc[0]):
        return times
    # A spreadsheet's date is a moment at midnight.
    days = dates.map(lambda cell: re.sub(r"[ T]0?0:00(:00)?$", "", cell))
    return (days + " " + times).rename(f"{dates.name} and {times.name}")
