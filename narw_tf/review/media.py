"""Pictures and sounds of audio, in the band and at the time scale of a class."""

import io
import math
import threading
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import scipy  # Its parts load when they are first used, which shortens the start.
import soundfile
import soxr
from numpy.typing import NDArray
from PIL import Image

from narw_tf.audio.decoder import AudioInfo, Samples
from narw_tf.audio.spectrogram import POWER_FLOOR, Floats, power_spectrogram
from narw_tf.errors import InputError
from narw_tf.recordings.reading import read_audio, read_spans
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.results import ScanResults

SPEEDS = tuple(2.0**n for n in range(-4, 7))
PALETTES = {"colour": "magma", "grey": "gray_r"}
TILE_PIXELS, WIDE_PIXELS, BROWSER_PIXELS = (200, 200), (1000, 200), (1200, 400)
MAX_SAMPLES = 4_000_000  # In one picture or sound.
MAX_CLIPS = 900  # In one picture: half an hour for the upcall.

_TOP_SHARE = 0.4  # Of the sample rate: how high a picture goes where the band does not say.
_EASILY_HEARD_HZ = (450, 3000)  # On a laptop, and for older ears.
_MAX_WINDOW_SAMPLES = 4096
# Over each band's median. Noise alone peaks near 11 dB, and a knock must not dim a faint call.
_FLOOR_DB, _TOP_DB = -2, (17, 26)
_PLAYBACK_RATES_HZ = (16_000, 48_000)  # Browsers refuse rates as low as most models'.
_FADE_S = 0.01
_LOSSY_SUFFIXES = (".mp3", ".ogg")
_MAX_DECODED_VALUES = 30_000_000
_VALUES_AT_ONCE = 2_000_000  # Of audio as it is decoded, and of spectra. It bounds the memory.
_decoding = threading.Lock()


@dataclass(frozen=True)
class View:
    """How a class is shown and played.

    Attributes:
        low_hz, high_hz: The edges of its pictures.
        band_hz: Where its calls lie.
    """

    rate_hz: int
    low_hz: float
    high_hz: float
    band_hz: tuple[float, float]
    clip_s: float

    @classmethod
    def of(cls, rate_hz: int, band_hz: tuple[float, float] | None, clip_s: float) -> "View":
        low_hz, high_hz = band_hz or (0.05 * rate_hz, _TOP_SHARE * rate_hz)
        margin_hz = (high_hz - low_hz) / 4
        top_hz = max(high_hz, min(high_hz + margin_hz, _TOP_SHARE * rate_hz))
        bottom_hz = low_hz - margin_hz if low_hz > high_hz / 2 else 0
        return cls(rate_hz, bottom_hz, top_hz, (low_hz, high_hz), clip_s)

    @property
    def tile_s(self) -> float:
        return 3 * self.clip_s

    @property
    def wide_s(self) -> float:
        return min(15 * self.clip_s, MAX_SAMPLES / self.rate_hz)

    @property
    def speed(self) -> float:
        """The speed nearest to 1 at which the middle of the band is easily heard."""
        low_hz, high_hz = self.band_hz
        middle_hz = math.sqrt(max(low_hz, high_hz / 16) * high_hz)
        octaves = round(math.log2(np.clip(middle_hz, *_EASILY_HEARD_HZ) / middle_hz))
        return float(np.clip(2.0**octaves, SPEEDS[0], SPEEDS[-1]))


def class_views(scan: ScanResults) -> dict[str, View]:
    """The view of each class. Where several models have it, that of the first."""
    views = {}
    for sound in scan.classes:
        view = View.of(sound.sample_rate_hz, next(iter(sound.bands_hz), None), sound.clip_s)
        if scan.config.get("command") == "search":  # Its band is the examples' own, with no margin.
            low_hz, high_hz = view.band_hz
            top_hz = max(view.high_hz, min(1.5 * high_hz, view.rate_hz / 2))
            view = replace(view, low_hz=min(view.low_hz, 0.6 * low_hz), high_hz=top_hz)
        views[sound.label] = view
    return views


@dataclass(frozen=True)
class Excerpt:
    """One channel's audio, with 0 where nothing was recorded."""

    signal: NDArray[np.float32]
    rate_hz: int


