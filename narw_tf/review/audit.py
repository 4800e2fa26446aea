"""An audit: random stretches in which the analyst marks every call, and the recall they show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from narw_tf.annotations.formats.reviewed import CONFIRMED
from narw_tf.errors import InputError
from narw_tf.metrics.events import NO_CALL, match_calls
from narw_tf.review.media import View
from narw_tf.review.review import Review
from narw_tf.review.store import Key
from narw_tf.scan.results import ScanResults

_TOLERANCE_CLIPS = 0.75  # Between centres: 1.5 s for the upcall, as in the scoring of events.
_CONFIDENCE = 0.95
_MAX_MISSING = 200  # Stretches in a row, after which the recordings are taken to have moved.


class Recall(NamedTuple):
    """The `calls` in the audited stretches, those that the scan `found`, and their share."""

    stretches: int
    seconds: float
    calls: int
    found: int
    recall: float | None
    interval: tuple[float, float] | None


def deal(review: Review, label: str, view: View) -> Iterator[Key]:
    """The stretches that have not been audited, in a random order that is always the same.

    Each second that was scanned lies in one stretch, which is dealt on one of its channels.
    Recordings that are gone, or were not scanned for the label, are passed over.
    """
    scan, length_ms = review.scan, round(view.wide_s * 1000)
    spans = list(_searched_spans_ms(scan))
    counts = np.array([-((start - end) // length_ms) for _, start, end in spans], np.int64)
    ends, total = counts.cumsum(), int(counts.sum())
    done = {(key[0], key[2]) for key in review.store.audits() if key[-1] == label}
    dealt, rng, failures = set[int](), np.random.default_rng(0), 0
    while len(dealt) < total:
        if (number := int(rng.integers(total))) in dealt:
            continue
        dealt.add(number)
        index, share = int(np.searchsorted(ends, number, "right")), rng.random()
        name, first_ms, last_ms = spans[index]
        start_ms = first_ms + int(number - ends[index] + counts[index]) * length_ms
        if (name, start_ms) in done:
            continue
        try:
            info = review.locations.open(name)[1]
        except InputError:
            if (failures := failures + 1) == min(_MAX_MISSING, total - len(done)):
                raise
            continue
        channels = scan.config.get("channels") or range(1, info.channels + 1)
        channel = channels[int(share * len(channels))]
        was_scanned = label not in scan.unscanned_labels.get(name, ()) and channel <= info.channels
        if was_scanned and review.locations.is_whole(name):
            yield name, channel, start_ms, min(start_ms + length_ms, last_ms), label


def _searched_spans_ms(scan: ScanResults) -> Iterator[tuple[str, int, int]]:
    """The effort on any channel. Another tool's is unknown, and taken to be all of the audio."""
    whole_s = {name: [(0.0, duration_s)] for name, duration_s in scan.durations_s.items()}
    spans_s = whole_s if scan.has_presence and not scan.shows_absence else scan.effort_s
    for name in sorted(spans_s):
        reached_ms = 0
        for start_s, end_s in sorted(spans_s[name]):
            if (end_ms := round(end_s * 1000)) > reached_ms:
                yield name, max(round(start_s * 1000), reached_ms), end_ms
                reached_ms = end_ms


def in_stretch(calls: pd.DataFrame, stretch: Key, margin_ms: float = 0) -> pd.DataFrame:
    """The calls of a stretch's label whose centres lie in it."""
    filename, channel, start_ms, end_ms, label = stretch
    centres_ms = (calls["start_ms"] + calls["end_ms"]) / 2
    near = calls[centres_ms.between(start_ms - margin_ms, end_ms + margin_ms, inclusive="left")]
    return near[(near[["filename", "channel", "label"]] == [filename, channel, label]).all(axis=1)]


def estimate_recall(review: Review, label: str, view: View) -> Recall:
    """The share of the confirmed calls in the audited stretches that the latest scan has found."""
    scan, tolerance_ms = review.scan, _TOLERANCE_CLIPS * view.clip_s * 1000
    stretches = [k for k in review.store.audits() if k[-1] == label and k[0] in scan.recordings]
    calls, detections = review.calls(relabelled=True), scan.detections
    calls = calls[calls["verdict"] == CONFIRMED]
    calls_of, detections_of = (each.groupby("filename").indices for each in (calls, detections))
    counts = np.zeros((len(stretches), 2), np.int64)
    for row, stretch in enumerate(stretches):
        if len(marked := in_stretch(calls.iloc[calls_of.get(stretch[0], [])], stretch)):
            near = detections.iloc[detections_of.get(stretch[0], [])]
            near = in_stretch(near, stretch, tolerance_ms)
            matches = match_calls(
                _centres_ms(near), near["score"].to_numpy(), _centres_ms(marked), tolerance_ms
            )
            counts[row] = len(marked), np.count_nonzero(matches != NO_CALL)
    seconds = sum(end_ms - start_ms for _, _, start_ms, end_ms, _ in stretches) / 1000
    total, found = counts.sum(axis=0).tolist()
    if not total:
        return Recall(len(stretches), seconds, 0, 0, None, None)
    interval = recall_interval(counts[:, 0], counts[:, 1])
    return Recall(len(stretches), seconds, total, found, found / total, interval)


def recall_interval(calls: ArrayLike, found: ArrayLike) -> tuple[float, float]:
    """A 95% Clopper-Pearson interval from the counts in each stretch.

    Calls in one stretch share a whale and a sea, so they count as fewer independent ones: as many
    as give the spread that is seen between the stretches.
    """
    sizes, hits = np.asarray(calls, float), np.asarray(found, float)
    share, stretches = hits.sum() / sizes.sum(), np.count_nonzero(sizes)
    if 0 < share < 1 and stretches > 1:
        spread = ((hits - share * sizes) ** 2).sum() / sizes.sum() ** 2
        variance = spread * stretches / (stretches - 1)
        count = share * (1 - share) / max(variance, share * (1 - share) / sizes.sum())
    else:  # No spread can be seen, so a stretch's calls may all be alike.
        count = sizes.sum() ** 2 / (sizes**2).sum()
    successes, failures, tail = share * count, (1 - share) * count, (1 - _CONFIDENCE) / 2
    return (
        float(betaincinv(successes, failures + 1, tail)) if successes else 0.0,
        float(betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0,
    )


def _centres_ms(calls: pd.DataFrame) -> NDArray[np.float64]:
    return np.asarray((calls["start_ms"] + calls["end_ms"]) / 2, float)
