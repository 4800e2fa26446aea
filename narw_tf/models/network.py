"""The trainable network, from waveforms to an embedding or a softmax, and running it on clips."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray
from tqdm import tqdm

from narw_tf.models import backbones
from narw_tf.models.backbones import PLAIN_LAYERS, LayerKit
from narw_tf.models.heads import PrependNone
from narw_tf.models.imagenet import LayerWeights
from narw_tf.models.transform import Transform

EMBEDDING_SIZE = 512

_BATCH_SIZE = 32


def build_network(
    backbone: str | Callable[..., keras.KerasTensor],
    clip_samples: int,
    softmax_classes: int | None,
    kit: LayerKit = PLAIN_LAYERS,
    transform: Transform | None = None,
    *,
    multi_label: bool = False,
) -> keras.Model:
    """Build a network that ends in a softmax or, without `softmax_classes`, a unit embedding.

    `backbone` is one of the functions in `backbones.py`, by name, or another of their form.
    Only the backbone follows the precision of `kit`. Networks that differ in `kit` alone have
    their weights in the same order. Only `field` takes a `transform`; without one it hears upcalls.
    With `multi_label`, each class but the background has a sigmoid in place of the softmax.
    """
    waveforms = keras.Input((clip_samples,), dtype="float32", name="waveforms")
    to_features = getattr(backbones, backbone) if isinstance(backbone, str) else backbone
    if transform:
        to_features = partial(to_features, transform=transform)
    features = to_features(waveforms, kit, "embedding" if softmax_classes else "features")
    if softmax_classes and multi_label:
        head = layers.Dense(softmax_classes - 1, "sigmoid", dtype="float32", name="probabilities")
        return keras.Model(waveforms, PrependNone(name="with_none")(head(features)))
    if softmax_classes:
        head = layers.Dense(softmax_classes, "softmax", dtype="float32", name="probabilities")
        return keras.Model(waveforms, head(features))
    # The normalisation cancels this kernel's scale, so a large one only makes it change slowly.
    # At the usual scale a few Adam steps grow one common direction, and the embedding collapses.
    wide = keras.initializers.RandomNormal(stddev=1.0)
    projected = layers.Dense(
        EMBEDDING_SIZE, kernel_initializer=wide, dtype="float32", name="projection"
    )(features)
    unit = layers.UnitNormalization(dtype="float32", name="embedding")(projected)
    return keras.Model(waveforms, unit)


def set_fitting_weights(network: keras.Model, weights: LayerWeights) -> list[str]:
    """Load the weights that match a layer's name and shape, and return the other layers' names."""
    others = []
    for layer in network.layers:
        offered = weights.get(layer.name, [])
        if [array.shape for array in offered] == [tuple(own.shape) for own in layer.weights]:
            layer.set_weights(offered)
        else:
            others.append(layer.name)
    return others


def batched(model: keras.Model, title: str) -> Callable[[NDArray[np.float32]], Any]:
    """Return a function that applies the model's present weights to any number of waveforms.

    Unlike `model.predict` it is traced once, not once per size of batch.
    """
    signature = [tf.TensorSpec(model.input_shape, tf.float32)]
    forward = tf.function(lambda x: model(x, training=False), signature, autograph=False)
    # TensorFlow would take the traces of several models for retracing, and warn of it.
    step = forward.get_concrete_function()

    def apply(waveforms: NDArray[np.float32]) -> Any:
        starts = range(0, len(waveforms), _BATCH_SIZE)
        with tqdm(starts, title, unit="batch", leave=False, delay=2, disable=None) as progress:
            parts = [
                step(tf.constant(waveforms[start : start + _BATCH_SIZE], tf.float32))
                for start in progress
            ]
        return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts)

    return apply
