"""Peak memory and speed of streaming 1 h and 10 h of audio.

  python -m experiments.reader_memory [--rate_hz=48000] [--format=flac]

Each file is read by a process of its own, whose peak resident memory is reported.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import narw_tf

HOURS = (1, 10)


def write_noise(path: Path, hours: int, rate_hz: int) -> None:
    second = np.random.default_rng(0).integers(-3000, 3000, rate_hz, np.int16)
    with soundfile.SoundFile(path, "w", rate_hz, channels=1) as file:
        for _ in range(hours * 3600):
            file.write(second)


def read(path: Path) -> tuple[float, float, float]:
    """Seconds of audio, seconds taken, and the peak memory in MB."""
    blocks = narw_tf.stream_audio(path)
    start_s = time.perf_counter()
    audio_s = sum(map(len, blocks)) / 1000
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return audio_s, time.perf_counter() - start_s, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate_hz", type=int, default=2000)
    parser.add_argument("--format", default="wav")
    flags = parser.parse_args()
    print("hours  peak MB  x real time")
    for hours in HOURS:
        with (
            tempfile.TemporaryDirectory() as scratch,
            multiprocessing.get_context("spawn").Pool(1) as fresh,
        ):
            path = Path(scratch, f"noise.{flags.format}")
            write_noise(path, hours, flags.rate_hz)
            audio_s, taken_s, peak_mb = fresh.apply(read, [path])
        print(f"{audio_s / 3600:5g}  {peak_mb:7.1f}  {audio_s / taken_s:11,.0f}")


if __name__ == "__main__":
    main()
