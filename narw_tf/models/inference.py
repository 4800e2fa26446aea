"""Running a model over many clips."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

_BATCH_SIZE = 32


def batched(model: keras.Model, title: str) -> Callable[[NDArray[np.float32]], Any]:
    """Return a function that applies the model's present weights to any number of waveforms.

    Unlike `model.predict` it is traced once, not once per size of batch.
    """
    signature = [tf.TensorSpec(model.input_shape, tf.float32)]
    step = tf.function(lambda x: model(x, training=False), signature, autograph=False)

    def apply(waveforms: NDArray[np.float32]) -> Any:
        starts = range(0, len(waveforms), _BATCH_SIZE)
        with tqdm(starts, title, unit="batch", leave=False, delay=2, disable=None) as progress:
            parts = [step(waveforms[start : start + _BATCH_SIZE]) for start in progress]
        return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts)

    return apply
