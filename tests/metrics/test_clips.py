import numpy as np
import pytest
from sklearn import metrics

from narw_tf.metrics.clips import Predictions


@pytest.mark.parametrize("classes", [2, 4])
def test_headline_equals_scikit_learn(classes):
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(classes, size=200), rng.dirichlet([1] * classes, 200)
    predicted, is_call = probabilities.argmax(axis=1), labels == 1
    assert Predictions(labels, probabilities, "abcd"[:classes]).headline() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "precision": metrics.precision_score(is_call, predicted == 1),
            "recall": metrics.recall_score(is_call, predicted == 1),
            "f1": metrics.f1_score(is_call, predicted == 1),
            "average_precision": metrics.average_precision_score(is_call, probabilities[:, 1]),
            "roc_auc": metrics.roc_auc_score(is_call, probabilities[:, 1]),
        }
    )


def binary(labels, scores, **options):
    scores = np.array(scores)
    return Predictions(np.array(labels), np.stack([1 - scores, scores], 1), "ab", **options)


def test_two_classes_are_decided_by_the_threshold():
    assert binary([0, 1, 1], [0.2, 0.3, 0.4], threshold=0.3).predicted.tolist() == [0, 0, 1]


def test_brier_score_weighs_the_rare_class_as_much_as_the_common_one():
    assert binary([0] * 9 + [1], [0] * 10).balanced_brier() == 0.5


def test_worst_mistakes_take_the_classes_in_turn():
    predictions = binary([0, 0, 0, 1, 1], [0.9, 0.99, 0.1, 0.4, 0.8])
    assert predictions.worst_mistakes(5) == [1, 3, 0]


def test_six_right_clips_prove_little():
    labels = np.repeat([0, 1], 3)
    intervals = Predictions(labels, np.eye(2)[labels], ["noise", "upcall"]).summary()["intervals"]
    assert intervals["recall"] == pytest.approx([3 / (3 + 1.96**2), 1], abs=1e-3)
    assert all(low < 0.65 and high == 1 for low, high in intervals.values())


def test_intervals_hold_the_true_figures_as_often_as_they_say():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 30)
    truth = {"roc_auc": 0.9214, "f1": 0.8413, "precision": 0.8413, "accuracy": 0.8413}
    covered = []
    for _ in range(100):
        scores = 1 / (1 + np.exp(-rng.normal(2 * labels - 1)))
        found = Predictions(labels, np.c_[1 - scores, scores], "ab").summary()["intervals"]
        covered.append([found[name][0] < value < found[name][1] for name, value in truth.items()])
        assert found["accuracy"][1] - found["accuracy"][0] < 0.25
    assert np.mean(covered, axis=0).min() >= 0.9
