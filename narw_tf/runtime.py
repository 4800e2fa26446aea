"""Starting TensorFlow: quietly, at full precision, and without taking all of a GPU's memory."""

import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from narw_tf.errors import InputError


def require_tensorflow() -> None:
    """Raise InputError if TensorFlow is not installed. This is quick, as it imports nothing."""
    if not (sys.modules.get("tensorflow") or importlib.util.find_spec("tensorflow")):
        raise InputError(
            "this needs TensorFlow, which is not installed; run: pip install tensorflow "
            "tensorboard. There is none for Intel Macs or ARM Windows, where detect, review and "
            "report work without it"
        )


def start_tensorflow() -> None:
    """Import and set up TensorFlow and Keras. Every job that needs them calls this first."""
    require_tensorflow()
    # Unlike `set_memory_growth`, this lets the user overrule it, and is no error once a GPU is in
    # use. Without it, the first process on a GPU leaves no memory for a second.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")
        if platform.machine() == "x86_64":  # Off by default on CPUs without AVX-512.
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        with silenced_stderr():  # The first messages come before any log level applies.
            importlib.import_module("tensorflow").config.list_physical_devices()
    import keras
    import tensorflow as tf

    backend = keras.backend.backend()
    if backend != "tensorflow":
        raise InputError(f"Keras is running on {backend}; set KERAS_BACKEND=tensorflow")
    # TF32 keeps 10 bits of each factor, too few for a spectrogram's quiet bands.
    tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def silenced_stderr() -> Iterator[None]:
    """Discard what the process writes to standard error, also from C++."""
    sys.stderr.flush()
    stderr = os.dup(2)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
