"""Whether an embedding still tells its examples apart."""

import numpy as np

COLLAPSED_SPREAD = 0.05


def embedding_spread(embeddings: np.ndarray) -> float:
    """The root-mean-square distance from their mean, at unit length: 0 for one point, up to 1."""
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    return float(np.sqrt(unit.var(axis=0).sum()))
