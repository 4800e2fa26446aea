import numpy as np
import pytest
from scipy import signal

from narw_tf.models.front_ends import MedianContrast


@pytest.mark.parametrize("frames", [1, 2, 27, 28])
def test_median_contrast_is_each_bands_level_above_its_median(frames):
    waveform = np.random.default_rng(0).normal(size=256 + 64 * (frames - 1)).astype(np.float32)
    pieces = np.lib.stride_tricks.sliding_window_view(waveform, 256)[::64]
    levels = np.log10(np.abs(np.fft.rfft(pieces * signal.get_window("hann", 256))[:, 6:102]) ** 2)
    expected = np.maximum(levels - np.median(levels, axis=0), -0.2)
    actual = MedianContrast(256, 64, 6, 96, floor_db=2)(waveform[None])
    np.testing.assert_allclose(np.squeeze(actual, (0, 3)), expected, atol=1e-4)


def test_a_window_that_is_mostly_digital_silence_stays_within_60_db():
    waveform = np.pad(np.random.default_rng(0).normal(size=500), (1500, 0))
    assert np.max(MedianContrast(256, 64, 6, 96, floor_db=2)(waveform[None])) == 6
