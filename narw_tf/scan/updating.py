"""Bringing a scan up to date: the one way in which audio gets into `scores.sqlite`."""

import logging
import threading
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from narw_tf.errors import InputError
from narw_tf.models.windows import Grid
from narw_tf.recordings import storage
from narw_tf.recordings.runs import UnreadablePartError
from narw_tf.scan import inventory
from narw_tf.scan.database import (
    Entry,
    Scan,
    ScanModel,
    ScoreState,
    checksum,
    packed,
    packed_scores,
)
from narw_tf.scan.description import describe
from narw_tf.scan.detections import KnownBoxes, measure_detections, pick_detections
from narw_tf.scan.kept import keep_audio
from narw_tf.scan.layout import Placed, Segment, lay_out
from narw_tf.scan.replacements import settle_replacements
from narw_tf.scan.scoring import Order, Scored, Target, Task, blocks_of
from narw_tf.scan.workers import Workers

log = logging.getLogger(__name__)

SAVE_EVERY_S = 0.5

# Two tasks both score the block in which they meet, so they are long.
_MIN_TASK_S, _MAX_TASK_S = 1800, 6 * 3600
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


class _Due(NamedTuple):
    """The windows of a file that a model has to score, and the file's state after that."""

    file: Placed
    model: ScanModel
    target: Target
    state: ScoreState


def update(
    scan: Scan, files: inventory.Files, workers: Workers | None, *, is_quiet: bool = False
) -> None:
    """Bring a scan up to date with some files, and with the neighbours whose scores they change.

    Any step can be killed. The next call goes on from what has been saved.

    Args:
        files: Those that may have come, changed or gone. All others are taken to be as they were.
        workers: None scores nothing, and only finds the detections in the scores that are there.
        is_quiet: Whether to show no progress.
    """
    inventory.take_in(scan, files)
    boxes: KnownBoxes = {}
    while True:
        covers = describe(scan)
        runs = lay_out(scan)
        segments = [segment for run in runs for segment in run]
        failures = _score(scan, segments, workers, boxes, is_quiet) if workers else []
        if failures:  # Their runs end at them, so the files after them move on the grid.
            with scan.changing():
                scan.save_entries(failures)
            continue
        pick_detections(scan, runs, boxes)
        if not (workers and settle_replacements(scan, covers)):
            break
    measure_detections(scan, segments)
    if scan.settings.get("keep_removed"):
        keep_audio(scan, runs)


def _score(
    scan: Scan, segments: Sequence[Segment], workers: Workers, boxes: KnownBoxes, is_quiet: bool
) -> list[Entry]:
    """Score all that is due, and return the entries of the files that could not be read."""
    due = [(segment, own) for segment in segments if (own := _due_in(scan, segment))]
    if not due:
        return []
    by_key = {(item.target.key, item.model.id): item for _, own in due for item in own}
    files = {item.target.key: item.file for item in by_key.values() if item.target.is_new}
    if files and not is_quiet:
        _announce(scan, list(files.values()))
    total_s = sum(file.info.duration_s for file in files.values())
    readers = workers.readers(any(storage.is_remote(file.entry.path) for file in files.values()))
    task_s = min(max(total_s / readers, _MIN_TASK_S), _MAX_TASK_S)
    tasks: list[Task] = []
    segment_of: dict[int, int] = {}
    for number, (segment, own) in enumerate(due):
        tasks += _tasks(scan, segment, own, task_s)
        segment_of |= {file.entry.id: number for file in segment.heard}

    broken: set[int] = set()
    unsaved: list[Scored] = []
    failures, saved_at = [], time.monotonic()
    bar = tqdm(None, "Scan", total_s, leave=False, bar_format=_BAR, disable=is_quiet or None)
    lock = threading.Lock()

    def advance(task: Task, seconds: float) -> bool:
        with lock:
            bar.update(min(seconds, total_s - bar.n))
        return segment_of[task.orders[0].targets[0].key] not in broken

    def save() -> None:
        with scan.changing():
            for scored in unsaved:
                _save(scan, by_key[scored.target.key, scored.model], scored, boxes)
        unsaved.clear()

    with bar, closing(workers.do(tasks, advance)) as outcomes:
        try:
            for outcome in outcomes:
                if isinstance(outcome, UnreadablePartError):
                    key, error = outcome.args
                    failures.append(_failed(scan.entries[key], error))
                    broken.add(segment_of[key])
                else:
                    unsaved.append(outcome)
                if time.monotonic() - saved_at >= SAVE_EVERY_S:
                    save()
                    saved_at = time.monotonic()
        except (InputError, KeyboardInterrupt):
            save()
            raise
    save()
    return failures


def _announce(scan: Scan, files: Sequence[Placed]) -> None:
    models = [model.id for model in scan.models]
    again = sum(all((file.entry.id, model) in scan.states for model in models) for file in files)
    message = f"Scanning {len(files):,} file{'s' * (len(files) > 1)}"
    if again:
        message += f", {again:,} of them again, as the audio that leads up to them has changed"
    earlier = len(scan.shown()) - len(files)
    log.info("%s%s.", message, f"; {earlier:,} done earlier" if earlier else "")


def _failed(entry: Entry, error: InputError) -> Entry:
    path = storage.as_path(str(entry.path))  # Without what a listing said of it.
    if not path.exists():
        return entry._replace(is_present=False)
    return inventory.failed(entry, error)


