"""Simulated recordings whose calls are tones, and a stand-in for a model that hears them."""

import csv
import json
import zipfile
from dataclasses import replace

import numpy as np
import soundfile

from narw_tf.models.windows import Grid
from narw_tf.scan.scorer import Scorer

TONES_HZ = {"upcall": 150, "gunshot": 300}
GRID = Grid(2000, 128, 1000, band_hz=(0, 500))
GRID_WITH_CONTEXT = replace(GRID, context_windows=36)


def audio(seconds, upcalls=(), gunshots=(), rate_hz=2000, seed=0):
    """Noise, with a tone of one second centred on each of the given times."""
    time_s = np.arange(round(seconds * rate_hz)) / rate_hz
    samples = np.random.default_rng(seed).normal(0, 0.01, len(time_s))
    for hz, centres in zip(TONES_HZ.values(), (upcalls, gunshots), strict=True):
        for centre_s in centres:
            samples += 0.2 * np.sin(2 * np.pi * hz * time_s) * (abs(time_s - centre_s) < 0.5)
    return samples


def write(path, samples, rate_hz=2000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, **options)
    return path


def tone_scorer(grid=GRID):
    """Saturates at exactly 1 while a window holds most of a tone, as a confident model does."""

    def score(signal):
        windows = np.lib.stride_tricks.sliding_window_view(signal, grid.window_samples)
        turns = np.outer(np.arange(grid.window_samples) / 1000, list(TONES_HZ.values()))
        level = np.abs(windows[:: grid.step_samples] @ np.exp(2j * np.pi * turns)) / 100
        return np.clip(2 * level - 0.5, 0, 1).astype(np.float32)

    return Scorer(score)


def context_scorer():
    """As `tone_scorer`, but each score is lowered by those around it, and no two are alike."""
    alone, reach = tone_scorer().score, GRID_WITH_CONTEXT.context_windows

    def score(signal):
        scores = alone(signal).astype(float)
        padded = np.pad(scores, ((reach, reach), (0, 0)))
        around = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, 0).sum(axis=-1)
        return scores * (1 - around / 400) * (1 - np.abs(signal[::128][: len(scores), None]) / 50)

    return Scorer(score)


def write_facts(path, class_names=("noise", *TONES_HZ), threshold=0.5, **more):
    """As much of a model file as is read without TensorFlow."""
    facts = {
        "class_names": class_names,
        "detection_threshold": threshold,
        "detection_false_per_hour": 1.0,
        "simulated": False,
        "sample_rate_hz": 1000,
        "clip_samples": 2000,
        "threshold": 0.5,
        "format_version": 1,
        **more,
    }
    layers = [{"name": n, "class_name": n, "config": {}, "inbound_nodes": []} for n in "ab"]
    config = {"facts": facts, "graph": {"layers": layers}}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps({"config": config}))
    return path


def rows(path, delimiter=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def centres(folder):
    """The filename and centre of each detection."""
    return [
        (row["filename"], (float(row["start"]) + float(row["end"])) / 2)
        for row in rows(folder / "detections.csv")
    ]
