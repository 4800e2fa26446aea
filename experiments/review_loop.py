"""One turn of detect, review and run from a weak model: event AP on other recordings.

    python -m experiments.review_loop ../shared/data/recordings [--model=bundled]

The weak model has heard only simulated audio. The annotations stand in for the analyst, who judges
its best detections in one half of the recordings. Each half is reviewed in turn, and the other is
scored. As a control, the weak model trains for as many further steps without the verdicts.
With --model, the turn starts from that model instead, and there is no control.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import narw_tf
from experiments.review_analyst import judge_best, review_command, serving

HALVES = {
    "A": ("stellwagen/*20090328*", "humpback/*20090111*"),
    "B": ("stellwagen/*20090401*", "st_lawrence/*", "humpback/*20090225*", "background/*"),
}


def link_half(recordings: Path, patterns: tuple[str, ...], half: Path) -> None:
    for path in (path for pattern in patterns for path in recordings.glob(pattern)):
        link = half / path.relative_to(recordings)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())


def detect(model: Path, half: Path) -> Path:
    output = half.with_name(f"{model.name}_on_{half.name}")
    config = narw_tf.DetectConfig(paths=half, model=model, threshold=0, output_dir=output)
    return narw_tf.scan_recordings(config).output_dir


def print_score(title: str, model: Path, half: Path, annotations: Path) -> None:
    found = detect(model, half)
    config = narw_tf.EvaluateEventsConfig(
        detections=found, annotations=annotations, data=half, output_dir=f"{found}_scored"
    )
    metrics = narw_tf.evaluate_events(config).metrics
    low, high = metrics["intervals"]["average_precision"]
    print(
        f"  {title:<8} AP {metrics['average_precision']:.3f} ({low:.2f} to {high:.2f}) on "
        f"{half.name}: {metrics['calls']} calls in {metrics['hours']:.2f} h",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="A folder with annotations.csv.")
    parser.add_argument("--model", type=Path, help="To start from, such as bundled.")
    parser.add_argument("--steps", type=int, default=200, help="Of each training.")
    parser.add_argument("--judged", type=int, default=100, help="Detections in each review.")
    parser.add_argument("--seed", type=int, default=42)
    options = parser.parse_args()
    annotations = options.recordings / "annotations.csv"
    calls = narw_tf.read_annotations(annotations, recordings=options.recordings)
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str, **settings: Any) -> Path:
            usual = {"steps": options.steps, "seed": options.seed}
            config = narw_tf.RunConfig(output_dir=Path(scratch, name), **usual | settings)
            return narw_tf.train(config).output_dir

        halves = [Path(scratch, name) for name in HALVES]
        for half in halves:
            link_half(options.recordings, HALVES[half.name], half)
        first = options.model or train("weak")
        models = {"before": first}
        if not options.model:
            models["control"] = train("control", init=first)
        for half, other in (halves, halves[::-1]):
            found = detect(first, half)
            with serving(review_command(found)) as address:
                counts = judge_best(address, calls, options.judged)
            print(f"{half.name}: {counts['confirmed']} confirmed, {counts['rejected']} rejected")
            verdicts = found / "reviewed.csv"
            taught = train(f"taught_{half.name}", init=first, data=half, annotations=verdicts)
            for title, model in (models | {"after": taught}).items():
                print_score(title, model, other, annotations)


if __name__ == "__main__":
    main()
