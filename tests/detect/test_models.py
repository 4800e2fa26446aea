"""Several models in one scan, and other bands."""

import json
from dataclasses import replace

import numpy as np
import pytest

from narw_tf import DetectConfig, InputError
from narw_tf.models.windows import Grid
from narw_tf.scan import scorer
from narw_tf.scan.scorer import Scorer
from tests.detect.tones import GRID, audio, rows, write, write_facts


def pulses(seconds, centres_s, rate_hz):
    time_s = np.arange(round(seconds * rate_hz)) / rate_hz
    is_on = sum(abs(time_s - at_s) < 0.15 for at_s in centres_s)
    return 0.2 * np.sin(2 * np.pi * 20 * time_s) * is_on


@pytest.fixture
def fin(tmp_path, tone_model, monkeypatch):
    """A stand-in for a model of short 20 Hz pulses, beside that of the tones."""
    others = scorer.make_scorer

    def score(signal):
        windows = np.lib.stride_tricks.sliding_window_view(signal, 100)[::5]
        return np.clip(np.abs(windows @ np.exp(2j * np.pi * np.arange(100) / 10)) / 3 - 0.5, 0, 1)

    def make_scorer(model):
        return Scorer(lambda s: score(s)[:, None]) if model.sample_rate_hz == 200 else others(model)

    grids = {200: Grid(100, 5, 200, 0, 0.5, 200, (0, 100)), 1000: replace(GRID, min_rate_hz=1000)}
    monkeypatch.setattr(Grid, "of", lambda model: grids[model.sample_rate_hz])
    monkeypatch.setattr(scorer, "make_scorer", make_scorer)
    more = {"sample_rate_hz": 200, "clip_samples": 100, "gap_s": 0.5}
    return write_facts(tmp_path / "fin.keras", ["noise", "fin"], **more)


def test_two_models_give_the_rows_of_two_scans_and_a_new_one_scans_alone(
    detect, data, tone_model, fin, saved
):
    whole = audio(40, [5, 20], [9], rate_hz=8000) + pulses(40, [5, 12, 13, 20], 8000)
    for name, half in zip(("000000", "000020"), np.split(whole, 2), strict=True):
        write(data / f"20240501_{name}.wav", half, 8000)
    alone = rows(detect() / "detections.csv") + rows(detect("fin", model=fin) / "detections.csv")
    saved.clear()
    both = rows(detect(model=[fin, tone_model]) / "detections.csv")
    assert len(saved) == 2 and sorted(both, key=str) == sorted(alone, key=str)
    assert sorted(row["label"] for row in both) == ["fin"] * 4 + ["gunshot"] + ["upcall"] * 2
    assert rows(detect("at_once", model=[tone_model, fin]) / "detections.csv") == both


def test_each_class_has_its_own_threshold(detect, data, tone_model, fin):
    write(data / "a.wav", 0.4 * audio(20, [5], [12]) + 0.4 * pulses(20, [8], 2000))
    for threshold in "upcall:0.1, fin:0.1", {"upcall": 0.1, "fin": 0.1}:
        folder = detect(model=[tone_model, fin], threshold=threshold)
        assert [row["label"] for row in rows(folder / "detections.csv")] == ["upcall", "fin"]
    with pytest.raises(InputError, match="'sei', which no model has"):
        detect(threshold="sei:0.5")
    with pytest.raises(InputError, match="from 0 to 1"):
        DetectConfig(paths=data, threshold="fin:high")


def test_a_file_is_scanned_by_the_models_whose_band_it_covers(detect, data, tone_model, fin):
    write(data / "a.wav", pulses(20, [8], 600) + audio(20, rate_hz=600), 600)
    (row,) = rows(detect() / "effort.csv")
    assert (row["status"], row["seconds_scanned"]) == ("rate_too_low", "0")
    folder = detect(model=[tone_model, fin])
    (row,) = rows(folder / "effort.csv")
    assert (row["status"], row["seconds_scanned"]) == ("rate_too_low", "20")
    assert json.loads(row["unscanned_labels"]) == ["gunshot", "upcall"]
    assert [row["label"] for row in rows(folder / "detections.csv")] == ["fin"]


def test_a_folder_keeps_its_models_and_thresholds_until_others_are_given(
    detect, data, tone_model, fin, saved, caplog
):
    write(data / "a.wav", 0.4 * audio(20, [5], [12]) + 0.4 * pulses(20, [8], 2000))
    before = rows(detect(model=[tone_model, fin], threshold=0.1) / "detections.csv")
    fin.unlink()
    write(data / "b.wav", pulses(20, [8], 2000) + audio(20, seed=1))
    folder = detect(model=None, paths=None)
    assert rows(folder / "detections.csv")[:-1] == before and saved.count("b.wav") == 2
    labels = [row["label"] for row in rows(detect(threshold="gunshot:0.9") / "detections.csv")]
    assert labels == ["upcall"] and "leave out fin" in caplog.text
    assert not rows(detect(threshold="own") / "detections.csv")
    assert len(list((detect(overwrite=True) / "models").iterdir())) == 1
