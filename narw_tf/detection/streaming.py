"""Streaming files through a scorer in overlapping blocks, reading while it runs."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narw_tf.audio.decoder import AudioInfo, open_decoder
from narw_tf.audio.reading import resampled
from narw_tf.audio.silence import SilenceFinder, Span
from narw_tf.detection.scores import Effort, Floats, ScannedFile, Scorer
from narw_tf.errors import InputError

BLOCK_WINDOWS = 1024

_PIECE_VALUES = 2**17  # Samples times channels, at the models' rate.
_PIECES_AHEAD = 64  # About 32 MB, so that reading goes on while TensorFlow starts.
_BLOCKS_AHEAD = 3
_MAX_THREADS = 2


@dataclass(frozen=True)
class _Piece:
    samples: Floats
    share_of_file: float


@dataclass(frozen=True)
class _End:
    info: AudioInfo | None
    silence_s: dict[int, list[Span]]
    error: str = ""


def scan_files(
    paths: Iterable[Path],
    make_scorer: Callable[[], Scorer],
    channels: Sequence[int] | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Generator[ScannedFile, None, None]:
    """Yield the result of each file, in order. A bad file gives a result that says so.

    Args:
        make_scorer: Called once, after the reading has begun.
        channels: Numbers from 1, or None for all. A file need not have them.
        on_progress: Told each further share of the present file that has been handled.
    """
    with (
        _read_ahead(item for path in paths for item in _read(path, channels)) as items,
        ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "scan-score") as pool,
    ):
        scorer = make_scorer()
        blocks = _Blocks(scorer, pool)
        for item in items:
            if isinstance(item, _Piece):
                blocks.add(item.samples)
                on_progress(item.share_of_file)
            else:
                yield blocks.finish(Effort(scorer.grid, item.info, item.silence_s, item.error))
                blocks = _Blocks(scorer, pool)


class _Blocks:
    """Cuts one file's audio into blocks that overlap by a window less a step, and scores them."""

    def __init__(self, scorer: Scorer, pool: Executor) -> None:
        self._scorer, self._grid, self._pool = scorer, scorer.grid, pool
        self._waiting: list[Floats] = []
        self._running: deque[Future[Floats]] = deque()
        self._scores: list[Floats] = []
        self._head: Floats | None = None
        self._tail: list[Floats] = []

    def add(self, samples: Floats) -> None:
        window = self._grid.window_samples
        self._tail = [np.concatenate([*self._tail, samples[-window:]])[-window:]]
        audio = np.concatenate([*self._waiting, samples])
        if self._head is None and len(audio) >= window:
            self._head = audio[:window].copy()
        windows = max(BLOCK_WINDOWS * 8 // max(audio.shape[1], 8), 1)  # Bounds a block's memory.
        while len(audio) >= self._grid.samples(windows):
            self._start(audio[: self._grid.samples(windows)])
            audio = audio[windows * self._grid.step_samples :]
        self._waiting = [audio]

    def finish(self, effort: Effort) -> ScannedFile:
        if not effort.has_scores or self._head is None:
            return ScannedFile(effort)
        if self._grid.windows(len(self._waiting[0])):
            self._start(self._waiting[0])
        scores = np.concatenate([*self._scores, *(each.result() for each in self._running)], axis=1)
        return ScannedFile(effort, scores, np.stack([self._head, *self._tail]))

    def _start(self, block: Floats) -> None:
        self._running.append(self._pool.submit(self._scorer.score_channels, block))
        if len(self._running) > _BLOCKS_AHEAD:
            self._scores.append(self._running.popleft().result())


def _read(path: Path, channels: Sequence[int] | None) -> Iterator[_Piece | _End]:
    try:
        with open_decoder(path) as decoder:
            info = decoder.info
            present = range(1, info.channels + 1)
            finders = {n: SilenceFinder(info.rate_hz) for n in channels or present if n in present}
            blocks = _chosen(decoder.blocks(), finders) if finders else ()
            for samples in _gathered(resampled(blocks, info.rate_hz)):
                yield _Piece(samples, len(samples) / info.samples)
    except InputError as error:
        yield _End(None, {}, str(error))
    else:
        yield _End(info, {number: finder.spans_s() for number, finder in finders.items()})


def _chosen(blocks: Iterable[Floats], finders: dict[int, SilenceFinder]) -> Iterator[Floats]:
    columns = [number - 1 for number in finders]
    for block in blocks:
        for column, finder in zip(columns, finders.values(), strict=True):
            finder.add(block[:, column])
        yield block if len(columns) == block.shape[1] else np.take(block, columns, axis=1)


def _gathered(pieces: Iterable[Floats]) -> Iterator[Floats]:
    """Fewer and larger pieces: audio at a high rate shrinks to very small ones."""
    waiting: list[Floats] = []
    values = 0
    for piece in pieces:
        waiting.append(piece)
        values += piece.size
        if values >= _PIECE_VALUES:
            yield np.concatenate(waiting)
            waiting, values = [], 0
    if values:
        yield np.concatenate(waiting)


@contextmanager
def _read_ahead(items: Iterator[_Piece | _End]) -> Iterator[Iterator[_Piece | _End]]:
    """Draw from an iterator on a thread, which starts at once and ends with the block."""
    ready: queue.Queue[_Piece | _End | None] = queue.Queue(_PIECES_AHEAD)
    is_stopped = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
                if is_stopped.is_set():
                    return
        finally:
            if not is_stopped.is_set():
                ready.put(None)

    def consume() -> Iterator[_Piece | _End]:
        while (item := ready.get()) is not None:
            yield item
        producer.result()

    with ThreadPoolExecutor(1, "scan-read") as thread:
        producer = thread.submit(produce)
        try:
            yield consume()
        finally:
            is_stopped.set()
            while not ready.empty():  # Frees a producer that waits for room.
                ready.get()
