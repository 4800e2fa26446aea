"""A table's labels: their column, their spelling, the usual words, and rows that are no calls."""

import re
import unicodedata
from collections.abc import Collection, Mapping

import pandas as pd

from narw_tf.annotations import columns
from narw_tf.annotations.table import Table, shown
from narw_tf.errors import InputError
from narw_tf.outputs import from_text

DEFAULT_LABEL = "upcall"
_CHOOSE = "choose the labels with --label_column"
# Columns of text that describe where, when or by whom, and not what.
_NOT_LABELS: columns.Kind = (
    *columns.KNOWN,
    *columns.ZONE,
    *columns.ANNOTATOR,
    *columns.SPLIT,
    r"end(file|path|date)|\w*(date|time|hour)\w*|site|station",
)
_HAS_UNIT = re.compile(r"\((s|k?Hz|dB.*|U|bits|samples|frames)\)", re.I)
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
_UNSURE = re.compile(
    r"(possibl[ey]|probabl[ey])([ _-]?(detected|detection|present))?|(un|not[ _-]?)(sure|certain)"
    r"|maybe",
    re.I,
)
_DOUBTFUL_LABEL = re.compile(
    r"[?？¿]|(?<![a-z])(poss(ibl[ey])?|prob(abl[ey])?|maybe|(un|not[ _-]?)(sure|certain))(?![a-z])",
    re.I,
)
_MAX_CODES = 1000  # A column with more distinct cells is a measurement.
_CALL = (
    r"(narw|rw|riwh|(northatlantic)?rightwhale)?(upcall|call)s?"
    r"|narw|riwh|(northatlantic)?(right)?whales?|positives?|pos|signal|target|present|true|yes|1"
)
_BACKGROUND = (
    r"(background|ambient)?noise|background|ambient|negatives?|neg|absent|false|none|no|0"
    rf"|(no|non|not)({_CALL})"
)


def name_key(name: str) -> str:
    """Normalise a name for comparing: its letter case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def is_call_name(name: str) -> bool:
    return _is_word(_CALL, name)


def is_background_name(name: str) -> bool:
    return _is_word(_BACKGROUND, name)


def _is_word(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"(?<=.)[ _-]", "", name_key(name))) is not None


def label_cells(table: Table, label_column: str | None, *, any_header: bool) -> pd.Series | None:
    """The labels, or None if the table has no column for them.

    With `any_header`, a lone column of words holds the labels whatever its name: in Raven, each
    user names that column.
    """
    labels = named_column(table, label_column) if label_column else _label_column(table, any_header)
    _check_other_columns(table, labels, is_chosen=bool(label_column))
    return labels


def _label_column(table: Table, any_header: bool) -> pd.Series | None:
    known = table.column(columns.LABEL, _CHOOSE)
    if known is not None:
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
    """Read `old=new,old2=new2`, or a mapping, into what `renamed` and `final_labels` take."""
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
        if renames.setdefault(label_key(pair[0]), _tidy(pair[1])) != _tidy(pair[1]):
            raise InputError(f"--label_map renames {shown(pair[0])} twice; keep one")
    return renames


def renamed(label: str, renames: Mapping[str, str]) -> str:
    return renames.get(label_key(label), label)


def final_labels(cells: pd.Series, renames: Mapping[str, str], notes: list[str]) -> pd.Series:
    """Rename labels, and spell each in its commonest way. `cells` is null without a column."""
    given = cells.dropna()
    has_labels = given.astype(bool).any() or "" in renames
    cells = cells.fillna(DEFAULT_LABEL) if has_labels else pd.Series(DEFAULT_LABEL, cells.index)
    # Of spellings that are as common, the one in lower case sorts last and wins.
    ranked = sorted(cells.value_counts().items(), key=lambda item: (item[1], item[0]))
    keys = {cell: label_key(cell) for cell, _ in ranked}
    spellings = {key: _tidy(cell) for cell, key in keys.items()}
    unused = [shown(old) for old in renames if old not in spellings]
    if keys and unused:
        present = ", ".join(shown(label) for label in sorted(spellings.values())[:20])
        notes.append(f"No row has {', '.join(unused)} of --label_map; the labels are {present}.")
    spellings |= {label_key(new): new for new in renames.values()}
    return cells.map(
        {
            cell: spellings[label_key(renames[key]) if key in renames else key]
            for cell, key in keys.items()
        }
    )


def doubtful_rows(labels: pd.Series, renames: Mapping[str, str], notes: list[str]) -> pd.Series:
    """Which `final_labels` express doubt, as `upcall?` does, and were not chosen by the user."""
    doubtful = sorted(filter(_DOUBTFUL_LABEL.search, {*labels.unique()} - {*renames.values()}))
    is_doubtful = labels.isin(doubtful)
    if doubtful:
        notes.append(
            f"{is_doubtful.sum():,} rows have a doubtful label "
            f"({', '.join(map(shown, doubtful[:5]))}), so they get a blank one and count as "
            "neither call nor background; to use them, rename them with --label_map."
        )
    return is_doubtful


def ketos_labels(labels: pd.Series, named: Collection[str | None], notes: list[str]) -> pd.Series:
    """Apply Ketos's numbering, in which -1 is no class, and 0 may be a call or the background.

    Args:
        labels: After `--label_map`.
        named: The labels whose meaning the user has given, as with `--positive_class`.
        notes: Receives a sentence for each assumption.
    """
    is_rest = labels.isin(["-1", "−1"])
    if "-1" not in named and is_rest.any():
        labels = labels.mask(is_rest, "")
        notes.append(
            f"{is_rest.sum():,} rows have the label -1, which Ketos gives to sounds of no "
            "interest, and count as no class; to use them, rename it: --label_map=-1=background."
        )
    classes = {*labels.unique()} - {""}
    if "0" in classes and "0" not in named:
        if len(classes) == 1:
            raise InputError(
                "the only label is 0, which Ketos gives to the first kind of call and others to "
                "the background; add --label_map=0=upcall, or --label_map=0=background"
            )
        notes.append(
            "The label 0 is read as the background. If it is a call, as Ketos numbers them by "
            "default, name it with --positive_class=0 or --label_map."
        )
    return labels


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


def unsure_rows(table: Table, labels: pd.Series | None) -> pd.Series:
    """Which rows another column marks as unsure, as NOAA's `Possibly_Detected` does."""
    is_unsure = pd.Series(False, table.cells.index)
    if table.is_unsure is not None:
        is_unsure |= table.is_unsure[table.cells.index]
    for cells in _other_columns(table, labels):
        codes = [cell for cell in cells.unique()[:_MAX_CODES] if _UNSURE.fullmatch(cell)]
        if codes and not columns.is_kind(str(cells.name), columns.COMMENT):
            is_marked = cells.isin(codes)
            is_unsure |= is_marked
            table.notes.append(
                f"{table.path}: {is_marked.sum():,} rows are {shown(codes[0])} in "
                f"{shown(cells.name)}, so they get a blank label and count as neither call nor "
                "background; remove that column to read them as calls."
            )
    return is_unsure


