"""Detections: the peaks of the stored scores, picked across joins, and each call's measurements."""

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from narw_tf.audio.measurement import CONTEXT_WINDOWS, CallBox, measure_call
from narw_tf.models.windows import Indices, Scores, context_windows, pick_peaks, rounded_scores
from narw_tf.recordings import storage
from narw_tf.recordings.runs import UnreadablePartError
from narw_tf.scan.database import Scan, ScanModel, ScoreState, checksum, decoding
from narw_tf.scan.layout import Placed, Segment

# By recording, model, row of the scores, and centre in the file. Times count from the span's start.
KnownBoxes = dict[tuple[int, int, int, int], CallBox | None]

_WINDOWS_AT_ONCE = 2**18
_ROWS_PER_SAVE = 5000
_MIN_RESERVE, _RESERVE_PER_HIT = 2000, 10  # The peaks that a search stores beyond its hits.
_NO_BOX = (None,) * len(CallBox._fields)
_PLACE = "recording = ? AND model = ? AND channel = ? AND label = ? AND centre = ?"


class _File(NamedTuple):
    """A file with scores. `windows` are those that begin in it, on its segment's grid."""

    placed: Placed
    state: ScoreState
    windows: range


def pick_detections(scan: Scan, runs: Sequence[Sequence[Segment]], boxes: KnownBoxes) -> None:
    """Pick the peaks of the files whose scores, or whose neighbours' scores, have changed."""
    for model in scan.models:
        picker = _Picker(scan, model, boxes)
        for run in runs:
            for files in _scored_stretches(scan, run, model):
                picker.pick(files)
        picker.save()


def measure_detections(scan: Scan, segments: Sequence[Segment]) -> None:
    """Measure the detections of the tables that were not measured during the scan."""
    places = {file.entry.id: (file, segment) for segment in segments for file in segment.files}
    for model in scan.models:
        query = (
            "SELECT recording, centre, channel, label, score FROM detections "
            "WHERE model = ? AND NOT is_measured"
        )
        least = _least_shown(scan, model, places)
        rows = sorted(
            row
            for row in scan.database.execute(query, (model.id,))
            if row[0] in places and row[4] >= least.get(row[3], np.inf)
        )
        by_file = [(*places[id_], list(own)) for id_, own in groupby(rows, lambda row: row[0])]
        measured = storage.read_ahead(
            lambda work, model=model: _measured(model, *work),  # type: ignore[misc]
            by_file,
            lambda work: work[0].entry.path,
        )
        columns = "call_start, call_end, low_hz, high_hz, peak_hz, snr_db"
        query = f"UPDATE detections SET is_measured = 1, ({columns}) = (?, ?, ?, ?, ?, ?)"
        unsaved: list[tuple[Any, ...]] = []
        for number, own in enumerate(measured, 1):
            unsaved += own
            if len(unsaved) >= _ROWS_PER_SAVE or number == len(by_file):
                with scan.changing():
                    scan.database.executemany(f"{query} WHERE {_PLACE}", unsaved)
                unsaved = []


def is_picked(state: ScoreState, model: ScanModel) -> bool:
    """Whether a file's stored detections reach down to the model's present thresholds."""
    if state.picked_down_to is None:
        return False
    picked = _thresholds_in(state.picked_down_to)
    return all(picked.get(label, np.inf) <= value for label, value in model.thresholds.items())


@lru_cache(16)
def _thresholds_in(text: str) -> dict[str, float]:
    with decoding():
        return dict(json.loads(text))


def _scored_stretches(
    scan: Scan, run: Sequence[Segment], model: ScanModel
) -> Iterator[list[_File]]:
    """Yield the consecutive files of a run that the model has scored."""
    files: list[_File] = []
    for segment in run:
        for placed in segment.files:
            state = scan.states.get((placed.entry.id, model.id))
            if state and state.position == placed.frames.start:
                files.append(_File(placed, state, segment.windows(placed, model.grid)))
            elif files:
                yield files
                files = []
    if files:
        yield files


