"""What a network minimises, what it is fed, and how it then decides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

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
    loss: Callable[..., Any]
    terms: dict[str, Callable[..., Any]] = field(default_factory=dict)

    @property
    def softmax_classes(self) -> int | None:
        return len(self.plan.class_names)

    @property
    def steps_per_epoch(self) -> int:
        return self.plan.steps_per_epoch

    def batches(self, first_step: int, forward: Forward) -> tf.data.Dataset:
        """The training batches from `first_step` on."""
        clips = self.plan.clips.train
        return batches.gathered(self._anchor_batches(first_step), (clips.waveforms, clips.labels))

    def decision(self, forward: Forward) -> keras.Layer:
        """The layer from the network's present outputs to class probabilities."""
        return keras.layers.Identity(dtype="float32", name="decision")

    def _anchor_batches(self, first_step: int) -> tf.data.Dataset:
        labels, counts, config = (
            self.plan.clips.train.labels,
            self.plan.batch_counts,
            self.plan.config,
        )
        if counts is None:  # Drawing at random is drawing from one class that holds every clip.
            labels, counts = np.zeros_like(labels), {0: self.plan.batch_size}
        return batches.index_batches(labels, counts, seed=config.seed, first_batch=first_step)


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
