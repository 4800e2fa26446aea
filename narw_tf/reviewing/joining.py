"""Joining stored verdicts to the present detections, which another `detect` may have changed."""

import hashlib
from collections.abc import Collection

import numpy as np
import pandas as pd

from narw_tf.reviewing.findings import KEY
from narw_tf.reviewing.store import UNREVIEWED

SAME_SOUND_MS = 500  # Windows whose centres are this near show the same sound.


def with_verdicts(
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
