"""Is every dead hydrophone found, and no calm sea taken for one?

  python -m experiments.dead_hydrophone DATA [--days=20] [--minutes=10] [--file_s=600]

First every real recording under DATA is scanned: as its folder has it, and each five minutes alone,
as if a recorder had nothing else. Then come simulated seasons. A live day is real background of one
site, under a gain that stands for the weather. For 5, 35 or 70% of the days the hydrophone is dead,
in one of six simulated ways, with noise from 45 dB below the sea's up to as loud as it. Every
detection is rejected, so that a day is NOT_DETECTED exactly if it passes as heard.
"""

import argparse
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

import narw_tf

RATE_HZ = 1000
FOLDERS = ("recordings", "other_sounds", "fin", "blue", "sounds")
SITES = ("background", "stellwagen", "st_lawrence")
DEAD_SHARES = (0.05, 0.35, 0.7)
PIECE_S = 300

Generator = np.random.Generator


def coloured(rng: Generator, samples: int, exponent: float) -> np.ndarray:
    """Gaussian noise whose power falls as frequency to this exponent, with a variance of 1."""
    hz = np.fft.rfftfreq(samples, 1 / RATE_HZ).clip(1)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=samples)) / hz ** (exponent / 2), samples)
    return np.asarray(noise / noise.std())


def harmonics(samples: int, hz: float, height: float) -> np.ndarray:
    turns = 2 * np.pi * hz * np.arange(samples) / RATE_HZ
    return np.asarray(
        np.sum([height / n * np.sin(n * turns + n) for n in range(1, int(450 / hz) + 1)], axis=0)
    )


def hum(fault: Generator, day: Generator, samples: int) -> np.ndarray:
    height = 10 ** fault.uniform(0, 1.7)
    return np.asarray(day.normal(size=samples) + harmonics(samples, fault.choice([50, 60]), height))


def ticks(fault: Generator, day: Generator, samples: int) -> np.ndarray:
    pulses = np.zeros(samples)
    pulses[day.integers(300) :: fault.integers(300, 5000)] = 10 ** fault.uniform(1, 2.5)
    ringing = np.exp(-np.arange(30) / 5) * np.cos(np.arange(30) * fault.uniform(0, 2))
    return np.asarray(day.normal(size=samples) + signal.lfilter(ringing, 1, pulses))


def disk(fault: Generator, day: Generator, samples: int) -> np.ndarray:
    cycle = fault.integers(60, 300) * RATE_HZ
    is_spinning = (np.arange(samples) + day.integers(cycle)) % cycle < fault.uniform(
        0.1, 0.3
    ) * cycle
    whirr = harmonics(samples, fault.uniform(70, 130), 1) + day.normal(size=samples)
    return np.asarray(coloured(day, samples, 1) + is_spinning * whirr * 10 ** fault.uniform(0, 1))


def motor(fault: Generator, day: Generator, samples: int) -> np.ndarray:
    """A recorder's own tones, which never stop, over a hiss that falls to a floor."""
    hiss = coloured(day, samples, 2) + 0.05 * day.normal(size=samples)
    return np.asarray(hiss + harmonics(samples, fault.uniform(35, 130), 10 ** fault.uniform(-1, 0)))


# Each takes the generator of the fault's character, that of the day, and a length.
DEAD: dict[str, Callable[[Generator, Generator, int], np.ndarray]] = {
    "white": lambda fault, day, samples: day.normal(size=samples),
    "pink": lambda fault, day, samples: coloured(day, samples, 1),
    **{"hum": hum, "ticks": ticks, "disk": disk, "motor": motor},
}


def read(path: Path) -> np.ndarray:
    samples, rate_hz = soundfile.read(path, always_2d=True)
    return np.asarray(signal.resample_poly(samples[:, 0] - samples[:, 0].mean(), RATE_HZ, rate_hz))


def write(folder: Path, start: pd.Timestamp, samples: np.ndarray, file_s: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(samples), file_s * RATE_HZ):
        name = f"{start + pd.Timedelta(seconds=first // RATE_HZ):%Y%m%dT%H%M%S}Z.wav"
        soundfile.write(folder / name, samples[first:][: file_s * RATE_HZ], RATE_HZ, "FLOAT")


