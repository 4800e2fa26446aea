"""Our approximation of the study's LeNet baseline, whose sizes it does not give."""

from keras import KerasTensor, layers

from narw_tf.models.kernels import LayerKit


def lenet(images: KerasTensor, kit: LayerKit, features_name: str) -> KerasTensor:
    """Two blocks of convolution and pooling, and one hidden dense layer."""
    maps = images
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
