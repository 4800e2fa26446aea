"""Sorting, filtering and turning pages.

A page begins after a sort key, not at an offset: judging a page of unreviewed detections takes
them out of the list, and an offset would then skip as many.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.scan.review_log import STATES

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

LIKELIEST = "likeliest"
SORTS = ("score", "lowest", "file", "day", "verdict", LIKELIEST)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """None is no filter. `among` marks the calls that may pass."""

    among: Mask
    file: str | None = None
    day: int | None = None
    label: str | None = None
    min_score: float | None = None
    max_score: float | None = None


class Pager:
    def __init__(self, calls: pd.DataFrame) -> None:
        self._file_numbers, names = pd.factorize(calls["filename"], sort=True)
        self._filenames = [name.casefold() for name in names]
        self._label_numbers, self._labels = pd.factorize(calls["label"])
        self._scores, self._days = calls["score"].to_numpy(), calls["day"].to_numpy()
        # What each order sorts by, last first. Ties keep the order of file, channel and time.
        starts_ms, files = calls["start_ms"].to_numpy(), self._file_numbers
        ties = (starts_ms, calls["channel"].to_numpy(), files)
        self._orders = {
            "score": (*ties, -self._scores),
            "lowest": (*ties, self._scores),
            "file": (*ties, starts_ms, files),
            "day": (*ties, calls["moment_s"].to_numpy()),
        }
        self._ranks: dict[str, Integers] = {}

    def keys(self, sort: str, states: NDArray[np.int8]) -> Integers:
        """Each call's place in one of the `SORTS`, other than `LIKELIEST`."""
        if sort == "verdict":
            unreviewed_last = (states.astype(np.int64) - 1) % len(STATES)
            return np.asarray(unreviewed_last * len(states) + self.keys("score", states))
        if sort not in self._ranks:
            self._ranks[sort] = ranks(np.lexsort(self._orders[sort]))
        return self._ranks[sort]

    def passes(self, only: Filter) -> Mask:
        passes = only.among.copy()
        if only.file is not None:
            is_named = np.array([only.file.casefold() in name for name in self._filenames], bool)
            passes &= is_named[self._file_numbers]
        if only.day is not None:
            passes &= self._days == only.day
        if only.label is not None:
            passes &= np.asarray(self._labels == only.label)[self._label_numbers]
        if only.min_score is not None:
            passes &= self._scores >= only.min_score
        if only.max_score is not None:
            passes &= self._scores <= only.max_score
        return passes


def ranks(order: NDArray[np.integer]) -> Integers:
    """Each call's place in a list of their positions."""
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places


def page_of(
    keys: Integers, passes: Mask, size: int, after: int | None, before: int | None
) -> tuple[Integers, int]:
    """Return the calls on the page after or before a key, and how many pass ahead of them."""
    rows = np.flatnonzero(passes)
    if before is not None:
        offset = max(0, int(np.count_nonzero(keys[rows] < before)) - size)
    else:
        offset = 0 if after is None else int(np.count_nonzero(keys[rows] <= after))
    if offset + size < len(rows):  # Only the page itself has to be in order.
        rows = rows[np.argpartition(keys[rows], (offset, offset + size))][offset : offset + size]
        return rows[np.argsort(keys[rows])], offset
    return rows[np.argsort(keys[rows])][offset:], offset
