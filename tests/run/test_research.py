"""What a researcher can change: the normalisation, the seeds, and their own Keras objects."""

import json
import os
import runpy
import shutil
import sys
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf import InputError, RunConfig
from narw_tf.compare import __main__ as compare
from narw_tf.detect import __main__ as detect
from narw_tf.run import __main__ as run
from narw_tf.run.own import OwnParts
from narw_tf.run.plan import make_plan
from narw_tf.run.trainer import Trainer
from tests.support import ROOT, sound

PRETRAINED = {"scenario": "imbalanced_pretrained"}


def small_backbone(filters=4):
    front = [narw_tf.layers.Spectrogram(), keras.layers.Conv1D(filters, 3)]
    return keras.Sequential([*front, keras.layers.GlobalMaxPooling1D()])


def test_the_manuals_script_trains_a_model_that_detect_scans_with(
    clips_folder, tmp_path, monkeypatch, capsys
):
    script = ROOT / "docs/own_model.py"
    assert len(script.read_text().splitlines()) <= 30
    monkeypatch.setattr(sys, "argv", ["", str(clips_folder), str(tmp_path / "run")])
    names = runpy.run_path(str(script))
    metrics = names["result"].metrics
    assert metrics["f1"] > 0.9 and metrics["precision_at_1"] > 0.9
    assert metrics["history"][-1]["step"] < 300 and names["stop"].stopped_epoch
    assert not names["backbone"].built

    rng = np.random.default_rng(0)
    audio = np.concatenate([sound(rng, int(clip == 20)) for clip in range(40)])
    soundfile.write(recording := tmp_path / "buoy_20240501_000000.wav", audio, 1000)
    flags = [f"--model={tmp_path / 'run'}", f"--output_dir={tmp_path / 'scan'}"]
    assert detect.main(["", str(recording), *flags]) == 0
    found = pd.read_csv(tmp_path / "scan/detections.csv")
    assert found["start"][found["score"].idxmax()] == pytest.approx(10, abs=0.3)

    assert runpy.run_path(str(script))["stop"].stopped_epoch == 0  # It has finished already.
    assert capsys.readouterr().err.count("The callbacks were not used") == 1
    own = {"backbone": names["backbone"], "callbacks": [names["stop"]]}
    with pytest.raises(InputError, match="holds results for own_loss"):
        narw_tf.train(names["config"], loss=lambda *pair: 2 * names["focal_loss"](*pair), **own)

    vectors, table = narw_tf.embed(tmp_path / "run", [recording, clips_folder / "test"])
    assert vectors.shape == (len(table), 32) == (60, 32)
    assert table["start"][table["score"][:40].idxmax()] == 10
    predictions = pd.read_csv(tmp_path / "run/predictions.csv")
    np.testing.assert_allclose(table["score"][40:], predictions["score"], atol=1e-4)
    again = narw_tf.embed(
        tmp_path / "run", soundfile.read(recording)[0].reshape(40, -1), rate_hz=1000
    )
    np.testing.assert_allclose(again.vectors, vectors[:40], atol=1e-4)
    with pytest.raises(InputError, match="Sequential is no narw_tf model"):
        narw_tf.embed(names["backbone"], recording)


def test_own_parts_that_cannot_work_are_refused_before_training(clips_folder):
    config = RunConfig(data=clips_folder, scenario="balanced_scratch")
    for parts, message in [
        ({"loss": narw_tf.losses.MultiSimilarityLoss()}, "takes embeddings.*loss='triplet'"),
        ({"backbone": keras.Sequential([narw_tf.layers.Spectrogram()])}, "pools or flattens"),
        ({"backbone": keras.Sequential([keras.layers.Lambda(lambda x: x)])}, "use no Lambda"),
        ({"backbone": keras.Sequential([keras.layers.Conv2D(2, 3)])}, "cannot take waveforms"),
        ({"loss": narw_tf.losses.ArcFaceLoss()}, "loss='arcface'"),
        ({"loss": keras.losses.CategoricalCrossentropy()}, "not one-hot"),
        ({"loss": lambda labels, outputs: keras.ops.log(-outputs)}, "NaN"),
        ({"callbacks": keras.callbacks.EarlyStopping()}, "must be a list"),
        ({"callbacks": [keras.callbacks.EarlyStopping(restore_best_weights=True)]}, "keeps"),
    ]:
        with pytest.raises(InputError, match=message):
            OwnParts(**parts).plan(config)
    with pytest.raises(InputError, match="field anneals its own rate"):
        OwnParts(callbacks=[keras.callbacks.ReduceLROnPlateau()]).plan(RunConfig(data=clips_folder))
    with pytest.raises(InputError, match="trainable=False"):
        OwnParts(backbone=small_backbone()).plan(replace(config, freeze_norm=True))


