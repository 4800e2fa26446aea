"""The catalogue: a table of every clip that the data could give, before any audio is read.

For a multi-label model, its columns `present` and `known` are sets of classes, with a bit for each
label. A table, a folder of classes or a database speaks only of the classes that occur in it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.clips.clip_set import Clips
from narw_tf.errors import InputError
from narw_tf.recordings.recording import Recording

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# To compare places, recordings are laid on one axis of time, this many samples apart.
RECORDING_SPACING = 2**40
MAX_SAMPLES_IN_MEMORY = 10**9  # 4 GB.

UNKNOWN = -1
_EVERY_CLASS = ~0
_MAX_CLASSES = 62
_READY_MADE = {"start": 0, "file": "", "stem": "", "recorder": "", "clock_s": np.nan}
_READY_MADE |= {"zone_s": np.nan}
_STATUS_MEANINGS = {
    "truncated": "they end early, and the audio that is there is used",
    "header_repaired": "they state a wrong length or none, and all their audio is used",
    "too_short": "they are shorter than a clip, and are left out with their annotations",
    "rate_too_low": "their sample rate does not cover the model's band, so they are left out",
    "unreadable": "they are left out",
}


class Kind(IntEnum):
    """Where a clip comes from."""

    FOLDER = 0
    DATABASE = 1
    ANNOTATED = 2  # Cut around a row of a table.
    UNANNOTATED = 3  # Cut from the rest of a recording.
    LISTED = 4  # Cut exactly as a row of a `clips.csv` says.


@dataclass(frozen=True)
class Candidates:
    """The `candidate_rows` of one source, and a function that reads the audio of some of them."""

    rows: pd.DataFrame
    read: Callable[[pd.DataFrame], NDArray[np.float32]]


@dataclass(frozen=True)
class Catalogue:
    """The `candidate_rows` of all sources, each with the number of its `source`."""

    rows: pd.DataFrame
    sources: list[Candidates]
    class_names: tuple[str, ...]
    clip_samples: int
    rate_hz: int

    def read(self, rows: pd.DataFrame) -> NDArray[np.float32]:
        if len(rows) * self.clip_samples > MAX_SAMPLES_IN_MEMORY:
            raise InputError(
                f"{len(rows):,} clips are too many to hold in memory; use at most "
                f"{MAX_SAMPLES_IN_MEMORY // self.clip_samples:,}, with --positives and --negatives"
            )
        waveforms = np.empty((len(rows), self.clip_samples), np.float32)
        for number, members in rows.groupby("source").indices.items():
            waveforms[members] = self.sources[number].read(rows.iloc[members])
        return waveforms

    def clips(self, rows: pd.DataFrame, waveforms: NDArray[np.float32]) -> Clips:
        filenames = np.array(rows["filename"].tolist(), str)
        return Clips(
            waveforms,
            rows["label"].to_numpy(copy=True),
            filenames,
            self.class_names,
            self.rate_hz,
            targets=targets_of(rows, len(self.class_names)) if "known" in rows else None,
        )


def candidate_rows(filenames: list[str], **columns: Any) -> pd.DataFrame:
    """Make the table of a source's clips. Each column is an array, or one value for all clips.

    Columns:
        filename: The clip's name in the results.
        name, channel: Its `filename` and `channel` in `clips.csv`.
        label, kind: An index into the class names, and a `Kind`.
        split: The side that the user has given it, or a blank.
        item: The number by which its source finds it.

    Further columns, where the recording is known:
        start: Its first sample in the recording.
        file, stem: What tells the recording from others, and its name without folder or suffix.
        recorder, clock_s, zone_s: See `clock_columns`.
    """
    rows = pd.DataFrame({"filename": filenames}, dtype=object).assign(**_READY_MADE | columns)
    return rows.astype(dict.fromkeys(["label", "kind", "item", "start", "channel"], np.int64))


def clock_columns(
    recordings: Sequence[Recording], numbers: Integers, starts_s: NDArray[np.float64]
) -> dict[str, np.ndarray]:
    """Who recorded some clips and when, given the number of each one's recording and its start.

    `clock_s` is what the recorder's clock showed, in seconds since 1970, and `zone_s` how far that
    is ahead of UTC. Each is NaN where it is unknown.
    """
    clock_s, zone_s = np.full((2, len(numbers)), np.nan)
    for number, members in pd.Series(numbers).groupby(numbers).indices.items():
        recording = recordings[number]
        if recording.start is None:
            continue
        if recording.start.tzinfo:
            zone_s[members] = (recording.start.utcoffset() or timedelta()).total_seconds()
        for first_s, _, time in recording.stretches(np.inf):
            if time:
                later = members[starts_s[members] >= first_s]
                clock_s[later] = time.replace(tzinfo=UTC).timestamp() + starts_s[later] - first_s
    recorders = np.array([recording.recorder for recording in recordings], object)
    return {"recorder": recorders[numbers], "clock_s": clock_s, "zone_s": zone_s}


def clip_name(recording: str, start_s: float, channel: int = 0) -> str:
    return f"{recording}@{start_s:.3f}s{f'@ch{channel}' if channel else ''}"


def overlaps(starts: Integers, samples: int, other_starts: Integers, other_ends: Integers) -> Mask:
    """Which clips share a sample with any of the other spans."""
    order = np.argsort(other_starts)
    reach = np.concatenate([[np.iinfo(np.int64).min], np.maximum.accumulate(other_ends[order])])
    return np.asarray(reach[np.searchsorted(other_starts[order], starts + samples)] > starts)


def status_notes(statuses: Mapping[str, str]) -> list[str]:
    """One note for each status but `ok`, given the status of each file name."""
    notes = []
    for status, meaning in _STATUS_MEANINGS.items():
        names = [name for name, its_status in statuses.items() if its_status == status]
        if names:
            shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            notes.append(f"{len(names):,} file(s) have the status {status} ({shown}): {meaning}.")
    return notes


def require_few_classes(class_names: Sequence[str]) -> None:
    if len(class_names) - 1 > _MAX_CLASSES:
        raise InputError(
            f"--multi_label takes {_MAX_CLASSES} classes, and the data has {len(class_names) - 1}; "
            "merge some with --label_map"
        )


def annotated_classes(
    labels: pd.Series, tables: pd.Series, recordings: NDArray[np.int64], count: int
) -> NDArray[np.int64]:
    """The classes of all tables with a row in each of `count` recordings.

    The other arguments have an entry for each row. A recording without rows is free of all calls.
    """
    known = np.full(count, _EVERY_CLASS)
    known[recordings] = 0
    np.bitwise_or.at(known, recordings, _classes_of_group(labels.to_numpy(), tables))
    return known


def with_ready_made_classes(
    parts: list[pd.DataFrame], collections: Sequence[Path]
) -> list[pd.DataFrame]:
    """Add `present` and `known` where they lack, given the folder or database of each such clip."""
    lacking = [part for part in parts if "known" not in part]
    if not lacking:
        return parts
    labels = np.concatenate([part["label"] for part in lacking])
    known = _classes_of_group(labels, pd.Series(collections))
    pieces = iter(np.split(known, np.cumsum([len(part) for part in lacking])))
    return [
        part
        if "known" in part
        else part.assign(present=1 << part["label"].to_numpy(), known=next(pieces))
        for part in parts
    ]


def targets_of(rows: pd.DataFrame, classes: int) -> NDArray[np.float32]:
    """The `Clips.targets` of rows of the catalogue."""
    present, known = (
        rows[name].to_numpy()[:, None] >> np.arange(1, classes) & 1 for name in ("present", "known")
    )
    return np.where(known, present, UNKNOWN).astype(np.float32)


def _classes_of_group(labels: NDArray[np.int64], groups: pd.Series) -> NDArray[np.int64]:
    """The classes in each row's group. A group of nothing but background is free of them all."""
    members, names = pd.factorize(groups)
    classes = np.zeros(len(names), np.int64)
    np.bitwise_or.at(classes, members[labels > 0], 1 << labels[labels > 0])
    has_others = np.isin(np.arange(len(names)), members[labels < 0])
    return np.asarray(np.where((classes == 0) & ~has_others, _EVERY_CLASS, classes)[members])
