"""Train the model that ships in the package.

  python -m experiments.bundled_model ../shared/data

It learns from clips/train, recordings/background and the humpback recordings of 2009-01-11. The
last fifth of each recording is held out, and sets the detection threshold. A first, short model
finds the sounds in the rest that are most like upcalls, and the final one sees those more often.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import narw_tf

BUNDLED_FILE = Path(narw_tf.__file__).parent / "models" / "bundled.keras"
RATE_HZ, CLIP_SAMPLES = 1000, 2000
HOP_SAMPLES = {"humpback/*_20090111_*": 700, "background/*": 2000}
HELD_OUT_SHARE = 0.2
FIRST_STEPS, FINAL_STEPS = 800, 5000
HARD_SOUNDS, HARD_OFFSETS_SAMPLES = 150, (-300, -150, 0, 150, 300)


def read_audio(path: Path) -> np.ndarray:
    return np.concatenate(list(narw_tf.stream_audio(path)))[:, 0]


def write_audio(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE_HZ, "FLOAT")


def write_clips(folder: Path, name: str, signal: np.ndarray, starts: Iterable[int]) -> None:
    for start in starts:
        if 0 <= start <= len(signal) - CLIP_SAMPLES:
            write_audio(folder / "noise" / f"{name}_{start}.wav", signal[start:][:CLIP_SAMPLES])


def split_recordings(recordings: Path, work_dir: Path) -> dict[str, np.ndarray]:
    """Write both parts of each recording, and clips of the first. Returns those first parts."""
    seen = {}
    for pattern, hop in HOP_SAMPLES.items():
        for path in sorted(recordings.glob(pattern)):
            signal = read_audio(path)
            seen[path.name], held_out = np.split(
                signal, [round(len(signal) * (1 - HELD_OUT_SHARE))]
            )
            write_audio(work_dir / "seen" / path.name, seen[path.name])
            write_audio(work_dir / "held_out" / path.name, held_out)
            write_clips(work_dir / "clips", path.stem, seen[path.name], range(0, len(signal), hop))
    return seen


def peaks(run: narw_tf.Result, recordings: Path) -> tuple[pd.DataFrame, float]:
    """Every peak, best first, and the hours scanned."""
    folder = run.output_dir.with_name(f"{run.output_dir.name}_{recordings.name}")
    scan = narw_tf.scan_recordings(
        narw_tf.DetectConfig(paths=recordings, model=run.output_dir, threshold=0, output_dir=folder)
    )
    detections = pd.read_csv(folder / "detections.csv").sort_values("score", ascending=False)
    return detections, scan.metrics["hours_scanned"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds clips/ and recordings/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/bundled"))
    arguments = parser.parse_args()
    work_dir, clips = arguments.work_dir, arguments.data / "clips"

    def train(name: str, extra_clips: list[str], steps: int) -> narw_tf.Result:
        data = [clips, *(work_dir / each for each in extra_clips)]
        return narw_tf.train(narw_tf.RunConfig(data=data, steps=steps, output_dir=work_dir / name))

    seen = split_recordings(arguments.data / "recordings", work_dir)
    hardest, _ = peaks(train("first", ["clips"], FIRST_STEPS), work_dir / "seen")
    for row in hardest[:HARD_SOUNDS].itertuples():
        start = round((row.start + row.end) / 2 * RATE_HZ) - CLIP_SAMPLES // 2
        starts = [start + offset for offset in HARD_OFFSETS_SAMPLES]
        write_clips(
            work_dir / "hard", f"hard_{Path(row.filename).stem}", seen[row.filename], starts
        )
    final = train("final", ["clips", "hard"], FINAL_STEPS)

    false_alarms, hours = peaks(final, work_dir / "held_out")
    model = narw_tf.load_model(final.output_dir)
    # The run's own threshold stands if it is higher: its validation clips hold harder sounds.
    # No false alarm in so little audio cannot vouch for a rate below one in it.
    just_above = float(np.floor(false_alarms["score"].max() * 100) + 1) / 100
    model.detection_threshold = max(just_above, round(model.detection_threshold, 2))
    model.detection_false_per_hour = round(1 / hours, 1)
    model.save(BUNDLED_FILE)
    print(f"Wrote {BUNDLED_FILE}, with a detection threshold of {model.detection_threshold}.")


if __name__ == "__main__":
    main()
