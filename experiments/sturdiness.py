"""How a model copes with tones, other animals, machines and near calls, at its own threshold.

    python -m experiments.sturdiness [../shared/data] [--model=bundled] [--validation]

The calls are the 61 at Stellwagen and St Lawrence, and the other sounds are humpbacks and bowheads:
all for reporting only. To choose settings use --validation, which lays training clips into the
background recordings, and takes the other sounds that may be trained on.

Tones, machines and near calls are simulated here, by code that no training run shares. Their levels
are against the recording's own noise from 50 to 250 Hz.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from numpy.typing import NDArray
from scipy import signal

import narw_tf

Samples = NDArray[np.floating]

RATE_HZ = 1000
NOISE_BAND_HZ = (50, 250)
TONE_DB = 20
MACHINE_DB = (0, 5, 10)  # One for each background recording.
TOLERANCE_S = 1.5
CALL_EVERY_S = 15
NEAR_DB, TAILS_S = (30, 40, 50), (0.1, 0.25, 0.5)


def harmonics(pitch_hz: Samples, amplitudes: Iterable[float]) -> Samples:
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE_HZ
    return np.asarray(
        sum(
            amplitude * np.sin(number * phase) * (number * pitch_hz < RATE_HZ / 2)
            for number, amplitude in enumerate(amplitudes, 1)
        )
    )


def steady(hz: float, time_s: Samples, rng: np.random.Generator) -> Samples:
    return np.asarray(np.sin(2 * np.pi * hz * time_s))


def wandering(time_s: Samples, rng: np.random.Generator) -> Samples:
    """Within 3 Hz of 133 Hz, on swells of 11 and 37 s."""
    swell = 1.2 * np.sin(2 * np.pi * time_s / 11) + 1.8 * np.sin(2 * np.pi * time_s / 37)
    return harmonics(133 + swell, [1])


def with_harmonics(time_s: Samples, rng: np.random.Generator) -> Samples:
    return harmonics(np.full_like(time_s, 47.3), [1, 1, 0.8, 0.8, 0.6])


def in_spells(
    spell: Callable[[Samples, np.random.Generator], Samples],
    time_s: Samples,
    rng: np.random.Generator,
) -> Samples:
    """Another machine of the same kind every minute."""
    minutes = np.array_split(time_s, max(len(time_s) // (60 * RATE_HZ), 1))
    spells = [spell(minute - minute[0], rng) for minute in minutes]
    return np.concatenate([spell / spell.std() for spell in spells])


def winch(time_s: Samples, rng: np.random.Generator) -> Samples:
    """A motor that sweeps up for 1.5 to 5 s, again and again."""
    period_s, low_hz = rng.uniform(2.5, 6), rng.uniform(55, 110)
    progress = time_s % period_s / (period_s * rng.uniform(0.6, 0.85))
    is_running = np.clip(20 * np.minimum(progress, 1 - progress), 0, 1)
    pitch_hz = low_hz * (1 + rng.uniform(0.7, 1.6) * progress)
    return np.asarray(is_running * harmonics(pitch_hz, [1, 0.4, 0.2]))


def engine(time_s: Samples, rng: np.random.Generator) -> Samples:
    """A firing rate that rises and falls every few seconds, with its harmonics."""
    turns_s = np.cumsum(rng.uniform(1, 4, 64)) - 4
    throttle = np.interp(time_s, turns_s, np.arange(64) % 2 * rng.uniform(0.4, 1, 64))
    pitch_hz = rng.uniform(22, 48) * (1 + 0.9 * throttle)
    return (1 + throttle) * harmonics(pitch_hz, rng.uniform(0.3, 1, 9) / np.sqrt(np.arange(1, 10)))


def airguns(time_s: Samples, rng: np.random.Generator) -> Samples:
    """A distant shot every 8 to 14 s: a mode that the sea has spread into a sweep, and a rumble."""
    since_s, spread_s = time_s % rng.uniform(8, 14), rng.uniform(0.4, 1.3)
    ends_hz = rng.permutation([rng.uniform(25, 70), rng.uniform(110, 220)])
    mode = harmonics(np.interp(since_s, [0, spread_s], ends_hz), [1])
    rumble = band_passed(rng.normal(size=len(time_s)), (20, 180))
    swell = np.sin(np.pi * np.minimum(since_s / spread_s, 1))
    return np.asarray(mode * swell + 2 * rumble * np.exp(-since_s / spread_s))


TONES: dict[str, Callable[..., Samples]] = {
    **{f"steady at {hz} Hz": partial(steady, hz) for hz in (90, 120, 180)},
    "wandering": wandering,
    "with harmonics": with_harmonics,
}
MACHINES = {kind.__name__: partial(in_spells, kind) for kind in (winch, engine, airguns)}


def band_passed(samples: Samples, band_hz: tuple[int, int]) -> Samples:
    sections = signal.butter(4, band_hz, "bandpass", fs=RATE_HZ, output="sos")
    return np.asarray(signal.sosfilt(sections, samples))


def noise_level(samples: Samples) -> float:
    return float(band_passed(samples, NOISE_BAND_HZ).std())


def read(path: Path) -> Samples:
    return np.concatenate(list(narw_tf.stream_audio(path)))[:, 0]


def write(path: Path, samples: Samples) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE_HZ, "FLOAT")


def write_mixed(
    folder: Path, recordings: list[Samples], sound: Callable[..., Samples], levels_db: Iterable[int]
) -> None:
    for number, (samples, level_db) in enumerate(zip(recordings, levels_db, strict=False)):
        added = sound(np.arange(len(samples)) / RATE_HZ, np.random.default_rng(number))
        gain = noise_level(samples) * 10 ** (level_db / 20) / added.std()
        write(folder / f"{number}.wav", samples + gain * added)


def reporting_calls(data: Path) -> tuple[list[Samples], pd.DataFrame]:
    """The recordings, and their calls, with each recording's number as its name."""
    folder = data / "recordings"
    paths = sorted([*folder.glob("stellwagen/*"), *folder.glob("st_lawrence/*")])
    calls = narw_tf.read_annotations(folder / "annotations.csv", recordings=folder)
    names = {path.relative_to(folder).as_posix(): f"{n}.wav" for n, path in enumerate(paths)}
    calls = calls.assign(filename=calls["filename"].map(names))
    return [read(path) for path in paths], calls[["filename", "start", "end", "label"]]


