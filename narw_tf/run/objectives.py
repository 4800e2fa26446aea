"""For each method, the loss that is minimised, the batches that are fed and the decision rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from narw_tf import losses
from narw_tf.clips.batches import gathered
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.clusters import Clusters, cluster_within_classes
from narw_tf.clips.splits import first_of_each_class
from narw_tf.layers import ArcFaceHead, NearestClusters, NearestNeighbours
from narw_tf.run.methods import LossOptions

# From any number of waveforms to the network's present outputs.
Forward = Callable[[NDArray[np.float32]], NDArray[np.float32]]

_MOST_CANDIDATES_PER_CLASS = 4096
_INNER_MARGIN_SHARE = 0.1  # g₁ and g₂, as a share of g₃.
_HINGE_NAMES = ("cluster_term", "class_term", "negative_term")


@dataclass
class Objective:
    """Trains a network that ends in a softmax.

    Attributes:
        loss: Any Keras loss of whole-number labels and the network's outputs.
        terms: Further functions of those two, which are logged beside the loss.
    """

    loss: Callable[..., Any]
    terms: dict[str, Callable[..., Any]] = field(default_factory=dict)
    has_softmax: ClassVar[bool] = True

    def with_head(self, network: keras.Model, classes: int) -> keras.Model:
        """The model that is fitted: the network, and any layer that only the loss needs."""
        return network

    def batches(
        self, clips: Clips, indices: tf.data.Dataset, forward: Forward, first_step: int
    ) -> tf.data.Dataset:
        """One epoch's batches for `fit`, from batches of indices into the training clips."""
        return gathered(indices, (clips.waveforms, clips.labels))

    def decision(self, clips: Clips, forward: Forward) -> keras.Layer:
        """The layer from the network's outputs to class probabilities."""
        return keras.layers.Identity(dtype="float32", name="decision")


class MultiLabelObjective(Objective):
    """Trains a sigmoid for each class. Its batches have the clips' targets after their labels."""

    def batches(
        self, clips: Clips, indices: tf.data.Dataset, forward: Forward, first_step: int
    ) -> tf.data.Dataset:
        return gathered(indices, (clips.waveforms, clips.labels, clips.targets))


@dataclass
class NeighboursObjective(Objective):
    """Trains an embedding, in which the five nearest training clips vote."""

    balanced_references: bool = True
    has_softmax = False

    def decision(self, clips: Clips, forward: Forward) -> keras.Layer:
        if self.balanced_references:
            rarest = min(clips.counts().values())
            clips = first_of_each_class(clips, [rarest] * len(clips.class_names))
        return NearestNeighbours.from_references(
            forward(clips.waveforms), clips.labels, k=5, name="decision"
        )


class ArcFaceObjective(NeighboursObjective):
    """Trains an embedding through an ArcFace head, which the finished model does without."""

    def with_head(self, network: keras.Model, classes: int) -> keras.Model:
        return keras.Model(network.input, ArcFaceHead(classes)(network.output))


class QuintupletObjective(Objective):
    """Trains an embedding by Large Margin Local Embedding (Huang et al., CVPR 2016).

    Every epoch is a round of clustering, mining and fitting. A quintuplet is fed as five clips in
    a row, so the network is the same as for any other loss.
    """

    has_softmax = False

    def __init__(self, options: LossOptions) -> None:
        super().__init__(*quintuplet_loss_and_terms(options.margin))
        self._seed = options.seed
        self._latest: tuple[np.ndarray, Clusters] | None = None

    def batches(
        self, clips: Clips, indices: tf.data.Dataset, forward: Forward, first_step: int
    ) -> tf.data.Dataset:
        # The validation that ended the last round has clustered these same weights.
        embeddings, clusters = self._latest or self._cluster(clips, forward)
        candidates = random_half(clips.labels, np.random.default_rng([self._seed, first_step]))
        quintuplets = losses.mine_quintuplets(
            embeddings, clips.labels, clusters.assignments, candidates=candidates
        )
        return quintuplet_batches(clips, indices, quintuplets)

    def decision(self, clips: Clips, forward: Forward) -> keras.Layer:
        _, clusters = self._latest = self._cluster(clips, forward)
        return NearestClusters.from_references(
            clusters.centres, clusters.labels, k=6, name="decision"
        )

    def _cluster(self, clips: Clips, forward: Forward) -> tuple[np.ndarray, Clusters]:
        embeddings = forward(clips.waveforms)
        return embeddings, cluster_within_classes(embeddings, clips.labels, seed=self._seed)


def _cross_entropy(options: LossOptions) -> Objective:
    smoothing = options.label_smoothing
    if not smoothing:
        return Objective(keras.losses.SparseCategoricalCrossentropy())

    def smoothed(labels: Any, probabilities: Any) -> Any:
        truth = ops.one_hot(ops.cast(labels, "int32"), probabilities.shape[-1])
        return keras.losses.categorical_crossentropy(truth, probabilities, False, smoothing)

    return Objective(smoothed)


