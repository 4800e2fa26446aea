"""Where in the recordings the clips lie, worked out without reading any audio."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.candidates import RECORDING_SPACING, Integers, Kind, Mask, overlaps
from narw_tf.data.clips import DataRequest
from narw_tf.data.neighbours import contiguous_pairs
from narw_tf.errors import InputError
from narw_tf.recordings.reading import AudioInfo

NO_CLASS = -1
GUARD_SAMPLES = SAMPLE_RATE_HZ  # Analysts box the loud part of a call, and its echo follows.
MAX_BACKGROUND_PLACES = 200_000

_POINT_REACH_SAMPLES = SAMPLE_RATE_HZ  # A point may mark either end of a call.
_MAX_CALL_SAMPLES = 10 * SAMPLE_RATE_HZ
_COLUMNS = ["number", "channel", "start", "label", "kind"]


def place_clips(
    annotations: pd.DataFrame,
    names: Sequence[str],
    infos: Sequence[AudioInfo],
    partial: Collection[str],
    clip_samples: int,
    request: DataRequest,
    notes: list[str],
) -> pd.DataFrame:
    """Return the `number` of the recording, and `channel`, `start`, `label` and `kind` of clips.

    Args:
        annotations: Rows that lie in their recordings, with the recording's `number`, the `label`
            as an index, and whether it `is_blank`.
        names: The recordings' file names, by number.
        infos: What they hold.
        partial: The names of those that may hold calls outside their rows.
        clip_samples: The length of a clip.
        request: The flags.
        notes: Receives what is left out, and why.
    """
    lengths = np.array([info.samples for info in infos], np.int64)
    rows = _in_samples(annotations, lengths)
    on_channel = np.ones(len(rows), bool)
    if request.channel and (rows["channel"] == 1).all():
        rows["channel"] = request.channel  # The table does not tell channels apart.
    elif request.channel:
        on_channel = (rows["channel"] == request.channel).to_numpy()
        _note(notes, rows[~on_channel], f"on other channels than --channel={request.channel}")
    channels = _channels(rows[on_channel], names, infos, request.channel, notes)

    _note(notes, rows[rows["is_blank"]], "with a blank label or an unsure verdict")
    is_bout = (rows["label"] > 0) & (rows["end"] - rows["start"] > _longest(clip_samples))
    seconds = _longest(clip_samples) / SAMPLE_RATE_HZ
    _note(notes, rows[is_bout], f"that last over {seconds:g} s, and so do not locate one sound")
    wanted = rows[on_channel & ~is_bout & (rows["label"] != NO_CLASS)]
    pairs = contiguous_pairs(names, infos, request.time_pattern)
    rows = pd.concat([rows, *_carried_over(rows, pairs, lengths)], ignore_index=True)
    places = [_without_calls(_around(wanted, clip_samples), rows, clip_samples, notes)]
    whole = [number for number, name in enumerate(names) if name not in partial]
    if whole:
        grid = _grid(channels[channels["number"].isin(whole)], lengths, clip_samples)
        places.append(grid[~_touches(grid, clip_samples, rows, GUARD_SAMPLES)])
    return pd.concat([some[_COLUMNS] for some in places], ignore_index=True)


def _longest(clip_samples: int) -> int:
    return max(_MAX_CALL_SAMPLES, clip_samples)


def _in_samples(annotations: pd.DataFrame, lengths: Integers) -> pd.DataFrame:
    times = annotations[["start", "end"]].to_numpy(np.float64) * SAMPLE_RATE_HZ
    start, end = times.round().astype(np.int64).T
    return annotations.assign(
        start=start,
        end=end,
        channel=annotations["channel"].astype(np.int64),
        length=lengths[annotations["number"]],
    ).reset_index(drop=True)


def _carried_over(rows: pd.DataFrame, pairs: pd.DataFrame, lengths: Integers) -> list[pd.DataFrame]:
    """The rows near a file's ends, as seen from the file that follows or precedes it."""
    reach = GUARD_SAMPLES + _POINT_REACH_SAMPLES
    late = rows[rows["end"] + reach > rows["length"]].merge(
        pairs, left_on="number", right_on="earlier"
    )
    # A row that reaches the end may have been cut there, and the rest of the call is unmarked.
    rest = _MAX_CALL_SAMPLES * (late["end"] >= late["length"])
    early = rows[rows["start"] < reach].merge(pairs, left_on="number", right_on="later")
    shift = lengths[early["earlier"]]
    carried = [
        late.assign(
            number=late["later"],
            start=late["start"] - late["length"],
            end=late["end"] - late["length"] + rest,
        ),
        early.assign(
            number=early["earlier"], start=early["start"] + shift, end=early["end"] + shift
        ),
    ]
    return [some[rows.columns] for some in carried if len(some)]


