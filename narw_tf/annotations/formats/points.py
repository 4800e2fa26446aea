"""Plain time points: one time for each call."""

from datetime import tzinfo

from narw_tf.annotations import columns
from narw_tf.annotations.formats import ketos
from narw_tf.annotations.sheets import Row
from narw_tf.annotations.table import Table, Times
from narw_tf.annotations.times import has_hours, is_seconds, read_seconds

HEADERS = ["time"]


def first_row(top: list[Row], separator: str) -> int | None:
    """Where a bare list of times begins. With a comma, 12,15 could as well be two of them."""
    is_list = all(len(cells) == 1 and "," not in cells[0] for _, cells in top)
    if not is_list or not any(is_seconds(cells[0]) for _, cells in top):
        return None
    number, (first,) = top[0]
    return number if first[0].isdigit() or is_seconds(first) else None


def fits(table: Table) -> bool:
    return table.has(columns.POINT)


def read(table: Table, zone: tzinfo | None) -> Times:
    time = table.required(columns.POINT)
    if table.has(columns.END + columns.DURATION):
        return ketos.read_spans(table, time)
    (time_s,) = read_seconds(table, time)
    return Times(time_s, time_s, may_be_time_of_day=has_hours(time))
