"""Measuring a detected call: its limits in time and frequency, its peak, and its level."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR, Floats, periodic_hann, power_spectrogram

_FRAMES_PER_WINDOW, _HOPS_PER_FRAME, _BINS_PER_RESOLUTION = 16, 4, 2
_AUDIBLE_OVER_NOISE = 5.0  # In power: 7 dB.
_AUDIBLE_UNDER_PEAK = 10**-1.5  # What is 15 dB under a call's peak is mostly its echo.
_EDGE_OF_BAND = 0.25  # 6 dB under the contour, where a Hann window has spread a tone by one bin.
_CONTOUR_STEP_BINS, _MAX_FADED_FRAMES = 4, 3


class CallBox(NamedTuple):
    """`snr_db` compares the call's power with the background's, both within the box."""

    start_s: float
    end_s: float
    low_hz: float
    high_hz: float
    peak_hz: float
    snr_db: float

    def within(self, first_s: float, last_s: float) -> "CallBox | None":
        """Cut the box to a span, such as its file. Return None if nothing is left."""
        cut = self._replace(start_s=max(self.start_s, first_s), end_s=min(self.end_s, last_s))
        return cut if cut.end_s - cut.start_s > 0.001 else None


def measure_call(signal: Floats, rate_hz: int, band_hz: Sequence[float]) -> CallBox | None:
    """Follow the contour of the sound that stands out most in the middle third of a signal.

    The rest of the signal gives the background. Harmonics are left out of the box.

    Returns:
        Times from the signal's start, or None if nothing stands out.
    """
    frame = max(len(signal) // 3 // _FRAMES_PER_WINDOW // _HOPS_PER_FRAME, 4) * _HOPS_PER_FRAME
    frame = min(frame, 512)  # A long frame at a high rate would smear a fast whistle.
    hop, bin_hz = frame // _HOPS_PER_FRAME, rate_hz / frame / _BINS_PER_RESOLUTION
    first_bin = max(round(band_hz[0] / bin_hz), 2 * _BINS_PER_RESOLUTION)
    window = periodic_hann(frame).astype(np.float32)
    power = power_spectrogram(signal, window, hop, fft_samples=frame * _BINS_PER_RESOLUTION)
    power = power[:, first_bin : round(band_hz[1] / bin_hz) + 1]
    heard = np.delete(power, np.s_[len(power) // 3 : -len(power) // 3], 0)[:: _HOPS_PER_FRAME // 2]
    heard = heard[heard.any(axis=1)]  # Beyond a file's ends the signal is 0.
    if len(heard) < _FRAMES_PER_WINDOW and not (heard := power[power.any(axis=1)]).size:
        return None
    noise = np.sort(heard, axis=0)[len(heard) // 2] / np.log(2) + POWER_FLOOR
    contrast = power / noise
    if not (cells := _contour(contrast, power, first_bin)):
        return None
    frames, bins = np.transpose(sorted(cells))
    edges = [_band_around(contrast[at], peak) for at, peak in zip(frames, bins, strict=True)]
    # An abrupt start or end spreads over many bins, so there only the contour counts.
    inner = edges[_HOPS_PER_FRAME // 2 : -_HOPS_PER_FRAME // 2] or edges
    low = max(min(bins.min() - 1, *(edge[0] for edge in inner)), 0)
    high = max(bins.max() + 1, *(edge[1] for edge in inner))
    box = power[frames[0] : frames[-1] + 1, low : high + 1]
    peak = low + int(np.argmax(np.sum(box - noise[low : high + 1], axis=0)))
    excess = box.mean() / noise[low : high + 1].mean() - 1
    low, high = min(low + 1, peak - 1), max(high - 1, peak + 1)
    return CallBox(
        *((np.array([frames[0] - 0.5, frames[-1] + 0.5]) * hop + frame / 2) / rate_hz).tolist(),
        *((first_bin + np.array([low, high, peak])) * bin_hz).tolist(),
        float(10 * np.log10(max(excess, 0.01))),
    )


def _contour(contrast: Floats, power: Floats, first_bin: int) -> list[tuple[int, int]]:
    """Return the frame and the strongest bin of each audible moment of the call."""
    third = len(contrast) // 3
    # One loud cell is as likely to be noise; a call lasts.
    lasting = np.minimum(contrast[third - 1 : 2 * third - 1], contrast[third + 1 : 2 * third + 1])
    lasting = np.minimum(lasting, contrast[third : 2 * third])
    frame, peak = map(int, np.unravel_index(np.argmax(lasting), lasting.shape))
    if lasting[frame, peak] < _AUDIBLE_OVER_NOISE:
        return []
    frame += third
    half = (first_bin + peak) // 2 - first_bin
    if half >= 0 and contrast[frame, half] > _AUDIBLE_OVER_NOISE:
        peak = half if power[frame, half] > power[frame, peak] else peak  # It was a harmonic.
    faintest = power[frame, peak] * _AUDIBLE_UNDER_PEAK

    def follow(step: int) -> Iterator[tuple[int, int]]:
        at, last, faded = frame + step, peak, 0
        while 0 <= at < len(contrast) and faded <= _MAX_FADED_FRAMES:
            first = max(last - _CONTOUR_STEP_BINS - faded, 0)
            best = first + int(
                np.argmax(contrast[at, first : last + _CONTOUR_STEP_BINS + faded + 1])
            )
            # After a fade it takes more, or the contour would wander off through the noise.
            if (
                contrast[at, best] > _AUDIBLE_OVER_NOISE * (1 + bool(faded))
                and power[at, best] > faintest
            ):
                last, faded = best, 0
                yield at, best
            else:
                faded += 1
            at += step

    return [(frame, peak), *follow(-1), *follow(1)]


def _band_around(contrast: Floats, peak: int) -> tuple[int, int]:
    """Return the first and last of the audible bins that adjoin a frame's peak."""
    is_faint = contrast < max(contrast[peak] * _EDGE_OF_BAND, _AUDIBLE_OVER_NOISE)
    low = high = peak
    while low and not is_faint[low - 1]:
        low -= 1
    while high + 1 < len(contrast) and not is_faint[high + 1]:
        high += 1
    return low, high
