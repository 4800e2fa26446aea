import numpy as np
import pytest
from scipy import signal

from narw_tf.models.front_ends import DualContrast, MedianContrast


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


@pytest.mark.parametrize("pooled", [1, 3])
def test_dual_contrast_is_the_level_above_the_neighbours_and_above_the_median(pooled):
    waveform = np.random.default_rng(0).normal(size=192 + 64 * 30).astype(np.float32)
    pieces = np.lib.stride_tricks.sliding_window_view(waveform, 192)[::64]
    power = np.abs(np.fft.rfft(pieces * signal.get_window("hann", 192))[:, 5:85]) ** 2
    levels = np.log10(power[: 31 // pooled * pooled].reshape(-1, pooled, 80).mean(axis=1))
    weights = [np.exp(-0.5 * ((np.arange(80) - band) / 12) ** 2) for band in range(80)]
    around = np.transpose([np.average(levels, 1, each) for each in weights])
    expected = np.stack([levels - around, levels - np.median(levels[::2], axis=0)], axis=-1)
    layer = DualContrast(192, 64, 5, 80, floor_db=2, spread_bands=12, pooled_frames=pooled)
    np.testing.assert_allclose(layer(waveform[None])[0], np.maximum(expected, -0.2), atol=1e-3)
    assert layer.compute_output_shape((1, len(waveform))) == (1, *expected.shape)
