"""Sorting, filtering and turning pages.

A page begins after a sort key, not at an offset: judging a page of unreviewed detections takes
them out of the list, and an offset would then skip as many.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.review.store import STATES

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# The columns to sort by, and whether each ascends. Ties keep the order of file and time.
_ORDERS = {
    "score": {"score": False},
    "lowest": {"score": True},
    "file": {"filename": True, "start_ms": True},
    "day": {"moment_s": True},
}
LIKELIEST = "likeliest"
SORTS = (*_ORDERS, "verdict", LIKELIEST)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """None is no filter. `among` marks the rows that may pass."""

    among: Mask | None = None
    file: str | None = None
    day: int | None = None
    labels: Collection[str] | None = None
    min_score: float | None = None
    max_score: float | None = None


@dataclass(frozen=True)
class Listing:
    """The rows that pass a filter, and their keys, which ascend."""

    rows: Integers
    keys: Integers

    def page(self, size: int, after: int | None, before: int | None) -> slice:
        if before is not None:
            offset = max(0, int(np.searchsorted(self.keys, before)) - size)
        else:
            offset = 0 if after is None else int(np.searchsorted(self.keys, after, "right"))
        return slice(offset, offset + size)


class Pager:
    def __init__(self, rows: pd.DataFrame) -> None:
        self._ranks = {
            sort: np.argsort(
                rows.sort_values(list(order), ascending=list(order.values()), kind="stable").index
            )
            for sort, order in _ORDERS.items()
        }
        self._file_numbers, names = pd.factorize(rows["filename"])
        self._filenames = [name.casefold() for name in names]
        self._scores, self._days = rows["score"].to_numpy(), rows["day"].to_numpy()
        self._label_numbers, self._labels = pd.factorize(rows["label"])

    def keys(self, sort: str, states: NDArray[np.int8]) -> Integers:
        """Each row's place in one of the `SORTS`. For `LIKELIEST`, that by score."""
        if sort != "verdict":
            return np.asarray(self._ranks.get(sort, self._ranks["score"]))
        unreviewed_last = (states.astype(np.int64) - 1) % len(STATES)
        return np.asarray(unreviewed_last * len(states) + self._ranks["score"])

    def keys_by(self, likelihoods: NDArray[np.floating] | None, behind: Mask) -> Integers:
        """The likeliest row first, or else the best score. The rows `behind` get −1."""
        keys = self._ranks["score"].copy()
        if likelihoods is not None:
            keys[np.argsort(-likelihoods, kind="stable")] = np.arange(len(keys))
        keys[behind] = -1
        return np.asarray(keys)

    def listing(self, keys: Integers, only: Filter) -> Listing:
        rows = np.flatnonzero(self.passes(only))
        rows = rows[np.argsort(keys[rows])]
        return Listing(rows, keys[rows])

    def passes(self, only: Filter) -> Mask:
        passes = np.ones(len(self._scores), bool) if only.among is None else only.among.copy()
        if only.file is not None:
            is_named = np.array([only.file.casefold() in name for name in self._filenames], bool)
            passes &= is_named[self._file_numbers]
        if only.day is not None:
            passes &= self._days == only.day
        if only.labels is not None:
            passes &= self._labels.isin(only.labels)[self._label_numbers]
        if only.min_score is not None:
            passes &= self._scores >= only.min_score
        if only.max_score is not None:
            passes &= self._scores <= only.max_score
        return passes
