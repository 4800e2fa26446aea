"""TensorFlow's SavedModel, which the other formats start from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from narw_tf.models.classifier import ClipClassifier

RUNTIME = f"TensorFlow {tf.__version__}"
INPUT_NAME, OUTPUT_NAME = "waveforms", "probabilities"

Scorer = Callable[[np.ndarray], np.ndarray]


def serving_function(
    model: ClipClassifier, to_length: Callable[[tf.Tensor], tf.Tensor] | None = None
) -> tf.types.experimental.PolymorphicFunction:
    """With `to_length`, the input may have any length that it can turn into the model's."""
    spec = tf.TensorSpec([None, None if to_length else model.clip_samples], tf.float32, INPUT_NAME)

    @tf.function(input_signature=[spec], autograph=False)
    def serve(waveforms: tf.Tensor) -> dict[str, tf.Tensor]:
        clips = to_length(waveforms) if to_length else waveforms
        return {OUTPUT_NAME: model(clips, training=False)}

    return serve


def write(
    model: ClipClassifier, path: Path, to_length: Callable[[tf.Tensor], tf.Tensor] | None = None
) -> None:
    # Only the weights and one function, so that loading needs neither Keras nor this package.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = serving_function(model, to_length)
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})


def load(path: Path) -> Scorer:
    loaded = tf.saved_model.load(str(path))
    return lambda waveforms: np.asarray(
        loaded.signatures["serving_default"](**{INPUT_NAME: tf.constant(waveforms)})[OUTPUT_NAME]
    )
