"""Write simulated recordings for the tutorials, and a table of the calls in them."""

import argparse
from pathlib import Path

import numpy as np
import soundfile

from narw_tf.outputs import write_csv
from narw_tf.simulation.calls import CONFUSERS, RATE_HZ, UPCALL, Signal, ocean_noise, with_sweep

CALLS_BY_DAY = {"north_buoy": (14, 0, 9, 2), "south_buoy": (0, 11, 1, 7)}
CONFUSERS_A_DAY = 30
FIN_DAYS, FIN_S = (1, 2, 3, 11, 12, 20, 21, 22, 23, 30), 120
FILE_S, SLOT_S = 300, 2
SNR_DB = (-7, 5)


def swell(rng: np.random.Generator, seconds: int) -> Signal:
    """A gain that wanders, as steady noise would be taken for a dead hydrophone."""
    levels_db = rng.normal(0, 3, seconds // 8)
    along = np.linspace(0, len(levels_db) - 1, seconds * RATE_HZ)
    return 10 ** (np.interp(along, range(len(levels_db)), levels_db) / 20)


def simulate_day(rng: np.random.Generator, calls: int) -> tuple[Signal, list[int]]:
    """A recording, and the second at which the slot of each call starts."""
    signal = ocean_noise(rng, FILE_S * RATE_HZ)
    kinds = [UPCALL] * calls + [CONFUSERS[n % len(CONFUSERS)] for n in range(CONFUSERS_A_DAY)]
    starts_s = rng.choice(range(SLOT_S, FILE_S - SLOT_S, 3 * SLOT_S), len(kinds), replace=False)
    for kind, start_s in zip(kinds, starts_s, strict=True):
        slot = slice(start_s * RATE_HZ, (start_s + SLOT_S) * RATE_HZ)
        signal[slot] = with_sweep(rng, signal[slot], kind, rng.uniform(*SNR_DB))
    signal *= swell(rng.spawn(1)[0], FILE_S)
    return 0.9 * signal / np.abs(signal).max(), sorted(starts_s[:calls].tolist())


def write_fin_month(folder: Path, seed: int) -> None:
    """Fin whale pulses, which fall from 23 to 18 Hz, on some days. Low groans come on any day."""
    rng, pulses, time_s = np.random.default_rng(seed), [], np.arange(RATE_HZ) / RATE_HZ
    folder.mkdir(parents=True)
    for day in range(1, 32):
        name, signal = f"simulated_202405{day:02}T120000Z.wav", ocean_noise(rng, FIN_S * RATE_HZ)
        level = signal.std()
        signal *= swell(rng, FIN_S)
        for slot, start_s in enumerate(range(5, FIN_S - 5, 12)):
            is_pulse = day in FIN_DAYS and slot < 4
            if is_pulse or rng.random() < 0.15:
                first_hz, rise_hz = (23, -5) if is_pulse else (rng.uniform(24, 28), 4)
                cycles = (first_hz * rng.uniform(0.96, 1.04) + rise_hz / 2 * time_s) * time_s
                sound = np.sin(2 * np.pi * cycles) * np.hanning(RATE_HZ)
                signal[start_s * RATE_HZ :][:RATE_HZ] += rng.uniform(1, 3) * level * sound
                pulses += [(name, start_s, start_s + 1, 15, 30, "fin")] * is_pulse
        soundfile.write(folder / name, 0.02 * signal / level, RATE_HZ)
    header = "filename", "start", "end", "low_hz", "high_hz", "label"
    write_csv(folder / "box.csv", header, pulses[:1])
    write_csv(folder / "calls.csv", header, pulses)
    print(f"Wrote a month of simulated recordings to {folder}, and one pulse's box to box.csv.")


def write_recordings(folder: Path, seed: int) -> None:
    rng, rows = np.random.default_rng(seed), []
    for recorder, counts in CALLS_BY_DAY.items():
        (folder / recorder).mkdir(parents=True)
        for day, calls in enumerate(counts, 1):
            name = f"{recorder}/simulated_202405{day:02}T120000Z.wav"
            signal, starts_s = simulate_day(rng, calls)
            soundfile.write(folder / name, signal, RATE_HZ)
            rows += [(name, start_s, start_s + SLOT_S, "upcall") for start_s in starts_s]
    write_csv(folder / "calls.csv", ("filename", "start", "end", "label"), rows)
    print(f"Wrote simulated recordings to {folder}, with the {len(rows)} calls of calls.csv.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fin", action="store_true", help="Write a month with fin whales instead.")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; give a new folder")
    (write_fin_month if options.fin else write_recordings)(options.folder, options.seed)