def validation_calls(data: Path, background: list[Samples]) -> tuple[list[Samples], pd.DataFrame]:
    rng, rows = np.random.default_rng(0), []
    clips = iter(rng.permutation(np.array(sorted((data / "clips/train/upcall").iterdir()))))
    recordings = [samples.copy() for samples in background]
    for number, samples in enumerate(recordings):
        for start_s in range(5, len(samples) // RATE_HZ - 5, CALL_EVERY_S):
            clip = read(next(clips))
            part = samples[start_s * RATE_HZ :][: len(clip)]
            taper = signal.windows.tukey(len(clip), 0.2)
            part += (clip - clip.mean()) * taper * 1.5 * noise_level(part) / noise_level(clip)
            rows.append((f"{number}.wav", start_s + 0.5, start_s + 1.5, "upcall"))
    return recordings, pd.DataFrame(rows, columns=["filename", "start", "end", "label"])


def near_upcall(rng: np.random.Generator, tail_s: float) -> Samples:
    """An upcall of unit power, and a tail of equal energy that falls by 1/e in `tail_s`."""
    progress = np.linspace(0, 1, round(rng.uniform(0.7, 1.3) * RATE_HZ))
    pitch_hz = rng.uniform(80, 120) + rng.uniform(70, 130) * progress ** rng.uniform(1, 2)
    call = harmonics(pitch_hz, [1, rng.choice([0, 0.3])])
    call *= signal.windows.tukey(len(call), rng.uniform(0.2, 1))
    lag_s = np.arange(10 * tail_s * RATE_HZ) / RATE_HZ
    response = rng.normal(size=len(lag_s)) * np.exp(-lag_s / tail_s)
    response /= np.linalg.norm(response)
    response[0] = 1
    return np.asarray(signal.fftconvolve(call / call.std(), response))


def near_calls(
    background: list[Samples], level_db: int, seed: int
) -> tuple[list[Samples], pd.DataFrame]:
    rng, rows, tails_s = np.random.default_rng(seed), [], cycle(TAILS_S)
    recordings = [samples.copy() for samples in background]
    for number, samples in enumerate(recordings):
        gain = noise_level(samples) * 10 ** (level_db / 20)
        for start_s in range(5, len(samples) // RATE_HZ - 10, CALL_EVERY_S):
            call = near_upcall(rng, tail_s := next(tails_s))
            samples[start_s * RATE_HZ :][: len(call)] += gain * call
            rows.append((f"{number}.wav", start_s, start_s + 1, tail_s))
    return recordings, pd.DataFrame(rows, columns=["filename", "start", "end", "tail_s"])


def show(title: str, figure: str) -> None:
    print(f"| {title} | {figure} |", flush=True)


def show_near_calls(background: list[Samples], model: str, seed: int, scratch: Path) -> None:
    for level_db in NEAR_DB:
        recordings, calls = near_calls(background, level_db, seed)
        for number, samples in enumerate(recordings):
            write(scratch / f"near {level_db}/{number}.wav", samples)
        detections, _ = scan(scratch / f"near {level_db}", model, scratch / f"near {level_db} scan")
        found = pd.Series(are_found(calls, detections))
        shares = "; ".join(f"{share:.2f}" for share in found.groupby(calls["tail_s"]).mean())
        show(
            f"Of {len(calls)} simulated calls at {level_db} dB, found with tails of {TAILS_S} s",
            f"{shares} ({len(detections) - found.sum()} other detections)",
        )


def scan(paths: Any, model: str, output: Path, **settings: Any) -> tuple[pd.DataFrame, float]:
    """The detections, and the hours scanned."""
    config = narw_tf.DetectConfig(paths=paths, model=model, output_dir=output, **settings)
    narw_tf.scan_recordings(config)
    hours = pd.read_csv(output / "effort.csv")["seconds_scanned"].sum() / 3600
    return pd.read_csv(output / "detections.csv"), hours


def are_found(calls: pd.DataFrame, detections: pd.DataFrame) -> NDArray[np.bool_]:
    return np.asarray(are_near(calls, detections).any(axis=1))


def are_near(calls: pd.DataFrame, detections: pd.DataFrame) -> NDArray[np.bool_]:
    def pairs(column: str) -> Any:
        return calls[column].to_numpy()[:, None], detections[column].to_numpy()

    gaps_s = np.abs(np.subtract(*pairs("start")) + np.subtract(*pairs("end"))) / 2
    return np.asarray(np.equal(*pairs("filename")) & (gaps_s <= TOLERANCE_S))


def scores_when_cut(
    detections: pd.DataFrame, recordings: list[Samples], model: str, scratch: Path
) -> Samples:
    """The best score near each detection, once its recording is cut into contiguous files."""
    for number, samples in enumerate(recordings):
        for minute, start in enumerate(range(0, len(samples), 60 * RATE_HZ)):
            path = scratch / f"cut/{number}.wav/20240101_00{minute:02d}00.wav"
            write(path, samples[start:][: 60 * RATE_HZ])
    peaks, _ = scan(scratch / "cut", model, scratch / "cut scan", threshold=0)
    before_s = 60 * peaks["filename"].str[-8:-6].astype(int)
    peaks[["start", "end"]] = peaks[["start", "end"]].add(before_s, axis=0)
    peaks["filename"] = peaks["filename"].str.split("/").str[0]
    return np.asarray((are_near(detections, peaks) * peaks["score"].to_numpy()).max(axis=1))


def scores_alone(detections: pd.DataFrame, recordings: list[Samples], model: Any) -> Samples:
    size = model.clip_samples
    clips = [
        recordings[int(Path(name).stem)][: max(round(end_s * RATE_HZ), size)][-size:]
        for name, end_s in zip(detections["filename"], detections["end"], strict=True)
    ]
    return np.asarray(model(np.array(clips)))[:, 1]


def measure(data: Path, model: str, is_validation: bool, scratch: Path) -> None:
    def show_rate(title: str, paths: Any) -> None:
        detections, hours = scan(paths, model, Path(tempfile.mkdtemp(dir=scratch)))
        show(f"Detections per hour: {title}", f"{len(detections) / hours:.1f} ({len(detections)})")

    background = [read(path) for path in sorted((data / "recordings/background").iterdir())]
    recordings, calls = (
        validation_calls(data, background) if is_validation else reporting_calls(data)
    )
    for number, samples in enumerate(recordings):
        write(scratch / f"clean/{number}.wav", samples)
    calls.to_csv(scratch / "calls.csv", index=False)
    detections, hours = scan(scratch / "clean", model, scratch / "scan")
    found = are_found(calls, detections)
    every_peak, _ = scan(scratch / "clean", model, scratch / "scan", threshold=0)
    config = narw_tf.EvaluateEventsConfig(
        detections=scratch / "scan",
        annotations=scratch / "calls.csv",
        data=scratch / "clean",
        threshold=(loaded := narw_tf.load_model(model)).detection_threshold,
        output_dir=scratch / "events",
    )
    events = narw_tf.evaluate_events(config).metrics
    print(f"| {len(calls)} calls in {hours:.2f} h | {model} |\n|---|---|")
    for name in "average_precision", "recall", "false_per_hour":
        show(name, "{:.3f} ({:.3f} to {:.3f})".format(events[name], *events["intervals"][name]))
    show("Recall at any threshold", f"{are_found(calls, every_peak).mean():.2f}")
    for title, tone in TONES.items():
        write_mixed(scratch / title, recordings, tone, [TONE_DB] * len(recordings))
        kept = are_found(calls, scan(scratch / title, model, scratch / f"{title} scan")[0])[found]
        show(f"Calls kept under a simulated tone {title}", f"{kept.mean():.2f} ({kept.sum()})")
    show_near_calls(background, model, int(is_validation), scratch)
    others = (
        ["minke", "north_sea", "sanctsound", "ships"] if is_validation else ["humpback", "bowhead"]
    )
    show_rate(", ".join(others), [data / "other_sounds" / name for name in others])
    for name in others:
        show_rate(f"{name} alone", data / "other_sounds" / name)
    for title, machine in MACHINES.items():
        write_mixed(scratch / title, background, machine, MACHINE_DB)
        show_rate(f"simulated {title}", scratch / title)
    for title, scores in (
        ("in files of a minute", scores_when_cut(detections, recordings, model, scratch)),
        ("for its window alone, as in an export", scores_alone(detections, recordings, loaded)),
    ):
        moved = np.quantile(abs(scores - detections["score"]), [0.5, 0.95])
        show(f"Change of a score {title}: median; 95%", "{:.3f}; {:.3f}".format(*moved))
    show_rate("the background under the machines", data / "recordings/background")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--validation", action="store_true")
    flags = parser.parse_args()
    if not (flags.data / "recordings").is_dir():
        parser.error(f"{flags.data} has no recordings folder; give the folder of shared data")
    with tempfile.TemporaryDirectory() as scratch:
        measure(flags.data, flags.model, flags.validation, Path(scratch))


if __name__ == "__main__":
    main()
