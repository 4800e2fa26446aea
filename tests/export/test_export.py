import json
import resource
import sys
import zipfile

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import narw_tf
from narw_tf.export import __main__ as export
from narw_tf.export import checking, formats
from narw_tf.layers import NearestClusters, NearestNeighbours
from narw_tf.models.classifier import ClipClassifier
from tests.support import sound, untrained_model

CLIPS = np.float32([sound(np.random.default_rng(i), i % 3, seconds=1) for i in range(5)])


def with_decision(model, layer, references, labels):
    decision = layer.from_references(references, labels, name="decision")
    graph = keras.Model(model.input, decision(model.get_layer("embedding").output))
    return ClipClassifier(graph, model.facts)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    untrained_model(folder / "softmax/model.keras", clip_samples=1000)
    untrained_model(folder / "knn/model.keras", "lenet", knn=True, clip_samples=1000)
    voter = narw_tf.load_model(
        untrained_model(folder / "v.keras", "compact_median", knn=True, clip_samples=1000)
    )
    centres, labels = np.array(voter.layers[-1].references), np.arange(16) // 8
    (folder / "clusters").mkdir()
    with_decision(voter, NearestClusters, centres, labels).save(folder / "clusters/model.keras")
    return folder


def run_saved_model(folder, clips):
    loaded = tf.saved_model.load(str(folder / "saved_model"))
    return loaded.signatures["serving_default"](tf.constant(clips))["probabilities"]


def run_litert(folder, clips):
    interpreter = Interpreter(model_path=str(folder / "model.tflite"))
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, clips.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, clips)
    interpreter.invoke()
    assert b"Flex" not in (folder / "model.tflite").read_bytes()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def run_onnx(folder, clips):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["class_names"]) == ["noise", "upcall"]
    return session.run(None, {"waveforms": clips})[0]


def run_pamguard(folder, clips):
    with zipfile.ZipFile(folder / "pamguard.zip") as archive:
        archive.extractall(folder / "saved_model")
    return run_saved_model(folder, clips)


def command(model, name, folder):
    return ["export", f"--model={model}", f"--format={name}", f"--output_dir={folder}"]


@pytest.mark.parametrize("run", [run_saved_model, run_litert, run_onnx, run_pamguard])
@pytest.mark.parametrize("kind", ["softmax", "knn", "clusters"])
def test_an_export_scores_as_the_model_in_its_own_runtime(models, tmp_path, capfd, kind, run):
    assert export.main(command(models / kind, run.__name__.removeprefix("run_"), tmp_path)) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith("Wrote:") and len(printed.err.splitlines()) == 1
    expected = narw_tf.load_model(models / kind)(CLIPS)
    assert np.ptp(expected[:, 1]) > 0.005
    np.testing.assert_allclose(run(tmp_path, CLIPS), expected, atol=1e-3)


def test_the_zip_is_what_pamguard_reads(models, tmp_path, capsys):
    assert export.main(command(models / "softmax", "pamguard", tmp_path)) == 0
    printed = capsys.readouterr().out
    assert "has not been opened in PAMGuard" in printed
    assert '"Use default segment length", which makes it 1 s' in printed
    assert "hop to 0.25 s, in samples of your audio: 12000 at 48 kHz" in printed
    assert '"Min. prediction", to 0.5' in printed and "untick noise" in printed
    with zipfile.ZipFile(tmp_path / "pamguard.zip") as archive:
        assert [name for name in archive.namelist() if name.endswith(".pb")] == ["saved_model.pb"]
        assert json.loads(archive.read("settings.pdtf")) == {
            "framework_info": {"framework": "Bespoke"},
            "version_info": {"version": 1},
            "model_info": {"input_shape": [-1, 1000], "output_shape": [-1, 2]},
            "class_info": {"num_class": 2, "name_class": ["noise", "upcall"]},
            "seg_size": {"size_ms": 1000},
            "transforms": [{"name": "load_audio_scipy", "params": {"sr": 1000}}],
        }
    as_resampled = run_pamguard(tmp_path, 2 * CLIPS[:, :-1])
    np.testing.assert_allclose(as_resampled, run_pamguard(tmp_path, CLIPS), atol=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="segments of 1000 samples"):
        run_pamguard(tmp_path, np.tile(CLIPS, 2))


