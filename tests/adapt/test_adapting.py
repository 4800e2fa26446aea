import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf.adapt import __main__ as adapt
from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.models.sliding import SlidingModel
from tests.search import song
from tests.support import python

pytestmark = pytest.mark.slow


def adapted(folder, output, **settings):
    return narw_tf.adapt_model(directory=folder, output_dir=output, **settings)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def margin(verdicts):
    """How far the calls score above the song."""
    is_call, is_song = song.kinds(verdicts)
    return verdicts.calls["score"][is_call].median() - verdicts.calls["score"][is_song].median()


def calls_above_song(verdicts):
    """The share of the pairs of a call and a unit of song in which the call scores higher."""
    scores, (is_call, is_song) = verdicts.calls["score"].to_numpy(), song.kinds(verdicts)
    return np.greater.outer(scores[is_call], scores[is_song]).mean()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    song.scan(song.write_recordings(root / "audio"), root / "calls")
    song.judge(root / "calls")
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
    """A sound that outscores every call must end well below them, and not only a little lower."""
    before = song.scan(root / "later", tmp_path / "before", threshold=0.1)
    after = song.scan(root / "later", tmp_path / "after", result.output_dir, threshold=1e-3)
    assert margin(before) < 0 < 0.1 < margin(after)
    assert calls_above_song(before) < 0.25 < 0.95 < calls_above_song(after)
    assert result.metrics["average_precision_before"] < 0.5
    assert result.metrics["average_precision_after"] > 0.95


def test_the_command_says_so_and_a_repeat_changes_nothing(root, result, capsys):
    before = contents(result.output_dir)
    assert adapt.main(["adapt", str(root / "calls"), f"--output_dir={result.output_dir}"]) == 0
    assert "The new model is better" in capsys.readouterr().out
    assert contents(result.output_dir) == before


def test_it_scans_in_one_pass_without_tensorflow_at_the_same_threshold(root, result, tmp_path):
    old, new = read_metadata("bundled"), read_metadata(result.output_dir)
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


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_that_follow_no_sound_never_give_a_worse_model(folder, tmp_path, seed):
    count = len(song.opened(folder).calls)
    shuffled = np.random.default_rng(seed).permutation(count)
    song.judge(folder, shuffled[: count // 2], "confirmed")
    song.judge(folder, shuffled[count // 2 :], "rejected")
    metrics = adapted(folder, tmp_path / "model").metrics
    assert metrics["outcome"] != "better"
    assert metrics["average_precision_before"] <= metrics["average_precision_after"] < 0.85


def test_a_lesson_that_fails_its_check_is_not_learnt(folder, tmp_path, capsys):
    """The verdicts follow the scores exactly, so any change to those does harm."""
    verdicts = song.opened(folder)
    calls = verdicts.calls
    is_high = calls["score"] > calls["score"].quantile(0.75)
    song.judge(folder, np.flatnonzero(is_high), "confirmed")
    song.judge(folder, np.flatnonzero(~is_high), "rejected")
    assert adapt.main(["adapt", str(folder), f"--output_dir={tmp_path / 'model'}"]) == 0
    assert "Not learnt" in capsys.readouterr().out
    old, new = read_metadata("bundled"), read_metadata(tmp_path / "model")
    signal = soundfile.read(verdicts.scan.recordings[calls["filename"][0]].path, dtype="float32")[0]
    np.testing.assert_array_equal(*(SlidingModel(m).probabilities(signal) for m in (old, new)))


def test_an_adapted_model_learns_only_what_is_new(root, result, folder, tmp_path):
    song.scan(root / "audio", folder, result.output_dir, overwrite=True)
    with pytest.raises(narw_tf.InputError, match=r"besides the \d+ that the model has learnt"):
        adapted(folder, tmp_path / "again")
    for path in shutil.copytree(root / "later", tmp_path / "june").iterdir():
        path.rename(path.with_name(path.name.replace("202405", "202406")))
    first = song.scan(tmp_path / "june", tmp_path / "first", result.output_dir, threshold=0.1)
    song.judge(tmp_path / "first")
    with pytest.raises(narw_tf.InputError, match="holds the model to start from"):
        adapted(tmp_path / "first", result.output_dir, overwrite=True)
    twice = adapted(tmp_path / "first", tmp_path / "twice").output_dir
    second = song.scan(tmp_path / "june", tmp_path / "second", twice, threshold=0.1)
    assert margin(second) > margin(first)
    model, path = read_metadata(twice), min((tmp_path / "june").iterdir())
    clip = soundfile.read(path, 2000, 5500, dtype="float32")[0]
    clip_model = replace(model, notch=False)  # Only a scan has a notch.
    expected = SlidingModel(clip_model).probabilities(clip)
    np.testing.assert_allclose(narw_tf.load_model(twice)(clip[None]), expected, atol=1e-4)


def too_few_verdicts(folder):
    song.judge(folder, np.flatnonzero(song.kinds(song.opened(folder))[0])[4:], "unsure")


def missing_audio(folder):
    audio = song.write_recordings(folder.parent / "card")
    song.scan(audio, folder)
    (audio / "20240502T060000Z.wav").unlink()


def missing_model(folder):
    copy = folder.parent / "old.keras"
    copy.write_bytes(model_file("bundled").read_bytes() + b" ")
    song.scan(song.write_recordings(folder.parent / "card"), folder, copy, overwrite=True)
    copy.unlink()
    shutil.rmtree(folder / "models")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (too_few_verdicts, ["upcall has 4 confirmed", "needs 5 of each"]),
        (missing_audio, ["20240502T060000Z.wav is missing", "--recordings"]),
        (missing_model, ["old.keras, is gone", "--model"]),
        (shutil.rmtree, ["is no folder"]),
    ],
)
def test_refusals_are_one_line_and_write_nothing(folder, tmp_path, capsys, fault, words):
    fault(folder)
    capsys.readouterr()
    assert adapt.main(["adapt", str(folder), f"--output_dir={tmp_path / 'model'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert all(word in line for word in words), line
    assert not (tmp_path / "model").exists()
