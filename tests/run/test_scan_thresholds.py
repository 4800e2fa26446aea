import numpy as np
import pytest

import narw_tf
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.splits import Splits
from narw_tf.run.thresholds import false_alarms, raised_threshold, set_scan_thresholds
from tests.detect.tones import audio, rows, write

PEAKS = np.linspace(0.01, 0.9, 90)


def test_a_threshold_rises_to_ten_false_alarms_an_hour_unless_that_loses_the_calls():
    assert np.sum(raised_threshold(0.5, PEAKS, 2, np.full(9, 0.99)) <= PEAKS) == 20
    assert raised_threshold(0.5, PEAKS, 2, np.full(9, 0.6)) == 0.6
    assert raised_threshold(0.5, PEAKS, 2, np.full(9, 0.1)) == 0.5
    assert raised_threshold(0.5, PEAKS, 100, np.full(9, 0.99)) == 0.5


def test_the_interval_holds_the_rate_of_other_background():
    rng, inside = np.random.default_rng(0), []
    for hours in [0.05, 0.3, 3] * 100:  # 1,000 peaks an hour, with uniform scores.
        peaks = rng.uniform(size=rng.poisson(1000 * hours))
        stated = false_alarms(raised_threshold(0.5, peaks, hours, np.ones(3)), peaks, hours, True)
        inside.append(stated.low <= 1000 * (1 - stated.threshold) <= stated.high)
    assert np.mean(inside) > 0.97 and stated.high < 10 * stated.low


def test_it_says_when_there_is_too_little_audio_and_clips_give_no_lower_bound():
    assert "too little audio" in str(false_alarms(0.95, PEAKS, 0.1, True))
    assert "too little audio" not in str(false_alarms(0.95, PEAKS, 5, True))
    assert "expect up to" in str(false_alarms(0.5, PEAKS, 1, False))


@pytest.mark.slow
def test_the_stated_false_alarms_are_those_that_a_scan_finds(tmp_path):
    model = narw_tf.load_model("bundled")
    model.detection_threshold = 0.1  # Plain noise passes this now and then.
    path = write(tmp_path / "a.wav", np.r_[audio(90, rate_hz=1000), np.zeros(10_000)], 1000)
    waveforms = audio(8, rate_hz=1000).astype(np.float32).reshape(4, -1)
    clips = Clips(waveforms, np.arange(4) % 2, np.array(list("abcd")), ("noise", "upcall"), 1000)
    (stated,) = set_scan_thresholds(model, Splits(*[clips] * 3, [(path, 1, 0, 100)])).false_alarms
    model.save(tmp_path / "model.keras")
    config = narw_tf.DetectConfig(paths=path, model=tmp_path, output_dir=tmp_path / "scan")
    narw_tf.scan_recordings(config)
    found = list(rows(tmp_path / "scan/detections.csv"))
    assert stated.hours == pytest.approx(90 / 3600, rel=0.01) and len(found) > 1
    assert stated.per_hour * stated.hours - 1 == pytest.approx(len(found), abs=0.5)
    assert str(stated) in (tmp_path / "scan/report.html").read_text()
