"""What the headers of audio files state: the length, the metadata, and a HARP's blocks.

libsndfile believes a length that is too small and shortens one that is too large, both silently.
"""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import BinaryIO, Literal, NamedTuple

OK, TRUNCATED, HEADER_REPAIRED = "ok", "truncated", "header_repaired"

_WRAP_BYTES = 2**32
# What programs that write to a pipe put in place of a length that they do not know yet.
_PLACEHOLDERS = (0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000)
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}|\(c\) ")
_MAX_CHUNKS = 10_000
_MAX_FILE_BYTES = 2**43  # A damaged size must not lead farther than a disk can seek.
_MAX_PADDING_BYTES = 4096  # Some recorders fill up the last sector.
_METADATA = (b"fmt ", b"harp", b"LIST", b"guan", b"wamd")
_MAX_METADATA_BYTES = 2**23
_FLAC_APPLICATION, _FLAC_COMMENTS = 2, 4
_OGG_PAGE = b"OggS\0"
_MAX_OGG_PAGE_BYTES = 65_307
_OGG_SERIAL = slice(14, 18)
_NEXT_MP3 = re.compile(rb"(TAG.{125})?(ID3[\2-\4]\0|\xff[\xe0-\xff])", re.DOTALL)
_HARP_HEADER = struct.Struct("<B35xH18x")  # The version, and the number of blocks.
_HARP_BLOCK = struct.Struct("<6BH4xI4xI8x")  # Year to second, milliseconds, bytes, and rate.


@dataclass(frozen=True)
class _Container:
    byte_order: Literal["little", "big"]
    audio_chunk: bytes = b"data"
    first_chunk: int = 12
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_counts_header: bool = False

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes


_CONTAINERS = {
    b"RIFF": _Container("little"),
    b"RIFX": _Container("big"),
    b"RF64": _Container("little"),
    b"FORM": _Container("big", b"SSND"),
    b"riff": _Container("little", b"data", 40, 16, 8, 8, size_counts_header=True),
}


@dataclass(frozen=True)
class Extent:
    """Where the samples really lie in a file."""

    offset_bytes: int
    size_bytes: int
    byte_order: str
    status: str


class WaveFormat(NamedTuple):
    """A `fmt ` chunk's values, which are 0 if there is none."""

    channels: int
    rate_hz: int
    frame_bytes: int


class HarpBlock(NamedTuple):
    """A stretch that a HARP wrote to its disk at once."""

    position_s: float
    time: datetime
    rate_hz: int


def find_extent(file: BinaryIO) -> Extent | None:
    """The samples of a chunked file, or None for a file of another kind."""
    container = _CONTAINERS.get(_read(file, 0, 4))
    if container is None or (found := _audio_chunk(file, container)) is None:
        return None
    offset, stated = found
    end = file.seek(0, io.SEEK_END)
    present = max(end - offset, 0)
    wrapped = stated + (present - stated) // _WRAP_BYTES * _WRAP_BYTES
    if stated > present:
        size, status = present, HEADER_REPAIRED if stated in _PLACEHOLDERS else TRUNCATED
    elif _no_audio_after(file, container, offset + stated, end):
        size, status = stated, OK
    elif _no_audio_after(file, container, offset + wrapped, end):
        size, status = wrapped, HEADER_REPAIRED
    else:
        size, status = present, HEADER_REPAIRED
    return Extent(offset, size, container.byte_order, status)


def metadata_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """Return the chunks in which recorders describe a WAV file, or the FLAC file made of one."""
    kind = _read(file, 0, 4)
    if kind == b"fLaC":
        places = _flac_chunks(file)
    elif kind in (b"RIFF", b"RF64"):
        places = _chunks(file, _CONTAINERS[kind])
    else:
        return {}
    chunks: dict[bytes, bytes] = {}
    for name, body, size in places:
        if name in _METADATA and len(chunks.get(name, b"")) + size <= _MAX_METADATA_BYTES:
            chunks[name] = chunks.get(name, b"") + _read(file, body, size)
    return chunks


def wave_format(chunks: Mapping[bytes, bytes]) -> WaveFormat:
    return WaveFormat(*struct.unpack_from("<2xHI4xH", chunks.get(b"fmt ", b"").ljust(14, b"\0")))


def harp_blocks(chunks: Mapping[bytes, bytes]) -> list[HarpBlock]:
    """Return a HARP file's blocks. There are none if its `harp` chunk cannot be understood."""
    content, form = chunks.get(b"harp", b""), wave_format(chunks)
    blocks, position_s = [], 0.0
    try:
        version, count = _HARP_HEADER.unpack_from(content)
        # Version 2 adds a float for each channel, to the header and to each block. Some programs
        # write the version as a digit.
        extra = 4 * form.channels if version in (2, ord("2")) else 0
        for index in range(count):
            at = _HARP_HEADER.size + extra + index * (_HARP_BLOCK.size + extra)
            year, *day_and_time, milliseconds, size, rate_hz = _HARP_BLOCK.unpack_from(content, at)
            time = datetime(2000 + year, *day_and_time) + timedelta(milliseconds=milliseconds)
            blocks.append(HarpBlock(position_s, time, rate_hz or form.rate_hz))
            position_s += size / form.frame_bytes / blocks[-1].rate_hz
    except (struct.error, ValueError, ZeroDivisionError):
        return []
    return blocks


