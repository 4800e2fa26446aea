"""What it costs to mark only a third of the calls, with and without screening the background.

  python -m experiments.partial_marks ../shared/data

Each seed marks every third of Stellwagen's 48 calls, starting from another one. The models are
scored on a scan of St Lawrence. Finished runs in the work folder are read, not repeated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import narw_tf

SEEDS = (1, 2, 3)
# What becomes of the other 32 calls. A blank label keeps all clips away, as cutting it out would.
CASES = ("cut_out", "screened", "unscreened", "cut_out_and_screened")


def event_ap(recordings: Path, folder: Path, case: str, seed: int) -> float:
    calls = pd.read_csv(recordings / "annotations.csv")
    is_trained = calls["filename"].str.startswith("NOPP6")
    is_other = is_trained & (np.arange(len(calls)) % len(SEEDS) != SEEDS.index(seed))
    marks = calls.assign(label=calls["label"].mask(is_other, ""))
    folder.mkdir(parents=True, exist_ok=True)
    marks = marks if case.startswith("cut_out") else marks[~is_other]
    marks.to_csv(folder / "marks.csv", index=False)
    calls[~is_trained].to_csv(folder / "truth.csv", index=False)
    model = narw_tf.train(
        data=recordings / "stellwagen",
        test_data=recordings / "st_lawrence",
        annotations=folder / "marks.csv",
        screen_background=case in ("screened", "cut_out_and_screened"),
        seed=seed,
        output_dir=folder / "model",
    ).output_dir
    scan = narw_tf.scan_recordings(
        paths=recordings / "st_lawrence", model=model, threshold=0.01, output_dir=folder / "scan"
    ).output_dir
    events = narw_tf.evaluate_events(
        detections=scan,
        data=recordings / "st_lawrence",
        annotations=folder / "truth.csv",
        output_dir=folder / "events",
    )
    return float(events.metrics["average_precision"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds recordings/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/partial_marks"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    print("| The other calls | Event AP | By seed |\n|---|---|---|")
    for case in arguments.cases:
        figures = [
            event_ap(arguments.data / "recordings", arguments.work_dir / f"{case}_{n}", case, n)
            for n in SEEDS
        ]
        by_seed = ", ".join(f"{figure:.3f}" for figure in figures)
        print(f"| {case} | {np.mean(figures):.3f} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
