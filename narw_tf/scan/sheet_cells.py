"""The columns of a deployment sheet, and reading each cell in its column's form."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from narw_tf.annotations import sheets
from narw_tf.annotations.columns import header_key
from narw_tf.annotations.table import shown
from narw_tf.errors import InputError
from narw_tf.outputs import from_text
from narw_tf.recordings.clock import parse_zone
from narw_tf.scan.deployments import END, START, ZONE

# The columns that change a scan's tables. The others have their names in NOAA's PARS 1.0.
MAIN_COLUMNS = ("recorder", "site_code", START, END, ZONE, "clock_offset_s", "sensitivity_db")
PLACEHOLDER = re.compile(r"N/?A|NULL|-|#N/A", re.I)

_HEADER_WITHIN_ROWS = 100
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.I | re.A)
_TIME = re.compile(r"([12]\d{3})[-/](\d\d?)[-/](\d\d?)(?:(?:T| +)(\d\d?)(:\d\d.*))?", re.I | re.A)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]", re.I)
_CENTURY_S = 3_200_000_000  # A clock that was reset is off by decades.


class Form(NamedTuple):
    """What a column holds. `parse` gives a cell's standard form, or raises ValueError."""

    parse: Callable[[str], Any]
    description: str
    example: str
    is_number: bool = False


def _parse_number(low: float, high: float, is_whole: bool, text: str) -> float:
    if not _NUMBER.fullmatch(text) or not low <= float(text) <= high:
        raise ValueError(text)
    if is_whole and float(text) % 1:
        raise ValueError(text)
    return float(text)


def _number(what: str, example: str, low: float = 0, high: float = math.inf) -> Form:
    limits = f" from {low:g} to {high:g}" if high < _CENTURY_S else ""
    parse = partial(_parse_number, low, high, what == "a whole number")
    return Form(parse, what + limits, example, is_number=True)


def _parse_time(text: str) -> str:
    """Only the year first is clear: 01/05/2024 is a day in January or in May."""
    found = _TIME.fullmatch(re.sub(r" ?(UTC|GMT|Z)$", "Z", text, flags=re.I))
    if not found:
        raise ValueError(text)
    year, month, day, hour, rest = found.groups()
    day_text = f"{year}-{month:0>2}-{day:0>2}"
    if not hour:
        return datetime.fromisoformat(day_text).date().isoformat()
    rest = re.sub(r" ?(UTC|GMT)? ?(?=[+-])", "", rest)
    return datetime.fromisoformat(f"{day_text}T{hour:0>2}{rest}").isoformat()


def _choice(*words: str) -> Form:
    return Form(lambda text: words[words.index(text.upper())], " or ".join(words), words[0])


def _matching(pattern: str, description: str, example: str) -> Form:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(text)
        return text

    return Form(parse, description, example)


def _text(example: str) -> Form:
    return Form(str, "a value", example)


_RATE = _number("a rate in kHz", "48", 0.1, 2000)
_DEPTH, _SECONDS = _number("a depth in metres", "60"), _number("a number of seconds", "600")
_OR_XLSX = ", or save the sheet as .xlsx"  # A spreadsheet writes CSV dates in its own way.
_FREQUENCY = _number("a frequency in kHz", "0.4")
FORMS = {
    "recorder": _text("buoy"),
    "site_code": _text("SB01"),
    START: Form(_parse_time, "a date with the year first", f"2024-05-01T06:00-05:00{_OR_XLSX}"),
    END: Form(_parse_time, "a date with the year first", f"2024-10-31T18:00-05:00{_OR_XLSX}"),
    ZONE: Form(lambda text: str(parse_zone(text)), "a time zone", "UTC-05:00 or America/Halifax"),
    "clock_offset_s": _number("a number of seconds", "-12.5", -_CENTURY_S, _CENTURY_S),
    "sensitivity_db": _number("a level in dB", "-170", -300, 300),
    "deployment_organization_code": _text("NEFSC"),
    "deployment_code": _text("SB01_2024"),
    "project_name": _text("Spring survey"),
    "deployment_latitude": _number("decimal degrees", "42.4", -90, 90),
    "deployment_longitude": _number("decimal degrees", "-70.25", -180, 180),
    "deployment_platform_type_code": _text("BOTTOM_MOUNTED_MOORING"),
    "deployment_water_depth_m": _DEPTH,
    "recording_device_depth_m": _DEPTH,
    "recording_device_code": _text("6716"),
    "recording_device_type_code": _text("SOUNDTRAP"),
    "recording_duration_secs": _SECONDS,
    "recording_interval_secs": _SECONDS,
    "recording_sample_rate_khz": _RATE,
    "recording_bit_depth": _number("a whole number", "16"),
    "recording_n_channels": _number("a whole number", "1"),
    "points_of_contact": _text("A. Keeper <keeper@example.org>"),
    "project_funding": _text("Own funds"),
    "analysis_organization_code": _text("NEFSC"),
    "analysis_processing_code": _choice("POST_PROCESSED", "REAL_TIME"),
    "analysis_protocol_reference": _text("Unpublished"),
    "analysis_detector_code": _text("OTHER"),
    "analysis_detector_version": _text("1.0"),
    "analysis_sample_rate_khz": _RATE,
    "analysis_min_frequency_khz": _FREQUENCY,
    "analysis_max_frequency_khz": _FREQUENCY,
    "detection_call_type_code": _text("RW_UPCALL"),
    "deployment_platform_id": _text("M12"),
    "dynamic_management_platform": _choice("TRUE", "FALSE"),
    "deployment_url": _matching(r"https?://\S+", "a web address", "https://example.org/sb01"),
    "analysis_citations": _text("Keeper et al. 2024"),
}
_COLUMN_OF_KEY = {header_key(column): column for column in FORMS}


