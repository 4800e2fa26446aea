"""Train the model that ships in the package.

  python -m experiments.bundled_model ../shared/data

It learns from clips/train, recordings/background and the humpback recordings of 2009-01-11. The
last fifth of each recording is held out, to check the detection threshold. A first, short model
finds the sounds in the rest that are most like upcalls, also when played slower and faster, and the
final one sees those more often.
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
HELD_OUT_SHARE, MISSED_CALL_SHARE = 0.2, 0.1
FIRST_STEPS, FINAL_STEPS = 800, 8000
HARD_SOUNDS, HARD_OFFSETS_SAMPLES = 300, (-250, 0, 250)
PLAYBACK_RATES_HZ = (800, 1000, 1250)  # Song changes from year to year, and we have one day's.
# All real calls come from one kind of buoy, so its sound must not be a cue.
AUGMENT = "shift,speed,mix,mask,echo,colour"


def read_audio(path: Path) -> np.ndarray:
    return np.concatenate(list(narw_tf.stream_audio(path)))[:, 0]


def write_audio(path: Path, samples: np.ndarray, rate_hz: int = RATE_HZ) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, "FLOAT")


def write_clips(folder: Path, name: str, signal: np.ndarray, starts: Iterable[int]) -> None:
    for start in starts:
        if 0 <= start <= len(signal) - CLIP_SAMPLES:
            write_audio(folder / "noise" / f"{name}_{start}.wav", signal[start:][:CLIP_SAMPLES])


def split_recordings(recordings: Path, work_dir: Path) -> None:
    """Write both parts of each recording, and clips of the first."""
    for pattern, hop in HOP_SAMPLES.items():
        for path in sorted(recordings.glob(pattern)):
            signal = read_audio(path)
            seen, held_out = np.split(signal, [round(len(signal) * (1 - HELD_OUT_SHARE))])
            for rate_hz in PLAYBACK_RATES_HZ:
                write_audio(work_dir / "seen" / f"at_{rate_hz}_hz_{path.name}", seen, rate_hz)
            write_audio(work_dir / "held_out" / path.name, held_out)
            write_clips(work_dir / "clips", path.stem, seen, range(0, len(seen), hop))


def write_hard_clips(hardest: pd.DataFrame, work_dir: Path) -> None:
    for filename, rows in hardest.groupby("filename"):
        path = work_dir / "seen" / str(filename)
        starts = ((rows["start"] + rows["end"]) / 2 * RATE_HZ).round() - CLIP_SAMPLES // 2
        shifted = [int(start) + offset for start in starts for offset in HARD_OFFSETS_SAMPLES]
        write_clips(work_dir / "hard", path.stem, read_audio(path), shifted)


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
        return narw_tf.train(
            narw_tf.RunConfig(data=data, augment=AUGMENT, steps=steps, output_dir=work_dir / name)
        )

    split_recordings(arguments.data / "recordings", work_dir)
    hardest, _ = peaks(train("first", ["clips"], FIRST_STEPS), work_dir / "seen")
    write_hard_clips(hardest[:HARD_SOUNDS], work_dir)
    final = train("final", ["clips", "hard"], FINAL_STEPS)

    false_alarms, hours = peaks(final, work_dir / "held_out")
    model = narw_tf.load_model(final.output_dir)
    calls = np.array([read_audio(path) for path in sorted((clips / "train" / "upcall").iterdir())])
    # So little audio lacks the rarer look-alikes, so go as high as most calls allow. The run's own
    # threshold is of no use: it is set by the calls that are labelled as background.
    most_calls_pass = np.quantile(model.predict(calls, 256, verbose=0)[:, 1], MISSED_CALL_SHARE)
    just_above = false_alarms["score"].max() + 0.01
    model.detection_threshold = round(float(max(just_above, most_calls_pass)), 2)
    # No false alarm in it cannot vouch for a rate below one in it.
    model.detection_false_per_hour = round(1 / hours, 1)
    model.save(BUNDLED_FILE)
    print(f"Wrote {BUNDLED_FILE}, with a detection threshold of {model.detection_threshold}.")


if __name__ == "__main__":
    main()
