"""What the headers of audio files state: the length, and a HARP recorder's times.

libsndfile believes a length that is too small and shortens one that is too large, both silently.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import BinaryIO, Literal

OK, TRUNCATED, HEADER_REPAIRED = "ok", "truncated", "header_repaired"

_WRAP_BYTES = 2**32
# What programs that write to a pipe put in place of a length that they do not know yet.
_PLACEHOLDERS = (0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000)
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}|\(c\) ")
_MAX_CHUNKS = 10_000
_MAX_PADDING_BYTES = 4096  # Some recorders fill up the last sector.
_HARP_HEADER = struct.Struct("<36xH18x")  # The number of blocks.
_HARP_BLOCK = struct.Struct("<6BH4xI16x")  # Year to second, milliseconds, and length in bytes.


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


def harp_blocks(file: BinaryIO) -> list[tuple[float, datetime]] | None:
    """Return where each block of a HARP file begins, in seconds, and its time.

    The list is empty if the `harp` chunk cannot be understood, and None if there is none.
    """
    if _read(file, 0, 4) != b"RIFF":
        return None
    chunks = {name: (body, size) for name, body, size in _chunks(file, _CONTAINERS[b"RIFF"])}
    if not {b"harp", b"fmt "} <= chunks.keys():
        return None
    bytes_per_s = int.from_bytes(_read(file, chunks[b"fmt "][0] + 8, 4), "little")
    content, blocks, position = _read(file, *chunks[b"harp"]), [], 0
    try:
        (count,) = _HARP_HEADER.unpack_from(content)
        for index in range(count):
            at = _HARP_HEADER.size + index * _HARP_BLOCK.size
            year, *day_and_time, milliseconds, size = _HARP_BLOCK.unpack_from(content, at)
            time = datetime(2000 + year, *day_and_time) + timedelta(milliseconds=milliseconds)
            blocks.append((position / bytes_per_s, time))
            position += size
    except (struct.error, ValueError, ZeroDivisionError):
        return []
    return blocks


def _chunks(file: BinaryIO, container: _Container) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, offset and size of each chunk, up to the one with the audio."""
    position = container.first_chunk
    for _ in range(_MAX_CHUNKS):
        name, body, size = _chunk(file, container, position)
        yield name, body, size
        if name in (b"", container.audio_chunk):
            return
        position = _aligned(container, body + size)


def _audio_chunk(file: BinaryIO, container: _Container) -> tuple[int, int] | None:
    """The offset of the first sample, and the stated size of all."""
    long_size = None
    for name, body, size in _chunks(file, container):
        if name == b"ds64":
            long_size = int.from_bytes(_read(file, body + 8, 8), "little")
        if name == container.audio_chunk:
            lead = 8 + int.from_bytes(_read(file, body, 4), "big") if name == b"SSND" else 0
            return body + lead, max(size - lead, 0) if long_size is None else long_size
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
