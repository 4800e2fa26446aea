import sys
from pathlib import Path

import numpy as np
import pytest

from narw_tf import InputError, logins
from narw_tf.recordings import storage
from narw_tf.recordings.reading import probe, read_audio
from narw_tf.recordings.recording import list_recordings
from tests.recordings.harp import write_wave


@pytest.mark.parametrize(
    ("given", "clean"),
    [
        ("ftp://me:secret@s@host:21/a@b.wav", "ftp://host:21/a@b.wav"),
        ("ftp://me:p/secret@host:21/a@b.wav", "ftp://host:21/a@b.wav"),
        ("ftp://secret@host/a.wav", "ftp://host/a.wav"),
        ("https://secret@host/a.wav?signature=secret", "https://host/a.wav"),
        (" HTTPS://me:se?cr#et@host/a.wav#secret", "https://host/a.wav"),
        ("https://host/a.wav;jsessionid=secret", "https://host/a.wav"),
        ("https://host:8443?token=a:secret@b", "https://host:8443"),
        ("s3://KEY:123/secret@bucket/a#1.wav", "s3://bucket/a#1.wav"),
        ("S3://secret@bucket/a.wav?X-Amz-Signature=secret", "s3://bucket/a.wav"),
        ("s3:/KEY:secret@bucket/a.wav", "s3://bucket/a.wav"),
        ("s3:\\KEY:secret@bucket\\a.wav", "s3://bucket/a.wav"),
        ("az://container/a.wav?sv=1&sig=secret", "az://container/a.wav"),
        ("sftp://me:secret@host/a.wav", "sftp://me@host/a.wav"),
        ("http://host:8080/a@b.wav", "http://host:8080/a@b.wav"),
        ("http://[::1]:8080/a@b.wav", "http://[::1]:8080/a@b.wav"),
        ("abfs://container@account/a?.wav", "abfs://container@account/a?.wav"),
    ],
)
def test_a_url_keeps_only_what_names_the_object(monkeypatch, given, clean):
    monkeypatch.setattr(logins, "_given", {})
    assert str(storage.as_path(given)) == str(storage.as_path(clean)) == clean
    whole = logins.with_credentials(clean)
    assert ("secret" in whole) == ("secret" in given)
    assert "secret" not in logins.without_secrets(f"403, url='{whole}'")


@pytest.mark.parametrize("url", ["filecache::s3://k:secret@b/a", "zip://a::ftp://k:secret@b/a.zip"])
def test_a_chain_of_urls_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="chained") as caught:
        storage.as_path(url)
    assert "secret" not in str(caught.value)


def test_audio_that_cannot_be_read_is_named_unless_it_was_converted():
    names = [
        *("6716.230501060000.wav", "sud/6716.230501060000.sud", "6716.230501060000.log.xml"),
        *("6716.230502060000.sud", "6716.230503060000.SUD", "a.w4v", "b.wav.gz", "photos.zip"),
        *("ctd.dat", "b_20230501_060000.dat", "notes.txt"),
    ]
    warnings = list(storage.passed_over_warnings([Path(name) for name in names]))
    kinds = [warning.partition(" file")[0] for warning in warnings]
    assert kinds == ["2 .sud", "1 .w4v", "1 .gz", "1 .dat"]
    assert "6716.230502060000.sud" in warnings[0] and "SoundTrap Host" in warnings[0]


def test_a_folder_of_only_such_audio_names_the_remedy(tmp_path):
    (tmp_path / "6716.230502060000.sud").touch()
    with pytest.raises(InputError, match="SoundTrap Host"):
        storage.find_audio(tmp_path)


def test_stored_audio_is_read_like_a_file(tmp_path):
    path = write_wave(tmp_path / "a.wav", np.arange(1000, dtype="<i2").tobytes())
    stored, gone = (
        storage.stored_audio("a", path.read_bytes),
        storage.stored_audio("b", lambda: None),
    )
    np.testing.assert_array_equal(read_audio(stored, 1000)[0], read_audio(path, 1000)[0])
    assert storage.stat(stored).size_bytes == path.stat().st_size
    assert storage.exists(stored) and not storage.exists(gone)
    with pytest.raises(InputError, match="no audio of b"):
        probe(gone)


def test_names_in_any_script_are_read(tmp_path):
    path = write_wave(tmp_path / "Tromsø 海/鯨 Ελλάς_20230501_060000.wav")
    (recording,) = list_recordings([tmp_path.as_uri()])
    assert recording.recorder == "Tromsø 海/鯨 Ελλάς" and probe(path).frames == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, names are always text")
def test_a_name_that_is_no_utf_8_is_found_again_from_a_table(tmp_path):
    path = write_wave(tmp_path / "bou\udce9e_20230501T060000Z.wav")
    (recording,) = list_recordings([tmp_path])
    assert recording.name.encode() == rb"bou\udce9e_20230501T060000Z.wav"
    assert recording.recorder.encode().endswith(rb"bou\udce9e")
    assert storage.as_path(storage.printable(str(path))) == path
    assert probe(path).frames == 1000
