"""Stand-ins for what the rebuilt scan, presence and search are about to provide."""

from pathlib import Path
from typing import Any

import numpy as np

from narw_tf.scan import results, review_log
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.verdicts import read_verdicts
from narw_tf.search.examples import shown_examples as shown_examples
from narw_tf.search.ranking import Ranker as Ranker
from narw_tf.search.ranking import with_reserve as with_reserve
from narw_tf.search.searching import search_like as search_like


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
