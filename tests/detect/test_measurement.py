import numpy as np
import pytest

from narw_tf.audio.measurement import measure_call


def sweep_in_noise(rate_hz, window_s, low_hz, high_hz, level_db, seed):
    """A simulated sweep of half a window, with a harmonic, in the middle of three windows."""
    signal = np.random.default_rng(seed).normal(size=round(3 * window_s * rate_hz))
    progress = np.linspace(0, 1, round(window_s * rate_hz / 2))
    phase = 2 * np.pi * np.cumsum(low_hz + (high_hz - low_hz) * progress**2) / rate_hz
    call = (np.sin(phase) + 0.3 * np.sin(2 * phase)) * np.sin(np.pi * progress).clip(0) ** 0.3
    in_band = (2 * (high_hz - low_hz) / rate_hz) ** 0.5
    gain = in_band * 10 ** (level_db / 20) / call.std()
    signal[round(1.25 * window_s * rate_hz) :][: len(call)] += gain * call
    return signal.astype(np.float32)


@pytest.mark.parametrize("level_db", [8, 20, 40])
@pytest.mark.parametrize(
    ("rate_hz", "window_s", "low_hz", "high_hz"),
    [(1000, 2, 90, 200), (100, 20, 9, 20), (48_000, 1, 6000, 10_000)],
)
def test_the_box_is_the_fundamentals_in_any_band(rate_hz, window_s, low_hz, high_hz, level_db):
    boxes = [
        measure_call(
            sweep_in_noise(rate_hz, window_s, low_hz, high_hz, level_db, seed),
            rate_hz,
            (0.03 * rate_hz, 0.44 * rate_hz),
        )
        for seed in range(5)
    ]
    start_s, end_s, low, high, peak, snr_db = np.median(boxes, axis=0)
    assert (start_s, end_s) == pytest.approx((1.25 * window_s, 1.75 * window_s), abs=window_s / 25)
    assert (low, high) == pytest.approx((low_hz, high_hz), abs=rate_hz / 100)
    assert low < peak < high and snr_db == pytest.approx(level_db, abs=1.5)


@pytest.mark.parametrize("at_s", [2.1, 3.0, 3.7])
def test_a_louder_thump_in_the_window_does_not_take_the_box(at_s):
    signal = sweep_in_noise(1000, 2, 90, 200, 10, seed=0)
    signal[round(at_s * 1000) :][:200] += 30 * np.hanning(200) * np.sin(0.25 * np.arange(200))
    box = measure_call(signal, 1000, (26, 438))
    assert (box.low_hz, box.high_hz) == pytest.approx((90, 200), abs=12)


def test_silence_has_no_box():
    assert measure_call(np.zeros(6000, np.float32), 1000, (26, 438)) is None
