import numpy as np
import pytest
from scipy.special import softmax

from narw_tf.layers import NearestClusters


def margins(query, centres, labels, k):
    distances = np.square(centres - query).sum(axis=1)
    considered = set(np.argsort(distances)[:k])
    considered |= {min(np.flatnonzero(labels == c), key=distances.__getitem__) for c in set(labels)}
    return [
        min(distances[i] for i in considered if labels[i] != c)
        - max(distances[i] for i in considered if labels[i] == c)
        for c in sorted(set(labels))
    ]


@pytest.mark.parametrize("counts", [(12, 2), (6, 3, 1, 4)])
@pytest.mark.parametrize("k", [1, 4, 50])
def test_equals_the_rule_as_a_loop(counts, k):
    rng = np.random.default_rng(k)
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    centres, queries = rng.normal(size=(len(labels), 3)), rng.normal(size=(40, 3))
    expected = [softmax(margins(query, centres, labels, k)) for query in queries]
    ours = NearestClusters.from_references(centres, labels, k=k)(queries)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
