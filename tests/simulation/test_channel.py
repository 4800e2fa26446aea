import numpy as np
from scipy import signal

from narw_tf.simulation.channel import background_colour, colour_gains

TIME_S = np.arange(2000) / 1000


def noise(seed):
    return np.random.default_rng(seed).standard_normal(2000)


def coloured_like(waveform, other):
    gains = colour_gains(background_colour(waveform), background_colour(other), 1001)
    return np.fft.irfft(np.fft.rfft(waveform) * gains)


def high_passed(waveform):
    return signal.sosfilt(signal.butter(2, 150, "highpass", fs=1000, output="sos"), waveform)


def level_db(waveform, low_hz, high_hz):
    hz, power = signal.periodogram(waveform, 1000, "hann")
    return 10 * np.log10(power[(hz >= low_hz) & (hz <= high_hz)].mean())


def tilt_db(waveform):
    return level_db(waveform, 40, 90) - level_db(waveform, 250, 450)


def test_a_clip_takes_the_slope_of_the_other_in_either_direction():
    buoy, flat = high_passed(noise(0)), noise(1)
    assert tilt_db(buoy) < -10
    assert abs(tilt_db(coloured_like(buoy, flat)) - tilt_db(flat)) < 2
    assert abs(tilt_db(coloured_like(flat, buoy)) - tilt_db(buoy)) < 2


def test_a_loud_call_is_kept_and_the_others_call_is_not_copied():
    call = 10 * signal.chirp(TIME_S, 100, 1, 200) * (TIME_S < 1)
    kept = coloured_like(noise(0) + call, noise(1))
    assert 0.8 < kept @ call / (call @ call) < 1.2
    plain = coloured_like(noise(0), noise(1) + call)
    assert abs(level_db(plain, 100, 200) - level_db(noise(0), 100, 200)) < 2