@pytest.mark.quick
def test_settings_that_would_be_ignored_or_misread_are_refused():
    for flags, message in [
        ({"seed": 7, "seeds": [1, 2]}, "drop one"),
        ({"loss": "multi_similarity", "margin": 0.2}, "has no margin"),
        ({"loss": "arcface", "squared": True}, "drop --squared"),
        ({"loss": "arcface", "margin": 28.6}, "radians"),
        ({"data": (np.zeros((4, 500)), np.zeros(4))}, "give array_clips"),
    ]:
        with pytest.raises(InputError, match=message):
            RunConfig(**flags)


def test_a_loss_with_its_sign_turned_is_another_loss(clips_folder):
    config = RunConfig(data=clips_folder, scenario="balanced_scratch")
    losses = [lambda labels, outputs: outputs[:, 0], lambda labels, outputs: -outputs[:, 0]]
    assert len({OwnParts(loss).plan(config).settings["own_loss"] for loss in losses}) == 2


def test_an_own_backbone_needs_audio_at_the_rate_that_its_scans_will():
    rng, labels = np.random.default_rng(0), np.arange(20) % 2
    data = narw_tf.array_clips([sound(rng, kind, 900) for kind in labels], labels, 900)
    config = RunConfig(data=data, band_hz=(50, 300))
    assert make_plan(config).clips.train.rate_hz == 1000
    with pytest.raises(InputError, match="made at 1,000 Hz or more"):
        OwnParts(backbone=small_backbone()).plan(config)


def test_a_backbone_starts_from_any_weights_that_it_has(clips_folder):
    pretrained = small_backbone()
    pretrained(np.zeros((1, 500)))
    for backbone in (pretrained, keras.Sequential([pretrained, keras.layers.Dense(3)])):
        own = OwnParts(backbone=backbone)
        plan = own.plan(RunConfig(data=clips_folder, scenario="balanced_scratch"))
        first = Trainer(plan, {}, own).best_weights[0]
        np.testing.assert_array_equal(first, pretrained.get_weights()[0])


def test_a_backbone_with_dropout_resumes_as_if_it_had_not_stopped(clips_folder, tmp_path):
    own = OwnParts(backbone=keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(4)]))
    flags = {"scenario": "balanced_scratch", "steps": 2, "steps_per_epoch": 1}
    plan = own.plan(RunConfig(data=clips_folder, **flags))
    whole, resumed = Trainer(plan, {}, own), Trainer(plan, {}, own)
    last = tmp_path / "last.npz"
    whole.fit(last, lambda epoch: shutil.copy(last, tmp_path / f"{epoch['step']}.npz"))
    resumed.resume(tmp_path / "1.npz")
    resumed.fit(last, lambda epoch: None)
    assert resumed.history == whole.history


