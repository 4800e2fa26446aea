"""The clocks that recorders write into their files."""

import io
import json
import struct
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.recordings.reading import probe
from narw_tf.recordings.recording import (
    clock_warnings,
    describe_recordings,
    harp_header,
    list_recordings,
    read_header,
)
from tests.recordings.harp import chunk, write_harp, write_wave

BEGAN = datetime(2017, 7, 16, 23, 50)
TRIGGER = " Amplitude threshold was 512."


def noise(frames, channels=1):
    return np.random.default_rng(0).integers(-999, 999, (frames, channels), np.int16)


def moth_text(zone="UTC+2"):
    return f"Recorded at 12:00:00 01/05/2023 ({zone}) by AudioMoth 24F319055FDF2F5B."


def moth(zone="UTC+2", more=""):
    """With the `fmt ` chunk, the 488 bytes of an AudioMoth's header."""
    comment = chunk(b"ICMT", (moth_text(zone) + more).encode().ljust(384, b"\0"))
    return chunk(b"LIST", b"INFO" + comment + chunk(b"IART", bytes(32)))


def guano(time):
    return chunk(b"guan", f"GUANO|Version: 1.0\nWA|Timestamp: 2001\nTimestamp:  {time} \n".encode())


def wamd(time):
    return chunk(b"wamd", struct.pack("<HIHHI", 0, 2, 1, 5, len(time)) + time.encode() + b"\x14\0")


@pytest.mark.parametrize("name", ["20230501_120000.WAV", "644FAA20.WAV"])
@pytest.mark.parametrize(
    ("chunks", "ending"),
    [
        ({"before": moth("UTC")}, "+00:00"),
        ({"before": moth("UTC-3:30")}, "-03:30"),
        ({"before": moth("UTC+10")}, "+10:00"),
        ({"after": guano("2023-05-01T12:00:00-04:00")}, "-04:00"),
        ({"after": guano("2023-05-01 12:00:00-4:00")}, "-04:00"),
        ({"before": guano("2023-05-01T12:00:00.000Z")}, "+00:00"),
        ({"after": guano("2023-05-01T12:00:00")}, ""),
        ({"after": wamd("2023-05-01 12:00:00-05:00")}, "-05:00"),
    ],
)
def test_a_header_gives_its_time_and_zone(tmp_path, name, chunks, ending):
    (recording,) = list_recordings([write_wave(tmp_path / name, **chunks)])
    assert recording.start.isoformat() == f"2023-05-01T12:00:00{ending}"
    assert not recording.clock_warning


def test_a_comment_that_a_conversion_to_flac_kept_still_counts(tmp_path):
    with soundfile.SoundFile(tmp_path / "20230501_120000.flac", "w", 1000, 1) as file:
        file.comment = moth_text()
        file.write(noise(1000))
    assert list_recordings([tmp_path])[0].start.isoformat() == "2023-05-01T12:00:00+02:00"


@pytest.mark.parametrize(
    ("name", "timezone", "start", "warning"),
    [
        ("20230501_120000.wav", "Europe/Oslo", "12:00:00+02:00", ""),
        ("20230501_120001.wav", None, "12:00:01+02:00", ""),
        ("20230501T100000Z.wav", None, "10:00:00+00:00", ""),
        ("20230501_100000.wav", "UTC", "12:00:00+02:00", "not --timezone=UTC"),
        ("20230501_120000.wav", "UTC", "12:00:00+02:00", "UTC+02:00, which is used"),
        ("20230501_100000.wav", None, "12:00:00+02:00", "another zone"),
        ("20230501_120712.wav", None, "12:07:12+02:00", "different times"),
        ("20230501T120000Z.wav", None, "12:00:00+00:00", "different times"),
    ],
)
def test_a_header_beside_a_name_and_a_flag(tmp_path, name, timezone, start, warning):
    recordings = list_recordings([write_wave(tmp_path / name, before=moth())], timezone)
    assert recordings[0].start.isoformat() == f"2023-05-01T{start}"
    warnings = list(clock_warnings(recordings))
    assert [name in text and warning in text for text in warnings] == [True] * bool(warning)


def test_pieces_of_a_file_do_not_all_get_its_time(tmp_path):
    for name in "a/20230501_120000", "a/20230501_130000", "b/part1", "b/part2":
        write_wave(tmp_path / f"{name}.wav", before=moth())
    starts = [recording.clock_time(0)[11:] for recording in list_recordings([tmp_path])]
    assert starts == ["12:00:00.000+02:00", "13:00:00.000+02:00", "", ""]