def _channels(
    rows: pd.DataFrame,
    names: Sequence[str],
    infos: Sequence[AudioInfo],
    chosen: int | None,
    notes: list[str],
) -> pd.DataFrame:
    """The channels that someone has looked at, as rows of `number` and `channel`."""
    named: dict[int, list[int]] = {}
    for number, channel in rows[["number", "channel"]].drop_duplicates().to_numpy().tolist():
        named.setdefault(number, []).append(channel)
    usual = [chosen] if chosen else sorted(set(rows["channel"])) or [1]
    pairs, partly_read = [], []
    for number, info in enumerate(infos):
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


def _around(rows: pd.DataFrame, clip_samples: int) -> pd.DataFrame:
    """One clip centred on each row, or as many as fit in a long row of background."""
    spans = rows["end"] - rows["start"]
    fitting = np.where(rows["label"] == 0, spans // clip_samples, 1).clip(min=1)
    thinning = max(1, (fitting - 1).sum() / MAX_BACKGROUND_PLACES)
    counts = np.ceil(fitting / thinning).astype(np.int64)
    clips = rows.assign(step=spans // counts).loc[rows.index.repeat(counts)]
    middle = clips["start"] + clips["step"] * clips.groupby(level=0).cumcount() + clips["step"] // 2
    # At a file's edge the clip moves inwards, as padding would become a cue.
    start = (middle - clip_samples // 2).to_numpy().clip(0, clips["length"] - clip_samples)
    return clips.assign(start=np.asarray(start), kind=Kind.ANNOTATED).drop_duplicates(_COLUMNS)


def _without_calls(
    clips: pd.DataFrame, rows: pd.DataFrame, clip_samples: int, notes: list[str]
) -> pd.DataFrame:
    """Drop the clips of other classes that hold a call, and background that holds any class."""
    label = clips["label"].to_numpy()
    is_mixed = (label > 1) & _touches(clips, clip_samples, rows[rows["label"] == 1], 0)
    is_mixed |= (label == 0) & _touches(clips, clip_samples, rows[rows["label"] != 0], 0)
    _note(notes, clips[is_mixed], "whose clip would also hold a call")
    return clips[~is_mixed]


def _grid(channels: pd.DataFrame, lengths: Integers, clip_samples: int) -> pd.DataFrame:
    """Clips end to end over every channel, or an even sample of them."""
    edges = np.concatenate([[0], np.cumsum(lengths[channels["number"]] // clip_samples)])
    count = min(edges[-1], MAX_BACKGROUND_PLACES)
    cells = np.sort(np.random.default_rng(0).choice(edges[-1], count, replace=False))
    owner = np.searchsorted(edges, cells, side="right") - 1
    start = (cells - edges[owner]) * clip_samples
    return channels.iloc[owner].assign(start=start, label=0, kind=Kind.UNANNOTATED)


def _touches(clips: pd.DataFrame, clip_samples: int, rows: pd.DataFrame, guard: int) -> Mask:
    """Channels are not told apart, as a call on one is usually heard on the others."""
    reach = guard + _POINT_REACH_SAMPLES * (rows["start"] == rows["end"]).to_numpy()
    return overlaps(
        _on_axis(clips, "start"),
        clip_samples,
        _on_axis(rows, "start") - reach,
        _on_axis(rows, "end") + reach,
    )


def _on_axis(rows: pd.DataFrame, column: str) -> Integers:
    return np.asarray(rows["number"] * RECORDING_SPACING + rows[column], np.int64)


def _note(notes: list[str], rows: pd.DataFrame, reason: str) -> None:
    if len(rows):
        notes.append(
            f"Left out {len(rows):,} annotation(s) {reason}, such as {_where(rows.iloc[0])}."
        )


def _where(row: pd.Series) -> str:
    return f"{row['start'] / SAMPLE_RATE_HZ:.1f} s in {row['filename']}"
