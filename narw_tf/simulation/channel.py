"""What the sea and a recorder do to a sound: echoes, and an uneven frequency response."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.simulation.calls import echo_response

Waveform = NDArray[np.floating]

SHORTEST_COLOURED_SAMPLES = 1500  # In a shorter clip, a call would pass for the background.

_ECHO_S, _ECHO_DECAY_S, _MOST_ECHO = 0.5, (0.02, 0.15), 3.0
_FRAME_SAMPLES, _TONE_BINS = 128, 5
_LOWEST_POWER_SHARE = 1e-3  # Of the median band. Below it a band is empty, and is not lifted.


def echoed(rng: np.random.Generator, waveform: Waveform, rate_hz: int) -> Waveform:
    """Add random reverberation. The tail wraps round, so that the background has no onset."""
    samples = len(waveform)
    echo_samples = min(round(_ECHO_S * rate_hz), samples)
    response = echo_response(rng, echo_samples, rate_hz, _ECHO_DECAY_S, _MOST_ECHO)
    return np.asarray(fft.irfft(fft.rfft(waveform) * fft.rfft(response, samples), samples))


def has_background(waveform: Waveform) -> bool:
    """False if so much is digital silence that `coloured_like` would measure that instead."""
    frames = np.lib.stride_tricks.sliding_window_view(waveform, _FRAME_SAMPLES)
    return bool((np.ptp(frames[:: _FRAME_SAMPLES // 2], axis=1) == 0).mean() < 0.25)


def coloured_like(waveform: Waveform, other: Waveform) -> Waveform:
    """Filter `waveform` so that its background has the smooth spectrum of `other`'s."""
    spectrum = fft.rfft(waveform)
    log_gains = (_background_log_power(other) - _background_log_power(waveform)) / 2
    places = np.linspace(0, len(log_gains) - 1, len(spectrum))
    gains = np.exp(np.interp(places, np.arange(len(log_gains)), log_gains))
    return np.asarray(fft.irfft(spectrum * gains, len(waveform)))


def _background_log_power(waveform: Waveform) -> Waveform:
    """The smooth log spectrum: medians over time and bands leave out calls and steady tones."""
    power = power_spectrogram(waveform, np.hanning(_FRAME_SAMPLES), _FRAME_SAMPLES // 2)
    levels = np.log(np.median(power, axis=0) + POWER_FLOOR)
    levels = ndimage.median_filter(levels, _TONE_BINS, mode="nearest")
    levels = ndimage.gaussian_filter1d(levels, 1, mode="nearest")
    return np.asarray(np.maximum(levels - np.median(levels), np.log(_LOWEST_POWER_SHARE)))