def real_hours(data: Path, scratch: Path, file_s: int) -> None:
    folders = [data / name for name in FOLDERS]
    paths = sorted(p for f in folders for p in f.rglob("*") if p.suffix in (".wav", ".flac"))
    for number, path in enumerate(p for p in paths if soundfile.info(p).duration >= PIECE_S):
        samples = read(path)
        for n, piece in enumerate(np.array_split(samples, len(samples) // (PIECE_S * RATE_HZ))):
            write(scratch / "pieces" / f"r{number}_{n}", pd.Timestamp("2024-05-01"), piece, file_s)
    for title, audio in (("As they are", folders), ("Five minutes alone", [scratch / "pieces"])):
        scan = narw_tf.scan_recordings(paths=audio, output_dir=scratch / title).output_dir
        hours = narw_tf.open_scan(scan).conditions
        dead = hours[hours["state"] == "dead"]
        print(
            f"{title}: {len(dead)} dead of {len(hours)} rows of conditions.csv, which hold "
            f"{hours['seconds'].sum() / 3600:.1f} h"
        )
        if len(dead):
            print(dead[["recorder", "start_time", "filename", "seconds"]].to_string(index=False))


def season(
    scratch: Path, sea: np.ndarray, kind: str, share: float, seed: int, options: argparse.Namespace
) -> dict[str, int]:
    rng, samples = np.random.default_rng(seed), options.minutes * 60 * RATE_HZ
    dead_days = max(round(share * options.days), 1)
    is_dead = np.roll(np.arange(options.days) < dead_days, rng.integers(options.days))
    bandpass = signal.butter(4, (50, 400), "bandpass", fs=RATE_HZ, output="sos")
    dead_level = np.median(abs(signal.sosfilt(bandpass, sea))) * 10 ** (rng.uniform(-45, 0) / 20)
    for day, start in enumerate(pd.date_range("2024-05-01 12:00", periods=options.days)):
        if is_dead[day]:
            audio = DEAD[kind](np.random.default_rng([seed, 1]), rng, samples)
            audio *= dead_level / np.median(abs(signal.sosfilt(bandpass, audio)))
        else:
            audio = np.resize(np.roll(sea, rng.integers(len(sea))), samples)
            audio = audio * 10 ** (rng.uniform(-3, 3) / 20)
        write(scratch / "buoy", start, audio, options.file_s)
    folder = narw_tf.scan_recordings(paths=scratch / "buoy", output_dir=scratch / "scan").output_dir
    detections = narw_tf.open_scan(folder).detections
    verdicts = detections[["filename", "channel", "start", "end", "label"]].assign(
        verdict="rejected"
    )
    verdicts.to_csv(folder / "reviewed.csv", index=False)
    is_absent = (narw_tf.open_scan(folder).presence["result"] == "NOT_DETECTED").to_numpy()
    return {
        "dead_days": is_dead.sum(),
        "dead_but_not_detected": (is_dead & is_absent).sum(),
        "live_days": (~is_dead).sum(),
        "live_but_lost": (~is_dead & ~is_absent).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--days", type=int, default=20)
    parser.add_argument("--minutes", type=int, default=10, help="of audio in each day")
    parser.add_argument("--file_s", type=int, default=600, help="the length of a file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        real_hours(options.data, Path(scratch), options.file_s)
    rows = []
    for number, (kind, share) in enumerate(product(DEAD, DEAD_SHARES)):
        site = SITES[(number + number // len(SITES) + options.seed) % len(SITES)]
        sea = np.concatenate(
            [read(p) for p in sorted((options.data / "recordings" / site).iterdir())]
        )
        with tempfile.TemporaryDirectory() as scratch:
            counts = season(Path(scratch), sea, kind, share, 100 * options.seed + number, options)
        rows.append({"kind": kind, "share": share, "site": site, **counts})
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    print(table.iloc[:, 3:].sum().to_string())


if __name__ == "__main__":
    main()
