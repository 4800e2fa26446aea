"""Does `listening_area` predict how many calls are lost to noise?

  python -m experiments.listening_area DATA [--model=bundled] [--calls=720] [--rim_snr_db=-11]

Real upcalls, cleared of their own noise, are spread evenly over a disc under a loss of
15 log10(range) dB and laid in real background. Each further day of the simulated recorder has the
same audio under more noise: steady, with the background's spectrum, or that of real ships. The
recall that a day's `listening_area` predicts is the quiet day's recall times that area.

A disc far wider than the model's range would make every recall, and so every error, small. So its
rim lies where the model has just ceased to hear, and errors are also given as shares of the quiet
day's recall, which do not shrink so. Lower --rim_snr_db if many calls are found at the rim.

DATA holds clips/train/upcall, recordings/background and other_sounds/ships.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import ndimage, signal

import narw_tf

RATE_HZ, SLOT_S, SPREADING = 1000, 5, 15
BAND_HZ = (50, 350)
CLEAR_CALLS, CLIPS_TRIED = 100, 600
# Under ten days, so that the first holds the quietest tenth of the hours.
RISES_DB = {"steady": (0, 1.5, 3, 6, 12, 18), "ships": (3, 9, 18)}


def read(path: Path) -> np.ndarray:
    samples, rate_hz = soundfile.read(path, always_2d=True)
    return np.asarray(signal.resample_poly(samples[:, 0] - samples[:, 0].mean(), RATE_HZ, rate_hz))


def band_rms(samples: np.ndarray) -> float:
    bandpass = signal.butter(4, BAND_HZ, "bandpass", fs=RATE_HZ, output="sos")
    return float(signal.sosfilt(bandpass, samples).std())


def clear_calls(folder: Path) -> list[np.ndarray]:
    """The clips that stand highest above their noise, each cut to its call's strongest ridge."""
    found = []
    for path in sorted(folder.iterdir())[:CLIPS_TRIED]:
        hz, _, bins = signal.stft(read(path), RATE_HZ, nperseg=128, noverlap=112)
        power = ndimage.uniform_filter(abs(bins) ** 2, 3)
        excess = power / np.median(power, axis=1, keepdims=True)
        ridges, _ = ndimage.label((excess > 4) & ((hz > BAND_HZ[0]) & (hz < BAND_HZ[1]))[:, None])
        strengths = np.bincount(ridges.ravel(), excess.ravel())[1:]
        if len(strengths):
            kept = ndimage.binary_dilation(ridges == strengths.argmax() + 1, iterations=2)
            call = signal.istft(bins * kept, RATE_HZ, nperseg=128, noverlap=112)[1][: 2 * RATE_HZ]
            found.append((strengths.max(), call / band_rms(call)))
    return [call for _, call in sorted(found, key=lambda pair: -pair[0])[:CLEAR_CALLS]]


def write_days(
    data: Path, folder: Path, calls: int, rim_snr_db: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the days, and the share of the disc that lies nearer than each call."""
    rng, size = np.random.default_rng(0), calls * SLOT_S * RATE_HZ
    files = sorted((data / "recordings/background").glob("*.wav"))
    background = np.resize(np.concatenate([read(path) for path in files]), size)
    sea, sources = background.copy(), clear_calls(data / "clips/train/upcall")
    nearer = rng.permutation((np.arange(calls) + 0.5) / calls)
    gains = band_rms(background) * 10 ** ((rim_snr_db - SPREADING / 2 * np.log10(nearer)) / 20)
    for slot, gain in zip(sea.reshape(calls, -1), gains, strict=True):
        call = sources[rng.integers(len(sources))]
        slot[RATE_HZ : RATE_HZ + len(call)] += gain * call

    hz, density = signal.welch(background, RATE_HZ, nperseg=256, average="median")
    shape = np.sqrt(np.interp(np.fft.rfftfreq(size, 1 / RATE_HZ), hz, density))
    ships = [read(path) for path in sorted((data / "other_sounds/ships").iterdir())]
    noises = {
        "steady": np.fft.irfft(np.fft.rfft(rng.normal(size=size)) * shape, size),
        "ships": np.resize(np.concatenate([ship / band_rms(ship) for ship in ships]), size),
    }
    days = pd.DataFrame(
        [(kind, rise_db) for kind in RISES_DB for rise_db in RISES_DB[kind]],
        columns=["noise", "rise_db"],
    )
    days["filename"] = [f"buoy_202405{day + 1:02}T000000Z.wav" for day in days.index]
    folder.mkdir()
    for kind, rise_db, name in days.itertuples(index=False):
        gain = np.sqrt(10 ** (rise_db / 10) - 1) * band_rms(background) / band_rms(noises[kind])
        soundfile.write(folder / name, sea + gain * noises[kind], RATE_HZ, "FLOAT")
    return days, nearer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--calls", type=int, default=720)
    parser.add_argument("--rim_snr_db", type=float, default=-11, help="over 2 s and the band")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        audio, scan = Path(scratch, "audio"), Path(scratch, "scan")
        days, nearer = write_days(options.data, audio, options.calls, options.rim_snr_db)
        narw_tf.scan_recordings(
            narw_tf.DetectConfig(paths=audio, model=options.model, output_dir=scan)
        )
        narw_tf.serve_review(narw_tf.ReviewConfig(directory=scan, serve=False))
        days["area"] = pd.read_csv(scan / "presence.csv")["listening_area"]
        detections = pd.read_csv(scan / "detections.csv")
    slots, within_s = np.divmod((detections["start"] + detections["end"]) / 2, SLOT_S)
    hits = slots[abs(within_s - 2) <= 1].astype(int).groupby(detections["filename"]).unique()
    found = [hits.get(name, []) for name in days.pop("filename")]
    days["recall"] = [len(slots) / options.calls for slots in found]
    days["predicted"] = days["recall"][0] * days["area"]
    days["share_left"] = days["recall"] / days["recall"][0]
    print(days.round(3).to_string(index=False))
    at_rim = np.mean(np.isin(np.flatnonzero(nearer > 0.9), found[0]))
    print(f"Recall in the disc's outer tenth on the quiet day: {at_rim:.3f}")
    for kind, own in days.groupby("noise", sort=False):
        print(
            f"Largest error under {kind} noise: {abs(own.recall - own.predicted).max():.3f} of all "
            f"calls, {abs(own.share_left - own.area).max():.3f} of the quiet day's"
        )


if __name__ == "__main__":
    main()
