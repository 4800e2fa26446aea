"""Scoring windows by their likeness to the examples."""

from collections.abc import Sequence

import numpy as np

from narw_tf.detection.model import ScanModel
from narw_tf.detection.scores import Floats, Grid, Scorer
from narw_tf.retrieval.queries import Query, query_window


def similarity_scorer(model: ScanModel, queries: Sequence[Query]) -> Scorer:
    """(1 + cosine) / 2 between a window's embedding and that of the nearest example."""
    sliding = model.load()
    examples = _unit(
        np.concatenate([sliding.embeddings(query_window(q, sliding)) for q in queries])
    )

    def score(signal: Floats) -> Floats:
        cosines = _unit(sliding.embeddings(signal)) @ examples.T
        return np.asarray(np.minimum((1 + cosines.max(axis=1, keepdims=True)) / 2, 1))

    return Scorer(Grid(sliding.window_samples, sliding.step_samples), score)


def _unit(embeddings: Floats) -> Floats:
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray(embeddings / np.maximum(lengths, 1e-12))
