"""Scoring some files of a run: the audio is decoded once, for all models.

The windows and their blocks lie on a grid that begins with the run and goes on across its joins.
A block is always computed from the same samples, so a score does not depend on where the files
are cut, nor on which of them are scanned together.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import Samples
from narw_tf.audio.measurement import CONTEXT_WINDOWS, CallBox, measure_call
from narw_tf.models.windows import Grid, Scores, pick_peaks
from narw_tf.recordings.effort import GapFinder, Span
from narw_tf.recordings.runs import Piece, Run
from narw_tf.scan.noise import NoiseMeter
from narw_tf.scan.scorer import Scorer

Boxes = dict[tuple[int, int], CallBox | None]  # By row of the scores, and centre in the run.


class Target(NamedTuple):
    """The windows of one file that are to be scored.

    Attributes:
        key: The file's, in the run.
        frames: Where the file lies in the run.
        is_new: Whether all of it is read, and its effort and noise measured.
    """

    key: int
    frames: range
    windows: range
    is_new: bool


class Order(NamedTuple):
    """What one model is to score. Calls that reach `thresholds` are measured on the way."""

    model: int
    grid: Grid
    thresholds: Sequence[float]
    targets: Sequence[Target]


@dataclass(frozen=True)
class Task:
    """Consecutive files of one run. It holds no open file, so another machine can do it."""

    run: Run
    orders: Sequence[Order]

    def wanted_samples(self) -> dict[int, range]:
        """Return the samples that the models need, by rate."""
        wanted: dict[int, range] = {}
        for order in self.orders:
            own, rate_hz = _wanted_samples(self.run, order), order.grid.rate_hz
            other = wanted.get(rate_hz, own)
            wanted[rate_hz] = range(min(own.start, other.start), max(own.stop, other.stop))
        return wanted

    def frames(self) -> range:
        """Return the frames of the run that are decoded."""
        resamplers = [self.run.resampler(*wanted) for wanted in self.wanted_samples().items()]
        first = min(resampler.first_frame for resampler in resamplers)
        return range(first, max(resampler.last_frame for resampler in resamplers))

    def by_file(self) -> Iterator["Task"]:
        """Split it into a task for each file."""
        for key in dict.fromkeys(target.key for order in self.orders for target in order.targets):
            orders = (
                order._replace(targets=[target for target in order.targets if target.key == key])
                for order in self.orders
            )
            yield Task(self.run, [order for order in orders if order.targets])


class Scored(NamedTuple):
    """One model's result for one file.

    Attributes:
        scores: `(channels, windows, labels)`, of the target's windows.
        is_whole: For each of them, whether all the audio that it depends on was there.
        gaps_s, invalid_s, noise: Of a target that `is_new`. The first two are by row.
    """

    model: int
    target: Target
    scores: Scores
    is_whole: NDArray[np.bool_]
    boxes: Boxes
    gaps_s: Sequence[list[Span]] = ()
    invalid_s: Sequence[int] = ()
    noise: NDArray[np.void] | None = None


def do_task(
    task: Task,
    scorers: Mapping[int, Scorer],
    pool: Executor,
    advance: Callable[[float], None] = lambda seconds: None,
) -> Iterator[Scored]:
    """Yield each file's results as they are complete. Raises UnreadablePartError at a bad file.

    Args:
        scorers: By model.
        pool: Scores the blocks, while this thread decodes.
        advance: Told of each further stretch that has been decoded.
    """
    run, wanted, frames = task.run, task.wanted_samples(), task.frames()
    resamplers = {rate_hz: run.resampler(rate_hz, samples) for rate_hz, samples in wanted.items()}
    gaps = _Gaps(run, {t.key for order in task.orders for t in order.targets if t.is_new})
    passes = [
        _ModelPass(run, order, scorers[order.model], pool, gaps, wanted[order.grid.rate_hz].start)
        for order in task.orders
    ]
    position = frames.start
    for piece in run.decode(frames.start, frames.stop):
        gaps.add(piece)
        for model_pass in passes:
            model_pass.add_own(piece)
        for rate_hz, resampler in resamplers.items():
            needed = piece.samples[max(resampler.first_frame - position, 0) :]
            for samples in resampler.add(needed) if len(needed) else ():
                for model_pass in passes:
                    if model_pass.grid.rate_hz == rate_hz:
                        model_pass.add_resampled(samples)
        position += len(piece.samples)
        advance(len(piece.samples) / run.info.rate_hz)
        for model_pass in passes:
            yield from model_pass.finished(wait=False)
    for model_pass in passes:
        yield from model_pass.finished(wait=True)


def blocks_of(windows: range, grid: Grid) -> range:
    """Return the blocks that hold some windows."""
    if not windows:
        return range(0)
    return range(windows.start // grid.block_windows, -(-windows.stop // grid.block_windows))


def _wanted_samples(run: Run, order: Order) -> range:
    """Those of the targets' blocks, and all those of the new files, for their noise."""
    grid, total = order.grid, run.sample_at(run.frames, order.grid.rate_hz)
    spans = []
    for target in order.targets:
        if target.windows:
            spans.append(grid.block_samples(blocks_of(target.windows, grid), total))
        if target.is_new:
            first, end = (run.sample_at(f, grid.rate_hz) for f in _ends(target.frames))
            spans.append(range(max(first - 1, 0), min(end + 1, total)))  # Ends are rounded.
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def _ends(span: range) -> tuple[int, int]:
    return span.start, span.stop


