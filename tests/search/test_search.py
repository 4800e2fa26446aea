import functools
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf.scan.results import read_results
from narw_tf.scan.scores import Grid
from narw_tf.search import __main__ as search
from narw_tf.search import queries
from narw_tf.search.queries import Query, query_window
from tests.support import untrained_model

SWEEPS_S, TONES_S = [7.3, 20.0, 33.6], [13.0, 27.1]


def audio(seconds, sweeps_s=(), tones_s=(), rate_hz=1000, seed=0):
    """Simulated noise, with sounds of one second around the given times."""
    time_s = np.arange(round(seconds * rate_hz)) / rate_hz
    samples = np.random.default_rng(seed).normal(0, 0.01 * (rate_hz / 1000) ** 0.5, len(time_s))
    for centres_s, start_hz, rise_hz in ((sweeps_s, 90, 90), (tones_s, 310, 0)):
        for centre_s in centres_s:
            t = np.clip(time_s - centre_s + 0.5, 0, 1)
            samples += (
                0.3 * np.sin(np.pi * t) * np.sin(2 * np.pi * (start_hz + rise_hz / 2 * t) * t)
            )
    return samples


def write(path, samples, rate_hz=1000):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate_hz)
    return path


def centres_s(result):
    hits = pd.read_csv(result.output_dir / "detections.csv")
    assert hits["score"].is_monotonic_decreasing
    return ((hits["start"] + hits["end"]) / 2).tolist()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queries, "load_sliding", functools.cache(queries.load_sliding))
        yield untrained_model(tmp_path_factory.mktemp("model") / "model.keras")


@pytest.fixture
def settings(model, tmp_path):
    write(tmp_path / "site/a.wav", audio(40, SWEEPS_S, TONES_S))
    query = write(tmp_path / "queries/sweep.wav", audio(2, [1], seed=1))
    return {"model": model, "query": query, "output_dir": tmp_path / "out"}


@pytest.fixture
def find(settings, tmp_path):
    return lambda **changes: narw_tf.search_recordings(
        narw_tf.SearchConfig(**{"paths": tmp_path / "site", **settings, **changes})
    )


def command(tmp_path, settings):
    return ["search", str(tmp_path / "site"), *(f"--{k}={v}" for k, v in settings.items())]


@pytest.mark.parametrize(("seconds", "rate_hz"), [(2, 1000), (1.2, 44100), (2.05, 8000)])
def test_each_like_sound_is_one_of_the_best_hits(find, tmp_path, seconds, rate_hz):
    query = write(tmp_path / "q.flac", audio(seconds, [seconds / 2], [], rate_hz, 1), rate_hz)
    found_s = centres_s(find(query=query))
    assert sorted(found_s[:3]) == pytest.approx(SWEEPS_S, abs=0.6)
    assert np.diff(sorted(found_s)).min() > 1.5


def test_several_queries_each_find_their_kind(find, tmp_path):
    write(tmp_path / "queries/tone.wav", audio(2, [], [1], seed=2))
    found_s = centres_s(find(query=tmp_path / "queries", top=5))
    assert sorted(found_s) == pytest.approx(sorted(SWEEPS_S + TONES_S), abs=0.6)


def test_a_model_that_runs_window_by_window(find, tmp_path):
    voter = untrained_model(tmp_path / "voter/model.keras", "lenet", knn=True)
    own = write(tmp_path / "own.wav", soundfile.read(tmp_path / "site/a.wav", 2000, 19_000)[0])
    result = find(model=voter, query=own, top=1)
    assert centres_s(result) == pytest.approx([20], abs=0.6)
    assert result.metrics["best_score"] == pytest.approx(1, abs=1e-5)


def test_a_sound_across_a_join_is_one_hit_on_its_channel(find, tmp_path):
    stereo = np.stack([audio(20, seed=3), audio(20, [10.3])], axis=1)
    write(tmp_path / "timed/20240501_000000.wav", stereo[:10_000])
    write(tmp_path / "timed/20240501_000010.wav", stereo[10_000:])
    hits = pd.read_csv(find(paths=tmp_path / "timed").output_dir / "detections.csv")
    assert hits.loc[0, ["filename", "channel"]].tolist() == ["20240501_000010.wav", 2]
    assert hits["score"][0] - hits["score"][1] > 3 * hits["score"][1:].std()


