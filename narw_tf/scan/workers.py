"""Where a scan's tasks are done: on this machine's threads, or on the workers of Dask."""

import logging
import queue
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from narw_tf.errors import InputError
from narw_tf.models.metadata import read_metadata
from narw_tf.recordings import storage
from narw_tf.recordings.runs import UnreadablePartError
from narw_tf.scan import scorer
from narw_tf.scan.scorer import Scorer
from narw_tf.scan.scoring import Scored, Task, do_task

log = logging.getLogger(__name__)

Outcome = Scored | UnreadablePartError
Outcomes = Generator[Outcome, None, None]
# Told of further seconds that a task has read. Returns whether the task is still wanted.
Advance = Callable[[Task, float], bool]

_MAX_READERS = 4  # More would only make a disk seek.
_CONNECT_TIMEOUT_S = 10
_TASKS_PER_THREAD = 3  # Enough to keep workers busy, without a task in memory for every file.
_MIN_TASKS = 32

_loading = threading.Lock()


class Workers(Protocol):
    """Does tasks with the models, whose files it is given by id."""

    def readers(self, is_remote: bool) -> int:
        """Return how many tasks are worth doing at once."""

    def do(self, tasks: Sequence[Task], advance: Advance) -> Outcomes:
        """Yield the results in any order. A task ends at a file that fails."""


class Threads:
    """A few threads read, and hand their blocks to one thread for each core."""

    def __init__(self, model_files: Mapping[int, Path]) -> None:
        self._model_files = model_files
        self.scorers: dict[int, Scorer] = {}

    def load(self, model: int) -> Scorer:
        if model not in self.scorers:
            self.scorers[model] = scorer.make_scorer(read_metadata(self._model_files[model]))
        return self.scorers[model]

    def readers(self, is_remote: bool) -> int:
        return storage.REMOTE_READERS if is_remote else min(scorer.usable_cores(), _MAX_READERS)

    def do(self, tasks: Sequence[Task], advance: Advance) -> Outcomes:
        scorers = {order.model: self.load(order.model) for task in tasks for order in task.orders}
        sources = (part.source for task in tasks for part in task.run.parts)
        readers = self.readers(any(isinstance(s, storage.Url) for s in sources))
        outcomes: queue.SimpleQueue[Scored | BaseException | None] = queue.SimpleQueue()
        is_stopped = threading.Event()

        def work(task: Task) -> None:
            def go_on(seconds: float) -> None:
                if is_stopped.is_set() or not advance(task, seconds):
                    raise CancelledError

            try:
                go_on(0)
                for scored in do_task(task, scorers, scoring, go_on):
                    outcomes.put(scored)
            except CancelledError:
                pass
            except BaseException as error:
                outcomes.put(error)
            outcomes.put(None)

        waiting = iter(tasks)
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(min(s.threads for s in scorers.values()), "scan-score") as scoring,
            ThreadPoolExecutor(readers, "scan-read") as reading,
        ):
            try:
                running = 0
                for task in islice(waiting, readers + 1):
                    reading.submit(work, task)
                    running += 1
                while running:
                    outcome = outcomes.get()
                    if outcome is None:
                        following = next(waiting, None)
                        if following:
                            reading.submit(work, following)
                        else:
                            running -= 1
                    elif isinstance(outcome, Outcome):
                        yield outcome
                    else:
                        raise outcome
            finally:
                is_stopped.set()


class Dask:
    """The workers of a scheduler read and score. Only this process writes."""

    def __init__(self, address: str, model_files: Mapping[int, Path]) -> None:
        self._address, self._model_files = address, model_files

    @classmethod
    def require(cls, address: str) -> None:
        """Raise InputError unless Dask is installed, and a scheduler answers."""
        try:
            import distributed  # noqa: F401
        except ImportError:
            raise InputError(
                "--scheduler needs Dask, which is not installed; run: pip install 'narw_tf[dask]'"
            ) from None
        with cls(address, {})._client():
            pass

    def readers(self, is_remote: bool) -> int:
        with self._client() as client:
            return max(sum(client.nthreads().values()), _MIN_TASKS // _TASKS_PER_THREAD)

    def do(self, tasks: Sequence[Task], advance: Advance) -> Outcomes:
        import distributed

        with self._client() as client:
            if not client.nthreads():
                log.info("Waiting for a worker to join %s.", self._address)
            used = {order.model for task in tasks for order in task.orders}
            models = {n: client.submit(bytes, self._model_files[n].read_bytes()) for n in used}

            def submit(task: Task) -> Any:
                return client.submit(_do_on_worker, task, models, pure=False)

            running: dict[Any, Task] = {}
            waiting, suspects = (task for task in tasks if advance(task, 0)), []
            finished = distributed.as_completed(loop=client.loop)
            while True:
                room = max(_TASKS_PER_THREAD * sum(client.nthreads().values()), _MIN_TASKS)
                for task in islice(waiting, max(room - len(running), 0)):
                    future = submit(task)
                    running[future] = task
                    finished.add(future)
                if not running:
                    break
                for future in finished.next_batch():
                    task = running.pop(future)
                    try:
                        yield from future.result()
                    except distributed.KilledWorker:
                        suspects.append(task)
                    advance(task, len(task.frames()) / task.run.info.rate_hz)
            # Dask blames every task that a dying worker held, so each file gets a chance alone.
            for task in (single for suspect in suspects for single in suspect.by_file()):
                try:
                    yield from submit(task).result()
                except distributed.KilledWorker:
                    error = InputError("workers died on it; give each more memory, and repeat")
                    yield UnreadablePartError(task.orders[0].targets[0].key, error)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        import distributed

        def is_plain(record: logging.LogRecord) -> bool:
            """Dask logs pages of tracebacks about a lost scheduler, for which we have one line."""
            return not record.exc_info

        address = self._address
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
                yield client
        except (OSError, distributed.CancelledError):
            raise InputError(f"the scheduler at {address} was lost; {remedy}") from None
        finally:
            logger.removeFilter(is_plain)


def _do_on_worker(task: Task, models: Mapping[int, bytes]) -> list[Outcome]:
    for part in task.run.parts:
        if isinstance(part.source, Path) and not storage.exists(part.source):
            raise InputError(
                f"a worker cannot see {part.source}; mount the recordings at the same path on all"
            )
    with _loading:  # A worker's threads share the models.
        scorers = {order.model: _loaded(models[order.model]) for order in task.orders}
    outcomes: list[Outcome] = []
    with ThreadPoolExecutor(1) as pool:
        try:
            outcomes.extend(do_task(task, scorers, pool))
        except UnreadablePartError as error:
            outcomes.append(error)
    return outcomes


@lru_cache(16)
def _loaded(model: bytes) -> Scorer:
    """Dask runs a task on each core, so each keeps to one."""
    threadpool_limits(1, "blas")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(model)
        return scorer.make_scorer(read_metadata(path))
