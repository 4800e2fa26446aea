"""Sorting, filtering and turning pages.

A page begins after a sort key, not at an offset: judging a page of unreviewed detections takes
them out of the list, and an offset would then skip as many.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.reviewing.store import STATES

Integers = NDArray[np.int64]

# The columns to sort by, and whether each ascends. Ties keep the order of file and time.
_ORDERS = {
    "score": {"score": False},
    "lowest": {"score": True},
    "file": {"filename": True, "start_ms": True},
    "day": {"moment_s": True},
}
SORTS = (*_ORDERS, "verdict")


@dataclass(frozen=True, kw_only=True)
class Query:
    """None is no filter. `after` and `before` are keys from a `Page` of the same sort."""

    sort: str = "score"
    size: int = 12
    verdict: str | None = None
    file: str | None = None
    day: int | None = None
    label: str | None = None
    only_of_interest: bool = False
    min_score: float | None = None
    max_score: float | None = None
    after: int | None = None
    before: int | None = None


@dataclass(frozen=True)
class Page:
    rows: list[int]
    keys: list[int]
    offset: int
    total: int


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
        self._labels, self._of_interest = (
            rows["label"].to_numpy(),
            rows["is_of_interest"].to_numpy(),
        )

    def page(self, query: Query, states: NDArray[np.int8]) -> Page:
        rows = np.flatnonzero(self._passes(query, states))
        keys = self._keys(query.sort, states)[rows]
        order = np.argsort(keys)
        rows, keys = rows[order], keys[order]
        if query.before is not None:
            offset = max(0, int(np.searchsorted(keys, query.before)) - query.size)
        else:
            offset = 0 if query.after is None else int(np.searchsorted(keys, query.after, "right"))
        shown = slice(offset, offset + query.size)
        return Page(rows[shown].tolist(), keys[shown].tolist(), offset, len(rows))

    def _keys(self, sort: str, states: NDArray[np.int8]) -> Integers:
        if sort != "verdict":
            return np.asarray(self._ranks[sort])
        unreviewed_last = (states.astype(np.int64) - 1) % len(STATES)
        return np.asarray(unreviewed_last * len(states) + self._ranks["score"])

    def _passes(self, query: Query, states: NDArray[np.int8]) -> NDArray[np.bool_]:
        passes = np.ones(len(states), bool)
        if query.verdict is not None:
            passes &= states == STATES.index(query.verdict)
        if query.file is not None:
            is_named = np.array([query.file.casefold() in name for name in self._filenames], bool)
            passes &= is_named[self._file_numbers]
        if query.day is not None:
            passes &= self._days == query.day
        if query.label is not None:
            passes &= self._labels == query.label
        if query.only_of_interest:
            passes &= self._of_interest
        if query.min_score is not None:
            passes &= self._scores >= query.min_score
        if query.max_score is not None:
            passes &= self._scores <= query.max_score
        return passes
