"""The one way to read audio: whole, in blocks or in excerpts, always at the models' rate."""

import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.audio.decoder import AudioInfo, Decoder, open_decoder
from narw_tf.audio.headers import HEADER_REPAIRED, TRUNCATED
from narw_tf.errors import InputError
from narw_tf.settings import PathLike, usable_path

Samples = NDArray[np.float32]  # Of shape (samples, channels).

_FILTER_REACH_SAMPLES = 250  # Farther audio changes a resampled value by less than 1e-6.
_FAULTS = {TRUNCATED: "it ends early", HEADER_REPAIRED: "it states a wrong length or none"}


def probe(path: Path) -> AudioInfo:
    """Describe a file. Only a compressed file whose length is wrong or missing gets decoded.

    Raises:
        InputError: If the file is not readable audio.
    """
    with open_decoder(path) as decoder:
        return decoder.info


def stream_audio(path: PathLike, *, block_s: float = 60.0) -> Iterator[Samples]:
    """Yield all the audio of a file at 1 kHz, in constant memory.

    Args:
        path: A WAV, RF64, W64, FLAC, AIFF, OGG or MP3 file. One that is cut off, or whose header
            states a wrong length, gives all the audio that is there, and a warning with its status.
        block_s: The length of each block but the last, which may be shorter.

    Yields:
        Consecutive float32 blocks of shape `(samples, channels)`.

    Raises:
        InputError: If the file is not readable audio, or is damaged before its end.
    """
    if not 1 <= block_s * SAMPLE_RATE_HZ < math.inf:
        raise InputError(f"block_s={block_s} is not allowed; it must be 0.001 or more, and finite")
    block_samples = round(block_s * SAMPLE_RATE_HZ)
    with open_decoder(usable_path("path", path)) as decoder:
        if fault := _FAULTS.get(decoder.info.status):
            warnings.warn(
                f"{path} has the status {decoder.info.status}: {fault}, and the "
                f"{decoder.info.duration_s:g} s that it holds are read.",
                stacklevel=2,
            )
        waiting: list[Samples] = []
        for piece in _resampled(decoder):
            waiting.append(piece)
            if sum(map(len, waiting)) >= block_samples:
                joined = np.concatenate(waiting)
                *full, rest = np.split(joined, range(block_samples, len(joined) + 1, block_samples))
                yield from full
                waiting = [rest]
        if sum(map(len, waiting)):
            yield np.concatenate(waiting)


def read_audio(path: Path, *, max_s: float = math.inf) -> tuple[Samples, AudioInfo]:
    """Read a short file whole. One longer than `max_s` is refused before it is decoded."""
    with open_decoder(path, check_end=False) as decoder:
        if decoder.info.duration_s > max_s:
            raise InputError(
                f"{path} lasts {decoder.info.duration_s:.0f} s, which is too long for a clip; "
                "give recordings with --annotations, or remove it"
            )
        if not decoder.info.samples:
            raise InputError(f"{path} holds no audio; replace or remove it")
        return np.concatenate(list(_resampled(decoder))), decoder.info


def read_excerpts(path: Path, starts: Sequence[int], samples: int) -> Iterator[Samples]:
    """Yield the same values as `whole[start : start + samples]` for each of ascending `starts`.

    Only what is asked for is decoded, except in lossy formats, where seeking is not exact.
    """
    with open_decoder(path) as decoder:
        if any(not 0 <= start <= decoder.info.samples - samples for start in starts):
            raise InputError(
                f"{path} lasts only {decoder.info.duration_s:g} s; ask for audio within it"
            )
        if decoder.seeks_exactly:
            yield from (_excerpt(decoder, start, samples) for start in starts)
        else:
            # Read to the end first, as only the total shows that damage has shifted the times.
            yield from list(_excerpts_in_passing(decoder, starts, samples))


def resampled(blocks: Iterable[Samples], rate_hz: int) -> Iterator[Samples]:
    """Consecutive blocks at the models' rate, in pieces of any length."""
    if rate_hz == SAMPLE_RATE_HZ:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(rate_hz, SAMPLE_RATE_HZ, block.shape[1])
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)


def _resampled(decoder: Decoder) -> Iterator[Samples]:
    return resampled(decoder.blocks(), decoder.info.rate_hz)


def _excerpt(decoder: Decoder, start: int, samples: int) -> Samples:
    rate_hz = decoder.info.rate_hz
    if rate_hz == SAMPLE_RATE_HZ:
        return decoder.read(start, samples)
    # Begin at an instant that both rates sample, so that the phase is that of the whole file.
    period = SAMPLE_RATE_HZ // math.gcd(rate_hz, SAMPLE_RATE_HZ)
    begin = max(start - _FILTER_REACH_SAMPLES, 0) // period * period
    first = begin * rate_hz // SAMPLE_RATE_HZ
    last = (start + samples + _FILTER_REACH_SAMPLES) * rate_hz // SAMPLE_RATE_HZ
    frames = decoder.read(first, min(last, decoder.info.frames) - first)
    return np.asarray(soxr.resample(frames, rate_hz, SAMPLE_RATE_HZ)[start - begin :][:samples])


def _excerpts_in_passing(
    decoder: Decoder, starts: Sequence[int], samples: int
) -> Iterator[Samples]:
    wanted, end = deque(starts), 0
    recent = np.empty((0, decoder.info.channels), np.float32)
    for piece in _resampled(decoder):
        recent, end = np.concatenate([recent[-samples:], piece]), end + len(piece)
        while wanted and wanted[0] + samples <= end:
            yield recent[wanted.popleft() - end :][:samples].copy()
