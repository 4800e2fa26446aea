"""How far apart the classes are in pitch and pulse rate, which limits changes of speed."""

import math
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from narw_tf.audio.spectrogram import POWER_FLOOR
from narw_tf.clips.clip_set import Clips

Waveform = NDArray[np.floating]

_LOG_STEP = 0.005  # At which the classes' pitches and pulse rates are compared.
_SMOOTHED_STEPS, _COMPARED_SAMPLES, _MOST_COMPARED_CLIPS = (1, 5, 21), 2**22, 200
_LEAST_T, _LEAST_DIFFERENCE_DB = 4, 1.5  # Of a difference between two classes that is no luck.


def class_gap(clips: Clips, band_hz: tuple[float, float], most: float) -> float:
    """The least change of speed, as a logarithm, at which one class begins to pass for another.

    That is where the frequencies or the pulse rates that set one class apart move onto those that
    set the other apart. It is infinite if no change up to `most` does so.
    """
    count = np.clip(_COMPARED_SAMPLES // clips.clip_samples, 12, _MOST_COMPARED_CLIPS)
    members = [np.flatnonzero(clips.labels == label) for label in np.unique(clips.labels)]
    levels = [
        _pitches_and_rates_db(clips.waveforms[rows[:: len(rows) // count + 1]], clips, band_hz)
        for rows in members
        if len(rows) > 2
    ]
    gap, steps = math.inf, round(most / _LOG_STEP)
    for first, second in combinations(levels, 2):
        for ours, theirs in zip(first, second, strict=True):
            difference = ours.mean(axis=0) - theirs.mean(axis=0)
            error = np.sqrt(sum(some.var(axis=0, ddof=1) / len(some) for some in (ours, theirs)))
            difference *= np.abs(difference) > np.maximum(_LEAST_T * error, _LEAST_DIFFERENCE_DB)
            more, less = np.maximum(difference, 0), np.maximum(-difference, 0)
            # 1 at the lag at which two classes would trade places entirely.
            match = np.correlate(more, less, "full") / (np.sum(difference**2) / 2 + 1e-9)
            lags = np.abs(np.arange(len(match)) - (len(more) - 1))
            if match[lags <= steps].max() > 0.5:
                gap = min(gap, lags[match > 0.2].min() * _LOG_STEP)
    return gap


def _pitches_and_rates_db(
    waveforms: Waveform, clips: Clips, band_hz: tuple[float, float]
) -> list[Waveform]:
    """The spectra of some clips and of their envelopes, on a logarithmic axis, at some smoothings.

    Each is relative to the octave around it, as the tilt of a spectrum tells of its place.
    """
    samples, bin_hz = clips.clip_samples, clips.rate_hz / clips.clip_samples
    taper = signal.windows.tukey(samples, 0.2).astype(np.float32)
    low, high = (int(np.clip(hz / bin_hz, 2, samples // 2)) for hz in band_hz)
    spectra = fft.rfft((waveforms - waveforms.mean(axis=1, keepdims=True)) * taper)
    band = spectra[:, low : high + 1]
    envelopes = np.abs(fft.ifft(band))
    pulses = fft.rfft(envelopes - envelopes.mean(axis=1, keepdims=True))
    levels = []
    for spectrum, first, last in ((spectra, low, high), (pulses, 4, pulses.shape[1] - 1)):
        edges = np.exp(np.arange(math.log(first), math.log(max(last, 1)), _LOG_STEP))
        if len(edges) < 3:
            continue
        totals = np.cumsum(np.abs(spectrum[:, first : last + 1]).astype(float) ** 2, axis=1)
        at_edges = [np.interp(edges, np.arange(first, last + 1), total) for total in totals]
        power = np.diff(at_edges) / np.diff(edges)
        for steps in _SMOOTHED_STEPS:
            smooth = ndimage.uniform_filter1d(power, steps)
            level = 10 * np.log10(np.maximum(smooth, POWER_FLOOR))
            octave = round(math.log(2) / _LOG_STEP)
            around = [ndimage.median_filter(row, octave, mode="reflect") for row in level]
            levels.append(np.maximum(level - around, 0))
    return levels