def test_each_seed_has_fresh_callbacks_whose_checkpoints_load(
    clips_folder, tiny_backbone, tmp_path, monkeypatch
):
    def fit(config, own):
        trainers.append(Trainer(own.plan(config), {}, own))
        trainers[-1].fit(tmp_path / "checkpoint.npz", lambda epoch: None)

    trainers = []
    monkeypatch.setattr("narw_tf.run.training._train_once", fit)  # The reports take the time.
    monkeypatch.setattr("narw_tf.compare.comparison.compare_runs", lambda **flags: None)
    # Only the first epoch that this one sees can be its best.
    path = tmp_path / "best.keras"
    saver = keras.callbacks.ModelCheckpoint(path, "step", mode="min", save_best_only=True)
    flags = {"scenario": "balanced_scratch", "steps": 1, "output_dir": tmp_path / "run"}
    narw_tf.train(RunConfig(data=clips_folder, seeds=[1, 2], **flags), callbacks=[saver])
    saved = keras.saving.load_model(path, compile=False).get_weights()
    np.testing.assert_array_equal(saved[0], trainers[1].best_weights[0])


def test_arrays_give_the_clips_that_files_give(clips_folder):
    files = sorted((clips_folder / "train").glob("*/*.wav"))
    waveforms = [soundfile.read(file, dtype="int16")[0] for file in files]
    data = narw_tf.array_clips(waveforms, [file.parent.name == "upcall" for file in files], 1000)
    ours, theirs = (
        make_plan(RunConfig(data=each, test_data=each, scenario="imbalanced_scratch")).clips.test
        for each in (data, clips_folder / "train")
    )
    np.testing.assert_array_equal(ours.waveforms, theirs.waveforms)
    np.testing.assert_array_equal(ours.labels, theirs.labels)
    assert ours.filenames[-1] == "1/000059.wav"
    for labels, message in [(["a"], "one for each"), (["a", "../b"], "cannot name a class")]:
        with pytest.raises(InputError, match=message):
            narw_tf.array_clips(waveforms[:2], labels, 1000)


def test_the_normalisation_is_frozen_for_imagenet_unless_told_otherwise(clips_folder):
    def settings(**flags):
        plan = make_plan(RunConfig(data=clips_folder, **flags))
        names = ("freeze_norm", "learning_rate", "steps_per_epoch", "patience")
        return [plan.settings[name] for name in names]

    assert settings(**PRETRAINED) == [True, 1e-4, 5, 4]
    assert settings(**PRETRAINED, freeze_norm=False) == [False, 3e-4, 25, None]
    assert settings(scenario="imbalanced_scratch") == [False, 3e-3, 25, None]


@pytest.mark.parametrize(
    ("loss", "calls", "expected"),
    [
        ("triplet", 16, (True, 5)),
        ("triplet", 128, (True, 16)),
        ("lmle", 16, (True, 5)),
        ("lmle", 128, (False, 25)),
        ("triplet_pp_pa", 128, (False, 25)),
    ],
)
def test_the_pretrained_recipe_follows_the_loss_and_the_calls(loss, calls, expected):
    flags = {"scenario": "imbalanced_pretrained", "positives": calls, "negatives": calls}
    plan = make_plan(RunConfig(**flags, loss=loss))
    assert (plan.freeze_norm, plan.steps_per_epoch) == expected


def test_arcface_trains_its_head_past_a_frozen_norm_and_stops_when_nothing_improves(
    clips_folder, tiny_backbone, tmp_path
):
    flags = {"loss": "arcface", "steps_per_epoch": 2, "patience": 2, "learning_rate": 1e-4}
    trainer = Trainer(make_plan(RunConfig(data=clips_folder, **PRETRAINED, **flags)), {})
    before = trainer.checkpoint().weights
    trainer.fit(tmp_path / "checkpoint.npz", after_epoch=lambda epoch: None)
    assert trainer.step in (trainer.best_epoch["step"] + 4, 200)
    moved = [(a != b).any() for a, b in zip(before, trainer.checkpoint().weights, strict=True)]
    # The convolution, the normalisation, the projection and the head.
    assert moved == [True] * 2 + [False] * 4 + [True] * 3
    assert trainer.best_classifier().output_shape == (None, 2)

    trainer.history = [{"step": n, "validation/loss": x} for n, x in enumerate([3, 1, 2, 2])]
    trainer.fit(tmp_path / "checkpoint.npz", after_epoch=pytest.fail)


