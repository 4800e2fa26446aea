"""Measuring a detected call: its limits in time and frequency, its peak, and its level."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR, Floats, periodic_hann

CONTEXT_WINDOWS = 3  # A call is measured in its window and one on either side.
# The columns that a `CallBox` has in the tables.
BOX_DECIMALS = {
    "call_start": 3,
    "call_end": 3,
    "low_hz": 1,
    "high_hz": 1,
    "peak_hz": 1,
    "snr_db": 1,
}

_FRAMES_PER_WINDOW, _HOPS_PER_FRAME, _BINS_PER_RESOLUTION = 16, 4, 2
_AUDIBLE_OVER_NOISE = 5.0  # In power: 7 dB.
_AUDIBLE_UNDER_PEAK = 10**-1.5  # What is 15 dB under a call's peak is mostly its echo.
_EDGE_OF_BAND = 0.25  # 6 dB under the contour, where a Hann window has spread a tone by one bin.
_CONTOUR_STEP_BINS, _MAX_FADED_FRAMES = 4, 3
_SOUNDS_TRIED, _SOUND_BINS = 3, 8  # Within so many bins of a contour, it is the same sound.


class CallBox(NamedTuple):
    """`snr_db` compares the call's power with the background's, both within the box."""

    start_s: float
    end_s: float
    low_hz: float
    high_hz: float
    peak_hz: float
    snr_db: float

    def placed(self, start_s: float, duration_s: float) -> "CallBox | None":
        """Move the box by `start_s`, and cut it to its file. Return None if nothing is left."""
        first_s, last_s = max(self.start_s + start_s, 0), min(self.end_s + start_s, duration_s)
        return self._replace(start_s=first_s, end_s=last_s) if last_s - first_s > 0.001 else None


def measure_call(signal: Floats, rate_hz: int, band_hz: Sequence[float]) -> CallBox | None:
    """Follow the contour of the sound that stands out most in the middle third of a signal.

    The rest of the signal gives the background. Harmonics are left out of the box.

    Returns:
        Times from the signal's start, or None if nothing stands out.
    """
    # A power of two is transformed fastest. A long frame at a high rate would smear a whistle.
    frame = 2 ** min(max(round(math.log2(len(signal) / 3 / _FRAMES_PER_WINDOW)), 4), 9)
    hop, bin_hz = frame // _HOPS_PER_FRAME, rate_hz / frame / _BINS_PER_RESOLUTION
    first_bin = max(round(band_hz[0] / bin_hz), 2 * _BINS_PER_RESOLUTION)
    power = _power(signal, frame, hop, slice(first_bin, round(band_hz[1] / bin_hz) + 1))
    heard = np.delete(power, np.s_[len(power) // 3 : -len(power) // 3], 0)[:: _HOPS_PER_FRAME // 2]
    heard = heard[heard.any(axis=1)]  # Beyond a file's ends the signal is 0.
    if len(heard) < _FRAMES_PER_WINDOW and not (heard := power[power.any(axis=1)]).size:
        return None
    noise = np.sort(heard, axis=0)[len(heard) // 2] / math.log(2) + POWER_FLOOR
    contrast = power / noise
    if not (contours := list(_contours(contrast, power, first_bin))):
        return None
    # A knock may be louder than the call, but the call lasts, and the scan has centred it.
    centrality = 1 - abs(np.linspace(-3, 3, len(contrast))).clip(0, 1) ** 2
    contour = max(contours, key=lambda at: centrality[at[0]] @ np.log(contrast[tuple(at)]))
    frames, bins = contour
    edges = [_band_around(contrast[at], peak) for at, peak in contour.T.tolist()]
    # An abrupt start or end spreads over many bins, so there only the contour counts.
    inner = edges[_HOPS_PER_FRAME // 2 : -_HOPS_PER_FRAME // 2] or edges
    low = max(min(bins.min() - 1, *(edge[0] for edge in inner)), 0)
    high = max(bins.max() + 1, *(edge[1] for edge in inner))
    box = power[frames[0] : frames[-1] + 1, low : high + 1]
    peak = low + int(np.argmax(np.sum(box - noise[low : high + 1], axis=0)))
    excess = box.mean() / noise[low : high + 1].mean() - 1
    low, high = min(low + 1, peak - 1), max(high - 1, peak + 1)
    times_s = (np.array([frames[0] - 0.5, frames[-1] + 0.5]) * hop + frame / 2) / rate_hz
    hz = (first_bin + np.array([low, high, peak])) * bin_hz
    return CallBox._make([*times_s.tolist(), *hz.tolist(), 10 * math.log10(max(excess, 0.01))])


def _power(signal: Floats, frame: int, hop: int, bins: slice) -> Floats:
    """NumPy is three times as fast on frames that are padded already, and with a `norm`."""
    frames = np.lib.stride_tricks.sliding_window_view(signal, frame)[::hop]
    padded = np.zeros((len(frames), frame * _BINS_PER_RESOLUTION), np.float32)
    padded[:, :frame] = frames * (periodic_hann(frame) * math.sqrt(2 * frame)).astype(np.float32)
    return np.asarray(np.abs(np.fft.rfft(padded, norm="ortho")[:, bins]) ** 2)


def _contours(contrast: Floats, power: Floats, first_bin: int) -> Iterator[np.ndarray]:
    """Yield the frames and the bins of each of the strongest sounds in the middle third."""
    third = len(contrast) // 3
    # One loud cell is as likely to be noise; a call lasts.
    lasting = np.minimum(contrast[third - 1 : 2 * third - 1], contrast[third + 1 : 2 * third + 1])
    lasting = np.minimum(lasting, contrast[third : 2 * third])
    for _ in range(_SOUNDS_TRIED):
        row, strongest = divmod(int(np.argmax(lasting)), lasting.shape[1])
        if lasting[row, strongest] < _AUDIBLE_OVER_NOISE:
            return
        frame, peak, half = third + row, strongest, (first_bin + strongest) // 2 - first_bin
        if half >= 0 and contrast[frame, half] > _AUDIBLE_OVER_NOISE:
            peak = half if power[frame, half] > power[frame, peak] else peak  # It was a harmonic.
        cells = _contour(contrast, power, frame, peak)
        yield np.transpose(sorted(cells))
        for at, centre in [(frame, strongest), *cells]:
            if 0 <= at - third < third:
                lasting[at - third, max(centre - _SOUND_BINS, 0) : centre + _SOUND_BINS + 1] = 0


def _contour(contrast: Floats, power: Floats, frame: int, peak: int) -> list[tuple[int, int]]:
    """Return the frame and the strongest bin of each audible moment of the sound at a cell."""
    faintest = power.item(frame, peak) * _AUDIBLE_UNDER_PEAK

    def follow(step: int) -> Iterator[tuple[int, int]]:
        at, last, faded = frame + step, peak, 0
        while 0 <= at < len(contrast) and faded <= _MAX_FADED_FRAMES:
            reach = _CONTOUR_STEP_BINS + faded
            first = max(last - reach, 0)
            best = first + int(contrast[at, first : last + reach + 1].argmax())
            # After a fade it takes more, or the contour would wander off through the noise.
            least = _AUDIBLE_OVER_NOISE * (2 if faded else 1)
            if contrast.item(at, best) > least and power.item(at, best) > faintest:
                last, faded = best, 0
                yield at, best
            else:
                faded += 1
            at += step

    return [(frame, peak), *follow(-1), *follow(1)]


def _band_around(contrast: Floats, peak: int) -> tuple[int, int]:
    """Return the first and last of the audible bins that adjoin a frame's peak."""
    least = max(contrast.item(peak) * _EDGE_OF_BAND, _AUDIBLE_OVER_NOISE)
    low = high = peak
    while low and contrast.item(low - 1) >= least:
        low -= 1
    while high + 1 < len(contrast) and contrast.item(high + 1) >= least:
        high += 1
    return low, high
