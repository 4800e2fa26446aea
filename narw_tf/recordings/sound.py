"""Knowing a recording by its sound, whatever its name, place and format."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from narw_tf.audio.decoder import Decoder, Samples
from narw_tf.audio.resampling import resampled
from narw_tf.recordings import storage
from narw_tf.recordings.reading import open_audio, probe

_WHOLE_FRAMES = 2**18  # A file up to this long is digested whole.
_PLACES, _PLACE_FRAMES = 5, 4096
_SILENT = "silent-"
_COMPARED_S, _COMPARED_RATE_HZ = 30, 1000
_LEAST_CORRELATION = 0.8  # A lossy copy reaches it too.


def sound_digest(decoder: Decoder) -> str:
    """Digest a freshly opened file's rate, its length, and its samples at a few places."""
    return sound_digests(decoder)[0]


def sound_digests(decoder: Decoder) -> tuple[str, str]:
    """Return the `sound_digest`, and that of the opening alone, which stays as a file grows."""
    info = decoder.info
    if info.frames <= _WHOLE_FRAMES or not decoder.seeks_exactly:
        pieces = [next(decoder.blocks(), np.zeros((0, info.channels), np.float32))]
    else:
        firsts = np.linspace(0, info.frames - _PLACE_FRAMES, _PLACES).astype(int).tolist()
        pieces = [decoder.read(first, _PLACE_FRAMES) for first in firsts]
    return (
        _digest((info.rate_hz, info.channels, info.frames), pieces),
        _digest((info.rate_hz, info.channels), [pieces[0][:_PLACE_FRAMES]]),
    )


def read_digest(path: Path) -> str:
    """Return the `sound_digest` of a file, or an empty text if it cannot be read."""
    with storage.skipping_faults(), open_audio(path) as decoder:
        return sound_digest(decoder)
    return ""


def is_distinctive(digest: str) -> bool:
    """Whether a digest tells one recording from another. All silence is alike."""
    return bool(digest) and not digest.startswith(_SILENT)


def begin_alike(first: Path, second: Path, digests: tuple[str, str]) -> bool:
    """Whether two files begin with the same sound, perhaps at other rates or in other formats."""
    compare = _remembered_comparison if all(digests) else _comparison
    with storage.skipping_faults():
        return compare(first, second, digests)
    return False


def sounds_like(first: Samples, second: Samples) -> bool:
    """Whether two signals of one rate agree for as long as both last."""
    # Differences leave out offsets and rumble, in which recorders may be alike.
    length = min(len(first), len(second))
    one, other = (np.diff(signal[:length].astype(float), axis=0) for signal in (first, second))
    if not (one.any() and other.any()):
        return bool(one.any() == other.any())
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return bool(np.vdot(one, other) >= _LEAST_CORRELATION * lengths)


def read_opening(path: Path, rate_hz: int, samples: int) -> Samples:
    """Return a file's first samples at a rate, or all if it has fewer."""
    with open_audio(path) as decoder:
        opening = np.zeros((0, decoder.info.channels), np.float32)
        for piece in resampled(decoder.blocks(), decoder.info.rate_hz, rate_hz):
            opening = np.concatenate([opening, piece])
            if len(opening) >= samples:
                break
    return opening[:samples]


def _comparison(first: Path, second: Path, digests: tuple[str, str]) -> bool:
    """The digests are only for the cache, which must not answer for files that have changed."""
    rate_hz = min(_COMPARED_RATE_HZ, probe(first).rate_hz, probe(second).rate_hz)
    openings = [read_opening(path, rate_hz, _COMPARED_S * rate_hz) for path in (first, second)]
    return sounds_like(*openings)


_remembered_comparison = lru_cache(2**16)(_comparison)


def _digest(sizes: tuple[int, ...], pieces: list[Samples]) -> str:
    digest = hashlib.sha256(repr(sizes).encode())
    for piece in pieces:
        digest.update(piece.tobytes())
    is_silent = not any((piece != piece[:1]).any() for piece in pieces)
    return (_SILENT if is_silent else "") + digest.hexdigest()[:32]
