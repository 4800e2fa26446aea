"""Comparing an export's scores with the model's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from scipy import signal

from narw_tf.layers.references import ReferenceLayer
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.metadata import ModelMetadata

TOLERANCE = 1e-3

_CLIPS = 48
_SWEEP_ENERGY = 1500  # In samples of the noise. It, and not the power, decides what can be heard.
_TIE_SQUARED_DISTANCE = 1e-5


@dataclass(frozen=True)
class Agreement:
    """How far an export's probabilities lie from the model's.

    Attributes:
        ties: The clips with tied neighbours, which are left out of `largest_difference`.
    """

    clips: int
    ties: int
    largest_difference: float

    @property
    def is_close(self) -> bool:
        return self.largest_difference <= TOLERANCE and self.ties <= self.clips // 4


def compare(model: ClipClassifier, exported: Callable[[np.ndarray], Any]) -> Agreement:
    """Score simulated clips with the model and with its export."""
    clips = probe_clips(model.facts)
    expected = np.asarray(model(clips, training=False))
    differences = np.abs(exported(clips) - expected).max(axis=1)
    # Digital silence may have an embedding of pure rounding error, so any finite score will do.
    if not np.isfinite(exported(np.zeros_like(clips[:1]))).all():
        return Agreement(len(clips), 0, np.nan)
    is_excused = differences > TOLERANCE
    if is_excused.any():
        is_excused &= _has_tied_neighbours(model, clips)
    largest = np.max(differences[~is_excused], initial=0)
    return Agreement(len(clips), int(is_excused.sum()), float(largest))


def probe_clips(model: ModelMetadata) -> np.ndarray:
    """Sweeps in the model's band that fade into noise, so that not all scores are 0 or 1."""
    rng = np.random.default_rng(0)
    clips, samples, (low_hz, high_hz) = [], model.clip_samples, model.band_hz
    for snr_db in np.linspace(-15, 10, _CLIPS):
        length = round(samples * rng.uniform(0.2, 0.6))
        first_hz = low_hz + (high_hz - low_hz) * rng.uniform(0.1, 0.6)
        hertz = np.linspace(first_hz, first_hz * 2 ** rng.uniform(-0.5, 1), length).clip(
            max=high_hz
        )
        sweep = np.sin(2 * np.pi * np.cumsum(hertz) / model.sample_rate_hz)
        clip, start = rng.normal(size=samples), rng.integers(samples - length)
        gain = np.sqrt(_SWEEP_ENERGY / length) * 10 ** (snr_db / 20)
        clip[start : start + length] += gain * sweep * signal.windows.tukey(length)
        clips.append(clip / np.abs(clip).max() * 10 ** rng.uniform(-3, 0))
    return np.array(clips, np.float32)


def _has_tied_neighbours(model: ClipClassifier, clips: np.ndarray) -> np.ndarray:
    """Whether rounding may decide which reference is the last of the k nearest."""
    decision = model.layers[-1]
    if not isinstance(decision, ReferenceLayer) or decision.references.shape[0] <= decision.k:
        return np.zeros(len(clips), bool)
    embed = keras.Model(model.input, model.get_layer("embedding").output)
    references = np.asarray(decision.references, float)
    squared = [np.square(references - row).sum(axis=1) for row in np.asarray(embed(clips))]
    ranked = np.sort(squared, axis=1)
    return np.asarray(ranked[:, decision.k] - ranked[:, decision.k - 1] < _TIE_SQUARED_DISTANCE)
