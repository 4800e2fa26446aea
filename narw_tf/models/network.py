"""The trainable network: from waveforms to an embedding or to a softmax."""

from collections.abc import Callable

import keras
from keras import KerasTensor, layers

from narw_tf.layers import Spectrogram, Standardize
from narw_tf.models.kernels import PLAIN_LAYERS, LayerKit
from narw_tf.models.resnet import resnet18

EMBEDDING_SIZE = 512
BACKBONES: dict[str, Callable[[KerasTensor, LayerKit], KerasTensor]] = {"resnet18": resnet18}


def build_network(
    backbone: str, clip_samples: int, softmax_classes: int | None, kit: LayerKit = PLAIN_LAYERS
) -> keras.Model:
    """Build a network that ends in a softmax or, without `softmax_classes`, a unit embedding.

    Only the backbone follows the precision of `kit`. Networks that differ in `kit` alone have
    their weights in the same order.
    """
    waveforms = keras.Input((clip_samples,), dtype="float32", name="waveforms")
    decibels = Standardize(name="standardize")(Spectrogram(name="spectrogram")(waveforms))
    images = layers.Reshape((*decibels.shape[1:], 1), dtype="float32", name="image")(decibels)
    maps = BACKBONES[backbone](images, kit)
    if softmax_classes:
        features = layers.GlobalAveragePooling2D(dtype="float32", name="embedding")(maps)
        head = layers.Dense(softmax_classes, "softmax", dtype="float32", name="probabilities")
        return keras.Model(waveforms, head(features))
    features = layers.GlobalAveragePooling2D(dtype="float32", name="features")(maps)
    # The normalisation cancels this kernel's scale, so a large one only makes it change slowly.
    # At the usual scale a few Adam steps grow one common direction, and the embedding collapses.
    wide = keras.initializers.RandomNormal(stddev=1.0)
    projected = layers.Dense(
        EMBEDDING_SIZE, kernel_initializer=wide, dtype="float32", name="projection"
    )(features)
    unit = layers.UnitNormalization(dtype="float32", name="embedding")(projected)
    return keras.Model(waveforms, unit)
