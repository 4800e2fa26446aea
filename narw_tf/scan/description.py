"""Describing a scan's recordings together: which are shown, their clocks, copies and joins."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import numpy as np

from narw_tf.recordings import storage
from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.deployment import find_copies, joined_pairs
from narw_tf.recordings.effort import Span, merge_spans, seconds_within
from narw_tf.recordings.recording import (
    Recording,
    describe_recordings,
    name_files,
    steady,
    with_zone,
)
from narw_tf.recordings.sound import is_distinctive
from narw_tf.scan.database import Entry, Scan

_REPLACED_SHARE = 0.9  # Of a removed file's time, if other files of its recorder now hold it.


def describe(scan: Scan, copies: Mapping[str, str] | None = None) -> None:
    """Give the recordings that the tables show their names, clocks, copies and joins.

    Args:
        copies: The name of each copy's original, if these are known.
    """
    settings = scan.settings
    roots = [storage.as_path(root) for root in settings.get("paths", ())]
    at_path = {entry.path: entry for entry in scan.entries.values() if entry.is_present}
    if settings.get("keep_removed"):
        for entry in sorted(scan.entries.values(), key=lambda entry: -entry.id):
            if not entry.is_present and _is_kept(scan, entry, roots):
                at_path.setdefault(entry.path, entry)
    stated, zoned = _described(scan, roots, at_path)
    if superseded := _superseded(zoned, at_path):
        at_path = {path: entry for path, entry in at_path.items() if path not in superseded}
        stated, zoned = _described(scan, roots, at_path)

    entries = {recording.name: at_path[recording.path] for recording in zoned}
    infos = {name: entry.info for name, entry in entries.items() if entry.info}
    if copies is None:
        found = find_copies([r for r in zoned if entries[r.name].is_present], infos)
        copies = {name: original.name for name, original in found.items()}
    window_s = min((model.grid.window_s for model in scan.models), default=0)
    joinable = {n: i for n, i in infos.items() if n not in copies and i.duration_s >= window_s}
    previous = {later.name: earlier.name for earlier, later in joined_pairs(zoned, joinable)}

    def id_of(name: str | None) -> int | None:
        return entries[name].id if name in entries else None

    described = {
        entries[recording.name].id: entries[recording.name]._replace(
            recording=recording,
            original=id_of(copies.get(recording.name)),
            previous=id_of(previous.get(recording.name)),
        )
        for recording in stated
    }
    with scan.changing():
        scan.save_entries(
            described.get(id_) or entry._replace(recording=None, original=None, previous=None)
            for id_, entry in scan.entries.items()
        )


def _is_kept(scan: Scan, entry: Entry, roots: Sequence[Path]) -> bool:
    """Whether a recording without a file was removed, and not merely left out of the paths."""
    if not scan.has_scores(entry):
        return False
    is_covered = any(entry.path.parts[: len(root.parts)] == root.parts for root in roots)
    return is_covered or not storage.exists(entry.path)


def _described(
    scan: Scan, roots: Sequence[Path], at_path: Mapping[Path, Entry]
) -> tuple[list[Recording], list[Recording]]:
    """Return the recordings as their names and headers state them, and in the scan's zone."""
    paths = name_files(roots, at_path)
    headers = {name: at_path[path].header or {} for name, path in paths.items()}
    timezone, pattern = scan.settings.get("timezone"), scan.settings.get("time_pattern")

    stated = [
        replace(recording, sound=at_path[recording.path].sound)
        for recording in describe_recordings(paths, None, pattern, headers=headers)
    ]
    if not timezone:
        return stated, stated
    if any(headers.values()):  # Their zones may differ from the one given.
        checked = describe_recordings(paths, timezone, pattern, headers=headers)
        for index, recording in enumerate(checked):
            if headers[recording.name]:
                stated[index] = replace(stated[index], clock_warning=recording.clock_warning)
    return stated, with_zone(stated, parse_zone(timezone))


def _superseded(recordings: Sequence[Recording], at_path: Mapping[Path, Entry]) -> set[Path]:
    """Return the removed files whose audio is in other files now, such as after a conversion."""
    removed = [recording for recording in recordings if not at_path[recording.path].is_present]
    if not removed:
        return set()

    def spans_s(recording: Recording) -> Iterator[Span]:
        info = at_path[recording.path].info
        for start_s, end_s, time in recording.stretches(info.duration_s) if info else ():
            if time:
                moment_s = steady(time).replace(tzinfo=UTC).timestamp()
                yield moment_s, moment_s + end_s - start_s

    covered: dict[str, list[Span]] = defaultdict(list)
    sounds = set()
    for recording in recordings:
        if at_path[recording.path].is_present:
            covered[recording.recorder] += spans_s(recording)
            sounds.add((recording.sound, recording.start))
    merged = {recorder: np.array(merge_spans(spans)) for recorder, spans in covered.items()}

    def is_superseded(recording: Recording) -> bool:
        has_copy = (recording.sound, recording.start) in sounds
        if has_copy and recording.start and is_distinctive(recording.sound):
            return True
        own, others = (
            np.array(list(spans_s(recording))),
            merged.get(recording.recorder, np.empty(0)),
        )
        if not (len(own) and len(others)) or own[-1, 1] <= others[0, 0]:
            return False
        return bool(seconds_within(others, *own.T).sum() >= _REPLACED_SHARE * np.diff(own).sum())

    return {recording.path for recording in removed if is_superseded(recording)}
