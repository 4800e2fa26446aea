"""Writing reviewed.csv and presence.csv, without losing what someone else has put there."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from narw_tf.annotations.formats import reviewed
from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.annotations.parsing import parse_table
from narw_tf.errors import InputError
from narw_tf.outputs import write_csv
from narw_tf.reviewing import presence
from narw_tf.reviewing.findings import KEY, milliseconds
from narw_tf.reviewing.store import COLUMNS, Store

REVIEWED_FILE, PRESENCE_FILE = "reviewed.csv", "presence.csv"

_log = logging.getLogger(__name__)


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


def write_reviewed(folder: Path, store: Store, verdicts: pd.DataFrame) -> None:
    columns = (verdicts[name].tolist() for name in [*KEY, "verdict"])
    rows = (
        (filename, channel, start_ms / 1000, end_ms / 1000, label, verdict)
        for filename, channel, start_ms, end_ms, label, verdict in zip(*columns, strict=True)
    )
    _replace(folder / REVIEWED_FILE, store, reviewed.HEADER, rows)


def write_presence(folder: Path, store: Store, rows: Iterable[Sequence[object]]) -> None:
    _replace(folder / PRESENCE_FILE, store, presence.HEADER, rows)


def withdraw_presence(folder: Path, store: Store) -> None:
    """The table of an earlier `detect` in this folder would pass for a current one."""
    path = folder / PRESENCE_FILE
    with suppress(OSError):
        if _digest(path) == store.setting(PRESENCE_FILE):
            path.unlink()


def _replace(
    path: Path, store: Store, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """The store knows what was last written, so that a table with other content is kept aside."""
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
