"""Write simulated recordings for the tutorial, and a table of the calls in them."""

import argparse
from pathlib import Path

import numpy as np
import soundfile

from narw_tf.outputs import write_csv
from narw_tf.simulation.calls import CONFUSERS, RATE_HZ, UPCALL, Signal, ocean_noise, with_sweep

CALLS_BY_DAY = {"north_buoy": (14, 0, 9, 2), "south_buoy": (0, 11, 1, 7)}
CONFUSERS_A_DAY, FIN_PULSES_A_DAY = 30, 6
FILE_S, SLOT_S = 300, 2
SNR_DB = (-7, 5)


def simulate_day(rng: np.random.Generator, calls: int) -> tuple[Signal, list[int]]:
    """A recording, and the second at which the slot of each call starts."""
    signal = ocean_noise(rng, FILE_S * RATE_HZ)
    kinds = [UPCALL] * calls + [CONFUSERS[n % len(CONFUSERS)] for n in range(CONFUSERS_A_DAY)]
    starts_s = rng.choice(range(SLOT_S, FILE_S - SLOT_S, 3 * SLOT_S), len(kinds), replace=False)
    for kind, start_s in zip(kinds, starts_s, strict=True):
        slot = slice(start_s * RATE_HZ, (start_s + SLOT_S) * RATE_HZ)
        signal[slot] = with_sweep(rng, signal[slot], kind, rng.uniform(*SNR_DB))
    return 0.9 * signal / np.abs(signal).max(), sorted(starts_s[:calls].tolist())


def add_fin_pulses(rng: np.random.Generator, signal: Signal) -> list[float]:
    """Add a bout of pulses that fall from 23 to 18 Hz in a second, and return their starts."""
    time_s = np.arange(RATE_HZ) / RATE_HZ
    pulse = np.sin(2 * np.pi * (23 - 2.5 * time_s) * time_s) * np.hanning(RATE_HZ) * signal.std()
    starts_s = np.round(rng.uniform(5, FILE_S / 2) + 12 * np.arange(FIN_PULSES_A_DAY), 1)
    for start_s in starts_s:
        signal[round(start_s * RATE_HZ) :][:RATE_HZ] += rng.uniform(1, 3) * pulse
    signal *= 0.9 / np.abs(signal).max()
    return list(starts_s)


def write_recordings(folder: Path, seed: int, has_fin: bool) -> None:
    rng, rows, pulses = np.random.default_rng(seed), [], []
    for recorder, counts in CALLS_BY_DAY.items():
        (folder / recorder).mkdir(parents=True)
        for day, calls in enumerate(counts, 1):
            name = f"{recorder}/simulated_202405{day:02}T120000Z.wav"
            signal, starts_s = simulate_day(rng, calls)
            if has_fin:
                pulses += [(name, s, s + 1, "fin") for s in add_fin_pulses(rng, signal)]
            soundfile.write(folder / name, signal, RATE_HZ)
            rows += [(name, start_s, start_s + SLOT_S, "upcall") for start_s in starts_s]
    write_csv(folder / "calls.csv", ("filename", "start", "end", "label"), rows)
    if has_fin:
        write_csv(folder / "fin.csv", ("filename", "start", "end", "label"), pulses)
    print(f"Wrote simulated recordings to {folder}, with the {len(rows)} calls of calls.csv.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fin", action="store_true", help="Add fin whale pulses, and fin.csv.")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; give a new folder")
    write_recordings(options.folder, options.seed, options.fin)
