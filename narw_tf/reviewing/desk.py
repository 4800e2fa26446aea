"""A review that is open: one writer at a time, and files that stay current."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

from narw_tf.errors import InputError
from narw_tf.outputs import CONFIG_FILE
from narw_tf.reviewing.findings import DETECTIONS_FILE, EFFORT_FILE
from narw_tf.reviewing.review import Change, Review
from narw_tf.reviewing.store import Store

_log = logging.getLogger(__name__)


class Desk:
    """Holds the `review`, and replaces it when `detect` has written the folder anew.

    Attributes:
        problem: Why the tables or the detections are out of date, if they are.
        missing: The recordings that were not found when they were last looked for.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        self._folder, self._store = folder, store
        self._lock = threading.Lock()
        self._stamps = self._folder_stamps()
        self.review = Review(folder, store)
        self.review.write_tables()
        self.problem: str | None = None
        self.missing = self.review.locations.missing()

    def judge(self, changes: Sequence[Change]) -> list[str | None]:
        """When this returns, the verdicts are in the store, and in the tables if they can be."""
        with self._lock:
            replaced = self.review.judge(changes)
            self._bring_up_to_date()
        return replaced

    def point_to(self, folder: Path) -> int:
        with self._lock:
            found = self.review.locations.point_to(folder)
        self.look_for_recordings()
        return found

    def look_for_recordings(self) -> None:
        self.missing = self.review.locations.missing()

    def refresh(self) -> None:
        """Take up new detections, and write again what could not be written."""
        with self._lock:
            if self.problem or self._folder_stamps() != self._stamps:
                self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        problem = None
        try:
            if (stamps := self._folder_stamps()) != self._stamps:
                self.review, self._stamps = Review(self._folder, self._store), stamps
                self.look_for_recordings()
        except InputError as error:
            problem = f"The earlier detections are still shown: {error}."
        try:
            self.review.write_tables()
        except InputError as error:
            problem = f"The tables are out of date: {error}."
        if problem and problem != self.problem:
            _log.warning(f"Warning: {problem}")
        self.problem = problem

    def _folder_stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(self._folder / name) for name in (CONFIG_FILE, DETECTIONS_FILE, EFFORT_FILE)]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
