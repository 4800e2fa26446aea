"""A small network that is unpadded in time, so that one pass scores every window of a signal."""

from keras import KerasTensor, layers

from narw_tf.models.front_ends import FrameContrast
from narw_tf.models.kernels import LayerKit

OVER_TIME = "over_time"  # The layer that sums up a window. All before it are local in time.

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
    maps = FrameContrast(256, 64, 6, 96, spread_bands=12, floor_db=10, name="contrast")(waveforms)
    for index, (filters, (frames, bands), strides) in enumerate(_CONVOLUTIONS):
        maps = layers.Conv2D(
            filters,
            (min(frames, maps.shape[1]), bands),  # A short clip runs out of frames.
            strides,
            use_bias=False,
            kernel_initializer="he_normal",
            dtype=kit.dtype,
            name=f"compact{index}_conv",
        )(maps)
        maps = kit.batch_norm(momentum=0.9, dtype=kit.dtype, name=f"compact{index}_norm")(maps)
        maps = layers.ReLU(dtype=kit.dtype)(maps)
    maps = layers.MaxPooling2D((maps.shape[1], 1), 1, dtype="float32", name=OVER_TIME)(maps)
    return layers.Flatten(dtype="float32", name=features_name)(maps)
