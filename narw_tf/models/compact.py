"""A small network that is unpadded in time, behind either of two front ends."""

from keras import KerasTensor, layers

from narw_tf.models.front_ends import FrameContrast, MedianContrast
from narw_tf.models.kernels import LayerKit

OVER_TIME = "over_time"  # The layer that sums up a window. All before it are local in time.

_TRANSFORM = (192, 48, 5, 80)  # Window and hop; then the bands from 26 to 438 Hz.
_FLOOR_DB = 2

# Filters, kernel and strides, the last two as (frames, bands).
_CONVOLUTIONS = (
    (16, (3, 5), (1, 2)),
    (32, (3, 3), (1, 2)),
    (32, (3, 3), (2, 1)),
    (64, (3, 3), (1, 2)),
    (64, (3, 3), (1, 1)),
    (64, (3, 3), (1, 1)),
)


def compact(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """Local in time, so that one pass scores every window of a long signal."""
    front_end = FrameContrast(*_TRANSFORM, spread_bands=12, floor_db=_FLOOR_DB, name="contrast")
    return _features(_convolved(front_end(waveforms), kit, "compact"), OVER_TIME, features_name)


def compact_median(waveforms: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """Needs fewer calls, as it is spared the steady background, but runs window by window."""
    front_end = MedianContrast(*_TRANSFORM, floor_db=_FLOOR_DB, name="contrast")
    maps = _convolved(front_end(waveforms), kit, "compact_median")
    return _features(maps, "over_window", features_name)


def _convolved(maps: KerasTensor, kit: LayerKit, name: str) -> KerasTensor:
    for index, (filters, (frames, bands), strides) in enumerate(_CONVOLUTIONS):
        maps = layers.Conv2D(
            filters,
            (min(frames, maps.shape[1]), bands),  # A short clip runs out of frames.
            strides,
            use_bias=False,
            kernel_initializer="he_normal",
            dtype=kit.dtype,
            name=f"{name}{index}_conv",
        )(maps)
        maps = kit.batch_norm(momentum=0.9, dtype=kit.dtype, name=f"{name}{index}_norm")(maps)
        maps = layers.ReLU(dtype=kit.dtype)(maps)
    return maps


def _features(maps: KerasTensor, pooling_name: str, features_name: str) -> KerasTensor:
    maps = layers.MaxPooling2D((maps.shape[1], 1), 1, dtype="float32", name=pooling_name)(maps)
    return layers.Flatten(dtype="float32", name=features_name)(maps)