class _Gaps:
    """Finds where the channels of the new files were not listening."""

    def __init__(self, run: Run, keys: set[int]) -> None:
        self._run, self._keys = run, keys
        self._finders: list[GapFinder] = []
        self._frames = 0
        self.found: dict[int, tuple[list[list[Span]], list[int]]] = {}

    def add(self, piece: Piece) -> None:
        if not (piece.part and piece.decoder and piece.part.key in self._keys):
            return
        if not self._frames:
            self._finders = [GapFinder(self._run.info.rate_hz) for _ in self._run.columns]
        for finder, samples in zip(self._finders, piece.samples.T, strict=True):
            finder.add(samples)
        self._frames += len(piece.samples)
        if self._frames == piece.part.frames:
            invalid = [
                {second for column, second in piece.decoder.invalid if column == wanted}
                for wanted in self._run.columns
            ]
            spans_s = list(map(GapFinder.spans_s, self._finders, invalid))
            self.found[piece.part.key] = spans_s, [len(seconds) for seconds in invalid]
            self._frames = 0


class _ModelPass:
    """Cuts a task's audio into one model's blocks, and their scores into files.

    Args:
        first_sample: Where the audio that it gets begins.
    """

    def __init__(
        self, run: Run, order: Order, scorer: Scorer, pool: Executor, gaps: _Gaps, first_sample: int
    ) -> None:
        self.grid, self._run, self._order = order.grid, run, order
        self._scorer, self._pool, self._gaps = scorer, pool, gaps
        self._total = run.sample_at(run.frames, self.grid.rate_hz)
        self._missing = run.missing_samples(self.grid.rate_hz)
        self._targets = deque(order.targets)
        numbers = {n for target in order.targets for n in blocks_of(target.windows, self.grid)}
        self._unstarted = deque(sorted(numbers))
        self._blocks: dict[int, Future[tuple[Scores, Boxes]]] = {}
        self._running: deque[Future[tuple[Scores, Boxes]]] = deque()
        self._waiting: list[Samples] = []
        self._end_sample = first_sample
        self._unmetered = deque(target for target in order.targets if target.is_new)
        self._new_keys = {target.key for target in self._unmetered}
        self._meters: dict[int, NoiseMeter] = {}
        self._nothing = np.empty((0, len(run.columns)), np.float32)

    def add_own(self, piece: Piece) -> None:
        """Take the next frames at the files' own rate."""
        if piece.part and piece.decoder and piece.part.key in self._new_keys:
            if piece.part.key not in self._meters:
                info = replace(piece.decoder.info, frames=piece.part.frames)
                self._meters[piece.part.key] = NoiseMeter(self.grid, info)
            self._meters[piece.part.key].add(piece.samples, self._nothing)

    def add_resampled(self, samples: Samples) -> None:
        """Take the next samples at the model's rate."""
        first = self._end_sample
        self._end_sample += len(samples)
        while self._unmetered:
            target = self._unmetered[0]
            low, high = (self._run.sample_at(f, self.grid.rate_hz) for f in _ends(target.frames))
            own = samples[max(low - first, 0) : max(high - first, 0)]
            if len(own):
                self._meters[target.key].add(self._nothing, own)
            if high > self._end_sample:
                break
            self._unmetered.popleft()
        self._waiting.append(samples)
        self._start_blocks()

    def finished(self, *, wait: bool) -> Iterator[Scored]:
        """Yield the files whose blocks have all been scored."""
        while self._targets:
            target = self._targets[0]
            numbers = blocks_of(target.windows, self.grid)
            is_read = not target.is_new or target.key in self._gaps.found
            is_metered = not (self._unmetered and self._unmetered[0] is target)
            is_scored = all(n in self._blocks and self._blocks[n].done() for n in reversed(numbers))
            if not (wait or (is_read and is_metered and is_scored)):
                return
            yield self._result(self._targets.popleft(), numbers)

    def _start_blocks(self) -> None:
        while self._unstarted:
            number = self._unstarted[0]
            needed = self.grid.block_samples(range(number, number + 1), self._total)
            if self._end_sample <= needed.start:
                break
            if self._end_sample < needed.stop:
                return
            audio = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
            audio = audio[needed.start - self._end_sample :]
            self._waiting = [audio]
            block = self._pool.submit(self._score, number, audio[: len(needed)], needed.start)
            self._blocks[self._unstarted.popleft()] = block
            self._running.append(block)
            if len(self._running) > self._scorer.threads + 1:
                self._running.popleft().result()
        self._waiting = []

    def _score(self, number: int, audio: Samples, first_sample: int) -> tuple[Scores, Boxes]:
        """Score a block, and measure its calls while the audio is at hand."""
        grid, scores = self.grid, self._scorer.score_channels(audio)
        lead = number * grid.block_windows - first_sample // grid.step_samples
        centres = np.arange(scores.shape[1]) * grid.step_samples + grid.window_samples // 2
        own = range(lead * grid.step_samples, (lead + grid.block_windows) * grid.step_samples)
        samples, boxes = CONTEXT_WINDOWS * grid.window_samples, {}
        for row, label in np.argwhere(scores.max(axis=1) >= self._order.thresholds).tolist():
            peaks, heights = pick_peaks(scores[row, :, label], centres, grid)
            for centre in peaks[heights >= self._order.thresholds[label]].tolist():
                start = centre - samples // 2
                is_inside = centre in own and 0 <= start <= len(audio) - samples
                if is_inside and self._is_whole(first_sample + start, samples):
                    box = measure_call(audio[start:][:samples, row], grid.rate_hz, grid.band_hz)
                    boxes[row, first_sample + centre] = box
        return scores[:, lead:][:, : grid.block_windows], boxes

    def _is_whole(self, starts: int | NDArray[np.int64], samples: int) -> NDArray[np.bool_]:
        is_whole = np.ones(np.shape(starts), bool)
        for first, end in self._missing:
            is_whole &= (starts >= end) | (starts + samples <= first)
        return is_whole

    def _result(self, target: Target, numbers: range) -> Scored:
        grid, windows = self.grid, target.windows
        parts: list[Scores] = [np.empty((len(self._run.columns), 0, len(self._order.thresholds)))]
        boxes: Boxes = {}
        own = range(*(self._run.sample_at(frame, grid.rate_hz) for frame in _ends(target.frames)))
        for number in numbers:
            scores, own_boxes = self._blocks[number].result()
            first = number * grid.block_windows
            parts.append(scores[:, max(windows.start - first, 0) : windows.stop - first])
            boxes |= {place: box for place, box in own_boxes.items() if place[1] in own}
        for number in [number for number in self._blocks if number < numbers.stop - 1]:
            del self._blocks[number]
        starts = (np.arange(*_ends(windows)) - grid.context_windows) * grid.step_samples
        is_whole = self._is_whole(starts, grid.samples(2 * grid.context_windows + 1))
        scored = Scored(self._order.model, target, np.concatenate(parts, axis=1), is_whole, boxes)
        if not target.is_new:
            return scored
        gaps_s, invalid_s = self._gaps.found[target.key]
        noise = self._meters.pop(target.key).finish(gaps_s)
        return scored._replace(gaps_s=gaps_s, invalid_s=invalid_s, noise=noise)
