"""Choosing a table's label column, and giving each label one spelling."""

import re
import unicodedata
from collections.abc import Mapping

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.table import Table, shown
from narw_tf.annotations.verdicts import check_verdicts
from narw_tf.errors import InputError

DEFAULT_LABEL = "upcall"
_CHOOSE = "choose the labels with --label_column"
# Columns of text that describe where, when or by whom, and not what.
_NOT_LABELS: columns.Kind = (
    *columns.KNOWN,
    *columns.ZONE,
    r"end(file|path|date)|\w*(date|time|hour)\w*|analyst|annotator|observer|site|station",
)
_HAS_UNIT = re.compile(r"\((s|k?Hz|dB.*|U|bits|samples|frames)\)", re.I)


def label_cells(table: Table, label_column: str | None, *, any_header: bool) -> pd.Series | None:
    """The labels, or None if the table has no column for them.

    With `any_header`, a lone column of words holds the labels whatever its name: in Raven, each
    user names that column.
    """
    labels = named_column(table, label_column) if label_column else _found(table, any_header)
    check_verdicts(table, labels, is_chosen=bool(label_column))
    return labels


def _found(table: Table, any_header: bool) -> pd.Series | None:
    if (known := table.column(columns.LABEL, _CHOOSE)) is not None:
        return known
    worded = [
        table.at(position)
        for position, header in enumerate(table.headers)
        if not (columns.is_kind(header, _NOT_LABELS) or _HAS_UNIT.search(header))
        and _has_words(table.at(position))
    ]
    likely = [c for c in worded if any_header and not columns.is_kind(c.name, columns.COMMENT)]
    headers = ", ".join(shown(column.name) for column in (likely or worded)[:10])
    if len(likely) > 1:
        raise InputError(f"{table.path}: any of {headers} could hold the labels; {_CHOOSE}")
    if likely:
        table.notes.append(f"The labels are from the column {headers}; --label_column overrides.")
        return likely[0]
    if worded:
        table.notes.append(
            f"Rows without labels count as {DEFAULT_LABEL}; if {headers} says what they are, "
            f"{_CHOOSE}."
        )
    return _blanks(table) if table.has(columns.LABEL) else None


def parse_label_map(label_map: str | Mapping[str, str] | None) -> dict[str, str]:
    """New labels by the key of the old."""
    if isinstance(label_map, str):
        pairs = [tuple(item.split("=")) for item in label_map.split(",") if item.strip()]
    else:
        pairs = [(str(old), str(new)) for old, new in (label_map or {}).items()]
    renames: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2 or not _tidy(pair[1]):
            raise InputError(
                f"--label_map has {shown('='.join(pair))}; write it as old=new,old2=new2"
            )
        if renames.setdefault(_key(pair[0]), _tidy(pair[1])) != _tidy(pair[1]):
            raise InputError(f"--label_map renames {shown(pair[0])} twice; keep one")
    return renames


def renamed(label: str, renames: Mapping[str, str]) -> str:
    return renames.get(_key(label), label)


def final_labels(cells: pd.Series, renames: Mapping[str, str], notes: list[str]) -> pd.Series:
    """Rename labels, and spell each in its commonest way. `cells` is null without a column."""
    given = cells.dropna()
    has_labels = given.astype(bool).any() or "" in renames
    cells = cells.fillna(DEFAULT_LABEL) if has_labels else pd.Series(DEFAULT_LABEL, cells.index)
    # Of spellings that are as common, the one in lower case sorts last and wins.
    ranked = sorted(cells.value_counts().items(), key=lambda item: (item[1], item[0]))
    keys = {cell: _key(cell) for cell, _ in ranked}
    spellings = {key: _tidy(cell) for cell, key in keys.items()}
    if keys and (unused := [shown(old) for old in renames if old not in spellings]):
        present = ", ".join(shown(label) for label in sorted(spellings.values())[:20])
        notes.append(f"No row has {', '.join(unused)} of --label_map; the labels are {present}.")
    spellings |= {_key(new): new for new in renames.values()}
    return cells.map(
        {
            cell: spellings[_key(renames[key]) if key in renames else key]
            for cell, key in keys.items()
        }
    )


def without_formula_guard(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running text as a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def named_column(table: Table, header: str, flag: str = "label_column") -> pd.Series:
    if header in table.headers and table.headers.count(header) == 1:
        return table.at(table.headers.index(header))
    kind = (re.escape(columns.header_key(header)),)
    if not table.has(kind):
        raise InputError(
            f"{table.path} has no column {shown(header)}; for --{flag}, choose from "
            f"{', '.join(shown(name) for name in table.headers[:40] if name)}"
        )
    column = table.column(kind)
    return _blanks(table) if column is None else column


def _blanks(table: Table) -> pd.Series:
    return pd.Series("", index=table.cells.index, dtype=object)


def _has_words(column: pd.Series) -> bool:
    # Leaves out the letters of 1e-3, NaN and NA, which measurements hold.
    text = re.sub(r"(?im)^(nan?|-?inf\w*|[-+\d.,]+e[-+]?\d+)$", "", "\n".join(column.to_numpy()))
    return re.search(r"[^\W\d_]", text) is not None


def _tidy(label: str) -> str:
    text = unicodedata.normalize("NFC", without_formula_guard(label))
    text = " ".join(re.sub(r"[\x00\u200b\ufeff]", "", text).split())
    return re.sub(r"^(\d+)[.,]0$", r"\1", text)  # Ketos's class 1, after a pass as a float.


def _key(label: str) -> str:
    return unicodedata.normalize("NFKC", _tidy(label)).casefold().removesuffix(".")
