"""ONNX, with the model's facts as its metadata."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tf2onnx

from narw_tf.exports.saved_model import INPUT_NAME, OUTPUT_NAME, Scorer, serving_function
from narw_tf.models.classifier import ClipClassifier

RUNTIME = f"ONNX Runtime {onnxruntime.__version__}"

_OPSET = 15


def write(model: ClipClassifier, path: Path) -> None:
    serve = serving_function(model)
    proto, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=_OPSET)
    for tensor in (*proto.graph.input, *proto.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    facts = {name: json.dumps(value) for name, value in model.facts.stored().items()}
    onnx.helper.set_model_props(proto, facts)
    onnx.checker.check_model(proto)
    path.write_bytes(proto.SerializeToString())


def load(path: Path) -> Scorer:
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda waveforms: np.asarray(session.run([OUTPUT_NAME], {INPUT_NAME: waveforms})[0])
