"""Each tool's conventions: where its table gives the times, and which of its rows are no calls."""

import re
from dataclasses import dataclass, replace
from datetime import tzinfo

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.labels import label_key
from narw_tf.annotations.table import Table, shown
from narw_tf.annotations.times import has_date, has_hours, read_moments, read_seconds

_DAY_S = 86_400
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)?", re.I)
_RAVEN_ROUNDING_S = 0.01  # File Offset has fewer decimals than Begin Time.
_MAKARA_RESULT: columns.Kind = ("detectionresult(code)?",)
_MAKARA_PERIOD_S = 3600  # A row of this length gives presence by the hour or the day.
_APLOSE_TYPES = {"weak": "weak", "box": "box", "point": "point", "": ""}
_APLOSE_IS_BOX = {"0": "weak", "false": "weak", "1": "box", "true": "box", "": ""}
_APLOSE_HEADERS = {"startfrequency": "low_hz", "endfrequency": "high_hz"}


@dataclass(frozen=True)
class Times:
    """The times of a table's rows: seconds from a file's start, or else since 1970 in UTC."""

    start_s: pd.Series
    end_s: pd.Series
    on_clock: bool = False
    may_run_on: bool = False  # From file to file, as Raven's do.
    may_be_time_of_day: bool = False


def read_times(table: Table, zone: tzinfo | None) -> Times:
    """Read the times of a table of any format. `zone` is for clock times that state none."""
    if is_raven(table):
        return _raven_times(table)
    clock_start = _clock_start(table)
    if clock_start is not None:
        return _clock_times(table, clock_start, zone)
    start = table.required(columns.START if table.has(columns.START) else columns.POINT)
    return _spans(table, start)


def call_rows(table: Table) -> Table:
    """The table without the rows that its tool adds to say something other than a call."""
    if not table.has_header and not table.cells.empty:
        return _audacity_rows(table)
    return _aplose_rows(_makara_rows(table))


def is_raven(table: Table) -> bool:
    return table.has(columns.RAVEN_BEGIN + columns.FILE_OFFSET) or (
        table.has(columns.SELECTION) and table.has(columns.VIEW) and table.has(columns.START[2:])
    )


def _spans(table: Table, start: pd.Series) -> Times:
    """Seconds from a start and an end or a duration, as in Ketos, or else points in time."""
    end = table.column(columns.END + (columns.OFFSET if table.has(columns.ONSET) else ()))
    duration = table.column(columns.DURATION) if end is None else None
    if end is not None:
        start_s, end_s = read_seconds(table, start, end)
        table.refuse(end, end_s < start_s, f"which is before {shown(start.name)}; correct one")
    elif duration is not None:
        start_s, duration_s = read_seconds(table, start, duration)
        end_s = (start_s + duration_s).round(9)
    else:
        if table.has(columns.START + columns.END + columns.DURATION + columns.FILE_OFFSET):
            table.notes.append(
                f"{table.path} gives no end or duration, so each row is a point in time."
            )
        start_s = end_s = read_seconds(table, start)[0]
    return Times(start_s, end_s, may_be_time_of_day=has_hours(start))


def _raven_times(table: Table) -> Times:
    """Over several files Begin Time runs on, and only File Offset counts from a file's start."""
    begin = table.required(columns.RAVEN_BEGIN + columns.START + columns.FILE_OFFSET)
    running = _spans(table, begin)
    offset = table.column(columns.FILE_OFFSET)
    if offset is None:
        return replace(running, may_run_on=True)
    offset_s, _ = read_seconds(table, offset, begin)
    if table.column(columns.FILE) is None:
        table.refuse(
            offset,
            (offset_s - running.start_s).abs() > _RAVEN_ROUNDING_S,
            "so the table covers several files, but it does not name them; in Raven, add the "
            "measurement Begin File",
        )
        return running
    return Times(offset_s, (offset_s + (running.end_s - running.start_s)).round(9))


def _clock_start(table: Table) -> pd.Series | None:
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


def _clock_times(table: Table, start: pd.Series, zone: tzinfo | None) -> Times:
    """Clock times, as in NOAA's logs and in Makara."""
    has_zone = zone is not None or table.column(columns.ZONE) is not None
    if "local" in columns.header_key(str(start.name)) and not has_zone:
        raise table.bad_cell(start, start.index[0], "in local time; give its zone with --timezone")
    start_s = read_moments(table, _dated(table, start), zone)
    end = _clock_end(table, start)
    duration = table.column(columns.DURATION) if end is None else None
    if end is not None:
        end_s = read_moments(table, _dated(table, end), zone)
        if not has_date(end.iloc[0]):  # It took the start's date, which is wrong past midnight.
            end_s = end_s.mask(start_s - end_s > _DAY_S / 2, end_s + _DAY_S)
        table.refuse(end, end_s < start_s, f"which is before {shown(start.name)}; correct one")
    elif duration is not None:
        end_s = start_s + read_seconds(table, duration)[0]
    else:
        end_s = start_s
    if end is not None and table.has(_MAKARA_RESULT):
        problem = "so the row is a period of an hour or more; give a table with a row for each call"
        table.refuse(end, end_s - start_s >= _MAKARA_PERIOD_S - 1, problem)
    sites = table.column(("deploymentcode",))
    if sites is not None and table.column(columns.FILE) is None:
        problem = "unlike the first row's; keep only the deployment that made these recordings"
        table.refuse(sites, sites != sites.iloc[0], problem)
    return Times(start_s, end_s, on_clock=True)


