"""LMLE's claim, on scikit-learn's digits made long-tailed: does it beat the other two losses?

  python -m experiments.long_tailed_digits

Per seed, 50 images of each digit are the test set. The training set falls geometrically from 120
images of one digit to 6 of another (20 : 1). Every method gets the same network, optimiser, steps
and balanced batches of 40 anchors, and the library's defaults; nothing is tuned.
"""

from collections.abc import Callable

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score

import narw_tf
from narw_tf import layers, losses

SEEDS = range(1, 6)
ROUNDS, STEPS_PER_ROUND, PER_CLASS, TEST_PER_CLASS = 10, 50, 4, 50
TRAIN_COUNTS = np.geomspace(120, 6, 10).round().astype(int)

Classifier = Callable[[np.ndarray], np.ndarray]


def long_tailed(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    images, digits = load_digits(return_X_y=True)
    images, rng = images.astype("float32") / 16, np.random.default_rng(seed)
    train, test = [], []
    for digit, count in zip(rng.permutation(10), TRAIN_COUNTS, strict=True):
        members = rng.permutation(np.flatnonzero(digits == digit))
        test += members[:TEST_PER_CLASS].tolist()
        train += members[TEST_PER_CLASS:][:count].tolist()
    return images[train], digits[train], images[test], digits[test]


def network(head: keras.Layer) -> keras.Model:
    dense = [keras.layers.Dense(128, "relu"), keras.layers.Dense(32)]
    return keras.Sequential([keras.Input((64,)), *dense, head])


def compiled(model: keras.Model, loss: keras.Loss) -> keras.Model:
    model.compile(keras.optimizers.Adam(3e-3, weight_decay=0.01), loss)
    return model


def fit(model: keras.Model, x: np.ndarray, y: np.ndarray, seed: int, rounds: int = ROUNDS) -> None:
    batches = narw_tf.stratified_batches(x, y, per_class=PER_CLASS, seed=seed)
    model.fit(batches, steps_per_epoch=rounds * STEPS_PER_ROUND, shuffle=False, verbose=0)


def cross_entropy(x: np.ndarray, y: np.ndarray, seed: int) -> Classifier:
    model = network(keras.layers.Dense(10, "softmax"))
    fit(compiled(model, keras.losses.SparseCategoricalCrossentropy()), x, y, seed)
    return lambda images: np.asarray(model(images))


def triplet(x: np.ndarray, y: np.ndarray, seed: int) -> Classifier:
    encoder = network(keras.layers.UnitNormalization())
    fit(compiled(encoder, losses.TripletSemiHardLoss()), x, y, seed)
    vote = layers.NearestNeighbours.from_references(encoder(x), y)
    return lambda images: np.asarray(vote(encoder(images)))


def lmle(x: np.ndarray, y: np.ndarray, seed: int) -> Classifier:
    encoder, rng = network(keras.layers.UnitNormalization()), np.random.default_rng(seed)
    model = keras.Sequential([keras.Input((5, 64)), keras.layers.TimeDistributed(encoder)])
    compiled(model, losses.TripleHeaderHingeLoss())
    for number in range(ROUNDS):
        embeddings = encoder(x)
        assignments = narw_tf.cluster_within_classes(embeddings, y, seed=seed).assignments
        half = np.concatenate([rng.permutation(np.flatnonzero(y == c))[::2] for c in range(10)])
        quintuplets = losses.mine_quintuplets(embeddings, y, assignments, candidates=half)
        fit(model, x[quintuplets], y, seed * ROUNDS + number, rounds=1)
    clusters = narw_tf.cluster_within_classes(encoder(x), y, seed=seed)
    decide = layers.NearestClusters.from_references(clusters.centres, clusters.labels)
    return lambda images: np.asarray(decide(encoder(images)))


def main() -> None:
    print("| Method | Balanced accuracy | Range over seeds |\n|---|---|---|")
    for method in (cross_entropy, triplet, lmle):
        scores = []
        for seed in SEEDS:
            keras.utils.set_random_seed(seed)
            x, y, x_test, y_test = long_tailed(seed)
            scores.append(
                balanced_accuracy_score(y_test, method(x, y, seed)(x_test).argmax(axis=1))
            )
        low, high = min(scores), max(scores)
        print(
            f"| {method.__name__} | {np.mean(scores):.3f} | {low:.3f} to {high:.3f} |", flush=True
        )


if __name__ == "__main__":
    main()