def read_excerpt(
    recordings: ScanAudio,
    filename: str,
    channel: int,
    start_s: float,
    span_s: float,
    rate_hz: int,
) -> Excerpt:
    """Read a span that may reach into the recordings that are joined to this one."""
    path, info = recordings.open(filename)
    first, samples = round(start_s * rate_hz), max(round(span_s * rate_hz), 1)
    total = info.samples_at(rate_hz)
    if channel > info.channels or not -samples < first < total:
        raise InputError(
            f"{path} has no audio at {start_s + span_s / 2:g} s on channel {channel}; point to the "
            "folder that holds the recording that was scanned"
        )
    is_cached = str(path).lower().endswith(_LOSSY_SUFFIXES) and 0 <= first <= total - samples
    if is_cached and total * info.channels <= _MAX_DECODED_VALUES:
        with _decoding:
            signal = _decoded(path, info, rate_hz)[first : first + samples, channel - 1].copy()
    else:
        # A piece is decoded at the file's own rate, and with all of its channels.
        piece = _VALUES_AT_ONCE * rate_hz // max(info.rate_hz, rate_hz) // info.channels
        piece = min(max(piece, 1), samples)
        starts, at_once = range(first, first + samples, piece), _VALUES_AT_ONCE // info.channels
        pieces = []
        for batch in np.array_split(starts, min(math.ceil(samples / at_once), len(starts))):
            spans = read_spans(path, batch.tolist(), piece, rate_hz, recordings.neighbour)
            pieces += [span[:, channel - 1].copy() for span in spans]
        signal = np.concatenate(pieces)[:samples]
    return excerpt_of(signal, rate_hz, rate_hz)


def excerpt_of(signal: NDArray[np.float32], rate_hz: float, new_rate_hz: int) -> Excerpt:
    """Take out the audio's offset, which would make a step at its edge, and resample it."""
    is_heard, signal = signal != 0, signal.copy()
    heard = signal[is_heard.argmax() : len(signal) - is_heard[::-1].argmax()]
    heard -= heard.mean()
    if rate_hz != new_rate_hz:
        signal = soxr.resample(signal, rate_hz, new_rate_hz)
    return Excerpt(signal, new_rate_hz)


def spectrogram_png(
    excerpt: Excerpt,
    view: View,
    pixels: tuple[int, int],
    palette: str,
    contrast: float = 1,
    margin_s: float = 0,
) -> bytes:
    """Draw decibels over each band's median, so that ships' tones and the gain hide no call.

    Args:
        pixels: The width and the height.
        margin_s: Audio at either end that only counts towards the medians.
    """
    (columns, rows), rate_hz = pixels, excerpt.rate_hz
    column_s = (len(excerpt.signal) / rate_hz - 2 * margin_s) / columns
    row_hz = (view.high_hz - view.low_hz) / rows
    # This window blurs over about as many pixels in time as in frequency.
    window_s = min(2.1 * math.sqrt(column_s / row_hz), view.clip_s / 4)
    window = np.hanning(int(np.clip(window_s * rate_hz, 16, _MAX_WINDOW_SAMPLES)))
    # A wide column shows the loudest of several frames, so that no audio falls between them.
    per_column = math.ceil(2 * column_s * rate_hz / len(window))
    times_s = (np.arange(columns * per_column) + 0.5) * column_s / per_column + margin_s
    margin = np.linspace(0, margin_s, round(columns / 4 * (margin_s > 0)), endpoint=False)
    rows_hz = view.low_hz + (np.arange(rows) + 0.5) * row_hz
    loudest, sample = _levels_db(excerpt, window, times_s.reshape(columns, per_column), rows_hz)
    if len(margin):
        around_s = np.concatenate([margin, margin + times_s[-1]])[:, None]
        sample = np.concatenate([sample, _levels_db(excerpt, window, around_s, rows_hz)[1]])
    levels = np.zeros((columns, rows), np.uint8)
    if len(sample):
        background_db = np.median(sample, axis=0)
        top_db = np.clip(np.quantile(sample[::3] - background_db, 0.999), *_TOP_DB)
        # More contrast raises the floor towards the noise's peaks, and lowers the top.
        floor_db = _FLOOR_DB + 5 * math.log2(contrast) + 1.5 * math.log2(per_column)
        shares = (loudest - background_db - floor_db) * contrast / (top_db - _FLOOR_DB)
        levels[:] = np.clip(shares, 0, 1) ** 1.5 * 255
    image = Image.fromarray(np.ascontiguousarray(levels.T[::-1]))
    image.putpalette(_colours(palette))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=0)  # Noise hardly shrinks, and it goes nowhere.
    return file.getvalue()


