"""What the first and last bytes of a FLAC, MP3 or OGG file say about its length."""

import io
import re
from typing import BinaryIO

_OGG_PAGE = b"OggS\0"
_MAX_OGG_PAGE_BYTES = 65_307
_OGG_SERIAL = slice(14, 18)
_NEXT_MP3 = re.compile(rb"(TAG.{125})?(ID3[\2-\4]\0|\xff[\xe0-\xff])", re.DOTALL)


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
