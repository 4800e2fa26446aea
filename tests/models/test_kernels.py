import keras
import numpy as np
import pytest
import tensorflow as tf

from narw_tf.models.kernels import FusedAdam, FusedBatchNormalization, SmallMapConv2D

RNG = np.random.default_rng(0)


def outputs_gradients_and_state(layer, inputs, weights, **options):
    layer.build(inputs.shape)
    layer.set_weights(weights)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = layer(inputs, **options)
        total = tf.reduce_sum(tf.sin(outputs))
    return [
        outputs,
        *tape.gradient(total, [inputs, *layer.trainable_weights]),
        *layer.get_weights(),
    ]


def assert_same(fast, plain, shape, weights, **options):
    inputs = tf.constant(RNG.normal(size=shape), tf.float32)
    results = (outputs_gradients_and_state(x, inputs, weights, **options) for x in (fast, plain))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("size", [(4, 9), (5, 6)])
@pytest.mark.parametrize(("strides", "padding"), [(1, "same"), (2, "valid")])
def test_small_map_convolution_equals_keras(size, strides, padding):
    fast, plain = (
        kind(4, 3, strides, padding, use_bias=False)
        for kind in (SmallMapConv2D, keras.layers.Conv2D)
    )
    assert_same(fast, plain, (2, *size, 3), [RNG.normal(size=(3, 3, 3, 4))])


@pytest.mark.parametrize("training", [True, False])
def test_fused_batch_normalization_equals_keras(training):
    options = {"momentum": 0.9, "epsilon": 1e-5}
    fast, plain = FusedBatchNormalization(**options), keras.layers.BatchNormalization(**options)
    assert_same(fast, plain, (8, 6, 7, 3), list(RNG.uniform(0.5, 2, (4, 3))), training=training)


def test_fused_adam_equals_keras():
    results = []
    for optimizer in (FusedAdam(0.1), keras.optimizers.Adam(0.1)):
        variable = keras.Variable(np.array([1.0, -2.0, 0.5], "float32"))
        for _ in range(5):
            optimizer.apply([tf.sin(variable)], [variable])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)
