"""Multi-label targets: which classes a clip holds, and of which that is known at all.

A table, a folder of classes or a database speaks only of the classes that occur in it. In the
catalogue, the columns `present` and `known` are sets of classes, with a bit for each label.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.errors import InputError

UNKNOWN = -1
_EVERY_CLASS = ~0
_MAX_CLASSES = 62


def require_few_enough(class_names: Sequence[str]) -> None:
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


def with_ready_made(parts: list[pd.DataFrame], collections: Sequence[Path]) -> list[pd.DataFrame]:
    """Add `present` and `known` where they lack, given the folder or database of each such clip."""
    if not (lacking := [part for part in parts if "known" not in part]):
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


def unpacked(rows: pd.DataFrame, classes: int) -> NDArray[np.float32]:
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
