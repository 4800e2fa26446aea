"""Streaming files through scorers in overlapping blocks. Each file is decoded once for all."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from narw_tf.audio.decoder import AudioInfo, Decoder
from narw_tf.audio.resampling import at_rates
from narw_tf.errors import InputError
from narw_tf.recordings.effort import GapFinder
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.storage import REMOTE_READERS, FetchError, is_remote
from narw_tf.scan.noise import NoiseMeter
from narw_tf.scan.scores import (
    NOT_FETCHED,
    UNREADABLE,
    Coverage,
    Floats,
    ScannedFile,
    Scorer,
    Scores,
)

BLOCK_WINDOWS = 1024

_BLOCK_CONTEXTS = 64  # The context on both sides then adds 3% to the work.
_MAX_READERS = 4  # More would only make a disk seek.


def scan_files(
    work: Mapping[Path, Sequence[Scorer]],
    channels: Sequence[int] | None = None,
    on_progress: Callable[[Path, float], object] = lambda path, share: None,
) -> Generator[tuple[Path, list[ScannedFile]], None, None]:
    """Yield each file with a result for each of its scorers, in order. A bad file's says so.

    A few files are read at once, each on a thread that hands its blocks to the scoring threads.

    Args:
        channels: Numbers from 1, or None for all. A file need not have them.
        on_progress: Told each further share of a file that has been read, from any thread.
    """
    threads = min(scorer.threads for scorers in work.values() for scorer in scorers)
    readers = REMOTE_READERS if any(map(is_remote, work)) else min(threads, _MAX_READERS)
    is_stopped = threading.Event()
    with (
        ThreadPoolExecutor(threads, "scan-score") as scoring,
        ThreadPoolExecutor(readers, "scan-read") as reading,
    ):

        def scan(path: Path) -> tuple[Path, list[ScannedFile]]:
            def advance(share: float) -> None:
                if is_stopped.is_set():
                    raise CancelledError
                on_progress(path, share)

            try:
                with open_audio(path, whole=True) as decoder:
                    return path, _scan_file(decoder, channels, work[path], scoring, advance)
            except InputError as error:
                why = str(error), NOT_FETCHED if isinstance(error, FetchError) else UNREADABLE
                return path, [ScannedFile.unreadable(each.grid, *why) for each in work[path]]

        running: deque[Future[tuple[Path, list[ScannedFile]]]] = deque()
        try:
            for path in work:
                running.append(reading.submit(scan, path))
                if len(running) > 2 * readers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            is_stopped.set()
            reading.shutdown(cancel_futures=True)


def _scan_file(
    decoder: Decoder,
    channels: Sequence[int] | None,
    scorers: Sequence[Scorer],
    pool: Executor,
    advance: Callable[[float], None],
) -> list[ScannedFile]:
    info, present = decoder.info, range(1, decoder.info.channels + 1)
    finders = {n: GapFinder(info.rate_hz) for n in channels or present if n in present}
    cutters = [_Blocks(scorer, info, len(finders), pool) for scorer in scorers]
    listening = [each for each in cutters if info.rate_hz >= each.grid.min_rate_hz]

    def chosen() -> Iterator[Floats]:
        columns = [number - 1 for number in finders]
        for block in decoder.blocks():
            advance(len(block) / info.frames)
            for column, finder in zip(columns, finders.values(), strict=True):
                finder.add(block[:, column])
            yield block if len(columns) == block.shape[1] else np.take(block, columns, axis=1)

    if finders and listening:
        for pieces in at_rates(chosen(), info, {each.grid.rate_hz for each in listening}):
            for each in listening:
                each.meter.add(pieces[info.rate_hz], pieces[each.grid.rate_hz])
                each.add(pieces[each.grid.rate_hz])
    invalid = {n: {s for column, s in decoder.invalid if column == n - 1} for n in finders}
    gaps_s = {n: finder.spans_s(invalid[n]) for n, finder in finders.items()}
    invalid_s = {n: len(seconds) for n, seconds in invalid.items() if seconds}
    return [each.finish(Coverage(each.grid, info, gaps_s, invalid_s=invalid_s)) for each in cutters]


class _Blocks:
    """Cuts one file's audio into blocks of windows, with context on both sides, and scores them."""

    def __init__(self, scorer: Scorer, info: AudioInfo, channels: int, pool: Executor) -> None:
        self.grid, self._scorer, self._pool = scorer.grid, scorer, pool
        self.meter = NoiseMeter(self.grid, info)
        context = self.grid.context_windows
        windows = BLOCK_WINDOWS * (_BLOCK_CONTEXTS * context // 1024 + 1) * 8 // max(channels, 8)
        # A whole number of contexts, so that every block begins in step with the scorer's medians.
        self._windows = max(windows // (context or 1), 1) * (context or 1)
        self._waiting: list[Floats] = []
        self._waiting_samples = 0
        self._lead = 0  # The windows at the start of `_waiting` that have been scored already.
        self._running: deque[Future[Scores]] = deque()
        self._scores: list[Scores] = []
        self._head: Floats = np.empty((0, channels), np.float32)
        self._tail = self._head  # The step before `_waiting`, for the file's last edge.

    def add(self, samples: Floats) -> None:
        self._waiting.append(samples)
        self._waiting_samples += len(samples)
        context = self.grid.context_windows
        while self._waiting_samples >= (
            needed := self.grid.samples(self._lead + self._windows + context)
        ):
            audio = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
            self._start(audio[:needed], self._windows)
            done = (self._lead + self._windows - context) * self.grid.step_samples
            self._tail, self._lead = audio[:done][-self.grid.step_samples :], context
            self._waiting, self._waiting_samples = [audio[done:]], len(audio) - done

    def finish(self, coverage: Coverage) -> ScannedFile:
        if not coverage.has_scores:
            return ScannedFile(coverage)
        rest = np.concatenate(self._waiting)
        if (windows := self.grid.windows(len(rest)) - self._lead) > 0:
            self._start(rest, windows)
        scores = np.concatenate([*self._scores, *(each.result() for each in self._running)], axis=1)
        tail = np.concatenate([self._tail, rest])
        edges = np.stack([self._head, tail[-len(self._head) :]])
        noise = self.meter.finish(list(coverage.gaps_s.values()))
        return ScannedFile(coverage, scores, edges, noise)

    def _start(self, block: Floats, windows: int) -> None:
        if not len(self._head):
            self._head = block[: self.grid.samples(self.grid.context_windows + 1)].copy()
        own = slice(self._lead, self._lead + windows)
        self._running.append(self._pool.submit(lambda: self._scorer.score_channels(block)[:, own]))
        if len(self._running) > self._scorer.threads + 1:
            self._scores.append(self._running.popleft().result())
