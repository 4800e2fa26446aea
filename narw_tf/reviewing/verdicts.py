"""Matching stored verdicts to detections, and keeping `reviewed.csv` in step with the store."""

import hashlib
import logging
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.annotations.formats import reviewed
from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.annotations.parsing import parse_table
from narw_tf.detection.results import KEY, milliseconds
from narw_tf.errors import InputError
from narw_tf.outputs import write_csv
from narw_tf.reviewing.store import COLUMNS, UNREVIEWED, Store

REVIEWED_FILE = "reviewed.csv"
SAME_SOUND_MS = 500  # Windows whose centres are this near show the same sound.

_log = logging.getLogger(__name__)


def match_verdicts(
    detections: pd.DataFrame, verdicts: pd.DataFrame, filenames: Collection[str]
) -> pd.DataFrame:
    """The detections, each with a `verdict` and an `id` that depends only on its `KEY`.

    A verdict whose detection has moved a little takes that detection's place and score. One whose
    detection is gone stays as a row of its own, if its recording is among the `filenames`.
    """
    judged = verdicts.loc[verdicts["filename"].isin(filenames), [*KEY, "verdict", "score"]]
    text = {"filename": object, "label": object}
    rows = detections.astype(text).merge(
        judged.astype(text), "outer", KEY, suffixes=("", "_then"), indicator="found", sort=True
    )
    stale, fresh = rows[rows["found"] == "right_only"], rows[rows["found"] == "left_only"]
    if len(stale) and len(fresh):
        pairs = pd.merge_asof(
            _by_centre(stale),
            _by_centre(fresh),
            on="centre_ms",
            by=["filename", "channel", "label"],
            tolerance=SAME_SOUND_MS,
            direction="nearest",
        ).dropna()
        replaced = pairs["index_y"].astype(np.int64)
        rows.loc[pairs["index_x"], "score"] = rows["score"][replaced].to_numpy()
        rows = rows.drop(replaced.unique())
    keys = zip(*(rows[name].tolist() for name in KEY), strict=True)
    return (
        rows[KEY]
        .assign(
            score=rows["score"].fillna(rows["score_then"]),
            verdict=rows["verdict"].fillna(UNREVIEWED),
            id=[hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest() for key in keys],
        )
        .astype(text)
        .reset_index(drop=True)
    )


def _by_centre(rows: pd.DataFrame) -> pd.DataFrame:
    centres_ms = (rows["start_ms"] + rows["end_ms"]) // 2
    centred = rows[["filename", "channel", "label"]].assign(centre_ms=centres_ms)
    return centred.sort_values("centre_ms").reset_index()


def restore_verdicts(folder: Path, store: Store) -> None:
    """Fill a new store from a reviewed.csv, which would otherwise be emptied."""
    path = folder / REVIEWED_FILE
    if store.setting(REVIEWED_FILE) or not path.exists() or len(store.verdicts()):
        return
    table = parse_table(path, None, None)
    rows = table.rows
    if len(rows):
        if table.on_clock or rows[["name", "verdict"]].isna().any(axis=None):
            raise InputError(
                f"{path} lacks some of the columns {','.join(reviewed.HEADER)}; move it away"
            )
        rows = rows.assign(
            filename=rows["name"],
            start_ms=milliseconds(rows["start"]),
            end_ms=milliseconds(rows["end"]),
            label=rows["label"].fillna(DEFAULT_LABEL),
            score=None,
            path=None,
        )
        store.record(rows[COLUMNS].itertuples(index=False, name=None))
        _log.info(f"Took {len(rows):,} verdicts from {path}.")


def write_reviewed(folder: Path, store: Store) -> None:
    verdicts = store.verdicts()
    columns = (verdicts[name].tolist() for name in [*KEY, "verdict"])
    rows = (
        (filename, channel, start_ms / 1000, end_ms / 1000, label, verdict)
        for filename, channel, start_ms, end_ms, label, verdict in zip(*columns, strict=True)
    )
    replace_table(folder / REVIEWED_FILE, store, reviewed.HEADER, rows)


def remove_table(path: Path, store: Store) -> None:
    """Delete a table that `replace_table` wrote, unless it has been edited since."""
    with suppress(OSError):
        if _digest(path) == store.setting(path.name):
            path.unlink()


def replace_table(
    path: Path, store: Store, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table. If someone has edited it since the last time, that version is kept aside."""
    scratch = path.with_name(f".next.{path.name}")
    try:
        write_csv(scratch, header, rows)
        old, new = _digest(path), _digest(scratch)
        if old not in (None, new, store.setting(path.name)):
            copy = path.with_suffix(f".edited-{old}.csv")
            shutil.copyfile(path, copy)
            _log.warning(
                f"Warning: {path} was edited, and is written anew. The edits are in {copy}."
            )
        if old != new:
            scratch.replace(path)
        store.remember(path.name, new)
    except OSError as error:
        raise InputError(
            f"cannot write {path} ({error.strerror}); close it in other programs, and check the "
            "disk. The verdicts are safe in review.sqlite"
        ) from None
    finally:
        scratch.unlink(missing_ok=True)


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.exists() else None