def _due_in(scan: Scan, segment: Segment) -> list[_Due]:
    """Return what a segment lacks, in the order of its files."""
    due = []
    for model in scan.models:
        grid = model.grid
        total = segment.run.sample_at(segment.run.frames, grid.rate_hz)
        if segment.run.info.rate_hz < grid.min_rate_hz or not grid.windows(total):
            continue
        checksums = _Checksums(segment, grid)
        for file in segment.files:
            windows = segment.windows(file, grid)
            stored = scan.states.get((file.entry.id, model.id))
            is_new = stored is None or stored.position != file.frames.start
            is_older = not is_new and stored is not None and stored.blocks is None
            blocks = None if is_older else checksums.of(blocks_of(windows, grid))
            if stored is None or is_new:
                stale = windows
            elif blocks is None:  # Only the windows across a new join are missing.
                stale = windows[stored.windows :]
            else:
                stale = _in_changed_blocks(windows, grid, stored.blocks or b"", blocks)
            if file.entry.is_present if is_new else stale:
                target = Target(file.entry.id, file.frames, stale, is_new)
                state = ScoreState(file.frames.start, len(windows), blocks)
                due.append(_Due(file, model, target, state))
    return sorted(due, key=lambda item: item.file.frames.start)


class _Checksums:
    """A checksum of all the audio that each block of a segment is computed from."""

    def __init__(self, segment: Segment, grid: Grid) -> None:
        self._segment, self._grid = segment, grid
        self._starts = [file.frames.start for file in segment.heard]
        self._known: dict[int, bytes] = {}

    def of(self, blocks: range) -> bytes:
        for number in blocks:
            if number not in self._known:
                self._known[number] = self._computed(number).to_bytes(4)
        return b"".join(self._known[number] for number in blocks)

    def _computed(self, number: int) -> int:
        run, grid = self._segment.run, self._grid
        total = run.sample_at(run.frames, grid.rate_hz)
        reader = run.resampler(grid.rate_hz, grid.block_samples(range(number, number + 1), total))
        first = max(bisect_right(self._starts, reader.first_frame) - 1, 0)
        files = self._segment.heard[first : bisect_left(self._starts, reader.last_frame)]
        return checksum(reader.last_frame, [(f.entry.stamp, f.frames.start) for f in files])


def _in_changed_blocks(windows: range, grid: Grid, stored: bytes, current: bytes) -> range:
    if stored == current:
        return range(0)
    changed = [
        number
        for index, number in enumerate(blocks_of(windows, grid))
        if stored[4 * index : 4 * index + 4] != current[4 * index : 4 * index + 4]
    ]
    if not changed:
        return range(0)
    first, end = changed[0] * grid.block_windows, (changed[-1] + 1) * grid.block_windows
    return range(max(first, windows.start), min(end, windows.stop))


def _tasks(scan: Scan, segment: Segment, due: Sequence[_Due], task_s: float) -> Iterator[Task]:
    """Group consecutive files until they last `task_s`."""
    groups: list[list[_Due]] = []
    rate_hz = segment.run.info.rate_hz
    for item in due:
        last = groups[-1][-1] if groups else None
        if last and item.file.frames.start <= last.file.frames.stop:
            elapsed_s = (item.file.frames.start - groups[-1][0].file.frames.start) / rate_hz
            is_full = elapsed_s >= task_s and item.file is not last.file and last.target.is_new
            if not is_full:
                groups[-1].append(item)
                continue
        groups.append([item])
    for group in groups:
        targets = defaultdict(list)
        for item in group:
            targets[item.model.id].append(item.target)
        orders = [
            Order(model.id, model.grid, _measured_from(scan, model), targets[model.id])
            for model in scan.models
            if model.id in targets
        ]
        frames = Task(segment.run, orders).frames()
        yield Task(segment.run.between(frames.start, frames.stop), orders)


def _measured_from(scan: Scan, model: ScanModel) -> list[float]:
    """Which of a search's peaks are hits is known only at the end."""
    return [np.inf if scan.settings.get("top") else value for value in model.thresholds.values()]


def _save(scan: Scan, due: _Due, scored: Scored, boxes: KnownBoxes) -> None:
    entry, model, state, target = scan.entries[due.target.key], due.model, due.state, due.target
    key, grid = (entry.id, model.id), model.grid
    where = "WHERE recording = ? AND model = ?"
    if target.is_new:
        scan.database.execute(f"DELETE FROM detections {where}", key)
        noise = None if scored.noise is None else packed(scored.noise)
        cells = (*key, *state, noise, packed_scores(scored.scores))
        scan.database.execute("REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", cells)
        channels = scan.channels_of(due.file.info)
        gaps_s = dict(zip(channels, scored.gaps_s, strict=True))
        invalid_s = {n: s for n, s in zip(channels, scored.invalid_s, strict=True) if s}
        scan.save_entries([entry._replace(gaps_s=gaps_s, invalid_s=invalid_s or None)])
    else:
        stored = scan.scores(entry.id, model)[:, : state.windows]
        scores = np.pad(stored, ((0, 0), (0, state.windows - stored.shape[1]), (0, 0)))
        first = -(-due.file.samples(grid.rate_hz).start // grid.step_samples)
        places = np.arange(target.windows.start, target.windows.stop) - first
        # A stored score is better than one for which the audio of a removed file was missing.
        is_taken = scored.is_whole | (places >= stored.shape[1])
        scores[:, places[is_taken]] = scored.scores[:, is_taken]
        query = f"UPDATE scores SET windows = ?, blocks = ?, doubts = ? {where}"
        scan.database.execute(query, (state.windows, state.blocks, packed_scores(scores), *key))
        state = scan.states[key]._replace(windows=state.windows, blocks=state.blocks)
    scan.states[key] = state
    first_sample = due.file.samples(grid.rate_hz).start
    for (row, centre), box in scored.boxes.items():
        boxes[*key, row, centre - first_sample] = box
