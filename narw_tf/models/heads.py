"""The last layer of a multi-label model."""

import keras
from keras import ops

from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor


@keras.saving.register_keras_serializable("narw_tf")
class PrependNone(Float32Layer):
    """Put the probability of no class, ∏(1 − p), before those of independent classes.

    The outputs then have the order of a softmax model's, with the background first.
    """

    def call(self, probabilities: Tensor) -> Tensor:
        none = 1 - probabilities[:, :1]
        for column in range(1, probabilities.shape[1]):  # Not every runtime has a product.
            none = none * (1 - probabilities[:, column : column + 1])
        return ops.concatenate([none, probabilities], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, classes = input_shape
        return batch, classes and classes + 1
