"""The semi-hard triplet loss and its gradient, beside tensorflow-addons.

  python -m experiments.loss_speed PYTHON_WITH_ADDONS [--size=1024]

Each library runs in a process of its own, on the same 512-d unit embeddings of 32 classes.
tensorflow-addons needs memory for size³ values; a side that runs out is reported as failed.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

import numpy as np


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(side: str, size: int) -> dict[str, float]:
    import tensorflow as tf

    if side == "addons":
        from tensorflow_addons.losses import TripletSemiHardLoss
    else:
        from narw_tf.losses import TripletSemiHardLoss
    loss, labels = TripletSemiHardLoss(), tf.range(size) % 32
    points = tf.nn.l2_normalize(np.random.default_rng(0).normal(size=(size, 512)).astype("f"), 1)

    @tf.function(autograph=False)
    def step(embeddings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(embeddings)
            value = loss(labels, embeddings)
        return value, tape.gradient(value, embeddings)

    idle_gb = peak_gb()
    value, times_s = float(step(points)[0]), []
    for _ in range(3):
        start_s = time.perf_counter()
        step(points)
        times_s.append(time.perf_counter() - start_s)
    seconds = statistics.median(times_s)
    return {"loss": value, "seconds": seconds, "idle_gb": idle_gb, "peak_gb": peak_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("addons_python")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments.size)))
        return
    seconds = []
    for side, python in (("narw_tf", sys.executable), ("addons", arguments.addons_python)):
        command = [python, "-m", __spec__.name, *sys.argv[1:], f"--side={side}"]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"{side} failed with status {process.returncode}: {process.stderr[-300:]}")
        result = json.loads(process.stdout)
        seconds.append(result["seconds"])
        print(side, ", ".join(f"{name} {value:.6g}" for name, value in result.items()), flush=True)
    print(f"narw_tf is {seconds[1] / seconds[0]:.0f} times as fast")


if __name__ == "__main__":
    main()
