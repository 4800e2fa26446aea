"""The table of runs, and beside it what each run said of every test clip."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import narw_tf
from experiments.study.grids import Cell

STUDY_CSV = Path(__file__).parents[1] / "results" / "study.csv"
METRICS = ("accuracy", "f1", "average_precision", "roc_auc")
COLUMNS = (*Cell._fields[:6], *METRICS, *Cell._fields[6:], "commit")


class Outcome(NamedTuple):
    """A finished run. The arrays have one entry for each test clip."""

    row: dict[str, Any]
    is_call: np.ndarray
    is_predicted: np.ndarray
    scores: np.ndarray


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self._clips_folder = path, path.with_name(f"{path.stem}_clips")
        has_rows = path.exists()
        self.table = (
            pd.read_csv(path, dtype={"commit": str}) if has_rows else pd.DataFrame(columns=COLUMNS)
        )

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

    def row(self, cell: Cell) -> dict[str, Any] | None:
        wanted = {name: value for name, value in cell._asdict().items() if value is not None}
        rows = self.table[(self.table[list(wanted)] == pd.Series(wanted)).all(axis=1)]
        return dict(rows.iloc[0]) if len(rows) else None

    def outcome(self, cell: Cell) -> Outcome | None:
        if (row := self.row(cell)) is None:
            return None
        with np.load(self._clips_file(row)) as clips:
            return Outcome(row, *(clips[name] for name in Outcome._fields[1:]))

    def add(self, outcome: Outcome) -> None:
        self._clips_folder.mkdir(parents=True, exist_ok=True)
        arrays = {name: getattr(outcome, name) for name in Outcome._fields[1:]}
        np.savez_compressed(self._clips_file(outcome.row), **arrays)
        rows = [*self.table.to_dict("records"), outcome.row]
        self.table = pd.DataFrame(rows, columns=COLUMNS).sort_values(list(Cell._fields))
        scratch = self.path.with_suffix(".part")
        self.table.to_csv(scratch, index=False, float_format="%.4f", lineterminator="\n")
        scratch.replace(self.path)

    def _clips_file(self, row: dict[str, Any]) -> Path:
        return self._clips_folder / f"{'-'.join(str(row[name]) for name in Cell._fields)}.npz"
