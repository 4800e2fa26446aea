"""Reading annotation tables of any format as one table of calls."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations import reviewed
from narw_tf.annotations.labels import DEFAULT_LABEL, doubtful_rows, final_labels, parse_label_map
from narw_tf.annotations.layout import NotATableError
from narw_tf.annotations.parsing import BAND_COLUMNS, Parsed, parse_boxes
from narw_tf.annotations.placing import Placer, is_inside
from narw_tf.annotations.sheets import SUFFIXES
from narw_tf.annotations.table import shown
from narw_tf.errors import InputError
from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.storage import as_path, find_audio, walk
from narw_tf.settings import usable_path

MAX_TABLES = 100_000
_POINT_S = 1.0  # How long a call is taken to be, if only a point marks it.
_DTYPES = {"filename": str, "channel": "int64", "start": float, "end": float, "label": str}
_PLACEMENTS = {
    "unmatched": "match no recording and are left out",
    "outside": "lie past the end or before the start of their recording and are left out",
    "cut": "run past the end of their recording and are cut there",
}


@dataclass(frozen=True)
class Annotations:
    """The calls, sentences for the user, and the recordings known to have been annotated.

    Attributes:
        details: For each of the `rows`, its `low_hz` and `high_hz` or NaN, a number for its
            `table`, its `split` or a blank, and whether it `is_unlabelled`, and so has the default
            label.
        only_reviewed: Those of the `listed` that have verdicts on detections, and no other table.
    """

    rows: pd.DataFrame
    details: pd.DataFrame
    notes: list[str]
    listed: frozenset[str]
    only_reviewed: frozenset[str]


def read_annotations(
    path: str | os.PathLike[str],
    *,
    recordings: str | os.PathLike[str] | Mapping[str, Path] | None = None,
    timezone: str | None = None,
    label_column: str | None = None,
    label_map: str | Mapping[str, str] | None = None,
    time_pattern: str | None = None,
) -> pd.DataFrame:
    """Read a Raven, Audacity, Ketos, NOAA, APLOSE or plain table, or a folder of them.

    Args:
        path: A `.txt`, `.csv`, `.tsv` or `.xlsx` file, or a folder.
        recordings: The folder of recordings. With it, `filename` is relative to that folder, even
            if the table has absolute paths, and rows that fit no recording are left out with a
            warning. Without it, names are unchecked: they come from the table's own column, or
            else from its stem.
        timezone: An offset such as `-05:00` or a name such as `America/Halifax`, for clock times
            and file names that do not state their own zone.
        label_column: The header of the column that holds the labels.
        label_map: New labels for old ones, as a mapping or as `old=new,old2=new2`.
        time_pattern: The start time in the recordings' names, in `strftime` notation.

    Returns:
        The columns `filename`, `channel` (from 1), `start` and `end` (seconds from the file's
        start, equal for a point) and `label`, in the order of the table.

    Raises:
        InputError: If a table is damaged or ambiguous, or none of the rows fits a recording.

    Example:
        calls = narw_tf.read_annotations("calls.selections.txt", recordings="recordings/")
        upcalls = calls[calls["label"] == "upcall"]
    """
    if recordings is not None and not isinstance(recordings, Mapping):
        recordings = find_audio(as_path(recordings, "recordings"))
    annotations = load_annotations(
        [usable_path("path", path)],
        recordings=recordings,
        timezone=timezone,
        label_column=label_column,
        label_map=label_map,
        time_pattern=time_pattern,
    )
    for note in annotations.notes:
        warnings.warn(note, stacklevel=2)
    return annotations.rows


def load_annotations(
    paths: Sequence[Path],
    *,
    recordings: Mapping[str, Path] | None,
    timezone: str | None,
    label_column: str | None,
    label_map: str | Mapping[str, str] | None,
    time_pattern: str | None,
) -> Annotations:
    """`read_annotations` for several tables or folders, with its warnings as `notes`."""
    notes: list[str] = []
    tables = parse_annotations(paths, timezone, label_column, notes)
    return place_annotations(tables, Placer(recordings, timezone, time_pattern), label_map, notes)


def parse_annotations(
    paths: Sequence[Path], timezone: str | None, label_column: str | None, notes: list[str]
) -> list[Parsed]:
    """The tables at some paths, before their rows are matched to recordings."""
    zone = parse_zone(timezone) if timezone else None
    parse = partial(parse_boxes, zone=zone, label_column=label_column)
    return [table for path in paths for table in _parse_all(path, parse, notes)]


def place_annotations(
    tables: Sequence[Parsed],
    placer: Placer,
    label_map: str | Mapping[str, str] | None,
    notes: list[str],
) -> Annotations:
    """Match parsed tables to the recordings. The result's notes begin with `notes`."""
    notes, renames = list(notes), parse_label_map(label_map)
    rows = _placed_rows(tables, placer, notes)
    inside = rows[is_inside(rows)]
    if len(rows) and inside.empty:
        raise InputError(why_no_row_fits(rows))
    for placement, outcome in _PLACEMENTS.items():
        found = rows[rows["placement"] == placement]
        if len(found):
            first = found.iloc[0]
            sought = f" ({shown(first['name'])})" if first["name"] else ""
            notes.append(
                f"{len(found):,} of {len(rows):,} rows {outcome}; the first is row "
                f"{first['row']} of {first['table'].path}{sought}."
            )
    only_reviewed = {*inside["filename"]} - {*inside["filename"][inside["verdict"].isna()]}
    is_blank = (inside["label"].fillna("") == "") & ("" not in renames)
    calls = once_across_tables(with_final_labels(inside, renames, notes), notes)
    calls = calls.assign(is_unlabelled=is_blank & (calls["label"] == DEFAULT_LABEL))
    calls = calls.reset_index(drop=True)
    details = calls[["split", "is_unlabelled"]].join(calls[BAND_COLUMNS].astype(float))
    return Annotations(
        calls[list(_DTYPES)].astype(_DTYPES),
        details.assign(table=pd.factorize(calls["table"].map(id))[0]),
        list(dict.fromkeys(notes)),
        frozenset(placer.listed),
        frozenset(only_reviewed),
    )


