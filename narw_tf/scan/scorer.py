"""Scoring windows with a saved model. TensorFlow is loaded only for a model that needs it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from narw_tf.audio.decoder import Samples
from narw_tf.models.convolution import Floats
from narw_tf.models.metadata import ModelMetadata
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.models.windows import Scores

_MAX_THREADS = 16  # Between them, NumPy's calls hold Python's lock.
_TENSORFLOW_THREADS = 2  # It has threads of its own.


@dataclass(frozen=True)
class Scorer:
    """A model that is ready to scan.

    Attributes:
        score: From a mono signal to `(windows, labels)`, for all of its windows. Higher is better,
            and a score of 0 or less is never a peak.
        threads: How many may call it at once.
    """

    score: Callable[[Floats], Scores]
    threads: int = 2

    def score_channels(self, samples: Samples) -> Scores:
        """From `(samples, channels)` to `(channels, windows, labels)`."""
        return np.stack([self.score(np.ascontiguousarray(signal)) for signal in samples.T])


def make_scorer(model: ModelMetadata) -> Scorer:
    """Return a scorer of every class but the background."""
    score = partial(call_scores, model, SlidingModel(model).probabilities)
    return Scorer(score, usable_cores() if model.is_one_pass else _TENSORFLOW_THREADS)


def usable_cores() -> int:
    """A batch system gives a job only some of a machine's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
