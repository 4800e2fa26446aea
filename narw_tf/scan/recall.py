"""What an audit shows: of the calls in random stretches, the share that the scan has found."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from narw_tf.annotations.reviewed import CONFIRMED
from narw_tf.metrics.events import NO_CALL, match_calls
from narw_tf.scan.results import ScanResults
from narw_tf.scan.review_log import ABSENCE_AUDIT
from narw_tf.scan.verdicts import Key, Verdicts

_TOLERANCE_CLIPS = 0.75  # Between centres: 1.5 s for the upcall, as in the scoring of events.
_CONFIDENCE = 0.95


class Recall(NamedTuple):
    """A class's `calls` in the audited stretches, those that the scan `found`, and their share.

    Attributes:
        of_absence: Whether the stretches were dealt from NOT_DETECTED days only. Those days have no
            confirmed detection, so their stretches are never pooled with the others.
        with_calls: The stretches that hold a call. Each refutes a NOT_DETECTED day, whether the
            scan has missed the call or a reviewer had rejected it.
    """

    label: str
    of_absence: bool
    stretches: int
    seconds: float
    calls: int
    found: int
    recall: float | None
    interval: tuple[float, float] | None
    with_calls: int

    def sentence(self) -> str:
        effort = f"{self.stretches:,} random stretch(es), {self.seconds / 60:,.1f} min"
        if self.of_absence:
            at_most = _clopper_pearson(self.with_calls, self.stretches - self.with_calls)[1]
            return (
                f"Recall of {self.label} on NOT_DETECTED days: {self.calls - self.found:,} call(s) "
                f"missed and {self.found:,} found in {effort}. At most {at_most:.1%} of such "
                "stretches hold a call (95% interval)."
            )
        if self.interval is None:
            return f"Recall of {self.label}: no calls yet in {effort}."
        low, high = self.interval
        return (
            f"Recall of {self.label}: {self.recall:.0%} (95% interval {low:.0%} to {high:.0%}; "
            f"{self.found:,} of {self.calls:,} calls in {effort})."
        )


def audited(verdicts: Verdicts) -> dict[tuple[str, bool], set[Key]]:
    """Return the stretches in which every call is marked, by label and `Recall.of_absence`."""
    stretches = defaultdict(set)
    for key, entry in verdicts.audits:
        if entry.verdict == CONFIRMED and _was_scanned(verdicts.scan, key):
            stretches[key[4], entry.kind == ABSENCE_AUDIT].add(key)
    return dict(sorted(stretches.items()))


def _was_scanned(scan: ScanResults, stretch: Key) -> bool:
    """False once a sheet or a new scan leaves a stretch out, as its calls would pass for missed."""
    name, channel, start_ms, end_ms, label = stretch
    if label not in scan.labels or label in scan.unscanned_labels.get(name, ()):
        return False
    if scan.has_presence and not scan.shows_absence:  # Another tool's effort is unknown.
        return True
    middle_s = (start_ms + end_ms) / 2000
    is_effort = any(start_s <= middle_s <= end_s for start_s, end_s in scan.effort_s[name])
    return is_effort and channel in (scan.config.get("channels") or [channel])


def estimate_recalls(verdicts: Verdicts) -> list[Recall]:
    """Return an estimate for each class and each kind of audit that it has had."""
    return [estimate(verdicts, *audit, keys) for audit, keys in audited(verdicts).items()]


def span_ms(verdicts: Verdicts, stretch: Key) -> tuple[int, int]:
    """Return a stretch's ends on the axis of `Verdicts.centres_ms`. A call is in by its centre."""
    offset_ms = verdicts.offsets_ms[stretch[0]]
    return offset_ms + stretch[2], offset_ms + stretch[3]


def estimate(verdicts: Verdicts, label: str, of_absence: bool, stretches: set[Key]) -> Recall:
    """Return what some audited stretches of a class show."""
    counted, counts = verdicts.counted(), []
    confirmed = counted[(counted["label"] == label) & (counted["verdict"] == CONFIRMED)]
    for channel in sorted({stretch[1] for stretch in stretches}):
        calls_ms, is_found = _found(verdicts, label, channel, confirmed)
        for stretch in sorted(key for key in stretches if key[1] == channel):
            first, last = np.searchsorted(calls_ms, span_ms(verdicts, stretch))
            counts.append((last - first, is_found[first:last].sum()))
    calls, found = np.array(counts, np.int64).T
    return Recall(
        label,
        of_absence,
        stretches=len(stretches),
        seconds=sum(end_ms - start_ms for _, _, start_ms, end_ms, _ in stretches) / 1000,
        calls=int(calls.sum()),
        found=int(found.sum()),
        recall=float(found.sum() / calls.sum()) if calls.any() else None,
        interval=recall_interval(calls, found) if calls.any() else None,
        with_calls=int(np.count_nonzero(calls)),
    )


def _found(
    verdicts: Verdicts, label: str, channel: int, confirmed: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """The centres of a channel's confirmed calls, in order, and which the scan has found."""
    sound, detections = verdicts.classes[label], verdicts.scan.detections
    confirmed = confirmed[confirmed["channel"] == channel]
    detections = detections[(detections["channel"] == channel) & (detections["label"] == label)]
    if "is_reserve" in detections:  # A search's lower hits are not among those that it found.
        detections = detections[~detections["is_reserve"]]
    calls_ms: list[float] = []
    for centre_ms in sorted(verdicts.centres_ms(confirmed)):
        # As in a day's count: the windows of two scans that overlap this much are one call.
        if not calls_ms or centre_ms - calls_ms[-1] >= sound.gap_s * 500:
            calls_ms.append(centre_ms)
    matches = match_calls(
        verdicts.centres_ms(detections).to_numpy(),
        detections["score"].to_numpy(),
        np.array(calls_ms),
        _TOLERANCE_CLIPS * sound.clip_s * 1000,
    )
    return np.array(calls_ms), np.isin(np.arange(len(calls_ms)), matches[matches != NO_CALL])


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
    return _clopper_pearson(share * count, (1 - share) * count)


def _clopper_pearson(successes: float, failures: float) -> tuple[float, float]:
    tail = (1 - _CONFIDENCE) / 2
    return (
        float(scipy.special.betaincinv(successes, failures + 1, tail)) if successes else 0.0,
        float(scipy.special.betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0,
    )
