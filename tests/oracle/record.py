"""Record tensorflow-addons' triplet losses in addons_values.json. Run by `make oracle`."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa


def batches():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.normal(size=shape).round(3)

    unit = normal(24, 6)
    yield "two classes", np.arange(12) % 2, normal(12, 4)
    yield (
        "unit length",
        rng.integers(5, size=24),
        (unit / np.linalg.norm(unit, axis=1)[:, None]).round(4),
    )
    yield "a class of one", np.array([7, 7, 7, 3, 3, 100]), normal(6, 3)
    yield (
        "ties",
        np.array([0, 0, 1, 1, 0, 1]),
        np.array([[1, 0], [3, 0], [-1, 0], [0, 5], [3, 0], [1, 2]]),
    )
    yield "identical", np.arange(4) % 2, np.tile([1.0, 0.0], (4, 1))
    yield "one class", np.zeros(5, int), normal(5, 3)
    yield "no pair", np.arange(4), normal(4, 3)


def settings():
    for metric, margin in product(["L2", "squared-L2", "angular"], [1.0, 0.3]):
        common = {"distance_metric": metric, "margin": margin}
        yield "TripletSemiHardLoss", common
        yield "TripletHardLoss", {**common, "soft": False}
        yield "TripletHardLoss", {**common, "soft": True}


def main():
    cases, losses = {}, list(settings())
    for name, labels, points in batches():
        inputs = tf.constant(labels), tf.constant(points, tf.float32)
        values = [float(getattr(tfa.losses, loss)(**options)(*inputs)) for loss, options in losses]
        values = [None if np.isnan(value) else value for value in values]
        cases[name] = {"labels": labels.tolist(), "embeddings": points.tolist(), "values": values}
    record = {"tensorflow_addons": tfa.__version__, "losses": losses, "batches": cases}
    Path(__file__).with_name("addons_values.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
