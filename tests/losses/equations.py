"""The equations as plain loops, sharing no code with the package."""

from itertools import permutations

import numpy as np


def distance(a, b, metric):
    if metric == "angular":
        return 1 - a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
    return np.linalg.norm(a - b) ** (2 if metric == "squared-L2" else 1)


def mean(values):
    return float(np.mean(values)) if values else 0.0


def same_class_pairs(labels, classes):
    return [
        (i, j)
        for i, j in permutations(range(len(labels)), 2)
        if labels[i] == labels[j] and (classes is None or labels[i] in classes)
    ]


def contrastive(labels, points, margin, metric):
    costs = []
    for i, j in permutations(range(len(labels)), 2):
        d = distance(points[i], points[j], metric)
        costs.append(d / 2 if labels[i] == labels[j] else max(0, margin - d) / 2)
    return mean(costs)


def pair_distance(labels, points, classes, metric):
    pairs = same_class_pairs(labels, classes)
    return mean([distance(points[i], points[j], metric) for i, j in pairs])


def semi_hard_hinges(labels, points, margin, classes, metric):
    hinges = []
    for a, p in same_class_pairs(labels, classes):
        to_positive = distance(points[a], points[p], metric)
        negatives = [distance(points[a], x, metric) for x in points[labels != labels[a]]]
        farther = [d for d in negatives if d > to_positive]
        to_negative = min(farther) if farther else max(negatives, default=0)
        hinges.append(max(0, to_positive - to_negative + margin))
    return hinges


def hard_triplets(labels, points, margin, classes, metric):
    costs = []
    for a, label in enumerate(labels):
        if classes is None or label in classes:
            distances = np.array([distance(points[a], x, metric) for x in points])
            to_negative = min(distances[labels != label], default=distances.max())
            costs.append(max(0, distances[labels == label].max() - to_negative + margin))
    return mean(costs)


def quintuplet(a, points, labels, clusters, candidates):
    def to_anchor(i):
        return distance(points[a], points[i], "L2")

    in_class = [i for i in candidates if labels[i] == labels[a]]
    in_cluster = [i for i in in_class if clusters[i] == clusters[a]]
    far_in_class = max(in_class, key=to_anchor, default=a)
    return [
        a,
        max(in_cluster, key=to_anchor, default=a),
        min(set(in_class) - set(in_cluster), key=to_anchor, default=far_in_class),
        far_in_class,
        min(set(candidates) - set(in_class), key=to_anchor),
    ]


def triple_header_hinge(quintuplets, margins):
    costs = []
    for anchor, *others in quintuplets:
        d = [distance(anchor, other, "squared-L2") for other in others]
        costs.append(sum(max(0, margins[i] + d[i] - d[i + 1]) for i in range(3)))
    return mean(costs)
