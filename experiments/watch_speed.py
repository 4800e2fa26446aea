"""How soon `detect --watch` reports a call, and whether its memory grows.

  python -m experiments.watch_speed [delay] [memory] [--archive=10000] [--fed=2000] [--work=FOLDER]

delay   from a file's last byte to its row in detections.csv, after an archive has been scanned
memory  resident memory while files are fed, and deleted once they are scanned

The audio is simulated: contiguous files of 4 s at 1 kHz, with a rising sweep in every tenth. With
--work, the archive and its scan are kept for the next time.
"""

import argparse
import io
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import soundfile

FILE_S, RATE_HZ, TRIALS, BATCH = 4, 1000, 20, 20


@cache
def content(has_call: bool) -> bytes:
    samples = np.random.default_rng(0).normal(0, 600, FILE_S * RATE_HZ)
    time_s = np.arange(RATE_HZ) / RATE_HZ
    samples[1500:2500] += has_call * 1500 * np.sin(2 * np.pi * (90 + 45 * time_s) * time_s)
    soundfile.write(file := io.BytesIO(), samples.astype(np.int16), RATE_HZ, format="WAV")
    return file.getvalue()


def write_file(folder: Path, number: int, has_call: bool) -> Path:
    start = datetime(2024, 3, 1) + timedelta(seconds=number * FILE_S)
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / f"buoy_{start:%Y%m%d_%H%M%S}.wav").write_bytes(content(has_call))
    return path


def detect(data: Path | str, out: Path, model: str) -> list[str]:
    flags = [f"--output_dir={out}", f"--model={model}"]
    return [sys.executable, "-m", "narw_tf.detect", str(data), *flags]


@contextmanager
def watching(command: list[str], log: Path) -> Iterator[psutil.Process]:
    with log.open("w") as file, subprocess.Popen([*command, "--watch"], stderr=file) as process:
        try:
            wait_for("Watching", log)
            yield psutil.Process(process.pid)
            process.send_signal(signal.SIGTERM)
            process.wait()
        finally:
            process.kill()


def wait_for(text: str, path: Path) -> None:
    """Wait five minutes or so for a text near the end of a file."""
    for _ in range(6000):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 20_000, 0))
            if text.encode() in file.read():
                return
        time.sleep(0.05)
    raise TimeoutError(f"{text} never came to {path}")


def delay(work: Path, model: str, archive: int) -> None:
    data, out = work / f"archive{archive}", work / f"scan{archive}"
    if not (out / "metrics.json").exists():
        for number in range(len(list(data.glob("*"))), archive):
            write_file(data, number, number % 10 == 0)
    command = [*detect(data, out, model), "--keep_removed"]
    subprocess.run(command, check=True)
    first, delays_s = len(list(data.iterdir())), []
    with watching(command, work / "log") as process:
        cpu_s = sum(process.cpu_times()[:2])
        for number in range(first, first + TRIALS):
            path = write_file(data, number, True)
            began = time.monotonic()
            wait_for(path.name, out / "detections.csv")
            delays_s.append(time.monotonic() - began)
            time.sleep(1.5)
        cpu_s = sum(process.cpu_times()[:2]) - cpu_s
    print(
        f"After {first:,} files: median {statistics.median(delays_s):.1f} s, longest "
        f"{max(delays_s):.1f} s of {TRIALS}; {cpu_s:.1f} s of CPU in all"
    )


def memory(work: Path, model: str, fed: int) -> None:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        (data := Path(scratch, "data")).mkdir()
        with watching(detect(data, data.with_name("out"), model), work / "log2") as process:
            for first in range(0, fed, BATCH):
                paths = [write_file(data, n, n % 10 == 0) for n in range(first, first + BATCH)]
                for path in paths:
                    wait_for(path.name, data.with_name("out") / "effort.csv")
                    path.unlink()
                if (done := first + BATCH) % (10 * BATCH) == 0 or done >= fed:
                    megabytes, cpu_s = process.memory_info().rss / 1e6, sum(process.cpu_times()[:2])
                    print(f"{done:6,} files: {megabytes:.0f} MB, {cpu_s:.1f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["delay", "memory"])
    parser.add_argument("--archive", type=int, default=10_000)
    parser.add_argument("--fed", type=int, default=2000)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.work or Path(scratch)).mkdir(exist_ok=True)
        if "delay" in arguments.parts:
            delay(work, arguments.model, arguments.archive)
        if "memory" in arguments.parts:
            memory(work, arguments.model, arguments.fed)


if __name__ == "__main__":
    main()
