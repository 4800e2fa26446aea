"""Running a scan on Dask. Workers read and score; only the client writes."""

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from narw_tf.detection.model import ScanModel
from narw_tf.detection.recordings import Recording
from narw_tf.detection.runners import OnProgress, Pair
from narw_tf.detection.scores import Floats, ScannedFile, Scorer, Scores
from narw_tf.detection.streaming import scan_files
from narw_tf.errors import InputError

log = logging.getLogger(__name__)

Key = TypeVar("Key")

_CONNECT_TIMEOUT_S = 10
_TASKS_PER_THREAD = 3  # Enough to keep workers busy, without a task in memory for every file.
_MIN_TASKS = 32

_loading = threading.Lock()


def require_dask() -> None:
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise InputError(
            "--scheduler needs Dask, which is not installed; run: pip install 'narw_tf[dask]'"
        ) from None


class DaskRunner:
    """One task for each file and each join. Dask repeats the tasks of a worker that dies."""

    def __init__(self, address: str, model: ScanModel, channels: Sequence[int] | None) -> None:
        require_dask()
        self._address, self._model, self._channels = address, model, channels

    def scan(
        self, recordings: Sequence[Recording], on_progress: OnProgress
    ) -> Generator[tuple[Recording, ScannedFile], None, None]:
        tasks = ((each, (each.path, each.size_bytes, self._channels)) for each in recordings)
        yield from self._map(_scan_file, tasks, lambda recording: recording.path)

    def score_joins(self, joins: Iterable[tuple[Pair, Floats]]) -> Iterator[tuple[Pair, Scores]]:
        tasks = ((pair, (audio,)) for pair, audio in joins)
        return self._map(_score_join, tasks, lambda pair: pair[0].path)

    def _map(
        self,
        function: Callable[..., Any],
        tasks: Iterator[tuple[Key, tuple[Any, ...]]],
        path_of: Callable[[Key], Path],
    ) -> Iterator[tuple[Key, Any]]:
        import distributed

        with self._client() as client:
            keys: dict[Any, Key] = {}
            finished = distributed.as_completed(loop=client.loop)
            while True:
                room = max(_TASKS_PER_THREAD * sum(client.nthreads().values()), _MIN_TASKS)
                for key, arguments in islice(tasks, max(room - len(keys), 0)):
                    future = client.submit(function, self._model, *arguments, pure=False)
                    keys[future] = key
                    finished.add(future)
                if not keys:
                    return
                for future in finished.next_batch():
                    key = keys.pop(future)
                    try:
                        yield key, future.result()
                    except distributed.KilledWorker:
                        raise InputError(
                            f"several workers died while scanning {path_of(key)}; give each 2 GB "
                            "of memory or more, and repeat the command to go on"
                        ) from None

    @contextmanager
    def _client(self) -> Iterator[Any]:
        import distributed

        remedy = "check the address, such as tcp://host:8786, and repeat the command"
        try:
            client = distributed.Client(
                self._address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at --scheduler={self._address} ({error}); {remedy}"
            ) from None
        with _without_tracebacks(), client:
            if not client.nthreads():
                log.info("Waiting for a worker to join %s.", self._address)
            try:
                yield client
            except (OSError, distributed.CancelledError):
                raise InputError(f"the scheduler at {self._address} was lost; {remedy}") from None


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Dask logs pages of them about a lost scheduler, for which we have one line."""

    def is_plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_plain)
    try:
        yield
    finally:
        logger.removeFilter(is_plain)


def _scan_file(
    model: ScanModel, path: Path, size_bytes: int, channels: Sequence[int] | None
) -> ScannedFile:
    if size_bytes and not path.exists():
        raise InputError(
            f"a worker cannot see {path}; mount the recordings at the same path on all"
        )
    (scanned,) = scan_files([path], _scorer(model), channels)
    return scanned


def _score_join(model: ScanModel, audio: Floats) -> Scores:
    return _scorer(model).score_channels(audio)


def _scorer(model: ScanModel) -> Scorer:
    with _loading:  # A worker's threads share one model.
        return _loaded(model)


@lru_cache(1)
def _loaded(model: ScanModel) -> Scorer:
    """Dask runs a task on each core, so each keeps to one."""
    threadpool_limits(1, "blas")
    return replace(model.scorer(), threads=1)
