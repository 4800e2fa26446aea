"""The backbone of a search's model as Keras layers. `picture` and `embedding` explain it."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from narw_tf.audio.spectrogram import POWER_FLOOR
from narw_tf.layers.spectrogram import Float32Layer, Shape, Tensor
from narw_tf.models import embedding, picture
from narw_tf.models.metadata import ModelMetadata, read_layers


@keras.saving.register_keras_serializable("narw_tf")
class RelativePicture(Float32Layer):
    """From `(batch, samples)` to a `Picture`'s maps, `(batch, frames, bands, 2)`.

    The background is that of the clip, where a scan takes a running one.

    Args:
        band_hz: The band of the sound, which lies within the picture's.
        **kwargs: The fields of a `Picture`, and those of any layer.
    """

    def __init__(self, band_hz: Sequence[float], **kwargs: Any) -> None:
        transform = picture.Picture(*(kwargs.pop(name) for name in picture.Picture._fields))
        super().__init__(**kwargs)
        self.band_hz, self._transform = list(band_hz), transform._asdict()

    def call(self, waveforms: Tensor) -> Tensor:
        view = picture.Picture(**self._transform)
        kernel = ops.convert_to_tensor(view.kernel()[:, None])
        parts = ops.conv(
            waveforms[..., None], kernel, view.hop_samples, data_format="channels_last"
        )
        shape = (-1, picture.FRAMES, 2 * view.pooled_frames, picture.BANDS)
        power = ops.sum(ops.reshape(ops.square(parts), shape), axis=2)
        # Unlike a sort, top_k exists in every runtime that models are exported to.
        rank = int(picture.FRAMES * picture.BACKGROUND_QUANTILE) + 1
        background = -ops.top_k(-ops.swapaxes(power, 1, 2), rank)[0][:, None, :, -1]
        loudest = ops.max(background, axis=2, keepdims=True)
        ratios = power / ops.maximum(background, loudest * picture.DEEPEST_BACKGROUND + POWER_FLOOR)
        ratios = ops.where(ops.max(power, axis=2, keepdims=True) > POWER_FLOOR, ratios, 1.0)
        levels = ops.log(1 + ops.minimum(ratios, picture.HIGHEST_RATIO)) / np.log(10).item()
        contrast = ops.matmul(levels, ops.convert_to_tensor(picture.contrast_matrix()))
        return ops.stack([ops.log(1 + levels), contrast], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], picture.FRAMES, picture.BANDS, 2

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._transform, "band_hz": list(self.band_hz)}


@keras.saving.register_keras_serializable("narw_tf")
class SoundEmbedding(Float32Layer):
    """From a picture's maps to the network's embedding and the outline, side by side.

    Its weights are not trainable: without their normalisations, a few steps would undo them.
    """

    def build(self, input_shape: Shape) -> None:
        shapes, channels = list[Shape](), input_shape[-1]
        for filters, kernel, _ in embedding.CONVOLUTIONS.values():
            shapes += [(*kernel, channels, filters), (filters,)]
            channels = filters
        shapes += [(channels, embedding.SIZE), (embedding.SIZE,), embedding.OUTLINE_SHAPE[1:]]
        self._arrays = [self.add_weight(shape, "zeros", trainable=False) for shape in shapes]

    def call(self, maps: Tensor) -> Tensor:
        *network, projection, offset, band_weights = self._arrays
        outlines = self._outlines(maps[..., :1], band_weights)
        for number, (_, _, strides) in enumerate(embedding.CONVOLUTIONS.values()):
            kernel, bias = network[2 * number : 2 * number + 2]
            maps = ops.relu(ops.conv(maps, kernel, strides, data_format="channels_last") + bias)
        projected = ops.matmul(ops.max(maps, axis=(1, 2)), projection) + offset
        return ops.concatenate([projected / _lengths(projected, 1e-12), outlines], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], embedding.SIZE + int(np.prod(embedding.OUTLINE_SHAPE))

    @staticmethod
    def _outlines(compressed: Tensor, band_weights: Tensor) -> Tensor:
        cell, margin = embedding.OUTLINE_CELL, embedding.OUTLINE_MARGIN
        means = ops.average_pool(ops.exp(compressed) - 1, cell, data_format="channels_last")
        cells = means[:, margin:-margin, :, 0] * band_weights * (cell[0] * cell[1])
        outlines = ops.reshape(cells, (-1, int(np.prod(embedding.OUTLINE_SHAPE))))
        flat = ops.tile(band_weights[None], (1, embedding.OUTLINE_SHAPE[0]))
        flat = flat / _lengths(flat, 1e-12)
        outlines = outlines - ops.sum(outlines * flat, axis=1, keepdims=True) * flat
        return outlines * (embedding.OUTLINE_LENGTH / _lengths(outlines, 1.0))


def general_backbone(model: ModelMetadata) -> Callable[..., keras.KerasTensor]:
    """The backbone of a search's model, as a function like those in `backbones.py`."""
    _, front_end, network, *_ = read_layers(model.source)

    def backbone(waveforms: keras.KerasTensor, kit: object, features_name: str) -> Any:
        layer = SoundEmbedding(name=network.name)
        features = layer(RelativePicture.from_config(dict(front_end.config))(waveforms))
        layer.set_weights(network.weights)
        return keras.layers.Flatten(dtype="float32", name=features_name)(features)

    return backbone


def _lengths(rows: Tensor, least: float) -> Tensor:
    return ops.sqrt(ops.maximum(ops.sum(ops.square(rows), axis=1, keepdims=True), least**2))
