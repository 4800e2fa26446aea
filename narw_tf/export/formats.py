"""Writing a model in each format, and loading it again in that format's own runtime."""

import json
import tempfile
import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.metadata import ModelMetadata

INPUT_NAME, OUTPUT_NAME = "waveforms", "probabilities"

_SIGNATURE = "serving_default"
_ONNX_OPSET = 15
_PAMGUARD_SLACK_SAMPLES = 4  # Its segments are rounded to whole samples at two rates.


class Export(NamedTuple):
    """A written model: the runtime that has loaded it, and its function of waveforms."""

    runtime: str
    probabilities: Callable[[np.ndarray], Any]


def saved_model(model: ClipClassifier, path: Path) -> Export:
    """TensorFlow's SavedModel, which needs neither Keras nor this package."""
    _write_saved_model(model, path)
    return _load_saved_model(path)


def litert(model: ClipClassifier, path: Path) -> Export:
    """LiteRT, formerly TensorFlow Lite, in float32 and with built-in ops only."""
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        _write_saved_model(model, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        path.write_bytes(converter.convert())
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner(_SIGNATURE)
    return Export(
        f"LiteRT {version('ai-edge-litert')}", lambda clips: run(**{INPUT_NAME: clips})[OUTPUT_NAME]
    )


def onnx(model: ClipClassifier, path: Path) -> Export:
    """ONNX, with the model's metadata as its properties."""
    import onnxruntime
    import tf2onnx
    from onnx import checker, helper

    serve = _serving_function(model)
    proto, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=_ONNX_OPSET)
    for tensor in (*proto.graph.input, *proto.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    helper.set_model_props(proto, {k: json.dumps(v) for k, v in model.facts.stored().items()})
    checker.check_model(proto)
    path.write_bytes(proto.SerializeToString())
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return Export(
        f"ONNX Runtime {onnxruntime.__version__}",
        lambda clips: session.run([OUTPUT_NAME], {INPUT_NAME: clips})[0],
    )


def pamguard(model: ClipClassifier, path: Path) -> Export:
    """A zip for PAMGuard's Raw Deep Learning Classifier: a SavedModel and its settings."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        packed, unpacked = Path(scratch, "packed"), Path(scratch, "unpacked")
        _write_saved_model(model, packed, _PAMGUARD_SLACK_SAMPLES)
        # PAMGuard takes the first .pb file that it meets for the model.
        (packed / "fingerprint.pb").unlink(missing_ok=True)
        (packed / "settings.pdtf").write_text(json.dumps(_pamguard_settings(model.facts), indent=2))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for entry in sorted(packed.rglob("*")):
                archive.write(entry, entry.relative_to(packed).as_posix())
        with zipfile.ZipFile(path) as archive:
            archive.extractall(unpacked)
        return _load_saved_model(unpacked)


def _pamguard_settings(model: ModelMetadata) -> dict[str, Any]:
    names = list(model.class_names)
    return {
        "framework_info": {"framework": "Bespoke"},
        "version_info": {"version": 1},
        "model_info": {"input_shape": [-1, model.clip_samples], "output_shape": [-1, len(names)]},
        "class_info": {"num_class": len(names), "name_class": names},
        "seg_size": {"size_ms": 1000 * model.clip_samples / model.sample_rate_hz},
        # A Fourier resampler. `load_audio` has a fourth-order filter, which lets aliases through.
        "transforms": [{"name": "load_audio_scipy", "params": {"sr": model.sample_rate_hz}}],
    }


def _serving_function(model: ClipClassifier, slack_samples: int = 0) -> Any:
    """The model as a TensorFlow function, of clips that may be `slack_samples` off in length."""
    samples, rate_hz = model.clip_samples, model.sample_rate_hz
    spec = tf.TensorSpec([None, None if slack_samples else samples], tf.float32, INPUT_NAME)

    @tf.function(input_signature=[spec], autograph=False)
    def serve(waveforms: tf.Tensor) -> dict[str, tf.Tensor]:
        if slack_samples:
            length = tf.shape(waveforms)[1]
            fits = tf.debugging.Assert(  # Quite another length is a wrong setting.
                tf.abs(length - samples) <= slack_samples,
                [f"This model takes segments of {samples} samples at {rate_hz} Hz, not", length],
            )
            with tf.control_dependencies([fits]):
                padded = tf.pad(waveforms, [[0, 0], [0, slack_samples]], mode="SYMMETRIC")
            waveforms = tf.ensure_shape(padded[:, :samples], [None, samples])
        return {OUTPUT_NAME: model(waveforms, training=False)}

    return serve


def _write_saved_model(model: ClipClassifier, path: Path, slack_samples: int = 0) -> None:
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = _serving_function(model, slack_samples)
    try:
        tf.saved_model.save(module, str(path), signatures={_SIGNATURE: module.serve})
    except tf.errors.OpError as error:  # TensorFlow's class for a full disk.
        raise OSError(error.message.splitlines()[0]) from error


def _load_saved_model(path: Path) -> Export:
    loaded = tf.saved_model.load(str(path))
    return Export(
        f"TensorFlow {tf.__version__}",
        lambda clips: loaded.signatures[_SIGNATURE](tf.constant(clips))[OUTPUT_NAME],
    )
