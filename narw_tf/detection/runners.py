"""Where the scoring happens. `cluster.py` has the same two methods for Dask."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from narw_tf.detection.recordings import Recording
from narw_tf.detection.scores import Floats, ScannedFile, Scorer, Scores
from narw_tf.detection.streaming import scan_files

Pair = tuple[Recording, Recording]
OnProgress = Callable[[Path, float], object]


class Runner(Protocol):
    """Does the work of a scan, and yields the results in any order."""

    def scan(
        self, recordings: Sequence[Recording], on_progress: OnProgress
    ) -> Generator[tuple[Recording, ScannedFile], None, None]:
        """`on_progress` may be told further shares of a file that have been read."""

    def score_joins(self, joins: Iterable[tuple[Pair, Floats]]) -> Iterator[tuple[Pair, Scores]]:
        """From the audio across each join to its scores."""


class LocalRunner:
    """Works in this process, and makes the scorer only when there is something to score."""

    def __init__(self, make_scorer: Callable[[], Scorer], channels: Sequence[int] | None) -> None:
        self._scorer, self._channels = cache(make_scorer), channels

    def scan(
        self, recordings: Sequence[Recording], on_progress: OnProgress
    ) -> Generator[tuple[Recording, ScannedFile], None, None]:
        paths = [recording.path for recording in recordings]
        results = scan_files(paths, self._scorer(), self._channels, on_progress)
        try:
            yield from zip(recordings, results, strict=True)
        finally:
            results.close()

    def score_joins(self, joins: Iterable[tuple[Pair, Floats]]) -> Iterator[tuple[Pair, Scores]]:
        return ((pair, self._scorer().score_channels(audio)) for pair, audio in joins)
