"""Measuring the noise in one file during its scan."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.decoder import AudioInfo, Samples
from narw_tf.models.windows import Grid
from narw_tf.recordings.effort import Span, seconds_within

FRAMES_PER_MINUTE = 32
FRAME_STEP_S = 60 / FRAMES_PER_MINUTE
BINS = 96  # Of the stored spectrum, which covers all that the model's rate holds.
PART_EDGES = np.array([0, 8, 18, 31, 48, 72, BINS])  # The parts narrow where the sea is loud.
PARTS = len(PART_EDGES) - 1
DETAIL_STEP_DB = 0.5
STEADY_VARIANCE_DB2 = 51.0  # Of one bin of Gaussian noise, with its Hann neighbours' covariance.

# What is kept of each minute of each channel. A level is NaN where there was no audio. The spectra
# are of the background: the frames without those that a tick, a disk or a call has lifted.
MINUTE = np.dtype(
    [
        ("level_db", np.float32, FRAMES_PER_MINUTE),  # In the model's band, re full scale.
        ("floor_db", np.float32, FRAMES_PER_MINUTE),  # Of all audio from one frame to the next.
        ("floor_variance_db2", np.float32),  # What chance alone gives to those.
        ("clipped_share", np.float32),
        ("spectrum_db", np.float32, PARTS),
        ("detail_frames", np.float32),
        ("detail", np.int8, BINS),  # Each bin over the bins' mean, in steps of DETAIL_STEP_DB.
    ]
)

_SLICES = 30  # Of a step. A tick fills one, so the quieter ones show the floor.
_SAMPLES_PER_MINUTE = 512
_BATCH_SAMPLES = 2**19
_MAX_GAP_SHARE = 0.15  # Of a frame. It lowers the level by about a decibel.
_LIFTED_DEVIATIONS = 3.7  # Over the lower quartile. Steady noise gets there once in 100 frames.
_STEPS_PER_DB = 32
_FEW_VALUES = 64
_FULL_SCALE = 0.999
_TINY = np.float32(1e-30)
# A frame's place in its step varies, or a regular tick would fall into frames in a slow rhythm.
_JITTER = np.append(0, np.random.RandomState(0).random(250))
_HALVES = np.arange(_SLICES).reshape(-1, 2).T
_QUIETER = (np.arange(_SLICES // 2) < 7).astype(np.float32)
_NO_SLICES = np.full(1, np.nan, np.float32)
_IS_IN_PART = np.searchsorted(PART_EDGES, np.arange(BINS), "right")[:, None] - 1 == range(PARTS)
_IS_IN_PART = np.column_stack([_IS_IN_PART, np.ones(BINS, bool)])  # The last is the whole.
_PART_MEANS = (_IS_IN_PART / _IS_IN_PART.sum(axis=0)).astype(np.float32)


class Frames(NamedTuple):
    """How the audio of one model is cut into frames, and their spectra into bins.

    Attributes:
        band: The Fourier bins of the model's band.
        edges: The Fourier bins at which the stored bins begin, and the end of the last.
        part_variance_db2: That of steady Gaussian noise in each part, and last in all together.
    """

    size: int
    window: NDArray[np.float32]
    band: slice
    edges: NDArray[np.int64]
    part_variance_db2: NDArray[np.float64]


def frames_of(grid: Grid, file_rate_hz: float = math.inf) -> Frames:
    band_hz = grid.band_hz or (0.025 * grid.rate_hz, 0.44 * grid.rate_hz)
    # Filters against aliasing cut the highest frequencies.
    top_share = min(100 / 256, 0.45 * file_rate_hz / grid.rate_hz)
    return _frames(grid.rate_hz, grid.window_samples, *band_hz, top_share)


@cache
def _frames(rate_hz: int, longest: int, low_hz: float, high_hz: float, top_share: float) -> Frames:
    # So many bins in the band let their median pass over a few tones.
    size = min(2 ** math.ceil(math.log2(BINS * rate_hz / (high_hz - low_hz))), longest)
    first, last = (round(hz * size / rate_hz) for hz in (low_hz, high_hz))
    window = np.hanning(size + 1)[:-1]
    # The median of a bin's power is ln 2 times its mean.
    scale = 2 * (high_hz - low_hz) / rate_hz / (window @ window) / np.log(2)
    lowest = min(4, size // 16)  # An offset leaks into the bins below.
    edges = np.linspace(lowest, max(top_share * size, lowest + 1), BINS + 1).round().astype(int)
    widths = np.append(np.diff(edges[PART_EDGES]), np.ptp(edges)).clip(1)
    window = (window * np.sqrt(scale * size)).astype(np.float32)
    return Frames(size, window, slice(first, last + 1), edges, STEADY_VARIANCE_DB2 / widths)


class NoiseMeter:
    """Takes one file's audio as it is decoded, and gives a `MINUTE` for each minute of it.

    The level of a frame is the median of its spectral density over the band, times the band's
    width. For flat noise that is the band's power, and a tone hardly changes it.

    Frames are too sparse to show how a calm sea stirs, which is by tenths of a decibel. So the
    floor is taken from all the audio, as the power of the changes from sample to sample.
    """

    def __init__(self, grid: Grid, info: AudioInfo) -> None:
        self._rate_hz, self._info = grid.rate_hz, info
        self._frames = frames_of(grid, info.rate_hz)
        self._minutes = math.ceil(info.duration_s / 60)
        step = grid.rate_hz * FRAME_STEP_S
        numbers = np.arange(math.ceil(info.duration_s / FRAME_STEP_S))
        jitter = _JITTER[numbers % len(_JITTER)] * max(step - self._frames.size, 0)
        self._starts = (numbers * step + jitter).astype(int)
        self._waiting: list[Samples] = []
        self._waiting_samples = self._passed_samples = self._passed_own = self._done_frames = 0
        self._slice_samples, self._done_slices = max(int(step / _SLICES), 2), 0
        self._powers: list[NDArray[np.float32]] = []
        self._levels_db: list[NDArray[np.float32]] = []
        self._spectra: list[NDArray[np.int16]] = []  # In steps, as a long file has many.
        self._picked: list[Samples] = []

    def add(self, own: Samples, resampled: Samples) -> None:
        """Take the next samples at the file's own rate, and the next at the model's."""
        step = self._info.rate_hz * 60 / _SAMPLES_PER_MINUTE
        first, self._passed_own = self._passed_own, self._passed_own + len(own)
        numbers = np.arange(math.ceil(first / step), math.ceil(self._passed_own / step))
        self._picked.append(own.take((numbers * step).astype(int) - first, axis=0))
        if len(resampled):
            self._waiting.append(resampled)
            self._waiting_samples += len(resampled)
        if self._waiting_samples >= _BATCH_SAMPLES:
            self._measure_batch()

    def finish(self, gaps_s: Sequence[Sequence[Span]]) -> NDArray[np.void]:
        """Return `(channels, minutes)`, leaving out each channel's gaps."""
        self._measure_batch()
        minutes = np.zeros((len(gaps_s), self._minutes), MINUTE)
        frame_s, sample_s = self._frames.size / self._rate_hz, 1 / self._info.rate_hz
        for column, (own, gaps) in enumerate(zip(minutes, gaps_s, strict=True)):
            levels_db = self._by_minute(self._levels_db, column, FRAMES_PER_MINUTE)
            spectra_db = self._by_minute(self._spectra, column, FRAMES_PER_MINUTE, BINS)
            spectra_db /= _STEPS_PER_DB
            samples = self._by_minute(self._picked, column, _SAMPLES_PER_MINUTE)
            halves_db = self._floor_halves_db(column)
            if gaps:
                starts_s = self._starts / self._rate_hz
                lost_s = seconds_within(gaps, starts_s, starts_s + frame_s)
                levels_db.flat[np.flatnonzero(lost_s > _MAX_GAP_SHARE * frame_s)] = np.nan
                steps_s = np.arange(levels_db.size).reshape(levels_db.shape) * FRAME_STEP_S
                halves_db[:, seconds_within(gaps, steps_s, steps_s + FRAME_STEP_S) > 0] = np.nan
                picks_s = np.arange(samples.size).reshape(samples.shape) * 60 / _SAMPLES_PER_MINUTE
                samples[seconds_within(gaps, picks_s, picks_s + sample_s) > 0] = np.nan
            own["level_db"], own["clipped_share"] = levels_db, _clipped_share(samples)
            own["floor_db"] = (halves_db[0] + halves_db[1]) / 2
            # The edge of a loud sound parts the halves by more than chance.
            squares = np.minimum((halves_db[0] - halves_db[1]) ** 2 / 4, 2)
            counts = (squares == squares).sum(axis=1)
            own["floor_variance_db2"] = np.fmax(squares, 0).sum(axis=1) / np.maximum(counts, 1)
            self._describe_background(spectra_db, ~np.isnan(levels_db), own)
        return minutes

    def _measure_batch(self) -> None:
        """Measure the slices and the frames that have arrived whole."""
        if not self._waiting:
            return
        audio = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        size, passed = self._slice_samples, self._passed_samples
        unsliced = audio[self._done_slices * size - passed :]
        count = max(len(unsliced) - 1, 0) // size
        sliced = unsliced[: count * size + 1].T
        changes = np.subtract(sliced[:, 1:], sliced[:, :-1], order="C")
        changes = changes.reshape(len(sliced), count, size)
        self._powers.append(np.einsum("cij,cij->ci", changes, changes))
        self._done_slices += count
        whole = int(self._starts.searchsorted(passed + len(audio) - self._frames.size, "right"))
        if whole > self._done_frames:
            self._measure_frames(audio, self._starts[self._done_frames : whole] - passed)
            self._done_frames = whole
        self._passed_samples = min([self._done_slices * size, *self._starts[whole : whole + 1]])
        self._waiting = [audio[self._passed_samples - passed :]]
        self._waiting_samples = len(self._waiting[0])

    def _measure_frames(self, audio: Samples, starts: NDArray[np.int64]) -> None:
        edges = self._frames.edges
        frames = np.lib.stride_tricks.sliding_window_view(audio, self._frames.size, 0)[starts]
        frames -= np.einsum("fcs->fc", frames)[..., None] / self._frames.size
        frames *= self._frames.window
        spectra = np.fft.rfft(frames, norm="ortho")  # Else NumPy works in float64.
        bins_db = np.abs(spectra)
        bins_db += _TINY
        np.log(bins_db, out=bins_db)
        bins_db *= np.float32(20 / math.log(10))
        in_band = np.sort(bins_db[..., self._frames.band])
        count = in_band.shape[-1]
        self._levels_db.append((in_band[..., count // 2] + in_band[..., (count - 1) // 2]) / 2)
        spectra_db = bins_db[..., edges[0] : edges[-1]]
        if spectra_db.shape[-1] != BINS:
            sums_db = np.add.reduceat(bins_db[..., : edges[-1] + 1], edges, axis=-1)[..., :-1]
            spectra_db = sums_db / np.diff(edges).clip(1).astype(np.float32)
        self._spectra.append((spectra_db * _STEPS_PER_DB).astype(np.int16))

    def _floor_halves_db(self, column: int) -> NDArray[np.float32]:
        """Two measures of each step's floor, `(2, minutes, steps)`, from alternate slices."""
        powers = np.concatenate([*(batch[column] for batch in self._powers), _NO_SLICES])
        steps = np.arange(self._minutes * FRAMES_PER_MINUTE)
        firsts = (steps * (self._rate_hz * FRAME_STEP_S / self._slice_samples)).astype(int)
        slices = np.sort(powers.take(firsts[:, None] + _HALVES[:, None], mode="clip"))
        # A step that the file's end cuts short has a NaN among its slices, and so becomes NaN.
        quieter = slices @ _QUIETER
        return np.reshape(10 * np.log10(quieter + _TINY), (2, self._minutes, FRAMES_PER_MINUTE))

    def _by_minute(
        self, batches: Sequence[NDArray[np.number]], column: int, per_minute: int, *shape: int
    ) -> NDArray[np.float32]:
        """One channel's values as `(minutes, per_minute, *shape)`, filled up with NaN."""
        padded, filled = np.empty((self._minutes * per_minute, *shape), np.float32), 0
        for batch in batches:
            values = batch[: len(padded) - filled, column]
            padded[filled : filled + len(values)] = values
            filled += len(values)
        padded[filled:] = np.nan
        return padded.reshape(self._minutes, per_minute, *shape)

    def _describe_background(
        self, spectra_db: NDArray[np.float32], is_known: NDArray[np.bool_], out: NDArray[np.void]
    ) -> None:
        spectra_db[~is_known] = 0
        parts_db = spectra_db @ _PART_MEANS
        ordered_db = np.sort(np.where(is_known[..., None], parts_db, np.inf), axis=1)
        floor_db = ordered_db[np.arange(len(out)), is_known.sum(axis=1) // 4]
        limit_db = floor_db + _LIFTED_DEVIATIONS * np.sqrt(self._frames.part_variance_db2)
        is_background = is_known & (parts_db <= limit_db[:, None]).all(axis=-1)
        count = is_background.sum(axis=1, dtype=np.float32)
        detail_db = ((is_background / np.maximum(count, 1)[:, None])[:, None] @ spectra_db)[:, 0]
        means_db = detail_db @ _PART_MEANS
        out["spectrum_db"], out["detail_frames"] = means_db[:, :PARTS], count
        detail_db -= means_db[:, PARTS:]
        out["detail"] = np.rint(detail_db / DETAIL_STEP_DB).clip(-128, 127)


def _clipped_share(samples: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each row, the share of its samples at full scale, or piled up at a lower limit."""
    ordered, count = np.sort(samples), (samples == samples).sum(axis=1)
    distinct = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) + 1
    highest = ordered[np.arange(len(ordered)), count - 1, None]
    # An amplifier saturates below full scale, and then the extreme values repeat.
    repeats = ((ordered == ordered[:, :1]) | (ordered == highest)).sum(axis=1) - 2
    sizes = np.abs(ordered)
    at_full_scale = ((sizes >= _FULL_SCALE) & (sizes <= 1)).sum(axis=1)
    clipped = np.maximum(at_full_scale, repeats * (distinct > _FEW_VALUES))
    return np.asarray(clipped / np.maximum(count, 1))


def as_minutes(stored: NDArray[np.void], frames: Frames) -> NDArray[np.void]:
    """Return `MINUTE`s for rows of the form without a floor, for which the level stands in."""
    if "detail" in (stored.dtype.names or ()):
        return stored
    minutes = np.zeros(stored.shape, MINUTE)
    minutes["level_db"] = stored["level_db"]
    for name in ("spectrum_db", "clipped_share"):
        minutes[name] = np.nan_to_num(stored[name])
    minutes["floor_db"] = stored["level_db"]
    band_bins = frames.band.stop - frames.band.start
    minutes["floor_variance_db2"] = 1.3 * STEADY_VARIANCE_DB2 / band_bins  # That of their median.
    return minutes
