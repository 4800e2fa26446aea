"""Measuring the noise in one file during its scan, from a sparse sample of its audio."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo, Samples
from narw_tf.recordings.effort import Span, seconds_within
from narw_tf.scan.scores import Grid

FRAMES_PER_MINUTE = 32  # Out of step with faults and pings that repeat every second or two.
FRAME_STEP_S = 60 / FRAMES_PER_MINUTE

# Where the parts of the spectrum begin and end, as shares of it. They narrow where the sea is loud.
_PART_EDGES = np.array([0, 0.08, 0.18, 0.32, 0.5, 0.75, 1])
# What is kept of each minute of each channel. NaN stands where there was no audio.
MINUTE = np.dtype(
    [
        ("level_db", np.float32, FRAMES_PER_MINUTE),  # In the model's band, re full scale.
        ("spectrum_db", np.float32, len(_PART_EDGES) - 1),  # Of all that the model's rate holds.
        ("unsteadiness", np.float32),  # The variance of the level, over that of steady noise.
        ("rms", np.float32),  # This and the next two are of the file's own samples.
        ("distinct_values", np.float32),
        ("clipped_share", np.float32),
    ]
)
FEW_VALUES = 32  # Noise of up to about 4 counts takes no more values in a minute.

_SAMPLES_PER_MINUTE = 1024
_BINS_IN_BAND = 96  # Enough for their median to pass over a few tones.
_BATCH_SAMPLES = 2**18
_MAX_GAP_SHARE = 0.15  # Of a frame. It lowers the level by about a decibel.
_STEADY_VARIANCE_DB2 = 51.0  # Of one bin of Gaussian noise, with its Hann neighbours' covariance.
_FULL_SCALE = 0.999
_TINY = np.float32(1e-30)


class NoiseMeter:
    """Takes one file's audio as it is decoded, and gives a `MINUTE` for each minute of it.

    The level of a frame is the median of its spectral density over the band, times the band's
    width. For flat noise that is the band's power, and a tone hardly changes it.
    """

    def __init__(self, grid: Grid, info: AudioInfo) -> None:
        self._grid, self._info = grid, info
        low_hz, high_hz = grid.band_hz or (0.025 * grid.rate_hz, 0.44 * grid.rate_hz)
        wanted = 2 ** int(np.ceil(np.log2(_BINS_IN_BAND * grid.rate_hz / (high_hz - low_hz))))
        self._size = size = min(wanted, grid.window_samples)
        first, last = (round(hz * size / grid.rate_hz) for hz in (low_hz, high_hz))
        self._band = slice(first, last + 1)
        # Offsets leak into the lowest bins, and filters against aliasing cut the highest.
        top = 0.4 * size * min(info.rate_hz / grid.rate_hz, 1)
        self._edges = np.round(4 + _PART_EDGES * max(top - 4, 13)).astype(int)
        window = np.hanning(size + 1)[:-1]
        # The median of a bin's power is ln 2 times its mean.
        scale = 2 * (high_hz - low_hz) / grid.rate_hz / (window @ window) / np.log(2)
        self._window = (window * np.sqrt(scale * size)).astype(np.float32)
        self._waiting: list[Samples] = []
        self._waiting_samples = self._passed_samples = self._frames = self._passed_frames = 0
        self._measured: list[NDArray[np.float32]] = []
        self._picked: list[Samples] = []

    def add(self, own: Samples, resampled: Samples) -> None:
        """Take the next samples at the file's own rate, and the next at the model's."""
        step = self._info.rate_hz * 60 / _SAMPLES_PER_MINUTE
        first, self._passed_frames = self._passed_frames, self._passed_frames + len(own)
        numbers = np.arange(math.ceil(first / step), math.ceil(self._passed_frames / step))
        self._picked.append(own[(numbers * step).astype(int) - first])
        self._waiting.append(resampled)
        self._waiting_samples += len(resampled)
        if self._waiting_samples >= _BATCH_SAMPLES:
            self._measure_batch()

    def finish(self, gaps_s: Sequence[Sequence[Span]]) -> NDArray[np.void]:
        """Return `(channels, minutes)`, leaving out each channel's gaps."""
        self._measure_batch()
        minutes = np.empty((len(gaps_s), int(np.ceil(self._info.duration_s / 60))), MINUTE)
        frames, samples = np.concatenate(self._measured), np.concatenate(self._picked)
        frames_s = np.arange(len(frames)) * FRAME_STEP_S
        samples_s = np.arange(len(samples)) * (60 / _SAMPLES_PER_MINUTE)
        frame_s, sample_s = self._size / self._grid.rate_hz, 1 / self._info.rate_hz
        for column, (own, gaps) in enumerate(zip(minutes, gaps_s, strict=True)):
            if gaps:
                lost_s = seconds_within(gaps, frames_s, frames_s + frame_s)
                frames[lost_s > _MAX_GAP_SHARE * frame_s, column] = np.nan
                samples[seconds_within(gaps, samples_s, samples_s + sample_s) > 0, column] = np.nan
            measured = _by_minute(frames[:, column], len(own), FRAMES_PER_MINUTE)
            own["level_db"] = measured[..., 0]
            own["spectrum_db"], _ = _mean_and_variance(measured[..., 2:])
            _, variance = _mean_and_variance(measured[..., 1])
            own["unsteadiness"] = variance * np.ptp(self._edges) / _STEADY_VARIANCE_DB2
            _describe_samples(_by_minute(samples[:, column], len(own), _SAMPLES_PER_MINUTE), own)
        return minutes

    def _measure_batch(self) -> None:
        """Give each waiting frame its level, and the means of its spectrum and of its parts."""
        step = self._grid.rate_hz * FRAME_STEP_S
        whole = int((self._passed_samples + self._waiting_samples - self._size) // step) + 1
        if whole <= self._frames:
            return
        audio = np.concatenate(self._waiting)
        starts = (np.arange(self._frames, whole + 1) * step).astype(int) - self._passed_samples
        frames = np.lib.stride_tricks.sliding_window_view(audio, self._size, 0)[starts[:-1]]
        done = min(starts[-1], len(audio))
        self._waiting, self._waiting_samples = [audio[done:]], len(audio) - done
        self._passed_samples, self._frames = self._passed_samples + done, whole

        frames -= frames.mean(axis=-1, keepdims=True)
        spectra = np.fft.rfft(frames * self._window, norm="ortho")  # Else NumPy works in float64.
        bins_db = 20 * np.log10(np.abs(spectra) + _TINY)
        in_band, edges = np.sort(bins_db[..., self._band]), self._edges
        level_db = (
            in_band[..., in_band.shape[-1] // 2] + in_band[..., (in_band.shape[-1] - 1) // 2]
        ) / 2
        sums_db = np.add.reduceat(bins_db[..., : edges[-1]], edges[:-1], axis=-1)
        columns = [level_db, sums_db.sum(axis=-1) / np.ptp(edges), sums_db / np.diff(edges)]
        self._measured.append(np.dstack(columns).astype(np.float32))


def _by_minute(values: NDArray[np.float32], minutes: int, per_minute: int) -> NDArray[np.float32]:
    padded = np.full((minutes * per_minute, *values.shape[1:]), np.nan, np.float32)
    padded[: len(values)] = values[: len(padded)]
    return padded.reshape(minutes, per_minute, *values.shape[1:])


def _mean_and_variance(values: NDArray[np.float32]) -> tuple[NDArray[np.float64], ...]:
    """Along the second axis, without the NaNs. Too few values give NaN."""
    is_known = ~np.isnan(values)
    count = is_known.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where(is_known, values, 0).sum(axis=1, dtype=np.float64) / count
        squares = np.where(is_known, values - mean[:, None], 0) ** 2
        return mean, squares.sum(axis=1) / np.maximum(count - 1, 0)


def _describe_samples(samples: NDArray[np.float32], minutes: NDArray[np.void]) -> None:
    ordered, count = np.sort(samples), (~np.isnan(samples)).sum(axis=1)
    count = np.where(count, count, np.nan)
    distinct = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) + 1
    lowest, highest = ordered[:, :1], np.fmax.reduce(ordered, axis=1, keepdims=True)
    # An amplifier saturates below full scale, and then the extreme values repeat.
    repeats = (ordered == lowest).sum(axis=1) + (ordered == highest).sum(axis=1) - 2
    sizes = np.abs(ordered)
    at_full_scale = ((sizes >= _FULL_SCALE) & (sizes <= 1)).sum(axis=1)
    clipped = np.maximum(at_full_scale, np.where(distinct > 2 * FEW_VALUES, repeats, 0))
    minutes["rms"] = np.sqrt(_mean_and_variance(samples)[1])
    # A few samples take few values whatever they are of.
    minutes["distinct_values"] = np.where(count > 2 * FEW_VALUES, distinct, np.nan)
    minutes["clipped_share"] = clipped / count
