"""What each method minimises, what it is fed, and how its network then decides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from narw_tf import losses
from narw_tf.data import batches, splits
from narw_tf.data.clips import Clips
from narw_tf.layers import NearestNeighbours
from narw_tf.training.plan import Plan

Forward = Callable[[NDArray[np.float32]], NDArray[np.float32]]


@dataclass
class Objective:
    """Trains a network whose outputs are already the probabilities.

    Attributes:
        terms: Functions of the labels and outputs, logged beside the loss.
    """

    plan: Plan
    loss: keras.losses.Loss
    terms: dict[str, Callable[..., Any]] = field(default_factory=dict)

    @property
    def softmax_classes(self) -> int | None:
        return len(self.plan.class_names)

    def batches(self, first_step: int, forward: Forward) -> tf.data.Dataset:
        """The training batches from `first_step` on."""
        clips, config = self.plan.clips.train, self.plan.config
        labels, counts = clips.labels, self.plan.batch_counts
        if counts is None:  # Drawing at random is drawing from one class that holds every clip.
            labels, counts = np.zeros_like(labels), {0: config.batch_size}
        indices = batches.index_batches(labels, counts, seed=config.seed, first_batch=first_step)
        return batches.gathered(indices, (clips.waveforms, clips.labels))

    def decision(self, forward: Forward) -> keras.Layer:
        """The layer from the network's present outputs to class probabilities."""
        return keras.layers.Identity(dtype="float32", name="decision")


class NeighboursObjective(Objective):
    """Trains an embedding, in which the five nearest training clips vote."""

    @property
    def softmax_classes(self) -> int | None:
        return None

    def decision(self, forward: Forward) -> keras.Layer:
        clips = self._references()
        return NearestNeighbours.from_references(
            forward(clips.waveforms), clips.labels, k=5, name="decision"
        )

    def _references(self) -> Clips:
        clips = self.plan.clips.train
        if not self.plan.config.balanced_references:
            return clips
        rarest = min(clips.counts().values())
        return splits.first_of_each_class(clips, [rarest] * len(clips.class_names))


def _cross_entropy(plan: Plan) -> Objective:
    return Objective(plan, keras.losses.SparseCategoricalCrossentropy())


def _contrastive(plan: Plan) -> Objective:
    return NeighboursObjective(plan, losses.ContrastiveLoss(plan.margin, _distance(plan)))


def _pairs(plan: Plan) -> Objective:
    return NeighboursObjective(plan, _pair_loss(plan))


def _triplets(plan: Plan) -> Objective:
    loss = _triplet_loss(plan)
    return NeighboursObjective(plan, loss, {"active_triplets": loss.active_share})


def _triplets_and_pairs(plan: Plan) -> Objective:
    triplets, pairs, weight = _triplet_loss(plan), _pair_loss(plan), plan.config.pair_weight
    loss = losses.TripletPairLoss(
        triplets.margin,
        triplets.distance_metric,
        pair_weight=weight,
        anchor_classes=triplets.anchor_classes,
        pair_classes=pairs.anchor_classes,
    )
    terms: dict[str, Callable[..., Any]] = {
        "triplet_term": triplets,
        # The pair loss on its own carries a factor of ½ that the pair term lacks.
        "pair_term": lambda labels, embeddings: 2 * weight * pairs(labels, embeddings),
        "active_triplets": loss.active_share,
    }
    return NeighboursObjective(plan, loss, terms)


def _triplet_loss(plan: Plan) -> losses.TripletSemiHardLoss:
    anchors = plan.anchor_labels if plan.config.method.positive_anchors else None
    return losses.TripletSemiHardLoss(plan.margin, _distance(plan), anchor_classes=anchors)


def _pair_loss(plan: Plan) -> losses.PositivePairLoss:
    anchors = plan.anchor_labels if plan.config.method.positive_pairs else None
    return losses.PositivePairLoss(anchor_classes=anchors, distance_metric=_distance(plan))


def _distance(plan: Plan) -> str:
    return "squared-L2" if plan.config.squared else "L2"


OBJECTIVES: dict[str, Callable[[Plan], Objective]] = {
    "cross_entropy": _cross_entropy,
    "contrastive": _contrastive,
    "pairs": _pairs,
    "triplets": _triplets,
    "triplets_and_pairs": _triplets_and_pairs,
}
