"""Several models in one scan, other bands, and context around a window."""

import json

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from narw_tf import DetectConfig, InputError, scan_recordings
from narw_tf.models.metadata import read_metadata
from narw_tf.scan import scorer, streaming
from narw_tf.scan.scores import Grid, Scorer
from narw_tf.scan.streaming import scan_files
from tests.detect.tones import audio, rows, write, write_facts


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
        if model.sample_rate_hz != 200:
            return Scorer(Grid(2000, 128, 1000, min_rate_hz=1000), others(model).score)
        return Scorer(Grid(100, 5, 200, 0, model.gap_s, 200), lambda s: score(s)[:, None])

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


def test_a_folder_goes_on_with_the_bundled_model_that_it_began_with(data, saved, monkeypatch):
    monkeypatch.chdir(write(data / "a.wav", audio(5)).parent)
    for model in "bundled-1", "bundled":
        folder = scan_recordings(DetectConfig(paths=data, model=model)).output_dir
    config = json.loads((folder / "config.json").read_text())
    assert config["model_sha256"] == read_metadata("bundled-1").sha256 and saved == ["a.wav"]


@pytest.mark.parametrize("block_windows", [1, 20, 1024])
@pytest.mark.parametrize("samples", [100, 130, 999, 5000])
def test_context_makes_blocks_invisible(data, monkeypatch, block_windows, samples):
    monkeypatch.setattr(streaming, "BLOCK_WINDOWS", block_windows)
    grid = Grid(100, 10, 1000, context_windows=4)

    def score(signal):
        wide_mean = uniform_filter1d(signal.astype(float), 180, mode="nearest")
        return wide_mean[50::10][: grid.windows(len(signal)), None]

    signal = audio(samples / 1000, rate_hz=1000).astype(np.float32)
    path = write(data / "a.wav", signal, 1000, subtype="FLOAT")
    ((_, (scanned,)),) = scan_files({path: [Scorer(grid, score)]})
    np.testing.assert_allclose(scanned.scores[0], score(signal), atol=1e-9)
    np.testing.assert_array_equal(scanned.edges[..., 0], [signal[:140], signal[-140:]])
