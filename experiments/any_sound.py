"""Detectors of other sounds than upcalls, trained with no band given, and their exports.

  python -m experiments.any_sound ../shared/data

Prints the table of docs/results.md. Finished runs in the work folder are read, not repeated.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from scipy import signal
from sklearn.metrics import roc_auc_score

import narw_tf

Rows = Iterator[tuple[str, str]]

BLUE_FOLDS = 4
FORMATS = ("saved_model", "litert", "onnx", "pamguard")
SNR_DB = (3, 15)  # While the sound lasts, against the noise in the octave around it.
SLOT_S, MATCH_S = 6, 1


@dataclass(frozen=True)
class Sweep:
    """A kind of simulated sound. Each one's pitch varies by a tenth, and its length by a fifth."""

    first_hz: float
    last_hz: float
    duration_s: float

    def add_to(
        self, audio: np.ndarray, rate_hz: int, at_s: float, rng: np.random.Generator
    ) -> None:
        samples = round(self.duration_s * rng.uniform(0.8, 1.2) * rate_hz)
        hertz = np.geomspace(self.first_hz, self.last_hz, samples) * rng.uniform(0.9, 1.1)
        tone = np.sin(2 * np.pi * np.cumsum(hertz) / rate_hz) * signal.windows.tukey(samples)
        gain = 10 ** (rng.uniform(*SNR_DB) / 20) / tone.std()
        audio[round(at_s * rate_hz) - samples // 2 :][:samples] += gain * tone


# Each with the rate and length of its clips.
SOUNDS = {
    "20 Hz pulse": (Sweep(23, 18, 1), 2000, 3),
    "1.5 kHz whistle": (Sweep(1300, 1700, 0.7), 16_000, 2),
    "12 kHz whistle": (Sweep(10_500, 13_500, 0.4), 48_000, 1),
}
CROSSING = {"moan": Sweep(700, 400, 1), "whistle": Sweep(500, 900, 0.7)}
CROSSING_RATE_HZ = 4000


def sea(rng: np.random.Generator, seconds: float, rate_hz: int) -> np.ndarray:
    """Noise with a power of 1 in every octave, a steady tone and some knocks."""
    samples = round(seconds * rate_hz)
    hertz = np.fft.rfftfreq(samples, 1 / rate_hz).clip(min=4)
    density = rate_hz / 2 / (hertz * np.log(2))
    audio = np.fft.irfft(np.fft.rfft(rng.normal(size=samples)) * np.sqrt(density), samples)
    tone_hz = np.exp(rng.uniform(np.log(10), np.log(0.45 * rate_hz)))
    audio += rng.uniform(0, 2) * np.sin(2 * np.pi * tone_hz * np.arange(samples) / rate_hz)
    knock = np.exp(-np.arange(rate_hz // 50) * 200 / rate_hz)
    for start in rng.integers(samples - len(knock), size=rng.poisson(seconds / 5)):
        audio[start:][: len(knock)] += 10 * knock * rng.normal(size=len(knock))
    return audio


def write(path: Path, audio: np.ndarray, rate_hz: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.9 * audio / np.abs(audio).max(), rate_hz)


def train(folder: Path, steps: int | None, **flags: Any) -> narw_tf.Result:
    return narw_tf.train(narw_tf.RunConfig(output_dir=folder, steps=steps, **flags))


def hearing(folder: Path) -> str:
    facts = narw_tf.load_model(folder).facts
    return f"{facts.band_hz[0]:.0f} to {facts.band_hz[1]:.0f} Hz, {facts.clip_s:.3g} s"


def fin(data: Path, work: Path, steps: int | None) -> Rows:
    test = data / "fin/test"
    train(work / "fin", steps, data=data / "fin/train", annotations=data / "fin/train.csv")
    scan = work / "fin_scan"
    narw_tf.scan_recordings(
        narw_tf.DetectConfig(paths=test, model=work / "fin", threshold=0, output_dir=scan)
    )
    metrics = narw_tf.evaluate_events(
        narw_tf.EvaluateEventsConfig(
            detections=scan,
            annotations=data / "fin/test.csv",
            data=test,
            output_dir=work / "fin_events",
        )
    ).metrics
    yield f"Fin pulses ({hearing(work / 'fin')}): event AP", f"{metrics['average_precision']:.3f}"


def blue(data: Path, work: Path, steps: int | None) -> Rows:
    """Every clip is scored once, by a model that has not seen it and chose its own band."""
    tables = []
    for fold in range(BLUE_FOLDS):
        clips = work / f"blue_clips_{fold}"
        for name in ("a_call", "other") * (not clips.exists()):
            for number, path in enumerate(sorted((data / "blue" / name).iterdir())):
                side = clips / ("test" if number % BLUE_FOLDS == fold else "train") / name
                side.mkdir(parents=True, exist_ok=True)
                (side / path.name).symlink_to(path.resolve())
        run = train(work / f"blue_{fold}", steps, data=clips, positive_class="a_call").output_dir
        tables.append(pd.read_csv(run / "predictions.csv"))
        yield f"Blue A-calls, fold {fold + 1}: hears", hearing(run)
    scored = pd.concat(tables)
    auc = roc_auc_score(scored["label"] == "a_call", scored["score"])
    yield f"Blue A-calls, {len(scored)} clips: cross-validated AUC", f"{auc:.3f}"


def simulated(data: Path, work: Path, steps: int | None) -> Rows:
    counts = {"train/sound": 16, "train/noise": 128, "test/sound": 100, "test/noise": 100}
    for seed, (title, (sweep, rate_hz, clip_s)) in enumerate(SOUNDS.items()):
        clips, rng = work / f"simulated_clips_{seed}", np.random.default_rng(seed)
        for folder, count in counts.items():
            for number in range(count):
                audio = sea(rng, clip_s, rate_hz)
                if folder.endswith("sound"):
                    sweep.add_to(audio, rate_hz, clip_s * rng.uniform(0.35, 0.65), rng)
                write(clips / folder / f"{number}.wav", audio, rate_hz)
        result = train(work / f"simulated_{seed}", steps, data=clips)
        auc = result.metrics["roc_auc"]
        yield f"16 of a simulated {title} ({hearing(result.output_dir)}): clip AUC", f"{auc:.3f}"


def write_crossing(folder: Path, files: int, seed: int) -> pd.DataFrame:
    """Recordings in which either sound comes alone, and both together, five times each."""
    rng, rows = np.random.default_rng(seed), []
    groups = [["moan"], ["whistle"], ["moan", "whistle"], []] * 5
    for name in (f"{number}.wav" for number in range(files)):
        audio = sea(rng, SLOT_S * len(groups), CROSSING_RATE_HZ)
        for slot, labels in enumerate(groups):
            for label in labels:
                at_s, sweep = SLOT_S * (slot + 0.5) + rng.uniform(-0.2, 0.2), CROSSING[label]
                sweep.add_to(audio, CROSSING_RATE_HZ, at_s, rng)
                span_s = at_s - sweep.duration_s / 2, at_s + sweep.duration_s / 2
                rows.append((name, *span_s, label, len(labels)))
        write(folder / name, audio, CROSSING_RATE_HZ)
    calls = pd.DataFrame(rows, columns=["filename", "start", "end", "label", "together"])
    calls.drop(columns="together").to_csv(folder.with_suffix(".csv"), index=False)
    return calls


def multi_label(data: Path, work: Path, steps: int | None) -> Rows:
    audio, test, model = work / "crossing", work / "crossing_test", work / "multi_label"
    write_crossing(audio, 5, seed=0)
    calls = write_crossing(test, 20, seed=1)
    train(model, steps, data=audio, annotations=audio.with_suffix(".csv"), multi_label=True)
    config = narw_tf.DetectConfig(paths=test, model=model, output_dir=work / "crossing_scan")
    found = pd.read_csv(narw_tf.scan_recordings(config).output_dir / "detections.csv")
    pairs = calls.reset_index().merge(found.reset_index(), on=["filename", "label"])
    apart_s = (pairs["start_x"] + pairs["end_x"] - pairs["start_y"] - pairs["end_y"]).abs() / 2
    matched = pairs[apart_s <= MATCH_S]
    calls["is_found"] = calls.index.isin(matched["index_x"])
    for label, some in calls.groupby("label"):
        alone, together = some.groupby("together")["is_found"].mean()
        false = (found["label"].drop(matched["index_y"]) == label).sum()
        yield (
            f"Multi-label, simulated {label}: recall overlapped / alone; false detections",
            f"{together:.2f} / {alone:.2f}; {false}",
        )


def exports(data: Path, work: Path, steps: int | None) -> Rows:
    """Of the models that the other parts have trained."""
    for name in FORMATS:
        differences = [
            narw_tf.export_model(
                narw_tf.ExportConfig(
                    model=work / model, format=name, output_dir=work / f"{model}_{name}"
                )
            ).metrics["largest_difference"]
            for model in ("fin", "simulated_2", "multi_label")
        ]
        title = f"`{name}` of the fin, 12 kHz and multi-label models: largest difference"
        yield title, f"{max(differences):.0e}"


PARTS = {part.__name__: part for part in (fin, simulated, multi_label, blue, exports)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work_dir", type=Path, default=Path("runs/any_sound"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--steps", type=int, help="Fewer than the default, for a quick trial.")
    options = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    for name in options.parts:
        for title, value in PARTS[name](options.data, options.work_dir, options.steps):
            print(f"| {title} | {value} |", flush=True)


if __name__ == "__main__":
    main()
