"""Long recordings with their annotations: which of them are used, and cutting clips from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.annotations.labels import DEFAULT_LABEL, is_background_name, is_call_name, name_key
from narw_tf.annotations.names import name_stem
from narw_tf.annotations.parsing import LEFT_OUT, TEST, Parsed
from narw_tf.annotations.placing import Placer
from narw_tf.annotations.reading import place_annotations
from narw_tf.audio.decoder import AudioInfo
from narw_tf.clips.catalogue import (
    Candidates,
    candidate_rows,
    clip_name,
    clock_columns,
    status_notes,
)
from narw_tf.clips.clip_set import DataRequest
from narw_tf.clips.folders import is_long
from narw_tf.clips.placement import NO_CLASS, place_clips
from narw_tf.errors import InputError
from narw_tf.recordings.deployment import find_copies
from narw_tf.recordings.reading import open_audio, read_excerpts
from narw_tf.recordings.recording import Recording, describe_recordings

_COLUMNS = (
    *("filename", "channel", "start", "end", "label"),
    *("low_hz", "high_hz", "table", "is_unlabelled", "split"),
)


@dataclass(frozen=True)
class Annotated:
    """Recordings whose content is known, and their annotations.

    Attributes:
        paths: The recordings, by name.
        rows: Their annotations, with the columns of `Annotations.rows` and of its `details`. A row
            `is_listed` if its table is a list of clips, as `clips.csv` is.
        test: The names of those that the user has set aside for testing.
        partial: The names of those that may hold calls outside their rows.
    """

    paths: dict[str, Path]
    rows: pd.DataFrame
    test: frozenset[str]
    partial: frozenset[str]

    @property
    def listed_clip_s(self) -> float | None:
        """The length of the clips in a `clips.csv`, if one was given."""
        listed = self.rows[self.rows["is_listed"]]
        shares = (listed["end"] - listed["start"]).round(5).value_counts(normalize=True)
        return float(shares.idxmax()) if shares.max() > 0.5 and shares.idxmax() > 0 else None


def annotate(
    tables: Sequence[Parsed],
    paths: Mapping[str, Path],
    is_test: Mapping[str, bool],
    request: DataRequest,
    notes: list[str],
) -> Annotated:
    """Match the tables to all of `paths`, and keep what concerns the recordings in `is_test`."""
    rows = pd.DataFrame({name: [] for name in _COLUMNS})
    listed: set[str] = set()
    partial: frozenset[str] = frozenset()
    if tables:
        placer = Placer(paths, request.timezone, request.time_pattern)
        found = place_annotations(tables, placer, request.label_map, [])
        notes += found.notes
        unlabelled = found.details["is_unlabelled"].sum()
        if unlabelled:
            notes.append(
                f"{unlabelled:,} rows have no label, and count as {DEFAULT_LABEL}; if they are "
                f"another sound, name it with --label_map={DEFAULT_LABEL}=NAME."
            )
        rows, listed = found.rows.join(found.details), {*found.listed, *found.rows["filename"]}
        partial = frozenset(paths) if request.partial_annotations else found.only_reviewed
    rows = _with_lists_of_clips(rows, request, notes)
    partial |= frozenset(rows["filename"][rows["is_listed"]])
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
    with_splits = set(rows["filename"][rows["split"] != ""])
    test = frozenset(name for name in used if is_test[name] and name not in with_splits)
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
    recordings = [
        recording for recording in described if counts_as[recording.name] == recording.name
    ]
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
    numbers = places["number"].to_numpy()
    files = (
        pd.DataFrame(
            {
                "name": [recording.name for recording in recordings],
                "file": [str(recording.path.resolve()) for recording in recordings],
                "stem": [name_stem(recording.name) for recording in recordings],
            }
        )
        .iloc[numbers]
        .set_axis(places.index)
    )
    filenames = [
        clip_name(name, start / rate_hz, channel * (infos[name].channels > 1))
        for name, start, channel in zip(
            files["name"], places["start"], places["channel"], strict=True
        )
    ]
    places["split"] = places["split"].mask(files["name"].isin(test), TEST)
    candidates = candidate_rows(
        filenames,
        item=range(len(places)),
        **files,
        **places.drop(columns="number"),
        **clock_columns(recordings, numbers, places["start"].to_numpy() / rate_hz),
    )
    return Candidates(
        candidates, lambda some: _cut(places.iloc[some["item"]], recordings, clip_samples, rate_hz)
    )


def _with_lists_of_clips(
    rows: pd.DataFrame, request: DataRequest, notes: list[str]
) -> pd.DataFrame:
    """Mark the rows of tables that give background a split, and blank the labels left out."""
    flag = name_key(request.background_class or "") or None
    words = [w for w in rows["label"].unique() if is_background_name(w) or name_key(w) == flag]
    is_used = ~rows["split"].isin(["", LEFT_OUT])
    is_listed = rows["table"].isin(rows["table"][is_used & rows["label"].isin(words)])
    if is_listed.any() and request.multi_label:
        raise InputError(
            "a list of clips gives each one label, and --multi_label needs all that they hold; "
            "give the annotations themselves, with a column split and no rows of background"
        )
    if is_listed.any():
        notes.append("The table lists clips with their splits, so no other background is cut.")
    is_left_out = rows["split"] == LEFT_OUT
    return rows.assign(
        is_listed=is_listed & ~is_left_out, label=rows["label"].mask(is_left_out, "")
    )


def _call_free(
    unlisted: Sequence[str], listed: Collection[str], paths: Mapping[str, Path], notes: list[str]
) -> list[str]:
    """The recordings with no annotation that `--unlisted_are_call_free` may take as background."""
    # A FLAC beside an annotated WAV of its name holds the same calls, though no row names it.
    stems = {name: (path.parent, name_stem(path.name)) for name, path in paths.items()}
    annotated = {stems[name] for name in listed}
    copies = [name for name in unlisted if stems[name] in annotated]
    if copies:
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
    left_out = [name for name in used if used[name] != name]
    if left_out:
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
