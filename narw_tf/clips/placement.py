"""Placing clips in annotated recordings: on each call, and over the background between them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from narw_tf.annotations.parsing import LEFT_OUT
from narw_tf.audio.decoder import AudioInfo
from narw_tf.clips.catalogue import (
    RECORDING_SPACING,
    Integers,
    Kind,
    Mask,
    annotated_classes,
    overlaps,
)
from narw_tf.errors import InputError
from narw_tf.recordings.deployment import joined_pairs, overlapping_pairs
from narw_tf.recordings.recording import Recording

NO_CLASS = -1
MAX_BACKGROUND_PLACES = 200_000

_GUARD_S = 1  # Analysts box the loud part of a call, and its echo follows.
_POINT_REACH_S = 1  # A point may mark either end of a call.
_MAX_CALL_S = 10
_COLUMNS = ["number", "channel", "start", "label", "kind", "split"]


def place_clips(
    annotations: pd.DataFrame,
    recordings: Sequence[Recording],
    infos: Mapping[str, AudioInfo],
    partial: Collection[str],
    *,
    clip_samples: int,
    rate_hz: int,
    channel: int | None,
    multi_label: bool,
    notes: list[str],
) -> pd.DataFrame:
    """Return each clip's recording `number`, `channel`, `start`, `label`, `kind` and `split`.

    Args:
        annotations: Rows that lie in the recordings, with the `label` as an index or `NO_CLASS`,
            whether it `is_blank` or `is_listed`, and its `split`.
        recordings: In the order of their numbers.
        infos: What they hold, by name.
        partial: The names of those that may hold calls outside their rows.
        clip_samples: The length of a clip.
        rate_hz: The rate at which samples are counted.
        channel: `--channel`.
        multi_label: Whether a clip may hold several classes, which `present` and `known` then say.
        notes: Receives what is left out, and why.
    """
    numbers = {recording.name: number for number, recording in enumerate(recordings)}
    names = list(numbers)
    lengths = np.array([infos[name].samples_at(rate_hz) for name in names], np.int64)
    owners = annotations["filename"].map(numbers).to_numpy(np.int64)
    start, end = (annotations[["start", "end"]].to_numpy(np.float64) * rate_hz).round().T
    rows = annotations.assign(
        number=owners, length=lengths[owners], start_s=annotations["start"], start=start, end=end
    ).reset_index(drop=True)
    rows = rows.astype(dict.fromkeys(["start", "end", "channel"], np.int64))
    on_channel = np.ones(len(rows), bool)
    if channel and (rows["channel"] == 1).all():
        rows["channel"] = channel  # The table does not tell channels apart.
    elif channel:
        on_channel = (rows["channel"] == channel).to_numpy()
        _note_left_out(notes, rows[~on_channel], f"on other channels than --channel={channel}")
    channels = _annotated_channels(rows[on_channel], names, infos, channel, notes)

    is_unsure = rows["is_blank"] & (rows["split"] != LEFT_OUT)
    _note_left_out(notes, rows[is_unsure], "with a blank label or an unsure verdict")
    longest = max(_MAX_CALL_S * rate_hz, clip_samples)
    is_bout = (rows["label"] > 0) & (rows["end"] - rows["start"] > longest)
    seconds = longest / rate_hz
    _note_left_out(
        notes, rows[is_bout], f"that last over {seconds:g} s, and so do not locate one sound"
    )
    wanted = rows[on_channel & ~is_bout & (rows["label"] != NO_CLASS)]
    joins = _joins(recordings, infos, lengths, rate_hz)
    rows = pd.concat([rows, *_across_joins(rows, joins, rate_hz)], ignore_index=True)
    rows["reach"] = _POINT_REACH_S * rate_hz * (rows["start"] == rows["end"])
    on_rows = _clips_on_rows(wanted, clip_samples)
    places = [_without_calls(on_rows, rows, clip_samples, multi_label, notes)]
    whole = [number for number, name in enumerate(names) if name not in partial]
    if whole:
        grid = _background_grid(channels[channels["number"].isin(whole)], lengths, clip_samples)
        grid = grid[~_touches(grid, clip_samples, rows, _GUARD_S * rate_hz)]
        places.append(grid.assign(split=_nearest_splits(grid, wanted)))
    clips = pd.concat([some[_COLUMNS] for some in places], ignore_index=True)
    if not multi_label:
        return clips
    known = annotated_classes(annotations["label"], annotations["table"], owners, len(names))
    return _with_classes(clips, clip_samples, wanted, rows, known, whole)


def _with_classes(
    clips: pd.DataFrame,
    clip_samples: int,
    calls: pd.DataFrame,
    rows: pd.DataFrame,
    annotated: Integers,
    whole: Collection[int],
) -> pd.DataFrame:
    """Add which classes are `present` in each clip, and of which that is `known`.

    Args:
        calls: The rows that locate a sound. One is present if its middle is in the clip.
        rows: All rows. Any other that touches a clip leaves its class unknown there.
        annotated: The classes that were looked for in each recording.
        whole: The recordings in which every call of those is marked.
    """
    labels = clips["label"].to_numpy()
    present = 1 << labels
    known = annotated[clips["number"]] * (clips["number"].isin(whole).to_numpy() | (labels == 0))
    known[_touches(clips, clip_samples, rows[rows["is_blank"]], 0)] = 0
    for label, some in rows[rows["label"] > 0].groupby("label"):
        known[_touches(clips, clip_samples, some, 0)] &= ~(1 << label)
    for (label, channel), some in calls.groupby(["label", "channel"]):
        middles = (_on_axis(some, "start") + _on_axis(some, "end")) // 2
        holds = overlaps(_on_axis(clips, "start"), clip_samples, middles, middles + 1)
        present[holds & (clips["channel"] == channel).to_numpy()] |= 1 << label
    return clips.assign(present=present, known=known | present)


def _joins(
    recordings: Sequence[Recording], infos: Mapping[str, AudioInfo], lengths: Integers, rate_hz: int
) -> pd.DataFrame:
    """Files that follow or overlap each other, and by how many samples the `later` is `ahead`."""
    numbers = {recording.name: number for number, recording in enumerate(recordings)}
    pairs = [(a, b, lengths[numbers[a.name]]) for a, b in joined_pairs(recordings, infos)]
    for a, b in overlapping_pairs(recordings, infos):
        if a.start and b.start:
            pairs.append((a, b, round((b.start - a.start).total_seconds() * rate_hz)))
    joins = pd.DataFrame(
        [(numbers[a.name], numbers[b.name], ahead) for a, b, ahead in pairs],
        columns=["earlier", "later", "ahead"],
        dtype=np.int64,
    )
    return joins.assign(overlap=lengths[joins["earlier"]] - joins["ahead"])


def _across_joins(rows: pd.DataFrame, joins: pd.DataFrame, rate_hz: int) -> list[pd.DataFrame]:
    """Copy the rows near a file's ends into the files that follow and precede it."""
    reach = (_GUARD_S + _POINT_REACH_S) * rate_hz
    late = rows.merge(joins, left_on="number", right_on="earlier")
    late = late[late["end"] + reach > late["ahead"]]
    # A row that reaches the end may have been cut there, and the rest of the call is unmarked.
    rest = _MAX_CALL_S * rate_hz * (late["end"] >= late["length"])
    early = rows.merge(joins, left_on="number", right_on="later")
    early = early[early["start"] - reach < early["overlap"]]
    carried = [
        late.assign(
            number=late["later"],
            start=late["start"] - late["ahead"],
            end=late["end"] - late["ahead"] + rest,
        ),
        early.assign(
            number=early["earlier"],
            start=early["start"] + early["ahead"],
            end=early["end"] + early["ahead"],
        ),
    ]
    return [some[rows.columns] for some in carried if len(some)]


