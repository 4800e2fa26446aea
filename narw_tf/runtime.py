"""Starting TensorFlow quietly."""

import os
import platform
import sys
import tempfile

from narw_tf.errors import InputError


def start_tensorflow() -> None:
    """Import TensorFlow and Keras without their start-up messages."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")
        if platform.machine() == "x86_64":  # Off by default on CPUs without AVX-512.
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        _import_silently()
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(f"Keras is running on {backend}; set KERAS_BACKEND=tensorflow")


def _import_silently() -> None:
    # The first messages come from C++ before any log level applies.
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as chatter:
        os.dup2(chatter.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
