"""The picture and the sound of the audio around a detection."""

import io
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio.decoder import AudioInfo, Samples
from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.errors import InputError
from narw_tf.recordings.reading import read_audio, read_excerpts

SPANS_S = (6, 30)  # Of a tile, and of the wide view.
TOP_SHARE = 0.4  # The picture's highest frequency, as a share of the scan's sample rate.
SPEEDS = (1, 2, 4, 8)
PALETTES = {"colour": "magma", "grey": "gray_r"}

_WINDOW_SAMPLES, _FFT_SAMPLES = 256, 512
_COLUMN_S = 0.03
# Over each band's median. Noise alone peaks near 11 dB, and a knock must not dim a faint call.
_FLOOR_DB, _TOP_DB = -2, (17, 26)
_PLAYBACK_RATE_HZ = 16_000  # Browsers refuse rates as low as the models'.
_RUMBLE_SHARES = (0.025, 0.05)  # Of the sample rate.
_FADE_SAMPLES = 50
_LOSSY_SUFFIXES = (".mp3", ".ogg")
_decoding = threading.Lock()


@dataclass(frozen=True)
class Excerpt:
    """One channel's audio, with NaN beyond the recording's ends."""

    signal: NDArray[np.float32]
    rate_hz: int


def read_excerpt(
    path: Path, info: AudioInfo, channel: int, centre_s: float, span_s: int, rate_hz: int
) -> Excerpt:
    """Read the audio around a moment."""
    first = round((centre_s - span_s / 2) * rate_hz)
    signal = np.full(span_s * rate_hz, np.nan, np.float32)
    start, end = max(first, 0), min(first + len(signal), info.samples_at(rate_hz))
    if channel > info.channels or start >= end:
        raise InputError(
            f"{path} has no audio at {centre_s:g} s on channel {channel}; point to the folder that "
            "holds the recording that was scanned"
        )
    if path.suffix.lower() in _LOSSY_SUFFIXES:
        with _decoding:
            samples = _decoded(path, info, rate_hz)[start:end]
    else:
        (samples,) = read_excerpts(path, [start], end - start, rate_hz)
    signal[start - first : end - first] = samples[:, channel - 1] - samples[:, channel - 1].mean()
    return Excerpt(signal, rate_hz)


def spectrogram_png(excerpt: Excerpt, palette: str) -> bytes:
    """Draw decibels over each band's median, so that ships' tones and the gain hide no call."""
    hop = max(round(_COLUMN_S * excerpt.rate_hz), 1)
    centred = np.pad(np.nan_to_num(excerpt.signal), _WINDOW_SAMPLES // 2)[hop // 2 : -1]
    window = np.hanning(_WINDOW_SAMPLES).astype(np.float32)
    power = power_spectrogram(centred, window, hop, fft_samples=_FFT_SAMPLES)
    power = power[:, : round(TOP_SHARE * _FFT_SAMPLES) + 1]
    levels = np.zeros(power.shape, np.uint8)
    frames = np.lib.stride_tricks.sliding_window_view(centred, _WINDOW_SAMPLES)[::hop]
    has_sound = ~np.isnan(excerpt.signal[hop // 2 :: hop]) & (np.ptp(frames, axis=1) > 0)
    if has_sound.any():
        decibels = 10 * np.log10(power[has_sound] + POWER_FLOOR)
        decibels -= np.median(decibels, axis=0)
        top_db = np.clip(np.quantile(decibels[::3], 0.999), *_TOP_DB)
        levels[has_sound] = (
            np.clip((decibels - _FLOOR_DB) / (top_db - _FLOOR_DB), 0, 1) ** 1.5 * 255
        )
    image = Image.fromarray(np.ascontiguousarray(levels.T[::-1]))
    image.putpalette(_colours(palette))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=0)  # Noise hardly shrinks, and it goes nowhere.
    return file.getvalue()


def playback_wav(excerpt: Excerpt, speed: int) -> bytes:
    """Make a sound that is faster, and higher by as much, without rumble to drown it."""
    signal = np.nan_to_num(excerpt.signal)
    spectrum = np.fft.rfft(signal) * np.interp(np.fft.rfftfreq(len(signal)), _RUMBLE_SHARES, (0, 1))
    from_edge = np.minimum(np.arange(len(signal)), np.arange(len(signal))[::-1])
    faded = np.fft.irfft(spectrum, len(signal)) * np.minimum(from_edge / _FADE_SAMPLES, 1)
    sound = soxr.resample(faded, excerpt.rate_hz * speed, _PLAYBACK_RATE_HZ)
    file = io.BytesIO()
    soundfile.write(file, sound * 0.8 / (np.abs(sound).max() or 1), _PLAYBACK_RATE_HZ, format="WAV")
    return file.getvalue()


@lru_cache(maxsize=8)
def _decoded(path: Path, info: AudioInfo, rate_hz: int) -> Samples:
    """Decode a lossy file whole, as seeking is not exact. `info` renews the cache on a change."""
    return read_audio(path, rate_hz)[0]


@cache
def _colours(palette: str) -> bytes:
    return colormaps[PALETTES[palette]](np.arange(256), bytes=True)[:, :3].tobytes()
