"""Comparing an export's scores with the model's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from narw_tf.layers.references import ReferenceLayer
from narw_tf.models.classifier import ClipClassifier
from narw_tf.simulation.calls import UPCALL, ocean_noise, with_sweep

TOLERANCE = 1e-3

_CLIPS = 48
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
    clips = _probe_clips(model.clip_samples)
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


def _probe_clips(samples: int) -> np.ndarray:
    """Calls that fade into noise at many gains, so that not all scores are 0 or 1."""
    rng = np.random.default_rng(0)
    clips = []
    for snr_db in np.linspace(-15, 10, _CLIPS):
        clip = with_sweep(rng, ocean_noise(rng, samples), UPCALL, snr_db)
        clips.append(clip / np.abs(clip).max() * 10 ** rng.uniform(-3, 0))
    return np.array(clips, np.float32)


def _has_tied_neighbours(model: ClipClassifier, clips: np.ndarray) -> np.ndarray:
    """Whether rounding may decide which reference is the last of the k nearest."""
    decision = model.layers[-1]
    if not isinstance(decision, ReferenceLayer) or decision.references.shape[0] <= decision.k:
        return np.zeros(len(clips), bool)
    embed = keras.Model(model.input, model.get_layer("embedding").output)
    references = np.asarray(decision.references, float)
    squared = [np.square(references - each).sum(axis=1) for each in np.asarray(embed(clips))]
    ranked = np.sort(squared, axis=1)
    return np.asarray(ranked[:, decision.k] - ranked[:, decision.k - 1] < _TIE_SQUARED_DISTANCE)
