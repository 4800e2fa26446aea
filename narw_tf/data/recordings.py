"""Long recordings with their annotations: which of them are used, and reading clips from them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.annotations.names import name_stem
from narw_tf.annotations.reading import load_annotations
from narw_tf.data import positions
from narw_tf.data.candidates import Candidates, candidate_rows, clip_name
from narw_tf.data.classes import is_call_name
from narw_tf.data.clips import DataRequest
from narw_tf.data.decoding import MAX_CLIP_SAMPLES
from narw_tf.data.statuses import status_notes
from narw_tf.errors import InputError
from narw_tf.recordings.clock import start_time
from narw_tf.recordings.reading import AudioInfo, probe, read_excerpts

ORIGIN_COLUMNS = ("recording", "moment", "day", "stem")


@dataclass(frozen=True)
class Recording:
    path: Path
    filename: str
    split: str | None  # "train" or "test", where the user says so.


@dataclass(frozen=True)
class Annotated:
    """Recordings whose content is known, and the rows of `filename,channel,start,end,label`.

    Attributes:
        partial: The file names of the recordings that may hold calls outside their rows.
    """

    recordings: list[Recording]
    rows: pd.DataFrame
    partial: frozenset[str]

    def has_unannotated_training_audio(self) -> bool:
        return any(r.split != "test" and r.filename not in self.partial for r in self.recordings)

    def training_labels(self) -> pd.Series:
        names = [recording.filename for recording in self.recordings if recording.split != "test"]
        return self.rows["label"][self.rows["filename"].isin(names)]


def annotate(
    wanted: Sequence[Recording], known: Mapping[str, Path], request: DataRequest, notes: list[str]
) -> Annotated:
    """Match the tables to all `known` recordings, and keep what concerns the `wanted` ones."""
    rows = pd.DataFrame({name: [] for name in ("filename", "channel", "start", "end", "label")})
    listed: set[str] = set()
    partial: frozenset[str] = frozenset()
    if request.annotations:
        paths = [Path(path).expanduser() for path in request.annotations]
        _refuse_scans(paths)
        tables = load_annotations(
            paths,
            recordings=known,
            timezone=request.timezone,
            label_column=request.label_column,
            label_map=request.label_map,
            time_pattern=request.time_pattern,
        )
        notes += tables.notes
        rows, listed = tables.rows, {*tables.listed, *tables.rows["filename"]}
        partial = frozenset(known) if request.partial_annotations else tables.only_reviewed
    if request.unlisted_are_call_free:
        used = _without_twins(wanted, [known[name] for name in listed], listed, notes)
    else:
        used = [r for r in wanted if r.filename in listed]
    if not used and rows.empty:
        raise InputError(f"{request.annotations[0]} has no rows; annotate or review some calls")
    if not used:
        raise InputError(
            f"no row of {request.annotations[0]} is about the recordings, such as "
            f"{wanted[0].path}; give the table that belongs to them"
        )
    _refuse_clips_of_calls([r for r in used if r.filename not in listed])
    counted = used if request.unlisted_are_call_free else wanted
    if unlisted := [r.filename for r in counted if r.filename not in listed]:
        notes.append(
            f"Took {len(unlisted):,} recording(s) with no annotation as free of calls."
            if request.unlisted_are_call_free
            else f"Left out {len(unlisted):,} recording(s) with no annotation, such as "
            f"{unlisted[0]}"
            + ("." if partial else "; if they hold no calls, pass --unlisted_are_call_free.")
        )
    return Annotated(used, rows[rows["filename"].isin([r.filename for r in used])], partial)


def recording_candidates(
    annotated: Annotated,
    labels: Mapping[str, int],
    clip_samples: int,
    request: DataRequest,
    notes: list[str],
) -> Candidates:
    """Place clips in the recordings. A row whose label is not in `labels` only keeps them away."""
    usable = _probe_all(annotated, clip_samples, notes)
    recordings, infos = list(usable), list(usable.values())
    numbers = {recording.filename: number for number, recording in enumerate(recordings)}
    rows = annotated.rows[annotated.rows["filename"].isin(list(numbers))]
    rows = rows.assign(
        is_blank=rows["label"] == "",
        number=rows["filename"].map(numbers).astype(np.int64),
        label=rows["label"].map(dict(labels)).fillna(positions.NO_CLASS).astype(np.int64),
    )
    places = positions.place_clips(
        rows, list(numbers), infos, annotated.partial, clip_samples, request, notes
    )
    number = places["number"].to_numpy()
    keys = [clock_keys(r.filename, identity(r.path), request.time_pattern) for r in recordings]
    table = candidate_rows(
        filename=[
            clip_name(recordings[n].filename, start, channel if infos[n].channels > 1 else None)
            for n, start, channel in zip(number, places["start"], places["channel"], strict=True)
        ],
        label=places["label"].to_numpy(),
        kind=places["kind"].to_numpy(),
        is_test=[recordings[n].split == "test" for n in number],
        item=np.arange(len(places)),
        start=places["start"].to_numpy(),
        **{name: [keys[n][name] for n in number] for name in ORIGIN_COLUMNS},
    )
    paths = [recording.path for recording in recordings]
    return Candidates(table, lambda some: _cut(places.iloc[some["item"]], paths, clip_samples))


def is_long(path: Path) -> bool:
    """Whether a file is too long to be a clip."""
    try:
        return probe(path).samples > MAX_CLIP_SAMPLES
    except InputError:
        return False  # It is reported when it is read.


def identity(path: Path) -> str:
    return str(path.resolve())


def clock_keys(filename: str, recording: str, time_pattern: str | None) -> dict[str, str]:
    """The columns that keep a recording's clips, and those of its day, on one side of a split."""
    began = start_time(filename, time_pattern)
    moment = day = recording
    if began:  # Without its zone, which a copy's name may not state.
        moment, day = began.replace(tzinfo=None).isoformat(), began.date().isoformat()
    stem = name_stem(filename) or recording
    return {"recording": recording, "moment": moment, "day": day, "stem": stem}


