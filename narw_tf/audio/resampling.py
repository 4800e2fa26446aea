"""Changing the rate of audio, in a stream or in an excerpt, with the same result."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import soxr
from numpy.typing import NDArray

from narw_tf.audio.decoder import Decoder, Samples

_FILTER_REACH_SAMPLES = 250  # At the lower rate. Farther audio changes a value by under 1e-6.
_TILE_SAMPLES, _MAX_TILE_VALUES = 32_000, 2**23  # At the new rate, and at the old.
_THINNED_RATES = 4  # The short filter lowers the rate to this multiple of the new one.
_KERNEL_SAMPLES = 8  # Its length, at the rate that it gives.
_VALUES_PER_PASS = 2**17  # What it filters at a time stays in the processor's cache.


def resampled(blocks: Iterable[Samples], from_hz: int, to_hz: int) -> Iterator[Samples]:
    """Yield consecutive blocks at another rate, in pieces of any length."""
    if from_hz == to_hz:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(from_hz, to_hz, block.shape[1])
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)


def resampled_excerpt(decoder: Decoder, start: int, samples: int, rate_hz: int) -> Samples:
    """Return `whole[start : start + samples]` at `rate_hz`, of a file that `seeks_exactly`."""
    own_hz = decoder.info.rate_hz
    if own_hz == rate_hz:
        return decoder.read(start, samples)
    reach = _FILTER_REACH_SAMPLES * math.ceil(rate_hz / own_hz)
    # Begin at an instant that both rates sample, so that the phase is that of the whole file.
    period = rate_hz // math.gcd(own_hz, rate_hz)
    begin = max(start - reach, 0) // period * period
    first, last = begin * own_hz // rate_hz, (start + samples + reach) * own_hz // rate_hz
    frames = decoder.read(first, min(last, decoder.info.frames) - first)
    return np.asarray(soxr.resample(frames, own_hz, rate_hz)[start - begin :][:samples])


def length_at(frames: int, from_hz: int, to_hz: int) -> int:
    """Return a length or a position at another rate, rounded as the resampler does."""
    return (2 * frames * to_hz + from_hz) // (2 * from_hz)


class TiledResampler:
    """Resamples a part of a long signal, to the same bits whichever part is asked for.

    The signal is resampled in tiles that lie on a fixed grid. Give `add` the signal's frames from
    `first_frame` to `last_frame`, in pieces of any length.

    Args:
        frames: The length of the whole signal, at `from_hz`.
        wanted: The samples to return, at `to_hz`.
    """

    def __init__(self, from_hz: int, to_hz: int, channels: int, frames: int, wanted: range) -> None:
        self._from_hz, self._to_hz, self._channels = from_hz, to_hz, channels
        self._frames, self._wanted = frames, wanted
        self._tile_s, self._margin_frames = tile_sizes(from_hz, to_hz, channels)
        tile_samples, tile_frames = self._tile_s * to_hz, self._tile_s * from_hz
        self._tiles = range(wanted.start // tile_samples, -(-wanted.stop // tile_samples))
        self.first_frame = max(self._tiles.start * tile_frames - self._margin_frames, 0)
        self.last_frame = min(self._tiles.stop * tile_frames + self._margin_frames, frames)
        self._waiting: list[Samples] = []
        self._starts: list[int] = []  # The first frame of each.
        self._end_frame = self.first_frame  # Of what has been added.

    def add(self, block: Samples) -> Iterator[Samples]:
        """Take the next frames, and yield the samples that they complete."""
        self._waiting.append(block)
        self._starts.append(self._end_frame)
        self._end_frame += len(block)
        while self._tiles:
            start_s = self._tiles.start * self._tile_s
            first = start_s * self._from_hz - self._margin_frames
            end = min((start_s + self._tile_s) * self._from_hz, self._frames) + self._margin_frames
            if self._end_frame < min(end, self._frames):
                return
            tile = self._resample(first, end)[self._margin_frames * self._to_hz // self._from_hz :]
            self._forget(before=end - 2 * self._margin_frames)
            at = start_s * self._to_hz
            stop = min(self._tile_s * self._to_hz, self._wanted.stop - at)
            self._tiles = self._tiles[1:]
            yield tile[max(self._wanted.start - at, 0) : stop]

    def _resample(self, first: int, end: int) -> Samples:
        """A short filter does most of a large step, at a fraction of soxr's cost."""
        factor = self._from_hz // (_THINNED_RATES * self._to_hz)
        if factor >= 3:
            thinned = self._thinned(first, end, factor)
            return np.asarray(soxr.resample(thinned, self._from_hz / factor, self._to_hz))
        signal = self._between(first, end)
        if self._from_hz == self._to_hz:
            return signal
        return np.asarray(soxr.resample(signal, self._from_hz, self._to_hz))

    def _thinned(self, first: int, end: int, factor: int) -> Samples:
        """Filter the frames and keep every `factor`th. The few at either end are left at 0."""
        matrix = _thinning_matrix(factor)
        width = len(matrix)
        rows, per_pass = (end - first) // width, max(_VALUES_PER_PASS // width, 1)
        products = np.empty((self._channels, rows, 2 * _KERNEL_SAMPLES), np.float32)
        for row in range(0, rows, per_pass):
            last = min(row + per_pass, rows)
            frames = np.ascontiguousarray(
                self._between(first + row * width, first + last * width).T
            )
            np.matmul(frames.reshape(self._channels, -1, width), matrix, out=products[:, row:last])
        thinned = np.zeros((self._channels, (end - first) // factor), np.float32)
        sums = products[:, :-1, :_KERNEL_SAMPLES] + products[:, 1:, _KERNEL_SAMPLES:]
        thinned[:, _KERNEL_SAMPLES // 2 :][:, : sums[0].size] = sums.reshape(self._channels, -1)
        return thinned.T

    def _between(self, first: int, end: int) -> Samples:
        """Frames of the waiting blocks, with zeros beyond the signal's ends."""
        parts = [np.zeros((min(end, 0) - first, self._channels), np.float32)] if first < 0 else []
        number = max(bisect_right(self._starts, first) - 1, 0)
        while number < len(self._waiting) and (start := self._starts[number]) < end:
            parts.append(self._waiting[number][max(first - start, 0) : end - start])
            number += 1
        if end > self._frames:
            parts.append(np.zeros((end - max(first, self._frames), self._channels), np.float32))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _forget(self, before: int) -> None:
        done = max(bisect_right(self._starts, before) - 1, 0)
        del self._waiting[:done], self._starts[:done]


def tile_sizes(from_hz: int, to_hz: int, channels: int) -> tuple[int, int]:
    """Return the seconds in a tile, and the frames on either side that its samples depend on."""
    tile_s = max(min(_TILE_SAMPLES // to_hz, _MAX_TILE_VALUES // (from_hz * channels)), 1)
    if from_hz == to_hz:
        return tile_s, 0
    period = from_hz // math.gcd(from_hz, to_hz)  # Between instants that both rates sample.
    reach = _FILTER_REACH_SAMPLES * from_hz / min(from_hz, to_hz)
    return tile_s, math.ceil(reach / period) * period


@cache
def _thinning_matrix(factor: int) -> NDArray[np.float32]:
    """The filter as a matrix from a row of frames to its shares of two rows of samples.

    Those are the row's own, and then the one before it.

    Its kernel is that of Lagrange interpolation, which is flat in the band that is kept and has
    its zeros on all that would fold into that band. Both errors stay under −75 dB.
    """
    half = _KERNEL_SAMPLES // 2
    distances = np.abs(np.arange(-half * factor, half * factor) / factor)
    nodes = np.floor(distances)[:, None] + np.arange(1 - half, half + 1)
    terms = np.where(nodes == 0, 1, 1 - distances[:, None] / np.where(nodes == 0, 1, nodes))
    kernel = np.where(distances < half, terms.prod(axis=1), 0) / factor
    matrix = np.zeros((2 * len(kernel), _KERNEL_SAMPLES), np.float32)
    for column in range(_KERNEL_SAMPLES):
        matrix[column * factor :, column][: len(kernel)] = kernel
    return np.hstack(np.split(matrix, 2))