@pytest.mark.parametrize("error", [0.002, np.nan])
def test_an_export_that_disagrees_is_not_written(models, tmp_path, monkeypatch, capsys, error):
    model = narw_tf.load_model(models / "softmax")
    wrong = formats.Export("TensorFlow", lambda clips: model(clips).numpy() + error)
    monkeypatch.setattr(formats, "_load_saved_model", lambda path: wrong)
    assert export.main(command(models / "softmax", "saved_model", tmp_path)) == 2
    assert "so it is not written" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} <= {"config.json", ".lock"}


def test_only_a_tie_excuses_a_difference(models):
    model = narw_tf.load_model(models / "knn")
    same = np.ones((6, model.get_layer("embedding").output.shape[1])) / 25
    tied = with_decision(model, NearestNeighbours, same, np.arange(6) % 2)

    def compare(voter, wrong):
        return checking.compare(
            voter, lambda x: voter(x).numpy() + (np.arange(len(x)) < wrong)[:, None] / 6
        )

    assert compare(tied, 1).is_close and compare(tied, 1).ties == 1
    assert not compare(tied, 48).is_close
    assert not compare(model, 5).is_close


def test_repeating_and_overwriting(models, tmp_path):
    arguments = command(models / "softmax", "saved_model", tmp_path)
    assert export.main(arguments) == 0
    written_ns = (tmp_path / "saved_model/saved_model.pb").stat().st_mtime_ns
    assert export.main(arguments) == 0
    assert export.main(command(models / "knn", "saved_model", tmp_path)) == 2
    assert export.main([*arguments, "--format=pamguard"]) == 2
    assert (tmp_path / "saved_model/saved_model.pb").stat().st_mtime_ns == written_ns
    assert export.main([*arguments, "--format=pamguard", "--overwrite"]) == 0
    assert (tmp_path / "pamguard.zip").exists() and not (tmp_path / "saved_model").exists()


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("onnx", "tf2onnx", "tf2onnx>=1.17"), ("litert", "ai_edge_litert", "ai-edge-litert")],
)
def test_a_missing_converter_gets_its_command(
    models, tmp_path, monkeypatch, capsys, name, module, package
):
    monkeypatch.setitem(sys.modules, module, None)
    assert export.main(command(models / "softmax", name, tmp_path / "out")) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"narw_tf[{name}]" in line and f'pip install --upgrade "{package}"' in line
    assert not (tmp_path / "out").exists()


def test_a_damaged_model_or_the_folder_of_a_run_is_refused(models, tmp_path):
    (tmp_path / "model.keras").write_text("not a model")
    assert export.main(command(tmp_path, "saved_model", tmp_path / "out")) == 2
    (tmp_path / "report.html").touch()
    assert export.main([*command(models / "knn", "saved_model", tmp_path), "--overwrite"]) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"model.keras", "report.html"}


@pytest.mark.parametrize("name", ["saved_model", "litert", "onnx", "pamguard"])
def test_a_full_disk_gets_one_line(models, tmp_path, capsys, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        status = export.main(command(models / "softmax", name, tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    _converting, error = capsys.readouterr().err.splitlines()
    assert status == 2 and f"cannot write the results in {tmp_path}" in error
    assert {path.name for path in tmp_path.iterdir()} <= {"config.json", ".lock"}


def test_a_model_of_another_rate_says_so_and_damaged_metrics_are_made_again(models, tmp_path):
    model = narw_tf.load_model(models / "softmax")
    model.sample_rate_hz = 4000
    model.save(tmp_path / "fast.keras")
    folder = tmp_path / "out"
    config = narw_tf.ExportConfig(
        model=tmp_path / "fast.keras", format="pamguard", output_dir=folder
    )
    metrics = narw_tf.export_model(config).metrics
    assert metrics["band_hz"] == pytest.approx([104.2, 1750], abs=0.1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="1000 samples at 4000 Hz"):
        run_pamguard(folder, np.tile(CLIPS, 2))
    settings = json.loads((folder / "saved_model/settings.pdtf").read_text())
    assert (settings["seg_size"]["size_ms"], settings["transforms"][0]["params"]["sr"]) == (
        250,
        4000,
    )
    (folder / "metrics.json").write_text("{}")
    assert narw_tf.export_model(config).metrics == metrics
