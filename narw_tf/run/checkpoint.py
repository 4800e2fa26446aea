"""The checkpoint, from which a killed run resumes as if it had not stopped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from narw_tf.errors import InputError
from narw_tf.outputs import replaced_atomically

FORMAT_VERSION = 1

Epoch = dict[str, float]


@dataclass(frozen=True)
class Checkpoint:
    """The state at the end of an epoch.

    Attributes:
        history: The figures of every finished epoch.
        plateau: The state of the learning-rate schedule. The rate itself is an optimiser variable.
    """

    history: list[Epoch]
    plateau: dict[str, Any]
    weights: list[np.ndarray]
    optimizer: list[np.ndarray]
    best_weights: list[np.ndarray]

    def shapes(self) -> list[list[tuple[int, ...]]]:
        groups = self.weights, self.optimizer, self.best_weights
        return [[np.shape(array) for array in group] for group in groups]

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights, "optimizer": self.optimizer, "best": self.best_weights}
        arrays: dict[str, Any] = {
            f"{group}/{index}": array
            for group, members in groups.items()
            for index, array in enumerate(members)
        }
        state = {"format_version": FORMAT_VERSION, "history": self.history, "plateau": self.plateau}
        with replaced_atomically(path) as scratch:
            np.savez(scratch, state=json.dumps(state), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with np.load(path, allow_pickle=False) as archive:
                state = json.loads(str(archive["state"]))
                weights, optimizer, best = (
                    [archive[name] for name in archive.files if name.startswith(f"{group}/")]
                    for group in ("weights", "optimizer", "best")
                )
            if state["format_version"] <= FORMAT_VERSION:
                return cls(state["history"], state["plateau"], weights, optimizer, best)
        except Exception:  # What a bad byte raises depends on which of four parsers meets it.
            raise InputError(f"{path} is damaged; pass --overwrite to start again") from None
        raise InputError(f"{path} was written by a newer narw_tf; upgrade narw_tf")
