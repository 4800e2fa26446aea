"""How well `detect` measures calls: simulated upsweeps of known limits, in simulated noise.

  python -m experiments.call_measurement

A call's level is that of its power over the noise's from 60 to 250 Hz.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import narw_tf

RATE_HZ, SPACING_S = 2000, 8


def simulate(calls: int, snr_db: float, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a recording, and the true limits of its calls. Half of them have a harmonic."""
    rng, samples = np.random.default_rng(seed), calls * SPACING_S * RATE_HZ
    hz = np.fft.rfftfreq(samples, 1 / RATE_HZ)
    spectrum = np.fft.rfft(rng.normal(size=samples)) / np.maximum(hz, 40) ** 0.5
    audio = np.fft.irfft(spectrum) / np.fft.irfft(spectrum * (abs(hz - 155) < 95)).std()
    rows = []
    for number in range(calls):
        start_s, duration_s = number * SPACING_S + rng.uniform(3, 4), rng.uniform(0.6, 1.4)
        low_hz, rise_hz = rng.uniform(70, 130), rng.uniform(60, 130)
        progress = np.linspace(0, 1, round(duration_s * RATE_HZ))
        phase = 2 * np.pi * np.cumsum(low_hz + rise_hz * progress ** rng.uniform(1, 2.5)) / RATE_HZ
        call = np.sin(phase) + number % 2 * 0.3 * np.sin(2 * phase)
        call *= np.sin(np.pi * progress).clip(0) ** rng.uniform(0.2, 0.7)
        audio[round(start_s * RATE_HZ) :][: len(call)] += call / call.std() * 10 ** (snr_db / 20)
        rows.append((start_s, duration_s, low_hz, low_hz + rise_hz))
    return audio / 100, pd.DataFrame(rows, columns=["start", "duration", "low_hz", "high_hz"])


def median_errors(calls: int, snr_db: float, seed: int, model: str) -> dict[str, float]:
    audio, truth = simulate(calls, snr_db, seed)
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "simulated.wav"), audio, RATE_HZ)
        config = narw_tf.DetectConfig(paths=path, model=model, threshold=0.5, output_dir=folder)
        found = pd.read_csv(narw_tf.scan_recordings(config).output_dir / "detections.csv")
    found = found.assign(duration=found["call_end"] - found["call_start"])
    pairs = pd.merge_asof(
        found, truth, on="start", direction="nearest", tolerance=1.5, suffixes=("", "_true")
    ).dropna(subset="duration_true")
    errors = {
        name: (pairs[name] - pairs[f"{name}_true"]).abs().fillna(np.inf).median()
        for name in ("low_hz", "high_hz", "duration")
    }
    return {"level_db": snr_db, "found": len(pairs), **errors, "snr_db": pairs["snr_db"].median()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", default="bundled")
    given = parser.parse_args()
    rows = [median_errors(given.calls, db, given.seed, given.model) for db in (0, 5, 10, 20)]
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
