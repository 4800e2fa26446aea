import numpy as np

from narw_tf.metrics.clips import fit_threshold

rng = np.random.default_rng(0)
BACKGROUND = rng.beta(2, 16, 2000)


def test_with_many_calls_it_is_as_good_as_the_best_threshold():
    calls = rng.beta(4, 6, 2000)

    def f1(threshold):
        recall = np.mean(calls > threshold)
        return 2 * recall / (1 + recall + np.mean(threshold < BACKGROUND))

    assert f1(fit_threshold(calls, BACKGROUND)) > max(map(f1, np.linspace(0, 1, 200))) - 0.003


def test_three_lucky_or_unlucky_calls_move_it_little():
    lucky, unlucky = (fit_threshold(np.full(3, score), BACKGROUND) for score in (0.99, 0.01))
    assert 0.2 < unlucky <= lucky < 0.45


def test_it_follows_the_background():
    calls = np.full(3, 0.99)
    assert fit_threshold(calls, BACKGROUND + 0.3) > fit_threshold(calls, BACKGROUND) + 0.15
