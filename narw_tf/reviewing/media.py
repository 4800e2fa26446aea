"""The picture and the sound of the audio around a detection."""

import io
import threading
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.errors import InputError
from narw_tf.recordings.reading import AudioInfo, Samples, read_audio, read_excerpts

Signal = NDArray[np.float32]

SPANS_S = (6, 30)  # Of a tile, and of the wide view.
TOP_HZ = 400
SPEEDS = (1, 2, 4, 8)
PALETTES = {"colour": "magma", "grey": "gray_r"}

_WINDOW_SAMPLES, _FFT_SAMPLES = 256, 512
_COLUMNS = {6: 200, 30: 1000}
# Over each band's median. Noise alone peaks near 11 dB, and a knock must not dim a faint call.
_FLOOR_DB, _TOP_DB = -2, (17, 26)
_PLAYBACK_RATE_HZ = 16_000  # Browsers refuse rates as low as the models'.
_RUMBLE_HZ = (25, 50)
_FADE_SAMPLES = 50
_LOSSY_SUFFIXES = (".mp3", ".ogg")
_decoding = threading.Lock()


def excerpt(path: Path, info: AudioInfo, channel: int, centre_s: float, span_s: int) -> Signal:
    """The audio around a moment, with NaN beyond the recording's ends."""
    first = round((centre_s - span_s / 2) * SAMPLE_RATE_HZ)
    signal = np.full(span_s * SAMPLE_RATE_HZ, np.nan, np.float32)
    start, end = max(first, 0), min(first + len(signal), info.samples)
    if channel > info.channels or start >= end:
        raise InputError(
            f"{path} has no audio at {centre_s:g} s on channel {channel}; point to the folder that "
            "holds the recording that was scanned"
        )
    if path.suffix.lower() in _LOSSY_SUFFIXES:
        with _decoding:
            samples = _decoded(path, info.samples)[start:end]
    else:
        (samples,) = read_excerpts(path, [start], end - start)
    signal[start - first : end - first] = samples[:, channel - 1] - samples[:, channel - 1].mean()
    return signal


def spectrogram_png(signal: Signal, palette: str) -> bytes:
    """Decibels over each band's median, so that ships' tones and the gain do not hide a call."""
    columns = _COLUMNS[len(signal) // SAMPLE_RATE_HZ]
    centres = ((np.arange(columns) + 0.5) * len(signal) / columns).astype(int)
    padded = np.pad(np.nan_to_num(signal), _WINDOW_SAMPLES // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW_SAMPLES)[centres]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW_SAMPLES).astype(np.float32), _FFT_SAMPLES)
    magnitudes = np.abs(spectra[:, : round(TOP_HZ * _FFT_SAMPLES / SAMPLE_RATE_HZ) + 1])
    levels = np.zeros(magnitudes.shape, np.uint8)
    has_sound = ~np.isnan(signal[centres]) & (np.ptp(frames, axis=1) > 0)
    if has_sound.any():
        decibels = 20 * np.log10(magnitudes[has_sound] + 1e-20)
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


def playback_wav(signal: Signal, speed: int) -> bytes:
    """Faster, and higher by as much. Rumble is removed, as it would use up the loudness."""
    frequencies_hz = np.fft.rfftfreq(len(signal), 1 / SAMPLE_RATE_HZ)
    spectrum = np.fft.rfft(np.nan_to_num(signal)) * np.interp(frequencies_hz, _RUMBLE_HZ, (0, 1))
    from_edge = np.minimum(np.arange(len(signal)), np.arange(len(signal))[::-1])
    faded = np.fft.irfft(spectrum, len(signal)) * np.minimum(from_edge / _FADE_SAMPLES, 1)
    sound = soxr.resample(faded, SAMPLE_RATE_HZ * speed, _PLAYBACK_RATE_HZ)
    file = io.BytesIO()
    soundfile.write(file, sound * 0.8 / (np.abs(sound).max() or 1), _PLAYBACK_RATE_HZ, format="WAV")
    return file.getvalue()


@lru_cache(maxsize=8)
def _decoded(path: Path, samples: int) -> Samples:
    """Seeking in a lossy file is not exact, so it is decoded whole, and once for all its tiles."""
    return read_audio(path)[0]


@cache
def _colours(palette: str) -> bytes:
    return colormaps[PALETTES[palette]](np.arange(256), bytes=True)[:, :3].tobytes()
