"""The spectrogram that a search sees, whose size is relative to the sound that it looks for.

A 20 Hz pulse and a 5 kHz syllable fill the same part of their pictures, so one network serves both.
This is the NumPy side; `general.RelativePicture` has the same arithmetic as a layer.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple, Self

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR, periodic_hann
from narw_tf.models.convolution import Floats, Step, runs
from narw_tf.models.metadata import PICTURE_CONTEXT_FRAMES, PICTURE_MARGIN_FRAMES, SavedLayer

FRAMES, BANDS = 32, 80
SOUND_FRAMES = FRAMES - 2 * PICTURE_MARGIN_FRAMES  # How many frames the sound itself fills.
BELOW, ABOVE = 0.6, 1.5  # The picture's edges, as multiples of the sound's.
BACKGROUND_QUANTILE = 0.35
DEEPEST_BACKGROUND = 1e-7  # Of the loudest band's. Above a file's Nyquist frequency is no sound.
HIGHEST_RATIO = 1e7

_LONGEST_WINDOW_FRAMES = 4
_SPREAD_BANDS = 4.0
_FRAMES_PER_PASS = 512


class Picture(NamedTuple):
    """The Fourier transform behind a picture.

    Attributes:
        lowest: The frequency of the first band, in cycles per sample.
        highest: That of the last.
        pooled_frames: How many consecutive Fourier windows are averaged into one frame.
    """

    lowest: float
    highest: float
    window_samples: int
    hop_samples: int
    pooled_frames: int

    @classmethod
    def of(cls, low_hz: float, high_hz: float, frame_s: float, rate_hz: float) -> Self:
        """The picture between two frequencies. Its window resolves a band, if time allows."""
        frame_samples = max(frame_s * rate_hz, 2)
        resolving_samples = rate_hz * (BANDS - 1) / (high_hz - low_hz)
        window_samples = round(min(resolving_samples, _LONGEST_WINDOW_FRAMES * frame_samples))
        pooled_frames = max(round(2 * frame_samples / window_samples), 1)
        hop_samples = round(frame_samples / pooled_frames)
        return cls(low_hz / rate_hz, high_hz / rate_hz, window_samples, hop_samples, pooled_frames)

    @property
    def frame_samples(self) -> int:
        return self.hop_samples * self.pooled_frames

    @property
    def clip_samples(self) -> int:
        return FRAMES * self.frame_samples - self.hop_samples + self.window_samples

    @property
    def frequencies(self) -> Floats:
        """Of the bands, in cycles per sample."""
        return np.linspace(self.lowest, self.highest, BANDS).astype(np.float32)

    @lru_cache(8)  # noqa: B019
    def kernel(self) -> Floats:
        """`(window_samples, 2 × BANDS)`: the cosines, and then the sines."""
        window = periodic_hann(self.window_samples)[:, None]
        phases = 2 * np.pi * np.outer(np.arange(self.window_samples), self.frequencies)
        waves = window * np.hstack([np.cos(phases), np.sin(phases)])
        # A short window would otherwise let a recorder's constant offset into the lowest bands.
        return np.asarray(waves - window * waves.sum(axis=0) / window.sum(), np.float32)

    def power(self, signal: Floats) -> Floats:
        """The power of a mono signal, as `(frames, BANDS)`."""
        windows, kernel = runs(signal, self.window_samples, self.hop_samples), self.kernel()
        power = np.empty((len(windows) // self.pooled_frames, BANDS), np.float32)
        frames_per_pass = math.ceil(_FRAMES_PER_PASS / self.pooled_frames)
        for first in range(0, len(power), frames_per_pass):
            part = power[first : first + frames_per_pass]
            some = windows[first * self.pooled_frames :][: len(part) * self.pooled_frames]
            parts = np.ascontiguousarray(some) @ kernel
            squares = np.square(parts, out=parts).reshape(len(part), -1, BANDS)
            np.sum(squares, axis=1, out=part)
        return power


def picture_step(layer: SavedLayer) -> Step:
    """The function from a signal to the maps of all its windows, with a margin at either end."""
    picture = Picture(*(layer.config[name] for name in Picture._fields))
    overhang = picture.window_samples - picture.hop_samples

    def apply(signal: Floats) -> Floats:
        centred = np.pad(signal, (overhang // 2, overhang - overhang // 2), "reflect")
        ratios = over_background(picture.power(centred))
        margins = (PICTURE_MARGIN_FRAMES, PICTURE_MARGIN_FRAMES), (0, 0)
        return picture_maps(np.pad(ratios, margins, constant_values=1))

    return apply


def over_background(power: Floats) -> Floats:
    """Each band's power over its running background. Digital silence counts as background."""
    is_silent = power.max(axis=1) <= POWER_FLOOR
    period = PICTURE_CONTEXT_FRAMES // 4  # How often the background is renewed.
    periods = math.ceil(len(power) / period)
    reach = PICTURE_CONTEXT_FRAMES - period - _LONGEST_WINDOW_FRAMES
    # Silence and the frames beyond the ends are sorted last, and are not counted.
    padded = np.full((BANDS, periods * period + 2 * reach), np.inf, np.float32)
    heard = padded[:, reach : reach + len(power)]
    heard[:] = power.T
    heard[:, is_silent] = np.inf
    ranked = np.sort(runs(padded[:, ::2], reach + period // 2, period // 2, axis=1))
    ranks = (np.isfinite(ranked[0]).sum(axis=1) * BACKGROUND_QUANTILE).astype(int)
    background = ranked[:, np.arange(periods), ranks].T
    floor = background.max(axis=1, keepdims=True) * DEEPEST_BACKGROUND + POWER_FLOOR
    ratios = power / np.repeat(np.maximum(background, floor), period, axis=0)[: len(power)]
    ratios[is_silent] = 1
    return np.asarray(ratios)


@cache
def contrast_matrix() -> Floats:
    """Takes from each band the mean of the bands around it."""
    bands = np.arange(BANDS)
    around = np.exp(-0.5 * (np.subtract.outer(bands, bands) / _SPREAD_BANDS) ** 2)
    return np.asarray(np.eye(BANDS) - around / around.sum(axis=0), np.float32)


def picture_maps(ratios: Floats) -> Floats:
    """From `(..., BANDS)` ratios to two channels: the level, and that over the bands around."""
    levels = np.log10(1 + ratios.clip(0, HIGHEST_RATIO))
    return np.stack([np.log(1 + levels), levels @ contrast_matrix()], axis=-1)
