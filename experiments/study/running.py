"""Running cells, in a process of their own or on Dask, so that a failed one stops no other."""

import json
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import narw_tf
from experiments.study.grids import Cell
from experiments.study.results import METRICS, Outcome

Work = Callable[[Cell], Outcome]
Finished = Iterator[tuple[Cell, Outcome | BaseException]]

_CELLS_PER_PROCESS = 8  # TensorFlow never frees a traced model.


def run_cell(cell: Cell, *, work_dir: Path, settings: dict[str, Any], commit: str) -> Outcome:
    folder = work_dir / "-".join(str(value) for value in cell if value is not None)
    metrics = narw_tf.train(
        narw_tf.RunConfig(**cell._asdict(), **settings, output_dir=folder)
    ).metrics
    (folder / "model.keras").unlink(missing_ok=True)  # 45 MB each, and the row can make it again.
    config = json.loads((folder / "config.json").read_bytes())
    clips = pd.read_csv(folder / "predictions.csv", dtype=str, keep_default_na=False)
    call = metrics["class_names"][1]
    return Outcome(
        {
            **{name: config[name] for name in Cell._fields},
            **{name: metrics[name] for name in METRICS},
            "commit": commit,
        },
        is_call=(clips["label"] == call).to_numpy(),
        is_predicted=(clips["predicted"] == call).to_numpy(),
        scores=clips["score"].to_numpy(np.float32),
    )


def run_here(work: Work, cells: Sequence[Cell]) -> Finished:
    waiting = list(cells)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for cell in waiting[:_CELLS_PER_PROCESS]:
                future = process.submit(work, waiting.pop(0))
                yield cell, future.exception() or future.result()
                if isinstance(future.exception(), BrokenProcessPool):
                    break


def run_on_dask(work: Work, cells: Sequence[Cell], scheduler: str) -> Finished:
    import distributed

    with distributed.Client(scheduler) as client:
        # A run seeds its whole process, so two must never share one.
        if max(client.nthreads().values(), default=1) > 1:
            raise narw_tf.InputError("start the Dask workers with --nthreads=1")
        futures = {client.submit(work, cell): cell for cell in cells}
        for future in distributed.as_completed(futures):
            yield futures[future], future.exception() or future.result()
