"""Which runs make up each named grid."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

SIZES = (16, 32, 64, 128, 256, 512, 1024)
NEGATIVES = 1024
IMBALANCED = ("imbalanced_scratch", "imbalanced_pretrained")
BALANCED = ("balanced_scratch", "balanced_pretrained")
STUDY_METHODS = (
    *product(("cross_entropy", "contrastive"), ("balanced", "random", "oversample")),
    ("pp", "balanced"),
    ("pp_pa", "positive_only"),
    *product(("triplet", "triplet_pp"), ("balanced", "oversample")),
    *product(("triplet_pa_pp", "triplet_pp_pa", "triplet_pa_pp_pa"), ("balanced",)),
)
NEWER_LOSSES = ("supervised_contrastive", "multi_similarity", "arcface")
OTHER_METHODS = tuple(product(("lmle", *NEWER_LOSSES), ("balanced",)))
ALL_CLIPS = (3952, 3800)  # The calls and the background clips that our data holds.
# Further flags of a cell. `acoustic` starts from a ResNet-18 that has learnt simulated upcalls.
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "lenet": {"backbone": "lenet", "steps_per_epoch": 100},
    "trained_norm": {"freeze_norm": False},
    "untrained": {"steps": 1, "learning_rate": 1e-12},  # Too little to move a float32 weight.
    "augmented": {"augment": "shift,speed,mix,mask"},
    "acoustic": {},
}
_SCRATCH, _PRETRAINED = IMBALANCED
_LOSSES = ("cross_entropy", "triplet")
# The calls at which the study's future work, its methods and our learning rates are compared.
FEW, SOME, MANY = 16, 64, 128
SMALL_SIZES = (FEW, MANY)
# The losses that the study runs with each sampling as well as with balanced batches.
RIVAL_SAMPLINGS = {
    sampling: [loss for loss, its_sampling in STUDY_METHODS if its_sampling == sampling]
    for sampling in ("random", "oversample")
}


class Cell(NamedTuple):
    """One method on one amount of data. All fields but `variant` are flags of `narw_tf.run`."""

    loss: str
    sampling: str
    scenario: str
    positives: int
    negatives: int
    variant: str = "plain"


def cell(loss: str, sampling: str, scenario: str, positives: int, variant: str = "plain") -> Cell:
    negatives = positives if scenario in BALANCED else NEGATIVES
    return Cell(loss, sampling, scenario, positives, negatives, variant)


BASELINE = Cell("cross_entropy", "balanced", _SCRATCH, *ALL_CLIPS, "lenet")


def _cells(
    losses: Iterable[str], scenarios: Iterable[str], sizes: Iterable[int], variant: str = "plain"
) -> list[Cell]:
    combinations = product(sizes, scenarios, losses)
    return [cell(loss, "balanced", start, size, variant) for size, start, loss in combinations]


GRIDS: dict[str, list[Cell]] = {
    "findings": [
        *_cells(_LOSSES, IMBALANCED, SIZES),
        BASELINE,
        *(
            cell(loss, sampling, scenario, SOME)
            for (loss, sampling), scenario in product(STUDY_METHODS, IMBALANCED)
            if loss in RIVAL_SAMPLINGS["oversample"]
            and not (loss in _LOSSES and sampling == "balanced")
        ),
        *_cells([*_LOSSES, "contrastive"], BALANCED, SMALL_SIZES),
    ],
    "few_calls": _cells([*_LOSSES, *NEWER_LOSSES], [_PRETRAINED], [FEW]),
    "sizes": _cells(_LOSSES, IMBALANCED, SIZES),
    "methods": [
        cell(*method, scenario, SOME)
        for method, scenario in product(STUDY_METHODS + OTHER_METHODS, IMBALANCED)
    ],
    "balanced": _cells([*_LOSSES, "contrastive"], BALANCED, [16, 128, 1024]),
    "baselines": [BASELINE, *_cells(["cross_entropy"], ["field"], SIZES)],
    "future": [
        *_cells(["triplet"], [_PRETRAINED], [FEW], "acoustic"),
        *_cells(["triplet"], [_PRETRAINED], [FEW], "augmented"),
    ],
    "controls": [
        *_cells(["triplet"], [_PRETRAINED], SMALL_SIZES, "untrained"),
        *_cells(_LOSSES, [_PRETRAINED], [FEW], "trained_norm"),
    ],
}
GRIDS["manual"] = GRIDS["findings"] + GRIDS["future"] + GRIDS["controls"]
GRIDS["full"] = [
    cell(loss, sampling, scenario, size)
    for size, scenario, (loss, sampling) in product(SIZES, BALANCED + IMBALANCED, STUDY_METHODS)
]