def _without_twins(
    wanted: Sequence[Recording], annotated: Sequence[Path], listed: set[str], notes: list[str]
) -> list[Recording]:
    """A FLAC beside an annotated WAV of its name holds the same calls, though no row names it."""
    names = {(path.parent, name_stem(path.name)) for path in annotated}
    twins = [
        r
        for r in wanted
        if r.filename not in listed and (r.path.parent, name_stem(r.path.name)) in names
    ]
    if twins:
        notes.append(
            f"Left out {len(twins):,} recording(s) that seem to be annotated ones in another "
            f"format, such as {twins[0].filename}."
        )
    left_out = set(twins)
    return [recording for recording in wanted if recording not in left_out]


def _refuse_scans(paths: Sequence[Path]) -> None:
    """Read as a folder of tables, every detection would be a call, even a rejected one."""
    for path in paths:
        if all(os.path.isfile(path / name) for name in ("detections.csv", "effort.csv")):
            raise InputError(
                f"{path} holds detections, which may be wrong; judge them with narw_tf.review, "
                f"and give --annotations={path / 'reviewed.csv'}"
            )


def _refuse_clips_of_calls(call_free: Sequence[Recording]) -> None:
    """A clip folder that passed for recordings would turn its calls into background."""
    for folder, path in {each.path.parent: each.path for each in call_free}.items():
        if is_call_name(folder.name) and not is_long(path):
            raise InputError(
                f"{folder} looks like clips of calls, which --unlisted_are_call_free would take "
                "as background; give class folders as a --data of their own, with no empty one"
            )


def _probe_all(
    annotated: Annotated, clip_samples: int, notes: list[str]
) -> dict[Recording, AudioInfo]:
    with_rows = set(annotated.rows["filename"])
    usable, statuses = {}, {}
    for recording in _progress(annotated.recordings, "Checking recordings"):
        try:
            info = probe(recording.path)
        except InputError:
            if recording.filename in with_rows:
                raise
            statuses[recording.filename] = "unreadable"
            continue
        if info.samples < clip_samples:
            statuses[recording.filename] = "too_short"
        else:
            usable[recording], statuses[recording.filename] = info, info.status
    notes += status_notes(statuses)
    if not usable:
        name, status = next(iter(statuses.items()))
        raise InputError(
            f"no recording can be used: {name} has the status {status}; "
            "give longer, readable recordings, or lower --clip_seconds"
        )
    return usable


def _cut(places: pd.DataFrame, paths: list[Path], clip_samples: int) -> NDArray[np.float32]:
    waveforms = np.empty((len(places), clip_samples), np.float32)
    ordered = places.reset_index(drop=True).sort_values("start")
    for number, clips in _progress(ordered.groupby("number"), "Cutting clips"):
        excerpts = read_excerpts(paths[number], clips["start"].tolist(), clip_samples)
        for row, channel, excerpt in zip(clips.index, clips["channel"], excerpts, strict=True):
            waveforms[row] = excerpt[:, channel - 1]
    return waveforms


def _progress(recordings: object, title: str) -> tqdm:
    return tqdm(recordings, title, unit="file", leave=False, delay=1, disable=None)
