"""Removed recordings whose audio lives on in other files: a copy, a conversion, or new cuts.

Names can only suggest that. It is settled by the sound, once the other files have been scanned.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import NamedTuple

import numpy as np

from narw_tf.recordings.effort import merge_spans, seconds_within
from narw_tf.recordings.recording import Recording, steady
from narw_tf.recordings.sound import is_distinctive
from narw_tf.scan.database import Entry, Scan, unpacked

_COVERED_SHARE = 0.9
_NEAR_MS, _NEAR_SCORE = 1500, 0.1  # Of one call in two scans. A name may be a second out.
_FEWEST_LEVELS, _ALIKE_LEVEL_DB = 4, 0.3  # Those of other noise differ by about 1 dB.


class Cover(NamedTuple):
    """A file that holds some of a removed recording's time, and begins `start_s` after it."""

    entry_id: int
    start_s: float


Covers = dict[int, list[Cover]]  # By the id of the removed recording.


def find_covers(scan: Scan, described: Mapping[int, Recording]) -> Covers:
    """Return the removed recordings whose sound, or whose recorder's time, files hold now."""
    removed = {
        entry.id: described.get(entry.id) or entry.recording
        for entry in scan.entries.values()
        if not entry.is_present and entry.is_replaced is None and scan.has_scores(entry)
    }
    if not any(removed.values()):
        return {}
    least_hz = max(model.grid.min_rate_hz for model in scan.models)
    by_sound, by_recorder = defaultdict(list), defaultdict(list)
    for id_, recording in described.items():
        entry = scan.entries[id_]
        if entry.is_present and entry.info and entry.info.rate_hz >= least_hz:
            by_sound[entry.sound].append((id_, recording))
            if recording.start:
                start_s = _start_s(recording)
                by_recorder[recording.recorder].append(
                    (start_s, start_s + entry.info.duration_s, id_)
                )
    for files in by_recorder.values():
        files.sort()

    covers: Covers = {}
    for id_, old in removed.items():
        entry = scan.entries[id_]
        if not (old and entry.info):
            continue
        twins = by_sound[entry.sound] if is_distinctive(entry.sound) else []
        copies = [Cover(other, 0) for other, new in twins if _may_be_copies(old, new)]
        others = by_recorder[old.recorder] if old.start else []
        found = copies[:1] or _covering(others, old, entry.info.duration_s)
        if found:
            covers[id_] = found
    return covers


def settle_replacements(scan: Scan, covers: Covers) -> bool:
    """Note which of the covered recordings were replaced. Return whether any was not."""
    settled = []
    for id_, own in covers.items():
        entry = scan.entries[id_]
        others = [scan.holder_of(scan.entries[cover.entry_id]) for cover in own]
        aligned = (other for other, cover in zip(others, own, strict=True) if not cover.start_s)
        successor = next((other for other in aligned if _has_same_audio(scan, entry, other)), None)
        is_replaced = bool(successor) or (
            all(map(scan.has_scores, others)) and _has_same_calls(scan, entry, others, own)
        )
        settled.append(
            entry._replace(is_replaced=is_replaced, successor=successor and successor.id)
        )
    with scan.changing():
        scan.save_entries(settled)
    return not all(entry.is_replaced for entry in settled)


def _start_s(recording: Recording) -> float:
    return steady(recording.start).replace(tzinfo=UTC).timestamp() if recording.start else 0


def _may_be_copies(old: Recording, new: Recording) -> bool:
    walls = [time.replace(tzinfo=None) for time in (old.start, new.start) if time]
    return len(set(walls)) < 2


def _covering(
    files: Sequence[tuple[float, float, int]], old: Recording, duration_s: float
) -> list[Cover]:
    """Return those of a recorder's files, sorted, that together hold nearly all of one's time."""
    if not files:
        return []
    first_s = _start_s(old)
    first, end = (bisect_left(files, (at_s,)) for at_s in (first_s, first_s + duration_s))
    near = [file for file in files[max(first - 1, 0) : end] if file[1] > first_s]
    covered_s = seconds_within(
        merge_spans(file[:2] for file in near), first_s, first_s + duration_s
    )
    if covered_s < _COVERED_SHARE * duration_s:
        return []
    return [Cover(id_, start_s - first_s) for start_s, _, id_ in near]


def _has_same_audio(scan: Scan, old: Entry, new: Entry) -> bool:
    """Whether two files that begin together have one digest, or else the same noise levels."""
    if is_distinctive(old.sound) and old.sound == new.sound:
        return True
    query = (
        "SELECT old.noise, new.noise FROM scores old JOIN scores new USING (model) WHERE "
        "old.recording = ? AND new.recording = ? AND old.noise NOT NULL AND new.noise NOT NULL"
    )
    row = scan.database.execute(query, (old.id, new.id)).fetchone()
    if row is None:
        return False
    then_db, now_db = (unpacked(noise)["level_db"][0].ravel() for noise in row)
    changes_db = then_db[: len(now_db)] - now_db[: len(then_db)]
    changes_db = changes_db[np.isfinite(changes_db)]
    if len(changes_db) < _FEWEST_LEVELS:
        return False
    return bool(np.abs(changes_db - np.median(changes_db)).mean() < _ALIKE_LEVEL_DB)


def _has_same_calls(
    scan: Scan, old: Entry, others: Sequence[Entry], covers: Sequence[Cover]
) -> bool:
    """Whether most of a removed recording's detections were found again in the other files."""

    def calls(entry: Entry, shift_s: float) -> list[tuple[object, float, float]]:
        query = "SELECT model, channel, label, start_ms + end_ms, score FROM detections"
        rows = scan.database.execute(f"{query} WHERE recording = ?", (entry.id,))
        return [(row[:3], row[3] / 2 + 1000 * shift_s, row[4]) for row in rows]

    found = defaultdict(list)
    for other, cover in zip(others, covers, strict=True):
        for kind, at_ms, score in calls(other, cover.start_s):
            found[kind].append((at_ms, score))
    arrays = {kind: np.array(places) for kind, places in found.items()}
    matched = [
        kind in arrays
        and (abs(arrays[kind] - (at_ms, score)) <= (_NEAR_MS, _NEAR_SCORE)).all(1).any()
        for kind, at_ms, score in calls(old, 0)
    ]
    return bool(2 * sum(matched) >= len(matched))
