"""The order "Likeliest first": each detection's score, corrected by the verdicts on like sounds."""

import threading

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED
from narw_tf.errors import InputError
from narw_tf.models.residual import BOLD, Calibration, Floats, centre_of, fit_residual
from narw_tf.review import embeddings
from narw_tf.review.review import Review

_CALLS_AT_ONCE = 48
_RANK_LOG_ODDS = 3.0  # Scores that are no probabilities are spread over ± this, by rank.
_MANY_CALLS, _REFERENCES, _REFERENCES_FOR_MANY = 20_000, 512, 192  # The work is their product.


class Ranker:
    """Ranks the rows of a review. Any thread may use it, and it never waits for audio.

    A thread of its own embeds the calls: the judged ones first, and then the best. A call that has
    no embedding yet keeps the place that its score gives it.
    """

    def __init__(self) -> None:
        self._lock, self._is_closed = threading.Lock(), False
        self._review: Review | None = None
        self._classes: list[_ClassRanker] = []
        self._worker: threading.Thread | None = None

    @property
    def waiting(self) -> int:
        """How many calls are still to be embedded."""
        return sum(int(each.is_waiting.sum()) for each in self._classes)

    @property
    def problem(self) -> str | None:
        """Why some calls are ranked by their score alone, if any are."""
        causes = (each.problem for each in self._classes if each.problem)
        return next((f"Some detections stay in the order of score: {c}." for c in causes), None)

    def likelihoods(self, review: Review) -> Floats:
        """Return the log-odds that each of the review's rows is what its label says."""
        with self._lock:
            if review is not self._review:
                groups = review.rows.groupby("label")
                self._classes = [_ClassRanker(review, str(label), rows) for label, rows in groups]
                self._review = review
            likelihoods = np.zeros(len(review.rows))
            for each in self._classes:
                likelihoods[each.rows] = each.log_odds()
                each.retry()
            if not (self._worker or self._is_closed) and self._unfinished():
                self._worker = threading.Thread(target=self._embed, daemon=True)
                self._worker.start()
        return likelihoods

    def close(self) -> None:
        """Stop embedding. What is done stays in the folder's cache."""
        self._is_closed = True
        if worker := self._worker:
            worker.join()

    def _unfinished(self) -> list["_ClassRanker"]:
        return [each for each in self._classes if each.is_due.any()]

    def _embed(self) -> None:
        while True:
            with self._lock:
                if self._is_closed or not (unfinished := self._unfinished()):
                    self._worker = None
                    return
            for each in unfinished:
                each.embed_some()


class _ClassRanker:
    """The calls of one label.

    Attributes:
        is_waiting: Which calls have not been listened to yet.
        is_due: Those, and the calls whose audio is to be looked for again.
    """

    def __init__(self, review: Review, label: str, calls: pd.DataFrame) -> None:
        self._review, self.rows = review, calls.index.to_numpy()
        self._calls = calls = calls.reset_index(drop=True)
        self._ids = calls["id"].to_numpy()
        self._values = np.empty((len(calls), 0), np.float32)
        self._is_embedded, self._is_missing, self.is_waiting, self.is_due = np.zeros(
            (4, len(calls)), bool
        )
        self._last: tuple[bytes, Floats] = b"", np.empty(0)
        self.problem: str | None = None
        ranks = (calls["score"].rank() - 0.5) / calls["score"].count()
        self._prior: Floats = (_RANK_LOG_ODDS * (2 * ranks - 1)).fillna(0).to_numpy()
        if calls["is_added"].all():  # There is nothing to rank.
            return
        try:
            self._model = model = embeddings.model_of(review.scan, label)
            self._listener = embeddings.Listener(model, review.locations)
            self._learnt = embeddings.learnt_verdicts(model)
        except InputError as error:
            self.problem = str(error)
            return
        if review.scan.config.get("command") == "detect" and label in model.class_names[1:]:
            scores = calls["score"].to_numpy()
            line = Calibration.of(scores[~np.isnan(scores)], model.detection_thresholds[label])
            self._prior = np.nan_to_num(line.log_odds(scores))
        self.is_waiting[:] = self.is_due[:] = True
        if len(cached := embeddings.cached_embeddings(review.folder, model, calls)):
            values = np.frombuffer(b"".join(cached.tolist()), "<f2").reshape(len(cached), -1)
            self._take(cached.index.to_numpy(), values)

    def log_odds(self) -> Floats:
        is_embedded, is_call = self._is_embedded.copy(), self._has(CONFIRMED)
        judged = np.flatnonzero((is_call | self._has(REJECTED)) & is_embedded)
        if len(judged) and self._learnt:
            ids = embeddings.verdict_ids(self._ids[judged], is_call[judged])
            judged = judged[[each not in self._learnt for each in ids]]
        if not len(judged):
            return self._prior
        state = b"".join(each.tobytes() for each in (is_embedded, is_call, judged))
        if state != self._last[0]:
            values = self._values if is_embedded.all() else self._values[is_embedded]
            centre = centre_of(values, self._prior[is_embedded])
            limit = _REFERENCES_FOR_MANY if len(values) > _MANY_CALLS else _REFERENCES
            verdicts = self._values[judged], self._prior[judged], is_call[judged]
            log_odds = self._prior.copy()
            log_odds[is_embedded] += fit_residual(*verdicts, centre, BOLD, limit).shifts(values)
            self._last = state, log_odds
        return self._last[1]

    def retry(self) -> None:
        """The user may have pointed to the recordings since they were missed."""
        self.is_due |= self._is_missing

    def embed_some(self) -> None:
        due = np.flatnonzero(self.is_due)
        is_judged = (self._has(CONFIRMED) | self._has(REJECTED))[due]
        urgency = np.where(is_judged, np.inf, self._prior[due])
        chosen = due[np.argpartition(-urgency, min(_CALLS_AT_ONCE, len(due) - 1))[:_CALLS_AT_ONCE]]
        heard: list[embeddings.Heard] = []
        for filename, calls in self._calls.iloc[chosen].groupby("filename"):
            try:
                heard += self._listener.hear(calls)
                self._is_missing[calls.index] = False
            except InputError as error:
                lost = (self._calls["filename"] == filename).to_numpy() & ~self._is_embedded
                self._is_missing |= lost
                self.problem, self.is_waiting[lost], self.is_due[lost] = str(error), False, False
        if heard:
            numbers, values = np.array([e.row for e in heard]), np.stack([e[1] for e in heard])
            values = values.astype(np.float16)  # As cached, so that a restart changes no order.
            folder = self._review.folder
            embeddings.cache_embeddings(folder, self._model, self._calls.iloc[numbers], values)
            self._take(numbers, values)
        self.is_waiting[chosen] = self.is_due[chosen] = False
        if not self._is_missing.any():
            self.problem = None

    def _take(self, numbers: NDArray[np.integer], values: Floats) -> None:
        if not self._values.size:
            self._values = np.zeros((len(self._calls), values.shape[1]), np.float32)
        self._values[numbers] = values
        self._is_embedded[numbers] = True
        self.is_waiting[numbers] = self.is_due[numbers] = self._is_missing[numbers] = False

    def _has(self, verdict: str) -> NDArray[np.bool_]:
        return np.asarray(self._review.among(verdict)[self.rows])
