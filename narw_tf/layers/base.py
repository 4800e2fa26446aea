"""The base of layers that half precision would break."""

from typing import Any

import keras

Tensor = Any
Shape = tuple[int | None, ...]


class Float32Layer(keras.layers.Layer):
    """A layer that computes in float32 whatever the global precision policy is."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
