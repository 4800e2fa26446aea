"""Scoring windows with a saved model. TensorFlow is loaded only for a model that needs it."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from narw_tf.detection.dense import dense_network
from narw_tf.detection.scores import Floats, Grid, Scorer, Scores
from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata, model_file, read_metadata
from narw_tf.runtime import start_tensorflow

if TYPE_CHECKING:
    from narw_tf.models.sliding import SlidingModel

_HIGHEST_FLOOR = 0.01
_MAX_THREADS = 16  # Between them, NumPy's calls hold Python's lock.


def make_scorer(model: ModelMetadata) -> Scorer:
    """Return a scorer of every class but the background."""
    _require_same_file(model)
    if dense := dense_network(model):
        score = partial(call_scores, model, dense.probabilities)
        return Scorer(Grid.of(model), score, _usable_cores())
    return Scorer(Grid.of(model), partial(call_scores, model, load_sliding(model).probabilities))


def load_sliding(model: ModelMetadata) -> "SlidingModel":
    """Load the model in TensorFlow, ready to slide over long signals."""
    _require_same_file(model)
    start_tensorflow()
    from narw_tf.models.classifier import load_model
    from narw_tf.models.sliding import SlidingModel

    return SlidingModel(load_model(model.source))


def call_scores(
    model: ModelMetadata, probabilities: Callable[[Floats], Floats], signal: Floats
) -> Scores:
    """Return the probabilities of the calls. Those under a floor are 0, which compresses well."""
    # In float32 a confident score is 1, but the other classes' keep their digits. Dividing by
    # the sum in float64 brings those back.
    shares = probabilities(signal).astype(np.float64)
    calls = shares[:, 1:] / (1 if model.multi_label else shares.sum(axis=1, keepdims=True))
    return np.where(
        calls >= min(_HIGHEST_FLOOR, min(model.detection_thresholds.values()) / 10), calls, 0
    )


def _require_same_file(model: ModelMetadata) -> None:
    if read_metadata(model.source).sha256 != model.sha256:
        raise InputError(
            f"{model_file(model.source)} is not the model that the scan began with; give every "
            "machine the same model and the same narw_tf"
        )


def _usable_cores() -> int:
    """A batch system gives a job only some of a machine's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
