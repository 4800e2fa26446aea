"""Opening a file so that all the audio in it is read, at its own rate, or an error says why not."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.audio.headers import HEADER_REPAIRED, OK, TRUNCATED, Extent, find_extent
from narw_tf.audio.lossy import is_joined, mp3_has_all_bytes, mp3_states_length
from narw_tf.errors import InputError

MAX_RATE_HZ = 2_000_000
MAX_CHANNELS = 256

_BLOCK_VALUES = 2**18  # Frames times channels: 1 MB, which stays in the processor's cache.
_MAX_SAMPLE = 1e15  # A frame's power would soon overflow float32, and no call be found.
_UNKNOWN_FRAMES = 2**63 - 1
_SAMPLE_BYTES = {
    **dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 1),
    **{"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8},
}
# libsndfile takes up to five times as long as NumPy to turn these into the same floats.
_INTEGER_TYPES = {"PCM_16": "int16", "PCM_24": "int32", "PCM_32": "int32"}
_REMEDY = "replace or remove it"


@dataclass(frozen=True)
class AudioInfo:
    """What a file really holds, at its own rate.

    Attributes:
        status: `ok`; `truncated` if the file ends before it should; `header_repaired` if it holds
            more audio than its header says, or the header gives no length.
    """

    rate_hz: int
    channels: int
    frames: int
    status: str

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz

    @property
    def samples(self) -> int:
        """The length at the models' rate, rounded as the resampler does."""
        return (2 * self.frames * SAMPLE_RATE_HZ + self.rate_hz) // (2 * self.rate_hz)


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Else soundfile seeks after every read, which corrupts MP3 at the edges of blocks.
        return False


class _View(io.RawIOBase):
    """A file as if it began at `offset` and held `size` bytes."""

    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        self._file, self._offset, self._size = file, offset, size
        self.seek(0)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and position == 0:  # Not so the tags before the real end.
            position, whence = self._size, io.SEEK_SET
        shift = self._offset if whence == io.SEEK_SET else 0
        return self._file.seek(position + shift, whence) - self._offset

    def tell(self) -> int:
        return self._file.tell() - self._offset

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@dataclass(frozen=True)
class Decoder:
    path: Path
    info: AudioInfo
    _sound: _Sound

    @property
    def seeks_exactly(self) -> bool:
        return self._sound.subtype in _SAMPLE_BYTES

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        """All of a freshly opened file, as `(frames, channels)`."""
        step = _BLOCK_VALUES // self.info.channels
        for first in range(0, self.info.frames, step):
            yield self._next(first, min(step, self.info.frames - first))

    def read(self, first: int, frames: int) -> NDArray[np.float32]:
        """Any part of a file that `seeks_exactly`."""
        try:
            self._sound.seek(first)
        except soundfile.LibsndfileError:
            raise self._damaged(first + frames) from None
        return self._next(first, frames)

    def _next(self, first: int, frames: int) -> NDArray[np.float32]:
        integer_type = _INTEGER_TYPES.get(self._sound.subtype)
        try:
            block = self._sound.read(frames, dtype=integer_type or "float32", always_2d=True)
        except soundfile.LibsndfileError:
            raise self._damaged(first + frames) from None
        # OGG and MP3 decoders skip what is damaged, and all later times are then wrong.
        if len(block) < frames:
            raise self._damaged(first + frames)
        if integer_type:
            return np.asarray(np.multiply(block, -1 / np.iinfo(integer_type).min, dtype=np.float32))
        if not np.abs(block).max(initial=0) <= _MAX_SAMPLE:
            raise InputError(
                f"{self.path} holds samples that are NaN or infinite, or too large to be audio; "
                f"{_REMEDY}"
            )
        return np.asarray(block)

    def _damaged(self, frame: int) -> InputError:
        return InputError(
            f"{self.path} is damaged within its first {frame / self.info.rate_hz:.1f} s; {_REMEDY}"
        )


@contextmanager
def open_decoder(path: Path, *, check_end: bool = True) -> Iterator[Decoder]:
    """Open a file.

    Without `check_end`, which takes as long as decoding a clip, a cut-off FLAC or MP3 file raises
    when it is read, instead of having the status `truncated`.
    """
    with ExitStack() as stack:
        try:
            decoder = _open(path, stack, check_end)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise InputError(f"{path} is not readable audio ({cause}); {_REMEDY}") from None
        except OSError as error:
            raise InputError(f"cannot read {path} ({error.strerror}); {_REMEDY}") from None
        yield decoder


