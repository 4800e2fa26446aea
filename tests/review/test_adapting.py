import json
import shutil

import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf.adapt import __main__ as adapt
from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.review.review import Change
from tests.review import song
from tests.support import python

pytestmark = pytest.mark.slow


def adapted(folder, output, **settings):
    config = narw_tf.AdaptConfig(directory=folder, output_dir=output, **settings)
    return narw_tf.adapt_model(config)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def margin(review):
    """How far the calls score above the song."""
    is_call, is_song = song.kinds(review)
    return review.rows["score"][is_call].median() - review.rows["score"][is_song].median()


def calls_above_song(review):
    """The share of the pairs of a call and a unit of song in which the call scores higher."""
    scores, (is_call, is_song) = review.rows["score"].to_numpy(), song.kinds(review)
    return np.greater.outer(scores[is_call], scores[is_song]).mean()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    song.judge(song.scan(song.write_recordings(root / "audio"), root / "calls"))
    song.write_recordings(root / "later", seed=1)
    return root


@pytest.fixture(scope="module")
def result(root):
    before = contents(root / "calls")
    result = adapted(root / "calls", root / "model")
    assert contents(root / "calls") == before
    return result


@pytest.fixture
def folder(root, tmp_path):
    return shutil.copytree(root / "calls", tmp_path / "calls")


def test_the_model_tells_song_from_calls_in_other_recordings(root, result, tmp_path):
    before = song.scan(root / "later", tmp_path / "before", threshold=0.1)
    after = song.scan(root / "later", tmp_path / "after", result.output_dir, threshold=0.1)
    assert margin(before) < 0 < margin(after)
    assert calls_above_song(before) < 0.25 < 0.75 < calls_above_song(after)
    assert result.metrics["average_precision_before"] < 0.5
    assert result.metrics["average_precision_after"] > 0.75


def test_the_command_says_so_and_a_repeat_changes_nothing(root, result, capsys):
    before = contents(result.output_dir)
    assert adapt.main(["adapt", str(root / "calls"), f"--output_dir={result.output_dir}"]) == 0
    assert "The new model is better" in capsys.readouterr().out
    assert contents(result.output_dir) == before


def test_it_scans_in_one_pass_without_tensorflow_at_the_same_threshold(root, result, tmp_path):
    old, new = read_metadata("bundled-1"), read_metadata(result.output_dir)
    assert (new.is_one_pass, new.detection_thresholds) == (True, old.detection_thresholds)
    settings = {"paths": root / "later", "model": result.output_dir, "output_dir": tmp_path}
    settings = {name: str(value) for name, value in settings.items()}
    scan = f"narw_tf.scan_recordings(narw_tf.DetectConfig(**{settings}))"
    ended = python("-c", f"import sys, narw_tf; {scan}; print('keras' in sys.modules)")
    assert ended.stdout == "False\n", ended.stderr


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_it_exports(result, tmp_path, format):
    config = narw_tf.ExportConfig(model=result.output_dir, format=format, output_dir=tmp_path)
    assert narw_tf.export_model(config).metrics["largest_difference"] < 1e-4


def test_verdicts_that_follow_no_sound_are_not_called_a_gain(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("narw_tf.adapt.adapting._save", lambda *_: None)
    review, rng = song.opened(folder), np.random.default_rng(0)
    review.judge(
        [Change(key, str(rng.choice(["confirmed", "rejected"]))) for key in review.verdicts]
    )
    metrics = adapted(folder, tmp_path / "model").metrics
    assert metrics["outcome"] != "better"
    assert metrics["average_precision_after"] < 0.75


def test_an_adapted_model_learns_only_what_is_new(root, result, folder, tmp_path):
    song.scan(root / "audio", folder, result.output_dir, overwrite=True)
    with pytest.raises(narw_tf.InputError, match=r"besides the \d+ that the model has learnt"):
        adapted(folder, tmp_path / "again")
    for path in shutil.copytree(root / "later", tmp_path / "june").iterdir():
        path.rename(path.with_name(path.name.replace("202405", "202406")))
    first = song.scan(tmp_path / "june", tmp_path / "first", result.output_dir, threshold=0.1)
    song.judge(first)
    with pytest.raises(narw_tf.InputError, match="holds the model to start from"):
        adapted(first.folder, result.output_dir, overwrite=True)
    twice = adapted(first.folder, tmp_path / "twice").output_dir
    second = song.scan(tmp_path / "june", tmp_path / "second", twice, threshold=0.1)
    assert margin(second) > margin(first)
    signal, best = soundfile.read(min((tmp_path / "june").iterdir()))[0], second.rows.iloc[0]
    starts = np.arange(0, best["end_ms"], read_metadata(twice).step_samples)
    clips = np.array([signal[at:][:2000] for at in starts[abs(starts - best["start_ms"]) < 950]])
    scores = narw_tf.load_model(twice)(clips)[:, 1]
    assert np.max(scores) == pytest.approx(best["score"], abs=1e-4)


def too_few_verdicts(folder):
    review = song.opened(folder)
    calls = review.rows["id"][song.kinds(review)[0]]
    review.judge([Change(key, "unsure") for key in calls[4:]])


def missing_audio(folder):
    effort = folder / "effort.csv"
    effort.write_text(effort.read_text().replace("audio/20240502", "gone/20240502"))


def changed_model(folder):
    config = json.loads((folder / "config.json").read_text())
    copy = shutil.copy(model_file("bundled-1"), folder.parent / "old.keras")
    config["classes"][0] |= {"model": str(copy), "model_sha256": "0" * 64}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (too_few_verdicts, ["upcall has 4 confirmed", "needs 5 of each"]),
        (missing_audio, ["20240502T060000Z.wav is missing", "--recordings"]),
        (changed_model, ["old.keras, has changed", "--model"]),
        (shutil.rmtree, ["is no folder"]),
    ],
)
def test_refusals_are_one_line_and_write_nothing(folder, tmp_path, capsys, fault, words):
    fault(folder)
    assert adapt.main(["adapt", str(folder), f"--output_dir={tmp_path / 'model'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert all(each in line for each in words), line
    assert not (tmp_path / "model").exists()
