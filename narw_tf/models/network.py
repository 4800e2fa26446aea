"""The trainable network: from waveforms to an embedding or to a softmax."""

from collections.abc import Callable

import keras
from keras import KerasTensor, layers

from narw_tf.layers import Spectrogram, Standardize
from narw_tf.models.compact import compact, compact_median
from narw_tf.models.imagenet import LayerWeights
from narw_tf.models.kernels import PLAIN_LAYERS, LayerKit
from narw_tf.models.lenet import lenet
from narw_tf.models.resnet import resnet18

EMBEDDING_SIZE = 512

# From waveforms to float32 features `(batch, d)`, in a layer of the given name.
Backbone = Callable[[KerasTensor, LayerKit, str], KerasTensor]


def on_study_spectrogram(backbone: Backbone) -> Backbone:
    """Feed a backbone of images with the study's spectrogram, less its level and spread."""

    def apply(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
        decibels = Standardize(name="standardize")(Spectrogram(name="spectrogram")(waveforms))
        images = layers.Reshape((*decibels.shape[1:], 1), dtype="float32", name="image")(decibels)
        return backbone(images, kit, features_name)

    return apply


BACKBONES: dict[str, Backbone] = {
    "compact": compact,
    "compact_median": compact_median,
    "lenet": on_study_spectrogram(lenet),
    "resnet18": on_study_spectrogram(resnet18),
}


def build_network(
    backbone: str, clip_samples: int, softmax_classes: int | None, kit: LayerKit = PLAIN_LAYERS
) -> keras.Model:
    """Build a network that ends in a softmax or, without `softmax_classes`, a unit embedding.

    Only the backbone follows the precision of `kit`. Networks that differ in `kit` alone have
    their weights in the same order.
    """
    waveforms = keras.Input((clip_samples,), dtype="float32", name="waveforms")
    features = BACKBONES[backbone](waveforms, kit, "embedding" if softmax_classes else "features")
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
    """Set every layer for which there are weights of its name and shape, and name the others."""
    others = []
    for layer in network.layers:
        offered = weights.get(layer.name, [])
        if [array.shape for array in offered] == [tuple(each.shape) for each in layer.weights]:
            layer.set_weights(offered)
        else:
            others.append(layer.name)
    return others
