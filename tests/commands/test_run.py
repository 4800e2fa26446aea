"""The commands as users type them, with the real ResNet-18."""

import csv
import json
import os
import subprocess
import sys
import time
import zipfile

import keras
import numpy as np
import pytest
import soundfile
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import narw_tf
from narw_tf.evaluate import __main__ as evaluate
from narw_tf.run import __main__ as run
from tests.support import ROOT, python, write_clip_folders

SETTINGS = [
    "--loss=triplet_pp_pa",
    "--scenario=imbalanced_scratch",
    "--steps=9",
    "--steps_per_epoch=3",
    "--batch_size=8",
]


@pytest.fixture(scope="module")
def finished(clips_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "first"
    process = python(
        "-m", "narw_tf.run", *SETTINGS, f"--data={clips_folder}", f"--output_dir={folder}"
    )
    assert process.returncode == 0, process.stderr
    return folder, process


def test_prints_a_table_and_no_chatter_and_leaves_its_files(finished):
    folder, process = finished
    metrics = json.loads((folder / "metrics.json").read_text())
    assert f"ROC AUC            {metrics['roc_auc']:.3f}" in process.stdout
    lines = [line for line in process.stderr.splitlines() if line.strip()]
    expected = ("Training", "Using", "In a scan for upcall", "Warning: The")
    assert all(line.startswith(expected) for line in lines), lines
    assert "9/9" in process.stderr
    assert {path.name for path in folder.glob("[!.]*")} == {
        *("model.keras", "config.json", "metrics.json"),
        *("predictions.csv", "report.html", "tensorboard", "clips.csv"),
    }


def test_a_killed_run_resumes_to_identical_predictions(finished, clips_folder, tmp_path):
    command = ["-m", "narw_tf.run", *SETTINGS, f"--data={clips_folder}", f"--output_dir={tmp_path}"]
    with subprocess.Popen([sys.executable, *command], cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        while not (tmp_path / "checkpoint.npz").exists():
            assert first.poll() is None
            time.sleep(0.02)
        first.kill()
    assert "Resuming after step" in python(*command).stderr
    assert (tmp_path / "predictions.csv").read_bytes() == (
        finished[0] / "predictions.csv"
    ).read_bytes()


def test_tensorboard_has_every_view(finished):
    board = finished[0] / "tensorboard"
    events = EventAccumulator(str(board)).Reload()
    assert {
        *("train/loss", "train/triplet_term", "train/pair_term", "train/active_triplets"),
        *("train/learning_rate", "validation/f1", "validation/loss", "test/f1"),
        *("result/test_f1", "result/validation_f1"),
    } <= events.PluginTagToContent("scalars").keys()
    assert [event.step for event in events.Tensors("train/loss")] == [3, 6, 9]
    assert events.PluginTagToContent("images").keys() == {
        "spectrograms/noise",
        "spectrograms/upcall",
    }
    assert events.PluginTagToContent("pr_curves").keys() == {"test/pr_curve"}
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")
    assert "embeddings.tsv" in (board / "projector_config.pbtxt").read_text()
    assert np.loadtxt(board / "embeddings.tsv").shape == (20, 512)


def test_a_model_under_the_least_roc_auc_ends_with_status_1(tmp_path, capsys):
    rng = np.random.default_rng(0)
    data = narw_tf.array_clips(rng.normal(0, 0.1, (100, 500)), np.arange(100) % 2, 1000)
    flags = ["run", f"--data={os.fspath(data)}", f"--output_dir={tmp_path}", "--metrics_only"]
    flags += ["--scenario=balanced_scratch", "--backbone=field", "--steps=1"]
    assert run.main([*flags, "--min_roc_auc=0.9"]) == 1
    assert "training has failed" in capsys.readouterr().err
    assert run.main([*flags, "--min_roc_auc=0.1"]) == run.main(flags) == 0


def test_the_model_file_alone_gives_the_predictions(finished, clips_folder):
    model = narw_tf.load_model(finished[0] / "model.keras")
    assert model.class_names == ["noise", "upcall"]
    assert (model.sample_rate_hz, model.clip_samples, model.format_version) == (1000, 500, 2)
    assert 0.5 == model.threshold <= model.detection_threshold < 1
    assert {layer.dtype_policy.name for layer in model.layers} == {"float32"}

    with (finished[0] / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["filename", "label", "predicted", "score"]
    waveforms = np.stack([soundfile.read(clips_folder / row["filename"])[0] for row in rows])
    scores = [float(row["score"]) for row in rows]
    np.testing.assert_allclose(model(waveforms)[:, 1], scores, atol=1e-4)
    np.testing.assert_allclose(model(waveforms[-1:] * 30)[:, 1], scores[-1:], atol=1e-3)
    embeddings = keras.Model(model.input, model.get_layer("embedding").output)(waveforms)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_evaluate_agrees_with_the_run(finished, clips_folder, tmp_path, capsys):
    flags = [f"--model={finished[0]}/model.keras", f"--output_dir={tmp_path}/out"]
    # In its own process: this one may have loaded TensorFlow with other kernels than a command's.
    assert python("-m", "narw_tf.evaluate", f"--data={clips_folder}", *flags).returncode == 0
    predictions = (tmp_path / "out/predictions.csv").read_text()
    assert predictions == (finished[0] / "predictions.csv").read_text()

    longer = write_clip_folders(tmp_path / "longer", {"noise": 2, "upcall": 2}, seconds=1)
    assert evaluate.main(["evaluate", f"--data={longer}", *flags]) == 2
    assert "lasts 1 s, not 0.5 s" in capsys.readouterr().err


def test_files_that_are_not_our_models_are_refused(tmp_path):
    (tmp_path / "text.keras").write_text("no")
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(tmp_path / "other.keras")
    with zipfile.ZipFile(tmp_path / "newer.keras", "w") as archive:
        archive.writestr("config.json", '{"config": {"facts": {"format_version": 99}}}')
    for name, cause in [
        ("missing", "does not exist"),
        ("text", "not a narw_tf model"),
        ("other", "not a narw_tf model"),
        ("newer", "upgrade"),
    ]:
        with pytest.raises(narw_tf.InputError, match=cause):
            narw_tf.load_model(tmp_path / f"{name}.keras")


def test_a_model_with_an_unknown_layer_or_a_url_is_refused_by_name(tmp_path):
    with (
        zipfile.ZipFile(ROOT / "narw_tf/models/bundled.keras") as old,
        zipfile.ZipFile(tmp_path / "model.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"DualContrast", b"UsersOwnKind"))
    with pytest.raises(narw_tf.InputError, match="needs UsersOwnKind"):
        narw_tf.load_model(tmp_path)
    with pytest.raises(narw_tf.InputError, match="is a URL"):
        narw_tf.load_model("s3://bucket/model.keras")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data={data}/nowhere"], "nowhere does not exist"),
        (["--data={data}/train/noise"], "no class folders"),
        (["--data={data}", "--positives=21"], "only 20 upcall clips"),
        (["--data={data}", "--batch_size=4", "--sampling=oversample"], "use 10 or more"),
        (["--data={data}", "--init=imagenet", "--imagenet_weights={data}"], "cannot read ImageNet"),
        (["--loss=triplet", "--sampling=random"], "use balanced or oversample"),
        (["--sampling=positive_only"], "cannot work with"),
        (["--data={data}", "--batch_size=10000000"], "--batch_size=10000000 would not fit"),
        (["--metrics_only", "--final_model"], "drop one"),
        (["--loss=tripplet"], "choose from cross_entropy"),
        (["--lose=triplet"], "Did you mean: loss"),
        (["--steps=0"], "whole number from 1"),
        (["--steps=many"], "--steps=many"),
        (["--margin=nan"], "--margin=nan"),
        (["--data="], "--data is empty"),
        (["clips"], "unexpected argument"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(clips_folder, tmp_path, capsys, flags, message):
    flags = [flag.format(data=clips_folder) for flag in flags]
    assert run.main(["run", *flags, f"--output_dir={tmp_path}/out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "status"),
    [("narw_tf", 0), ("narw_tf.run --help", 0), ("narw_tf.evaluate -h", 0), ("narw_tf.run --x", 2)],
)
def test_help_and_flag_errors_load_nothing_heavy(command, status):
    process = python("-X", "importtime", "-m", *command.split())
    assert process.returncode == status
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"tensorflow", "keras", "numpy"}
