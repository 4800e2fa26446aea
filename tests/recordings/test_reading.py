import contextlib
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from narw_tf import InputError
from narw_tf.recordings.reading import probe, read_audio, read_excerpts, stream_audio
from narw_tf.recordings.storage import find_audio

# One test checks this warning, and those of damaged files would repeat it by the hundred.
pytestmark = pytest.mark.filterwarnings("ignore:.* has the status ")

LOSSLESS = [
    *(("WAV", kind) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    *(("FLAC", kind) for kind in ("PCM_S8", "PCM_16", "PCM_24")),
    *(("AIFF", kind) for kind in ("PCM_S8", "PCM_24", "FLOAT")),
    *((name, kind) for name in ("RF64", "W64") for kind in ("PCM_16", "FLOAT")),
]
SUFFIXES = ["wav", "rf64", "w64", "aiff", "flac", "ogg", "mp3"]


def write(path, seconds=20, rate_hz=16000, channels=1, **options):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (round(seconds * rate_hz), channels))
    soundfile.write(path, noise, rate_hz, **options)
    return path


def whole(path):
    samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples, rate_hz, 1000)


def streamed(path, **options):
    return np.concatenate(list(stream_audio(path, **options)))


def patch(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def assert_all_ways_agree(path, expected):
    np.testing.assert_allclose(streamed(path, block_s=0.777), expected, rtol=0, atol=1e-5)
    assert probe(path).samples_at(1000) == len(expected)
    starts = [0, 1, len(expected) // 3, len(expected) // 3 + 7, len(expected) - 300]
    for start, excerpt in zip(starts, read_excerpts(path, starts, 300, 1000), strict=True):
        np.testing.assert_allclose(excerpt, expected[start : start + 300], rtol=0, atol=1e-5)


@given(
    kind=st.sampled_from(LOSSLESS),
    rate_hz=st.sampled_from([1000, 1001, 2000, 11025, 32768, 44100, 96000, 384000]),
    channels=st.integers(1, 3),
    seconds=st.floats(1, 3),
)
def test_blocks_and_excerpts_equal_the_whole(tmp_path_factory, kind, rate_hz, channels, seconds):
    path = tmp_path_factory.getbasetemp() / "é a.WAV"
    write(path, seconds, rate_hz, channels, format=kind[0], subtype=kind[1])
    assert probe(path).status == "ok"
    assert_all_ways_agree(path, whole(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_reads_alike_across_the_decoders_blocks(tmp_path, suffix, capfd):
    path = write(tmp_path / f"a.{suffix}", channels=2)
    assert (probe(path).status, probe(path).duration_s, probe(path).channels) == ("ok", 20, 2)
    assert_all_ways_agree(path, whole(path))
    assert [len(block) for block in stream_audio(path, block_s=6)] == [6000, 6000, 6000, 2000]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_off_file_gives_what_is_there_and_says_so(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}")
    expected = whole(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    assert probe(path).status == "truncated"
    lost_s = 1.5 if suffix == "ogg" else 0.3  # The page or frame that was cut.
    assert 10 - lost_s < probe(path).duration_s < 10.1
    np.testing.assert_allclose(
        streamed(path)[:-250], expected[: probe(path).samples_at(1000) - 250], atol=1e-5
    )
    assert_all_ways_agree(path, streamed(path))


@pytest.mark.parametrize(
    ("suffix", "options", "marker", "skip", "stated"),
    [
        ("wav", {}, b"data", 4, bytes(4)),
        ("wav", {"subtype": "PCM_U8"}, b"data", 4, bytes(4)),
        ("wav", {"subtype": "PCM_24", "format": "WAVEX"}, b"data", 4, bytes(4)),
        ("wav", {"subtype": "FLOAT", "endian": "BIG"}, b"data", 4, bytes(4)),
        ("wav", {}, b"data", 4, b"\xff" * 4),
        ("wav", {}, b"data", 4, struct.pack("<I", 4000)),  # Last updated early in the recording.
        ("rf64", {}, b"ds64", 8, bytes(24)),
        ("w64", {}, b"data", 16, bytes(8)),
        ("aiff", {}, b"SSND", 4, bytes(4)),
        ("aiff", {"subtype": "PCM_16", "endian": "LITTLE"}, b"SSND", 4, struct.pack(">I", 8)),
        ("flac", {}, b"fLaC", 22, bytes(4)),
    ],
)
def test_a_header_that_was_never_finished_is_repaired(
    tmp_path, suffix, options, marker, skip, stated
):
    path = write(tmp_path / f"a.{suffix}", seconds=3, channels=2, **options)
    expected = whole(path)
    patch(path, path.read_bytes().index(marker) + skip, stated)
    assert probe(path).status == "header_repaired"
    assert_all_ways_agree(path, expected)


@pytest.mark.parametrize("tail", [b"", b"LIST\4\0\0\0INFO"])
def test_a_length_that_wrapped_past_4_gb_is_repaired(tmp_path, tail):
    path = write(tmp_path / "a.wav", seconds=1, rate_hz=1000, subtype="PCM_16")
    last_second = path.read_bytes()[44:]
    patch(path, 44 + 2**32, last_second + tail)  # The gap takes no room on disk.
    assert (probe(path).frames, probe(path).status) == (2**31 + 1000, "header_repaired")
    first, last = read_excerpts(path, [0, 2**31], 1000, 1000)
    assert first.any()
    np.testing.assert_array_equal(first, last)
    path.unlink()


@pytest.mark.parametrize(
    "tail",
    [b"LIST\4\0\0\0INFO", b"guan\3\0\0\0abc\0id3 \1\0\0\0a", b"TAG" + b"x" * 125, bytes(468)],
)
def test_metadata_after_the_audio_is_not_audio(tmp_path, tail):
    path = write(tmp_path / "a.wav", seconds=1)
    path.write_bytes(path.read_bytes() + tail)
    assert (probe(path).frames, probe(path).status) == (16000, "ok")


def test_an_mp3_that_states_no_length_is_read_to_its_end(tmp_path):
    path = write(tmp_path / "a.mp3")
    patch(path, path.read_bytes().index(b"Xing"), bytes(4))
    assert soundfile.info(path).duration < 15
    assert len(streamed(path)) == pytest.approx(20_000, abs=200)


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_files_joined_end_to_end_are_not_read_as_their_first_part(tmp_path, suffix):
    first, second = (write(tmp_path / f"{name}.{suffix}", seconds=2) for name in "ab")
    first.write_bytes(first.read_bytes() + second.read_bytes())
    with pytest.raises(InputError, match="joined end to end"):
        probe(first)


@pytest.mark.parametrize(
    ("suffix", "lost_bytes"), [("flac", 3000), ("ogg", 3000), ("mp3", 3000), ("mp3", 600)]
)
def test_damage_in_the_middle_never_shifts_the_times(tmp_path, suffix, lost_bytes):
    path = write(tmp_path / f"a.{suffix}")
    patch(path, path.stat().st_size // 2, bytes(lost_bytes))
    with pytest.raises(InputError, match=rf"a\.{suffix} is damaged"):
        streamed(path)
    with pytest.raises(InputError, match="is damaged"):
        list(read_excerpts(path, [5000], 10_000, 1000))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_damage_gives_audio_or_a_named_error(tmp_path, suffix):
    path, rng = write(tmp_path / f"a.{suffix}", seconds=0.5), np.random.default_rng(0)
    intact = path.read_bytes()
    for _ in range(100):
        path.write_bytes(intact[: rng.choice([len(intact), rng.integers(200)])])
        patch(path, rng.integers(110), rng.bytes(rng.integers(1, 5)))
        with contextlib.suppress(InputError):
            assert sum(map(len, stream_audio(path))) == probe(path).samples_at(1000)


def test_limits(tmp_path):
    with pytest.raises(InputError, match="sampled at 500 Hz"):
        read_audio(write(tmp_path / "slow.wav", rate_hz=500), 1000)
    with pytest.raises(InputError, match="too long for a clip"):
        read_audio(write(tmp_path / "long.wav"), 1000, max_s=10)
    with pytest.raises(InputError, match="lasts only 20 s"):
        list(read_excerpts(tmp_path / "long.wav", [19_000], 2000, 1000))


def test_memory_does_not_grow_with_the_length(tmp_path):
    peaks = []
    for seconds in (900, 3600):
        path = write(tmp_path / "a.wav", seconds, rate_hz=2000)
        tracemalloc.start()
        assert sum(map(len, stream_audio(path))) == seconds * 1000
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_recordings_are_found_by_their_relative_names(tmp_path):
    for name in ["a/x.WAV", "b/x.WAV", "é 1.Flac", "a/._x.wav", "$RECYCLE.BIN/y.wav", "t.csv"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_audio(tmp_path)) == ["a/x.WAV", "b/x.WAV", "é 1.Flac"]
    assert find_audio(tmp_path / "a/x.WAV") == {"x.WAV": tmp_path / "a/x.WAV"}
    with pytest.raises(InputError, match=r"t\.csv is not a WAV"):
        find_audio(tmp_path / "t.csv")


def test_streaming_names_the_status_of_a_damaged_file(tmp_path, recwarn):
    path = write(tmp_path / "a.wav", seconds=2, rate_hz=1000)
    content = path.read_bytes()
    list(stream_audio(path))
    assert not recwarn
    for damaged, status, samples in [
        (content[:44], "truncated", 0),
        (content[:2044], "truncated", 1000),
        (content[:40] + bytes(4) + content[44:], "header_repaired", 2000),
    ]:
        path.write_bytes(damaged)
        with pytest.warns(UserWarning, match=rf"a\.wav has the status {status}") as caught:
            assert sum(map(len, stream_audio(path))) == samples
        assert len(caught) == 1
