"""Speed and peak memory of `python -m narw_tf.detect`, start-up and report included.

  python -m experiments.scan_speed [memory] [speed] [short_files] [--model=bundled]
  python -m experiments.scan_speed beside --checkout=FOLDER
  python -m experiments.scan_speed two_models --second_model=MODEL

speed        24 h at 2 kHz, against a plain float32 ResNet-18 on windows every 0.5 s
short_files  6 h at 2 kHz in one file and in files of 10 s: their scores and processor time
memory       2 h, 24 h, and 10,000 files of many lengths, all contiguous
beside       24 h at 2 kHz and 12 h at 48 kHz, in turns with another checkout of narw_tf
two_models   12 h at 48 kHz with two models at once, against a scan with each

The audio is simulated: noise, with a rising sweep every minute.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

TURNS = 3
BASELINE_STEP_S = 0.5
BASELINE_BATCH, BASELINE_BATCHES = 64, 20


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def write_recordings(folder: Path, rate_hz: int, durations_s: Iterable[int]) -> Path:
    rng = np.random.default_rng(0)
    minute = rng.normal(0, 600, 60 * rate_hz)
    time_s = np.arange(rate_hz) / rate_hz
    minute[2 * rate_hz : 3 * rate_hz] += 900 * np.sin(2 * np.pi * (90 + 45 * time_s) * time_s)
    samples, start = minute.astype(np.int16), datetime(2024, 3, 1)
    folder.mkdir()
    for duration_s in durations_s:
        with soundfile.SoundFile(folder / f"{start:%Y%m%d_%H%M%S}.wav", "w", rate_hz, 1) as file:
            for done_s in range(0, duration_s, 60):
                file.write(samples[: (duration_s - done_s) * rate_hz])
        start += timedelta(seconds=duration_s)
    return folder


def run(*arguments: object, checkout: Path | None = None) -> Cost:
    start_s = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=checkout) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    seconds = time.perf_counter() - start_s
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def detect(folder: Path, model: str, *flags: str, checkout: Path | None = None) -> Cost:
    return run(
        "-m",
        "narw_tf.detect",
        folder,
        f"--model={model}",
        f"--output_dir={folder}_out",
        *flags,
        checkout=checkout,
    )


def baseline_speed() -> float:
    """Times real time in the fastest batch. No start-up, reading or spectrogram is counted."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # The faster kernels, as in training.
    import keras
    from keras import layers

    def convolved(maps: Any, filters: int, size: int, strides: int) -> Any:
        maps = layers.Conv2D(filters, size, strides, "same", use_bias=False)(maps)
        return layers.BatchNormalization()(maps)

    images = keras.Input((94, 129, 1))
    maps = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(convolved(images, 64, 7, 2)))
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = filters // maps.shape[-1]
        inner = convolved(layers.ReLU()(convolved(maps, filters, 3, strides)), filters, 3, 1)
        maps = layers.ReLU()(inner + (convolved(maps, filters, 1, 2) if strides > 1 else maps))
    model = keras.Model(images, layers.Dense(2, "softmax")(layers.GlobalAveragePooling2D()(maps)))
    batch = np.random.default_rng(0).normal(size=(BASELINE_BATCH, 94, 129, 1)).astype(np.float32)
    times_s = timeit.repeat(
        lambda: model.predict_on_batch(batch), number=1, repeat=BASELINE_BATCHES
    )
    return BASELINE_BATCH * BASELINE_STEP_S / min(times_s)


def speed(scratch: Path, flags: argparse.Namespace) -> None:
    folder = write_recordings(scratch / "day", 2000, [900] * 96)
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        baseline = fresh.apply(baseline_speed)
    seconds, cpu_seconds, _ = detect(folder, flags.model)
    print(f"ResNet-18 every 0.5 s: {baseline:,.0f} x real time")
    print(
        f"24 h at 2 kHz: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), "
        f"{86400 / seconds:,.0f} x real time, {86400 / seconds / baseline:.0f} x ResNet-18"
    )
    print(f"  repeated: {detect(folder, flags.model).seconds:.1f} s")
    print(f"  another threshold: {detect(folder, flags.model, '--threshold=0.4').seconds:.1f} s")