def _multi_label(options: LossOptions) -> Objective:
    def where_known(targets: Any, probabilities: Any) -> Any:
        truth = ops.relu(targets) * (1 - options.label_smoothing) + options.label_smoothing / 2
        errors = ops.binary_crossentropy(truth, probabilities[:, 1:])
        return ops.mean(ops.where(targets < 0, 0.0, errors), axis=1)

    return MultiLabelObjective(where_known)


def _contrastive(options: LossOptions) -> Objective:
    loss = losses.ContrastiveLoss(options.margin, options.distance)
    return NeighboursObjective(loss, {}, options.balanced_references)


def _pairs(options: LossOptions) -> Objective:
    loss = losses.PositivePairLoss(
        anchor_classes=options.pair_anchors, distance_metric=options.distance
    )
    return NeighboursObjective(loss, {}, options.balanced_references)


def _triplets(options: LossOptions) -> Objective:
    loss = losses.TripletSemiHardLoss(
        options.margin, options.distance, anchor_classes=options.triplet_anchors
    )
    terms: dict[str, Callable[..., Any]] = {"active_triplets": loss.active_share}
    return NeighboursObjective(loss, terms, options.balanced_references)


def _triplets_and_pairs(options: LossOptions) -> Objective:
    pairs, weight = _pairs(options).loss, options.pair_weight
    loss = losses.TripletPairLoss(
        options.margin,
        options.distance,
        pair_weight=weight,
        anchor_classes=options.triplet_anchors,
        pair_classes=options.pair_anchors,
    )
    terms: dict[str, Callable[..., Any]] = {
        "triplet_term": _triplets(options).loss,
        # The pair loss on its own carries a factor of ½ that the pair term lacks.
        "pair_term": lambda labels, embeddings: 2 * weight * pairs(labels, embeddings),
        "active_triplets": loss.active_share,
    }
    return NeighboursObjective(loss, terms, options.balanced_references)


OBJECTIVES: dict[str, Callable[[LossOptions], Objective]] = {
    "cross_entropy": _cross_entropy,
    "multi_label": _multi_label,
    "contrastive": _contrastive,
    "pairs": _pairs,
    "triplets": _triplets,
    "triplets_and_pairs": _triplets_and_pairs,
    "quintuplets": QuintupletObjective,
    "supervised_contrastive": lambda options: NeighboursObjective(
        losses.SupervisedContrastiveLoss(), {}, options.balanced_references
    ),
    "multi_similarity": lambda options: NeighboursObjective(
        losses.MultiSimilarityLoss(), {}, options.balanced_references
    ),
    "arcface": lambda options: ArcFaceObjective(
        losses.ArcFaceLoss(options.margin), {}, options.balanced_references
    ),
}


def quintuplet_loss_and_terms(
    margin: float,
) -> tuple[Callable[..., Any], dict[str, Callable[..., Any]]]:
    """The triple-header hinge of each clip's quintuplet, and its parts by name."""
    inner = margin * _INNER_MARGIN_SHARE
    hinge = losses.TripleHeaderHingeLoss((inner, inner, margin))

    def hinges(embeddings: tf.Tensor) -> tf.Tensor:
        quintuplets = ops.reshape(embeddings, (-1, 5, embeddings.shape[-1]))
        return ops.repeat(hinge.hinges(quintuplets), 5, axis=0)

    terms: dict[str, Callable[..., Any]] = {
        name: lambda _, embeddings, column=column: hinges(embeddings)[:, column]
        for column, name in enumerate(_HINGE_NAMES)
    }
    terms["active_quintuplets"] = lambda _, embeddings: ops.any(hinges(embeddings) > 0, axis=1)
    return lambda _, embeddings: ops.sum(hinges(embeddings), axis=1), terms


def quintuplet_batches(
    clips: Clips, anchors: tf.data.Dataset, quintuplets: np.ndarray
) -> tf.data.Dataset:
    """Replace batches of anchors' indices by their quintuplets' waveforms, labels and weights."""
    members = anchors.map(lambda rows: tf.reshape(tf.gather(quintuplets, rows), [-1]))
    return gathered(members, (clips.waveforms, clips.labels)).map(
        lambda waveforms, labels: (waveforms, labels, class_costs(labels))
    )


def random_half(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Indices of half of every class, rounded up so that none is left out."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    sizes = [min(math.ceil(len(rows) / 2), _MOST_CANDIDATES_PER_CLASS) for rows in members]
    return np.concatenate(
        [rng.permutation(rows)[:size] for rows, size in zip(members, sizes, strict=True)]
    )


def class_costs(labels: tf.Tensor) -> tf.Tensor:
    """Weigh each quintuplet against the share that its anchor's class has of the batch's clips.

    Anchors are drawn evenly, but mining is not: a large class supplies most negatives.
    """
    anchors = labels[::5]
    costs = 1 / tf.reduce_sum(tf.cast(anchors[:, None] == labels, tf.float32), axis=1)
    return tf.repeat(costs / tf.reduce_mean(costs), 5)