class _Picker:
    """Picks one model's peaks, and stores them in batches."""

    def __init__(self, scan: Scan, model: ScanModel, boxes: KnownBoxes) -> None:
        self._scan, self._model, self._grid, self._boxes = scan, model, model.grid, boxes
        top = scan.settings.get("top")
        self._reserve = max(top * _RESERVE_PER_HIT, _MIN_RESERVE) if top else 0
        self._best: dict[str, Scores] = {}  # A search's scores so far.
        self._unsaved: list[tuple[int, ScoreState, list[tuple[Any, ...]]]] = []
        self._unsaved_rows = 0

    def pick(self, files: Sequence[_File]) -> None:
        """Pick those of some consecutive files that are out of date."""
        ends = np.cumsum([0, *(len(file.windows) for file in files)])
        reach = context_windows(self._grid) + self._grid.window_samples // self._grid.step_samples
        firsts = np.maximum(np.searchsorted(ends, ends[:-1] - reach, "right") - 1, 0).tolist()
        lasts = np.minimum(np.searchsorted(ends, ends[1:] + reach), len(files)).tolist()
        own_sums = [checksum(f.placed.entry.stamp, f.state[:3], len(f.windows)) for f in files]
        sums = [checksum(own_sums[a:b], self._reserve) for a, b in zip(firsts, lasts, strict=True)]

        def batch(index: int) -> int | None:
            state = files[index].state
            is_current = state.picked_from == sums[index] and is_picked(state, self._model)
            return None if is_current else int(ends[index]) // _WINDOWS_AT_ONCE

        for number, group in groupby(range(len(files)), batch):
            if number is not None:
                own = list(group)
                first, last = firsts[own[0]], lasts[own[-1]]
                self._pick(files[first:last], {index - first: sums[index] for index in own})

    def save(self) -> None:
        if not self._unsaved:
            return
        database, where = self._scan.database, "WHERE recording = ? AND model = ?"
        with self._scan.changing():
            for id_, state, rows in self._unsaved:
                key = (id_, self._model.id)
                database.execute(f"DELETE FROM detections {where}", key)
                database.executemany(f"INSERT INTO detections VALUES ({', '.join('?' * 15)})", rows)
                query = f"UPDATE scores SET picked_from = ?, picked_down_to = ? {where}"
                database.execute(query, (state.picked_from, state.picked_down_to, *key))
                self._scan.states[key] = state
        self._unsaved, self._unsaved_rows = [], 0

    def _pick(self, files: Sequence[_File], sums: Mapping[int, int]) -> None:
        """Pick the peaks of the files that `sums` has the index of. The others are context."""
        lengths = [len(file.placed.samples(self._grid.rate_hz)) for file in files]
        starts = np.cumsum([0, *lengths])
        centres, scores = self._track(files, starts)
        peaks = {
            (row, label): pick_peaks(scores[row, :, column], centres, self._grid)
            for row in range(len(scores))
            for column, label in enumerate(self._model.thresholds)
        }
        # The threshold applies to the score as the tables show it.
        peaks = {key: (at, rounded_scores(heights)) for key, (at, heights) in peaks.items()}
        for index, picked_from in sums.items():
            file, found = files[index], []
            earlier = _thresholds_in(file.state.picked_down_to or "{}")
            least = {n: min(v, earlier.get(n, v)) for n, v in self._model.thresholds.items()}
            for (row, label), (at, heights) in peaks.items():
                own = slice(*np.searchsorted(at, starts[index : index + 2]))
                is_kept = self._reach(label, heights[own], least[label])
                pairs = zip(at[own][is_kept].tolist(), heights[own][is_kept].tolist(), strict=True)
                found += [(row, label, c - int(starts[index]), score) for c, score in pairs]
            state = file.state._replace(picked_from=picked_from, picked_down_to=json.dumps(least))
            self._unsaved.append((file.placed.entry.id, state, list(self._rows(file, found))))
            self._unsaved_rows += len(found) + 1
        if self._unsaved_rows >= _ROWS_PER_SAVE:
            self.save()

    def _reach(self, label: str, heights: Scores, threshold: float) -> Any:
        """Return which peaks are stored. A search has many, and keeps the best so far."""
        if not self._reserve:
            return heights >= threshold
        best = np.sort(np.append(self._best.get(label, ()), heights))[-self._reserve :]
        self._best[label] = best
        return heights >= max(threshold, best[0] if len(best) == self._reserve else 0)

    def _track(self, files: Sequence[_File], starts: Indices) -> tuple[Indices, Scores]:
        """Return the centres and the scores of the files' windows, end to end."""
        grid, all_centres, all_scores = self._grid, [], []
        for file, start in zip(files, starts, strict=False):
            own = self._scan.scores(file.placed.entry.id, self._model)[:, : len(file.windows)]
            numbers = file.windows.start + np.arange(own.shape[1])
            shift = start - file.placed.samples(grid.rate_hz).start + grid.window_samples // 2
            all_centres.append(numbers * grid.step_samples + shift)
            all_scores.append(own)
        centres, scores = np.concatenate(all_centres), np.concatenate(all_scores, axis=1)
        for file, start in zip(files, starts, strict=False):
            for at_s, _ in file.placed.recording.restarts:  # A window across a pause is no sound.
                distances = np.abs(centres - start - at_s * grid.rate_hz)
                scores[:, distances < grid.window_samples / 2] = 0
            # What is not effort holds no detection, whatever a model makes of silence.
            gaps_s = self._scan.entries[file.placed.entry.id].gaps_s  # Newer than the layout.
            for row, spans_s in enumerate((gaps_s or {}).values()):
                for span_s in spans_s:
                    first, last = np.searchsorted(
                        centres, np.multiply(span_s, grid.rate_hz) + start
                    )
                    scores[row, first:last] = 0
        return centres, scores

    def _rows(
        self, file: _File, found: Sequence[tuple[int, str, int, float]]
    ) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of `detections`. A window is cut to the stretch that holds its peak."""
        if not found:
            return
        (entry, recording, info, _), grid = file.placed, self._grid
        key, channels = (entry.id, self._model.id), self._scan.channels_of(info)
        query = "SELECT * FROM detections WHERE recording = ? AND model = ?"
        stored = {row[2:5]: row[8:] for row in self._scan.database.execute(query, key)}
        last_s = info.frames * 1000 // info.rate_hz / 1000  # Never rounded up.
        stretches, reach_s = recording.stretches(last_s), CONTEXT_WINDOWS * grid.window_s / 2
        for row, label, centre, score in found:
            centre_s = centre / grid.rate_hz
            stretch = next(s for s in reversed(stretches) if s.start_s <= centre_s)
            start_s = max(centre_s - grid.window_s / 2, stretch.start_s)
            end_s = min(centre_s + grid.window_s / 2, stretch.end_s)
            place = (channels[row], label, centre)
            is_measured, *box = stored.get(place, (False, *_NO_BOX))
            # Near a file's end, a box also depends on the file that is joined there.
            is_measured = is_measured and reach_s <= centre_s <= last_s - reach_s
            if (*key, row, centre) in self._boxes:
                is_measured = True
                box = _cells(self._boxes[*key, row, centre], self._model, file.placed, centre)
            times_ms = (round(start_s * 1000), round(end_s * 1000))
            yield *key, *place, *times_ms, score, is_measured, *box


def _cells(box: CallBox | None, model: ScanModel, file: Placed, centre: int) -> list[float | None]:
    """Return the columns of a box that was measured around a centre, cut to its file."""
    grid = model.grid
    start_s = (centre - CONTEXT_WINDOWS * grid.window_samples // 2) / grid.rate_hz
    box = box and box.placed(start_s, file.info.duration_s)
    return list(box or _NO_BOX)


def _least_shown(scan: Scan, model: ScanModel, shown: Mapping[int, object]) -> dict[str, float]:
    """Return each label's lowest score in the tables."""
    top, least = scan.settings.get("top") or 0, model.thresholds
    for label in least if top else ():
        query = "SELECT recording, score FROM detections WHERE model = ? AND label = ?"
        rows = scan.database.execute(query, (model.id, label))
        least[label] = min(heapq.nlargest(top, (s for id_, s in rows if id_ in shown)), default=0)
    return least


