"""The study's findings as differences between our runs, with intervals over seeds and clips."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product, starmap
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
_AS_GOOD_WITHIN = 0.01
_SCRATCH, _PRETRAINED = IMBALANCED
_LOSSES = ("cross_entropy", "triplet")


class Finding(NamedTuple):
    """The claim holds if the mean of `better`, plus `allowance`, exceeds the mean of `worse`.

    Attributes:
        metric: The one that the study argues from.
    """

    claim: str
    comparison: str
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


def findings() -> Iterator[Finding]:
    def cells(
        losses: Iterable[str],
        scenarios: Iterable[str],
        sizes: Iterable[int],
        sampling: str = "balanced",
    ) -> list[Cell]:
        return list(starmap(cell, product(losses, [sampling], scenarios, sizes)))

    entropy, triplet, contrastive = ["cross_entropy"], ["triplet"], ["contrastive"]
    scratch, pretrained, few, many = [_SCRATCH], [_PRETRAINED], SIZES[:2], SIZES[-2:]
    yield Finding(
        "ImageNet weights help when calls are few",
        "Their mean gain for cross-entropy and triplet loss, at 16 and 32 calls",
        cells(_LOSSES, pretrained, few),
        cells(_LOSSES, scratch, few),
        "f1",
    )
    yield Finding(
        "They help most when calls are few",
        "That gain, less the one at 512 and 1,024",
        cells(_LOSSES, pretrained, few) + cells(_LOSSES, scratch, many),
        cells(_LOSSES, scratch, few) + cells(_LOSSES, pretrained, many),
        "f1",
        scale=2,
    )
    yield Finding(
        "They help cross-entropy more than triplet loss",
        "Cross-entropy's gain less triplet loss's, from 128 calls on",
        cells(entropy, pretrained, SIZES[3:]) + cells(triplet, scratch, SIZES[3:]),
        cells(entropy, scratch, SIZES[3:]) + cells(triplet, pretrained, SIZES[3:]),
        "average_precision",
        scale=2,
    )
    for rival, sampling in (("random ones", "random"), ("oversampling to 90%", "oversample")):
        losses = RIVAL_SAMPLINGS[sampling]
        yield Finding(
            f"Balanced batches beat {rival}",
            f"At {SOME} calls, over both starts and the {len(losses)} losses that have both",
            cells(losses, IMBALANCED, [SOME]),
            cells(losses, IMBALANCED, [SOME], sampling),
        )
    for claim, winner, loser, start in (
        ("cross-entropy wins when pretrained", entropy, triplet, pretrained),
        ("triplet loss wins from scratch", triplet, entropy, scratch),
    ):
        yield Finding(
            f"Under imbalance, {claim}",
            f"Against `{loser[0]}`, from 16 to 512 calls",
            cells(winner, start, SIZES[:-1]),
            cells(loser, start, SIZES[:-1]),
        )
    for claim, winner, loser in (
        ("triplet loss beats cross-entropy", triplet, entropy),
        ("contrastive loss is weaker than cross-entropy", entropy, contrastive),
        ("contrastive loss is weaker than triplet loss", triplet, contrastive),
    ):
        yield Finding(
            f"On small balanced sets, {claim}",
            "At 16 and 128 clips of each class, over both starts",
            cells(winner, BALANCED, SMALL_SIZES),
            cells(loser, BALANCED, SMALL_SIZES),
        )
    yield Finding(
        "512 calls are enough to match the baseline",
        f"Pretrained cross-entropy, plus {_AS_GOOD_WITHIN}, less `lenet` on all the data",
        cells(entropy, pretrained, [512]),
        [BASELINE],
        "average_precision",
        _AS_GOOD_WITHIN,
    )


def estimate(finding: Finding, metric: str, results: Results, protocol: str) -> Estimate | None:
    sides = (finding.better, finding.scale), (finding.worse, -finding.scale)
    terms = [(each, scale / len(cells)) for cells, scale in sides for each in cells]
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
    tables = [(results.rows(each, protocol).set_index("seed"), weight) for each, weight in terms]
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
