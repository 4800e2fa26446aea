"""What holds for one backend alone, or needs a process of its own."""

import doctest
import os
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import narw_tf
from tests.contract.test_contract import LABELS, LAYERS, LOSSES
from tests.support import ROOT, python

IMPORT_LEAVES_NO_TRACE = """
import logging, os, random, keras, numpy, tensorflow
from absl import flags

def state():
    return (
        set(flags.FLAGS), dict(os.environ), keras.config.dtype_policy().name, random.getstate(),
        numpy.random.get_state()[1].tolist(), logging.root.level, list(logging.root.handlers),
        logging.getLogger("tensorflow").level,
        tensorflow.config.experimental.tensor_float_32_execution_enabled(),
    )

before = state()
import narw_tf.losses, narw_tf.layers
assert state() == before
"""

# What `pip install keras lazy_loader jax` would not bring is hidden.
LIGHT_INSTALL = """
import sys
hidden = "tensorflow tensorboard sklearn pandas matplotlib soundfile soxr tqdm jinja2 filelock"
sys.modules.update(dict.fromkeys(hidden.split()))
import numpy as np
from narw_tf import layers, losses

pictures = layers.Spectrogram(16, 8)(np.random.default_rng(0).normal(size=(4, 40)))
assert float(losses.SupervisedContrastiveLoss()(np.arange(4) % 2, pictures[:, 0])) > 0
"""

# JAX compiles each operation for each shape, and on these tiny inputs that is nearly all the work.
# So it optimises little, and keeps what it has compiled for the next run.
QUICK_TO_COMPILE = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_COMPILATION_CACHE_DIR": str(ROOT / ".jax_cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
}


@pytest.mark.slow
def test_the_contract_and_the_equations_hold_on_jax():
    suites = ["contract/test_contract.py", "losses/test_equations.py", "losses/test_addons.py"]
    suites += ["layers/test_clusters.py", "layers/test_neighbours.py", "losses/test_labels.py"]
    suites += ["losses/test_pml.py"]
    process = python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{suite}" for suite in suites)),
        env={**os.environ, **QUICK_TO_COMPILE, "KERAS_BACKEND": "jax"},
    )
    assert process.returncode == 0, process.stdout[-4000:]


@pytest.mark.slow
def test_the_losses_and_layers_need_none_of_the_other_dependencies():
    process = python(
        "-c", LIGHT_INSTALL, env={**os.environ, **QUICK_TO_COMPILE, "KERAS_BACKEND": "jax"}
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.slow
def test_importing_sets_no_flag_seed_policy_or_log_level():
    process = python("-c", IMPORT_LEAVES_NO_TRACE)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(("loss", "outputs"), LOSSES)
def test_a_loss_traces_with_an_unknown_batch_size(loss, outputs):
    signature = [tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, *outputs.shape[1:]])]
    signature.append(tf.TensorSpec([None]))
    traced = tf.function(lambda y, x, w: loss(y, x, w), signature, autograph=False)
    for size in (1, 7, 12):
        batch = LABELS[:size], outputs[:size]
        weights = (np.arange(size) != 2).astype("float32")
        expected = float(loss(*batch, weights))
        assert float(traced(*batch, weights)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("make", "inputs"), LAYERS.values())
def test_a_layer_traces_with_an_unknown_batch_size(make, inputs):
    layer = make()
    layer(inputs)
    traced = tf.function(layer, [tf.TensorSpec([None, *inputs.shape[1:]])], autograph=False)
    assert traced(inputs.astype("float32")).numpy() == pytest.approx(
        layer(inputs).numpy(), abs=1e-4
    )


def test_the_batchers_example_runs():
    (example,) = doctest.DocTestFinder().find(narw_tf.stratified_batches)
    assert doctest.DocTestRunner().run(example) == (0, 3)


@pytest.mark.slow
def test_the_manuals_examples_learn_the_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/keras.md").read_text(), re.S):
        exec(block, names)
    assert names["triplet_accuracy"] > 0.9
    assert names["lmle_accuracy"] > 0.9
    assert np.var(names["encoder"](names["x_test"]), axis=0).sum() > 0.5**2  # Not collapsed.
