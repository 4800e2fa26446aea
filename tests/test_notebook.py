"""`open_scan`, `model.detect`, and flags as keywords."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf import InputError

pytestmark = pytest.mark.slow

NAME = "buoy_20240501T060000Z.wav"


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """Simulated upsweeps on two channels, more than one block long, with a dropout."""
    root, time_s = tmp_path_factory.mktemp("notebook"), np.arange(420 * 2000) / 2000
    sweeps = np.sin(2 * np.pi * (90 + 45 * (time_s % 49)) * (time_s % 49)) * (time_s % 49 < 1)
    samples = np.random.default_rng(0).normal(0, 0.01, (len(time_s), 2))
    samples += 0.01 * np.stack([sweeps, np.roll(sweeps, 9000)], axis=1)
    samples[90_000:110_000, 0] = 0
    soundfile.write(root / NAME, samples, 2000)
    narw_tf.scan_recordings(paths=root, output_dir=root / "out", threshold=0.3)
    return root


@pytest.fixture(scope="module")
def model():
    return narw_tf.load_model("bundled")


def test_a_scans_frames_are_its_tables(scanned):
    folder = scanned / "out"
    calls = pd.read_csv(folder / "detections.csv")[:3].assign(verdict="confirmed")
    calls.to_csv(folder / "reviewed.csv", index=False)
    narw_tf.serve_review(directory=folder, serve=False)
    scan = narw_tf.open_scan(folder)
    for name in "detections", "effort", "conditions", "verdicts", "presence":
        table = pd.read_csv(folder / f"{name.replace('verdicts', 'reviewed')}.csv")
        frame = getattr(scan, name)
        assert list(frame) == list(table) and len(frame) == len(table) > 0
        numbers = table.select_dtypes("number").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(frame[list(numbers)], numbers, check_dtype=False)
    assert scan.presence["result"].tolist() == ["DETECTED"]
    with pytest.raises(InputError, match=r"holds no scores\.sqlite"):
        narw_tf.open_scan(scanned)


def test_an_array_has_the_detections_of_its_file(scanned, model):
    found = model.detect(*soundfile.read(scanned / NAME), threshold=0.3)
    expected = narw_tf.open_scan(scanned / "out").detections[list(found)]
    assert len(found) > 12 and set(found["channel"]) == {1, 2}
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=2e-6)


@pytest.mark.parametrize(
    ("waveform", "rate_hz", "threshold", "cause"),
    [
        (np.zeros((2, 9000)), 2000, None, r"\(samples, channels\)"),
        (np.zeros(100), 2000, None, "window of 2 s"),
        (np.zeros(9000), 600, None, "listens up to 437.5 Hz"),
        (np.full(9000, np.nan), 2000, None, "NaN"),
        (np.zeros(9000), 2000, {"fin": 0.5}, "upcall"),
    ],
)
def test_an_array_that_cannot_be_scanned_is_refused(model, waveform, rate_hz, threshold, cause):
    with pytest.raises(InputError, match=cause):
        model.detect(waveform, rate_hz, threshold=threshold)


def test_keywords_change_a_config_and_a_path_in_its_place_is_named(scanned):
    config = narw_tf.DetectConfig(paths=scanned / NAME, threshold=0.3)
    assert narw_tf.DetectConfig.given(config, {"timezone": "UTC"}).threshold == 0.3
    with pytest.raises(InputError, match="as keywords"):
        narw_tf.scan_recordings(str(scanned))
