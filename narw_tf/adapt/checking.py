"""What the held-out scores of some verdicts say: the gain, a threshold, and its false alarms.

A table of verdicts has `is_call`, the old score as `before`, and as `after` the score by a model
that has not learnt that verdict.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.reviewed import CONFIRMED, REJECTED
from narw_tf.metrics.events import curve_of, rate_interval
from narw_tf.models.metadata import FalseAlarms
from narw_tf.models.residual import Floats, logits

_RESAMPLES, _FEW_MISTAKES = 500, 4
_STRETCH_MS = 60_000  # Verdicts this near are often on one animal, and are resampled together.


def average_precision(scores: Floats, is_call: NDArray[np.bool_]) -> float:
    return curve_of(scores.astype(float), is_call, int(is_call.sum()), hours=1).average_precision


def is_clearly_better(
    new: Floats, old: Floats, is_call: NDArray[np.bool_], threshold: float
) -> bool:
    """Whether some scores rank no worse than others, and make under half as many mistakes."""
    mistakes = [np.count_nonzero((scores >= threshold) != is_call) for scores in (new, old)]
    ranks_as_well = average_precision(new, is_call) >= average_precision(old, is_call)
    return bool(ranks_as_well and 2 * mistakes[0] + _FEW_MISTAKES < mistakes[1])


def figures(verdicts: pd.DataFrame, thresholds: dict[str, float]) -> dict[str, Any]:
    """Return one class's entries of `metrics.json`, given its threshold `before` and `after`."""
    is_call = verdicts["is_call"].to_numpy()
    found: dict[str, Any] = {CONFIRMED: int(is_call.sum()), REJECTED: int((~is_call).sum())}
    for when, threshold in thresholds.items():
        scores = verdicts[when].to_numpy()
        found[f"average_precision_{when}"] = average_precision(scores, is_call)
        found[f"confirmed_found_{when}"] = int((scores[is_call] >= threshold).sum())
        found[f"rejected_found_{when}"] = int((scores[~is_call] >= threshold).sum())
    return found


def resampled_gains(verdicts: pd.DataFrame) -> Floats:
    """Return the gain in average precision, in many draws of the minutes that hold verdicts."""
    minutes = verdicts.groupby(["filename", verdicts["start_ms"] // _STRETCH_MS]).ngroup()
    before, after, is_call = (verdicts[name].to_numpy() for name in ("before", "after", "is_call"))
    rng, count, gains = np.random.default_rng(0), minutes.max() + 1, []
    for draws in rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES):
        rows = np.repeat(np.arange(len(verdicts)), draws[minutes])
        old, new = (average_precision(scores[rows], is_call[rows]) for scores in (before, after))
        gains.append(new - old)
    return np.array(gains)


def best_threshold(scores: Floats, is_call: NDArray[np.bool_], least: float) -> float:
    """Return the threshold with the best F1, halfway in logits to the next lower score.

    Args:
        least: Under this score, the verdicts do not hold the background down.
    """
    curve = curve_of(scores.astype(float), is_call, int(is_call.sum()), hours=1)
    best = int(np.argmax(curve.hits / (curve.hits + curve.false_alarms + curve.calls)))
    return float(1 / (1 + np.exp(-logits(curve.thresholds[best : best + 2].clip(least)).mean())))


def false_alarms(
    scores: Floats, is_call: NDArray[np.bool_], unjudged: float, threshold: float, hours: float
) -> FalseAlarms:
    """Estimate the false alarms from held-out scores, and from how many unjudged peaks pass.

    Those are taken to be false as often as the weakest third of the verdicts that pass. The
    interval runs from none of them being false to all.
    """
    passing = is_call[np.argsort(scores)][np.sort(scores) >= threshold]
    rejected, weakest = int((~passing).sum()), passing[: len(passing) // 3 + 1]
    expected = rejected + unjudged * ((~weakest).sum() + 1) / (len(weakest) + 2)
    low = rate_interval(rejected, hours)[0]
    high = rate_interval(rejected + int(np.ceil(unjudged)), hours)[1]
    rates = (float(f"{rate:.2g}") for rate in (expected / hours, low, high))
    return FalseAlarms(threshold, *rates, hours)  # type: ignore[call-arg]
