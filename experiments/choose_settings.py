"""Compare settings without touching the test clips.

  python -m experiments.choose_settings CLIPS/train '{"loss": "triplet", "margin": 0.2}' ...

512 clips of each class are set aside from the training folder, and each JSON object of settings is
trained on the rest and scored on those. One row per run goes to results/settings.csv.
"""

import argparse
import csv
import hashlib
import json
import random
from pathlib import Path

import narw_tf

RESULTS = Path(__file__).parent / "results" / "settings.csv"
SET_ASIDE_PER_CLASS = 512
SETTINGS = [
    "loss",
    "scenario",
    "positives",
    "negatives",
    "steps",
    "batch_size",
    "learning_rate",
    "margin",
    "pair_weight",
    "squared",
    "balanced_references",
    "freeze_norm",
    "patience",
    "seed",
]
METRICS = ("f1", "average_precision", "roc_auc")


def link_split(train_folder: Path, into: Path) -> None:
    for class_folder in sorted(train_folder.iterdir()):
        clips = sorted(class_folder.iterdir())
        random.Random(0).shuffle(clips)
        for index, clip in enumerate(clips):
            side = "test" if index < SET_ASIDE_PER_CLASS else "train"
            link = into / side / class_folder.name / clip.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(clip.resolve())


def record(result: narw_tf.Result) -> None:
    config = json.loads((result.output_dir / "config.json").read_text())
    row = [str(config[name]) for name in SETTINGS] + [f"{result.metrics[m]:.3f}" for m in METRICS]
    print(*row, flush=True)
    rows = list(csv.reader(RESULTS.read_text().splitlines()))[1:] if RESULTS.exists() else []
    rows = [old for old in rows if old[: len(SETTINGS)] != row[: len(SETTINGS)]] + [row]
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([[*SETTINGS, *METRICS], *sorted(rows)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_folder", type=Path)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/choose_settings"))
    arguments = parser.parse_args()
    data = arguments.work_dir / "clips"
    link_split(arguments.train_folder, data)
    for settings in arguments.settings:
        folder = arguments.work_dir / hashlib.sha256(settings.encode()).hexdigest()[:8]
        record(
            narw_tf.train(narw_tf.RunConfig(data=data, output_dir=folder, **json.loads(settings)))
        )


if __name__ == "__main__":
    main()
