"""LiteRT, formerly TensorFlow Lite, in float32 and with built-in ops only."""

import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from narw_tf.exports import saved_model
from narw_tf.exports.saved_model import INPUT_NAME, OUTPUT_NAME, Scorer
from narw_tf.models.classifier import ClipClassifier

RUNTIME = f"LiteRT {version('ai-edge-litert')}"


def write(model: ClipClassifier, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saved_model.write(model, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        path.write_bytes(converter.convert())


def load(path: Path) -> Scorer:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
    return lambda waveforms: np.asarray(run(**{INPUT_NAME: waveforms})[OUTPUT_NAME])
