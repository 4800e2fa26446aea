"""The audio that `--keep_removed` keeps in `scores.sqlite`, so that a recording can be deleted.

A recording's *clips* lie around its detections. They are one audio file as long as the recording,
which is silent between them: silence takes next to no room, and every reader finds a detection at
its usual time. The *edges* of a recorder's last runs are kept as they were recorded, as the file
that joins them may come when they are gone.
"""

import io
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import soundfile

from narw_tf.audio.decoder import Samples
from narw_tf.recordings import storage
from narw_tf.recordings.effort import Span, merge_spans
from narw_tf.recordings.reading import read_excerpts
from narw_tf.recordings.recording import steady
from narw_tf.recordings.runs import UnreadablePartError
from narw_tf.scan.database import Entry, Scan, checksum, connect, decoding, packed
from narw_tf.scan.layout import Placed, Segment, edge_s

_MIN_MARGIN_S = 4.0
_PIECE_S = 2  # Clips are made of such pieces, so that those which overlap need no merging.
_OPEN_RUNS = 4  # Of each recorder. Files may arrive out of order.
_FILES_PER_SAVE = 100
_MAX_FLAC_CHANNELS = 8
_BLOCK_SAMPLES = 2**16


def keep_audio(scan: Scan, runs: Sequence[Sequence[Segment]]) -> None:
    """Renew the clips and the edges of the files that are there. A removed file's clips stay."""
    edges = _open_edges(scan, runs)
    _keep_edges(scan, edges)
    stored = dict(scan.database.execute("SELECT recording, checksum FROM clips"))
    due = []
    for run in runs:
        files = [file for segment in run for file in segment.files]
        picks = [[_picked(scan, file, model.id) for model in scan.models] for file in files]
        for index, file in enumerate(files):
            current = checksum(file.entry.stamp, picks[max(index - 1, 0) : index + 2])
            if file.entry.is_present and any(picks[index]) and stored.get(file.entry.id) != current:
                open_spans = edges.get(file.entry.id, (file, None, []))[2]
                spans_s = [(a / file.info.rate_hz, b / file.info.rate_hz) for a, b in open_spans]
                due.append((file, current, [*spans_s, *_spans_around_calls(scan, files, index)]))
    top_hz = max((model.grid.rate_hz for model in scan.models), default=0)

    def made(work: tuple[Placed, int, list[Span]]) -> tuple[int, int, bytes | None] | None:
        file, current, spans_s = work
        with storage.skipping_faults():  # It has just been removed.
            return file.entry.id, current, _clips(file, spans_s, top_hz)
        return None

    for first in range(0, len(due), _FILES_PER_SAVE):
        batch = due[first : first + _FILES_PER_SAVE]
        rows = list(filter(None, storage.read_ahead(made, batch, lambda work: work[0].entry.path)))
        with scan.changing():
            scan.database.executemany("REPLACE INTO clips VALUES (?, ?, ?)", rows)


def kept_clips(scan: Scan, entry: Entry) -> Path:
    """Return what the readers of audio take for a recording's clips."""
    load = partial(_load_clips, scan.path, entry.id, scan.settings.get("revision"))
    return storage.stored_audio(f"the clips of {entry.path}", load)


@lru_cache(4)
def _load_clips(path: Path, id_: int, revision: str) -> bytes | None:
    with connect(path) as database:
        row = database.execute("SELECT audio FROM clips WHERE recording = ?", (id_,)).fetchone()
        with decoding():
            return zlib.decompress(row[0]) if row and row[0] else None


def _picked(scan: Scan, file: Placed, model: int) -> tuple[object, ...]:
    state = scan.states.get((file.entry.id, model))
    return (state.picked_from, state.picked_down_to) if state else ()


_Edges = dict[int, tuple[Placed, Segment, list[Span]]]  # By recording; the spans are in frames.


def _open_edges(scan: Scan, runs: Sequence[Sequence[Segment]]) -> _Edges:
    by_recorder = defaultdict(list)
    for run in runs:
        recording = run[0].files[0].recording
        if recording.start:
            by_recorder[recording.recorder].append(
                (steady(recording.start).replace(tzinfo=None), run)
            )
    edges: _Edges = {}
    for own in by_recorder.values():
        for _, run in sorted(own, key=lambda pair: pair[0])[-_OPEN_RUNS:]:
            placed = [(file, segment) for segment in run for file in segment.files]
            for is_end in False, True:
                left = round(edge_s(scan) * placed[0][0].info.rate_hz)
                for file, segment in reversed(placed) if is_end else placed:
                    frames = min(left, file.info.frames)
                    first = file.info.frames - frames if is_end else 0
                    spans = edges.setdefault(file.entry.id, (file, segment, []))[2]
                    spans[:] = merge_spans([*spans, (first, first + frames)])
                    left -= frames
                    if not left:
                        break
    return edges


