"""Matching detections to calls over all the recordings, and cutting the audio into stretches."""

import math
from typing import Any

import numpy as np
import pandas as pd

from narw_tf.metrics.event_intervals import Outcomes, stretch_count
from narw_tf.metrics.events import NO_CALL, Floats, Integers, match_calls

_LISTED_MISTAKES = 10


def match(
    calls: pd.DataFrame, detections: pd.DataFrame, files: pd.DataFrame, tolerance_s: float
) -> Integers:
    """For each detection, the position of its call, or `NO_CALL`."""
    calls_s, detections_s = _times_s(calls, files), _times_s(detections, files)
    scores = detections["score"].to_numpy()
    matches = np.full(len(detections), NO_CALL, np.int64)
    calls_by_track = _by_track(calls, files)
    for track, found in _by_track(detections, files).items():
        if (own := calls_by_track.get(track)) is not None:
            local = match_calls(detections_s[found], scores[found], calls_s[own], tolerance_s)
            matches[found] = np.where(local == NO_CALL, NO_CALL, own[local])
    return matches


def outcomes_of(
    calls: pd.DataFrame, detections: pd.DataFrame, files: pd.DataFrame, matches: Integers
) -> Outcomes:
    """Stretches of equal length, with all their channels. A hit lies in its call's stretch."""
    ends_s = np.r_[0, files["duration_s"].cumsum()]
    hours = np.r_[0, (files["duration_s"] * files["channels"]).cumsum()] / 3600
    edges_s = np.linspace(0, ends_s[-1], stretch_count(ends_s[-1]) + 1)
    of_calls, of_detections = (
        np.searchsorted(edges_s[1:-1], _times_s(rows, files), side="right")
        for rows in (calls, detections)
    )
    is_hit = matches != NO_CALL
    of_detections[is_hit] = of_calls[matches[is_hit]]
    return Outcomes(
        detections["score"].to_numpy(),
        is_hit,
        of_detections,
        np.bincount(of_calls, minlength=len(edges_s) - 1),
        np.diff(np.interp(edges_s, ends_s, hours)),
    )


def list_mistakes(
    calls: pd.DataFrame,
    detections: pd.DataFrame,
    files: pd.DataFrame,
    matches: Integers,
    threshold: float | None,
) -> dict[str, Any]:
    """The counts of each recording, and the mistakes most worth a look."""
    is_hit = matches != NO_CALL
    floor = -math.inf if threshold is None else threshold
    call_scores = np.full(len(calls), np.nan)
    call_scores[matches[is_hit]] = detections["score"][is_hit]
    calls, false = calls.assign(score=call_scores), detections[~is_hit]
    counted = {
        "calls": calls,
        "hits": calls[calls["score"] >= floor],
        "false_alarms": false[false["score"] >= floor],
    }
    files = files.assign(
        **{
            name: rows["filename"].value_counts().reindex(files.index, fill_value=0)
            for name, rows in counted.items()
        }
    )
    return {
        "files": files.rename_axis("filename").reset_index(),
        "false_alarms": false.nlargest(_LISTED_MISTAKES, "score"),
        "weakest_calls": calls.sort_values("score", na_position="first", kind="stable").head(
            _LISTED_MISTAKES
        ),
    }


def _times_s(rows: pd.DataFrame, files: pd.DataFrame) -> Floats:
    return np.asarray(rows["filename"].map(files["offset_s"]).astype(float) + rows["centre_s"])


def _by_track(rows: pd.DataFrame, files: pd.DataFrame) -> dict[tuple[int, int], Integers]:
    tracks = rows.assign(track=rows["filename"].map(files["track"]))
    return dict(tracks.groupby(["track", "channel"]).indices)
