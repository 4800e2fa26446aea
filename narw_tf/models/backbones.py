"""The networks from waveforms to features, one function for each row of `metadata.BACKBONES`.

Each takes `(batch, samples)` and returns float32 `(batch, d)`, in a layer named `features_name`.
"""

import os
from dataclasses import dataclass

import keras
from keras import KerasTensor, layers

from narw_tf import arguments
from narw_tf.layers import Spectrogram, Standardize
from narw_tf.models.front_ends import DualContrast, FrameContrast, MedianContrast
from narw_tf.models.transform import UPCALL_TRANSFORM, Transform

_TRANSFORM = (192, 48, 5, 80)  # Window and hop; then the bands from 26 to 438 Hz.
_FLOOR_DB = 2
_FEWEST_STRIDED_BANDS = 12

# Filters, kernel and strides, the last two as (frames, bands).
_Convolution = tuple[int, tuple[int, int], tuple[int, int]]
_FIELD_CONVOLUTIONS = (
    (16, (4, 5), (2, 2)),
    (32, (3, 3), (1, 2)),
    (32, (3, 3), (1, 2)),
    (48, (3, 3), (1, 1)),
    (48, (2, 3), (1, 1)),
    (96, (2, 4), (1, 1)),
)
_COMPACT_CONVOLUTIONS = (
    (16, (3, 5), (1, 2)),
    (32, (3, 3), (1, 2)),
    (32, (3, 3), (2, 1)),
    (64, (3, 3), (1, 2)),
    (64, (3, 3), (1, 1)),
    (64, (3, 3), (1, 1)),
)


@dataclass(frozen=True)
class LayerKit:
    """The precision and the layer classes of a backbone. `kernels.py` has faster ones."""

    dtype: str = "float32"
    conv: type[layers.Conv2D] = layers.Conv2D
    batch_norm: type[layers.BatchNormalization] = layers.BatchNormalization


PLAIN_LAYERS = LayerKit()


def resnet18_backbone(
    clip_samples: int,
    *,
    weights: str | os.PathLike[str] | None = "imagenet",
    freeze_norm: bool | None = None,
) -> keras.Model:
    """Build the study's ResNet-18 on its spectrogram, for use in a Keras model of your own.

    Args:
        clip_samples: The length of a waveform. The study's are 3 s at 1 kHz.
        weights: `"imagenet"` to fetch `microsoft/resnet-18` from huggingface.co, a folder with
            that model's `model.safetensors`, or None for random weights.
        freeze_norm: Whether the batch normalisation is kept as it is, since training it on few
            calls destroys pretrained features. Default: unless `weights` is None.

    Returns:
        A model from waveforms `(batch, clip_samples)` to features `(batch, 512)`.

    Raises:
        InputError: If the weights cannot be had, or are not a ResNet-18's.

    Example:
        >>> resnet18_backbone(3000, weights=None).output_shape
        (None, 512)
    """
    waveforms = keras.Input((arguments.positive_integer("clip_samples", clip_samples),))
    model = keras.Model(waveforms, resnet18(waveforms, PLAIN_LAYERS, "features"), name="resnet18")
    if weights is not None:
        from narw_tf.models.imagenet import read_imagenet_weights  # Loads the hub's client.

        source = "microsoft/resnet-18" if weights == "imagenet" else os.fspath(weights)
        for name, arrays in read_imagenet_weights(source).items():
            model.get_layer(name).set_weights(arrays)
    if freeze_norm is None:
        freeze_norm = weights is not None
    for layer in model.layers:
        if freeze_norm and isinstance(layer, layers.BatchNormalization):
            layer.trainable = False
    return model


def field(
    waveforms: KerasTensor,
    kit: LayerKit,
    features_name: str,
    transform: Transform = UPCALL_TRANSFORM,
) -> KerasTensor:
    """Like `compact` with a third of the arithmetic, on two kinds of contrast in any band."""
    front_end = DualContrast(
        **transform._asdict(), spread_bands=12, floor_db=_FLOOR_DB, name="contrast"
    )
    maps = _unpadded_maps(front_end(waveforms), kit, "field", _FIELD_CONVOLUTIONS)
    return _strongest_over_time(maps, "over_time", features_name)


