"""Writes simulated HARP files."""

import struct


def write_harp(path, blocks, rate_hz):
    """`blocks` are pairs of a start time and int16 samples."""

    def chunk(name, body):
        return name + len(body).to_bytes(4, "little") + body

    harp = b"\x01" + bytes(35) + struct.pack("<H18x", len(blocks))
    place = 108 + 32 * len(blocks)
    for time, samples in blocks:
        harp += bytes([time.year - 2000, time.month, time.day, time.hour, time.minute, time.second])
        harp += struct.pack("<HII4xI8x", time.microsecond // 1000, place, samples.nbytes, rate_hz)
        place += samples.nbytes
    form = struct.pack("<HHIIHH", 1, 1, rate_hz, 2 * rate_hz, 2, 16)
    sound = b"".join(samples.astype("<i2").tobytes() for _, samples in blocks)
    chunks = chunk(b"fmt ", form) + chunk(b"harp", harp) + chunk(b"data", sound)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(chunk(b"RIFF", b"WAVE" + chunks))
    return path