def test_review_reads_the_folder(find, tmp_path):
    results = read_results(find(top=4, label="=moan").output_dir)
    assert results.config["command"] == "search"
    assert results.detections["label"].tolist() == ["=moan"] * 4
    assert results.recordings["a.wav"].path == tmp_path / "site/a.wav"


def test_repeating_reads_only_new_files_and_keeps_verdicts(settings, tmp_path, capsys):
    arguments, table = command(tmp_path, settings), tmp_path / "out/detections.csv"
    assert search.main(arguments) == 0
    written_ns = table.stat().st_mtime_ns
    assert search.main(arguments) == 0
    other = write(tmp_path / "other.wav", audio(2, [], [1]))
    assert search.main(command(tmp_path, {**settings, "query": other})) == 2
    assert table.stat().st_mtime_ns == written_ns

    write(tmp_path / "site/b.wav", audio(10, [5]))
    assert search.main(arguments) == 0
    assert "Scanning 1 file; 1 done earlier" in capsys.readouterr().err
    resumed = table.read_text()
    (tmp_path / "out/review.sqlite").write_text("verdicts")
    assert search.main([*arguments, "--overwrite"]) == 0
    assert table.read_text() == resumed and "b.wav" in resumed
    assert (tmp_path / "out/review.sqlite").read_text() == "verdicts"


def test_the_results_of_another_command_are_never_overwritten(settings, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("report.html", "metrics.json"):
        (tmp_path / "out" / name).write_text("of a run")
    assert search.main([*command(tmp_path, settings), "--overwrite"]) == 2
    assert (tmp_path / "out/metrics.json").read_text() == "of a run"


def test_bad_and_silent_recordings_are_named_and_give_no_hits(settings, tmp_path):
    (tmp_path / "site/bad.wav").write_text("not audio")
    write(tmp_path / "site/silent.wav", np.zeros(20_000))
    assert search.main(command(tmp_path, settings)) == 3
    assert set(pd.read_csv(tmp_path / "out/detections.csv")["filename"]) == {"a.wav"}
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["statuses"] == {"ok": 1, "unreadable": 1, "silent": 1}
    simulated, faulty, silent = metrics["warnings"]
    assert "silent" in silent and "bad.wav" in faulty and "simulated" in simulated


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (audio(0.1), "must last"),
        (audio(61), "must last"),
        (np.zeros(2000), "digital silence"),
        (None, "does not exist"),
    ],
)
def test_a_bad_query_gets_one_line(settings, tmp_path, capsys, samples, message):
    if samples is not None:
        write(tmp_path / "q.wav", samples)
    assert search.main(command(tmp_path, {**settings, "query": tmp_path / "q.wav"})) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "q.wav" in line and message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("threshold", "channel", "centre_s"), [(0.2, 1, 7.5), (1.0, 2, 3.0)])
def test_a_long_query_is_cut_at_its_call_or_else_at_its_oddest_sound(threshold, channel, centre_s):
    def windows(signal):
        return np.lib.stride_tricks.sliding_window_view(signal, 2000)[::100]

    def probabilities(signal):
        peaks = windows(signal).max(axis=1)
        is_call = np.float32((peaks > threshold) | (peaks == 0))
        return np.stack([1 - is_call, is_call], axis=1)

    def embeddings(signal):
        return np.float32(np.abs(np.fft.rfft(windows(signal))[:, 620:621]))  # 310 Hz.

    model = SimpleNamespace(
        window_samples=2000, step_samples=100, probabilities=probabilities, embeddings=embeddings
    )
    channels = [np.zeros(10_000), audio(10, [7.5]), audio(10, [], [3.0]) / 2]
    samples = np.stack(channels, axis=1).astype(np.float32)
    window = query_window(
        Query("long.wav", samples),
        model,
        Grid(2000, model.step_samples, 1000),
        origin=np.zeros(1, np.float32),
    )
    first = samples[:, channel].tobytes().index(window.tobytes()) // 4
    assert first / 1000 + 1 == pytest.approx(centre_s, abs=0.15)
