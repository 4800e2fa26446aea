import numpy as np
import pytest

from narw_tf.audio.notch import without_tones

HOP = 512
TIME_S = np.arange(40_000) / 1000
NOISE = np.random.default_rng(0).normal(size=len(TIME_S)).astype(np.float32)
CALL = np.sin(2 * np.pi * (90 + 50 * (TIME_S - 20)) * (TIME_S - 20)) * (abs(TIME_S - 20.5) < 0.5)


def tone(pitch_hz):
    return 10 * np.sin(2 * np.pi * np.cumsum(pitch_hz + 0 * TIME_S) / 1000)


@pytest.mark.parametrize(
    "signal", [NOISE, NOISE + 30 * CALL, NOISE + 50, 0 * NOISE, (NOISE + tone(120))[:4000]]
)
def test_noise_calls_offsets_silence_and_short_signals_stay_as_they_are(signal):
    signal = signal.astype(np.float32)
    np.testing.assert_array_equal(without_tones(signal, HOP), signal)


@pytest.mark.parametrize(
    ("tones", "left_share"),
    [
        (tone(120.3), 0.02),
        (tone(47) + tone(94) + tone(141), 0.05),
        (tone(133 + 3 * np.sin(TIME_S / 2)), 0.1),
    ],
)
@pytest.mark.parametrize("gain", [1e-5, 1e4])
def test_a_tone_goes_and_the_call_across_it_stays(tones, left_share, gain):
    heard = without_tones((gain * (NOISE + CALL + tones)).astype(np.float32), HOP) / gain
    assert np.var((heard - NOISE - CALL)[1000:-1000]) < left_share
    assert (heard - NOISE) @ CALL / (CALL @ CALL) > 0.8


@pytest.mark.parametrize("samples", [*range(9 * HOP - 1, 14 * HOP, HOP // 2), 12 * HOP, 20_001])
def test_a_sample_depends_only_on_the_seven_hops_around_it(samples):
    signal = (NOISE + tone(133 + 3 * np.sin(TIME_S))).astype(np.float32)
    whole, part = without_tones(signal, HOP), without_tones(signal[8 * HOP :][:samples], HOP)
    assert part.shape == (samples,) and part.dtype == np.float32
    inner = slice(4 * HOP, samples - 7 * HOP)
    np.testing.assert_allclose(part[inner], whole[8 * HOP :][inner], atol=1e-4)
