"""Finding the box of an example that has none: a query file, a point, or a span without a band."""

from typing import NamedTuple

import numpy as np
import scipy

from narw_tf.audio.spectrogram import POWER_FLOOR, Floats, periodic_hann, power_spectrogram

Span = tuple[float, float]

_SHORTEST_WINDOW, _FEWEST_WINDOWS = 16, 6
_AUDIBLE = 3.5  # Times the background, in a mean of nine cells. Noise alone seldom reaches it.
_RANGE = 300  # Of power: what lies further below a sound's peak is its echo and its leakage.
_JOINED_SHARE, _JOINED_GAP = 0.08, 0.25  # Of the main part's weight, and of the length so far.
_LOWEST_BIN = 2


class Box(NamedTuple):
    start_s: float
    end_s: float
    low_hz: float
    high_hz: float


def find_box(
    signal: Floats, rate_hz: int, span_s: Span | None = None, band_hz: Span | None = None
) -> tuple[Box, float] | None:
    """Return the box of the most prominent sound and its prominence, or None if all is steady.

    Args:
        span_s: Where the sound must lie, in seconds. A point only draws the choice towards it.
            Default: the middle, as a point.
        band_hz: Where it must lie in frequency.
    """
    span_s = span_s or (len(signal) / rate_hz / 2,) * 2
    longest = len(signal) / _FEWEST_WINDOWS
    if span_s[1] > span_s[0]:
        longest = min(longest, (span_s[1] - span_s[0]) * rate_hz / 2)
    sizes = [_SHORTEST_WINDOW << power for power in range(14)]
    found = (
        _in_one_spectrogram(signal, rate_hz, n, span_s, band_hz) for n in sizes if n <= longest
    )
    return max(filter(None, found), key=lambda candidate: candidate[1], default=None)


def background_noise(signal: Floats, samples: int) -> Floats:
    """Return simulated noise with the smooth floor of a signal's spectrum.

    It stands in for the background of a query that was cut close to its sound, or that has none.
    """
    size = 1 << int(np.log2(max(len(signal) / 4, _SHORTEST_WINDOW)))
    size = min(size, 4096)
    power = power_spectrogram(
        np.resize(signal, max(len(signal), size)), periodic_hann(size), size // 2
    )
    quiet = np.quantile(power, 0.35, axis=0) / 0.43
    floor = scipy.ndimage.percentile_filter(quiet, 35, max(len(quiet) // 4, 3), mode="reflect")
    floor = np.maximum(floor, power.max() * 1e-6) / np.sum(periodic_hann(size) ** 2)
    white = np.fft.rfft(np.random.default_rng(0).normal(size=samples))
    gains = np.interp(np.linspace(0, 1, len(white)), np.linspace(0, 1, len(floor)), np.sqrt(floor))
    return np.fft.irfft(white * gains, samples).astype(np.float32)


def _in_one_spectrogram(
    signal: Floats, rate_hz: int, size: int, span_s: Span, band_hz: Span | None
) -> tuple[Box, float] | None:
    power = power_spectrogram(signal - signal.mean(), periodic_hann(size), size // 2)
    times_s = (np.arange(len(power)) + 1) * size / 2 / rate_hz
    hz = np.fft.rfftfreq(size, 1 / rate_hz)
    smooth = scipy.ndimage.uniform_filter(power, 3, mode="nearest")
    is_heard = power.max(axis=1) > POWER_FLOOR
    if not is_heard.any():
        return None
    background = np.quantile(smooth[is_heard], 0.4, axis=0) / 0.8
    levels = smooth / (np.maximum(background, smooth.max() * 1e-7) + POWER_FLOOR)
    levels[:, :_LOWEST_BIN] = levels[:, hz > 0.47 * rate_hz] = 0
    if band_hz:
        levels[:, (hz < band_hz[0]) | (hz > band_hz[1])] = 0
    if span_s[1] > span_s[0]:
        levels[(times_s < span_s[0]) | (times_s > span_s[1])] = 0

    # The parts are the patches that stand out. A power above 1 prefers the sharpest spectrogram.
    parts, count = scipy.ndimage.label(levels > _AUDIBLE, np.ones((3, 3)))
    if not count:
        return None
    nearness = np.exp(-8 * ((times_s - np.mean(span_s)) * rate_hz / len(signal)) ** 2)[:, None]
    prominence = np.bincount(parts.ravel(), (levels.clip(0) ** 1.25 * nearness).ravel())[1:]
    main = int(prominence.argmax())
    least = max(_AUDIBLE, levels[parts == main + 1].max() / _RANGE)
    excess = np.log(np.maximum(levels / least, 1))
    weights = np.bincount(parts.ravel(), excess.ravel())[1:].astype(float)
    chosen = _joined(main, weights, scipy.ndimage.find_objects(parts))
    excess *= np.isin(parts, np.add(chosen, 1))
    start_s, end_s = _extent(times_s, excess.sum(axis=1))
    low_hz, high_hz = _extent(hz, excess.sum(axis=0))
    return Box(start_s, end_s, low_hz, high_hz), float(prominence[chosen].sum())


def _joined(main: int, weights: Floats, extents: list[tuple[slice, slice]]) -> list[int]:
    """The main part, and the harmonics and notes that lie beside it."""
    chosen, first, last = [main], extents[main][0].start, extents[main][0].stop
    others = np.flatnonzero(weights >= _JOINED_SHARE * weights[main]).tolist()
    for part in sorted(others, key=lambda part: abs(extents[part][0].start - first)):
        frames, gap = extents[part][0], _JOINED_GAP * (last - first)
        if part != main and frames.start <= last + gap and frames.stop >= first - gap:
            chosen.append(part)
            first, last = min(first, frames.start), max(last, frames.stop)
    return chosen


def _extent(places: Floats, weights: Floats) -> Span:
    """The span of evenly spaced cells that holds nearly all of the weight."""
    first, last = np.searchsorted(np.cumsum(weights), np.multiply([0.005, 0.995], weights.sum()))
    half = (places[1] - places[0]) / 2
    return float(places[first] - half), float(places[last] + half)