def flac_without_length(file: BinaryIO) -> bytes:
    """Return the first bytes of a FLAC file, changed to say that its length is unknown."""
    start = _after_tag(file)
    file.seek(0)
    head = bytearray(file.read(start + 26))
    head[-5:] = [head[-5] & 0xF0, 0, 0, 0, 0]  # STREAMINFO's 36 bits that count the samples.
    return bytes(head)


def mp3_states_length(file: BinaryIO) -> bool:
    return _mp3_counts(file) is not None


def mp3_has_all_bytes(file: BinaryIO) -> bool:
    first_frame, size_bytes = _mp3_counts(file) or (0, 0)
    return size_bytes > 0 and first_frame + size_bytes <= file.seek(0, io.SEEK_END)


def is_joined(file: BinaryIO, format_name: str) -> bool:
    """Whether several files were put end to end, of which libsndfile reads only the first."""
    if format_name == "OGG":
        file.seek(0)
        serial = file.read(_OGG_SERIAL.stop)[_OGG_SERIAL]
        file.seek(max(file.seek(0, io.SEEK_END) - _MAX_OGG_PAGE_BYTES, 0))
        tail = file.read()
        last_serial = tail[tail.rfind(_OGG_PAGE) :][_OGG_SERIAL]
        return len(last_serial) == len(serial) and last_serial != serial
    if format_name == "MP3" and (counts := _mp3_counts(file)):
        first_frame, size_bytes = counts
        file.seek(first_frame + size_bytes)
        return size_bytes > 0 and _NEXT_MP3.match(file.read(256)) is not None
    return False


def _after_tag(file: BinaryIO) -> int:
    file.seek(0)
    tag = file.read(10)
    tag_bytes = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    return tag_bytes if tag.startswith(b"ID3") else 0


def _mp3_counts(file: BinaryIO) -> tuple[int, int] | None:
    """If the first frame counts the others: its offset, and their stated size in bytes or 0."""
    first_frame = file.seek(_after_tag(file))
    found = re.search(rb"(?:Xing|Info)...(.)....(....)", file.read(64), re.DOTALL)
    if not found:
        return None
    has_both_counts = found[1][0] & 3 == 3
    return first_frame, int.from_bytes(found[2], "big") if has_both_counts else 0


def _chunks(file: BinaryIO, container: _Container) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, offset and size of each chunk. RF64 states its audio's size beforehand."""
    position, long_size = container.first_chunk, None
    is_after_audio = False
    for _ in range(_MAX_CHUNKS):
        name, body, size = _chunk(file, container, position)
        if not name or (is_after_audio and not _CHUNK_NAME.fullmatch(name)):
            return
        if name == b"ds64":
            long_size = int.from_bytes(_read(file, body + 8, 8), "little")
        if name == container.audio_chunk:
            size = size if long_size is None else long_size
            is_after_audio = True
        yield name, body, size
        position = min(_aligned(container, body + size), _MAX_FILE_BYTES)


def _flac_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield the WAV chunks that `flac --keep-foreign-metadata` keeps, and the comments as LIST."""
    position = 4
    for _ in range(_MAX_CHUNKS):
        head = _read(file, position, 16)
        if len(head) < 16:
            return
        is_last, kind = divmod(head[0], 128)
        size = int.from_bytes(head[1:4], "big")
        if kind == _FLAC_APPLICATION and head[4:8] == b"riff":
            yield head[8:12], position + 16, max(size - 12, 0)
        elif kind == _FLAC_COMMENTS:
            yield b"LIST", position + 4, size
        if is_last:
            return
        position += 4 + size


def _audio_chunk(file: BinaryIO, container: _Container) -> tuple[int, int] | None:
    """The offset of the first sample, and the stated size of all."""
    for name, body, size in _chunks(file, container):
        if name == container.audio_chunk:
            lead = 8 + int.from_bytes(_read(file, body, 4), "big") if name == b"SSND" else 0
            return body + lead, max(size - lead, 0)
    return None


def _no_audio_after(file: BinaryIO, container: _Container, position: int, end: int) -> bool:
    # Not every writer pads a chunk of odd size.
    starts = {position, _aligned(container, position)}
    return any(_is_metadata(file, container, start, end) for start in starts)


def _is_metadata(file: BinaryIO, container: _Container, position: int, end: int) -> bool:
    """Whether only chunks, tags and padding lie between `position` and the end."""
    for _ in range(_MAX_CHUNKS):
        if end - position < container.header_bytes:
            return True
        rest = _read(file, position, _MAX_PADDING_BYTES)
        is_short = end - position <= _MAX_PADDING_BYTES
        if re.match(rb"ID3[\2-\4]\0", rest) or (is_short and re.match(rb"TAG|LIST|\0*\Z", rest)):
            return True
        name, body, size = _chunk(file, container, position)
        if not _CHUNK_NAME.fullmatch(name) or body + size > end:
            return False
        position = _aligned(container, body + size)
    return False


def _chunk(file: BinaryIO, container: _Container, position: int) -> tuple[bytes, int, int]:
    """A chunk's name, which is empty past the end, and the offset and size of its body."""
    header = _read(file, position, container.header_bytes)
    size = int.from_bytes(header[container.name_bytes :], container.byte_order)
    if container.size_counts_header:
        size = max(size - container.header_bytes, 0)
    return header[:4], position + container.header_bytes, size


def _aligned(container: _Container, position: int) -> int:
    return position + -position % container.alignment


def _read(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