def read_rows(path: Path) -> tuple[dict[int, dict[str, Any]], list[tuple[int, str]], list[str]]:
    """Return the good cells of each row by its number, the rows' mistakes, and warnings."""
    rows: dict[int, dict[str, Any]] = {}
    mistakes = []
    with sheets.open_sheets(path) as views:
        view, header_row, header = _find_header(path, views)
        columns = [_COLUMN_OF_KEY.get(header_key(cell), "") for cell in header]
        for column in {column for column in columns if column and columns.count(column) > 1}:
            mistakes.append((header_row, f"the column {column} stands twice; remove one"))
        for number, raw in view.rows():
            cells = [from_text(cell.strip()) for cell in raw]
            if number <= header_row or not any(cells) or cells[: len(header)] == header:
                continue
            if any(cells[len(header) :]):
                text = "it has more cells than there are columns; put quotes around a cell that"
                mistakes.append((number, f'{text} holds the separator, as in "Keeper, A."'))
                continue
            values, problems = _parse_row(dict(zip(columns, cells, strict=False)), view.separator)
            mistakes += [(number, problem) for problem in problems]
            if "recorder" in values and values not in rows.values():
                rows[number] = values
    if not rows and not mistakes:
        raise InputError(f"{path} names no recorder; give each a row under the column recorder")
    return rows, mistakes, _near_misses(path, header, columns)


def _find_header(path: Path, views: Sequence[sheets.Sheet]) -> tuple[sheets.Sheet, int, list[str]]:
    """The row that holds `recorder` and the most other columns, at any separator or sheet."""
    found = []
    for view in views:
        with suppress(InputError):  # Quotes go astray at the wrong separator.
            for number, cells in islice(view.rows(), _HEADER_WITHIN_ROWS):
                keys = set(map(header_key, cells))
                if "recorder" in keys:
                    header = [cell.strip() for cell in cells]
                    while not header[-1]:
                        header.pop()
                    rank = len(keys & _COLUMN_OF_KEY.keys()), len(header)
                    found.append((rank, (view, number, header)))
    if not found:
        raise InputError(
            f"{path} has no column recorder; fill in the deployments.csv that report writes, or "
            f"begin a table with the columns {','.join(MAIN_COLUMNS)}"
        )
    return max(found, key=lambda candidate: candidate[0])[1]


def _parse_row(cells: dict[str, str], separator: str) -> tuple[dict[str, Any], list[str]]:
    values, problems = {}, []
    for column, cell in cells.items():
        if not (column and cell):
            continue
        # A space that does not break would make two sites of one.
        form, text = FORMS[column], cell if column == "recorder" else " ".join(cell.split())
        if form.parse is not str:
            if PLACEHOLDER.fullmatch(cell):
                continue
            text = text.replace("−", "-")
        # In 1,200 the comma may part thousands, which no position has.
        is_decimal = separator != "," and not re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text)
        if form.is_number and (is_decimal or column.endswith("itude")):
            text = text.replace(",", ".")
        with suppress(ValueError, InputError):
            if not _SPREADSHEET_ERROR.fullmatch(text):
                values[column] = form.parse(text)
        if column not in values:
            problems.append(
                f"{column} is {shown(cell)}, and not {form.description}; write as in {form.example}"
            )
    if not cells.get("recorder") and (values or problems):
        problems.append("recorder is empty; write its name as in effort.csv, such as buoy")
    return values, problems


def _near_misses(path: Path, header: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A misspelt column would leave the time on deck in, or a clock wrong, without a word."""
    absent = {header_key(column): column for column in MAIN_COLUMNS if column not in columns}
    warnings = []
    for cell, column in zip(header, columns, strict=True):
        key = header_key(cell)
        if column or len(key) < 3:
            continue
        similar = [name for name in absent if key in name] or get_close_matches(key, absent, 1, 0.7)
        if similar:
            warnings.append(
                f"The column {shown(cell)} of {path} is not read. If it is "
                f"{absent[similar[0]]}, give it that name."
            )
    return warnings