def _annotated_channels(
    rows: pd.DataFrame,
    names: Sequence[str],
    infos: Mapping[str, AudioInfo],
    chosen: int | None,
    notes: list[str],
) -> pd.DataFrame:
    """The channels that someone has looked at, as rows of `number` and `channel`."""
    named: dict[int, list[int]] = {}
    for number, channel in rows[["number", "channel"]].drop_duplicates().to_numpy().tolist():
        named.setdefault(number, []).append(channel)
    usual = [chosen] if chosen else sorted(set(rows["channel"])) or [1]
    pairs, partly_read = [], []
    for number, info in enumerate(infos[name] for name in names):
        present = [channel for channel in usual if channel <= info.channels]
        channels = sorted(named.get(number) or present or usual)
        if channels[-1] > info.channels:
            raise InputError(
                f"{names[number]} has only {info.channels} channel(s), not {channels[-1]}; "
                f"{'lower --channel' if chosen else 'correct the channel in the table'}"
            )
        pairs += [(number, channel) for channel in channels]
        if len(channels) < info.channels and not chosen:
            partly_read.append(f"{names[number]} (channel {', '.join(map(str, channels))})")
    if partly_read:
        notes.append(
            f"Of {len(partly_read):,} recording(s) with several channels only the annotated ones "
            f"are read, as in {partly_read[0]}; --channel picks another."
        )
    return pd.DataFrame(pairs, columns=["number", "channel"])


