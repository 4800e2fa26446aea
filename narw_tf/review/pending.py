"""Stand-ins for what the rebuilt scan, presence and search are about to provide."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from narw_tf.errors import InputError
from narw_tf.presence.daily import Presence
from narw_tf.presence.days import Calendar
from narw_tf.presence.rule import Rule
from narw_tf.recordings import kept, storage
from narw_tf.scan import results, review_log
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.verdicts import read_verdicts


def revision(folder: Path) -> object:
    names = ("config.json", "detections.csv", "effort.csv", "conditions.csv", "metrics.json")
    moved = review_log.read_settings(folder).get("moved_recordings")
    return [storage.stat(folder / name) for name in names], moved


def read_results(folder: Path, time_pattern: str | None) -> results.ScanResults:
    scan = results.read_results(folder, time_pattern)
    moved = review_log.read_settings(folder).get("moved_recordings", {})
    for name, recording in scan.recordings.items():
        path = storage.as_path(moved.get(str(recording.path), recording.path))
        clips = kept.audio_path(folder, path)
        sound = "" if recording.sound == name else recording.sound
        scan.recordings[name] = replace(
            recording, sound=sound, kept_clips=None if clips == recording.path else clips
        )
    return scan


def relocate(folder: Path, root: Path) -> int:
    by_name = {path.name: path for path in storage.find_audio(root).values()}
    paths = [recording.path for recording in results.read_results(folder).recordings.values()]
    moved = {str(path): str(by_name[path.name]) for path in paths if path.name in by_name}
    if not moved:
        raise InputError(f"{root} holds none of the recordings")
    review_log.append(folder, moved_recordings=moved)
    return len(moved)


def calendar_of(scan: results.ScanResults, timezone: str | None) -> Calendar:
    if hasattr(Calendar, "of"):
        return Calendar.of(scan, timezone)
    counted = [each for name, each in scan.recordings.items() if name not in scan.copies]
    return Calendar(counted, scan.effort_s, timezone or scan.config.get("timezone"))


def with_reserve(folder: Path, scan: results.ScanResults) -> results.ScanResults:
    return scan


def shown_examples(folder: Path, scan: results.ScanResults) -> list[Any]:
    return []


def search_like(*_: Any) -> Any:
    raise InputError("this is not available yet")


remember = write_tables = search_like


class ReadReview:
    """What `adapt`, `report` and the ranker still ask of a review."""

    def __init__(self, folder: Path, scan: Any, rows: Any) -> None:
        self.folder, self.scan, self.rows, self.locations = folder, scan, rows, ScanAudio(scan)

    def among(self, verdict: str) -> Any:
        return np.asarray(self.rows["verdict"] == verdict)


def read_review(folder: Path) -> Any:
    settings = review_log.read_settings(folder)
    scan = read_results(folder, settings.get("time_pattern"))
    verdicts = read_verdicts(folder, scan)
    review: Any = ReadReview(folder, scan, verdicts.calls)
    review.calendar = calendar_of(scan, settings.get("timezone"))
    review.days, calls = review.calendar.place(verdicts.counted())
    rule = Rule(**{f.name: settings.get(f.name, f.default) for f in fields(Rule)})
    review.counter = Presence(scan, review.calendar, review.days, rule)
    review.presence = review.counter.count(calls)[scan.labels[0]]
    review.warnings = [*review.calendar.warnings, *scan.warnings, *verdicts.warnings]
    review.calls = lambda relabelled: calls
    return review


class Ranker:
    def __init__(self, folder: Path) -> None:
        from narw_tf.review import learning

        self._folder, self._ranker, self._review = folder, learning.Ranker(), None
        self.close = self._ranker.close

    waiting = property(lambda self: self._ranker.waiting)
    problem = property(lambda self: self._ranker.problem)

    def likelihoods(self, scan: Any, calls: Any) -> Any:
        if self._review is None or self._review.rows is not calls:
            self._review = ReadReview(self._folder, scan, calls)
        return self._ranker.likelihoods(self._review)
