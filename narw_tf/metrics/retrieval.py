"""How well an embedding finds other clips of the same class (Musgrave et al., ECCV 2020)."""

import numpy as np
from numpy.typing import NDArray

_MOST_QUERIES = 1024


def retrieval_scores(
    embeddings: NDArray[np.floating], labels: NDArray[np.integer]
) -> dict[str, float]:
    """Precision at 1 and MAP@R, with each clip as a query among the others, by cosine.

    R is the number of other clips of the query's class. Of many clips, an even sample serve as
    queries. The result is empty if no class has two clips.
    """
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    relevant = np.bincount(labels)[labels] - 1
    queries = np.flatnonzero(relevant)
    scores = []
    for query in queries[:: max(1, -(-len(queries) // _MOST_QUERIES))]:
        is_kin = labels == labels[query]
        order = np.lexsort([is_kin, -(unit @ unit[query])])  # A tie earns nothing.
        hits = is_kin[order[order != query][: relevant[query]]]
        scores.append((hits[0], np.mean(hits * hits.cumsum() / np.arange(1, len(hits) + 1))))
    means = np.mean(scores, axis=0).tolist() if scores else []
    return dict(zip(("precision_at_1", "map_at_r"), means, strict=False))
