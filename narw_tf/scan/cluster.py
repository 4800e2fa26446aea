"""Running a scan on Dask. Workers read and score, a file for each task; only the client writes."""

import logging
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata
from narw_tf.recordings.storage import exists
from narw_tf.scan import scorer
from narw_tf.scan.scanning import RemoteScan
from narw_tf.scan.scores import Grid, ScannedFile, Scorer
from narw_tf.scan.streaming import scan_files

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 10
_TASKS_PER_THREAD = 3  # Enough to keep workers busy, without a task in memory for every file.
_MIN_TASKS = 32

_loading = threading.Lock()


def dask_scan(
    address: str, models: Sequence[ModelMetadata], channels: Sequence[int] | None
) -> RemoteScan:
    """Return a function that has the scheduler at `address` scan files."""
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise InputError(
            "--scheduler needs Dask, which is not installed; run: pip install 'narw_tf[dask]'"
        ) from None
    return partial(_scan, address, models, channels)


def _scan(
    address: str,
    models: Sequence[ModelMetadata],
    channels: Sequence[int] | None,
    work: Mapping[Path, Sequence[int]],
) -> Generator[tuple[Path, list[ScannedFile]], None, None]:
    import distributed

    with _client(address) as client:

        def submit(path: Path) -> Any:
            own = [models[number] for number in work[path]]
            return client.submit(_scan_file, own, path, exists(path), channels, pure=False)

        running: dict[Any, Path] = {}
        waiting, suspects = iter(work), []
        finished = distributed.as_completed(loop=client.loop)
        while True:
            room = max(_TASKS_PER_THREAD * sum(client.nthreads().values()), _MIN_TASKS)
            for path in islice(waiting, max(room - len(running), 0)):
                running[future := submit(path)] = path
                finished.add(future)
            if not running:
                break
            for future in finished.next_batch():
                path = running.pop(future)
                try:
                    yield path, future.result()
                except distributed.KilledWorker:
                    suspects.append(path)
        # Dask blames every task that a dying worker held, so each gets a chance on its own.
        for path in suspects:
            try:
                yield path, submit(path).result()
            except distributed.KilledWorker:
                error = f"workers died while scanning {path}; give each more memory, and repeat"
                yield path, [ScannedFile.unreadable(Grid.of(models[n]), error) for n in work[path]]


@contextmanager
def _client(address: str) -> Iterator[Any]:
    import distributed

    def is_plain(record: logging.LogRecord) -> bool:
        """Dask logs pages of tracebacks about a lost scheduler, for which we have one line."""
        return not record.exc_info

    remedy = "check the address, such as tcp://host:8786, and repeat the command"
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at --scheduler={address} ({error}); {remedy}"
        ) from None
    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_plain)
    try:
        with client:
            if not client.nthreads():
                log.info("Waiting for a worker to join %s.", address)
            yield client
    except (OSError, distributed.CancelledError):
        raise InputError(f"the scheduler at {address} was lost; {remedy}") from None
    finally:
        logger.removeFilter(is_plain)


def _scan_file(
    models: Sequence[ModelMetadata],
    path: Path,
    client_sees_it: bool,
    channels: Sequence[int] | None,
) -> list[ScannedFile]:
    if client_sees_it and not exists(path):
        raise InputError(
            f"a worker cannot see {path}; mount the recordings at the same path on all"
        )
    with _loading:  # A worker's threads share the models.
        scorers = [_loaded(model) for model in models]
    ((_, scanned),) = scan_files({path: scorers}, channels)
    return scanned


@lru_cache(16)
def _loaded(model: ModelMetadata) -> Scorer:
    """Dask runs a task on each core, so each keeps to one."""
    threadpool_limits(1, "blas")
    return replace(scorer.make_scorer(model), threads=1)
