"""Running cells, in a process of their own or on Dask, so that a failed one stops no other."""

import json
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import pandas as pd

import narw_tf
from experiments.study.grids import VARIANTS, Cell
from experiments.study.results import DEFAULTS, FLAGS, METRICS, RETRIEVAL, Row, clip_columns

Work = Callable[[Cell], list[Row]]
Finished = Iterator[tuple[Cell, list[Row] | BaseException]]

RATE_FACTORS = (1 / 3, 3)  # Tried beside the default rate.
PATIENCE = 6  # Twice the plateau's, so that a lower rate gets its chance.
MOST_STEPS = {"resnet18": 1000, "lenet": 10_000}

_CELLS_PER_PROCESS = 2  # TensorFlow never frees a traced model.
_PRETRAINING: dict[str, Any] = {"scenario": "balanced_scratch", "positives": 2048, "steps": 500}


def run_cell(
    cell: Cell,
    *,
    protocol: str,
    seeds: Sequence[int],
    work_dir: Path,
    settings: dict[str, Any],
    commit: str,
) -> list[Row]:
    """Train a cell with each seed. A search judges rates on the first seed's validation clips."""
    folder = work_dir / "-".join(map(str, (protocol, *cell)))
    flags = {name: value for name, value in cell._asdict().items() if name != "variant"}
    flags |= VARIANTS[cell.variant]
    if protocol != DEFAULTS and cell.scenario != "field":  # Its rate anneals over a set length.
        flags |= {"steps": MOST_STEPS[flags.get("backbone", "resnet18")], "patience": PATIENCE}
    if cell.variant == "acoustic":
        # The bundled model has heard all of the calls, so this one hears simulated audio alone.
        config = narw_tf.RunConfig(**_PRETRAINING, output_dir=folder / "pretraining")
        flags["init"] = narw_tf.train(config).output_dir
    flags |= settings

    def run(seed: int, rate: float | None) -> Row:
        own = {"seed": seed, "output_dir": folder / f"seed_{seed}_rate_{rate or 'default'}"}
        own |= {"learning_rate": rate} if rate else {}
        return {"protocol": protocol, **cell._asdict(), **_train(flags | own, commit)}

    rate = None
    if protocol != DEFAULTS:
        usual = run(seeds[0], None)["learning_rate"]
        rates = [None, *(float(f"{usual * factor:.1g}") for factor in RATE_FACTORS)]
        rate = min(rates, key=lambda each: run(seeds[0], each)["validation_loss"])
    return [run(seed, rate) for seed in seeds]


def _train(flags: dict[str, Any], commit: str) -> Row:
    """Train once, and keep the row in place of the model, which takes 45 MB."""
    folder: Path = flags["output_dir"]
    if not (record := folder / "row.json").exists():
        metrics = narw_tf.train(narw_tf.RunConfig(**flags)).metrics
        config = json.loads((folder / "config.json").read_bytes())
        clips = pd.read_csv(folder / "predictions.csv", dtype=str, keep_default_na=False)
        call = metrics["class_names"][1]
        is_call, is_predicted = (clips[["label", "predicted"]] == call).to_numpy().T
        best = next(each for each in metrics["history"] if each["step"] == metrics["best_step"])
        row = {
            **{name: config[name] for name in FLAGS},
            **{name: metrics[name] for name in ("best_step", *METRICS, *RETRIEVAL)},
            **clip_columns(is_call, is_predicted, clips["score"].to_numpy(float)),
            "freeze_norm": bool(config["freeze_norm"]),
            "validation_loss": best["validation/loss"],
            "commit": commit,
        }
        record.with_suffix(".part").write_text(json.dumps(row))
        record.with_suffix(".part").replace(record)
        (folder / "model.keras").unlink()
    return dict(json.loads(record.read_bytes()))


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
