"""What recorders write into their files about time: HARP, AudioMoth, Song Meter and GUANO."""

import re
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import BinaryIO, TypedDict

import numpy as np

from narw_tf.audio.headers import find_extent, harp_blocks, metadata_chunks, wave_format


class Header(TypedDict, total=False):
    """What a file says of its clock, in JSON values. Most files say nothing, and have no key.

    Attributes:
        source: `HARP`, `AudioMoth`, `Song Meter` or `GUANO`.
        start: In ISO 8601. None if no time in the file can be known, even from its name.
        restarts: Where recording went on after a pause: the position in the file, and the time
            since the start, both in seconds.
        warning: What the user should know, as the end of a sentence about the file.
    """

    source: str
    start: str | None
    restarts: list[list[float]]
    warning: str


HARP = "HARP"
TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T\.\w+$")

_MAX_DRIFT_S = 0.5  # Between a HARP block's stated time and the end of the block before it.
_MOTH_COMMENT = re.compile(
    rb"Recorded at (\d\d:\d\d:\d\d)(\.\d{1,6})? (\d\d)/(\d\d)/(\d{4}) "
    rb"\(UTC(?:([+-])(\d\d?)(?::([ \d]\d))?)?\)"
)
_MOTH_TRIGGER = re.compile(rb"threshold was|trigger", re.I)
_MOTH_BLOCK_BYTES = 512
_MOTH_COUNT_BITS = 32
_TIMESTAMPS = {
    b"guan": ("GUANO", re.compile(rb"^\s*Timestamp\s*:\s*(\d{4}-[^\r\n\0]+)", re.M)),
    b"wamd": ("Song Meter", re.compile(rb"\x05\0.\0\0\0(\d{4}-[-+:.\d TZ]{14,})", re.S)),
}


def read_header(file: BinaryIO, name: str) -> Header:
    """Return what a seekable file says of its clock. A file that is no audio says nothing.

    Only the headers are read, but for an AudioMoth's triggered recording, whose pauses are noted
    among its samples.
    """
    chunks = metadata_chunks(file)
    if b"harp" in chunks:
        return _harp_header(chunks)
    comment = chunks.get(b"LIST", b"")
    header = _moth_header(comment) or _timestamp_header(chunks)
    is_named_triggered = TRIGGERED_NAME.search(name)
    if is_named_triggered or (
        header.get("source") == "AudioMoth" and _MOTH_TRIGGER.search(comment)
    ):
        restarts = _moth_restarts(file, chunks)
        if restarts:
            header["restarts"] = restarts
        elif restarts is None and is_named_triggered:
            header["start"] = None
            header["warning"] = (
                "no clock time, as a triggered recording's pauses are lost when it is converted; "
                "give the original T.WAV, or expand it with the AudioMoth Configuration App"
            )
    return header


def harp_header(times: Iterable[tuple[float, str]]) -> Header:
    """Return the header of a HARP file from its blocks' positions, in seconds, and ISO times."""
    blocks = [(position_s, datetime.fromisoformat(time)) for position_s, time in times]
    if not blocks:
        # The time in the name would be wrong after the first pause.
        warning = "no clock time, as the HARP header cannot be understood; check it with Triton"
        return {"source": HARP, "start": None, "warning": warning}
    start = blocks[0][1]
    restarts, paused_s = [], 0.0
    for position_s, time in blocks[1:]:
        elapsed_s = (time - start).total_seconds()
        if abs(elapsed_s - position_s - paused_s) > _MAX_DRIFT_S:
            restarts.append([position_s, elapsed_s])
            paused_s = elapsed_s - position_s
    return {"source": HARP, "start": start.isoformat(), "restarts": restarts}


def _harp_header(chunks: Mapping[bytes, bytes]) -> Header:
    blocks = harp_blocks(chunks)
    if len({block.rate_hz for block in blocks}) > 1:
        warning = "no clock time, as the HARP blocks differ in their sample rate; split the file"
        return {"source": HARP, "start": None, "warning": warning}
    header = harp_header((block.position_s, block.time.isoformat()) for block in blocks)
    nominal_hz = wave_format(chunks).rate_hz
    if blocks and blocks[0].rate_hz != nominal_hz:
        header["warning"] = (
            f"read at the {blocks[0].rate_hz:,} Hz that the HARP blocks state, as in Triton; "
            f"other programs will use the nominal {nominal_hz:,} Hz, and show other positions"
        )
    return header


def _moth_header(comment: bytes) -> Header:
    found = _MOTH_COMMENT.search(comment)
    if not found:
        return {}
    time, fraction, day, month, year, sign, hours, minutes = map(bytes.decode, found.groups(b""))
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    try:
        start = datetime.fromisoformat(f"{year}-{month}-{day}T{time}{fraction}")
        zone = timezone(-offset if sign == "-" else offset)
    except ValueError:
        return {}
    return {"source": "AudioMoth", "start": start.replace(tzinfo=zone).isoformat()}


def _timestamp_header(chunks: Mapping[bytes, bytes]) -> Header:
    for chunk_name, (source, pattern) in _TIMESTAMPS.items():
        found = pattern.search(chunks.get(chunk_name, b""))
        if found and b":" in found[1]:
            with suppress(ValueError):
                # Wildlife Acoustics writes an offset's hour with one digit.
                text = re.sub(r"([+-])(\d:\d\d)$", r"\g<1>0\2", found[1].decode().strip())
                return {"source": source, "start": datetime.fromisoformat(text).isoformat()}
    return {}


def _moth_restarts(file: BinaryIO, chunks: Mapping[bytes, bytes]) -> list[list[float]] | None:
    """Find the pauses of a triggered recording. None if the file is not as the recorder wrote it.

    A pause is one block of 512 bytes, at a multiple of that in the file. Its first 32 samples are
    the bits, as ±1 and the lowest first, of the number of blocks that it stands for. The rest is 0.
    """
    extent, form = find_extent(file), wave_format(chunks)
    if extent is None or not form.rate_hz or form.frame_bytes != 2 or b"LIST" not in chunks:
        return None
    bytes_per_s = form.rate_hz * form.frame_bytes
    position = file.seek(extent.offset_bytes + -extent.offset_bytes % _MOTH_BLOCK_BYTES)
    restarts, skipped_bytes = [], 0
    while content := file.read(2048 * _MOTH_BLOCK_BYTES):
        whole = content[: len(content) - len(content) % _MOTH_BLOCK_BYTES]
        blocks = np.frombuffer(whole, "<i2").reshape(-1, _MOTH_BLOCK_BYTES // 2)
        bits, rest = np.split(blocks, [_MOTH_COUNT_BITS], axis=1)
        is_pause = (np.abs(bits) == 1).all(axis=1) & (bits == 1).any(axis=1) & ~rest.any(axis=1)
        for index in np.flatnonzero(is_pause).tolist():
            (count,) = struct.unpack("<I", np.packbits(bits[index] == 1, bitorder="little").data)
            skipped_bytes += (count - 1) * _MOTH_BLOCK_BYTES
            end = position + (index + 1) * _MOTH_BLOCK_BYTES - extent.offset_bytes
            if end < extent.size_bytes:
                restarts.append([end / bytes_per_s, (end + skipped_bytes) / bytes_per_s])
        position += len(content)
    return restarts
