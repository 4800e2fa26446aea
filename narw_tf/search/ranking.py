"""The order "Likeliest first": each detection's score, corrected by the verdicts on like sounds."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.reviewed import CONFIRMED, REJECTED
from narw_tf.errors import InputError
from narw_tf.models.residual import BOLD, Floats, Learner, logits
from narw_tf.scan.results import KEY, ScanResults, read_results
from narw_tf.search import embeddings

RESERVE = 1000  # How many of a search's peaks of each label the verdicts can bring up.

_CALLS_AT_ONCE = 48
_RANK_LOGIT = 3.0  # Scores that are no probabilities are spread over ± this, by rank.
_MANY_CALLS, _REFERENCES, _REFERENCES_FOR_MANY = 20_000, 512, 192  # The work is their product.


def with_reserve(folder: Path, scan: ScanResults) -> ScanResults:
    """Return a scan whose detections say which `is_reserve`: a search's peaks below its hits."""
    detections = scan.detections.assign(is_reserve=False)
    if scan.config["command"] == "search":
        top = max(RESERVE, 2 * scan.config.get("top", 0))
        peaks = read_results(folder, top=top).detections.assign(is_reserve=True)
        detections = pd.concat([detections, peaks]).drop_duplicates(KEY, ignore_index=True)
    return replace(scan, detections=detections)


class Ranker:
    """Ranks the calls of a folder. Any thread may use it, and it never waits for audio.

    A thread of its own embeds the calls: the judged ones first, and then the best. A call that has
    no embedding yet keeps the place that its score gives it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._is_closed = folder, threading.Lock(), False
        self._calls: pd.DataFrame | None = None
        self._scan: ScanResults | None = None
        self._classes: list[_ClassRanker] = []
        self._worker: threading.Thread | None = None

    @property
    def waiting(self) -> int:
        """How many calls are still to be embedded."""
        return sum(int(ranker.is_waiting.sum()) for ranker in self._classes)

    @property
    def problem(self) -> str | None:
        """Why some calls are ranked by their score alone, if any are."""
        causes = (ranker.problem for ranker in self._classes if ranker.problem)
        return next((f"Some detections stay in the order of score: {c}." for c in causes), None)

    def likelihoods(self, scan: ScanResults, calls: pd.DataFrame) -> Floats:
        """Return a number for each of `Verdicts.calls`, which is higher for the likelier."""
        with self._lock:
            if calls is not self._calls or scan is not self._scan:
                self._classes = [
                    _ClassRanker(self._folder, scan, str(label), rows)
                    for label, rows in calls.groupby("label")
                ]
                self._scan, self._calls = scan, calls
            is_call, is_not = ((calls["verdict"] == v).to_numpy() for v in (CONFIRMED, REJECTED))
            likelihoods = np.zeros(len(calls))
            for ranker in self._classes:
                likelihoods[ranker.rows] = ranker.rank(is_call[ranker.rows], is_not[ranker.rows])
            if not (self._worker or self._is_closed) and self._unfinished():
                self._worker = threading.Thread(target=self._embed, daemon=True)
                self._worker.start()
        return likelihoods

    def close(self) -> None:
        """Stop embedding. What is done stays in the folder's cache."""
        self._is_closed, worker = True, self._worker
        if worker:
            worker.join()

    def _unfinished(self) -> list["_ClassRanker"]:
        return [ranker for ranker in self._classes if ranker.is_waiting.any()]

    def _embed(self) -> None:
        while True:
            with self._lock:
                unfinished = self._unfinished()
                if self._is_closed or not unfinished:
                    self._worker = None
                    return
            for ranker in unfinished:
                ranker.embed_some()


