import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from narw_tf.layers import NearestNeighbours


@pytest.mark.parametrize("counts", [(40, 6), (9, 2), (12, 7, 1)])
def test_probabilities_are_the_votes_plus_a_tie_break(counts):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    references, queries = rng.normal(size=(len(labels), 3)), rng.normal(size=(50, 3))
    queries[0] = references[0]
    ours = np.asarray(NearestNeighbours.from_references(references, labels)(queries))

    votes = 5 * KNeighborsClassifier(5).fit(references, labels).predict_proba(queries)
    distances = np.linalg.norm(queries[:, None] - references, axis=-1)
    closeness = np.stack(
        [1 / np.sort(distances[:, labels == c])[:, :5].mean(axis=1) for c in range(len(counts))], 1
    )
    expected = (votes + closeness / closeness.sum(axis=1, keepdims=True)) / 6
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_query_on_top_of_the_minority_does_not_overturn_the_vote():
    references = np.array([[2.0], [2.0], [2.0], [0.0], [0.0]])
    layer = NearestNeighbours.from_references(references, np.array([0, 0, 0, 1, 1]))
    assert 2 / 6 < float(layer(np.zeros((1, 1)))[0, 1]) < 0.5


def test_a_collapsed_embedding_still_casts_five_votes():
    layer = NearestNeighbours.from_references(np.ones((20, 4)), np.arange(20) % 2)
    assert float(np.sum(layer(np.ones((1, 4))))) == pytest.approx(1)
