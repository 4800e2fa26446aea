"""Time and peak memory of one LMLE round on 10,000 and 100,000 embeddings of 128.

  python -m experiments.mining_scale [--candidates=8192]

Two classes at 8 : 1. Every example is an anchor, and the candidates are a random half, capped as
in training; raise --candidates to 50000 for the whole half.
"""

import argparse
import resource
import time

import numpy as np

import narw_tf


def round_seconds(size: int, most_candidates: int) -> float:
    rng = np.random.default_rng(0)
    labels = (np.arange(size) % 9 == 0).astype(int)
    embeddings = rng.standard_normal((size, 128), np.float32)
    start_s = time.perf_counter()
    clusters = narw_tf.cluster_within_classes(embeddings, labels)
    candidates = rng.permutation(size)[: min(size // 2, most_candidates)]
    narw_tf.losses.mine_quintuplets(embeddings, labels, clusters.assignments, candidates=candidates)
    return time.perf_counter() - start_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=8192)
    most_candidates = parser.parse_args().candidates
    round_seconds(1000, most_candidates)  # Warm-up.
    seconds = []
    for size in (10_000, 100_000):
        seconds.append(round_seconds(size, most_candidates))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{size:,} embeddings: {seconds[-1]:.1f} s, peak {peak_gb:.2f} GB")
    print(f"Ten times the data takes {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    main()
