"""The catalogue: a table of every clip that the data could give, before any audio is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.names import name_stem
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.targets import unpacked
from narw_tf.errors import InputError

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# To compare places, recordings are laid on one axis of time, this many samples apart.
RECORDING_SPACING = 2**40
MAX_SAMPLES_IN_MEMORY = 10**9  # 4 GB.

_ORIGIN = ("recording", "moment", "day", "stem")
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
            targets=unpacked(rows, len(self.class_names)) if "known" in rows else None,
        )


def candidate_rows(
    filenames: list[str], origins: list[dict[str, str]] | None = None, **columns: Any
) -> pd.DataFrame:
    """Make the table of a source's clips.

    Args:
        filenames: Each clip's name in the results.
        origins: Each clip's `clip_origin`, if its recording is known.
        **columns: Arrays, or one value for all clips: `label`, an index into the class names;
            `kind`; `is_test`, if the user has set the clip aside; `item`, by which the source
            finds it; `start`, its first sample in its recording; and for a multi-label model
            `present` and `known`, as in `targets.py`.
    """
    texts = {name: [each[name] for each in origins] if origins else "" for name in _ORIGIN}
    rows = pd.DataFrame({"filename": filenames, **texts}, dtype=object)
    return rows.assign(**columns).astype(dict.fromkeys(columns, np.int64) | {"is_test": bool})


def clip_origin(filename: str, recording: str, start_time: datetime | None) -> dict[str, str]:
    """The columns that keep the clips of a recording, or of a day, on one side of a split.

    `recording` tells files apart. `moment` is the same for recordings that began at one clock
    time, `day` for those of one date, and `stem` for one file name in any folder or format.
    """
    moment = day = recording
    if start_time:  # Without its zone, which a copy's name may not state.
        moment, day = start_time.replace(tzinfo=None).isoformat(), start_time.date().isoformat()
    stem = name_stem(filename) or recording
    return {"recording": recording, "moment": moment, "day": day, "stem": stem}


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
        if names := [name for name, its_status in statuses.items() if its_status == status]:
            shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            notes.append(f"{len(names):,} file(s) have the status {status} ({shown}): {meaning}.")
    return notes
