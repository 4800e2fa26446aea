"""The shipped weights find upcalls at their own threshold, and little else."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf.simulation import calls, interference

pytestmark = pytest.mark.slow

SOUNDS, EVERY_S = 100, 8
TIME_S = np.arange(EVERY_S * calls.RATE_HZ) / calls.RATE_HZ


def scan(folder, paths, **settings):
    config = narw_tf.DetectConfig(paths=paths, output_dir=folder / "scan", **settings)
    narw_tf.scan_recordings(config)
    return pd.read_csv(folder / "scan/detections.csv")


def share_detected(folder, make_sound, steady=0):
    """Of simulated sounds, each of which lies in the middle of 8 s of white noise."""
    rng = np.random.default_rng(0)
    stretches = rng.standard_normal((SOUNDS, len(TIME_S))) + steady
    for stretch in stretches:
        sound = make_sound(rng)
        stretch[(len(stretch) - len(sound)) // 2 :][: len(sound)] += sound
    soundfile.write(folder / "sea.wav", stretches.ravel() / 100, calls.RATE_HZ, "FLOAT")
    found = scan(folder, folder / "sea.wav")
    number, place_s = np.divmod(found[["start", "end"]].to_numpy(float).mean(axis=1), EVERY_S)
    # Not at a long sound's ends, where a sweep that is cut off can be an upcall in all but name.
    return len(set(number[abs(place_s - EVERY_S / 2) <= 1.5])) / SOUNDS


def upcall(rng):
    return calls.sweep(rng, calls.FIELD_UPCALL, calls.DISTANT)  # 4 dB over the noise in its band.


@pytest.mark.parametrize("tone_amplitude", [0, 9], ids=["alone", "under a tone at +20 dB"])
def test_simulated_upcalls_are_found(tmp_path, tone_amplitude):
    tone = tone_amplitude * np.sin(2 * np.pi * 120 * TIME_S)
    assert share_detected(tmp_path, upcall, tone) >= 0.85


@pytest.mark.parametrize(
    "sound",
    [
        pytest.param(lambda rng: np.zeros(1), id="noise"),
        pytest.param(lambda rng: upcall(rng)[::-1], id="upcalls played backwards"),
        pytest.param(lambda rng: 3 * interference.upcall_look_alike(rng, 6000), id="look-alikes"),
    ],
)
def test_other_simulated_sounds_are_not(tmp_path, sound):
    assert share_detected(tmp_path, sound) <= 0.03


def test_real_calls_from_other_sites_are_found(tmp_path, shared_data):
    sites = [shared_data / "recordings" / site for site in ("stellwagen", "st_lawrence")]
    scan(tmp_path, sites, threshold=0)
    config = narw_tf.EvaluateEventsConfig(
        detections=tmp_path / "scan",
        annotations=shared_data / "recordings/annotations.csv",
        data=sites,
        output_dir=tmp_path / "scores",
    )
    assert narw_tf.evaluate_events(config).metrics["average_precision"] >= 0.92
