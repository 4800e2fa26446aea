"""The objective of each method."""

from collections.abc import Callable
from typing import Any

import keras

from narw_tf import losses
from narw_tf.training.lmle import QuintupletObjective
from narw_tf.training.objective import NeighboursObjective, Objective
from narw_tf.training.plan import Plan


def _cross_entropy(plan: Plan) -> Objective:
    if not (smoothing := plan.config.defaults.label_smoothing):
        return Objective(plan, keras.losses.SparseCategoricalCrossentropy())

    def smoothed(labels: Any, probabilities: Any) -> Any:
        truth = keras.ops.one_hot(keras.ops.cast(labels, "int32"), len(plan.class_names))
        return keras.losses.categorical_crossentropy(truth, probabilities, False, smoothing)

    return Objective(plan, smoothed)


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
    "quintuplets": QuintupletObjective,
}
