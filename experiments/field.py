"""The figures of the `field` scenario on the test clips, and what each ingredient adds at 16 calls.

  python -m experiments.field ../shared/data/clips

Prints the tables of docs/results.md. Finished runs in the work folder are read, not repeated.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import narw_tf
from experiments.bundled_model import read_audio

SEEDS = (1, 2, 3)
FEW = {"positives": 16, "negatives": 1024}
SIZES: dict[str, dict[str, Any]] = {
    "16 : 1,024": FEW,
    "128 : 1,024": {**FEW, "positives": 128},
    "All": {},
}
AUGMENTATIONS = ("shift", "speed", "mix", "mask", "ocean")
WITHOUT: dict[str, dict[str, Any]] = {
    "Simulated upcalls": {"simulated_calls": "off"},
    **{
        f"`{name}`": {"augment": ",".join(other for other in AUGMENTATIONS if other != name)}
        for name in AUGMENTATIONS
    },
}


def train(
    data: Path, work_dir: Path, settings: dict[str, Any], seeds: Sequence[int]
) -> list[narw_tf.Result]:
    name = "_".join(f"{flag}={value}" for flag, value in settings.items()) or "all"
    return [
        narw_tf.train(
            narw_tf.RunConfig(
                data=data, output_dir=work_dir / f"{name}_{seed}", seed=seed, **settings
            )
        )
        for seed in seeds
    ]


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f}" + f" ({min(values):.3f} to {max(values):.3f})" * (
        len(values) > 1
    )


def print_row(title: str, results: list[narw_tf.Result]) -> None:
    figures = (spread([result.metrics[name] for result in results]) for name in ("f1", "roc_auc"))
    print(f"| {title} | {' | '.join(figures)} |", flush=True)


def f1_at_one_half(result: narw_tf.Result) -> float:
    clips = pd.read_csv(result.output_dir / "predictions.csv")
    return float(f1_score(clips["label"] == result.metrics["class_names"][1], clips["score"] > 0.5))


def print_invariances(data: Path, results: list[narw_tf.Result]) -> None:
    files = sorted((data / "test").glob("*/*"))
    clips = np.array([read_audio(file) for file in files])
    moved, silent = [], []
    for model in (narw_tf.load_model(result.output_dir) for result in results):
        plain, *others = (model.predict(clips * 10 ** (db / 20), verbose=0) for db in (0, -30, 30))
        moved.append(np.abs(np.array(others) - plain).max())
        silent.append(float(model(0 * clips[:1])[0, 1]))
    print(f"\n±30 dB moves a score by at most {max(moved):.1e}.")
    print(f"Silence scores at most {max(silent):.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/field"))
    parser.add_argument("--ingredient_seeds", type=int, nargs="+", default=SEEDS[:1])
    parser.add_argument("--few", action="store_true", help="stop after the runs on 16 calls")
    arguments = parser.parse_args()
    data, work_dir = arguments.data, arguments.work_dir

    print("| Calls : background | F1 | ROC AUC |\n|---|---|---|")
    results = []
    for title, settings in SIZES.items():
        print_row(title, runs := train(data, work_dir, settings, SEEDS if settings else SEEDS[:1]))
        results += runs
        if arguments.few:
            break
    print_invariances(data, results)
    if arguments.few:
        return

    print("\n| Without | F1 | ROC AUC |\n|---|---|---|")
    seeds = arguments.ingredient_seeds
    print_row("Nothing", whole := train(data, work_dir, FEW, seeds))
    print(f"| The fitted threshold (0.5 instead) | {spread([*map(f1_at_one_half, whole)])} | |")
    for title, settings in WITHOUT.items():
        print_row(title, train(data, work_dir, {**FEW, **settings}, seeds))


if __name__ == "__main__":
    main()
