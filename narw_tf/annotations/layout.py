"""Finding the table in a file: its sheet, its separator, its header and its rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice, starmap
from pathlib import Path

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.sheets import MAX_COLUMNS, Row, Sheet, open_sheets, too_large
from narw_tf.annotations.table import Table, shown
from narw_tf.annotations.times import is_seconds
from narw_tf.errors import InputError

MAX_CELLS = 60_000_000
_HEADER_WITHIN_ROWS = 100


class NotATableError(InputError):
    """The file holds nothing that looks like annotations."""


@dataclass(frozen=True)
class _Layout:
    sheet: Sheet
    headers: list[str]
    first_row: int
    known_headers: int


def read_table(path: Path) -> Table:
    """Read a text file or a workbook as headers and cells of text."""
    with open_sheets(path) as sheets:
        tops = [(sheet, _top(sheet)) for sheet in sheets]
        layouts = list(filter(None, starmap(_with_header, tops)))
        layouts = layouts or list(filter(None, starmap(_without_header, tops)))
        if not layouts:
            # Audacity exports an empty file for a recording with no labels.
            if path.suffix.lower() == ".txt" and not any(any(_filled(s.rows())) for s in sheets):
                return Table(path, [], pd.DataFrame(), "")
            raise NotATableError(
                f"{path}: no row names a column of times; give the table a header such as "
                "filename,start,end,label, with times in seconds"
            )
        if len(layouts) > 1 and layouts[0].sheet.name:
            first, second = (shown(layout.sheet.name) for layout in layouts[:2])
            raise InputError(
                f"{path}: the sheets {first} and {second} both hold annotations; save each sheet "
                "that you want as a file of its own, or hide the others"
            )
        layout = max(layouts, key=lambda layout: layout.known_headers)
        cells, has_header = _cells(path, layout), layout.known_headers > 0
        return Table(path, layout.headers, cells, layout.sheet.separator, has_header=has_header)


def _filled(rows: Iterator[Row]) -> Iterator[Row]:
    for number, raw in rows:
        cells = _stripped(raw)
        if cells:
            yield number, cells


def _stripped(raw: list[str]) -> list[str]:
    cells = [cell.strip() for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _top(sheet: Sheet) -> list[Row]:
    rows: list[Row] = []
    # Quotes go astray at the wrong separator. At the right one, `_cells` meets the fault again.
    with suppress(*([InputError] if sheet.separator else [])):
        rows.extend(islice(_filled(sheet.rows()), _HEADER_WITHIN_ROWS))
    return rows


def _with_header(sheet: Sheet, top: list[Row]) -> _Layout | None:
    """The row with the most known headers, since a title may hold a word such as Time too."""
    layouts: list[_Layout] = []
    has_data = False
    for number, cells in top:
        if sheet.separator and any(_is_whole_header(cell) for cell in cells):
            continue
        known = sum(columns.is_kind(cell, columns.KNOWN) for cell in cells)
        # A label such as S or start is no header. A full header may have numbered columns, though.
        if known <= 2 and any(map(is_seconds, cells)):
            has_data = bool(layouts)
        elif has_data and number == top[-1][0]:
            break  # As the header, a footer would hide every row.
        elif any(columns.is_kind(cell, columns.TIMES) for cell in cells):
            layouts.append(_Layout(sheet, cells, number + 1, known))
            if known > 2:
                break
    return max(layouts, key=lambda layout: layout.known_headers, default=None)


def _is_whole_header(cell: str) -> bool:
    """Whether a row was split at the wrong separator, so that `start;time` reads as one name."""
    return "\t" in cell or ";" in cell


def _without_header(sheet: Sheet, top: list[Row]) -> _Layout | None:
    first_label, first_time = _first_audacity_row(top, sheet.separator), _first_bare_time(top)
    if first_label:
        return _Layout(sheet, ["start", "end", "label"], first_label, 0)
    return _Layout(sheet, ["time"], first_time, 0) if first_time else None


def _first_audacity_row(top: list[Row], separator: str) -> int | None:
    """Where the labels begin, below any title. A mistyped first row counts, so that it is named."""
    rows = list(dropwhile(lambda row: len(row[1]) == 1 and not row[1][0][0].isdigit(), top))
    if not rows:
        return None
    number, first = rows[0]
    has_digits = [any(map(str.isdigit, cell)) for cell in first[:2]]
    if any(has_digits) and any(_is_audacity_label(cells, separator) for _, cells in rows):
        return number
    has_one_time = any("." in cell and is_seconds(cell) for cell in first[:2])
    is_lone_label = len(rows) == 1 and len(first) == 3 and separator == "\t"
    return number if is_lone_label and has_one_time and all(has_digits) else None


def _is_audacity_label(cells: list[str], separator: str) -> bool:
    times = cells[:2]
    # Between commas, 12,5 may be one number.
    is_clear = separator != "," or all("." in cell or ":" in cell for cell in times)
    return 2 <= len(cells) <= 3 and is_clear and all(map(is_seconds, times))


def _first_bare_time(top: list[Row]) -> int | None:
    """Where a bare list of times begins. With a comma, 12,15 could as well be two of them."""
    is_list = all(len(cells) == 1 and "," not in cells[0] for _, cells in top)
    if not is_list or not any(is_seconds(cells[0]) for _, cells in top):
        return None
    number, (first,) = top[0]
    return number if first[0].isdigit() or is_seconds(first) else None


def _cells(path: Path, layout: _Layout) -> pd.DataFrame:
    width = len(layout.headers)
    if width > MAX_COLUMNS:
        raise too_large(path, f"{MAX_COLUMNS:,} columns")
    numbers: list[int] = []
    flat: list[str] = []  # A list for each row would keep the garbage collector busy.
    names = [n for n, header in enumerate(layout.headers) if columns.is_kind(header, columns.FILE)]
    for number, raw in layout.sheet.rows():
        cells = _stripped(raw)
        # Tables that were joined end to end repeat the header.
        if not cells or number < layout.first_row or cells == layout.headers:
            continue
        if len(cells) > width:
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells for {width} columns; name every "
                "column, and put quotes around cells that hold the separator or a decimal comma"
            )
        for position in names:
            # Where no other cell is padded, a space belongs to the recording's name.
            is_padded = position < len(cells) and cells[position] not in ("", raw[position])
            if is_padded and sum(map(str.__ne__, cells, raw)) == 1:
                cells[position] = raw[position].rstrip()
        numbers.append(number)
        flat += cells
        flat += [""] * (width - len(cells))
        if len(flat) > MAX_CELLS:
            raise too_large(path, f"{MAX_CELLS:,} cells")
    by_column = {position: flat[position::width] for position in range(width)}
    return pd.DataFrame(by_column, index=pd.Index(numbers, dtype="int64"), dtype=object)
