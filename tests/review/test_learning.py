import json
import shutil
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.review import embeddings
from narw_tf.review.learning import Ranker
from narw_tf.review.review import Change
from tests.review import song

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    root = tmp_path_factory.mktemp("song")
    return song.scan(song.write_recordings(root / "audio"), root / "calls").folder


@pytest.fixture
def folder(scanned, tmp_path):
    return shutil.copytree(scanned, tmp_path / "calls")


def settled(review, ranker=None):
    ranker = ranker or Ranker()
    ranker.likelihoods(review)
    while ranker._worker:
        time.sleep(0.01)
    assert not ranker.waiting
    return ranker


def reject_song(review):
    """Its three best units, which the page shows first."""
    song.judge(review, review.rows["score"][song.kinds(review)[1]].nlargest(3).index)
    return review


def calls_on_top(review, likelihoods):
    """The share of calls among the eight best unreviewed rows."""
    best = np.argsort(np.where(review.states, np.inf, -likelihoods))[:8]
    return song.kinds(review)[0][best].mean()


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_three_rejected_units_sink_the_song_until_they_are_withdrawn(folder):
    ranker = settled(review := song.opened(folder))
    before = ranker.likelihoods(review)
    assert np.array_equal(np.argsort(before), np.argsort(review.rows["score"]))
    assert calls_on_top(review, before) <= 0.25
    assert calls_on_top(reject_song(review), ranker.likelihoods(review)) == 1
    review.judge([Change(key, "unsure") for key in review.verdicts])
    assert np.array_equal(ranker.likelihoods(review), before)
    assert ranker.problem is None


@pytest.mark.parametrize("model", ["bundled-1", "bundled"])
def test_a_call_is_heard_as_the_scan_heard_it(scanned, tmp_path, model):
    review = song.scan(scanned.parent / "audio", tmp_path, model, threshold=0.02)
    listener = embeddings.Listener(read_metadata(model), review.locations)
    calls = review.rows[review.rows["filename"] == review.rows["filename"][0]]
    calls = calls[np.logical_or(*song.kinds(review))[calls.index] | (calls.index == 0)]
    scores = {each.row: each.score for each in listener.hear(calls)}
    np.testing.assert_allclose([scores[row] for row in calls.index], calls["score"], atol=0.005)


def test_the_order_never_waits_for_audio(folder, monkeypatch):
    may_read, hear = threading.Event(), embeddings.Listener.hear
    monkeypatch.setattr(embeddings.Listener, "hear", lambda *a: may_read.wait(30) and hear(*a))
    ranker, review = Ranker(), reject_song(song.opened(folder))
    assert np.array_equal(np.argsort(ranker.likelihoods(review)), np.argsort(review.rows["score"]))
    assert ranker.waiting == len(review.rows)
    may_read.set()
    ranker.close()


def test_a_second_start_gives_the_same_order_from_the_cache(folder, monkeypatch):
    review = reject_song(song.opened(folder))
    first = settled(review).likelihoods(review)
    monkeypatch.delattr(embeddings.Listener, "hear")
    assert np.array_equal(Ranker().likelihoods(song.opened(folder)), first)


@pytest.mark.parametrize("fault", ["damaged", "other version", "a folder"])
def test_an_unusable_cache_costs_only_time(folder, fault):
    review, path = reject_song(song.opened(folder)), folder / embeddings.CACHE_FILE
    if fault == "other version":
        with closing(sqlite3.connect(path)) as database:
            database.executescript("CREATE TABLE embeddings (other); PRAGMA user_version = 2;")
    else:
        path.write_text("no database" * 100) if fault == "damaged" else path.mkdir()
    assert calls_on_top(review, settled(review).likelihoods(review)) == 1
    cached = embeddings.cached_embeddings(folder, read_metadata("bundled-1"), review.rows)
    assert len(cached) == len(review.rows) * (fault != "a folder")


def test_missing_audio_keeps_its_score_until_it_is_found(scanned, folder):
    effort = folder / "effort.csv"
    effort.write_text(effort.read_text().replace("audio/20240502", "gone/20240502"))
    before = Ranker().likelihoods(review := song.opened(folder))
    ranker = settled(reject_song(review))
    is_missing = review.rows["filename"].str.contains("20240502")
    assert np.array_equal(ranker.likelihoods(review) == before, is_missing)
    assert "20240502T060000Z.wav is missing" in ranker.problem
    review.locations.point_to(scanned.parent / "audio")
    settled(review, settled(review, ranker))
    assert not np.any(ranker.likelihoods(review) == before)
    assert ranker.problem is None


def test_without_the_scans_model_the_order_is_that_of_score(folder):
    edit_config(folder, lambda config: config["classes"][0].update(model="/gone/model.keras"))
    ranker = settled(review := reject_song(song.opened(folder)))
    assert np.array_equal(np.argsort(ranker.likelihoods(review)), np.argsort(review.rows["score"]))
    assert "/gone/model.keras, is gone" in ranker.problem


def test_a_folder_of_the_first_format_finds_its_model(folder):
    edit_config(folder, lambda config: config.update(classes=None, model="bundled"))
    found = embeddings.model_of(song.opened(folder).scan, "upcall")
    assert model_file(found.source).read_bytes() == model_file("bundled-1").read_bytes()


def test_another_tools_labels_learn_apart_whatever_their_scores(folder):
    edit_config(folder, lambda config: config.update(command="review", classes=None, model=None))
    table = pd.read_csv(folder / "detections.csv").assign(label="NARW", score=250)
    pd.concat([table, table.assign(label="moan")]).to_csv(folder / "detections.csv", index=False)
    review = song.opened(folder)
    is_own, (is_call, is_song) = (review.rows["label"] == "NARW").to_numpy(), song.kinds(review)
    song.judge(review, np.flatnonzero(is_song & is_own)[:3])
    likelihoods = settled(review).likelihoods(review)
    assert np.median(likelihoods[is_song & is_own]) < likelihoods[is_call & is_own].min()
    assert not likelihoods[~is_own].any()