def _open(path: Path, stack: ExitStack, check_end: bool) -> Decoder:
    if path.is_fifo():  # Opening it would wait for ever.
        raise InputError(f"{path} is a pipe; save its audio to a file")
    file = stack.enter_context(path.open("rb"))

    def reopen(view_bytes: int | None = None) -> _Sound:
        source = _View(file, 0, view_bytes) if view_bytes else os.fsencode(path)
        sound: _Sound = stack.enter_context(_Sound(source))
        return sound

    sound = reopen()
    _check_limits(path, sound)
    if is_joined(file, sound.format):
        raise InputError(f"{path} is several files joined end to end; give the parts, or a WAV")
    frames, status = sound.frames, OK
    if extent := find_extent(file):
        frames, status = _chunked_frames(path, sound, extent), extent.status
        if status == HEADER_REPAIRED:
            sound = stack.enter_context(_without_header(file, sound, extent))
    elif sound.format == "OGG":
        is_cut = "lacks an end-of-stream bit" in sound.extra_info or frames == _UNKNOWN_FRAMES
        if is_cut:
            frames, status = _count_frames(reopen()), TRUNCATED
    elif sound.format == "MP3" and not mp3_states_length(file):
        # libsndfile guesses the length from the first frame's bit rate and stops there, which can
        # lose most of the audio. A file that seems far larger is read to its real end.
        size_bytes = 64 * path.stat().st_size
        frames = _count_frames(reopen(size_bytes))
        sound = reopen(size_bytes)
    elif frames == _UNKNOWN_FRAMES:
        frames, status = _count_frames(reopen()), HEADER_REPAIRED
    elif sound.format == "MP3" and mp3_has_all_bytes(file):
        pass  # Reading will show any damage, while a seek makes the decoder print false errors.
    elif check_end and frames and not _has_last_frame(reopen()):
        frames, status = _count_frames(reopen()), TRUNCATED
    return Decoder(path, AudioInfo(sound.samplerate, sound.channels, frames, status), sound)


def _check_limits(path: Path, sound: _Sound) -> None:
    if not SAMPLE_RATE_HZ <= sound.samplerate <= MAX_RATE_HZ:
        raise InputError(
            f"{path} is sampled at {sound.samplerate:,} Hz; use recordings made at "
            f"{SAMPLE_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz"
        )
    if sound.channels > MAX_CHANNELS:
        raise InputError(
            f"{path} has {sound.channels} channels; split it into files of at most {MAX_CHANNELS}"
        )


def _chunked_frames(path: Path, sound: _Sound, extent: Extent) -> int:
    if sound.subtype not in _SAMPLE_BYTES:
        if extent.status == HEADER_REPAIRED:
            raise InputError(
                f"{path} states a wrong length, which cannot be repaired for {sound.subtype} "
                "audio; convert it to plain WAV"
            )
        return int(sound.frames)
    present = extent.size_bytes // (_SAMPLE_BYTES[sound.subtype] * sound.channels)
    return int(present if extent.status == HEADER_REPAIRED else min(present, sound.frames))


def _without_header(file: BinaryIO, sound: _Sound, extent: Extent) -> _Sound:
    return _Sound(
        _View(file, extent.offset_bytes, extent.size_bytes),
        format="RAW",
        samplerate=sound.samplerate,
        channels=sound.channels,
        subtype=sound.subtype,
        endian=extent.byte_order if sound.endian == "FILE" else sound.endian,
    )


def _has_last_frame(sound: _Sound) -> bool:
    try:
        sound.seek(sound.frames - 1)
        return len(sound.read(1)) == 1
    except soundfile.LibsndfileError:
        return False


def _count_frames(sound: _Sound) -> int:
    """Decode as far as it goes."""
    block = np.empty((_BLOCK_VALUES // sound.channels, sound.channels), np.float32)
    frames = 0
    try:
        while count := len(sound.read(out=block)):
            frames += count
    except soundfile.LibsndfileError:
        return max(frames, int(sound.tell()))  # The read that failed still got this far.
    return frames
