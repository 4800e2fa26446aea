"""Training by LMLE: every epoch is a round of clustering, mining and fitting."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from narw_tf.data import batches
from narw_tf.data.clusters import Clusters, cluster_within_classes
from narw_tf.layers import NearestClusters
from narw_tf.losses import TripleHeaderHingeLoss, mine_quintuplets
from narw_tf.training.objective import Forward, Objective
from narw_tf.training.plan import Plan

_FEWEST_ROUNDS = 4
_MOST_CANDIDATES_PER_CLASS = 4096
_INNER_MARGIN_SHARE = 0.1  # g₁ and g₂, as a share of g₃.
_HINGE_NAMES = ("cluster_term", "class_term", "negative_term")


class QuintupletObjective(Objective):
    """Feeds quintuplets as five clips in a row, so the network is the same as for any loss."""

    def __init__(self, plan: Plan) -> None:
        inner = plan.margin * _INNER_MARGIN_SHARE
        hinge = TripleHeaderHingeLoss((inner, inner, plan.margin))

        def hinges(embeddings: tf.Tensor) -> tf.Tensor:
            quintuplets = ops.reshape(embeddings, (-1, 5, embeddings.shape[-1]))
            return ops.repeat(hinge.hinges(quintuplets), 5, axis=0)

        terms: dict[str, Callable[..., Any]] = {
            name: lambda _, embeddings, column=column: hinges(embeddings)[:, column]
            for column, name in enumerate(_HINGE_NAMES)
        }
        terms["active_quintuplets"] = lambda _, embeddings: ops.any(hinges(embeddings) > 0, axis=1)
        super().__init__(plan, lambda _, embeddings: ops.sum(hinges(embeddings), axis=1), terms)
        self._latest: tuple[np.ndarray, Clusters] | None = None

    @property
    def softmax_classes(self) -> int | None:
        return None

    @property
    def steps_per_epoch(self) -> int:
        return min(super().steps_per_epoch, max(1, self.plan.steps // _FEWEST_ROUNDS))

    def batches(self, first_step: int, forward: Forward) -> tf.data.Dataset:
        # The validation that ended the last round has clustered these same weights.
        embeddings, clusters = self._latest or self._cluster(forward)
        clips, seed = self.plan.clips.train, self.plan.config.seed
        candidates = random_half(clips.labels, np.random.default_rng([seed, first_step]))
        quintuplets = mine_quintuplets(
            embeddings, clips.labels, clusters.assignments, candidates=candidates
        )
        members = self._anchor_batches(first_step).map(
            lambda anchors: tf.reshape(tf.gather(quintuplets, anchors), [-1])
        )
        return batches.gathered(members, (clips.waveforms, clips.labels)).map(
            lambda waveforms, labels: (waveforms, labels, class_costs(labels))
        )

    def decision(self, forward: Forward) -> keras.Layer:
        _, clusters = self._latest = self._cluster(forward)
        return NearestClusters.from_references(
            clusters.centres, clusters.labels, k=6, name="decision"
        )

    def _cluster(self, forward: Forward) -> tuple[np.ndarray, Clusters]:
        clips = self.plan.clips.train
        embeddings = forward(clips.waveforms)
        return embeddings, cluster_within_classes(
            embeddings, clips.labels, seed=self.plan.config.seed
        )


def random_half(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Indices of half of every class, rounded up so that none is left out."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    sizes = [min(math.ceil(len(each) / 2), _MOST_CANDIDATES_PER_CLASS) for each in members]
    return np.concatenate(
        [rng.permutation(each)[:size] for each, size in zip(members, sizes, strict=True)]
    )


def class_costs(labels: tf.Tensor) -> tf.Tensor:
    """Weigh each quintuplet against the share that its anchor's class has of the batch's clips.

    Anchors are drawn evenly, but mining is not: a large class supplies most negatives.
    """
    anchors = labels[::5]
    costs = 1 / tf.reduce_sum(tf.cast(anchors[:, None] == labels, tf.float32), axis=1)
    return tf.repeat(costs / tf.reduce_mean(costs), 5)