def _other_columns(table: Table, labels: pd.Series | None) -> list[pd.Series]:
    """The columns that nothing else reads."""
    read = ("", None if labels is None else labels.name)
    return [
        table.at(position)
        for position, header in enumerate(table.headers)
        if header not in read and not columns.is_kind(header, columns.KNOWN + columns.ZONE)
    ]


def _check_other_columns(table: Table, labels: pd.Series | None, *, is_chosen: bool) -> None:
    """Refuse a table whose rejected rows would pass for calls.

    It is only a note where the column is unclear, or the user has chosen the labels' column.
    """
    is_labelled = labels is not None and bool(labels.astype(bool).any())
    problem = (
        "so not every row may be a call; remove those that are not, or choose the labels with "
        "--label_column"
    )
    for column in _other_columns(table, labels):
        cells = column.drop_duplicates()
        found = _rejections(cells, is_labelled)
        if found:
            is_rejected, is_clear = found
            if is_clear and not is_chosen:
                table.refuse(cells, is_rejected, problem)
            row = is_rejected.idxmax()
            table.notes.append(
                f"{table.path}, row {row}: {shown(cells.name)} is not read, but is "
                f"{shown(cells[row])}, {problem}."
            )


def _rejections(cells: pd.Series, is_labelled: bool) -> tuple[pd.Series, bool] | None:
    """Which of a column's distinct cells speak against a call, and whether they clearly do."""
    header = str(cells.name)
    if len(cells) > _MAX_CODES:
        return None
    is_denial = cells.map(lambda cell: bool(_DENIAL.fullmatch(cell)))
    if is_denial.any():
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


def _blanks(table: Table) -> pd.Series:
    return pd.Series("", index=table.cells.index, dtype=object)


def _has_words(column: pd.Series) -> bool:
    # Leaves out the letters of 1e-3, NaN and NA, which measurements hold.
    text = re.sub(r"(?im)^(nan?|-?inf\w*|[-+\d.,]+e[-+]?\d+)$", "", "\n".join(column.to_numpy()))
    return re.search(r"[^\W\d_]", text) is not None


def _tidy(label: str) -> str:
    text = unicodedata.normalize("NFC", from_text(label))
    text = " ".join(re.sub(r"[\x00\u200b\ufeff]", "", text).split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", text)  # Ketos's class 1, after a pass as a float.


def label_key(label: str) -> str:
    """What all spellings of a label share."""
    return unicodedata.normalize("NFKC", _tidy(label)).casefold().removesuffix(".")
