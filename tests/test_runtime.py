import os
import sys

import pytest
import tensorflow as tf

from narw_tf import InputError
from narw_tf.runtime import start_tensorflow


@pytest.mark.parametrize(("given", "growth"), [(None, "true"), ("false", "false")])
def test_starting_turns_tf32_off_and_lets_gpu_memory_grow(monkeypatch, given, growth):
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", given or "")
    if given is None:
        monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    tf.config.experimental.enable_tensor_float_32_execution(True)
    start_tensorflow()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == growth


def test_without_tensorflow_the_error_says_what_still_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=r"pip install tensorflow.*detect"):
        start_tensorflow()
