"""Reading audio at any rate: whole, in blocks, in excerpts, or across the joins of files.

A file that was sampled below the rate asked for is refused, as a part of the band would be missing,
unless `min_rate_hz` allows it.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from narw_tf.audio.decoder import AudioInfo, Decoder, Samples, open_decoder
from narw_tf.audio.headers import HEADER_REPAIRED, TRUNCATED
from narw_tf.audio.resampling import resampled, resampled_excerpt
from narw_tf.errors import InputError
from narw_tf.recordings.storage import as_path, is_remote, open_bytes, read_ahead, stat
from narw_tf.settings import PathLike

# The file that a file is joined to: before it for −1, after it for 1.
Neighbour = Callable[[Path, int], Path | None]

INVALID_SAMPLES = "samples that are NaN or infinite, or too large to be audio"
_DENSE_BYTES = 2**20  # With an excerpt in every so many, a URL is quicker to read through.
_FAULTS = {TRUNCATED: "it ends early", HEADER_REPAIRED: "it states a wrong length or none"}


@contextmanager
def open_audio(
    path: Path, min_rate_hz: float = 0, *, check_end: bool = True, whole: bool = False
) -> Iterator[Decoder]:
    """Open a file to decode parts of it, or the `whole`. Raises InputError if it is no audio."""
    with (
        open_bytes(path, whole=whole) as file,
        open_decoder(file, str(path), check_end=check_end) as decoder,
    ):
        if decoder.info.rate_hz < min_rate_hz:
            raise InputError(
                f"{path} is sampled at {decoder.info.rate_hz:,} Hz; use recordings made at "
                f"{min_rate_hz:,.0f} Hz or more"
            )
        yield decoder


def probe(path: Path) -> AudioInfo:
    """Describe a file. Only a compressed file whose length is wrong or missing gets decoded."""
    with open_audio(path) as decoder:
        return decoder.info


def stream_audio(
    path: PathLike, *, block_s: float = 60.0, rate_hz: int = 1000
) -> Iterator[Samples]:
    """Yield all the audio of a file, in constant memory.

    Args:
        path: A WAV, RF64, W64, FLAC, AIFF, OGG or MP3 file, or its URL. One that is cut off,
            states a wrong length or holds NaN gives all the audio that is there, and a warning.
        block_s: The length of each block but the last, which may be shorter.
        rate_hz: The rate of the blocks, such as a model's `sample_rate_hz`.

    Yields:
        Consecutive float32 blocks of shape `(samples, channels)`.

    Raises:
        InputError: If the file is not readable audio, is damaged before its end, or was sampled
            below `rate_hz`.

    Example:
        peak = max(abs(block).max() for block in narw_tf.stream_audio("day.flac"))
    """
    if not 1 <= block_s * rate_hz < math.inf:
        raise InputError(f"block_s={block_s} is not allowed; it must be finite, and hold a sample")
    with open_audio(as_path(path, "path"), rate_hz, whole=True) as decoder:
        fault = _FAULTS.get(decoder.info.status)
        if fault:
            warnings.warn(
                f"{path} has the status {decoder.info.status}: {fault}, and the "
                f"{decoder.info.duration_s:g} s that it holds are read.",
                stacklevel=2,
            )
        yield from in_blocks(_resampled(decoder, rate_hz), round(block_s * rate_hz))
        if decoder.invalid:
            warnings.warn(f"{path} holds {INVALID_SAMPLES}, which were read as 0.", stacklevel=2)


def in_blocks(pieces: Iterable[Samples], block_samples: int) -> Iterator[Samples]:
    """Cut and join pieces into blocks of one length. The last may be shorter."""
    waiting: list[Samples] = []
    count = 0
    for piece in pieces:
        waiting.append(piece)
        count += len(piece)
        if count >= block_samples:
            edges = range(block_samples, count + 1, block_samples)
            *full, rest = np.split(np.concatenate(waiting), edges)
            yield from full
            waiting, count = [rest], len(rest)
    if count:
        yield np.concatenate(waiting)


def read_audio(
    path: Path, rate_hz: int, *, max_s: float = math.inf, min_rate_hz: float | None = None
) -> tuple[Samples, AudioInfo]:
    """Read a clip whole. A file longer than `max_s` is refused before it is decoded."""
    with open_audio(path, min_rate_hz or rate_hz, check_end=False, whole=True) as decoder:
        if decoder.info.duration_s > max_s:
            raise InputError(
                f"{path} lasts {decoder.info.duration_s:.0f} s, which is too long for a clip; "
                "give recordings with --annotations, or remove it"
            )
        if not decoder.info.samples_at(rate_hz):
            raise InputError(f"{path} holds no audio; replace or remove it")
        samples = np.concatenate(list(_resampled(decoder, rate_hz)))
        if decoder.invalid:
            raise InputError(f"{path} holds {INVALID_SAMPLES}; replace or remove it")
        return samples, decoder.info


def read_excerpts(
    path: Path,
    starts: Sequence[int],
    samples: int,
    rate_hz: int,
    *,
    min_rate_hz: float | None = None,
) -> Iterator[Samples]:
    """Yield the same values as `whole[start : start + samples]` for each of ascending `starts`.

    Only what is asked for is decoded, except in lossy formats, where seeking is not exact.
    """
    with open_audio(path, min_rate_hz or rate_hz) as decoder:
        if any(not 0 <= start <= decoder.info.samples_at(rate_hz) - samples for start in starts):
            raise InputError(
                f"{path} lasts only {decoder.info.duration_s:g} s; ask for audio within it"
            )
        yield from _excerpts(decoder, starts, samples, rate_hz)


def read_spans(
    path: Path, starts: Sequence[int], samples: int, rate_hz: int, neighbour: Neighbour
) -> list[Samples]:
    """Read excerpts, at any rate, that may begin before the file or end after it.

    What lies outside comes from the files that are joined to it, or is 0 where there is none.
    """

    def fetched(first: int) -> Samples:
        with open_audio(path) as decoder:
            return resampled_excerpt(decoder, first, length, rate_hz)

    has_many = is_remote(path) and len(starts) > 1
    is_dense = has_many and stat(path).size_bytes < len(starts) * _DENSE_BYTES
    with open_audio(path, whole=is_dense) as decoder:
        total = decoder.info.samples_at(rate_hz)
        length = min(samples, total)
        firsts = np.clip(starts, 0, total - length).tolist()
        if has_many and not is_dense and decoder.seeks_exactly:
            own = list(read_ahead(fetched, firsts, lambda _: path))
        else:
            own = list(_excerpts(decoder, firsts, length, rate_hz))
    spans = []
    for start, first, audio in zip(starts, firsts, own, strict=True):
        before, after = np.clip([-start, start + samples - total], 0, samples).tolist()
        span = np.zeros((samples, audio.shape[1]), np.float32)
        span[before : samples - after] = audio[max(start - first, 0) :][: samples - before - after]
        if before and (earlier := neighbour(path, -1)):
            at = probe(earlier).samples_at(rate_hz) + start
            span[:before] = read_spans(earlier, [at], before, rate_hz, neighbour)[0]
        if after and (later := neighbour(path, 1)):
            span[-after:] = read_spans(later, [max(start - total, 0)], after, rate_hz, neighbour)[0]
        spans.append(span)
    return spans


def _resampled(decoder: Decoder, rate_hz: int) -> Iterator[Samples]:
    return resampled(decoder.blocks(), decoder.info.rate_hz, rate_hz)


def _excerpts(
    decoder: Decoder, starts: Sequence[int], samples: int, rate_hz: int
) -> Iterable[Samples]:
    if decoder.seeks_exactly:
        return (resampled_excerpt(decoder, start, samples, rate_hz) for start in starts)
    # Read to the end, as only the total shows that damage has shifted the times.
    wanted, end, excerpts = deque(starts), 0, []
    recent = np.empty((0, decoder.info.channels), np.float32)
    for piece in _resampled(decoder, rate_hz):
        recent, end = np.concatenate([recent[-samples:], piece]), end + len(piece)
        while wanted and wanted[0] + samples <= end:
            excerpts.append(recent[wanted.popleft() - end :][:samples].copy())
    return excerpts