def _measured(
    model: ScanModel, file: Placed, segment: Segment, rows: Sequence[tuple[Any, ...]]
) -> list[tuple[Any, ...]]:
    """Read the audio around a file's detections, and return their boxes and their places."""
    grid, run = model.grid, segment.run
    samples = CONTEXT_WINDOWS * grid.window_samples
    shift = file.samples(grid.rate_hz).start - samples // 2
    if not file.entry.is_present:  # Only its edges may have been kept.
        margin = round(samples / grid.rate_hz + 1) * run.info.rate_hz
        near = run.between(file.frames.start - margin, file.frames.stop + margin)
        missing = near.missing_samples(grid.rate_hz)
        rows = [
            row
            for row in rows
            if all(not first - samples < row[1] + shift < end for first, end in missing)
        ]
    excerpts = run.excerpts([row[1] + shift for row in rows], samples, grid.rate_hz)
    measured = []
    try:
        for (id_, centre, channel, label, _), audio in zip(rows, excerpts, strict=True):
            signal = audio[:, run.columns.index(channel - 1)]
            box = measure_call(signal, grid.rate_hz, grid.band_hz)
            measured.append(
                (*_cells(box, model, file, centre), id_, model.id, channel, label, centre)
            )
    except UnreadablePartError as error:  # It has gone or changed, which the next update will see.
        if isinstance(error.args[1], storage.FetchError):
            raise error.args[1] from None
    return measured
