"""Columns beside the labels that say that some rows are not calls."""

import re

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.table import Table, shown

_VERDICT: columns.Kind = (
    r"(is|has)(a|an)?(narw|rw|up|right)?(call|whale|narw|positive|valid|signal)s?",
    r"(narw|upcall|whale)?(present|presence|detected)|narw|upcall|target|y|truth|groundtruth",
    r"valid(ated|ation)?|verified|confirmed|correct|accepted|keep",
)
_CLASS_NUMBER: columns.Kind = (
    r"(class|label|category|species|(call)?type)(id|idx|index|no|num\w*)",
)
_NO = re.compile(r"0([.,]0+)?|-1|n|no|f|false", re.I)
_YES = re.compile(r"1([.,]0+)?|y|yes|t|true|", re.I)
_DENIAL = re.compile(r"(not?|un)[ _-]?detect(ed|ion)|absent|rejected|false[ _-]?positive", re.I)


def check_verdicts(table: Table, labels: pd.Series | None, *, is_chosen: bool) -> None:
    """Refuse a table whose rejected rows would pass for calls, or note it where that is unsure.

    Args:
        table: It receives the notes.
        labels: The column that is read as the labels.
        is_chosen: Whether the user named that column, and so knows the table.
    """
    is_labelled = labels is not None and bool(labels.astype(bool).any())
    for position, header in enumerate(table.headers):
        is_read = labels is not None and header == labels.name
        if is_read or not header or columns.is_kind(header, columns.KNOWN + columns.ZONE):
            continue
        cells = table.at(position).drop_duplicates()
        doubt = _doubt(cells, is_labelled)
        if doubt is None:
            continue
        is_doubtful, is_clear = doubt
        problem = (
            "so not every row may be a call; remove those that are not, or choose the labels "
            "with --label_column"
        )
        if is_clear and not is_chosen:
            table.refuse(cells, is_doubtful, problem)
        row = is_doubtful.idxmax()
        table.notes.append(
            f"{table.path}, row {row}: {shown(header)} is not read, but is {shown(cells[row])}, "
            f"{problem}."
        )


def _doubt(cells: pd.Series, is_labelled: bool) -> tuple[pd.Series, bool] | None:
    """Which of a column's distinct cells speak against a call, and whether they clearly do."""
    header = str(cells.name)
    if len(cells) > 1000:  # A measurement.
        return None
    if (is_denial := cells.map(lambda cell: bool(_DENIAL.fullmatch(cell)))).any():
        return is_denial, not columns.is_kind(header, columns.COMMENT)
    is_no = cells.map(lambda cell: bool(_NO.fullmatch(cell)))
    if columns.is_kind(header, _VERDICT) and is_no.any():
        return is_no, not is_labelled
    if is_labelled or len(cells) < 2:
        return None
    if columns.is_kind(header, _CLASS_NUMBER):
        return (is_no if is_no.any() else cells != cells.iloc[0]), True
    is_flag = is_no.any() and all(_YES.fullmatch(cell) for cell in cells[~is_no])
    return (is_no, False) if is_flag else None
