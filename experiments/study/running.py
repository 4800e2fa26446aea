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
from experiments.study.grids import BASELINE, IMBALANCED, MANY, VARIANTS, Cell, cell
from experiments.study.results import (
    BEFORE_TESTING,
    DEFAULTS,
    FLAGS,
    METRICS,
    RETRIEVAL,
    TRIAL,
    Results,
    Row,
    clip_columns,
)

Work = Callable[[Cell], list[Row]]
Finished = Iterator[tuple[Cell, list[Row] | BaseException]]

RATES = {
    "scratch": (1e-3, 3e-3, 1e-2),
    "pretrained": (3e-5, 1e-4, 3e-4),
    "field": (2e-3, 6e-3, 2e-2),
}
BATCH_SIZE = 20  # Which both balanced and oversampled batches fill exactly.
PATIENCE = 4
TRIAL_STEPS = {"resnet18": 60, "lenet": 300}
MOST_STEPS = {"resnet18": 3000, "lenet": 10_000}

_CELLS_PER_PROCESS = 4  # TensorFlow never frees a traced model.
PRETRAINING: dict[str, Any] = {
    "loss": "triplet",
    "scenario": "balanced_scratch",
    "positives": 1024,
    "learning_rate": 1e-3,
    "batch_size": BATCH_SIZE,
    "steps": 300,
    "steps_per_epoch": 100,
}


def start_of(point: Cell) -> str:
    return point.scenario.split("_")[-1]


def searched_cell(point: Cell) -> Cell:
    """Where a cell's rate is chosen: once for each loss and start, with enough calls to judge."""
    if point.variant == BASELINE.variant:
        return point
    scenario = {name.split("_")[-1]: name for name in IMBALANCED}.get(
        start_of(point), point.scenario
    )
    sampling = "positive_only" if point.sampling == "positive_only" else "balanced"
    return cell(point.loss, sampling, scenario, MANY)


def protocol_flags(point: Cell, protocol: str) -> dict[str, Any]:
    """The flags by which a protocol differs from the defaults of `run`."""
    backbone = VARIANTS[point.variant].get("backbone", "resnet18")
    if protocol == DEFAULTS or point.scenario == "field":  # Its rate anneals over a set length.
        return {}
    flags = {"batch_size": BATCH_SIZE, "patience": PATIENCE, "steps_per_epoch": 20}
    flags["steps"] = (TRIAL_STEPS if protocol == TRIAL else MOST_STEPS)[backbone]
    if start_of(point) == "pretrained":
        flags["freeze_norm"] = True
        # These learn a few calls by heart within some 25 steps.
        if point.sampling != "random" and protocol != TRIAL and point.positives <= MANY:
            is_few = point.positives < MANY // 2 and point.variant != "augmented"
            flags["steps_per_epoch"] = 5 if is_few else 10
    elif backbone == "resnet18" and point.positives > MANY:
        flags["steps_per_epoch"] = 40  # They improve for long, with setbacks of up to 80 steps.
    return flags


def run_cell(
    wanted: Cell,
    *,
    protocol: str,
    seeds: Sequence[int],
    results: Results,
    work_dir: Path,
    settings: dict[str, Any],
    commit: str,
) -> list[Row]:
    """Train a cell with each seed that the table lacks. A search judges rates on the first seed."""

    def run(protocol: str, point: Cell, seed: int, rate: float | None) -> Row:
        flags = {name: value for name, value in point._asdict().items() if name != "variant"}
        flags |= {"learning_rate": rate} | protocol_flags(point, protocol) | VARIANTS[point.variant]
        if point.variant == "acoustic":
            # The bundled model has heard all of the calls, so this one hears simulated audio alone.
            config = narw_tf.RunConfig(**PRETRAINING, output_dir=work_dir / "pretraining")
            flags["init"] = narw_tf.train(config).output_dir
        folder = work_dir / "-".join(map(str, (protocol, *point))) / f"seed_{seed}_rate_{rate}"
        flags |= {"seed": seed, "output_dir": folder}
        return {"protocol": protocol, **point._asdict(), **_train(flags | settings, commit)}

    missing = [seed for seed in seeds if seed not in set(results.rows(wanted, protocol)["seed"])]
    if protocol == DEFAULTS:
        return [run(protocol, wanted, seed, None) for seed in missing]
    searched = searched_cell(wanted)
    # The table's search stands, since another CPU might rank the rates differently.
    trials = results.rows(searched, TRIAL).to_dict("records") or [
        run(TRIAL, searched, seeds[0], rate) for rate in RATES[start_of(wanted)]
    ]
    rate = min(trials, key=lambda trial: trial["validation_loss"])["learning_rate"]
    # A trial's test figures are no result, and nothing may be chosen by them.
    rows = [{name: trial[name] for name in BEFORE_TESTING} for trial in trials]
    return rows + [run(protocol, wanted, seed, rate) for seed in missing]


def _train(flags: dict[str, Any], commit: str) -> Row:
    """Train once. The row is kept, so that a finished run's clips need not be read again."""
    folder: Path = flags["output_dir"]
    if not (record := folder / "row.json").exists():
        metrics = narw_tf.train(narw_tf.RunConfig(**flags, metrics_only=True)).metrics
        config = json.loads((folder / "config.json").read_bytes())
        clips = pd.read_csv(folder / "predictions.csv", dtype=str, keep_default_na=False)
        call = metrics["class_names"][1]
        is_call, is_predicted = (clips[["label", "predicted"]] == call).to_numpy().T
        epochs = {epoch["step"]: epoch for epoch in metrics["history"]}
        row = {
            **{name: config[name] for name in FLAGS},
            **{name: metrics[name] for name in ("best_step", *METRICS, *RETRIEVAL)},
            **clip_columns(is_call, is_predicted, clips["score"].to_numpy(float)),
            "precision": metrics["trained_in"],
            "freeze_norm": bool(config["freeze_norm"]),
            "last_step": max(epochs),
            "validation_loss": epochs[metrics["best_step"]]["validation/loss"],
            "commit": commit,
        }
        record.with_suffix(".part").write_text(json.dumps(row))
        record.with_suffix(".part").replace(record)
    return dict(json.loads(record.read_bytes()))


def run_here(work: Work, cells: Sequence[Cell]) -> Finished:
    waiting = list(cells)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for point in waiting[:_CELLS_PER_PROCESS]:
                future = process.submit(work, waiting.pop(0))
                yield point, future.exception() or future.result()
                if isinstance(future.exception(), BrokenProcessPool):
                    break


def run_on_dask(work: Work, cells: Sequence[Cell], scheduler: str) -> Finished:
    import distributed

    with distributed.Client(scheduler) as client:
        # A run seeds its whole process, so two must never share one.
        if max(client.nthreads().values(), default=1) > 1:
            raise narw_tf.InputError("start the Dask workers with --nthreads=1")
        futures = {client.submit(work, point): point for point in cells}
        for future in distributed.as_completed(futures):
            yield futures[future], future.exception() or future.result()
