"""Which runs make up each named grid."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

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
_BASELINE_STEPS_PER_STEP = 15  # It has many more clips to get through.


class Cell(NamedTuple):
    """The flags of one run. `field` leaves `backbone` and `steps` to its own rules."""

    loss: str
    sampling: str
    scenario: str
    positives: int
    negatives: int
    seed: int
    backbone: str | None
    steps: int | None


class Budget(NamedTuple):
    """What all cells share. `all_clips` are the positives and negatives that the data holds."""

    steps: int
    seed: int
    all_clips: tuple[int, int]

    def cell(self, loss: str, sampling: str, scenario: str, positives: int) -> Cell:
        negatives = positives if scenario in BALANCED else NEGATIVES
        return Cell(
            loss, sampling, scenario, positives, negatives, self.seed, "resnet18", self.steps
        )


def _sizes(budget: Budget) -> list[Cell]:
    cells = product(SIZES, IMBALANCED, ("cross_entropy", "triplet"))
    return [budget.cell(loss, "balanced", scenario, size) for size, scenario, loss in cells]


def _methods(budget: Budget) -> list[Cell]:
    cells = product((*STUDY_METHODS, ("lmle", "balanced")), IMBALANCED)
    return [budget.cell(*method, scenario, 64) for method, scenario in cells]


def _balanced(budget: Budget) -> list[Cell]:
    cells = product((16, 128, 1024), BALANCED, ("cross_entropy", "triplet", "contrastive"))
    return [budget.cell(loss, "balanced", scenario, size) for size, scenario, loss in cells]


def _baselines(budget: Budget) -> list[Cell]:
    plain = budget.cell("cross_entropy", "balanced", "imbalanced_scratch", budget.all_clips[0])
    steps = budget.steps * _BASELINE_STEPS_PER_STEP
    field = plain._replace(scenario="field", backbone=None, steps=None)
    return [
        plain._replace(negatives=budget.all_clips[1], backbone="lenet", steps=steps),
        *(field._replace(positives=size) for size in SIZES),
    ]


def _manual(budget: Budget) -> list[Cell]:
    grids = (_sizes, _methods, _balanced, _baselines)
    return list(dict.fromkeys(cell for grid in grids for cell in grid(budget)))


def _full(budget: Budget) -> list[Cell]:
    cells = product(SIZES, (*BALANCED, *IMBALANCED), STUDY_METHODS)
    return [budget.cell(*method, scenario, size) for size, scenario, method in cells]


GRIDS: dict[str, Callable[[Budget], list[Cell]]] = {
    "sizes": _sizes,
    "methods": _methods,
    "balanced": _balanced,
    "baselines": _baselines,
    "manual": _manual,
    "full": _full,
}
