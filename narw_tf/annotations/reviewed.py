"""The table that `review` writes: detections with verdicts, which say nothing of other audio.

Its times are read as those of any other table, so it may gain columns or be saved in another form.
A detection that was rejected under an `other_label` is read as a confirmed call of that label,
unless that is a vague word such as `whale`, which training would take for the upcall.
"""

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.labels import DEFAULT_LABEL, is_call_name
from narw_tf.annotations.table import Table

CONFIRMED, REJECTED, UNSURE = VERDICTS = ("confirmed", "rejected", "unsure")
HEADER = ("filename", "channel", "start", "end", "label", "verdict")
REJECTED_LABEL = "background"

_VERDICT: columns.Kind = ("verdicts?",)


def verdict_cells(table: Table, label_column: str | None) -> pd.Series | None:
    """Each row's verdict, or None if this is another kind of table. No verdict is `unsure`."""
    if not table.has(_VERDICT):
        return None
    cells = table.column(_VERDICT)
    if cells is None:
        return pd.Series(UNSURE, table.cells.index, object)
    words = cells.map({cell: columns.header_key(cell) if cell else UNSURE for cell in set(cells)})
    is_known = words.isin(VERDICTS)
    if label_column and not is_known[cells != ""].any():
        return None  # The user's own column of that name.
    problem = f"which is no verdict; write {CONFIRMED}, {REJECTED} or {UNSURE}, or leave it empty"
    table.refuse(cells, ~is_known, problem)
    return words.mask(other_labels(table) != "", CONFIRMED)


def label_cells(table: Table) -> pd.Series:
    """What the detections were taken for. `--label_column` is about the other tables."""
    labels, others = table.column(columns.LABEL), other_labels(table)
    labels = others if labels is None else others.mask(others == "", labels)
    return labels.mask(labels == "")


def other_labels(table: Table) -> pd.Series:
    """What each rejected detection is instead, or an empty text."""
    others, verdicts = table.column(("otherlabel",)), table.column(_VERDICT)
    if others is None or verdicts is None:
        return pd.Series("", table.cells.index, object)
    labels = table.column(columns.LABEL)
    classes = {DEFAULT_LABEL, *(() if labels is None else labels)}
    is_vague = others.isin([name for name in set(others) - classes if is_call_name(name)])
    return others.where((verdicts.map(columns.header_key) == REJECTED) & ~is_vague, "")
