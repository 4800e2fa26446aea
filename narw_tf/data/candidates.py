"""Clips that could be used, as rows of a table, before their audio is read."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.audio import SAMPLE_RATE_HZ

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Recordings are laid on one axis of time, this many samples (35 years) apart.
RECORDING_SPACING = 2**40


class Kind(IntEnum):
    FOLDER = 0
    DATABASE = 1
    ANNOTATED = 2  # Cut around a row of a table.
    UNANNOTATED = 3  # Cut from the rest of a recording.


@dataclass(frozen=True)
class Candidates:
    """The clips of one source, and a function that reads any of its rows, in their order."""

    rows: pd.DataFrame
    read: Callable[[pd.DataFrame], NDArray[np.float32]]


def candidate_rows(
    *,
    filename: list[str],
    label: Any,
    kind: Any,
    is_test: Any,
    item: Any,
    start: Any = 0,
    recording: Any = "",
    moment: Any = "",
    day: Any = "",
    stem: Any = "",
) -> pd.DataFrame:
    """Make the table. Each column but `filename` may be one value for all rows.

    Args:
        filename: The clip's name in the results.
        label: An index into the class names.
        kind: A `Kind`.
        is_test: Whether the user has set the clip aside for testing.
        item: What the source needs to find the clip.
        start: The clip's first sample in its recording.
        recording: What tells recordings apart; empty where a clip's origin is unknown.
        moment: The same for recordings that began at the same clock time.
        day: The same for recordings that began on the same day.
        stem: The same for all spellings of a recording's name, and for namesakes in other folders.
    """
    columns = {"filename": filename, "recording": recording, "moment": moment, "day": day}
    columns |= {"stem": stem}
    columns |= {"label": label, "kind": kind, "is_test": is_test, "item": item, "start": start}
    types = [object] * 5 + [np.int64, np.int64, bool, np.int64, np.int64]
    return pd.DataFrame(
        {
            name: pd.Series(values, index=range(len(filename)), dtype=dtype)
            for (name, values), dtype in zip(columns.items(), types, strict=True)
        }
    )


def clip_name(recording: str, start: int, channel: int | None = None) -> str:
    return f"{recording}@{start / SAMPLE_RATE_HZ:.3f}s{f'@ch{channel}' if channel else ''}"


def overlaps(starts: Integers, samples: int, other_starts: Integers, other_ends: Integers) -> Mask:
    """Which clips share a sample with any of the other spans."""
    order = np.argsort(other_starts)
    reach = np.concatenate([[np.iinfo(np.int64).min], np.maximum.accumulate(other_ends[order])])
    return np.asarray(reach[np.searchsorted(other_starts[order], starts + samples)] > starts)