def place_tables(
    paths: Sequence[Path], parse: Callable[[Path], Parsed], placer: Placer, notes: list[str]
) -> pd.DataFrame:
    """The placed rows of some tables or folders, each with its parsed `table` and its `row`."""
    tables = [table for path in paths for table in _parse_all(path, parse, notes)]
    return _placed_rows(tables, placer, notes)


def _placed_rows(tables: Sequence[Parsed], placer: Placer, notes: list[str]) -> pd.DataFrame:
    placed = [placer.place(table, is_only_table=len(tables) == 1) for table in tables]
    notes += [note for table in tables for note in table.notes] + placer.notes
    placed = [rows.assign(table=table) for rows, table in zip(placed, tables, strict=True)]
    filled = [rows for rows in placed if len(rows)] or placed[:1]
    return pd.concat(filled).rename_axis("row").reset_index()


def with_final_labels(
    rows: pd.DataFrame, renames: Mapping[str, str], notes: list[str]
) -> pd.DataFrame:
    """Rename and respell the labels. Rejected rows become background, and unsure ones blank."""
    labels = final_labels(rows["label"], renames, notes).astype(object)
    is_unsure = rows["is_unsure"].astype(bool) | (rows["verdict"] == reviewed.UNSURE)
    is_unsure |= doubtful_rows(labels, renames, notes)
    labels = labels.mask(rows["verdict"] == reviewed.REJECTED, reviewed.REJECTED_LABEL)
    return rows.assign(label=labels.mask(is_unsure, ""))


def _parse_all(path: Path, parse: Callable[[Path], Parsed], notes: list[str]) -> list[Parsed]:
    """One table, or those of a folder."""
    if not os.path.isdir(path):
        return [parse(path)]
    tables, skipped = [], []
    for file in _tables_in(path):
        try:
            tables.append(parse(file))
        except NotATableError:  # Folders also hold read-me files and recorders' logs.
            skipped.append(file.relative_to(path).as_posix())
    if not tables:
        raise InputError(
            f"{path} holds no annotation table; give {', '.join(SUFFIXES)} files with a header "
            "such as filename,start,end,label"
        )
    if skipped:
        notes.append(
            f"{len(skipped):,} of the files in {path} name no column of times and are not read: "
            f"{', '.join(skipped[:5])}{', ...' if len(skipped) > 5 else '.'}"
        )
    return tables


