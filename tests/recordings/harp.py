"""Writes simulated WAV files with the headers of HARPs and other recorders."""

import struct

import numpy as np


def chunk(name, body):
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def write_wave(path, sound=bytes(2000), rate_hz=1000, channels=1, before=b"", after=b""):
    """16-bit samples, between further chunks."""
    form = struct.pack("<HHIIHH", 1, channels, rate_hz, 2 * channels * rate_hz, 2 * channels, 16)
    chunks = chunk(b"fmt ", form) + before + chunk(b"data", sound) + after
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(chunk(b"RIFF", b"WAVE" + chunks))
    return path


def write_harp(path, blocks, rate_hz, version=1, nominal_hz=None):
    """`blocks` are pairs of a start time and int16 samples."""
    channels = np.atleast_2d(blocks[0][1].T).shape[0]
    floats = bytes(4 * channels) if version in (2, ord("2")) else b""
    harp = struct.pack("<B35xH18x", version, len(blocks)) + floats
    place = 52 + len(harp) + (32 + len(floats)) * len(blocks)
    for time, samples in blocks:
        harp += bytes([time.year - 2000, time.month, time.day, time.hour, time.minute, time.second])
        harp += struct.pack("<HII4xI8x", time.microsecond // 1000, place, samples.nbytes, rate_hz)
        harp += floats
        place += samples.nbytes
    sound = b"".join(samples.astype("<i2").tobytes() for _, samples in blocks)
    return write_wave(path, sound, nominal_hz or rate_hz, channels, before=chunk(b"harp", harp))
