from datetime import datetime, timedelta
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
from narw_tf.recordings.recording import describe_recordings, list_recordings


def noise(seconds, seed=0, rate_hz=1000):
    return np.random.default_rng(seed).integers(-999, 999, round(seconds * rate_hz), np.int16)


def write(path, samples, rate_hz=1000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, **options)
    return path


def described(*names, **settings):
    paths = {name: Path("/data/site", name) for name in names}
    return describe_recordings(paths, **settings, headers={})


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
