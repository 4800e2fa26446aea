import struct
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from narw_tf import InputError
from narw_tf.audio.decoder import AudioInfo
from narw_tf.recordings.deployment import find_copies, joined_pairs, overlapping_pairs, stray_clocks
from narw_tf.recordings.reading import probe, read_audio, read_spans, stream_audio
from narw_tf.recordings.recording import describe_recordings, list_recordings, parse_restarts
from tests.recordings.harp import write_harp


def noise(seconds, seed=0, rate_hz=1000):
    return np.random.default_rng(seed).integers(-999, 999, round(seconds * rate_hz), np.int16)


def write(path, samples, rate_hz=1000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, **options)
    return path


def described(*names, **settings):
    paths = {name: Path("/data/site", name) for name in names}
    return describe_recordings(paths, **settings, read_headers=False)


@pytest.mark.parametrize(
    ("name", "start", "recorder"),
    [
        ("6716.221231233026.wav", "2022-12-31T23:30:26", "site/6716"),
        ("AMAR173.4.20190920T163858Z.wav", "2019-09-20T16:38:58+00:00", "site/AMAR173.4"),
        ("bay/01/20240501_063000.WAV", "2024-05-01T06:30:00", "bay/01"),
        ("bay/2024/05/01/a_20240501_063000.flac", "2024-05-01T06:30:00", "bay/a"),
        ("2024-04-30/a_20240501_063000.wav", "2024-05-01T06:30:00", "site/a"),
        ("bay_202405/2024/122/a_20240501_063000.wav", "2024-05-01T06:30:00", "bay/a"),
        ("2016/20240501_063000.wav", "2024-05-01T06:30:00", "2016"),
        (
            "a/671399971_190601180000.flac",
            "2019-06-01T18:00:00",
            "a/671399971",
        ),
        ("NFC_A_02_200716_180000_df100.x.wav", "2020-07-16T18:00:00", "site/NFC_A_02_df100"),
        ("NRS08-140523-001620.wav", "2014-05-23T00:16:20", "site/NRS08"),
        ("SM3M_0+1_20150523$120000.wav", "2015-05-23T12:00:00", "site/SM3M_0+1"),
        ("M06_UTCm5_20170528_110000.wav", "2017-05-28T11:00:00-05:00", "site/M06_UTCm5"),
        ("M06_UTCp10_20170528_110000.wav", "2017-05-28T11:00:00+10:00", "site/M06_UTCp10"),
        ("pier_31.12.22-23h30.wav", "2022-12-31T23:30:00", "site/pier"),
    ],
)
def test_a_name_gives_its_start_and_recorder_beside_a_pattern(name, start, recorder):
    (recording,) = described(name, time_pattern="%d.%m.%y-%Hh%M")
    assert (recording.start.isoformat(), recording.recorder) == (start, recorder)


def test_folders_of_one_name_are_two_recorders(tmp_path):
    paths = [write(tmp_path / f"{n}/wav/2024050{n}_000000.wav", noise(1)) for n in (1, 2)]
    found = list_recordings([path.parent for path in paths])
    assert [each.recorder for each in found] == ["1/wav", "2/wav"]


@given(st.lists(st.integers(-1, 1), min_size=2, max_size=6))
def test_names_a_second_early_or_late_join_but_not_across_a_missing_file(jitters_s):
    starts = [datetime(2024, 5, 1) + timedelta(seconds=30 * n + s) for n, s in enumerate(jitters_s)]
    files = described(*(f"{t:%Y/%m/%d/a_%Y%m%d_%H%M%S}.wav" for t in starts))
    infos = {each.name: AudioInfo(1000, 1, 30_000, "ok") for each in files}
    assert joined_pairs(files, infos) == list(pairwise(files))
    assert len(joined_pairs([files[0], *files[2:]], infos)) == max(len(files) - 3, 0)
    assert overlapping_pairs(files, infos) == []


