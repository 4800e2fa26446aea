"""Choosing the audio around detections that is kept, so that a recording can be deleted."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from narw_tf.recordings import storage
from narw_tf.recordings.effort import Span
from narw_tf.recordings.kept import clips_path, write_clips
from narw_tf.recordings.reading import read_excerpts
from narw_tf.recordings.recording import Recording
from narw_tf.scan.detections import Detection
from narw_tf.scan.scanning import Scan
from narw_tf.scan.scores import Grid

_MIN_MARGIN_S = 4.0
_PIECE_S = 2  # Clips are made of such pieces, so that those which overlap need no merging.


def keep_clips(
    folder: Path,
    scans: Sequence[Scan],
    detections: Iterable[Detection],
    names: Collection[str] | None,
) -> None:
    """Renew the clips of all files, or of those named. A removed file's stay as they are."""
    scan = max(scans, key=lambda each: len(each.infos))
    grids = {each.coverage[name].grid for each in scans for name in each.infos}
    if not grids:
        return
    margin_s, top_hz = max(map(_margin_s, grids)), max(grid.rate_hz for grid in grids)
    spans_s: dict[str, list[Span]] = defaultdict(list)
    for each in detections:
        name, start_s, end_s = each.recording.name, each.start_s - margin_s, each.end_s + margin_s
        spans_s[name].append((start_s, end_s))
        if start_s < 0 and (earlier := scan.previous.get(name)):
            duration_s = scan.infos[earlier.name].duration_s
            spans_s[earlier.name].append((duration_s + start_s, duration_s))
        if (later := scan.following.get(name)) and end_s > scan.infos[name].duration_s:
            spans_s[later.name].append((0, end_s - scan.infos[name].duration_s))
    # A call across the next join is found only with the next file, when this one may be gone.
    lasts = {
        each.recorder: each for each in scan.recordings if each.start and each.name in scan.infos
    }
    for last in lasts.values():
        duration_s = scan.infos[last.name].duration_s
        spans_s[last.name].append((duration_s - 3 * margin_s, duration_s))

    def keep(recording: Recording) -> None:
        with storage.skipping_faults():  # It has just been removed.
            _keep(folder, scan, recording, spans_s.get(recording.name, []), top_hz)

    files = (
        each
        for each in scan.recordings
        if each.name in scan.infos and not each.kept_clips and (names is None or each.name in names)
    )
    for _ in storage.read_ahead(keep, files, lambda each: each.path):
        pass


def _margin_s(grid: Grid) -> float:
    """Enough to measure a call, and to score its window again."""
    return max(
        _MIN_MARGIN_S, grid.window_s, grid.context_windows * grid.step_samples / grid.rate_hz
    )


def _keep(folder: Path, scan: Scan, recording: Recording, spans_s: list[Span], top_hz: int) -> None:
    info, path = scan.infos[recording.name], clips_path(folder, recording.path)
    if not spans_s:
        path.unlink(missing_ok=True)
        return
    rate_hz = min(top_hz, info.rate_hz)
    total = info.samples_at(rate_hz)
    length = min(_PIECE_S * rate_hz, total)
    numbers = {n for a, b in spans_s for n in range(int(a // _PIECE_S), int(b // _PIECE_S) + 1)}
    wanted = [n * length for n in sorted(numbers) if 0 <= n * length < total]
    digest = hashlib.sha256(repr((scan.versions[recording.name], rate_hz, wanted)).encode())
    if path.exists() and scan.store.clips_digest(recording) == digest.hexdigest():
        return
    starts = np.minimum(wanted, total - length).tolist()
    pieces = read_excerpts(recording.path, starts, length, rate_hz)
    clips = (
        (at, piece[at - start :]) for at, start, piece in zip(wanted, starts, pieces, strict=True)
    )
    write_clips(path, clips, total, info.channels, rate_hz)
    scan.store.save_clips_digest(recording, digest.hexdigest())
