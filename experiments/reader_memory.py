"""Peak memory and speed of streaming 1 h and 10 h of audio.

  python -m experiments.reader_memory [--rate_hz=48000] [--format=flac]
  python -m experiments.reader_memory --decoding

Each file is read by a process of its own, whose peak resident memory is reported. With
--decoding, it gives the processor time of opening and decoding alone, without resampling.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
import timeit
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

import narw_tf
from narw_tf.recordings.reading import open_audio, probe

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


def print_decoding_costs(folder: Path) -> None:
    def decode(path: Path) -> None:
        with open_audio(path) as decoder:
            deque(decoder.blocks(), maxlen=0)

    def processor_s(work: Callable[[Path], object], path: Path, calls: int) -> float:
        timer = timeit.Timer(lambda: work(path), timer=time.process_time)
        return min(timer.repeat(3, calls)) / calls

    noise = np.random.default_rng(0).integers(-3000, 3000, 300 * 48_000, np.int16)
    print("48 kHz       ms to open 10 s  s to decode 1 h")
    for ending, subtype in ("wav", "PCM_16"), ("wav", "PCM_24"), ("flac", "PCM_16"):
        short, long = folder / f"short.{ending}", folder / f"long.{ending}"
        soundfile.write(short, noise[: 10 * 48_000], 48_000, subtype)
        soundfile.write(long, noise, 48_000, subtype)
        open_ms, hour_s = 1000 * processor_s(probe, short, 200), 12 * processor_s(decode, long, 1)
        print(f"{ending:4} {subtype}  {open_ms:15.2f}  {hour_s:15.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate_hz", type=int, default=2000)
    parser.add_argument("--format", default="wav")
    parser.add_argument("--decoding", action="store_true")
    flags = parser.parse_args()
    if flags.decoding:
        with tempfile.TemporaryDirectory() as scratch:
            print_decoding_costs(Path(scratch))
        return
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
