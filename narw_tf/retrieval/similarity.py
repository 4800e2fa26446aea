"""Scoring windows by their likeness to the examples."""

from collections.abc import Sequence

import numpy as np

from narw_tf.detection.model import ScanModel
from narw_tf.detection.scores import Floats, Grid, Scorer
from narw_tf.retrieval.queries import Query, query_window

_NOISE_WINDOWS = 30


def similarity_scorer(model: ScanModel, queries: Sequence[Query]) -> Scorer:
    """(1 + cosine) / 2 between a window's embedding and that of the nearest example.

    Angles are taken from the embedding of white noise. Seen from zero, a faint call is more like
    the background than like a loud call.
    """
    sliding = model.load()
    noise = np.random.default_rng(0).normal(0, 0.1, _NOISE_WINDOWS * sliding.window_samples)
    origin = sliding.embeddings(noise.astype(np.float32)).mean(axis=0)
    windows = [query_window(query, sliding, origin) for query in queries]
    examples = _unit(np.concatenate([sliding.embeddings(each) for each in windows]) - origin)

    def score(signal: Floats) -> Floats:
        cosines = _unit(sliding.embeddings(signal) - origin) @ examples.T
        return np.asarray(np.minimum((1 + cosines.max(axis=1, keepdims=True)) / 2, 1))

    return Scorer(Grid(sliding.window_samples, sliding.step_samples), score)


def _unit(embeddings: Floats) -> Floats:
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray(embeddings / np.maximum(lengths, 1e-12))