class _ClassRanker:
    """The calls of one label.

    Attributes:
        is_waiting: Which calls have not been listened to yet.
    """

    def __init__(self, folder: Path, scan: ScanResults, label: str, calls: pd.DataFrame) -> None:
        self._folder, self.rows = folder, calls.index.to_numpy()
        self._calls = calls = calls.reset_index(drop=True)
        self._ids = calls["judged_id"].to_numpy()
        self._values = np.empty((len(calls), 0), np.float32)
        self._is_embedded, self._is_judged, self.is_waiting = np.zeros((3, len(calls)), bool)
        self._last: tuple[bytes, Floats] = b"", np.empty(0)
        self.problem: str | None = None
        ranks = ((calls["score"].rank() - 0.5) / calls["score"].count()).fillna(0.5).to_numpy()
        self._scores, self._threshold = 1 / (1 + np.exp(_RANK_LOGIT * (1 - 2 * ranks))), 0.5
        if not calls["is_added"].all():  # Otherwise there is nothing to rank.
            try:
                self._begin(scan, label)
            except InputError as error:
                self.problem = str(error)
        self._prior = logits(self._scores) - logits(np.array(self._threshold))

    def _begin(self, scan: ScanResults, label: str) -> None:
        self._model = model = embeddings.model_of(scan, label)
        self._embedder = embeddings.CallEmbedder(model, scan)
        self._learnt = embeddings.learnt_verdicts(model)
        self._origin = embeddings.search_origin(model)
        has_own_scores = scan.config["command"] == "detect" or self._origin is not None
        if has_own_scores and label in model.class_names[1:]:
            self._threshold = model.detection_thresholds[label]
            self._scores = self._calls["score"].fillna(self._threshold).to_numpy()
        self.is_waiting[:] = True
        cached = embeddings.cached_embeddings(self._folder, model, self._calls)
        if len(cached):
            values = np.frombuffer(b"".join(cached.tolist()), "<f2").reshape(len(cached), -1)
            self._take(cached.index.to_numpy(), values)

    def rank(self, is_call: NDArray[np.bool_], is_rejected: NDArray[np.bool_]) -> Floats:
        """Return each call's logit over that of the threshold, after the verdicts."""
        is_embedded, self._is_judged = self._is_embedded.copy(), is_call | is_rejected
        judged = np.flatnonzero(self._is_judged & is_embedded)
        if len(judged) and self._learnt:
            ids = embeddings.verdict_ids(self._ids[judged], is_call[judged])
            judged = judged[[id_ not in self._learnt for id_ in ids]]
        if not len(judged):
            return self._prior
        state = b"".join(part.tobytes() for part in (is_embedded, is_call, judged))
        if state != self._last[0]:
            values = self._values if is_embedded.all() else self._values[is_embedded]
            scores = self._scores[is_embedded]
            learner = Learner.of(BOLD, values, scores, self._threshold, self._origin)
            limit = _REFERENCES_FOR_MANY if len(values) > _MANY_CALLS else _REFERENCES
            residual = learner.fit(
                self._values[judged], self._scores[judged], is_call[judged], limit
            )
            likelihoods = self._prior.copy()
            likelihoods[is_embedded] += residual.shifts(values)
            self._last = state, likelihoods
        return self._last[1]

    def embed_some(self) -> None:
        due = np.flatnonzero(self.is_waiting)
        urgency = np.where(self._is_judged[due], np.inf, self._prior[due])
        chosen = due[np.argpartition(-urgency, min(_CALLS_AT_ONCE, len(due) - 1))[:_CALLS_AT_ONCE]]
        found: list[embeddings.Embedded] = []
        for filename, calls in self._calls.iloc[chosen].groupby("filename"):
            try:
                found += self._embedder.embed(calls)
            except InputError as error:
                self.problem = str(error)
                self.is_waiting[(self._calls["filename"] == filename).to_numpy()] = False
        if found:
            numbers = np.array([call.row for call in found])
            # As cached, so that a restart changes no order.
            values = np.stack([call.embedding for call in found]).astype(np.float16)
            embeddings.cache_embeddings(
                self._folder, self._model, self._calls.iloc[numbers], values
            )
            self._take(numbers, values)
        self.is_waiting[chosen] = False

    def _take(self, numbers: NDArray[np.integer], values: Floats) -> None:
        if not self._values.size:
            self._values = np.zeros((len(self._calls), values.shape[1]), np.float32)
        self._values[numbers] = values
        self._is_embedded[numbers], self.is_waiting[numbers] = True, False