def test_each_seed_gets_a_run_and_all_are_compared(clips_folder, tmp_path, tiny_backbone, capsys):
    flags = ["", f"--data={clips_folder}", f"--output_dir={tmp_path}", "--steps=2"]
    flags += ["--scenario=balanced_scratch"]
    assert run.main([*flags, "--seeds=1"]) == run.main([*flags, "--seeds=1,2"]) == 0
    assert "1 2" in capsys.readouterr().out
    runs = [json.loads((tmp_path / f"seed_{n}/metrics.json").read_text()) for n in (1, 2)]
    (row,) = pd.read_csv(tmp_path / "comparison.csv").to_dict("records")
    assert row["roc_auc"] == pytest.approx(np.mean([each["roc_auc"] for each in runs]))
    written = (tmp_path / "report.html").stat().st_mtime_ns
    assert run.main([*flags, "--seeds=1,2"]) == 0
    assert (tmp_path / "report.html").stat().st_mtime_ns == written
    assert run.main([*flags, "--seeds=1,x"]) == 2
    elsewhere = f"--output_dir={tmp_path / 'other'}"
    assert compare.main(["", str(tmp_path / "seed_1"), elsewhere]) == 0
    assert run.main([*flags, elsewhere, "--seeds=1,2"]) == 2
    assert "a comparison of other runs" in capsys.readouterr().err


def test_metrics_only_gives_the_same_figures_and_keeps_no_model(
    clips_folder, tmp_path, tiny_backbone, capsys
):
    flags = ["", f"--data={clips_folder}", f"--output_dir={tmp_path}", "--steps=2"]
    flags += ["--scenario=balanced_scratch", "--loss=triplet"]
    results = [tmp_path / "metrics.json", tmp_path / "predictions.csv"]
    assert run.main([*flags, "--metrics_only"]) == 0
    printed = capsys.readouterr().out
    assert "Curves:" in printed and "Model:" not in printed and "Report:" not in printed
    assert not {"model.keras", "report.html", "checkpoint.npz"} & {*os.listdir(tmp_path)}
    written = results[0].stat().st_mtime_ns
    assert run.main([*flags, "--metrics_only"]) == 0
    assert results[0].stat().st_mtime_ns == written
    metrics, predictions = json.loads(results[0].read_text()), results[1].read_text()

    assert run.main(flags) == 0
    assert (tmp_path / "model.keras").exists() and (tmp_path / "report.html").exists()
    assert results[1].read_text() == predictions
    assert json.loads(results[0].read_text()) | {"notes": []} == metrics | {"notes": []}

    model = (tmp_path / "model.keras").read_bytes()
    assert run.main([*flags, "--metrics_only", "--overwrite"]) == 2
    assert "would delete" in capsys.readouterr().err
    assert (tmp_path / "model.keras").read_bytes() == model


def test_a_batch_holds_p_classes_of_k_examples():
    labels = np.repeat(np.arange(20), [2] + [5] * 19)
    batches = narw_tf.stratified_batches(np.arange(97), labels, per_class=3, classes_per_batch=4)
    seen = set()
    for rows, classes in batches.take(60).as_numpy_iterator():
        assert np.unique(classes, return_counts=True)[1].tolist() == [3] * 4
        assert len(set(rows)) == 12 - (0 in classes)
        seen.update(classes)
    assert len(seen) == 20


def test_a_run_draws_some_of_its_classes_for_each_batch(tiny_backbone):
    rng, labels = np.random.default_rng(0), np.arange(60) % 5
    data = narw_tf.array_clips([sound(rng, 0) for _ in labels], labels, 1000)
    flags = {"scenario": "balanced_scratch", "loss": "supervised_contrastive", "batch_size": 6}
    trainer = Trainer(make_plan(RunConfig(data=data, classes_per_batch=2, **flags)), {})
    drawn = [classes for _, classes in trainer.batches().take(4).as_numpy_iterator()]
    assert all(np.unique(each, return_counts=True)[1].tolist() == [3, 3] for each in drawn)
    trainer.history = [{"step": 3}]
    np.testing.assert_array_equal(next(iter(trainer.batches()))[1], drawn[3])
