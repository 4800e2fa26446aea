"""What goes on beside the loop of a watch: chores on other threads, and signals."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

SHARE = 0.05  # Of the time, for each chore.


@dataclass
class Chore:
    """Work that grows with the archive, with pauses that hold it to a `SHARE` of the time."""

    pool: Executor
    min_pause_s: float
    due: float = 0
    future: Future[Any] | None = None

    def is_due(self) -> bool:
        return not self.future and time.monotonic() >= self.due

    def start(self, work: Callable[[], Any]) -> None:
        def timed() -> Any:
            began = time.monotonic()
            try:
                return work()
            finally:
                self.rest(time.monotonic() - began)

        self.future = self.pool.submit(timed)

    def rest(self, worked_s: float) -> None:
        self.due = time.monotonic() + max(worked_s / SHARE, self.min_pause_s)

    def take(self) -> Future[Any] | None:
        """Return the work once, when it has ended."""
        if not (future := self.future) or not future.done():
            return None
        self.future = None
        return future


class Signals:
    """Turns Ctrl+C and SIGTERM into a request to stop. A second one ends the process at once."""

    def __init__(self) -> None:
        self.have_come, self._may_raise = False, False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let the request raise KeyboardInterrupt, in work that is long and safe to break off."""
        self._may_raise = True
        try:
            if self.have_come:
                raise KeyboardInterrupt
            yield
        finally:
            self._may_raise = False

    def _note(self, number: int, frame: object) -> None:
        self.have_come = True
        for each in self._earlier:
            signal.signal(each, signal.SIG_DFL)
        if self._may_raise:
            raise KeyboardInterrupt
