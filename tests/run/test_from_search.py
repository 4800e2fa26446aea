"""Training from the model that a search has written."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf

CALLS_S = np.arange(5, 200, 10)


def write_calls(path, seed):
    """Simulated downsweeps of one second, in noise."""
    time_s = np.arange(200_000) / 1000
    samples = np.random.default_rng(seed).normal(0, 0.03, len(time_s))
    for start_s in CALLS_S:
        t = np.clip(time_s - start_s, 0, 1)
        samples += 0.1 * np.sin(np.pi * t) * np.sin(2 * np.pi * (200 - 40 * t) * t)
    soundfile.write(path, samples, 1000)


def test_a_run_starts_from_a_search_and_finds_its_sound_in_other_audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_calls("a.wav", seed=0)
    write_calls("b.wav", seed=1)
    boxes = {"filename": "a.wav", "start": CALLS_S, "end": CALLS_S + 1, "label": "moan"}
    calls = pd.DataFrame(boxes).assign(low_hz=120, high_hz=200)
    calls.to_csv("calls.csv", index=False)
    calls[:1].to_csv("one.csv", index=False)
    searched = {"examples": "one.csv", "species": "moan:HUWH:", "output_dir": "search"}
    narw_tf.search_recordings(paths="a.wav", **searched)

    flags = {"data": "a.wav", "annotations": "calls.csv", "init": "search", "output_dir": "run"}
    with pytest.raises(narw_tf.InputError, match="keeps its band"):
        narw_tf.train(clip_seconds=3, **flags)
    assert narw_tf.train(steps=30, batch_size=16, **flags).metrics["roc_auc"] == 1
    assert narw_tf.load_model("run").species == [["moan", "HUWH", ""]]
    narw_tf.scan_recordings(paths="b.wav", model="run", output_dir="scan")
    found = pd.read_csv("scan/detections.csv")
    assert sorted((found["start"] + found["end"]) / 2) == pytest.approx(CALLS_S + 0.5, abs=0.5)
