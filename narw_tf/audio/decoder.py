"""Decoding one open file so that all the audio in it is read, or an error says why not."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from narw_tf.audio import headers
from narw_tf.audio.headers import HEADER_REPAIRED, OK, TRUNCATED, Extent, find_extent
from narw_tf.errors import InputError

Samples = NDArray[np.float32]  # Of shape (samples, channels).

MIN_RATE_HZ, MAX_RATE_HZ = 50, 2_000_000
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
        bit_depth: None for a lossy format, which has none.
    """

    rate_hz: int
    channels: int
    frames: int
    status: str
    bit_depth: int | None = field(default=None, compare=False)

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz

    def samples_at(self, rate_hz: int) -> int:
        """Return the length at another rate, rounded as the resampler does."""
        return (2 * self.frames * rate_hz + self.rate_hz) // (2 * self.rate_hz)


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Else soundfile seeks after every read, which corrupts MP3 at the edges of blocks.
        return False


class _View(io.RawIOBase):
    """A file with a position of its own, as if it began at `offset` and held `size` bytes.

    `head` takes the place of its first bytes.
    """

    def __init__(self, file: BinaryIO, size: int, offset: int = 0, head: bytes = b"") -> None:
        self._file, self._size, self._offset, self._head = file, size, offset, head
        self._position = 0

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and position:  # Tags lie before the real end.
            position += self._file.seek(0, io.SEEK_END) - self._offset - self._size
        self._position = max(position + (0, self._position, self._size)[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset + self._position)
        content = self._file.read(len(buffer))
        head = self._head[self._position :][: len(content)]
        buffer[: len(content)] = head + content[len(head) :]
        self._position += len(content)
        return len(content)


@dataclass(frozen=True)
class _Pcm:
    """Little-endian samples of 16 or 24 bits, which NumPy reads faster than libsndfile."""

    file: BinaryIO
    offset_bytes: int
    sample_bytes: int
    channels: int

    def read(self, first: int, frames: int) -> Samples:
        frame_bytes = self.sample_bytes * self.channels
        # A 24-bit sample is read together with the byte before it, which is then shifted out.
        lead = self.sample_bytes - 2
        self.file.seek(self.offset_bytes + first * frame_bytes - lead)
        content = self.file.read(frames * frame_bytes + lead)
        shape = max(len(content) - lead, 0) // frame_bytes, self.channels
        samples = np.empty(shape, np.float32)
        if not samples.size:
            return samples
        strides = frame_bytes, self.sample_bytes
        if lead:
            np.right_shift(np.ndarray(shape, "<i4", content, strides=strides), 8, out=samples)
        else:
            samples[:] = np.ndarray(shape, "<i2", content, strides=strides)
        samples *= 2.0 ** (1 - 8 * self.sample_bytes)
        return samples


@dataclass(frozen=True)
class Decoder:
    """An open file.

    Attributes:
        name: What errors call it.
        invalid: The column and the whole second of each sample read so far that was NaN, infinite
            or too large to be audio. Such a sample is read as 0.
    """

    name: str
    info: AudioInfo
    _sound: _Sound
    _pcm: _Pcm | None
    invalid: set[tuple[int, int]] = field(default_factory=set)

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
        if self._pcm:
            samples = self._pcm.read(first, frames)
            if len(samples) < frames:
                raise self._damaged(first + frames)
            return samples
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
            rows, columns = np.nonzero(~(np.abs(block) <= _MAX_SAMPLE))
            block[rows, columns] = 0
            seconds = (first + rows) // self.info.rate_hz
            self.invalid.update(zip(columns.tolist(), seconds.tolist(), strict=True))
        return np.asarray(block)

    def _damaged(self, frame: int) -> InputError:
        return InputError(
            f"{self.name} is damaged within its first {frame / self.info.rate_hz:.1f} s; {_REMEDY}"
        )


@contextmanager
def open_decoder(file: BinaryIO, name: str, *, check_end: bool = True) -> Iterator[Decoder]:
    """Begin to decode a seekable file, which errors call `name`.

    Without `check_end`, which takes as long as decoding a clip, a cut-off FLAC or MP3 file raises
    when it is read, instead of having the status `truncated`.
    """
    with ExitStack() as stack:
        try:
            decoder = _open(file, name, stack, check_end)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise InputError(f"{name} is not readable audio ({cause}); {_REMEDY}") from None
        yield decoder


def _open(file: BinaryIO, name: str, stack: ExitStack, check_end: bool) -> Decoder:
    size_bytes = file.seek(0, io.SEEK_END)

    def reopen(size: int = size_bytes, head: bytes = b"") -> _Sound:
        # libsndfile reads a local file faster by itself than through Python.
        is_plain = isinstance(file, io.BufferedReader) and (size, head) == (size_bytes, b"")
        source = _native_name(file) if is_plain else _View(file, size, head=head)
        sound: _Sound = stack.enter_context(_Sound(source))
        return sound

    sound = reopen()
    # A HARP's blocks state its true rate, which the format chunk may not.
    blocks = headers.harp_blocks(headers.metadata_chunks(file))
    rate_hz = blocks[0].rate_hz if blocks else sound.samplerate
    _check_limits(name, rate_hz, sound.channels)
    if headers.is_joined(file, sound.format):
        raise InputError(f"{name} is several files joined end to end; give the parts, or a WAV")
    frames, status, pcm = sound.frames, OK, None
    extent = find_extent(file)
    if extent:
        frames, status = _chunked_frames(name, sound, extent), extent.status
        if extent.byte_order == "little" and sound.subtype in ("PCM_16", "PCM_24"):
            pcm = _Pcm(file, extent.offset_bytes, _SAMPLE_BYTES[sound.subtype], sound.channels)
        if status == HEADER_REPAIRED:
            sound = stack.enter_context(_without_header(file, sound, extent))
    elif sound.format == "OGG":
        is_cut = "lacks an end-of-stream bit" in sound.extra_info or frames == _UNKNOWN_FRAMES
        if is_cut:
            frames, status = _count_frames(reopen()), TRUNCATED
    elif sound.format == "MP3" and not headers.mp3_states_length(file):
        # libsndfile guesses the length from the first frame's bit rate and stops there, which can
        # lose most of the audio. A file that seems far larger is read to its real end.
        frames, sound = _count_frames(reopen(64 * size_bytes)), reopen(64 * size_bytes)
    elif frames == _UNKNOWN_FRAMES:
        frames, status = _count_frames(reopen()), HEADER_REPAIRED
    elif sound.format == "MP3" and headers.mp3_has_all_bytes(file):
        pass  # Reading will show any damage, while a seek makes the decoder print false errors.
    elif sound.format == "FLAC":
        # libsndfile stops at the stated length, so only a file that states none shows its real end.
        head = headers.flac_without_length(file)
        last_frames = _frames_from(reopen(head=head), frames - 1)
        if last_frames > 1:
            frames, status = _count_frames(reopen(head=head)), HEADER_REPAIRED
            sound = reopen(head=head)
        elif check_end and not last_frames and not _frames_from(reopen(), frames - 1):
            frames, status = _count_frames(reopen()), TRUNCATED
    elif check_end and frames and not _frames_from(reopen(), frames - 1):
        frames, status = _count_frames(reopen()), TRUNCATED
    bit_depth = 8 * _SAMPLE_BYTES.get(sound.subtype, 0) or None
    info = AudioInfo(rate_hz, sound.channels, frames, status, bit_depth)
    return Decoder(name, info, sound, pcm)


def _native_name(file: BinaryIO) -> str | bytes:
    # Windows reads bytes in its local code page. Elsewhere, a name need not be valid text.
    return os.fsdecode(file.name) if os.name == "nt" else os.fsencode(file.name)


def _check_limits(name: str, rate_hz: int, channels: int) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"{name} is sampled at {rate_hz:,} Hz; use recordings made at "
            f"{MIN_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz"
        )
    if channels > MAX_CHANNELS:
        raise InputError(
            f"{name} has {channels} channels; split it into files of at most {MAX_CHANNELS}"
        )


def _chunked_frames(name: str, sound: _Sound, extent: Extent) -> int:
    if sound.subtype not in _SAMPLE_BYTES:
        if extent.status == HEADER_REPAIRED:
            raise InputError(
                f"{name} states a wrong length, which cannot be repaired for {sound.subtype} "
                "audio; convert it to plain WAV"
            )
        return int(sound.frames)
    present = extent.size_bytes // (_SAMPLE_BYTES[sound.subtype] * sound.channels)
    return int(present if extent.status == HEADER_REPAIRED else min(present, sound.frames))


def _without_header(file: BinaryIO, sound: _Sound, extent: Extent) -> _Sound:
    return _Sound(
        _View(file, extent.size_bytes, extent.offset_bytes),
        format="RAW",
        samplerate=sound.samplerate,
        channels=sound.channels,
        subtype=sound.subtype,
        endian=extent.byte_order if sound.endian == "FILE" else sound.endian,
    )


def _frames_from(sound: _Sound, frame: int) -> int:
    """Count the frames that can be read from one on, up to 2."""
    count = 0
    with suppress(soundfile.LibsndfileError):
        sound.seek(frame)
        count += len(sound.read(1))
        count += len(sound.read(1))
    return count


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
