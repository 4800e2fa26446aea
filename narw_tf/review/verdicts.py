"""Stored verdicts: what several reviewers' come to, and which detections they are about."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED, UNSURE
from narw_tf.review.locations import noted_path
from narw_tf.review.store import UNREVIEWED, Key, Store, Verdict
from narw_tf.scan.results import KEY, ScanResults

SAME_SOUND_MS = 500  # Windows whose centres are this near show the same sound.

_TYPES = dict(zip(KEY, (object, "int64", "int64", "int64", object), strict=True))


def call_id(key: Key) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()


def given(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Leave out those that were withdrawn."""
    return [each for each in verdicts if each.verdict != UNREVIEWED]


def combined(verdicts: Collection[Verdict]) -> Verdict:
    """One verdict from those of one or more reviewers on a call.

    More confirmations than rejections confirm it, more rejections reject it, and a tie is unsure.
    So a second reviewer settles what the first was unsure of.
    """
    if len(votes := given(verdicts)) < 2:
        return next(iter(votes or verdicts))
    counts = Counter(each.verdict for each in votes)
    lead = counts[CONFIRMED] - counts[REJECTED]
    labels = {each.other_label for each in votes} - {""}
    return votes[0]._replace(
        verdict=CONFIRMED if lead > 0 else REJECTED if lead < 0 else UNSURE,
        other_label=labels.pop() if lead < 0 and len(labels) == 1 else "",
    )


def is_disputed(verdicts: Collection[Verdict]) -> bool:
    """Whether reviewers gave different verdicts, or named different sounds."""
    votes = given(verdicts)
    labels = {each.other_label for each in votes} - {""}
    return len({each.verdict for each in votes}) > 1 or len(labels) > 1


def as_frame(verdicts: Iterable[Verdict]) -> pd.DataFrame:
    frame = pd.DataFrame(list(verdicts), columns=Verdict._fields, dtype=object)
    return frame.astype(_TYPES | {"score": float, "is_added": bool})


def match_verdicts(detections: pd.DataFrame, verdicts: Iterable[Verdict]) -> pd.DataFrame:
    """The calls to review: the `KEY`, an `id` that depends only on it, `score` and `is_added`.

    A verdict whose detection has moved a little takes that detection's place and score. One whose
    detection is gone stays as a row of its own, as does a call that was added.
    """
    judged = as_frame(verdicts)[[*KEY, "score", "is_added"]]
    rows = (
        detections[[*KEY, "score"]]
        .astype(_TYPES)
        .merge(judged, "outer", KEY, suffixes=("", "_then"), indicator="found", sort=True)
    )
    rows["is_added"] = rows["is_added"].eq(True)
    stale = rows[(rows["found"] == "right_only") & ~rows["is_added"]]
    replaced = same_sounds(stale, rows[rows["found"] == "left_only"])
    rows.loc[replaced.index, "score"] = rows["score"][replaced].to_numpy()
    rows = rows.drop(replaced.unique()).reset_index(drop=True).astype(_TYPES)
    return rows[[*KEY, "is_added"]].assign(
        score=rows["score"].fillna(rows["score_then"]), id=list(map(call_id, keys_of(rows)))
    )


def keys_of(rows: pd.DataFrame) -> list[Key]:
    return list(zip(*(rows[name].tolist() for name in KEY), strict=True))


def same_sounds(calls: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """For those of the `calls` that have one, the index of the nearest same sound in `others`."""
    if calls.empty or others.empty:
        return pd.Series([], dtype=np.int64)
    pairs = pd.merge_asof(
        _by_centre(calls),
        _by_centre(others),
        on="centre_ms",
        by=["filename", "channel", "label"],
        tolerance=SAME_SOUND_MS,
        direction="nearest",
    ).dropna()
    return pairs.set_index("index_x")["index_y"].astype(np.int64)


def _by_centre(rows: pd.DataFrame) -> pd.DataFrame:
    centres_ms = (rows["start_ms"] + rows["end_ms"]) // 2
    centred = rows.astype(_TYPES)[["filename", "channel", "label"]].assign(centre_ms=centres_ms)
    return centred.sort_values("centre_ms").reset_index()


def follow_recordings(store: Store, scan: ScanResults) -> None:
    """Give verdicts the names that their recordings go by in the latest scan."""
    for (old, old_path), name in present_names(store.verdicts(), scan).items():
        if name != old:
            store.rename(old, old_path, name, noted_path(scan.recordings[name]))


def present_names(
    verdicts: Iterable[Verdict], scan: ScanResults
) -> Mapping[tuple[str, str | None], str]:
    """The scan's name for the recording of each `filename` and `path`, where it has one.

    A recording is known by its path, or else by its name. After its folder was renamed, it is the
    one file of that name in which detections have the very places and scores that were judged.
    """
    by_path = {str(each.path): name for name, each in scan.recordings.items()}
    names, lost = {}, defaultdict(set)
    for each in verdicts:
        if name := by_path.get(each.path or "", each.filename in scan.recordings and each.filename):
            names[each.filename, each.path] = name
        elif each.score is not None:
            lost[PurePosixPath(each.filename).name, *each.key[1:], each.score].add(each)
    matches = defaultdict(set)
    if lost:
        for key, score in zip(keys_of(scan.detections), scan.detections["score"], strict=True):
            for each in lost.get((key[0].rpartition("/")[2], *key[1:], score), ()):
                matches[each.filename, each.path].add(key[0])
    return names | {old: new.pop() for old, new in matches.items() if len(new) == 1}
