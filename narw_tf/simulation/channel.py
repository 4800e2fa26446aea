"""What the sea and a recorder do to a sound: echoes, and an uneven frequency response."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.simulation.calls import echo_response

Waveform = NDArray[np.floating]
Spectrum = NDArray[np.complexfloating]

SHORTEST_COLOURED_SAMPLES = 1500  # In a shorter clip, a call would pass for the background.

_ECHO_S, _ECHO_DECAY_S, _MOST_ECHO = 0.5, (0.02, 0.15), 3.0
_FRAME_SAMPLES, _TONE_BINS = 128, 5
_LOWEST_POWER_SHARE = 1e-3  # Of the median band. Below it a band is empty, and is not lifted.


def echo_gains(rng: np.random.Generator, samples: int, rate_hz: int) -> Spectrum:
    """The spectrum of random reverberation. It wraps round, so the background has no onset."""
    echo_samples = min(round(_ECHO_S * rate_hz), samples)
    response = echo_response(rng, echo_samples, rate_hz, _ECHO_DECAY_S, _MOST_ECHO)
    return np.asarray(fft.rfft(response.astype(np.float32), samples))


def colour_gains(colour: Waveform, wanted: Waveform, bins: int) -> Waveform:
    """The gain of each bin of a spectrum that turns one `background_colour` into another."""
    places = np.arange(bins) * ((len(colour) - 1) / (bins - 1))
    log_gains = np.interp(places, np.arange(len(colour)), (wanted - colour) / 2)
    return np.asarray(np.exp(log_gains, dtype="float32"))


def background_colour(waveform: Waveform) -> Waveform | None:
    """The smooth log spectrum: medians over time and bands leave out calls and steady tones.

    None if so much is digital silence that this would be measured instead.
    """
    frames = np.lib.stride_tricks.sliding_window_view(waveform, _FRAME_SAMPLES)
    if (np.ptp(frames[:: _FRAME_SAMPLES // 2], axis=1) == 0).mean() >= 0.25:
        return None
    waveform = waveform - waveform.mean()
    power = power_spectrogram(waveform, np.hanning(_FRAME_SAMPLES), _FRAME_SAMPLES // 2)
    levels = np.log(np.median(power, axis=0) + POWER_FLOOR)
    levels = ndimage.median_filter(levels, _TONE_BINS, mode="nearest")
    levels = ndimage.gaussian_filter1d(levels, 1, mode="nearest")
    return np.asarray(np.maximum(levels - np.median(levels), np.log(_LOWEST_POWER_SHARE)))
