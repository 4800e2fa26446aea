"""Changing the rate of audio, in a stream or in an excerpt, with the same result."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import soxr

from narw_tf.audio.decoder import AudioInfo, Decoder, Samples

_FILTER_REACH_SAMPLES = 250  # At the lower rate. Farther audio changes a value by under 1e-6.
_SHARED_RATE_HZ = 1000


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


def at_rates(
    blocks: Iterable[Samples], info: AudioInfo, rates_hz: Collection[int]
) -> Iterator[dict[int, Samples]]:
    """Yield a file's consecutive blocks at each of several rates, in pieces of any length.

    The rates under 1 kHz are always reached through 1 kHz, so that they share the costly step,
    and none depends on which others are asked for.
    """
    sources_hz = {
        hz: _SHARED_RATE_HZ if hz < _SHARED_RATE_HZ < info.rate_hz else info.rate_hz
        for hz in rates_hz
    }
    sources_hz = dict.fromkeys(sources_hz.values(), info.rate_hz) | sources_hz
    sources_hz.pop(info.rate_hz, None)
    resamplers: dict[int, soxr.ResampleStream] = {}
    left = {hz: info.samples_at(hz) for hz in sources_hz}

    def convert(block: Samples, is_last: bool) -> dict[int, Samples]:
        pieces = {info.rate_hz: block}
        for hz in sorted(sources_hz, reverse=True):
            if hz not in resamplers:
                resamplers[hz] = soxr.ResampleStream(sources_hz[hz], hz, block.shape[1])
            piece = resamplers[hz].resample_chunk(pieces[sources_hz[hz]], is_last)[: left[hz]]
            left[hz] -= len(piece)
            # Two steps may round the length otherwise than one.
            pieces[hz] = np.pad(piece, ((0, left[hz]), (0, 0))) if is_last else piece
        return pieces

    block = None
    for block in blocks:
        yield convert(block, False)
    if block is not None:
        yield convert(block[:0], True)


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
