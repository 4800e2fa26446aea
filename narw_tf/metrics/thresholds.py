"""Fitting a decision threshold to held-out scores, of which few may be calls."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

DEFAULT_THRESHOLD = 0.5
_CANDIDATES = np.arange(1, 100) / 100
_BLUR = 0.05  # Each score counts as a small cloud, so that no single clip sets the threshold.
_PRIOR_CALLS = 16


def fit_threshold(
    call_scores: NDArray[np.floating], background_scores: NDArray[np.floating]
) -> float:
    """The threshold with the best expected F1, were calls and background equally common.

    Three held-out calls say little about recall, so they are pooled with `_PRIOR_CALLS` imagined
    ones, whose scores are the more likely the higher they are.
    """
    hits = _count_above(call_scores) + _PRIOR_CALLS * (1 - _CANDIDATES**2)
    recall = hits / (len(call_scores) + _PRIOR_CALLS)
    false_share = _count_above(background_scores) / len(background_scores)
    return float(_CANDIDATES[np.argmax(recall / (1 + recall + false_share))])


def _count_above(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(expit((scores[:, None] - _CANDIDATES) / _BLUR).sum(axis=0))
