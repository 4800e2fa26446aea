"""Train the model that ships in the package.

  python -m experiments.bundled_model ../shared/data

It learns from clips/train and the `CALL_FREE` recordings, of which a part is held out. Each of
three rounds goes on from the last, and also sees the sounds that the last found most like upcalls,
even when played slower and faster. The model is the mean of the last two rounds' weights. Its
threshold is the one that 94% of held-out calls reach. Finished rounds are not repeated.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import ndimage, signal

import narw_tf

BUNDLED_FILE = Path(narw_tf.__file__).parent / "models" / "bundled.keras"
RATE_HZ, CLIP_SAMPLES = 1000, 2000
# With the step between their clips. None is from the Watkins database, whose terms forbid this use.
# minke/Minke_whale.flac is left out, as its origin is unknown.
CALL_FREE = {
    "recordings/humpback/*_20090111_*": 800,
    "recordings/background/*": 2000,
    "other_sounds/minke/[0-9]*": 3000,
    "other_sounds/north_sea/*": 3000,
    "other_sounds/sanctsound/*": 1000,
    "other_sounds/ships/*": 1500,
}
HELD_OUT_SHARE, SHORTEST_SPLIT_SAMPLES, HELD_OUT_CLIPS = 0.2, 60 * RATE_HZ, 250
ROUNDS = {"first": (1500, None), "second": (16_000, 5e-3), "third": (8000, 2e-3)}  # Steps, rate.
HARD_SOUNDS, HARD_OFFSETS_SAMPLES = 300, (-250, 0, 250)
PLAYBACK_RATES_HZ = (800, 1000, 1250)  # Song changes from year to year, and we have one day's.
# All real calls come from one kind of buoy, so its sound must not be a cue.
AUGMENT = "shift,speed,mix,mask,echo,colour,level,ocean"
LAID_EVERY_SAMPLES, FADE_SAMPLES = 8000, 150
# The held-out recordings hold too few false alarms to choose a threshold by.
HELD_OUT_RECALL = 0.94


def read_audio(path: Path) -> np.ndarray:
    return np.concatenate(list(narw_tf.stream_audio(path)))[:, 0]


def write_audio(path: Path, samples: np.ndarray, rate_hz: int = RATE_HZ) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, "FLOAT")


def write_clips(folder: Path, name: str, audio: np.ndarray, starts: Iterable[int]) -> None:
    for start in starts:
        if 0 <= start <= len(audio) - CLIP_SAMPLES:
            write_audio(folder / "noise" / f"{name}_{start}.wav", audio[start:][:CLIP_SAMPLES])


def split_clips(clips: Path, work_dir: Path) -> None:
    for label in ("noise", "upcall"):
        paths = sorted((clips / label).iterdir())
        for rank, index in enumerate(np.random.default_rng(0).permutation(len(paths))):
            audio, name = read_audio(paths[index]), paths[index].stem
            part = "held_out_clips" if rank < HELD_OUT_CLIPS else "clips"
            write_audio(work_dir / part / label / f"{name}.wav", audio)
            # A run keeps a fifth of its files for validation; of two, one is nearly always learnt.
            if (part, label) == ("clips", "upcall"):
                write_audio(work_dir / part / label / f"{name}_inverted.wav", -audio)


def split_recordings(data: Path, work_dir: Path) -> None:
    """Hold out the end of each long recording, and write the rest, whole and as clips."""
    for pattern, hop in CALL_FREE.items():
        for path in sorted(data.glob(pattern)):
            seen, name = read_audio(path), f"{path.stem}.wav"
            if len(seen) >= SHORTEST_SPLIT_SAMPLES:
                seen, held_out = np.split(seen, [round(len(seen) * (1 - HELD_OUT_SHARE))])
                write_audio(work_dir / "held_out" / name, held_out)
            for rate_hz in PLAYBACK_RATES_HZ if "humpback" in pattern else [RATE_HZ]:
                write_audio(work_dir / "seen" / f"at_{rate_hz}_hz_{name}", seen, rate_hz)
            write_clips(work_dir / "clips", path.stem, seen, range(0, len(seen), hop))


def lay_held_out_calls(work_dir: Path) -> None:
    """Write a recording of held-out background, in which a held-out call stands every 8 s."""
    calls = [read_audio(path) for path in sorted((work_dir / "held_out_clips/upcall").iterdir())]
    sea = np.concatenate([read_audio(path) for path in sorted(work_dir.glob("held_out/GSC*"))])
    stretches = np.resize(sea, (len(calls), LAID_EVERY_SAMPLES))
    fade = np.sqrt(signal.windows.tukey(CLIP_SAMPLES, 2 * FADE_SAMPLES / CLIP_SAMPLES))
    start = (LAID_EVERY_SAMPLES - CLIP_SAMPLES) // 2
    for stretch, call in zip(stretches, calls, strict=True):
        # The clip takes the place of the background, and its spectrum: the call is no fainter.
        gains = background_spectrum(stretch) / background_spectrum(call)
        place = stretch[start : start + CLIP_SAMPLES]
        place[:] = place * np.sqrt(1 - fade**2) + fade * np.fft.irfft(np.fft.rfft(call) * gains)
    write_audio(work_dir / "laid" / "calls.wav", stretches.ravel())


def background_spectrum(audio: np.ndarray) -> np.ndarray:
    hz, power = signal.welch(audio, RATE_HZ, nperseg=128, average="median")
    smooth = ndimage.gaussian_filter1d(ndimage.median_filter(np.log(power), 5, mode="nearest"), 1)
    bins_hz = np.fft.rfftfreq(CLIP_SAMPLES, 1 / RATE_HZ)
    return np.asarray(np.exp(np.interp(bins_hz, hz, smooth) / 2))


def write_hard_clips(hardest: pd.DataFrame, work_dir: Path) -> None:
    for filename, rows in hardest.groupby("filename"):
        path = work_dir / "seen" / str(filename)
        starts = ((rows["start"] + rows["end"]) / 2 * RATE_HZ).round() - CLIP_SAMPLES // 2
        shifted = [int(start) + offset for start in starts for offset in HARD_OFFSETS_SAMPLES]
        write_clips(work_dir / "hard", path.stem, read_audio(path), shifted)


def peaks(model: Path, recordings: Path) -> tuple[pd.DataFrame, float]:
    """Every peak, best first, and the hours scanned."""
    folder = recordings.with_name(f"{model.stem}_{recordings.name}")
    config = narw_tf.DetectConfig(
        paths=recordings, model=model, threshold=0, output_dir=folder, overwrite=True
    )
    hours = narw_tf.scan_recordings(config).metrics["hours_scanned"]
    return pd.read_csv(folder / "detections.csv").sort_values("score", ascending=False), hours


def laid_call_scores(model: Path, work_dir: Path) -> np.ndarray:
    """The best score within 1.5 s of each laid call."""
    found, _ = peaks(model, work_dir / "laid")
    every_s = LAID_EVERY_SAMPLES / RATE_HZ
    call, offset_s = np.divmod((found["start"] + found["end"]) / 2, every_s)
    best = found["score"][abs(offset_s - every_s / 2) <= 1.5].groupby(call).max()
    return np.asarray(best.reindex(range(HELD_OUT_CLIPS), fill_value=0))


def train_rounds(work_dir: Path) -> list[Path]:
    folders: list[Path] = []
    for seed, (name, (steps, learning_rate)) in enumerate(ROUNDS.items(), 1):
        if not (work_dir / name / "metrics.json").exists():
            if folders:
                write_hard_clips(peaks(folders[-1], work_dir / "seen")[0][:HARD_SOUNDS], work_dir)
            config = narw_tf.RunConfig(
                data=[work_dir / "clips", *work_dir.glob("hard")],
                test_data=work_dir / "held_out_clips",
                init=folders[-1] if folders else None,
                augment=AUGMENT,
                steps=steps,
                learning_rate=learning_rate,
                seed=seed,
                output_dir=work_dir / name,
            )
            auc = narw_tf.train(config).metrics["roc_auc"]
            print(f"The {name} round has an AUC of {auc:.4f} on the held-out clips.")
        folders.append(work_dir / name)
    return folders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds clips/ and recordings/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/bundled"))
    arguments = parser.parse_args()
    work_dir = arguments.work_dir

    if not (work_dir / "laid").exists():
        split_clips(arguments.data / "clips" / "train", work_dir)
        split_recordings(arguments.data, work_dir)
        lay_held_out_calls(work_dir)
    earlier, model = map(narw_tf.load_model, train_rounds(work_dir)[-2:])
    pairs = zip(earlier.get_weights(), model.get_weights(), strict=True)
    model.set_weights([(one + other) / 2 for one, other in pairs])
    model.notch, model.false_alarms = True, []  # Those were counted at another threshold.
    model.save(candidate := work_dir / "candidate.keras")

    calls = laid_call_scores(candidate, work_dir)
    threshold = model.detection_threshold = round(float(np.quantile(calls, 1 - HELD_OUT_RECALL)), 2)
    others, hours = peaks(candidate, work_dir / "held_out")
    false_alarms = int((others["score"] >= threshold).sum())
    # No false alarm in it cannot vouch for a rate below one in it.
    model.detection_false_per_hour = round(max(false_alarms, 1) / hours, 1)
    model.save(BUNDLED_FILE)
    print(f"Wrote {BUNDLED_FILE}, with a detection threshold of {model.detection_threshold}.")
    print(f"{false_alarms} false alarms in {hours:.2f} h of held-out recordings.")
    found = np.mean(calls >= threshold)
    print(f"{found:.0%} of the held-out calls are found, when laid into held-out background.")


if __name__ == "__main__":
    main()
