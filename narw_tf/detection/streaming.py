"""Streaming files through a scorer in overlapping blocks, reading while it runs."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from narw_tf.audio.resampling import resampled
from narw_tf.detection.scores import Coverage, Floats, ScannedFile, Scorer, Scores
from narw_tf.errors import InputError
from narw_tf.recordings.effort import GapFinder
from narw_tf.recordings.reading import in_blocks, open_audio

BLOCK_WINDOWS = 1024

_PIECE_VALUES = 2**17  # Samples times channels, at the model's rate.
_MAX_READERS = 4  # More would only make a disk seek.


def scan_files(
    paths: Iterable[Path],
    scorer: Scorer,
    channels: Sequence[int] | None = None,
    on_progress: Callable[[Path, float], object] = lambda path, share: None,
) -> Generator[tuple[Path, ScannedFile], None, None]:
    """Yield each file with its result, in order. A bad file gives a result that says so.

    A few files are read at once, each on a thread that hands its blocks to the scoring threads.

    Args:
        channels: Numbers from 1, or None for all. A file need not have them.
        on_progress: Told each further share of a file that has been read, from any thread.
    """
    readers, is_stopped = min(scorer.threads, _MAX_READERS), threading.Event()
    with (
        ThreadPoolExecutor(scorer.threads, "scan-score") as scoring,
        ThreadPoolExecutor(readers, "scan-read") as reading,
    ):

        def scan(path: Path) -> tuple[Path, ScannedFile]:
            def advance(share: float) -> None:
                if is_stopped.is_set():
                    raise CancelledError
                on_progress(path, share)

            return path, _scan_file(path, channels, _Blocks(scorer, scoring), advance)

        running: deque[Future[tuple[Path, ScannedFile]]] = deque()
        try:
            for path in paths:
                running.append(reading.submit(scan, path))
                if len(running) > 2 * readers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            is_stopped.set()
            reading.shutdown(cancel_futures=True)


class _Blocks:
    """Cuts one file's audio into blocks that overlap by a window less a step, and scores them."""

    def __init__(self, scorer: Scorer, pool: Executor) -> None:
        self.grid, self._scorer, self._pool = scorer.grid, scorer, pool
        self._waiting: list[Floats] = []
        self._running: deque[Future[Scores]] = deque()
        self._scores: list[Scores] = []
        self._head: Floats | None = None
        self._tail: list[Floats] = []

    def add(self, samples: Floats) -> None:
        window = self.grid.window_samples
        self._tail = [np.concatenate([*self._tail, samples[-window:]])[-window:]]
        audio = np.concatenate([*self._waiting, samples])
        if self._head is None and len(audio) >= window:
            self._head = audio[:window].copy()
        windows = max(BLOCK_WINDOWS * 8 // max(audio.shape[1], 8), 1)  # Bounds a block's memory.
        while len(audio) >= self.grid.samples(windows):
            self._start(audio[: self.grid.samples(windows)])
            audio = audio[windows * self.grid.step_samples :]
        self._waiting = [audio]

    def finish(self, coverage: Coverage) -> ScannedFile:
        if not coverage.has_scores or self._head is None:
            return ScannedFile(coverage)
        if self.grid.windows(len(self._waiting[0])):
            self._start(self._waiting[0])
        scores = np.concatenate([*self._scores, *(each.result() for each in self._running)], axis=1)
        return ScannedFile(coverage, scores, np.stack([self._head, *self._tail]))

    def _start(self, block: Floats) -> None:
        self._running.append(self._pool.submit(self._scorer.score_channels, block))
        if len(self._running) > self._scorer.threads + 1:
            self._scores.append(self._running.popleft().result())


def _scan_file(
    path: Path, channels: Sequence[int] | None, blocks: _Blocks, advance: Callable[[float], None]
) -> ScannedFile:
    grid = blocks.grid
    try:
        with open_audio(path, grid.rate_hz) as decoder:
            info = decoder.info
            present = range(1, info.channels + 1)
            finders = {n: GapFinder(info.rate_hz) for n in channels or present if n in present}
            chosen = _chosen(decoder.blocks(), finders) if finders else ()
            # Audio at a high rate shrinks to very small pieces.
            pieces = resampled(chosen, info.rate_hz, grid.rate_hz)
            for samples in in_blocks(pieces, _PIECE_VALUES // info.channels):
                advance(len(samples) / info.samples_at(grid.rate_hz))
                blocks.add(samples)
    except InputError as error:
        return ScannedFile(Coverage(grid, None, error=str(error)))
    invalid = {n: {s for column, s in decoder.invalid if column == n - 1} for n in finders}
    gaps_s = {n: finder.spans_s(invalid[n]) for n, finder in finders.items()}
    invalid_s = {n: len(seconds) for n, seconds in invalid.items() if seconds}
    return blocks.finish(Coverage(grid, info, gaps_s, invalid_s=invalid_s))


def _chosen(blocks: Iterable[Floats], finders: dict[int, GapFinder]) -> Iterator[Floats]:
    columns = [number - 1 for number in finders]
    for block in blocks:
        for column, finder in zip(columns, finders.values(), strict=True):
            finder.add(block[:, column])
        yield block if len(columns) == block.shape[1] else np.take(block, columns, axis=1)