def playback_wav(excerpt: Excerpt, view: View, speed: float) -> bytes:
    """Make a sound that is faster, and higher by as much, without rumble to drown it."""
    signal, rate_hz = excerpt.signal, excerpt.rate_hz
    playback_hz = _PLAYBACK_RATES_HZ[rate_hz * speed > _PLAYBACK_RATES_HZ[0]]
    if len(signal) / rate_hz / speed * playback_hz > 4 * MAX_SAMPLES:
        raise InputError("this would play for too long; zoom in, or choose a higher speed")
    low_hz = max(view.band_hz[0], view.band_hz[1] / 100)
    fft_samples = scipy.fft.next_fast_len(len(signal), real=True)
    spectrum = scipy.fft.rfft(signal, fft_samples)
    rumble = spectrum[: math.ceil(low_hz * fft_samples / rate_hz)]
    rumble *= np.interp(
        np.arange(len(rumble)) * rate_hz / fft_samples, (low_hz / 2, low_hz), (0, 1)
    )
    faded = scipy.fft.irfft(spectrum, fft_samples)[: len(signal)]
    fade = np.linspace(0, 1, min(math.ceil(_FADE_S * rate_hz * speed), len(signal)))
    faded[: len(fade)] *= fade
    faded[-len(fade) :] *= fade[::-1]
    sound = soxr.resample(faded, rate_hz * speed, playback_hz)
    file = io.BytesIO()
    peak = np.abs(sound).max(initial=0) or 1
    sound *= 0.8 / peak
    soundfile.write(file, sound, playback_hz, format="WAV")
    return file.getvalue()


def _levels_db(
    excerpt: Excerpt, window: Floats, times_s: Floats, rows_hz: Floats
) -> tuple[Floats, Floats]:
    """Levels in rows of frequency, from frames at `times_s` of shape `(columns, frames)`.

    Returns:
        Each column's loudest, which is −∞ in digital silence, and a sample of single frames that
        hold sound: the first of each column.
    """
    padded = np.pad(excerpt.signal, (len(window) // 2, len(window)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(window))
    fft_samples = scipy.fft.next_fast_len(2 * len(window), real=True)
    bins, taper = rows_hz * fft_samples / excerpt.rate_hz, window.astype(np.float32)
    loudest, firsts, has_sound = [], [], []
    for block_s in np.array_split(times_s, math.ceil(times_s.size * fft_samples / _VALUES_AT_ONCE)):
        frames = windows[(block_s * excerpt.rate_hz).astype(int)]
        power = power_spectrogram(frames, taper, 1, fft_samples=fft_samples)[:, :, 0]
        loudest.append(_rows_at(power.max(axis=1), bins))
        firsts.append(_rows_at(power[:, 0], bins) if power.shape[1] > 1 else loudest[-1])
        has_sound.append(np.ptp(frames, axis=2) > 0)
    loudest_db, firsts_db = (
        10 * np.log10(np.concatenate(p) + POWER_FLOOR) for p in (loudest, firsts)
    )
    sounding = np.concatenate(has_sound)
    loudest_db[~sounding.any(axis=1)] = -np.inf
    return loudest_db, firsts_db[sounding[:, 0]]


def _rows_at(power: Floats, bins: Floats) -> Floats:
    """Interpolate between bins, or where a row spans several, take the loudest."""
    bins, step = np.minimum(bins, power.shape[1] - 1.001), bins[1] - bins[0]
    if step > 2:
        firsts = np.maximum(bins - step / 2, 0).round().astype(int)
        return np.maximum.reduceat(power[:, : round(bins[-1] + step / 2) + 1], firsts, axis=1)
    lower, share = bins.astype(int), (bins % 1).astype(np.float32)
    return np.asarray(power[:, lower] * (1 - share) + power[:, lower + 1] * share)


@lru_cache(maxsize=2)
def _decoded(path: Path, info: AudioInfo, rate_hz: int) -> Samples:
    """Decode a lossy file whole, as seeking is not exact. `info` renews the cache on a change."""
    return read_audio(path, rate_hz, min_rate_hz=1)[0]


@cache
def _colours(palette: str) -> bytes:
    from matplotlib import colormaps  # Slow to import, and not needed with --noserve.

    return colormaps[PALETTES[palette]](np.arange(256), bytes=True)[:, :3].tobytes()