def beside(scratch: Path, flags: argparse.Namespace) -> None:
    high = write_recordings(scratch / "high", 48_000, [3600])
    link_hours(high, 12)
    folders = {"2 kHz": write_recordings(scratch / "day", 2000, [900] * 96), "48 kHz": high}
    sides = {"theirs": ("bundled", flags.checkout), "ours": (flags.model, None)}
    for title, folder in folders.items():
        costs: dict[str, list[Cost]] = {side: [] for side in sides}
        for _ in range(TURNS):
            for side, (model, checkout) in sides.items():
                costs[side].append(detect(folder, model, checkout=checkout))
                shutil.rmtree(f"{folder}_out")
        theirs, ours = (np.median(costs[side], axis=0) for side in sides)
        for name, their_cost, our_cost in zip(Cost._fields, theirs, ours, strict=True):
            ratio = their_cost / our_cost
            print(f"{title}, {name}: {our_cost:.1f} against {their_cost:.1f}; {ratio:.2f} x")


def link_hours(folder: Path, hours: int) -> None:
    """The folder's one hour is linked under other names, so the disk's speed plays no part."""
    (first,) = folder.iterdir()
    for hour in range(1, hours):
        start = datetime(2024, 3, 1) + timedelta(hours=hour)
        (folder / f"{start:%Y%m%d_%H%M%S}.wav").hardlink_to(first)


def two_models(scratch: Path, flags: argparse.Namespace) -> None:
    link_hours(folder := write_recordings(scratch / "high", 48_000, [3600]), 12)
    seconds, rows = [], []
    for models in [flags.model], [flags.second_model], [flags.model, flags.second_model]:
        more = [f"--model={model}" for model in models[1:]]
        seconds.append(detect(folder, models[0], *more, "--overwrite").seconds)
        rows.append(Path(f"{folder}_out/detections.csv").read_text().splitlines()[1:])
    is_same = sorted(rows[0] + rows[1]) == sorted(rows[2])
    print(
        f"Apart: {seconds[0]:.1f} s and {seconds[1]:.1f} s; together: {seconds[2]:.1f} s; ratio "
        f"{seconds[2] / sum(seconds[:2]):.2f}; the same {len(rows[2]):,} detections: {is_same}"
    )


def short_files(scratch: Path, flags: argparse.Namespace) -> None:
    whole = write_recordings(scratch / "whole", 2000, [6 * 3600])
    (cut := scratch / "cut").mkdir()
    blocks = soundfile.blocks(next(whole.iterdir()), 10 * 2000, dtype="int16")
    for number, block in enumerate(blocks):
        start = datetime(2024, 3, 1) + timedelta(seconds=10 * number)
        soundfile.write(cut / f"{start:%Y%m%d_%H%M%S}.wav", block, 2000)
    cpu_s, scores = [], []
    for folder in whole, cut:
        costs = [detect(folder, flags.model, "--overwrite") for _ in range(TURNS)]
        cpu_s.append(np.median([cost.cpu_seconds for cost in costs]))
        scores.append(
            np.loadtxt(f"{folder}_out/detections.csv", delimiter=",", skiprows=1, usecols=5)
        )
    print(
        f"One file: {cpu_s[0]:.1f} s of CPU; files of 10 s: {cpu_s[1]:.1f} s; ratio "
        f"{cpu_s[1] / cpu_s[0]:.2f}. The scores of their {len(scores[0]):,} and "
        f"{len(scores[1]):,} detections differ by up to {np.abs(scores[0] - scores[1]).max():g}."
    )


def memory(scratch: Path, flags: argparse.Namespace) -> None:
    cases = {
        "2 h in one file": [2 * 3600],
        "24 h in one file": [24 * 3600],
        "10,000 files of 3 to 30 s": np.random.default_rng(0).integers(3, 31, 10_000).tolist(),
    }
    for number, (title, durations_s) in enumerate(cases.items()):
        cost = detect(write_recordings(scratch / f"case{number}", 2000, durations_s), flags.model)
        print(f"{title}: {cost.peak_mb:,.0f} MB at the peak, {cost.seconds:.1f} s")


def main() -> None:
    # Memory comes first, as a child's peak counts from its parent's.
    parts = {part.__name__: part for part in (memory, speed, short_files, beside, two_models)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="Default: the first three.")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--second_model")
    parser.add_argument("--checkout", type=Path)
    flags = parser.parse_args()
    for part, flag in ("beside", "checkout"), ("two_models", "second_model"):
        if part in flags.parts and not vars(flags)[flag]:
            parser.error(f"{part} needs --{flag}")
    if unknown := set(flags.parts) - parts.keys():
        parser.error(f"{', '.join(unknown)} is unknown; choose from {', '.join(parts)}")
    for name in flags.parts or list(parts)[:3]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), flags)


if __name__ == "__main__":
    main()