def compact(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """A small network without padding, so that one pass scores every window of a long signal."""
    front_end = FrameContrast(*_TRANSFORM, spread_bands=12, floor_db=_FLOOR_DB, name="contrast")
    maps = _unpadded_maps(front_end(waveforms), kit, "compact", _COMPACT_CONVOLUTIONS)
    return _strongest_over_time(maps, "over_time", features_name)


def compact_median(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """`compact` with the steady background removed: needs fewer calls, but scans more slowly."""
    front_end = MedianContrast(*_TRANSFORM, floor_db=_FLOOR_DB, name="contrast")
    maps = _unpadded_maps(front_end(waveforms), kit, "compact_median", _COMPACT_CONVOLUTIONS)
    return _strongest_over_time(maps, "over_window", features_name)


def _unpadded_maps(
    maps: KerasTensor, kit: LayerKit, name: str, convolutions: tuple[_Convolution, ...]
) -> KerasTensor:
    for index, (filters, (frames, bands), (frame_step, band_step)) in enumerate(convolutions):
        maps = layers.Conv2D(
            filters,
            # A short clip runs out of frames, and a narrow band out of bands.
            (min(frames, maps.shape[1]), min(bands, maps.shape[2])),
            (frame_step, band_step if maps.shape[2] >= _FEWEST_STRIDED_BANDS else 1),
            use_bias=False,
            kernel_initializer="he_normal",
            dtype=kit.dtype,
            name=f"{name}{index}_conv",
        )(maps)
        maps = kit.batch_norm(momentum=0.9, dtype=kit.dtype, name=f"{name}{index}_norm")(maps)
        maps = layers.ReLU(dtype=kit.dtype)(maps)
    return maps


def _strongest_over_time(maps: KerasTensor, pooling_name: str, features_name: str) -> KerasTensor:
    maps = layers.MaxPooling2D((maps.shape[1], 1), 1, dtype="float32", name=pooling_name)(maps)
    return layers.Flatten(dtype="float32", name=features_name)(maps)


def lenet(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """Our approximation of the study's LeNet baseline, whose sizes it does not give."""
    maps = _study_images(waveforms)
    for index, filters in enumerate((8, 16)):
        maps = layers.Conv2D(
            filters,
            5,
            padding="same",
            activation="relu",
            dtype=kit.dtype,
            name=f"lenet{index}_conv",
        )(maps)
        maps = layers.MaxPooling2D(index + 2, dtype=kit.dtype)(maps)
    flat = layers.Flatten(dtype=kit.dtype)(maps)
    hidden = layers.Dense(128, "relu", dtype=kit.dtype, name="lenet_hidden")(flat)
    return layers.Activation("linear", dtype="float32", name=features_name)(hidden)


def resnet18(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """The study's ResNet-18 (He et al., 2016), on the study's spectrogram."""
    return resnet18_of_images(_study_images(waveforms), kit, features_name)


def _study_images(waveforms: KerasTensor) -> KerasTensor:
    """The study's spectrogram, less its level and spread, as an image of one channel."""
    decibels = Standardize(name="standardize")(Spectrogram(name="spectrogram")(waveforms))
    return layers.Reshape((*decibels.shape[1:], 1), dtype="float32", name="image")(decibels)


def resnet18_of_images(images: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """The mean of the last feature maps. Laid out as in PyTorch, so that its weights carry over."""
    maps = layers.ReLU(dtype=kit.dtype)(_conv_norm(images, kit, "stem", 64, size=7, stride=2))
    # After a ReLU, padding with zeros equals PyTorch's padding with −∞.
    maps = layers.ZeroPadding2D(1, dtype=kit.dtype)(maps)
    maps = layers.MaxPooling2D(3, strides=2, dtype=kit.dtype)(maps)
    for stage, filters in enumerate((64, 128, 256, 512)):
        for block in range(2):
            stride = 2 if stage and not block else 1
            maps = _block(maps, kit, f"stage{stage}_block{block}", filters, stride)
    return layers.GlobalAveragePooling2D(dtype="float32", name=features_name)(maps)


def _block(maps: KerasTensor, kit: LayerKit, name: str, filters: int, stride: int) -> KerasTensor:
    residual = _conv_norm(maps, kit, f"{name}_first", filters, size=3, stride=stride)
    residual = layers.ReLU(dtype=kit.dtype)(residual)
    residual = _conv_norm(residual, kit, f"{name}_second", filters, size=3, stride=1)
    if stride > 1:
        maps = _conv_norm(maps, kit, f"{name}_shortcut", filters, size=1, stride=stride)
    return layers.ReLU(dtype=kit.dtype)(layers.Add(dtype=kit.dtype)([maps, residual]))


def _conv_norm(
    maps: KerasTensor, kit: LayerKit, name: str, filters: int, *, size: int, stride: int
) -> KerasTensor:
    if stride > 1 and size > 1:  # With a stride, "same" would pad one side only.
        maps = layers.ZeroPadding2D(size // 2, dtype=kit.dtype)(maps)
    maps = kit.conv(
        filters,
        size,
        strides=stride,
        padding="same" if stride == 1 else "valid",
        use_bias=False,
        kernel_initializer="he_normal",
        dtype=kit.dtype,
        name=f"{name}_conv",
    )(maps)
    # At Keras's momentum of 0.99 a short run would be evaluated on stale statistics.
    return kit.batch_norm(momentum=0.9, epsilon=1e-5, dtype=kit.dtype, name=f"{name}_norm")(maps)