def _tables_in(folder: Path) -> list[Path]:
    # Excel keeps a lock named ~$... beside an open workbook.
    found = (f for f in walk(folder) if f.suffix.lower() in SUFFIXES and f.name[:2] != "~$")
    files = list(islice(found, MAX_TABLES + 1))
    if len(files) > MAX_TABLES:
        raise InputError(f"{folder} has more than {MAX_TABLES:,} tables; give a part of it")
    return files


def why_no_row_fits(rows: pd.DataFrame) -> str:
    """The message for placed rows of which none lies in a recording."""
    first = rows.iloc[0]
    return (
        f"{first['table'].path}, row {first['row']}: none of the {len(rows):,} rows fits a "
        f"recording; {_cause_and_remedy(first['table'], first)}"
    )


def _cause_and_remedy(table: Parsed, row: pd.Series) -> str:
    if table.on_clock and (row["placement"] == "outside" or not table.names_files):
        return "nothing was recording at this time, so check --timezone and the recordings' folder"
    if row["placement"] == "outside":
        return f"this one is past the end of {row['filename']}, so check that times are in seconds"
    if table.names_files:
        return f"there is no {shown(row['name'])}, so check the folder of recordings"
    return (
        "the table names no files, so name it after its recording, or add a filename column "
        "(in Raven, Begin File and File Offset)"
    )


def once_across_tables(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Count a row once if it is in several tables, and a call once if several people marked it."""
    tables = rows["table"].map(id)
    if tables.nunique() > 1:
        repeats = tables != tables.groupby([rows[name] for name in _DTYPES]).transform("first")
        if repeats.any():
            notes.append(f"{repeats.sum():,} rows repeat those of another table and count once.")
        rows = rows[~repeats]
    if tables.nunique() <= 1 and rows["annotator"].nunique() <= 1:
        return rows
    is_mark = (rows["label"] != "") & (rows["split"] == "")
    if "score" in rows:
        is_mark &= rows["score"].isna()
    marks = rows[is_mark].assign(table=tables).sort_values("start", kind="stable")
    marks["source"] = marks.groupby(["table", "annotator"]).ngroup()
    sounds = ["filename", "channel", "label"]
    is_shared = marks.groupby(sounds)["source"].transform("nunique") > 1
    again = [row for _, some in marks[is_shared].groupby(sounds) for row in _marked_again(some)]
    if again:
        notes.append(
            f"{len(again):,} rows mark a call that another annotator or table marks too, and "
            "count once."
        )
    return rows.drop(again)


def _marked_again(marks: pd.DataFrame) -> list[int]:
    """The rows, in order of time, that mark the same call as an earlier row of another `source`.

    Two rows do if each one's middle lies within the other.
    """
    starts_s, ends_s = marks[["start", "end"]].to_numpy(float).T
    middles_s = (starts_s + ends_s) / 2
    reaches_s = np.where(ends_s > starts_s, ends_s - starts_s, _POINT_S) / 2
    sources_of: dict[int, set[int]] = {}  # Of each call that later rows may still reach.
    again = []
    for row, source in enumerate(marks["source"].tolist()):
        sources_of = {
            call: sources
            for call, sources in sources_of.items()
            if middles_s[call] + reaches_s[call] >= starts_s[row]
        }
        distances_s = {call: abs(middles_s[call] - middles_s[row]) for call in sources_of}
        same = [
            call
            for call, distance_s in distances_s.items()
            if source not in sources_of[call] and distance_s <= reaches_s[[call, row]].min()
        ]
        if same:
            sources_of[min(same, key=distances_s.__getitem__)].add(source)
            again.append(marks.index[row])
        else:
            sources_of[row] = {source}
    return again
