"""The table of runs. In place of its scores, each row has what intervals over the clips need."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

import narw_tf
from experiments.study.grids import Cell

STUDY_CSV = Path(__file__).parents[1] / "results" / "study.csv"
# How a row was trained: 75 steps; by the defaults of `run`; with patience, at the best rate of a
# search; or as a trial of that search.
SHORT, DEFAULTS, SEARCHED, TRIAL = "short", "defaults", "searched", "trial"
FLAGS = (
    *("seed", "backbone", "precision", "freeze_norm", "learning_rate", "batch_size"),
    *("steps", "steps_per_epoch", "patience"),
)
METRICS = ("accuracy", "f1", "average_precision", "roc_auc")
RETRIEVAL = ("precision_at_1", "map_at_r")
_OF_TRAINING = ("commit", "best_step", "last_step", "validation_loss")
BEFORE_TESTING = ("protocol", *Cell._fields, *FLAGS, *_OF_TRAINING)
COLUMNS = (
    *(*BEFORE_TESTING, *METRICS, *RETRIEVAL, "taken_for_calls"),
    *(f"{metric}_jackknife" for metric in METRICS),
)
JACKKNIFE_PARTS = 32

Row = dict[str, Any]

_KEY = ["protocol", *Cell._fields, "seed"]
_JACKKNIFE_UNIT = 1e-5


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self.table = path, pd.DataFrame(columns=COLUMNS)
        if path.exists():
            self.table = pd.read_csv(path, dtype={"commit": str})

    def claim(self, inputs: dict[str, Any]) -> None:
        """Record what the rows share but do not state, and refuse a table of other runs."""
        record = self.path.with_suffix(".json")
        if not (len(self.table) and record.exists()):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(inputs) + "\n", encoding="utf-8")
        elif (earlier := json.loads(record.read_bytes())) != inputs:
            raise narw_tf.InputError(
                f"{self.path} holds runs with {earlier}, not {inputs}; give another --results"
            )

    def rows(self, cell: Cell, protocol: str) -> pd.DataFrame:
        """One for each seed that has been run, or for each rate of a search."""
        return self.table[(self.table[_KEY[:-1]] == [protocol, *cell]).all(axis=1)]

    def add(self, rows: Sequence[Row]) -> None:
        table = pd.DataFrame([*self.table.to_dict("records"), *rows], columns=COLUMNS)
        keys = table[_KEY].assign(rate=table["learning_rate"].where(table["protocol"] == TRIAL))
        table = table[~keys.duplicated(keep="last")].sort_values([*_KEY, "learning_rate"])
        figures = ["validation_loss", *METRICS, *RETRIEVAL, "taken_for_calls"]
        self.table = table.round(dict.fromkeys(figures, 4))
        scratch = self.path.with_suffix(".part")
        self.table.to_csv(scratch, index=False, float_format="%.10g", lineterminator="\n")
        scratch.replace(self.path)


def clip_columns(is_call: np.ndarray, is_predicted: np.ndarray, scores: np.ndarray) -> Row:
    """How far each figure moves, in hundred-thousandths, as each 32nd of the clips is left out."""

    def figures(kept: np.ndarray) -> np.ndarray:
        truth, decisions = is_call[kept], is_predicted[kept]
        ranked = [score(truth, scores[kept]) for score in (average_precision_score, roc_auc_score)]
        return np.array([np.mean(truth == decisions), f1_score(truth, decisions), *ranked])

    parts = np.arange(len(is_call)) % JACKKNIFE_PARTS
    shifts = np.array([figures(parts != n) for n in range(JACKKNIFE_PARTS)]) - figures(parts >= 0)
    texts = [" ".join(str(round(x / _JACKKNIFE_UNIT)) for x in column) for column in shifts.T]
    columns = {f"{metric}_jackknife": text for metric, text in zip(METRICS, texts, strict=True)}
    return {"taken_for_calls": float(is_predicted.mean()), **columns}


def jackknife_error(terms: Iterable[tuple[str, float]]) -> float:
    """Half the 95% interval over the clips of a weighted sum, from its figures' columns."""
    shifts = np.sum([weight * np.array(text.split(), float) for text, weight in terms], axis=0)
    freedom = len(shifts) - 1
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(freedom * shifts.var()) * _JACKKNIFE_UNIT)
