"""Changing the rate of audio, in a stream or in an excerpt, with the same result."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from narw_tf.audio.decoder import Decoder, Samples

_FILTER_REACH_SAMPLES = 250  # At the lower rate. Farther audio changes a value by under 1e-6.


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
