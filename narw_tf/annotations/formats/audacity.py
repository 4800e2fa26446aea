"""Audacity labels: start, end and text, with no header, and perhaps a line of frequencies each."""

from dataclasses import replace
from datetime import tzinfo

from narw_tf.annotations.formats import ketos
from narw_tf.annotations.seconds import is_seconds
from narw_tf.annotations.sheets import Row
from narw_tf.annotations.table import Table, Times

HEADERS = ["start", "end", "label"]
_FREQUENCY_MARK = "\\"


def first_row(top: list[Row], separator: str) -> int | None:
    """Where the labels begin, below any title."""
    for number, cells in top:
        if len(cells) == 1 and not any(character.isdigit() for character in cells[0][:1]):
            continue
        times = cells[:2]
        # Between commas, 12,5 may be one number.
        is_clear = separator != "," or all("." in cell or ":" in cell for cell in times)
        return number if 2 <= len(cells) <= 3 and is_clear and all(map(is_seconds, times)) else None
    return None


def fits(table: Table) -> bool:
    return table.headers is HEADERS


def read(table: Table, zone: tzinfo | None) -> Times:
    labels = table.cells[table.cells[0] != _FREQUENCY_MARK]
    return ketos.read(replace(table, cells=labels), zone)
