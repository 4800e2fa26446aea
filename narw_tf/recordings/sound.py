"""The digest by which a recording is known, whatever its name, place and format."""

import hashlib

import numpy as np

from narw_tf.audio.decoder import Decoder

_WHOLE_FRAMES = 2**18  # A file up to this long is digested whole.
_PLACES, _PLACE_FRAMES = 5, 4096


def sound_digest(decoder: Decoder) -> str:
    """Digest a freshly opened file's rate, its length, and its samples at a few places."""
    info = decoder.info
    digest = hashlib.sha256(repr((info.rate_hz, info.channels, info.frames)).encode())
    if info.frames <= _WHOLE_FRAMES or not decoder.seeks_exactly:
        digest.update(next(decoder.blocks(), b""))
    else:
        for first in np.linspace(0, info.frames - _PLACE_FRAMES, _PLACES).astype(int).tolist():
            digest.update(decoder.read(first, _PLACE_FRAMES))
    return digest.hexdigest()[:32]
