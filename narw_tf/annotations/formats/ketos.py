"""Ketos tables, and any other with a start and an end or a duration."""

from datetime import tzinfo

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.table import Table, Times, shown
from narw_tf.annotations.times import has_hours, read_seconds


def fits(table: Table) -> bool:
    return table.has(columns.START)


def read(table: Table, zone: tzinfo | None) -> Times:
    return read_spans(table, table.required(columns.START))


def read_spans(table: Table, start: pd.Series) -> Times:
    return Times(*_spans_s(table, start), may_be_time_of_day=has_hours(start))


def _spans_s(table: Table, start: pd.Series) -> tuple[pd.Series, pd.Series]:
    end_kind = columns.END + (columns.OFFSET if table.has(columns.ONSET) else ())
    if (end := table.column(end_kind)) is not None:
        start_s, end_s = read_seconds(table, start, end)
        table.refuse(end, end_s < start_s, f"which is before {shown(start.name)}; correct one")
        return start_s, end_s
    if (duration := table.column(columns.DURATION)) is not None:
        start_s, duration_s = read_seconds(table, start, duration)
        return start_s, (start_s + duration_s).round(9)
    table.notes.append(f"{table.path} gives no end or duration, so each row is a point in time.")
    (start_s,) = read_seconds(table, start)
    return start_s, start_s
