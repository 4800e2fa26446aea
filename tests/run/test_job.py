import csv
import json

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf import InputError, RunConfig, scoring
from narw_tf.metrics.clips import Predictions
from narw_tf.run.trainer import Checkpoint, Trainer
from tests.support import write_clip_folders

pytestmark = pytest.mark.usefixtures("tiny_backbone")


def train(data, folder, **settings):
    defaults = {"scenario": "imbalanced_scratch", "steps": 20, "steps_per_epoch": 10}
    defaults["learning_rate"] = 1e-3
    return narw_tf.train(RunConfig(data=data, output_dir=folder, **{**defaults, **settings}))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def rows(result):
    with (result.output_dir / "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_folder_belongs_to_one_run(tmp_path):
    data, folder = write_clip_folders(tmp_path / "c", {"noise": 9, "upcall": 9}), tmp_path / "run"
    first = train(data, folder, steps=1)
    (folder / "mine.txt").write_text("keep")
    before = snapshot(folder)
    assert train(data, folder, steps=1) == first
    with pytest.raises(InputError, match=r"seed=42, not 1.*--overwrite"):
        train(data, folder, steps=1, seed=1)
    with pytest.raises(InputError, match="another command, run"):
        narw_tf.evaluate_clips(narw_tf.EvaluateConfig(model=folder, data=data, output_dir=folder))
    soundfile.write(data / "noise/00.wav", np.zeros(500), 1000)
    with pytest.raises(InputError, match="fingerprint"):
        train(data, folder, steps=1)
    assert snapshot(folder) == before

    train(data, folder, steps=1, seed=1, overwrite=True)
    assert json.loads((folder / "config.json").read_text())["seed"] == 1
    assert (folder / "mine.txt").read_text() == "keep"


@pytest.mark.parametrize("name", ["model.keras", "config.json"])
def test_other_peoples_files_are_not_overwritten(clips_folder, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        train(clips_folder, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_resuming_keeps_the_schedule_and_the_best_model(clips_folder, tmp_path, monkeypatch):
    # The validation loss is best after the second epoch, and then stalls.
    validation_losses, save = [], Checkpoint.save
    monkeypatch.setattr(Predictions, "balanced_brier", lambda _: validation_losses.pop(0))
    monkeypatch.setattr("narw_tf.run.trainer.embedding_spread", lambda _: 0.5)
    settings = {"loss": "triplet", "steps": 14, "steps_per_epoch": 2}

    def save_then_stop(checkpoint, path):
        save(checkpoint, path)
        if len(checkpoint.history) == 4:
            raise KeyboardInterrupt

    validation_losses += [0.3, 0.1, 0.2, 0.2, 0.2, 0.2, 0.2] * 2
    plain = train(clips_folder, tmp_path / "plain", **settings)
    monkeypatch.setattr(Checkpoint, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        train(clips_folder, tmp_path / "resumed", **settings)
    resumed = train(clips_folder, tmp_path / "resumed", **settings)

    assert resumed.metrics == plain.metrics
    assert rows(resumed) == rows(plain)
    assert plain.metrics["best_step"] == 4
    rates = [epoch["train/learning_rate"] for epoch in plain.metrics["history"]]
    assert rates == pytest.approx([1e-3] * 5 + [3e-4] * 2)


def test_the_saved_model_has_the_weights_of_the_best_epoch(clips_folder, tmp_path, monkeypatch):
    validation_losses, seen, validate = [0.1, 0.3], [], Trainer._validate
    monkeypatch.setattr(Predictions, "balanced_brier", lambda _: validation_losses.pop(0))
    monkeypatch.setattr(
        Trainer, "_validate", lambda self: seen.append(self.network.get_weights()) or validate(self)
    )
    train(clips_folder, tmp_path)
    saved = narw_tf.load_model(tmp_path).get_weights()
    np.testing.assert_equal(saved, seen[0])
    assert not np.array_equal(saved[0], seen[1][0])


def test_collapsed_epochs_neither_win_nor_lower_the_rate(clips_folder, tmp_path, monkeypatch):
    validation_losses, spreads = [0.1, 0.2, 0.2, 0.2, 0.3], [0.001] * 4 + [0.5]
    monkeypatch.setattr(Predictions, "balanced_brier", lambda _: validation_losses.pop(0))
    monkeypatch.setattr("narw_tf.run.trainer.embedding_spread", lambda _: spreads.pop(0))
    metrics = train(clips_folder, tmp_path, loss="triplet", steps=5, steps_per_epoch=1).metrics
    assert metrics["best_step"] == 5
    assert metrics["history"][-1]["train/learning_rate"] == pytest.approx(1e-3)


@pytest.mark.parametrize(("collapsed_epochs", "last_step"), [(0, 2), (4, 6), (8, 5)])
def test_patience_waits_longer_for_a_collapse_but_not_for_ever(
    clips_folder, tmp_path, monkeypatch, collapsed_epochs, last_step
):
    spreads = [0.001] * collapsed_epochs + [0.5] * 8
    monkeypatch.setattr(Predictions, "balanced_brier", lambda _: 0.2)
    monkeypatch.setattr("narw_tf.run.trainer.embedding_spread", lambda _: spreads.pop(0))
    flags = {"loss": "triplet", "steps": 8, "steps_per_epoch": 1, "patience": 1}
    assert train(clips_folder, tmp_path, **flags).metrics["history"][-1]["step"] == last_step


def test_three_classes_whose_names_stay_text(tmp_path):
    name = "=1+<b>$x^$"
    data = write_clip_folders(tmp_path / "c", {"noise": 25, "upcall": 25, name: 25})
    result = train(data, tmp_path / "run", loss="triplet_pp_pa", learning_rate=0.01)
    assert result.metrics["class_names"] == ["noise", "upcall", name]
    assert result.metrics["balanced_accuracy"] > 0.9
    row = rows(result)[0]
    assert list(row)[3:] == ["score", "score_noise", "score_upcall", f"score_{name}"]
    assert row["label"] == f"'{name}"
    assert row["filename"].startswith(f"'{name}/")
    page = (result.output_dir / "report.html").read_text()
    assert "=1+&lt;b&gt;" in page
    assert name not in page


def test_every_output_of_a_simulated_run_says_so(tmp_path):
    result = train(None, tmp_path, positives=4, negatives=4, steps=1)
    assert result.metrics["simulated"]
    assert json.loads((tmp_path / "config.json").read_text())["simulated"]
    assert narw_tf.load_model(tmp_path).simulated
    assert all(row["filename"].startswith("simulated/") for row in rows(result))
    assert "Simulated audio" in (tmp_path / "report.html").read_text()
    assert b"**simulated**" in next((tmp_path / "tensorboard").glob("events*")).read_bytes()


def test_a_model_that_learnt_nothing_gets_every_warning(tmp_path):
    for name in ("noise", "upcall"):
        (tmp_path / "c" / name).mkdir(parents=True)
        for index in range(8):
            soundfile.write(tmp_path / "c" / name / f"{index}.wav", np.zeros(500), 1000)
    result = train(tmp_path / "c", tmp_path / "run", loss="pp", steps=1)
    collapse, one_class, chance = result.metrics["warnings"]
    assert "NO BETTER THAN CHANCE" in chance
    assert "collapsed" in collapse
    assert "one class only" in one_class
    assert "collapsed" in (tmp_path / "run/report.html").read_text()


def test_clips_csv_lists_every_clip_and_is_not_replaced_by_the_run_that_reads_it(
    clips_folder, tmp_path
):
    train(clips_folder, tmp_path, steps=1, metrics_only=True)
    table = pd.read_csv(tmp_path / "clips.csv")
    assert list(table) == ["filename", "channel", "start", "end", "label", "split"]
    assert table["split"].value_counts().to_dict() == {"train": 48, "validation": 12, "test": 20}
    table.assign(split=table["split"].replace({"test": "validation", "validation": "test"})).to_csv(
        tmp_path / "clips.csv", index=False
    )
    edited = {"annotations": tmp_path / "clips.csv", "steps": 1, "metrics_only": True}
    with pytest.raises(InputError, match=r"clips\.csv would be replaced"):
        train(clips_folder, tmp_path, overwrite=True, **edited)
    assert len(rows(train(clips_folder, tmp_path / "swapped", **edited))) == 12


def test_the_final_model_repeats_the_schedule_on_all_the_clips(clips_folder, tmp_path, monkeypatch):
    validation_losses, trainers, fit = [0.2, 0.3, 0.3, 0.3, 0.1, 0.3], [], Trainer.fit
    monkeypatch.setattr(Predictions, "balanced_brier", lambda _: validation_losses.pop(0))
    monkeypatch.setattr(
        Trainer, "fit", lambda self, *a, **k: trainers.append(self) or fit(self, *a, **k)
    )
    validation_losses += [0.5, 0.4, 0.3, 0.2, 0.3]  # Which would keep the first rate.
    settings = {"steps": 30, "steps_per_epoch": 5, "learning_rate": 0.01}
    tested = train(clips_folder, tmp_path, **settings)
    model = (tmp_path / "model.keras").read_bytes()
    for _ in range(2):
        assert train(clips_folder, tmp_path, final_model=True, **settings) == tested
    assert (tmp_path / "model.keras").read_bytes() == model

    _, final = trainers
    assert len(final.plan.clips.train) == 80
    rates = [epoch["train/learning_rate"] for epoch in final.history]
    assert rates == pytest.approx([0.01] * 4 + [0.003])
    first, saved = (
        narw_tf.load_model(tmp_path / f"{name}.keras") for name in ("model", "final_model")
    )
    assert saved.facts == first.facts
    np.testing.assert_equal(saved.get_weights(), final.network.get_weights())
    assert not np.array_equal(saved.get_weights()[0], first.get_weights()[0])


def test_a_healthy_model_gets_no_warning():
    predictions = Predictions(np.array([0, 1]), np.eye(2), ["noise", "upcall"])
    assert scoring.diagnose(predictions, np.eye(2)) == []


def test_divergence_names_the_remedy(clips_folder, tmp_path):
    with pytest.raises(InputError, match=r"diverged.*--learning_rate"):
        train(clips_folder, tmp_path, learning_rate=1e38)
