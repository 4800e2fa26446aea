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
