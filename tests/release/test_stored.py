"""What a release stored opens whole, through the commands and the public API alone."""

import json
import os
import sqlite3
from contextlib import closing

import keras
import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from tests.release.examples import MODIFIED_NS, NEUTRAL_ROOT


def assert_same_table(path, stored, tolerance=1e-4):
    """The stored columns come first, in their order and with their values."""
    then, now = pd.read_csv(stored), pd.read_csv(path)
    assert len(then)
    now = now.replace(str(path.parents[1]), NEUTRAL_ROOT, regex=True)
    pd.testing.assert_frame_equal(now.iloc[:, : then.shape[1]], then, rtol=0, atol=tolerance)


def read_json(path):
    return json.loads(path.read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("job", ["softmax", "knn", "clusters"])
def test_a_model_gives_the_scores_that_it_gave(release, job):
    model = narw_tf.load_model(release / job)
    assert (model.class_names, model.sample_rate_hz) == (["noise", "upcall"], 1000)
    assert not model.simulated  # The flag is for the simulator that is built in.
    assert model.threshold == pytest.approx(read_json(release / job / "metrics.json")["threshold"])
    rows = pd.read_csv(release / job / "predictions.csv")
    clips = np.stack([soundfile.read(release / "clips" / name)[0] for name in rows["filename"]])
    margin = (clips.shape[1] - model.clip_samples) // 2
    clips = clips[:, margin : margin + model.clip_samples]
    np.testing.assert_allclose(model(clips)[:, 1], rows["score"], atol=1e-4)
    assert model.get_layer("embedding")
    plain = keras.saving.load_model(release / job / "model.keras")
    np.testing.assert_array_equal(plain(clips), model(clips))


@pytest.mark.parametrize(
    "job", ["softmax", "knn", "clusters", "evaluate_clips", "evaluate_events", "export"]
)
def test_a_finished_job_is_known_and_left_as_it_is(root, repeat, job):
    before = contents(root / job)
    repeat(job)
    assert contents(root / job) == before


@pytest.mark.slow
def test_a_killed_run_ends_as_the_one_that_was_not(release, root, repeat):
    with np.load(root / "killed/checkpoint.npz") as checkpoint:
        (first_epoch,) = json.loads(str(checkpoint["state"]))["history"]
    repeat("killed")
    history = read_json(root / "killed/metrics.json")["history"]
    assert [epoch["step"] for epoch in history] == [80, 84]
    assert history[0] == first_epoch
    # Another CPU rounds the last four steps differently.
    assert_same_table(root / "killed/predictions.csv", release / "softmax/predictions.csv", 0.01)


@pytest.mark.parametrize("job", ["detect", "search"])
def test_a_scans_tables_come_from_its_stored_scores(release, root, repeat, job):
    rng = np.random.default_rng(0)
    for path in (root / "recordings").iterdir():  # A new scan would find no call in these.
        samples, rate_hz = soundfile.read(path)
        soundfile.write(path, rng.normal(0, 0.03, samples.shape), rate_hz)
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    (root / job / "detections.csv").unlink()
    repeat(job)
    for table in ("detections.csv", "effort.csv"):
        assert_same_table(root / job / table, release / job / table)


@pytest.mark.parametrize(
    "job",
    [
        "detect",
        "evaluate_events",
        pytest.param("search", marks=pytest.mark.slow),
        pytest.param("evaluate_clips", marks=pytest.mark.slow),
    ],
)
def test_a_job_done_afresh_writes_every_file_column_and_key(release, root, repeat, job):
    repeat(job, output="again")
    for stored in (release / job).iterdir():
        path = root / "again" / stored.name
        if stored.name in ("review.sqlite", "reviewed.csv", "presence.csv"):
            continue
        assert path.exists()
        if stored.suffix == ".csv":
            assert_same_table(path, stored)
        elif stored.suffix == ".json":
            assert read_json(path).keys() >= read_json(stored).keys()


def test_a_review_keeps_its_verdicts_their_history_and_its_settings(release, root):
    folder, tables = root / "detect", ("reviewed.csv", "presence.csv")
    for table in tables:  # Or the verdicts could be restored from there.
        (folder / table).unlink()
    result = narw_tf.serve_review(narw_tf.ReviewConfig(directory=folder, serve=False))
    counts = result.metrics["verdicts"]
    assert (counts["confirmed"], counts["unsure"], counts["rejected"]) == (3, 1, 1)
    assert result.metrics["min_calls"] == 1
    assert_same_table(folder / "reviewed.csv", release / "detect" / "reviewed.csv")
    # The release took the folder's two recorders for one, with an empty day between them.
    then, now = (pd.read_csv(each / "presence.csv") for each in (release / "detect", folder))
    then = then[then["date"] != "2024-05-03"].reset_index(drop=True)
    then["recorder"] = ["recordings/buoy", "recordings/buoy", "recordings/pair"]
    pd.testing.assert_frame_equal(now.iloc[:, : then.shape[1]], then)
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        assert database.execute("SELECT COUNT(*) FROM history").fetchone() == (7,)
