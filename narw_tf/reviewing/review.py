"""A scanned folder's detections with their verdicts, and the tables that follow from them."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from narw_tf.detection.results import DETECTIONS_FILE, EFFORT_FILE, KEY, read_results
from narw_tf.errors import InputError
from narw_tf.outputs import CONFIG_FILE
from narw_tf.presence import daily
from narw_tf.presence.days import Calendar
from narw_tf.reviewing import verdicts
from narw_tf.reviewing.config import DEFAULT_MIN_CALLS
from narw_tf.reviewing.locations import Locations, noted_path, refuse_namesakes
from narw_tf.reviewing.paging import Pager
from narw_tf.reviewing.store import STATES, Store

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Change:
    """A verdict on a detection. With `only_if`, it applies only if that is the present verdict."""

    id: str
    verdict: str
    only_if: str | None = None


class Review:
    """One scan and its verdicts. Any thread may read it, and one at a time may change it.

    Attributes:
        rows: The detections, with the columns of `match_verdicts` and `Calendar.place`, and
            whether each `is_of_interest`, and so counts towards presence.
        states: Their verdicts, as positions in `STATES`.
        presence: The result of each of the `days`.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        self.folder, self._store = folder, store
        self.scan = scan = read_results(folder, store.setting("time_pattern"))
        verdicts.restore_verdicts(folder, store)
        store.follow_names({str(each.path): name for name, each in scan.recordings.items()})
        refuse_namesakes(judged := store.verdicts(), scan.recordings)
        rows = verdicts.match_verdicts(scan.detections, judged, scan.recordings)
        shown = {name: scan.recordings[name] for name in rows["filename"].unique()}
        # A folder of backups is no recorder. A copy that has verdicts keeps them in its day.
        counted = [r for n, r in scan.recordings.items() if n in shown or n not in scan.copies]
        timezone = store.setting("timezone", scan.config.get("timezone"))
        self.calendar = Calendar(counted, scan.effort_s, timezone)
        self.days, rows = self.calendar.place(rows)
        self.states = rows.pop("verdict").map(STATES.index).to_numpy(np.int8, copy=True)
        self.labels: list[str] = sorted(rows["label"].unique())
        detected = scan.detections["label"].unique()
        of_interest = daily.labels_of_interest(scan.labels, detected, self.labels)
        self.rows = rows.assign(is_of_interest=rows["label"].isin(of_interest))
        self.row_numbers = {key: number for number, key in enumerate(rows["id"].tolist())}
        self.pager = Pager(self.rows)
        self.locations = Locations(shown, scan.durations_s, store)
        self.min_calls: int = store.setting("min_calls", DEFAULT_MIN_CALLS)
        self.warnings = [*(self.calendar.warnings if scan.shows_absence else []), *scan.warnings]
        if len(others := judged["filename"][~judged["filename"].isin(scan.recordings)]):
            self.warnings.append(
                f"{len(others):,} verdict(s) are about recordings that were not scanned this time, "
                f"such as {others.iloc[0]}. They stay in reviewed.csv, and count in no day."
            )
        self._count_days()

    def calls(self) -> pd.DataFrame:
        """The `rows`, each with its present `verdict`."""
        return self.rows.assign(verdict=pd.Categorical.from_codes(self.states, STATES))

    def judge(self, changes: Sequence[Change]) -> list[str | None]:
        """Store verdicts. Returns what each replaced, or None where it was not applied."""
        states = self.states.copy()
        replaced: list[str | None] = []
        numbers, given = [], []
        for change in changes:
            number = self.row_numbers.get(change.id)
            if number is None or change.only_if not in (None, STATES[states[number]]):
                replaced.append(None)
                continue
            replaced.append(STATES[states[number]])
            states[number] = STATES.index(change.verdict)
            numbers.append(number)
            given.append(change.verdict)
        changed = self.rows.iloc[numbers][[*KEY, "score"]].itertuples(index=False, name=None)
        self._store.record(
            (*key, verdict, score, noted_path(self.scan.recordings[key[0]]))
            for (*key, score), verdict in zip(changed, given, strict=True)
        )
        self.states = states
        self._count_days()
        return replaced

    def write_tables(self) -> None:
        """Bring `reviewed.csv` and `presence.csv` up to date."""
        verdicts.write_reviewed(self.folder, self._store)
        path = self.folder / daily.PRESENCE_FILE
        if self.scan.shows_absence:
            rows = daily.presence_rows(self.presence, self.scan.labels[0])
            verdicts.replace_table(path, self._store, daily.HEADER, rows)
        else:  # The table of an earlier `detect` in this folder would pass for a current one.
            verdicts.remove_table(path, self._store)

    def verdict_counts(self) -> dict[str, int]:
        counts = np.bincount(self.states, minlength=len(STATES)).tolist()
        return dict(zip(STATES, counts, strict=True))

    def _count_days(self) -> None:
        calls = self.calls()[self.rows["is_of_interest"]]
        self.presence = daily.daily_presence(self.days, calls, self.min_calls)


class LiveReview:
    """Keeps a `review` and its tables current while verdicts come in and `detect` runs again.

    Attributes:
        problem: Why the tables or the detections are out of date, if they are.
        missing: The recordings that were not found when they were last looked for.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        self._folder, self._store = folder, store
        self._lock = threading.Lock()
        self._versions = self._file_versions()
        self.review = Review(folder, store)
        self.review.write_tables()
        self.problem: str | None = None
        self.missing = self.review.locations.missing()

    def judge(self, changes: Sequence[Change]) -> list[str | None]:
        """Store verdicts, and write the tables if that is possible. See `Review.judge`."""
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
            if self.problem or self._file_versions() != self._versions:
                self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        problem = None
        try:
            if (versions := self._file_versions()) != self._versions:
                self.review, self._versions = Review(self._folder, self._store), versions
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

    def _file_versions(self) -> list[tuple[int, int] | None]:
        return [
            _version(self._folder / name) for name in (CONFIG_FILE, DETECTIONS_FILE, EFFORT_FILE)
        ]


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