def _clock_end(table: Table, start: pd.Series) -> pd.Series | None:
    if not columns.is_kind(str(start.name), columns.CLOCK_START):
        return table.column(columns.END + columns.CLOCK_END)
    end = table.column(columns.CLOCK_END)
    if end is not None:
        return end
    end = table.column(columns.END)
    if end is None or not has_date(end.iloc[0]):
        return None
    return end.rename(f"{end.name} after {start.name}")  # So it has that header's zone, as in UTC.


def _dated(table: Table, times: pd.Series) -> pd.Series:
    """Times of day, each after the date in its row."""
    dates = table.column(columns.DATE)
    if dates is None or has_date(times.iloc[0]):
        return times
    # A spreadsheet's date is a moment at midnight.
    days = dates.map(lambda cell: re.sub(r"[ T]0?0:00(:00)?$", "", cell))
    return (days + " " + times).rename(f"{dates.name} and {times.name}")


def _audacity_rows(table: Table) -> Table:
    """Move the line of frequencies that may follow a label into that label's row."""
    is_frequencies = table.cells[0] == "\\"
    if not is_frequencies.any():
        return table
    below = table.cells.shift(-1).where(is_frequencies.shift(-1, fill_value=False), "", axis=0)
    cells = pd.concat([table.cells, below[[1, 2]]], axis=1, ignore_index=True)
    headers = [*table.headers, "low_hz", "high_hz"]
    return replace(table, headers=headers, cells=cells[~is_frequencies])


def _makara_rows(table: Table) -> Table:
    """A Makara table without its periods that had no call or no audio. Others are unchanged."""
    cells = table.column(_MAKARA_RESULT)
    if cells is None:
        return table
    codes = cells.map({cell: columns.header_key(cell) for cell in cells.unique()})
    is_detected = codes.isin(["detected", "possiblydetected"])
    table.refuse(
        cells,
        ~is_detected & ~codes.isin(["notdetected", "notavailable"]),
        "which is no result; write DETECTED, POSSIBLY_DETECTED, NOT_DETECTED or NOT_AVAILABLE",
    )
    left_out = (~is_detected).sum()
    if left_out:
        table.notes.append(
            f"{table.path}: {left_out:,} rows are NOT_DETECTED or NOT_AVAILABLE, and are left out."
        )
    return replace(table, cells=table.cells[is_detected])


def _aplose_rows(table: Table) -> Table:
    """An APLOSE table without its comments, its corrected rows, and the weak rows of its boxes.

    A weak row spans a file, and only says that the sound is somewhere in it. One without a box is
    marked as unsure, so that the file is not taken for background.
    """
    found = _aplose_types(table)
    if found is None:
        return table
    position, types = found
    is_weak, is_located = types == "weak", types.isin(["box", "point"])
    if not is_located.any():
        if table.holds_detections:
            return table
        problem = (
            "so the row is weak: like all the others, it says that the file holds the sound, but "
            "not where; draw boxes, or remove that column if each row is one call"
        )
        table.refuse(table.at(position), is_weak, problem)
    headers = [_APLOSE_HEADERS.get(columns.header_key(name), name) for name in table.headers]
    table = replace(table, headers=headers, cells=table.cells.copy())
    table.cells[position] = ""  # Otherwise `type` could pass for the labels.

    start, end = table.column(columns.START), table.column(columns.END)
    is_kept = pd.Series(True, table.cells.index)
    if start is not None and end is not None:
        table.cells[headers.index(end.name)] = end.mask((types == "point") & (end == ""), start)
        is_kept &= (types != "") | (start != "")
    numbers, corrected = table.column(("annotationid",)), table.column(("isupdateofid",))
    if numbers is not None and corrected is not None:
        is_kept &= ~numbers.isin(set(corrected.str.removesuffix(".0")) - {""})

    files, labels = table.column(columns.FILE), table.column(("label", "annotation"))
    has_box = is_located
    if files is not None and labels is not None:
        has_box = is_located.groupby([files, labels.map(label_key)]).transform("any")
    if is_weak.any():
        table.notes.append(
            f"{table.path}: {is_weak.sum():,} rows are weak labels of a whole file, and no calls."
        )
    is_unsure = is_weak & ~has_box
    return replace(table, cells=table.cells[is_kept & ~(is_weak & has_box)], is_unsure=is_unsure)


def _aplose_types(table: Table) -> tuple[int, pd.Series] | None:
    """The position of APLOSE's `is_box` or `type`, and each row's weak, box, point or blank."""
    for position, header in enumerate(table.headers):
        words = {"isbox": _APLOSE_IS_BOX, "type": _APLOSE_TYPES}.get(columns.header_key(header))
        if words:
            cells = table.cells[position]
            types = {cell: words.get(cell.lower().removesuffix(".0")) for cell in cells.unique()}
            is_aplose = words is _APLOSE_IS_BOX or table.has(columns.ANNOTATOR)
            if is_aplose and None not in types.values() and any(types.values()):
                return position, cells.map(types)
    return None
