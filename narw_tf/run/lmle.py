"""Large Margin Local Embedding (Huang et al., CVPR 2016): its quintuplets and their loss.

A quintuplet is fed as five clips in a row, so the network is the same as for any other loss.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from narw_tf.clips.batches import gathered
from narw_tf.clips.clip_set import Clips
from narw_tf.losses import TripleHeaderHingeLoss

_MOST_CANDIDATES_PER_CLASS = 4096
_INNER_MARGIN_SHARE = 0.1  # g₁ and g₂, as a share of g₃.
_HINGE_NAMES = ("cluster_term", "class_term", "negative_term")


def loss_and_terms(margin: float) -> tuple[Callable[..., Any], dict[str, Callable[..., Any]]]:
    """The triple-header hinge of each clip's quintuplet, and its parts by name."""
    inner = margin * _INNER_MARGIN_SHARE
    hinge = TripleHeaderHingeLoss((inner, inner, margin))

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
