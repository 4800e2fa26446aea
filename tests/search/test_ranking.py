import shutil
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import narw_tf
from narw_tf.models.metadata import model_file, read_metadata
from narw_tf.search import embeddings
from narw_tf.search.ranking import Ranker
from tests.search import song

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    root = tmp_path_factory.mktemp("song")
    song.scan(song.write_recordings(root / "audio"), root / "calls")
    return root / "calls"


@pytest.fixture
def folder(scanned, tmp_path):
    return shutil.copytree(scanned, tmp_path / "calls")


def settled(ranker, verdicts):
    """The likelihoods, once every call has been embedded."""
    ranker.likelihoods(verdicts.scan, verdicts.calls)
    while ranker._worker:
        time.sleep(0.01)
    assert not ranker.waiting
    return ranker.likelihoods(verdicts.scan, verdicts.calls)


def best_song(verdicts):
    """Its three best units, which the page shows first."""
    return verdicts.calls["score"][song.kinds(verdicts)[1]].nlargest(3).index


def reject_song(folder):
    return song.judge(folder, best_song(song.opened(folder)))


def calls_on_top(verdicts, likelihoods):
    """The share of calls among the twelve best unreviewed rows."""
    is_open = verdicts.calls["verdict"] == "unreviewed"
    return song.kinds(verdicts)[0][np.argsort(np.where(is_open, -likelihoods, np.inf))[:12]].mean()


def is_by_score(verdicts, likelihoods):
    return np.array_equal(np.argsort(likelihoods), np.argsort(verdicts.calls["score"]))


def test_three_rejected_units_sink_the_song_until_they_are_withdrawn(folder):
    ranker, verdicts = Ranker(folder), song.opened(folder)
    before = settled(ranker, verdicts)
    assert is_by_score(verdicts, before)
    assert calls_on_top(verdicts, before) <= 0.25
    verdicts = reject_song(folder)
    assert calls_on_top(verdicts, settled(ranker, verdicts)) == 1
    verdicts = song.judge(folder, best_song(verdicts), "unsure")
    assert np.array_equal(settled(ranker, verdicts), before)
    assert ranker.problem is None


def test_a_call_is_heard_as_the_scan_heard_it(folder):
    verdicts = song.opened(folder)
    calls = verdicts.calls[verdicts.calls["filename"] == verdicts.calls["filename"][0]]
    embedder = embeddings.CallEmbedder(read_metadata("bundled"), verdicts.scan)
    scores = {call.row: call.score for call in embedder.embed(calls)}
    np.testing.assert_allclose([scores[row] for row in calls.index], calls["score"], atol=0.005)


def test_the_order_never_waits_for_audio(folder, monkeypatch):
    ranker, verdicts = Ranker(folder), reject_song(folder)
    may_read, embed = threading.Event(), embeddings.CallEmbedder.embed
    monkeypatch.setattr(
        embeddings.CallEmbedder, "embed", lambda *a: may_read.wait(30) and embed(*a)
    )
    assert is_by_score(verdicts, ranker.likelihoods(verdicts.scan, verdicts.calls))
    assert ranker.waiting == len(verdicts.calls)
    may_read.set()
    ranker.close()


def test_a_second_start_gives_the_same_order_from_the_cache(folder, monkeypatch):
    verdicts = reject_song(folder)
    first = settled(Ranker(folder), verdicts)
    monkeypatch.delattr(embeddings.CallEmbedder, "embed")
    assert np.array_equal(Ranker(folder).likelihoods(verdicts.scan, verdicts.calls), first)


@pytest.mark.parametrize("fault", ["damaged", "other version", "a folder"])
def test_an_unusable_cache_costs_only_time(folder, fault):
    verdicts, path = reject_song(folder), folder / embeddings.CACHE_FILE
    if fault == "other version":
        with closing(sqlite3.connect(path)) as database:
            database.executescript("CREATE TABLE embeddings (other); PRAGMA user_version = 2;")
    else:
        path.write_bytes(b"no database" * 100) if fault == "damaged" else path.mkdir()
    assert calls_on_top(verdicts, settled(Ranker(folder), verdicts)) == 1
    cached = embeddings.cached_embeddings(folder, read_metadata("bundled"), verdicts.calls)
    assert len(cached) == len(verdicts.calls) * (fault != "a folder")


def test_missing_audio_keeps_its_score_until_it_is_found(tmp_path):
    audio, folder = song.write_recordings(tmp_path / "audio"), tmp_path / "calls"
    ranker, verdicts = Ranker(folder), song.scan(audio, folder)
    before = Ranker(tmp_path / "nowhere")
    before.close()
    before = before.likelihoods(verdicts.scan, verdicts.calls)
    verdicts = song.judge(folder, np.flatnonzero(song.kinds(verdicts)[1])[:3])
    moved = (audio / "20240502T060000Z.wav").rename(tmp_path / "moved.wav")
    is_missing = verdicts.calls["filename"].str.contains("20240502")
    assert np.array_equal(settled(ranker, verdicts) == before, is_missing)
    assert "20240502T060000Z.wav is missing" in ranker.problem
    moved.rename(audio / "20240502T060000Z.wav")
    assert not np.any(settled(ranker, song.opened(folder)) == before)
    assert ranker.problem is None


def test_without_the_scans_model_the_order_is_that_of_score(scanned, tmp_path):
    model, folder = tmp_path / "own.keras", tmp_path / "calls"
    model.write_bytes(model_file("bundled").read_bytes() + b" ")
    song.scan(scanned.parent / "audio", folder, model)
    model.unlink()
    shutil.rmtree(folder / "models")
    ranker, verdicts = Ranker(folder), reject_song(folder)
    assert is_by_score(verdicts, settled(ranker, verdicts))
    assert "own.keras, is gone" in ranker.problem


def test_another_tools_labels_learn_apart_whatever_their_scores(scanned, tmp_path):
    table = pd.read_csv(scanned / "detections.csv")[["filename", "start", "end"]].assign(score=250)
    both = pd.concat([table.assign(label="NARW"), table.assign(label="moan")])
    both.to_csv(tmp_path / "other.csv", index=False)
    folder, audio = tmp_path / "calls", scanned.parent / "audio"
    settings = {"detections": tmp_path / "other.csv", "recordings": audio, "serve": False}
    narw_tf.serve_review(narw_tf.ReviewConfig(directory=folder, **settings))
    verdicts = song.opened(folder)
    is_own, (is_call, is_song) = verdicts.calls["label"] != "moan", song.kinds(verdicts)
    verdicts = song.judge(folder, np.flatnonzero(is_song & is_own)[:3])
    likelihoods = settled(Ranker(folder), verdicts)
    assert np.median(likelihoods[is_song & is_own]) < likelihoods[is_call & is_own].min()
    assert not likelihoods[~is_own].any()
