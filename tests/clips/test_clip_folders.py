import numpy as np
import pytest
import soundfile

from narw_tf import InputError, RunConfig
from narw_tf.run.plan import make_plan
from tests.support import write_clip_folders


@pytest.fixture
def root(tmp_path):
    return write_clip_folders(tmp_path / "clips", {"noise": 6, "upcall": 6})


def read(root, **settings):
    plan = make_plan(RunConfig(data=root, **settings))
    return {
        str(name): waveform
        for clips in plan.clips.by_name().values()
        for name, waveform in zip(clips.filenames, clips.waveforms, strict=True)
    }


def tone(rate_hz, frequency_hz=100, seconds=0.5):
    return 0.4 * np.sin(2 * np.pi * frequency_hz * np.arange(round(rate_hz * seconds)) / rate_hz)


@pytest.mark.parametrize(
    ("name", "rate_hz", "subtype"),
    [
        ("a.WAV", 44100, "PCM_24"),
        ("é b.flac", 2000, "PCM_16"),
        ("day 1/c.aiff", 96000, "PCM_32"),
        ("d.wav", 8000, "FLOAT"),
    ],
)
def test_any_format_and_rate_gives_the_same_samples_without_aliasing(root, name, rate_hz, subtype):
    path = root / "upcall" / name
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, tone(rate_hz) + tone(rate_hz, 800), rate_hz, subtype)
    np.testing.assert_allclose(read(root)[f"upcall/{name}"][80:-80], tone(1000)[80:-80], atol=1e-3)


def test_system_files_are_ignored_silently_and_other_files_with_a_note(root):
    clean = read(root)
    for junk in ["noise/Thumbs.db", "noise/._00.wav", ".DS_Store", "__MACOSX/a.wav", ".git/b.wav"]:
        (root / junk).parent.mkdir(exist_ok=True)
        (root / junk).write_text("junk")
    assert read(root).keys() == clean.keys()
    assert not any("Left out" in note for note in make_plan(RunConfig(data=root)).notes)
    (root / "noise" / "notes.txt").write_text("")
    assert "notes.txt" in make_plan(RunConfig(data=root)).notes[0]


def test_channels_are_never_mixed_or_dropped_unasked(tmp_path):
    for name in ("noise", "upcall"):
        (tmp_path / name).mkdir()
        for index in range(4):
            stereo = np.stack([tone(1000), tone(1000, 200)], axis=1)
            soundfile.write(tmp_path / name / f"{index}.wav", stereo, 1000)
    with pytest.raises(InputError, match=r"2 channels.*--channel"):
        read(tmp_path)
    np.testing.assert_allclose(read(tmp_path, channel=2)["noise/0.wav"], tone(1000, 200), atol=1e-4)


def test_mono_saved_as_stereo_needs_no_flag(root):
    soundfile.write(root / "upcall/s.wav", np.stack([tone(1000)] * 2, axis=1), 1000)
    np.testing.assert_allclose(read(root)["upcall/s.wav"], tone(1000), atol=1e-4)


def test_lengths_may_differ_by_rounding_and_otherwise_only_when_told(root):
    soundfile.write(root / "upcall/short.wav", tone(1000)[:-1], 1000)
    assert len(read(root)["upcall/short.wav"]) == 500
    ramp = np.linspace(0, 0.9, 900)
    soundfile.write(root / "upcall/long.wav", ramp, 1000)
    with pytest.raises(InputError, match=r"long.wav lasts 0.9 s, not 0.5 s.*--clip_seconds=0.5"):
        read(root)
    cropped = read(root, clip_seconds=0.5)["upcall/long.wav"]
    np.testing.assert_allclose(cropped, ramp[200:700], atol=1e-4)


def test_a_clip_with_an_unfinished_header_is_read_and_named(root):
    expected, path = read(root)["noise/03.wav"], root / "noise/03.wav"
    path.write_bytes(path.read_bytes()[:40] + bytes(4) + path.read_bytes()[44:])
    np.testing.assert_array_equal(read(root)["noise/03.wav"], expected)
    assert "header_repaired (noise/03.wav)" in make_plan(RunConfig(data=root)).notes[0]


def test_repeated_folders_keep_their_clips_apart(root, tmp_path):
    other = write_clip_folders(tmp_path / "more", {"Noise": 2, "upcall": 2}, seed=5)
    names = read([root, other, root]).keys()
    assert len(names) == 16
    assert {"clips/noise/00.wav", "more/Noise/00.wav"} <= names


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("not audio"),
        lambda path: soundfile.write(path, [], 1000),
        lambda path: soundfile.write(path, [np.nan] * 500, 1000, "FLOAT"),
        lambda path: path.write_bytes(path.read_bytes()[:600]),
        lambda path: (path.unlink(), path.symlink_to("nowhere")),
    ],
)
def test_a_bad_clip_is_named_even_if_it_would_not_be_chosen(root, spoil):
    spoil(root / "noise/03.wav")
    with pytest.raises(InputError, match=r"noise/03\.wav.*remove it"):
        read(root, negatives=2)
