"""Values and gradients against pytorch-metric-learning's, on whichever backend Keras is using."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from narw_tf import layers, losses

RECORD = json.loads((Path(__file__).parents[1] / "oracle/pml_values.json").read_text())


def value_and_gradients(function, *arrays):
    tensors = [keras.ops.convert_to_tensor(array, "float32") for array in arrays]
    if keras.backend.backend() == "jax":
        import jax

        value, gradients = jax.jit(jax.value_and_grad(function, range(len(arrays))))(*tensors)
    elif keras.backend.backend() == "torch":
        import torch

        value = function(*(tensor.requires_grad_() for tensor in tensors))
        gradients = torch.autograd.grad(value, tensors)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = function(*tensors)
        gradients = tape.gradient(value, tensors)
    return [keras.ops.convert_to_numpy(each) for each in (value, *gradients)]


def our_results(name, options, labels, embeddings):
    loss = getattr(losses, name)(**options)
    if name != "ArcFaceLoss":
        return value_and_gradients(lambda points: loss(labels, points), embeddings)
    directions = np.array(RECORD["directions"])
    head = layers.ArcFaceHead(directions.shape[1])
    head.build(embeddings.shape)

    def through_head(points, kernel):
        return loss(labels, head.stateless_call([kernel], [], points)[0])

    return value_and_gradients(through_head, embeddings, directions)


@pytest.mark.parametrize("batch", RECORD["batches"])
def test_values_and_gradients_equal_pytorch_metric_learnings(batch):
    case = RECORD["batches"][batch]
    inputs = np.array(case["labels"]), np.array(case["embeddings"])
    for setting, results in zip(RECORD["losses"], case["results"], strict=True):
        for ours, theirs in zip(our_results(*setting, *inputs), results, strict=True):
            # Relative above 1, as ArcFace reaches 90, where float32 has steps of 8e-6.
            assert ours == pytest.approx(np.array(theirs), abs=1e-5, rel=1e-5), setting


def test_arcface_has_finite_gradients_at_both_poles_and_no_value_for_an_unknown_class():
    loss, cosines = losses.ArcFaceLoss(), np.array([[1.0, 0.0], [0.0, -1.0]])
    results = value_and_gradients(lambda outputs: loss(np.array([0, 1]), outputs), cosines)
    assert all(np.isfinite(each).all() for each in results)
    assert np.isnan(float(loss(np.array([0, 2]), cosines)))