def _clips_on_rows(rows: pd.DataFrame, clip_samples: int) -> pd.DataFrame:
    """One clip centred on each row, or as many as fit in a long row of background."""
    spans = rows["end"] - rows["start"]
    fitting = np.where(rows["label"] == 0, spans // clip_samples, 1).clip(min=1)
    thinning = max(1, (fitting - 1).sum() / MAX_BACKGROUND_PLACES)
    counts = np.ceil(fitting / thinning).astype(np.int64)
    clips = rows.assign(step=spans // counts).loc[rows.index.repeat(counts)]
    middle = clips["start"] + clips["step"] * clips.groupby(level=0).cumcount() + clips["step"] // 2
    # At a file's edge the clip moves inwards, as padding would become a cue.
    start = (middle - clip_samples // 2).to_numpy().clip(0, clips["length"] - clip_samples)
    is_listed = clips["is_listed"] & ((clips["end"] - clips["start"] - clip_samples).abs() <= 1)
    kinds = np.where(is_listed, Kind.LISTED, Kind.ANNOTATED)
    clips = clips.assign(start=np.asarray(start), kind=kinds)
    return clips.drop_duplicates(["number", "channel", "start", "label"])


def _without_calls(
    clips: pd.DataFrame, rows: pd.DataFrame, clip_samples: int, multi_label: bool, notes: list[str]
) -> pd.DataFrame:
    """Drop background that holds any class and, for a softmax, other classes that hold a call."""
    label = clips["label"].to_numpy()
    is_mixed = (label > 1) & _touches(clips, clip_samples, rows[rows["label"] == 1], 0)
    is_mixed &= not multi_label
    is_mixed |= (label == 0) & _touches(clips, clip_samples, rows[rows["label"] != 0], 0)
    is_mixed &= clips["kind"].to_numpy() != Kind.LISTED  # Its neighbours' rows are whole clips.
    _note_left_out(notes, clips[is_mixed], "whose clip would also hold a call")
    return clips[~is_mixed]


def _background_grid(channels: pd.DataFrame, lengths: Integers, clip_samples: int) -> pd.DataFrame:
    """Clips end to end over every channel, or an even sample of them."""
    edges = np.concatenate([[0], np.cumsum(lengths[channels["number"]] // clip_samples)])
    count = min(edges[-1], MAX_BACKGROUND_PLACES)
    cells = np.sort(np.random.default_rng(0).choice(edges[-1], count, replace=False))
    owner = np.searchsorted(edges, cells, side="right") - 1
    start = (cells - edges[owner]) * clip_samples
    return channels.iloc[owner].assign(start=start, label=0, kind=Kind.UNANNOTATED)


def _nearest_splits(clips: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """For each clip, the `split` of the nearest row in its recording, or a blank."""
    places = clips[["number", "start"]].reset_index(drop=True).sort_values("start")
    given = rows[["number", "start", "split"]].sort_values("start")
    nearest = pd.merge_asof(places, given, on="start", by="number", direction="nearest")
    return np.asarray(
        nearest["split"].set_axis(places.index).sort_index().astype(object).fillna("")
    )


def _touches(clips: pd.DataFrame, clip_samples: int, rows: pd.DataFrame, guard: int) -> Mask:
    """Which clips lie within `guard` samples of a row, on any channel: all hear most calls."""
    reach = guard + rows["reach"].to_numpy()
    return overlaps(
        _on_axis(clips, "start"),
        clip_samples,
        _on_axis(rows, "start") - reach,
        _on_axis(rows, "end") + reach,
    )


def _on_axis(rows: pd.DataFrame, column: str) -> Integers:
    return np.asarray(rows["number"] * RECORDING_SPACING + rows[column], np.int64)


def _note_left_out(notes: list[str], rows: pd.DataFrame, reason: str) -> None:
    if len(rows):
        where = f"{rows['start_s'].iloc[0]:.1f} s in {rows['filename'].iloc[0]}"
        notes.append(f"Left out {len(rows):,} annotation(s) {reason}, such as {where}.")
