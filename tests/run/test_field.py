"""The default scenario, on simulated audio."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf import InputError, RunConfig
from narw_tf.run.methods import METHODS
from narw_tf.run.plan import make_plan
from narw_tf.run.trainer import Checkpoint, Trainer
from tests.support import untrained_model, write_clip_folders

FEW = {"positives": 16, "negatives": 150, "steps": 60, "steps_per_epoch": 30, "batch_size": 32}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return narw_tf.train(RunConfig(output_dir=tmp_path_factory.mktemp("field"), **FEW))


def test_it_learns_from_16_calls_and_says_what_was_simulated(finished):
    assert finished.metrics["roc_auc"] > 0.9
    assert "were simulated upcalls" in (finished.output_dir / "report.html").read_text()
    config = json.loads((finished.output_dir / "config.json").read_text())
    assert (config["backbone"], config["simulated_calls"]) == ("field", "on")


def test_the_stored_threshold_decides_the_predictions(finished):
    model = narw_tf.load_model(finished.output_dir)
    assert model.threshold == finished.metrics["threshold"] != 0.5
    assert model.detection_threshold >= model.threshold
    rows = (finished.output_dir / "predictions.csv").read_text().splitlines()[1:]
    for _, _, predicted, score in (row.split(",") for row in rows):
        assert (predicted == "upcall") == (float(score) > model.threshold)


def test_gain_changes_no_score_and_silence_is_no_call(finished):
    model = narw_tf.load_model(finished.output_dir)
    clips = make_plan(RunConfig(**FEW)).clips.validation.waveforms
    for gain_db in (-30, 30):
        np.testing.assert_allclose(model(clips * 10 ** (gain_db / 20)), model(clips), atol=1e-3)
    assert float(model(np.zeros_like(clips[:1]))[0, 1]) < min(model.threshold, 0.2)


def test_a_stopped_run_resumes_to_the_same_scores(finished, tmp_path, monkeypatch):
    def save_then_stop(checkpoint, path, save=Checkpoint.save):
        save(checkpoint, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_then_stop)
        narw_tf.train(RunConfig(output_dir=tmp_path, **FEW))
    assert narw_tf.train(RunConfig(output_dir=tmp_path, **FEW)).metrics == finished.metrics


@pytest.mark.parametrize("backbone", ["compact", "compact_median", "lenet"])
@pytest.mark.parametrize(
    "loss", {method.objective: name for name, method in METHODS.items()}.values()
)
def test_every_kind_of_loss_trains_every_small_backbone(clips_folder, backbone, loss):
    plan = make_plan(RunConfig(data=clips_folder, backbone=backbone, loss=loss, steps=4))
    trainer = Trainer(plan, {})
    before = trainer.network.get_weights()[0]
    assert np.isfinite(trainer.train_epoch(lambda: None)["train/loss"])
    assert not np.array_equal(trainer.network.get_weights()[0], before)


def test_it_uses_all_the_clips_and_trains_longer_on_more(tmp_path):
    data = write_clip_folders(tmp_path, {"noise": 20, "upcall": 720}, seconds=0.3)
    few, every = (make_plan(RunConfig(data=data, positives=count)) for count in (16, None))
    assert every.settings["positives"] == 576  # A fifth are the test clips.
    assert (few.steps, every.steps) == (400, 1200)
    assert (few.augmenter.strength, every.augmenter.strength) == (1, 0.4)
    assert (few.backbone, every.backbone) == ("field", "field")


@pytest.mark.parametrize(
    ("backbone", "knn", "loss", "fresh"),
    [
        ("compact", False, "cross_entropy", []),
        ("compact", True, "cross_entropy", ["probabilities"]),
        ("compact_median", False, "cross_entropy", []),
        ("lenet", False, "triplet", ["projection"]),
        ("lenet", True, "triplet", []),
    ],
)
def test_init_takes_the_backbone_and_weights_of_a_model(
    clips_folder, tmp_path, backbone, knn, loss, fresh
):
    path = untrained_model(tmp_path / "model.keras", backbone, knn, seed=7, clip_samples=500)
    plan = make_plan(RunConfig(data=clips_folder, init=tmp_path, loss=loss))
    trainer = Trainer(plan, plan.init.read(plan.class_names))
    assert (plan.backbone, trainer.fresh_layers) == (backbone, fresh)
    first = f"{backbone}0_conv"
    np.testing.assert_equal(
        trainer.network.get_layer(first).get_weights(),
        narw_tf.load_model(path).get_layer(first).get_weights(),
    )


def test_init_drops_a_head_whose_classes_have_changed_places(clips_folder, tmp_path):
    untrained_model(tmp_path / "model.keras", clip_samples=500)
    config = RunConfig(data=clips_folder, init=tmp_path, positive_class="noise")
    plan = make_plan(config)
    assert Trainer(plan, plan.init.read(plan.class_names)).fresh_layers == ["probabilities"]


def test_a_common_third_class_does_not_make_calls_plenty(tmp_path):
    data = write_clip_folders(tmp_path, {"noise": 20, "upcall": 20, "ship": 720}, seconds=0.3)
    plan = make_plan(RunConfig(data=data, init="scratch"))
    assert (plan.backbone, plan.steps) == ("field", 400)
    assert "too short to show an upsweep" in " ".join(plan.notes)
    assert plan.transform.band_hz(1000) == pytest.approx((26, 438), abs=1)


def test_imagenet_weights_are_fine_tuned_gently(clips_folder):
    assert make_plan(RunConfig(data=clips_folder, init="imagenet")).learning_rate == 1e-3


def test_silent_calls_are_named(tmp_path):
    data = write_clip_folders(tmp_path / "train", {"noise": 8, "upcall": 8}, seconds=0.3)
    write_clip_folders(tmp_path / "test", {"noise": 2, "upcall": 2}, seconds=0.3)
    soundfile.write(data / "upcall/dropout.wav", np.zeros(300), 1000)
    assert "dropout.wav" in " ".join(make_plan(RunConfig(data=tmp_path)).notes)


def test_a_run_is_tied_to_its_init_model_and_never_replaces_it(finished, tmp_path):
    copy = shutil.copy(finished.output_dir / "model.keras", tmp_path)
    settings = {**FEW, "steps": 1, "init": copy, "output_dir": tmp_path / "run"}
    assert narw_tf.train(RunConfig(**settings)).metrics["roc_auc"] > 0.9
    untrained_model(copy, "field")
    with pytest.raises(InputError, match="init_fingerprint"):
        narw_tf.train(RunConfig(**settings))
    with pytest.raises(InputError, match="would be replaced"):
        narw_tf.train(RunConfig(**{**settings, "init": tmp_path / "run"}, overwrite=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init": "imagnet"}, "does not exist; give scratch, imagenet"),
        ({"init": __file__}, "not a narw_tf model"),
        ({"init": "imagenet", "backbone": "lenet"}, "do not fit"),
        ({"augment": "shift,pitch"}, "some of shift,speed,mix,mask"),
        ({"augment": "colour", "clip_seconds": 0.5}, "needs clips of 1.5 s or more"),
        ({"loss": "lmle", "simulated_calls": "on"}, "drop one"),
    ],
)
def test_mistakes_are_named(clips_folder, settings, message):
    with pytest.raises(InputError, match=message):
        make_plan(RunConfig(data=clips_folder, **settings))
