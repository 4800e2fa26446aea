"""Describing a scan's recordings together: which are shown, their clocks, copies and joins."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from narw_tf.recordings import storage
from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.deployment import find_copies, joined_pairs
from narw_tf.recordings.recording import (
    Recording,
    describe_recordings,
    name_files,
    with_zone,
)
from narw_tf.scan.database import Entry, Scan
from narw_tf.scan.replacements import Covers, find_covers


def describe(scan: Scan, copies: Mapping[str, str] | None = None) -> Covers:
    """Give the recordings that the tables show their names, clocks, copies and joins.

    Args:
        copies: The name of each copy's original, if these are known.

    Returns:
        The removed recordings that are left out until `settle_replacements` has looked at them.
    """
    roots = [storage.as_path(root) for root in scan.settings.get("paths", ())]
    at_path = {entry.path: entry for entry in scan.entries.values() if entry.is_present}
    if scan.settings.get("keep_removed"):
        for entry in sorted(scan.entries.values(), key=lambda entry: -entry.id):
            if not (entry.is_present or entry.is_replaced) and _is_kept(scan, entry, roots):
                at_path.setdefault(entry.path, entry)
    stated, zoned = _described(scan, roots, at_path)
    covers = find_covers(scan, {at_path[recording.path].id: recording for recording in stated})
    if any(entry.id in covers for entry in at_path.values()):
        at_path = {path: entry for path, entry in at_path.items() if entry.id not in covers}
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
    return covers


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
