"""Long recordings with their annotations: which of them are used, and cutting clips from them."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.annotations.names import name_stem
from narw_tf.annotations.reading import load_annotations
from narw_tf.data.catalogue import Candidates, candidate_rows, clip_name, clip_origin, status_notes
from narw_tf.data.classes import is_call_name
from narw_tf.data.clips import DataRequest
from narw_tf.data.folders import is_long
from narw_tf.data.neighbours import contiguous_pairs
from narw_tf.data.placement import NO_CLASS, place_clips
from narw_tf.errors import InputError
from narw_tf.recordings.clock import start_time
from narw_tf.recordings.reading import AudioInfo, probe, read_excerpts


@dataclass(frozen=True)
class Annotated:
    """Recordings whose content is known, and their annotations.

    Attributes:
        paths: The recordings, by name.
        rows: Their annotations, with `filename,channel,start,end,label`.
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
    rows = pd.DataFrame({name: [] for name in ("filename", "channel", "start", "end", "label")})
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
        rows, listed = tables.rows, {*tables.listed, *tables.rows["filename"]}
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
    usable = _usable_recordings(annotated, clip_samples, rate_hz, notes)
    names, infos = list(usable), list(usable.values())
    paths = [annotated.paths[name] for name in names]
    rows = annotated.rows[annotated.rows["filename"].isin(names)]
    rows = rows.assign(
        is_blank=rows["label"] == "",
        number=pd.Index(names).get_indexer(rows["filename"]),
        label=rows["label"].map(dict(labels)).fillna(NO_CLASS).astype(np.int64),
    )
    places = place_clips(
        rows,
        names,
        infos,
        contiguous_pairs(names, infos, request.time_pattern),
        annotated.partial,
        clip_samples=clip_samples,
        rate_hz=rate_hz,
        channel=request.channel,
        notes=notes,
    )
    origins = [
        clip_origin(name, str(path.resolve()), start_time(name, request.time_pattern))
        for name, path in zip(names, paths, strict=True)
    ]
    candidates = candidate_rows(
        [
            clip_name(names[number], start / rate_hz, channel * (infos[number].channels > 1))
            for number, start, channel in places[["number", "start", "channel"]].to_numpy()
        ],
        [origins[number] for number in places["number"]],
        is_test=[names[number] in annotated.test for number in places["number"]],
        item=range(len(places)),
        **places[["label", "kind", "start"]],
    )
    return Candidates(
        candidates, lambda some: _cut(places.iloc[some["item"]], paths, clip_samples, rate_hz)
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


def _usable_recordings(
    annotated: Annotated, clip_samples: int, rate_hz: int, notes: list[str]
) -> dict[str, AudioInfo]:
    """The recordings that can be read and hold a clip. One with annotations must be readable."""
    with_rows = set(annotated.rows["filename"])
    usable, statuses = {}, {}
    for name, path in _progress(annotated.paths.items(), "Checking recordings"):
        try:
            info = probe(path)
        except InputError:
            if name in with_rows:
                raise
            statuses[name] = "unreadable"
            continue
        if info.samples < clip_samples:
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


def _cut(
    places: pd.DataFrame, paths: list[Path], clip_samples: int, rate_hz: int
) -> NDArray[np.float32]:
    waveforms = np.empty((len(places), clip_samples), np.float32)
    ordered = places.reset_index(drop=True).sort_values("start")
    for number, clips in _progress(ordered.groupby("number"), "Cutting clips"):
        excerpts = read_excerpts(paths[number], clips["start"].tolist(), clip_samples)
        for row, channel, excerpt in zip(clips.index, clips["channel"], excerpts, strict=True):
            waveforms[row] = excerpt[:, channel - 1]
    return waveforms


def _progress(recordings: object, title: str) -> tqdm:
    return tqdm(recordings, title, unit="file", leave=False, delay=1, disable=None)
