"""Calls and detections as moments in the recordings that were searched."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations.formats.reviewed import judged_labels
from narw_tf.annotations.labels import final_labels
from narw_tf.annotations.parsing import Parsed
from narw_tf.annotations.placing import Placer
from narw_tf.annotations.reading import cause_and_remedy, once_across_tables, parse_all
from narw_tf.annotations.table import shown
from narw_tf.data.classes import is_background_name, is_call_name, name_key
from narw_tf.errors import InputError

_DTYPES = {"filename": str, "channel": "int64", "centre_s": float, "score": float, "label": str}


@dataclass(frozen=True)
class Events:
    """The rows of some tables that lie in the recordings, and what became of the rest.

    Attributes:
        labels: Those of all rows, in the recordings or not.
        misfit: If there are rows and none lies in the recordings, why not.
    """

    rows: pd.DataFrame
    labels: list[str]
    outside: int
    misfit: str | None
    has_verdicts: bool = False


def read_events(
    paths: Sequence[Path],
    parse: Callable[[Path], Parsed],
    placer: Placer,
    readable: Collection[str],
    renames: Mapping[str, str],
    notes: list[str],
) -> Events:
    tables = [table for path in paths for table in parse_all(path, parse, notes)]
    placed = {
        number: placer.place(_with_centres(table), is_only_table=len(tables) == 1)
        for number, table in enumerate(tables)
    }
    notes += [note for table in tables for note in table.notes] + placer.notes
    filled = {number: rows for number, rows in placed.items() if not rows.empty}
    if not filled:
        return Events(pd.DataFrame(columns=list(_DTYPES)).astype(_DTYPES), [], 0, None)
    rows = pd.concat(filled, names=["table", "row"]).reset_index()
    rows = rows.assign(
        label=judged_labels(final_labels(rows["label"], renames, []), rows["verdict"]),
        centre_s=(rows["start"] + rows["to_centre_s"]).round(6),
        score=rows.get("score", np.nan),
    )
    inside = rows[rows["fate"].isin(["kept", "cut"]) & rows["filename"].isin(list(readable))]
    misfit = None
    if inside.empty:
        first = rows.iloc[0]
        table = tables[first["table"]]
        misfit = (
            f"{table.path}, row {first['row']}: none of the {len(rows):,} rows fits a recording; "
            + cause_and_remedy(table, first)
        )
    return Events(
        once_across_tables(inside, notes)[list(_DTYPES)].astype(_DTYPES),
        sorted(rows["label"].unique()),
        len(rows) - len(inside),
        misfit,
        bool(inside["verdict"].notna().any()),
    )


def _with_centres(table: Parsed) -> Parsed:
    """Placing cuts a row at the end of its file, which must not move its centre."""
    if table.rows.empty:
        return table
    starts_s, ends_s = table.rows["start"], table.rows["end"]
    kept_s = starts_s.mask((starts_s < 0) & (ends_s > 0), 0.0)
    rows = table.rows.assign(start=kept_s, to_centre_s=(starts_s + ends_s) / 2 - kept_s)
    return replace(table, rows=rows)


def label_to_score(labels: Sequence[str], wanted: str | None, flag: str) -> str | None:
    """A table's own word for the class of interest, or None if it lists only background."""
    by_key = {name_key(label): label for label in labels}
    if wanted and name_key(wanted) in by_key:
        return by_key[name_key(wanted)]
    sounds = [label for label in labels if label and not is_background_name(label)]
    calls = [label for label in sounds if is_call_name(label)]
    if not sounds:
        return None
    if len(calls) == 1 and (not wanted or is_call_name(wanted)):
        return calls[0]
    if len(sounds) == 1 and not wanted:
        return sounds[0]
    listed = ", ".join(map(shown, sounds[:10]))
    if wanted:
        raise InputError(
            f"--{flag} has no label {shown(wanted)}, only {listed}; change --positive_class, or "
            "give both tables the same labels with --label_map"
        )
    raise InputError(
        f"--{flag} has the labels {listed}; choose one with --positive_class, or merge them with "
        "--label_map"
    )
