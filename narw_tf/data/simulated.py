"""A seeded set of simulated clips, for runs without data."""

import numpy as np

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.clips import Clips
from narw_tf.simulation import calls as simulation

CLASS_NAMES = ("noise", "upcall")
CLIP_SAMPLES = 3 * SAMPLE_RATE_HZ

_CONFUSER_SHARE = 0.3
_SNR_DB = (-4, 8)
_STREAMS = ("train", "test")


def simulated_clips(negatives: int, positives: int, *, seed: int, stream: str) -> Clips:
    """Simulate clips. Each depends only on the seed, the stream, its class and its number."""
    members = [(0, index) for index in range(negatives)]
    members += [(1, index) for index in range(positives)]
    waveforms = np.empty((len(members), CLIP_SAMPLES), np.float32)
    for row, (label, index) in enumerate(members):
        rng = np.random.default_rng([seed, _STREAMS.index(stream), label, index])
        sound = simulation.ocean_noise(rng, CLIP_SAMPLES)
        if label:
            sound = simulation.with_sweep(rng, sound, simulation.UPCALL, rng.uniform(*_SNR_DB))
        elif rng.random() < _CONFUSER_SHARE:
            kind = simulation.CONFUSERS[rng.integers(len(simulation.CONFUSERS))]
            sound = simulation.with_sweep(rng, sound, kind, rng.uniform(*_SNR_DB))
        # A random level, so that loudness says nothing about the class.
        waveforms[row] = sound / sound.std() * 10 ** (rng.uniform(-50, -20) / 20)
    names = [f"simulated/{stream}/{CLASS_NAMES[label]}/{index:04d}" for label, index in members]
    labels = np.array([label for label, _ in members], np.int64)
    return Clips(waveforms, labels, np.array(names), CLASS_NAMES, SAMPLE_RATE_HZ, simulated=True)
