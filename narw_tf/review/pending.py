"""Stand-ins for what the rebuilt scan, presence and search are about to provide."""

from pathlib import Path
from typing import Any

import numpy as np

from narw_tf.errors import InputError
from narw_tf.scan import results, review_log
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.verdicts import read_verdicts


def with_reserve(folder: Path, scan: results.ScanResults) -> results.ScanResults:
    return scan


def shown_examples(folder: Path, scan: results.ScanResults) -> list[Any]:
    return []


def search_like(*_: Any) -> Any:
    raise InputError("this is not available yet")


class ReadReview:
    """What `adapt`, `report` and the ranker still ask of a review."""

    def __init__(self, folder: Path, scan: Any, rows: Any) -> None:
        self.folder, self.scan, self.rows, self.locations = folder, scan, rows, ScanAudio(scan)

    def among(self, verdict: str) -> Any:
        return np.asarray(self.rows["verdict"] == verdict)


def read_review(folder: Path) -> Any:
    settings = review_log.read_settings(folder)
    scan = results.read_results(folder, settings.get("time_pattern"))
    verdicts = read_verdicts(folder, scan)
    review: Any = ReadReview(folder, scan, verdicts.calls)
    review.calls = lambda relabelled: verdicts.counted()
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
