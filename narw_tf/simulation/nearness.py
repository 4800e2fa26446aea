"""A sound as it would be heard from close by: far above the sea, and with a long tail."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from narw_tf.audio.spectrogram import POWER_FLOOR, periodic_hann
from narw_tf.simulation.calls import echo_response

Waveform = NDArray[np.floating]

# Levels over a band's median, in the mean of 3 × 3 cells. There noise alone peaks at about 7 dB.
CLEAR_PEAK_DB = 10.0
_EDGE_DB = 5.0
_OVERLAPS, _AROUND_BANDS = 4, 21
_PADDING_SHARE = 1e-4  # A frame so far below the others pads the clip, and is not its background.
_DECAY_S, _MOST_ECHO = (0.03, 1.0), 2.0
_USUAL_CLIP_S = 2  # In a shorter clip the tail is shorter too, or it would be all that is heard.


def foreground(
    waveform: Waveform, window_samples: int, band: tuple[float, float], *, with_tones: bool = False
) -> tuple[Waveform, float]:
    """The sounds of a clip without its background, and their peak over it in decibels.

    These are the patches of its spectrogram that reach `CLEAR_PEAK_DB`, or else its highest patch.

    Args:
        band: Where to look, in cycles per sample.
        with_tones: Whether a sound may last for most of the clip, if the bands around are quieter.
    """
    hop = max(window_samples // _OVERLAPS, 1)
    window = periodic_hann(_OVERLAPS * hop)
    frames = np.lib.stride_tricks.sliding_window_view(waveform, len(window))[::hop]
    spectra = fft.rfft(frames * window)
    power = np.abs(spectra) ** 2
    loudness = np.median(power, axis=1)
    is_heard = loudness >= _PADDING_SHARE * np.quantile(loudness, 0.9)
    background = np.median(power[is_heard], axis=0) + POWER_FLOOR
    if with_tones:
        background = np.minimum(background, ndimage.median_filter(background, _AROUND_BANDS))
    ratios = ndimage.uniform_filter(power / background, 3)
    frequencies = fft.rfftfreq(len(window))
    ratios[:, (frequencies < band[0]) | (frequencies > band[1])] = 0
    levels_db = 10 * np.log10(np.maximum(ratios, 1))

    peak_db = float(levels_db.max())
    patches, _ = ndimage.label(levels_db >= min(_EDGE_DB, peak_db))
    is_kept = np.isin(patches, patches[levels_db >= min(CLEAR_PEAK_DB, peak_db)])
    gains = ndimage.uniform_filter(is_kept.astype(float), 3)  # Hard edges would click.
    pieces = (fft.irfft(spectra * gains) * window).reshape(len(frames), _OVERLAPS, hop)
    sound = np.zeros((len(frames) + _OVERLAPS, hop))
    for part in range(_OVERLAPS):
        sound[part : part + len(frames)] += pieces[:, part]
    return sound.ravel()[: len(waveform)], peak_db


def with_tail(rng: np.random.Generator, sound: Waveform, rate_hz: int) -> Waveform:
    """A sound with random reverberation, of the same length. Its loudest tenth has unit power."""
    samples = len(sound)
    shortest_s, longest_s = _DECAY_S
    decay_s = shortest_s * (longest_s / shortest_s) ** math.sqrt(rng.random())
    decay_s *= min(samples / rate_hz / _USUAL_CLIP_S, 1)
    response = echo_response(rng, samples, rate_hz, (decay_s, decay_s), _MOST_ECHO)
    heard = fft.irfft(fft.rfft(sound, 2 * samples) * fft.rfft(response, 2 * samples))[:samples]
    loudest = ndimage.uniform_filter1d(heard**2, max(samples // 10, 1)).max()
    return np.asarray(heard / math.sqrt(loudest + POWER_FLOOR))
