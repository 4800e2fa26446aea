"""Holding out whole days, recordings or stretches of time, so that no audio is on both sides."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.candidates import RECORDING_SPACING, Integers, Mask
from narw_tf.data.splits import HELD_OUT_EVERY

STRETCHES = "stretches of time"

_STRETCHES_S = (600, 60, 10)
_STRETCH_SHARES = (0.15, 0.3)  # Shorter stretches cost little, so they must fit well.
_ENOUGH_CLIPS = 50  # Held out, however small a share they are.
_SEARCH_SIZE = 400_000  # Tries times groups.


@dataclass(frozen=True)
class HeldOut:
    members: Mask
    unit: str


def hold_out_groups(
    rows: pd.DataFrame, clip_samples: int, *, seed: int, shares: tuple[float, float], keep: int
) -> HeldOut | None:
    """Pick about a fifth of each class, in the largest units that allow a fair split.

    Args:
        rows: Candidates whose origin is known.
        clip_samples: Their length.
        seed: Decides between the many splits that are about as good.
        shares: The least and most of the calls that whole days or recordings may take along.
        keep: How many clips of each class must remain.

    Returns:
        None if no split leaves calls and background on both sides.
    """
    labels = rows["label"].to_numpy()
    found = None
    for unit, groups in _groupings(rows, clip_samples):
        counts = np.zeros((groups.max() + 1, max(labels.max() + 1, 2)), np.int64)
        np.add.at(counts, (groups, labels), 1)
        fair = _STRETCH_SHARES if unit == STRETCHES else shares
        if best := _best_subset(counts, np.random.default_rng(seed), fair, keep):
            subset, is_fair = best
            found = HeldOut(np.isin(groups, subset), unit)
            if is_fair:
                break
    return found


def _groupings(rows: pd.DataFrame, clip_samples: int) -> Iterator[tuple[str, Integers]]:
    """The group of each clip, from the largest units to the smallest."""
    days, moments = pd.factorize(rows["day"])[0], pd.factorize(rows["moment"])[0]
    if days.max() < moments.max():
        yield "days", days
    yield "recordings", moments

    # Clips that overlap, also through others or on another channel, go where the first goes.
    places = moments * RECORDING_SPACING + rows["start"].to_numpy()
    ordered = np.sort(places)
    heads = ordered[np.diff(ordered, prepend=-clip_samples) >= clip_samples]
    head = heads[np.searchsorted(heads, places, side="right") - 1]
    for samples in (*(seconds * SAMPLE_RATE_HZ for seconds in _STRETCHES_S), 1):
        yield STRETCHES, pd.factorize(head - head % RECORDING_SPACING % samples)[0]


def _best_subset(
    counts: Integers, rng: np.random.Generator, shares: tuple[float, float], keep: int
) -> tuple[Integers, bool] | None:
    """The best beginning of many random orders of the groups, and whether it is fair."""
    totals = counts.sum(axis=0)
    is_needed = (totals > keep) & (np.arange(len(totals)) < 2)
    if not is_needed.any():
        return None
    weights = np.array([0.5, 1] + [0.25] * (len(totals) - 2))
    max_shares = np.array([1.5 * shares[1], shares[1]] + [1] * (len(totals) - 2))
    fewest = np.minimum(shares[0] * totals, _ENOUGH_CLIPS)
    best, lowest = None, np.inf
    for _ in range(np.clip(_SEARCH_SIZE // len(counts), 2, 200)):
        order = rng.permutation(len(counts))
        held = counts[order].cumsum(axis=0)
        is_possible = ((held >= is_needed) & (totals - held >= np.minimum(totals, keep))).all(
            axis=1
        )
        is_fair = (~is_needed | ((held >= fewest) & (held <= max_shares * totals))).all(axis=1)
        # By ratio, as half as many clips as intended is as bad as twice as many.
        misfit = np.abs(np.log((held + 0.5) / (totals / HELD_OUT_EVERY + 0.5))) @ weights
        cost = np.where(is_possible, misfit + 1e6 * ~is_fair, np.inf)
        if cost[last := cost.argmin()] < lowest:
            best, lowest = (order[: last + 1], bool(is_fair[last])), cost[last]
    return best
