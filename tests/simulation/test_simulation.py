import numpy as np
import pytest
from scipy import signal

from narw_tf.simulation import calls as simulation


@pytest.mark.parametrize("seed", range(5))
def test_an_upcall_rises_within_the_band_of_upcalls(seed):
    rng = np.random.default_rng(seed)
    noise = simulation.ocean_noise(rng, 3000)
    call = simulation.with_sweep(rng, noise, simulation.UPCALL, snr_db=0) - noise
    frequency_hz, _, power = signal.spectrogram(call, 1000, nperseg=128, noverlap=112)
    is_loud = power.sum(axis=0) > 0.1 * power.sum(axis=0).max()
    ridge_hz = frequency_hz[power.argmax(axis=0)][is_loud]
    assert 50 <= ridge_hz[0] < ridge_hz[-1] - 20 < 280
