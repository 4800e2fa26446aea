"""Record pytorch-metric-learning's values and gradients in pml_values.json.

Run by `make oracle`.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytorch_metric_learning
import torch
from pytorch_metric_learning import losses

CLASSES, SIZE = 5, 4
SETTINGS = [
    ("SupervisedContrastiveLoss", {}),
    ("SupervisedContrastiveLoss", {"temperature": 0.5}),
    ("MultiSimilarityLoss", {}),
    ("MultiSimilarityLoss", {"alpha": 3.0, "beta": 20.0, "base": 0.2}),
    ("ArcFaceLoss", {}),
    ("ArcFaceLoss", {"margin": 1.2, "scale": 8.0}),
]


def batches(directions):
    rng = np.random.default_rng(0)

    def normal(count):
        return rng.normal(size=(count, SIZE)).round(3)

    yield "two classes", np.arange(12) % 2, normal(12)
    yield "five classes", rng.integers(CLASSES, size=20), 3 * normal(20)
    yield "a class of one", np.array([2, 2, 2, 3, 3, 0]), normal(6)
    yield "one class", np.zeros(5, int), normal(5)
    yield "no pair", np.arange(4), normal(4)
    yield "opposite to their class", np.arange(6) % 3, normal(6) / 5 - directions.T[[0, 1, 2] * 2]


def their_loss(name, options, directions):
    if name == "SupervisedContrastiveLoss":
        return losses.SupConLoss(**options)
    if name == "MultiSimilarityLoss":
        return losses.MultiSimilarityLoss(**options)
    degrees = math.degrees(options.get("margin", 0.5))
    loss = losses.ArcFaceLoss(CLASSES, SIZE, **{**options, "margin": degrees})
    loss.W.data = torch.tensor(directions)
    return loss


def result(loss, labels, points):
    """The value, its gradient to the embeddings, and then to ArcFace's directions."""
    embeddings = torch.tensor(points, requires_grad=True)
    value = loss(embeddings, torch.tensor(labels))
    gradients = torch.autograd.grad(value, [embeddings, *loss.parameters()])
    return [each.detach().numpy().round(8).tolist() for each in (value, *gradients)]


def main():
    directions = np.random.default_rng(1).normal(size=(SIZE, CLASSES)).round(3)
    cases = {
        name: {
            "labels": labels.tolist(),
            "embeddings": points.round(4).tolist(),
            "results": [
                result(their_loss(*setting, directions), labels, points.round(4))
                for setting in SETTINGS
            ],
        }
        for name, labels, points in batches(directions)
    }
    record = {
        "pytorch_metric_learning": pytorch_metric_learning.__version__,
        "losses": SETTINGS,
        "directions": directions.tolist(),
        "batches": cases,
    }
    Path(__file__).with_name("pml_values.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