def test_copies_are_told_from_recorders_on_one_schedule(tmp_path):
    write(tmp_path / "a/20240501_000000.wav", noise(10))
    write(tmp_path / "a/20240501_000000.flac", noise(5))
    write(tmp_path / "a/20240501_000000 (1).wav", noise(10))
    write(tmp_path / "backup/20240501_000000.wav", noise(10))
    write(tmp_path / "b/20240501_000000.wav", noise(10, seed=1))
    for name in "c/20240501_000000.wav", "d/20240501_000000.wav":
        write(tmp_path / name, np.zeros(10_000))
    files = list_recordings([tmp_path])
    copies = find_copies(files, {each.name: probe(each.path) for each in files})
    assert {name: original.name for name, original in copies.items()} == dict.fromkeys(
        ["a/20240501_000000.flac", "a/20240501_000000 (1).wav", "backup/20240501_000000.wav"],
        "a/20240501_000000.wav",
    )


def test_a_reset_clock_is_told_from_a_winter_ashore():
    days = ["19700101", "20110101", "20221001", "20230501", "20230502", "20990101"]
    strays = stray_clocks(described(*(f"a_{day}_000000.wav" for day in days)))
    assert [each.start.year for each in strays] == [1970, 2011, 2099]


@pytest.mark.parametrize("name", ["A_170101_000000.x.wav", "renamed.wav"])
def test_a_harp_file_has_the_times_of_its_blocks(tmp_path, name):
    began = datetime(2017, 7, 16, 23, 50)
    blocks = [(began + timedelta(seconds=s), noise(5)) for s in (0, 5, 1200, 1205.002)]
    (recording,) = list_recordings([write_harp(tmp_path / name, blocks, 1000)], "UTC")
    later = datetime(2017, 7, 17, 0, 10, tzinfo=UTC)
    assert recording.stretches(20) == [(0, 10, began.replace(tzinfo=UTC)), (10, 20, later)]
    assert recording.time_at(12) == later + timedelta(seconds=2)
    assert recording.clock_time(10, is_end=True) == "2017-07-16T23:50:10.000+00:00"
    assert parse_restarts(recording.restarts_text()) == recording.restarts


def test_a_harp_header_that_cannot_be_understood_gives_no_time(tmp_path):
    path = write_harp(tmp_path / "A_170101_000000.x.wav", [(datetime(2017, 1, 1), noise(1))], 1000)
    path.write_bytes(path.read_bytes().replace(struct.pack("<3B", 17, 1, 1), b"\x11\x63\x01", 1))
    assert list_recordings([path])[0].start is None


@pytest.mark.parametrize("stated", [1, 4096, 40_000, 119_999, 120_000])
def test_a_flac_file_gives_more_than_its_header_states(tmp_path, stated):
    path = write(tmp_path / "a.flac", noise(120))
    whole, content = read_audio(path, 1000)[0], bytearray(path.read_bytes())
    content[22:26] = stated.to_bytes(4, "big")
    path.write_bytes(content)
    samples, info = read_audio(path, 1000)
    assert info.status == ("ok" if stated == 120_000 else "header_repaired")
    np.testing.assert_array_equal(samples, whole)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_an_invalid_sample_spoils_a_clip_but_not_a_recording(tmp_path, value):
    samples = noise(3) / 1000
    samples[1500] = value
    path = write(tmp_path / "a.wav", samples, subtype="FLOAT")
    with pytest.warns(UserWarning, match="NaN or infinite"):
        (block,) = stream_audio(path)
    np.testing.assert_allclose(block[:, 0], np.where(np.arange(3000) == 1500, 0, samples), 1e-6)
    with pytest.raises(InputError, match="NaN or infinite"):
        read_audio(path, 1000)


def test_any_span_is_read_across_joins(tmp_path):
    parts = np.split(noise(3), [1000, 1200])
    paths = [write(tmp_path / f"{n}.wav", part) for n, part in enumerate(parts)]
    padded = np.pad(np.concatenate(parts) / 32768, 5000)

    def neighbour(path, step):
        return dict(enumerate(paths)).get(paths.index(path) + step)

    starts = range(-2500, 2500, 70)
    for samples in 1, 150, 900, 2000:
        spans = read_spans(paths[1], starts, samples, 1000, neighbour)
        for start, span in zip(starts, spans, strict=True):
            np.testing.assert_array_equal(span[:, 0], padded[6000 + start :][:samples])
