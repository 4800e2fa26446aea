"""Scoring windows with a saved model. TensorFlow is loaded only for a model that needs it."""

import os
from collections.abc import Callable
from functools import partial

from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata, model_file, read_metadata
from narw_tf.models.sliding import SlidingModel, call_scores
from narw_tf.scan.scores import Floats, Grid, Scorer, Scores

_MAX_THREADS = 16  # Between them, NumPy's calls hold Python's lock.
_TENSORFLOW_THREADS = 2  # It has threads of its own.


def make_scorer(model: ModelMetadata) -> Scorer:
    """Return a scorer of every class but the background."""
    return scorer_of(model, partial(call_scores, model, load_sliding(model).probabilities))


def scorer_of(model: ModelMetadata, score: Callable[[Floats], Scores]) -> Scorer:
    """Return a scorer on the model's grid, with as many threads as suit the model."""
    return Scorer(
        Grid.of(model), score, _usable_cores() if model.is_one_pass else _TENSORFLOW_THREADS
    )


def load_sliding(model: ModelMetadata) -> SlidingModel:
    """Load the model, ready to slide over long signals."""
    if read_metadata(model.source).sha256 != model.sha256:
        raise InputError(
            f"{model_file(model.source)} is not the model that the scan began with; give every "
            "machine the same model and the same narw_tf"
        )
    return SlidingModel(model)


def _usable_cores() -> int:
    """A batch system gives a job only some of a machine's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
