"""The study's findings as differences between our runs, with intervals over seeds and clips."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats

from experiments.study.grids import (
    BALANCED,
    BASELINE,
    IMBALANCED,
    RIVAL_SAMPLINGS,
    SIZES,
    SMALL_SIZES,
    SOME,
    Cell,
    cell,
)
from experiments.study.published import published
from experiments.study.results import Results, jackknife_error

FEWEST_SEEDS = 3
STARTS = ("scratch", "ImageNet")
_AS_GOOD_WITHIN = 0.01
_SCRATCH, _PRETRAINED = IMBALANCED
_LOSSES = ("cross_entropy", "triplet")
_FEW_CALLS, _MANY_CALLS = SIZES[:2], SIZES[-2:]

Sides = tuple[list[Cell], list[Cell]]


class Finding(NamedTuple):
    """The claim holds if the mean of `better`, plus `allowance`, exceeds the mean of `worse`.

    Attributes:
        question: Its number in the study.
        case: The start or the loss for which the claim is judged.
        metric: The one that the study argues from.
    """

    question: int
    case: str
    claim: str
    better: list[Cell]
    worse: list[Cell]
    metric: str = "accuracy"
    allowance: float = 0.0
    scale: int = 1  # 2 makes the result a difference between two differences.


class Estimate(NamedTuple):
    """A mean over seeds with its 95% interval. Of one seed, that covers the test clips alone."""

    value: float
    low: float
    high: float
    by_seed: list[float]

    @property
    def verdict(self) -> str:
        """Only enough seeds, which all point one way, give one."""
        ends = [self.low, self.high, *self.by_seed] if len(self.by_seed) >= FEWEST_SEEDS else [0]
        return "agrees" if min(ends) > 0 else "differs" if max(ends) < 0 else "cannot tell"


def _cells(
    losses: Iterable[str], scenario: str, sizes: Iterable[int], sampling: str = "balanced"
) -> list[Cell]:
    return [cell(loss, sampling, scenario, size) for loss, size in product(losses, sizes)]


def findings() -> Iterator[Finding]:
    """Every claim, once for each start. Those that compare the starts, once for each loss."""
    for case, losses in (*((loss, [loss]) for loss in _LOSSES), ("both", _LOSSES)):
        few_gain, many_gain = (
            (_cells(losses, _PRETRAINED, sizes), _cells(losses, _SCRATCH, sizes))
            for sizes in (_FEW_CALLS, _MANY_CALLS)
        )
        yield Finding(1, case, "ImageNet weights help at 16 and 32 calls", *few_gain, "f1")
        claim = "They help less at 512 and 1,024"
        yield Finding(1, case, claim, *_crossed(few_gain, many_gain), "f1", scale=2)
    entropy_gain, triplet_gain = (
        (_cells([loss], _PRETRAINED, SIZES[3:]), _cells([loss], _SCRATCH, SIZES[3:]))
        for loss in _LOSSES
    )
    claim = "From 128 calls on, they help cross-entropy more"
    sides = _crossed(entropy_gain, triplet_gain)
    yield Finding(1, "both", claim, *sides, "average_precision", scale=2)
    for start, imbalanced, balanced in zip(STARTS, IMBALANCED, BALANCED, strict=True):
        yield from _findings_of_start(start, imbalanced, balanced)


def _findings_of_start(start: str, imbalanced: str, balanced: str) -> Iterator[Finding]:
    many, few = (_cells(_LOSSES, imbalanced, sizes) for sizes in (_MANY_CALLS, _FEW_CALLS))
    yield Finding(2, start, "512 and 1,024 calls beat 16 and 32", many, few)
    claim = f"With 512 calls, cross-entropy is within {_AS_GOOD_WITHIN} of `lenet` on all the data"
    enough = _cells(["cross_entropy"], imbalanced, [512])
    yield Finding(2, start, claim, enough, [BASELINE], "average_precision", _AS_GOOD_WITHIN)

    costs = [
        (_cells([loss], balanced, SMALL_SIZES), _cells([loss], imbalanced, SMALL_SIZES))
        for loss in _LOSSES
    ]
    for name, sides in zip(("cross-entropy", "triplet loss"), costs, strict=True):
        yield Finding(3, start, f"Imbalance harms {name}, at 16 and 128 calls", *sides)
    yield Finding(3, start, "It harms triplet loss less", *_crossed(*costs), scale=2)
    for rival, sampling in (("random ones", "random"), ("oversampling to 90%", "oversample")):
        losses = RIVAL_SAMPLINGS[sampling]
        claim = f"Balanced batches beat {rival}, over {len(losses)} losses at {SOME} calls"
        rivals = _cells(losses, imbalanced, [SOME], sampling)
        yield Finding(3, start, claim, _cells(losses, imbalanced, [SOME]), rivals)

    entropy, triplet = (_cells([loss], imbalanced, SIZES[:-1]) for loss in _LOSSES)
    sides = (triplet, entropy) if imbalanced == _SCRATCH else (entropy, triplet)
    claim = "Under imbalance, triplet loss wins from scratch and cross-entropy from ImageNet"
    yield Finding(4, start, claim, *sides)
    for claim, *pair in (
        ("On small balanced sets, triplet loss beats cross-entropy", "triplet", "cross_entropy"),
        ("There cross-entropy beats contrastive loss", "cross_entropy", "contrastive"),
        ("There triplet loss beats contrastive loss", "triplet", "contrastive"),
    ):
        winner, loser = (_cells([loss], balanced, SMALL_SIZES) for loss in pair)
        yield Finding(4, start, claim, winner, loser)


def _crossed(larger: Sides, smaller: Sides) -> Sides:
    """The two sides of the claim that one difference exceeds another."""
    return larger[0] + smaller[1], larger[1] + smaller[0]


def estimate(finding: Finding, metric: str, results: Results, protocol: str) -> Estimate | None:
    sides = (finding.better, finding.scale), (finding.worse, -finding.scale)
    terms = [(point, scale / len(cells)) for cells, scale in sides for point in cells]
    return weighted_sum(terms, metric, results, protocol, finding.allowance)


def weighted_sum(
    terms: Sequence[tuple[Cell, float]],
    metric: str,
    results: Results,
    protocol: str,
    offset: float = 0,
) -> Estimate | None:
    """A sum of cells' figures, over the seeds that all of them have; None if there is none.

    The interval adds, as squares, Student's interval over the seeds and the jackknife's over the
    test clips. Both are paired: a seed draws the same clips in every cell, and all share the test.
    """
    tables = [(results.rows(point, protocol).set_index("seed"), weight) for point, weight in terms]
    seeds = sorted(set.intersection(*(set(rows.index) for rows, _ in tables)))
    if not seeds:
        return None
    by_seed = offset + sum(weight * rows.loc[seeds, metric] for rows, weight in tables)
    by_seed = np.round(by_seed, 9)  # Or the sum's last bit would give a tie a verdict.
    half = jackknife_error(
        (text, weight / len(seeds))
        for rows, weight in tables
        for text in rows.loc[seeds, f"{metric}_jackknife"]
    )
    if len(seeds) > 1:
        half = np.hypot(half, stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(by_seed))
    mean = float(np.mean(by_seed))
    return Estimate(mean, mean - half, mean + half, np.asarray(by_seed).tolist())


def published_gap(finding: Finding, metric: str) -> float | None:
    """The same difference between the study's figures, if it prints them all."""
    figures = np.array([published(c, metric) for c in finding.better + finding.worse], float)
    better, worse = (part.mean() for part in np.split(figures, [len(finding.better)]))
    return float(finding.scale * (better - worse)) if np.isfinite(figures).all() else None