@given(st.lists(st.integers(1, 2**20), min_size=1, max_size=5), st.sampled_from(["T", ""]))
def test_a_triggered_recording_has_the_times_of_the_expanded_one(tmp_path_factory, pauses, ending):
    sound, elapsed_bytes, marks = noise(12).tobytes(), 24, []
    for count in pauses:
        bits = [1 if count >> place & 1 else -1 for place in range(32)]
        sound += struct.pack("<32h", *bits).ljust(512, b"\0")
        elapsed_bytes += 512 * count
        marks.append((len(sound) / 16000 + 0.5, elapsed_bytes / 16000 + 0.5))
        sound += noise(2**18).tobytes()
        elapsed_bytes += 2**19
    path = tmp_path_factory.getbasetemp() / f"20230501_120000{ending}.WAV"
    (recording,) = list_recordings([write_wave(path, sound, 8000, before=moth("UTC", TRIGGER))])
    for position_s, elapsed_s in marks:
        found_s = (recording.time_at(position_s) - recording.start).total_seconds()
        assert found_s == pytest.approx(elapsed_s, abs=0.001)


def test_a_converted_triggered_recording_has_no_time(tmp_path):
    soundfile.write(tmp_path / "20230501_120000T.flac", noise(1000), 1000)
    (recording,) = list_recordings([tmp_path])
    assert recording.start is None and "expand" in recording.clock_warning


@pytest.mark.parametrize("name", ["A_170101_000000.x.wav", "renamed.wav"])
@pytest.mark.parametrize(("version", "channels"), [(1, 1), (1, 4), (2, 1), (2, 4), (ord("2"), 2)])
def test_a_harp_file_has_the_times_of_its_blocks(tmp_path, name, version, channels):
    blocks = [(BEGAN + timedelta(seconds=s), noise(5000, channels)) for s in (0, 5, 1200, 1205.002)]
    (recording,) = list_recordings([write_harp(tmp_path / name, blocks, 1000, version)], "UTC")
    later = datetime(2017, 7, 17, 0, 10, tzinfo=UTC)
    assert recording.stretches(20) == [(0, 10, BEGAN.replace(tzinfo=UTC)), (10, 20, later)]
    assert recording.time_at(12) == later + timedelta(seconds=2)
    assert recording.clock_time(10, is_end=True) == "2017-07-16T23:50:10.000+00:00"


def test_a_harp_file_is_read_at_the_rate_of_its_blocks(tmp_path):
    blocks = [(BEGAN + timedelta(seconds=s), noise(10_000)) for s in (0, 5)]
    path = write_harp(tmp_path / "a.x.wav", blocks, 2000, nominal_hz=4000)
    (recording,) = list_recordings([path])
    assert (probe(path).rate_hz, probe(path).duration_s, recording.restarts) == (2000, 10, ())
    assert "2,000 Hz" in recording.clock_warning and "4,000 Hz" in recording.clock_warning


def test_a_harp_header_that_cannot_be_understood_gives_no_time(tmp_path):
    path = write_harp(tmp_path / "A_170101_000000.x.wav", [(BEGAN, noise(1000))], 1000)
    path.write_bytes(path.read_bytes().replace(bytes([17, 7, 16]), bytes([17, 99, 16]), 1))
    (recording,) = list_recordings([path])
    assert recording.start is None and "HARP" in recording.clock_warning


def test_a_harp_header_that_flac_kept_still_counts(tmp_path):
    blocks = [(BEGAN + timedelta(seconds=s), noise(1000)) for s in (0, 60)]
    wave = write_harp(tmp_path / "a.x.wav", blocks, 1000).read_bytes()
    path = tmp_path / "a.x.flac"
    soundfile.write(path, noise(2000), 1000)
    kept = b"".join(
        b"\x02" + (4 + len(part)).to_bytes(3, "big") + b"riff" + part
        for part in (wave[:12], wave[12:36], wave[36:164], wave[164:172])
    )
    path.write_bytes(path.read_bytes()[:42] + kept + path.read_bytes()[42:])
    assert list_recordings([path])[0].restarts == ((1, BEGAN + timedelta(seconds=60)),)
    assert (probe(path).frames, probe(path).status) == (2000, "ok")


def test_stored_headers_describe_files_that_are_gone():
    header = json.loads(json.dumps(harp_header([(0, "2017-07-16T23:50"), (5, "2017-07-17T00:00")])))
    (recording,) = describe_recordings({"a.wav": Path("gone/a.wav")}, headers={"a.wav": header})
    assert (recording.start, recording.restarts) == (BEGAN, ((5, datetime(2017, 7, 17)),))


def test_a_damaged_header_never_raises(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "20230501_120000T.WAV"
    originals = [
        write_harp(path, [(BEGAN, noise(10))] * 3, 1000, 2).read_bytes(),
        write_wave(path, bytes(600), before=moth(more=TRIGGER)).read_bytes(),
        write_wave(path, bytes(20), after=guano("2023-05-01T12:00:00-04:00")).read_bytes(),
    ]
    for original in originals * 300:
        content = bytearray(original[: rng.choice([len(original), rng.integers(200)])])
        at = rng.integers(160)
        content[at : at + 2] = rng.choice([rng.bytes(2), b"99", b"00", bytes(2)])
        header = read_header(io.BytesIO(content), path.name)
        assert json.loads(json.dumps(header)) == header
        describe_recordings({path.name: path}, "Europe/Oslo", headers={path.name: header})
