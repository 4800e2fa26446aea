"""Run folders that are damaged, incomplete, on a full disk, or from an earlier release."""

import json
import resource
import shutil

import numpy as np
import pytest

import narw_tf
from narw_tf import InputError, RunConfig
from narw_tf.clips.clip_set import Clips
from narw_tf.run.plan import make_plan
from narw_tf.run.tensorboard_log import TensorBoardLog
from narw_tf.run.trainer import Checkpoint, Trainer
from tests.support import python, untrained_model

QUICK = {"steps": 1, "backbone": "compact", "batch_size": 8}


@pytest.fixture(scope="module")
def finished(clips_folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        return narw_tf.train(RunConfig(data=clips_folder, **QUICK)).output_dir.resolve()


@pytest.fixture
def copy(finished, clips_folder, tmp_path):
    shutil.copytree(finished, tmp_path / "run")
    return RunConfig(data=clips_folder, output_dir=tmp_path / "run", **QUICK), tmp_path / "run"


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_lost_model_is_trained_again(finished, copy):
    config, folder = copy
    (folder / "model.keras").unlink()
    assert narw_tf.train(config).metrics == metrics_of(finished)
    assert narw_tf.load_model(folder).class_names == ["noise", "upcall"]


def test_lost_results_are_made_from_the_model_which_is_left_alone(finished, copy):
    config, folder = copy
    saved_ns = (folder / "model.keras").stat().st_mtime_ns
    (folder / "report.html").unlink()
    assert narw_tf.train(config).metrics == metrics_of(finished)
    assert "Learning curves" in (folder / "report.html").read_text()
    for damage in ('{"f1": 0.', "{}"):
        (folder / "metrics.json").write_text(damage)
        assert narw_tf.train(config).metrics["per_class"] == metrics_of(finished)["per_class"]
    assert (folder / "model.keras").stat().st_mtime_ns == saved_ns


@pytest.mark.parametrize("damage", ["", "[]", '{"format_version": "1"}'])
def test_a_damaged_config_is_named_and_nothing_is_deleted(copy, damage):
    config, folder = copy
    (folder / "config.json").write_text(damage)
    with pytest.raises(InputError, match=r"damaged config\.json.*--overwrite"):
        narw_tf.train(config)
    assert (folder / "model.keras").exists()


def test_a_damaged_or_foreign_checkpoint_is_refused(clips_folder, tmp_path):
    trainer = Trainer(make_plan(RunConfig(data=clips_folder, **QUICK)), {})
    path = tmp_path / "checkpoint.npz"
    Checkpoint([], {}, [np.ones(3)], [], []).save(path)
    foreign = path.read_bytes()
    np.savez(path, state="{}")
    for content in (
        b"",
        foreign[:-40],
        foreign.replace(b"descr", b"((((("),
        path.read_bytes(),
        foreign,
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"checkpoint\.npz is damaged.*--overwrite"):
            trainer.resume(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def as_of_an_earlier_release(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    del config["recipe_version"], config["multi_label"]
    (folder / "config.json").write_text(json.dumps(config))


def test_an_earlier_releases_run_stands_though_a_default_has_changed(copy, monkeypatch):
    config, folder = copy
    as_of_an_earlier_release(folder, augment="shift")
    before, warnings = contents(folder), []
    monkeypatch.setattr("narw_tf.run.training.log.warning", lambda *parts: warnings.append(parts))
    assert narw_tf.train(config).metrics == metrics_of(folder)
    assert warnings[0][1].startswith("augment=shift, not shift,speed")
    with pytest.raises(InputError, match="augment=shift, not mask"):
        narw_tf.train(config, augment="mask")
    with pytest.raises(InputError, match="multi_label=None, not True"):
        narw_tf.train(config, multi_label=True)
    assert contents(folder) == before


def test_an_earlier_releases_killed_run_is_refused_and_kept(copy):
    config, folder = copy
    as_of_an_earlier_release(folder)
    (folder / "metrics.json").unlink()
    (folder / "model.keras").rename(folder / "checkpoint.npz")
    before = contents(folder)
    with pytest.raises(InputError, match=r"earlier release left unfinished.*--overwrite"):
        narw_tf.train(config)
    assert contents(folder) == before


def test_overwriting_replaces_the_log_and_keeps_the_users_files_beside_it(copy):
    config, folder = copy
    (earlier_log,) = (folder / "tensorboard").glob("events*")
    (folder / "tensorboard/mine.txt").write_text("keep")
    narw_tf.train(config, overwrite=True, seed=1)
    assert len(list((folder / "tensorboard").glob("events*"))) == 1 and not earlier_log.exists()
    assert (folder / "tensorboard/mine.txt").read_text() == "keep"


def test_a_full_disk_under_tensorboard_is_an_os_error(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    noise = np.random.default_rng(0).normal(size=(4, 3000))
    clips = Clips(noise, np.zeros(4, int), np.array(list("abcd")), ("noise",), 1000)
    with TensorBoardLog(tmp_path, {"simulated": False}, []) as board:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**14, limits[1]))
        try:
            with pytest.raises(OSError, match="TensorBoard"):
                board.add_examples(clips, (0, 500))
                board.add_epoch({"step": 1, "train/loss": 0.5})  # TensorFlow may only tell now.
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_evaluate_refuses_a_bad_model_before_tensorflow_loads(clips_folder, tmp_path):
    model = untrained_model(tmp_path / "model.keras")
    model.write_bytes(model.read_bytes()[:5000])
    flags = f"--model={model}", f"--data={clips_folder}"
    process = python("-X", "importtime", "-m", "narw_tf.evaluate", *flags)
    assert process.returncode == 2
    assert "is damaged" in process.stderr
    assert "tensorflow" not in {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
