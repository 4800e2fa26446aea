"""Simulated clips that are easy to tell apart, and a way to call the commands."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).parents[1]


def sound(rng, kind, rate_hz=1000, seconds=0.5):
    """Noise, with a rising sweep for kind 1 and a burst for kind 2."""
    time_s = np.arange(round(rate_hz * seconds)) / rate_hz
    samples = rng.normal(0, 0.02, len(time_s))
    if kind == 1:
        samples += 0.3 * np.sin(2 * np.pi * (rng.uniform(80, 110) + 100 * time_s) * time_s)
    if kind == 2:
        samples *= 1 + 10 * (abs(time_s - rng.uniform(0.2, 0.3)) < 0.02)
    return samples


def write_clip_folders(root, counts, *, seed=0, seconds=0.5):
    """One folder per class, whose kind of sound is its position in `counts`."""
    rng = np.random.default_rng(seed)
    for kind, (name, count) in enumerate(counts.items()):
        (root / name).mkdir(parents=True)
        for index in range(count):
            soundfile.write(
                root / name / f"{index:02d}.wav", sound(rng, kind, seconds=seconds), 1000
            )
    return root


def untrained_model(path, backbone="compact", knn=False, seed=0, clip_samples=2000):
    """Save a model with random weights, whose scores still vary with the audio."""
    import keras

    from narw_tf.layers import NearestNeighbours
    from narw_tf.models.classifier import ClipClassifier
    from narw_tf.models.metadata import ModelMetadata
    from narw_tf.models.network import build_network

    keras.utils.set_random_seed(seed)
    graph = build_network(backbone, clip_samples, None if knn else 2)
    if knn:
        rng, labels = np.random.default_rng(seed), np.arange(16) % 2
        clips = np.array([sound(rng, kind, seconds=clip_samples / 1000) for kind in labels])
        vote = NearestNeighbours.from_references(graph(clips), labels, name="decision")
        graph = keras.Model(graph.input, vote(graph.output))
    facts = ModelMetadata(("noise", "upcall"), 1000, clip_samples, 0.5, 0.5, 18.0, simulated=True)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    ClipClassifier(graph, facts).save(path)
    return path


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
