"""Raven selection tables, for one recording or for many."""

from dataclasses import replace
from datetime import tzinfo

from narw_tf.annotations import columns
from narw_tf.annotations.formats import ketos
from narw_tf.annotations.table import Table, Times
from narw_tf.annotations.times import read_seconds

_ROUNDING_S = 0.01  # Raven rounds File Offset to fewer decimals than Begin Time.


def fits(table: Table) -> bool:
    return table.has(columns.RAVEN_BEGIN + columns.FILE_OFFSET) or (
        table.has(columns.SELECTION) and table.has(columns.VIEW) and table.has(columns.START[2:])
    )


def read(table: Table, zone: tzinfo | None) -> Times:
    """Over several files Begin Time runs on, and only File Offset counts from a file's start."""
    begin = table.required(columns.RAVEN_BEGIN + columns.START + columns.FILE_OFFSET)
    running = ketos.read_spans(table, begin)
    offset = table.column(columns.FILE_OFFSET)
    if offset is None:
        return replace(running, may_run_on=True)
    offset_s, _ = read_seconds(table, offset, begin)
    if table.column(columns.FILE) is None:
        table.refuse(
            offset,
            (offset_s - running.start_s).abs() > _ROUNDING_S,
            "so the table covers several files, but it does not name them; in Raven, add the "
            "measurement Begin File",
        )
        return running
    return Times(offset_s, (offset_s + (running.end_s - running.start_s)).round(9))
