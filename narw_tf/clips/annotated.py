"""Long recordings with their annotations: which of them are used, and cutting clips from them."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.annotations.names import name_stem
from narw_tf.annotations.reading import load_annotations
from narw_tf.audio.decoder import AudioInfo
from narw_tf.clips.catalogue import Candidates, candidate_rows, clip_name, clip_origin, status_notes
from narw_tf.clips.classes import is_call_name
from narw_tf.clips.clip_set import DataRequest
from narw_tf.clips.folders import is_long
from narw_tf.clips.placement import NO_CLASS, place_clips
from narw_tf.errors import InputError
from narw_tf.recordings.deployment import find_copies
from narw_tf.recordings.reading import open_audio, read_excerpts
from narw_tf.recordings.recording import Recording, describe_recordings

_COLUMNS = (
    *("filename", "channel", "start", "end", "label"),
    *("low_hz", "high_hz", "table", "is_unlabelled"),
)


@dataclass(frozen=True)
class Annotated:
    """Recordings whose content is known, and their annotations.

    Attributes:
        paths: The recordings, by name.
        rows: Their annotations, with the columns of `Annotations.rows` and of its `details`.
        test: The names of those that the user has set aside for testing.
        partial: The names of those that may hold calls outside their rows.
    """

    paths: dict[str, Path]
    rows: pd.DataFrame
    test: frozenset[str]
    partial: frozenset[str]


def annotate(
    paths: Mapping[str, Path], is_test: Mapping[str, bool], request: DataRequest, notes: list[str]
) -> Annotated:
    """Match the tables to all of `paths`, and keep what concerns the recordings in `is_test`."""
    rows = pd.DataFrame({name: [] for name in _COLUMNS})
    listed: set[str] = set()
    partial: frozenset[str] = frozenset()
    if request.annotations:
        table_paths = [Path(path).expanduser() for path in request.annotations]
        _refuse_scans(table_paths)
        tables = load_annotations(
            table_paths,
            recordings=paths,
            timezone=request.timezone,
            label_column=request.label_column,
            label_map=request.label_map,
            time_pattern=request.time_pattern,
        )
        notes += tables.notes
        if unlabelled := tables.details["is_unlabelled"].sum():
            notes.append(
                f"{unlabelled:,} rows have no label, and count as {DEFAULT_LABEL}; if they are "
                f"another sound, name it with --label_map={DEFAULT_LABEL}=NAME."
            )
        rows, listed = tables.rows.join(tables.details), {*tables.listed, *tables.rows["filename"]}
        partial = frozenset(paths) if request.partial_annotations else tables.only_reviewed
    unlisted = [name for name in is_test if name not in listed]
    known = set(listed)
    if request.unlisted_are_call_free:
        known.update(_call_free(unlisted, listed, paths, notes))
    elif unlisted:
        notes.append(
            f"Left out {len(unlisted):,} recording(s) with no annotation, such as {unlisted[0]}"
            + ("." if partial else "; if they hold no calls, pass --unlisted_are_call_free.")
        )
    used = {name: paths[name] for name in is_test if name in known}
    if not used and rows.empty:
        raise InputError(f"{request.annotations[0]} has no rows; annotate or review some calls")
    if not used:
        raise InputError(
            f"no row of {request.annotations[0]} is about the recordings, such as "
            f"{paths[unlisted[0]]}; give the table that belongs to them"
        )
    test = frozenset(name for name in used if is_test[name])
    return Annotated(used, rows[rows["filename"].isin(list(used))], test, partial)


def recording_candidates(
    annotated: Annotated,
    labels: Mapping[str, int],
    clip_samples: int,
    request: DataRequest,
    notes: list[str],
) -> Candidates:
    """Place clips in the recordings. A row whose label is not in `labels` only keeps them away."""
    rate_hz = request.rate_hz
    infos = _probe_usable(annotated, clip_samples, request, notes)
    paths = {name: annotated.paths[name] for name in infos}
    described = describe_recordings(paths, request.timezone, request.time_pattern)
    rows = annotated.rows[annotated.rows["filename"].isin(list(infos))]
    counts_as = _originals(described, infos, set(rows["filename"]), notes)
    recordings = [each for each in described if counts_as[each.name] == each.name]
    test = {counts_as[name] for name in annotated.test & infos.keys()}
    rows = rows.assign(
        filename=rows["filename"].map(counts_as),
        is_blank=rows["label"] == "",
        label=rows["label"].map(dict(labels)).fillna(NO_CLASS).astype(np.int64),
    )
    places = place_clips(
        rows,
        recordings,
        infos,
        annotated.partial,
        clip_samples=clip_samples,
        rate_hz=rate_hz,
        channel=request.channel,
        multi_label=request.multi_label,
        notes=notes,
    )
    names = [each.name for each in recordings]
    origins = [clip_origin(r.name, str(r.path.resolve()), r.start) for r in recordings]
    candidates = candidate_rows(
        [
            clip_name(names[number], start / rate_hz, channel * (infos[names[number]].channels > 1))
            for number, start, channel in places[["number", "start", "channel"]].to_numpy()
        ],
        [origins[number] for number in places["number"]],
        is_test=[names[number] in test for number in places["number"]],
        item=range(len(places)),
        **places.drop(columns=["number", "channel"]),
    )
    return Candidates(
        candidates, lambda some: _cut(places.iloc[some["item"]], recordings, clip_samples, rate_hz)
    )


def _refuse_scans(paths: Sequence[Path]) -> None:
    """Read as a folder of tables, every detection would be a call, even a rejected one."""
    for path in paths:
        if all(os.path.isfile(path / name) for name in ("detections.csv", "effort.csv")):
            raise InputError(
                f"{path} holds detections, which may be wrong; judge them with narw_tf.review, "
                f"and give --annotations={path / 'reviewed.csv'}"
            )


def _call_free(
    unlisted: Sequence[str], listed: Collection[str], paths: Mapping[str, Path], notes: list[str]
) -> list[str]:
    """The recordings with no annotation that `--unlisted_are_call_free` may take as background."""
    # A FLAC beside an annotated WAV of its name holds the same calls, though no row names it.
    stems = {name: (path.parent, name_stem(path.name)) for name, path in paths.items()}
    annotated = {stems[name] for name in listed}
    if copies := [name for name in unlisted if stems[name] in annotated]:
        notes.append(
            f"Left out {len(copies):,} recording(s) that seem to be annotated ones in another "
            f"format, such as {copies[0]}."
        )
    call_free = [name for name in unlisted if stems[name] not in annotated]
    for folder, path in {paths[name].parent: paths[name] for name in call_free}.items():
        if is_call_name(folder.name) and not is_long(path):
            raise InputError(
                f"{folder} looks like clips of calls, which --unlisted_are_call_free would take "
                "as background; give class folders as a --data of their own, with no empty one"
            )
    if call_free:
        notes.append(f"Took {len(call_free):,} recording(s) with no annotation as free of calls.")
    return call_free


def _probe_usable(
    annotated: Annotated, clip_samples: int, request: DataRequest, notes: list[str]
) -> dict[str, AudioInfo]:
    """The recordings that can be read and hold a clip. One with annotations must be readable."""
    with_rows = set(annotated.rows["filename"])
    usable, statuses, min_rate_hz = {}, {}, request.min_rate_hz or request.rate_hz
    for name, path in _progress(annotated.paths.items(), "Checking recordings"):
        try:
            with open_audio(path, min_rate_hz * (name in with_rows)) as decoder:
                info = decoder.info
        except InputError:
            if name in with_rows:
                raise
            statuses[name] = "unreadable"
            continue
        if info.rate_hz < min_rate_hz:
            statuses[name] = "rate_too_low"
        elif info.samples_at(request.rate_hz) < clip_samples:
            statuses[name] = "too_short"
        else:
            usable[name], statuses[name] = info, info.status
    notes += status_notes(statuses)
    if not usable:
        name, status = next(iter(statuses.items()))
        raise InputError(
            f"no recording can be used: {name} has the status {status}; "
            "give longer, readable recordings, or lower --clip_seconds"
        )
    return usable


def _originals(
    recordings: Sequence[Recording],
    infos: Mapping[str, AudioInfo],
    with_rows: Collection[str],
    notes: list[str],
) -> dict[str, str]:
    """Map each name to the file that is used for it: of copies, the longest that has rows."""
    copies = find_copies(recordings, infos)
    groups: dict[str, list[str]] = {}
    for recording in recordings:
        original = recording
        while original.name in copies:
            original = copies[original.name]
        groups.setdefault(original.name, [original.name]).append(recording.name)
    used: dict[str, str] = {}
    for names in groups.values():
        best = max(names, key=lambda name: (name in with_rows, infos[name].duration_s))
        used |= dict.fromkeys(names, best)
    if left_out := [name for name in used if used[name] != name]:
        notes.append(
            f"{len(left_out):,} recording(s) are copies, and count once: {left_out[0]} is a copy "
            f"of {used[left_out[0]]}."
        )
    return used


def _cut(
    places: pd.DataFrame, recordings: Sequence[Recording], clip_samples: int, rate_hz: int
) -> NDArray[np.float32]:
    waveforms = np.empty((len(places), clip_samples), np.float32)
    ordered = places.reset_index(drop=True).sort_values("start")
    for number, clips in _progress(ordered.groupby("number"), "Cutting clips"):
        starts = clips["start"].tolist()
        # Their rates have been checked.
        excerpts = read_excerpts(
            recordings[number].path, starts, clip_samples, rate_hz, min_rate_hz=1
        )
        for row, channel, excerpt in zip(clips.index, clips["channel"], excerpts, strict=True):
            waveforms[row] = excerpt[:, channel - 1]
    return waveforms


def _progress(recordings: object, title: str) -> tqdm:
    return tqdm(recordings, title, unit="file", leave=False, delay=1, disable=None)
