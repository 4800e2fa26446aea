"""ResNet-18 (He et al., 2016), laid out as PyTorch does so that its weights carry over."""

from keras import KerasTensor, layers

from narw_tf.models.kernels import LayerKit

STAGE_FILTERS = (64, 128, 256, 512)
BLOCKS_PER_STAGE = 2


def resnet18(images: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """From `(batch, height, width, channels)` to the mean of the last stage's feature maps."""
    maps = layers.ReLU(dtype=kit.dtype)(_conv_norm(images, kit, "stem", 64, size=7, stride=2))
    # After a ReLU, padding with zeros equals PyTorch's padding with −∞.
    maps = layers.ZeroPadding2D(1, dtype=kit.dtype)(maps)
    maps = layers.MaxPooling2D(3, strides=2, dtype=kit.dtype)(maps)
    for stage, filters in enumerate(STAGE_FILTERS):
        for block in range(BLOCKS_PER_STAGE):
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
