"""Text files and workbooks as numbered rows of text cells."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from narw_tf.errors import InputError

SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx")
MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 1000
_SEPARATORS = "\t;,"
_MAX_SEPARATORS = 20_000  # In one row.
_QUOTED = re.compile(r'"[^"]*"')
# A sheet's row that has no cells, or only cells without a value.
_EMPTY_ROW = re.compile(rb"<row r=[^>]*+(?:(?<=/)>|>(?:<c [^>]*+(?<=/)>)*+</row>)")
_MAX_CELL_CHARACTERS = 3_000_000

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """One way to see a file: a sheet of a workbook, or text split at one separator."""

    rows: Callable[[], Iterator[Row]]
    separator: str = ""
    name: str = ""


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Each visible sheet of a workbook, or a text file split at each possible separator."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of spreadsheet is not read; save it as .xlsx or CSV")
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path") from error
    if path.suffix.lower() != ".xlsx":
        text = _text(path, content)
        yield [Sheet(partial(_text_rows, path, text, mark), mark) for mark in _SEPARATORS]
        return

    import openpyxl  # Slow to import, and most tables are text.

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it cannot keep.
        with _workbook_errors(path):
            archive = zipfile.ZipFile(io.BytesIO(content))
            _check_size(path, sum(part.file_size for part in archive.infolist()))
            book = openpyxl.load_workbook(
                _without_empty_rows(archive), read_only=True, data_only=True
            )
        yield [
            Sheet(partial(_workbook_rows, path, sheet), name=sheet.title)
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        ]


def too_large(path: Path, limit: str) -> InputError:
    return InputError(f"{path} has more than {limit}; split it into smaller tables")


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise too_large(path, f"{MAX_BYTES // 1_000_000} MB of text")


def _text(path: Path, content: bytes) -> bytes:
    """The text as UTF-8, which takes a quarter of the memory of a `StringIO`."""
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_ROWS + 1:
        raise too_large(path, f"{MAX_ROWS:,} rows")
    from bs4 import UnicodeDammit  # Slow to import, and most scans read no table.

    # A byte-order mark decides, else the first that fits. Statistical guesses fail on numbers.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").encode(errors="replace")


def _text_rows(path: Path, text: bytes, separator: str) -> Iterator[Row]:
    number, separators = 1, 0

    def lines() -> Iterator[str]:
        """Bound a row's cells before the reader makes a list of them."""
        nonlocal separators
        for line in io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline=""):
            if line.count(separator) > MAX_COLUMNS:  # As from a formatted, empty column.
                line = line.rstrip(f"{separator} \r\n") + "\n"
                # One quoted cell may list thousands of values, as Raven's contours do.
                separators -= sum(cell[0].count(separator) for cell in _QUOTED.finditer(line))
            separators += line.count(separator)
            if separators > _MAX_SEPARATORS:
                raise too_large(path, f"{MAX_COLUMNS:,} columns in row {number}")
            yield line

    # Spaces are skipped only to reach a quote, because a recording's name may begin with one.
    has_spaced_quotes = b' "' in text and re.search(rf'(?m)(^|{separator}) +"'.encode(), text)
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=bool(has_spaced_quotes))
    try:
        for cells in reader:
            # A stray quote makes one cell of the rows below it, which would then go missing.
            if reader.line_num > number and any(
                cell.count(separator) >= len(cells) - 1 and len(cell.splitlines()) > 1
                for cell in cells
            ):
                raise csv.Error
            yield number, cells
            number, separators = reader.line_num + 1, 0
    except csv.Error:
        raise InputError(
            f"{path}, row {number}: a cell runs on for too long, as after a quotation mark that "
            "is not closed; close it or remove it"
        ) from None


@contextmanager
def _workbook_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML parsers raise.
        raise InputError(
            f"{path} is damaged or is not an Excel workbook; save it again as .xlsx or CSV"
        ) from error


def _without_empty_rows(archive: zipfile.ZipFile) -> io.BytesIO:
    """A copy of a workbook. One click formats a million rows, and openpyxl would keep them all."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in archive.namelist():
            with archive.open(name) as source, copy.open(name, "w") as target:
                # A row that straddles two pieces stays, which does no harm.
                for piece in iter(partial(source.read, 2**20), b""):
                    target.write(_EMPTY_ROW.sub(b"", piece))
    return content


def _workbook_rows(path: Path, sheet: Any) -> Iterator[Row]:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # Some programs state too few rows, and openpyxl would stop there.
    with _workbook_errors(path):
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if number > MAX_ROWS:
                raise too_large(path, f"{MAX_ROWS:,} rows")
            # One coloured cell in the last column pads its row with 16,000 empty ones.
            stored = [cell for cell in cells if cell is not EMPTY_CELL and cell.value is not None]
            width = stored[-1].column if stored else 0
            yield number, [_cell_text(cell) for cell in cells[:width]]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        is_date = value.time() == time() and "h" not in cell.number_format.lower()
        return value.date().isoformat() if is_date else str(value)
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        hours_and_minutes = "{}:{:02}".format(*divmod(int(minutes), 60))
        if not seconds and "s" not in cell.number_format.lower():
            # Excel takes a typed 3:08 for hours and minutes. This text is refused as a time.
            return f"{hours_and_minutes} (stored as hours:minutes)"
        return f"{hours_and_minutes}:{seconds:09.6f}"
    return "" if value is None else str(value)
