"""The false alarms that a user's model states, against those that it raises in other background.

  python -m experiments.false_alarms ../shared/data

Each model learns from 16 calls, other clips, and all but one of the background recordings. It then
scans the one left out.
"""

import argparse
from pathlib import Path

import pandas as pd

import narw_tf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds clips/ and recordings/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/false_alarms"))
    arguments = parser.parse_args()
    recordings = sorted((arguments.data / "recordings/background").iterdir())
    print("| Left out | Stated per hour | Measured |\n|---|---|---|")
    for seed, left_out in enumerate(recordings, 1):
        config = narw_tf.RunConfig(
            data=[arguments.data / "clips/train", *(p for p in recordings if p != left_out)],
            unlisted_are_call_free=True,
            positives=16,
            negatives=1024,
            seed=seed,
            output_dir=arguments.work_dir / f"model_{seed}",
        )
        model = narw_tf.train(config).output_dir
        ((_, per_hour, low, high, _),) = narw_tf.load_model(model).false_alarms
        scan = narw_tf.scan_recordings(
            narw_tf.DetectConfig(paths=left_out, model=model, output_dir=model / "scan")
        )
        count = len(pd.read_csv(scan.output_dir / "detections.csv"))
        measured = f"{count / scan.metrics['hours_scanned']:.0f} ({count} in all)"
        print(f"| {left_out.stem} | {per_hour:g} ({low:g} to {high:g}) | {measured} |", flush=True)


if __name__ == "__main__":
    main()
