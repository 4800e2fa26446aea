"""Decoding audio files to the models' sample rate."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.errors import InputError


@dataclass(frozen=True)
class AudioInfo:
    """What a file holds, at its own rate."""

    rate_hz: int
    channels: int
    frames: int
    status: str

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz


def probe(path: Path) -> AudioInfo:
    """Describe a file without decoding it."""
    try:
        info = soundfile.info(os.fsencode(path))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise InputError(f"{path} is not readable audio ({cause}); replace or remove it") from None
    return AudioInfo(info.samplerate, info.channels, info.frames, "ok")


def read_audio(path: Path) -> NDArray[np.float32]:
    """Return `(samples, channels)` at `SAMPLE_RATE_HZ`."""
    try:
        samples, rate_hz = soundfile.read(os.fsencode(path), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise InputError(f"{path} is not readable audio ({cause}); replace or remove it") from None
    if not np.isfinite(samples).all():
        raise InputError(f"{path} holds samples that are NaN or infinite; replace or remove it")
    if rate_hz != SAMPLE_RATE_HZ:
        samples = soxr.resample(samples, rate_hz, SAMPLE_RATE_HZ)
    if not len(samples):
        raise InputError(f"{path} holds no audio; replace or remove it")
    return np.asarray(samples)
