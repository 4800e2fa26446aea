"""The figures that the study prints."""

from itertools import product

from experiments.study.grids import IMBALANCED, Cell

COLUMNS = list(product(IMBALANCED, ("cross_entropy", "triplet")))
# The study's Tables 4.3 and 4.4, in the order of `COLUMNS`.
_F1 = {
    16: (0.4978, 0.1812, 0.8176, 0.7972),
    32: (0.6539, 0.4874, 0.8309, 0.7766),
    64: (0.6909, 0.7659, 0.875, 0.9007),
    128: (0.8691, 0.8991, 0.9003, 0.8216),
    256: (0.8798, 0.9036, 0.9627, 0.8948),
    512: (0.9336, 0.9136, 0.9566, 0.9262),
    1024: (0.9802, 0.9618, 0.9722, 0.975),
}
_AP = {
    128: (0.9342, 0.9292, 0.9815, 0.8866),
    256: (0.9697, 0.9017, 0.9966, 0.9266),
    512: (0.9933, 0.9725, 0.9952, 0.9482),
    1024: (0.9964, 0.9403, 0.9978, 0.9775),
}


def published(cell: Cell, metric: str) -> float | None:
    table = {"f1": _F1, "average_precision": _AP}.get(metric, {})
    column = (cell.scenario, cell.loss)
    is_theirs = (cell.variant, cell.sampling) == ("plain", "balanced") and column in COLUMNS
    if is_theirs and cell.positives in table:
        return table[cell.positives][COLUMNS.index(column)]
    return None
