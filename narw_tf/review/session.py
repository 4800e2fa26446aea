"""An open review, kept current while verdicts come in and `detect` runs again."""

import logging
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path

from narw_tf.annotations.formats.reviewed import CONFIRMED
from narw_tf.errors import InputError
from narw_tf.outputs import CONFIG_FILE, METRICS_FILE
from narw_tf.review.learning import Ranker
from narw_tf.review.review import Change, Review
from narw_tf.review.store import Store, Verdict
from narw_tf.review.verdicts import call_id
from narw_tf.scan.conditions import CONDITIONS_FILE
from narw_tf.scan.results import DETECTIONS_FILE, EFFORT_FILE

_SCAN_FILES = (CONFIG_FILE, DETECTIONS_FILE, EFFORT_FILE, CONDITIONS_FILE, METRICS_FILE)

_log = logging.getLogger(__name__)


class LiveReview:
    """Keeps a `review` and its tables current. Any thread may use it.

    Attributes:
        problem: Why the tables or the detections are out of date, if they are.
        missing: The recordings that were not found when they were last looked for.
        run, revision: Which start of the server this is, and how many changes it has seen. A tab
            tells by them which of two answers is the later.
    """

    def __init__(self, folder: Path, store: Store, reviewer: str = "") -> None:
        self._folder, self._store, self._reviewer = folder, store, reviewer
        self._lock = threading.Lock()
        self._versions = self._file_versions()
        self.review = Review(folder, store, reviewer)
        self.review.write_tables()
        self.problem: str | None = None
        self.missing = self.review.locations.missing()
        self.ranker = Ranker()
        self.run, self.revision = secrets.token_hex(4), 0

    def judge(self, changes: Sequence[Change]) -> list[Verdict | None]:
        """Store verdicts, and write the tables if that is possible. See `Review.judge`."""
        with self._lock:
            replaced = self.review.judge(changes)
            self._bring_up_to_date()
        return replaced

    def add(self, call: Verdict, stamp_us: int | None) -> tuple[str, Verdict | None]:
        """Confirm a call that the reviewer has drawn. Returns its id, and what that replaced."""
        change = Change(call_id(call.key), CONFIRMED, stamp_us=stamp_us)
        with self._lock:
            new = call._replace(reviewer=self._reviewer, is_added=True)
            (replaced,) = self.review.judge([change], self.review.own_verdict(change.id) or new)
            self._bring_up_to_date()
        return change.id, replaced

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
            if self.problem or self._file_versions() != self._versions:
                self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        problem, versions = None, self._file_versions()
        try:
            if self.review.is_outdated:
                self.review = Review(self._folder, self._store, self._reviewer, self.review.scan)
            if versions != self._versions:
                self.review = Review(self._folder, self._store, self._reviewer)
                self._versions = versions
                self.look_for_recordings()
        except InputError as error:
            if versions == self._file_versions():  # Otherwise `detect` is just writing them.
                problem = f"The earlier detections are still shown: {error}."
        self.revision += 1
        try:
            self.review.write_tables()
        except InputError as error:
            problem = f"The tables are out of date: {error}."
        if problem and problem != self.problem:
            _log.warning(f"Warning: {problem}")
        self.problem = problem

    def _file_versions(self) -> list[tuple[int, int] | None]:
        return [_version(self._folder / name) for name in _SCAN_FILES]


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