def _keep_edges(scan: Scan, edges: _Edges) -> None:
    query = "SELECT recording, first_frame, frames FROM edges"
    stored = set(scan.database.execute(query))
    wanted = {(id_, int(a), int(b - a)) for id_, (_, _, spans) in edges.items() for a, b in spans}
    # What a removed file has left serves as long as it is near an open end.
    removed = {id_ for id_, (file, _, _) in edges.items() if not file.entry.is_present}
    outdated = [row[:2] for row in stored - wanted if row[0] not in removed]
    new = []
    for id_, first, frames in wanted - stored:
        file, segment, _ = edges[id_]
        if id_ not in removed:
            with suppress(UnreadablePartError):
                start = file.frames.start + first
                pieces = [piece.samples for piece in segment.run.decode(start, start + frames)]
                new.append((id_, first, frames, packed(np.concatenate(pieces))))
    with scan.changing():
        query = "DELETE FROM edges WHERE recording = ? AND first_frame = ?"
        scan.database.executemany(query, outdated)
        scan.database.executemany("REPLACE INTO edges VALUES (?, ?, ?, ?)", new)


def _spans_around_calls(scan: Scan, files: Sequence[Placed], index: int) -> Iterator[Span]:
    """Yield enough around each call in or beside a file to measure it and to score it again."""
    grids = [model.grid for model in scan.models]
    margin_s = max(_MIN_MARGIN_S, *(max(g.window_s, g.context_windows * g.step_s) for g in grids))
    shifts_s = {index: 0.0, index + 1: files[index].info.duration_s}
    if index:
        shifts_s[index - 1] = -files[index - 1].info.duration_s
    query = "SELECT start_ms, end_ms FROM detections WHERE recording = ?"
    for place, shift_s in shifts_s.items():
        if place < len(files):
            for start_ms, end_ms in scan.database.execute(query, (files[place].entry.id,)):
                yield start_ms / 1000 + shift_s - margin_s, end_ms / 1000 + shift_s + margin_s


def _clips(file: Placed, spans_s: Sequence[Span], top_hz: int) -> bytes | None:
    rate_hz = min(top_hz, file.info.rate_hz)
    total = file.info.samples_at(rate_hz)
    length = min(_PIECE_S * rate_hz, total)
    numbers = {n for a, b in spans_s for n in range(int(a // _PIECE_S), int(b // _PIECE_S) + 1)}
    wanted = [n * length for n in sorted(numbers) if 0 <= n * length < total]
    if not wanted:
        return None
    starts = np.minimum(wanted, total - length).tolist()
    pieces = read_excerpts(file.entry.path, starts, length, rate_hz)
    triples = zip(wanted, starts, pieces, strict=True)
    clips = [(at, piece[at - start :]) for at, start, piece in triples]
    return _encoded(clips, total, file.info.channels, rate_hz)


def _encoded(
    clips: Sequence[tuple[int, Samples]], samples: int, channels: int, rate_hz: int
) -> bytes:
    """Return an audio file of `samples` that holds each clip at its position."""
    is_flac = channels <= _MAX_FLAC_CHANNELS
    kind = {"format": "FLAC" if is_flac else "W64", "subtype": "PCM_24" if is_flac else "FLOAT"}
    peak = max((np.abs(clip).max(initial=1) for _, clip in clips if is_flac), default=1)
    silence = np.zeros((_BLOCK_SAMPLES, channels), np.float32)
    buffer, position = io.BytesIO(), 0
    with soundfile.SoundFile(buffer, "w", rate_hz, channels, **kind) as file:
        for start, clip in [*clips, (samples, silence[:0])]:
            for at in range(position, start, _BLOCK_SAMPLES):
                file.write(silence[: start - at])
            file.write(clip / peak)
            position = start + len(clip)
    return zlib.compress(buffer.getbuffer(), 1)  # W64 stores its silence in full.
