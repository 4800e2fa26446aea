import json
import os
import sqlite3
import sys
import threading
from datetime import datetime

import numpy as np
import pytest

import narw_tf
from narw_tf import InputError
from narw_tf.detect.__main__ import main
from narw_tf.scan import scorer
from narw_tf.scan.scorer import Scorer
from tests.detect.tones import GRID, audio, centres, rows, tone_scorer, write, write_facts
from tests.recordings.harp import write_harp
from tests.support import python


def snapshot(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def effort(folder):
    return {
        (row["filename"], int(row["channel"])): (row["status"], float(row["seconds_scanned"]))
        for row in rows(folder / "effort.csv")
    }


def test_every_channel_and_class_is_reported_unless_channels_are_chosen(detect, data):
    write(data / "a.wav", np.stack([audio(20, [5], [12]), audio(20), audio(20, [9])], axis=1))
    write(data / "b.flac", audio(10, [4], rate_hz=44_100), 44_100)

    def found(folder):
        table = rows(folder / "detections.csv")
        return [(r["filename"], r["channel"], r["label"], round(float(r["start"]))) for r in table]

    assert found(detect()) == [
        ("a.wav", "1", "upcall", 4),
        ("a.wav", "1", "gunshot", 11),
        ("a.wav", "3", "upcall", 8),
        ("b.flac", "1", "upcall", 3),
    ]
    chosen = detect("chosen", channels="2-3")
    assert found(chosen) == [("a.wav", "3", "upcall", 8)]
    assert effort(chosen) == {
        **dict.fromkeys([("a.wav", 2), ("a.wav", 3)], ("ok", 20)),
        **dict.fromkeys([("b.flac", 2), ("b.flac", 3)], ("unreadable", 0)),
    }
    with pytest.raises(InputError, match="no file has more than 3"):
        detect("none", channels=[1, 4])


def test_bad_files_get_their_status_and_the_rest_are_scanned(data, tone_model, tmp_path, capsys):
    write(data / "good.wav", audio(20, [5, 15], seed=1))
    content = write(data / "cut.wav", audio(20, [5, 15])).read_bytes()
    (data / "cut.wav").write_bytes(content[: 44 + 10 * 4000])
    (data / "header.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    (data / "junk.wav").write_text("not audio")
    if sys.platform == "win32":  # Links need a privilege there.
        (data / "link.wav").touch()
    else:
        (data / "link.wav").symlink_to(data / "nowhere")
    write(data / "nan.wav", np.insert(audio(400, [5])[1:], 20_500, np.nan), subtype="FLOAT")
    write(data / "huge.wav", 1e30 * audio(20, [5]), subtype="FLOAT")
    write(data / "empty.wav", np.zeros(0))
    write(data / "short.wav", audio(1.9, [1]))
    write(data / "silent.wav", np.zeros(20_000))
    command = ["detect", str(data), f"--model={tone_model}", f"--output_dir={tmp_path / 'out'}"]
    assert main(command) == main(command) == 3
    assert {name: row for (name, _), row in effort(tmp_path / "out").items()} == {
        "good.wav": ("ok", 20),
        "cut.wav": ("truncated", 10),
        "header.wav": ("header_repaired", 20),
        **dict.fromkeys(["huge.wav", "junk.wav", "link.wav"], ("unreadable", 0)),
        "nan.wav": ("invalid_samples", 399),
        **dict.fromkeys(["empty.wav", "short.wav"], ("too_short", 0)),
        "silent.wav": ("silent", 0),
    }
    names = [name for name, _ in centres(tmp_path / "out")]
    assert names == ["cut.wav", "good.wav", "good.wav", "header.wav", "header.wav", "nan.wav"]
    assert "3 files with status unreadable (such as huge.wav)" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_is_not_waited_for(detect, data):
    data.mkdir()
    os.mkfifo(data / "a.wav")
    assert effort(detect()) == {("a.wav", 1): ("unreadable", 0)}


def test_results_that_cannot_be_written_cost_no_scan(detect, data, saved):
    write(data / "a.wav", audio(10, [5]))
    table = detect() / "detections.csv"
    table.unlink()
    table.mkdir()
    with pytest.raises(InputError, match="cannot write the results"):
        detect(threshold=0)
    table.rmdir()
    assert len(centres(detect(threshold=0))) == 1 and saved == ["a.wav"]


def test_silence_is_no_effort_and_holds_no_detection(detect, data, monkeypatch):
    grid = GRID

    def fooled_by_silence(signal):
        is_quiet = np.abs(signal[1000 :: grid.step_samples][: grid.windows(len(signal))]) < 1e-6
        return np.maximum(tone_scorer().score(signal), is_quiet[:, None])

    monkeypatch.setattr(scorer, "make_scorer", lambda model: Scorer(fooled_by_silence))
    samples = audio(60, [20])
    samples[:25_000], samples[80_000:100_000] = 0, 0.25
    write(data / "a.wav", samples)
    (row,) = rows(detect() / "effort.csv")
    assert (row["seconds_scanned"], row["silent_spans_s"]) == ("37.5", "0-12.5 40-50")
    assert centres(detect()) == [("a.wav", pytest.approx(20, abs=0.2))]


def test_a_repeat_changes_nothing_and_scans_only_what_is_new_or_has_grown(detect, data, saved):
    for seed, name in enumerate("ab"):
        write(data / f"{name}.wav", audio(10, [5], seed=seed))
    before = snapshot(detect())
    assert snapshot(detect()) == before and sorted(saved) == ["a.wav", "b.wav"]
    write(data / "b.wav", audio(20, [5, 15]))
    write(data / "c.wav", audio(10, [5], seed=2))
    assert [name[0] for name, _ in centres(detect())] == list("abbc")
    assert sorted(saved[2:]) == ["b.wav", "c.wav"]
    (data / "a.wav").unlink()
    assert [name[0] for name, _ in centres(detect())] == list("bbc")
    assert not (detect() / "audacity/a.wav.labels.txt").exists()


def test_a_file_that_could_not_be_opened_is_tried_again(detect, data, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    write(data / "a.wav", audio(10, [5]))
    with monkeypatch.context() as patch:
        patch.setattr("narw_tf.audio.decoder._open", refuse)
        assert effort(detect()) == {("a.wav", 1): ("unreadable", 0)}
    assert effort(detect()) == {("a.wav", 1): ("ok", 10)}


def test_a_new_threshold_or_zone_loads_no_tensorflow(detect, data, tone_model):
    write(data / "20240501_000000.wav", audio(10, [4]) + 0.4 * audio(10, [8]))
    write(data / "20240501_000010.wav", audio(10))
    folder = detect()
    assert len(centres(folder)) == 1
    script = "import sys, narw_tf.detect.__main__ as d; d.main(sys.argv)"
    script += "; print('tensorflow' in sys.modules)"
    flags = [f"--model={tone_model}", f"--output_dir={folder}", "--threshold=0", "--timezone=UTC"]
    assert python("-c", script, data, *flags).stdout.endswith("False\n")
    assert len(centres(folder)) == 2
    config = json.loads((folder / "config.json").read_text())
    assert (config["threshold"], config["timezone"]) == (0, "UTC")


def test_another_model_channels_or_data_are_refused_and_a_review_is_kept(detect, data, tmp_path):
    write(data / "a.wav", audio(10, [5]))
    elsewhere = write(tmp_path / "other/a.wav", audio(10)).parent
    other = write_facts(tmp_path / "other.keras", threshold=0.6)
    (detect() / "review.sqlite").write_text("verdicts")
    before = snapshot(tmp_path / "out")
    for settings in {"model": other}, {"channels": 1}, {"paths": elsewhere}:
        with pytest.raises(InputError, match="--overwrite"):
            detect(**settings)
    assert snapshot(tmp_path / "out") == before
    assert (detect(model=other, overwrite=True) / "review.sqlite").read_text() == "verdicts"


def test_a_damaged_or_newer_store_is_named(detect, data):
    write(data / "a.wav", audio(10, [5]))
    store = detect() / "scores.sqlite"
    database = sqlite3.connect(store)
    database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(InputError, match="newer narw_tf"):
        detect()
    store.write_text("not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        detect()
    store.unlink()
    assert len(centres(detect())) == 1


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("metrics.json", b'"warnings"', b'"warningr"'),
        ("metrics.json", b'"detections": 1', b'"detections": 7'),
        ("metrics.json", b"{", b"["),
        ("config.json", b'"timezone": null', b'"timezone": -5'),
        ("config.json", b"{", b"["),
    ],
)
def test_damaged_totals_and_settings_are_written_again(detect, data, saved, name, old, new):
    write(data / "a.wav", audio(10, [5]))
    content = (path := detect() / name).read_bytes()
    path.write_bytes(content.replace(old, new, 1))
    assert path.read_bytes() != content
    assert (detect() / name).read_bytes() == content and saved == ["a.wav"]


def test_any_damage_to_the_store_is_harmless_or_one_line(detect, data):
    write(data / "a.wav", audio(10, [5]))
    content, refusals = (store := detect() / "scores.sqlite").read_bytes(), 0
    for at in [content.index(b'{"'), *range(4096, len(content), 1500)]:
        store.write_bytes(content[:at] + bytes(600) + content[at + 600 :])
        (store.parent / "metrics.json").unlink(missing_ok=True)
        try:
            assert centres(detect()) == [("a.wav", pytest.approx(5, abs=0.2))]
        except InputError as error:
            refusals += 1
            assert "scores.sqlite" in str(error)
    assert refusals


@pytest.mark.parametrize("config", [{"format_version": 1, "command": "run"}, "damaged"])
def test_overwriting_never_destroys_a_run(detect, data, tmp_path, config):
    write(data / "a.wav", audio(3))
    (run := tmp_path / "run").mkdir()
    for name in "config.json", "metrics.json", "model.keras":
        (run / name).write_text(json.dumps(config))
    before = snapshot(run)
    with pytest.raises(InputError, match="another command"):
        detect("run", overwrite=True)
    assert snapshot(run) == before


def test_a_copy_counts_once_and_a_reset_clock_is_named(detect, data):
    for name in "a_20240501_000000.wav", "a_20240501_000000.flac", "a_19700101_000000.wav":
        write(data / name, audio(10, [5]))
    assert effort(detect())["a_20240501_000000.flac", 1] == ("duplicate", 0)
    metrics = json.loads((detect() / "metrics.json").read_text())
    assert (metrics["detections"], round(metrics["hours_scanned"] * 3600)) == (2, 20)
    assert "(a_19700101_000000.wav); check for a clock reset" in metrics["warnings"][1]
    assert "2 files with the sound of another file at another time" in metrics["warnings"][2]


def test_calls_in_a_duty_cycled_harp_file_get_their_own_times(detect, data):
    starts = [datetime(2017, 7, 16, 23, minute) for minute in (30, 50)]
    blocks = [(start, np.int16(audio(10, [5, 10]) * 32767)) for start in starts]
    write_harp(data / "A_170716_233000.x.wav", blocks, 2000)
    found = [row for row in rows(detect() / "detections.csv") if float(row["score"]) == 1]
    assert [row["start_time"][11:18] for row in found] == ["23:30:0", "23:50:0"]
    (row,) = rows(detect() / "effort.csv")
    assert (row["recorder"], row["restarts"]) == ("data/A", "10=2017-07-16T23:50:00.000")


def test_names_are_unique_and_no_file_counts_twice(detect, data):
    for name in "x/a.wav", "y/a.wav", "y/b.wav", "z/c.wav":
        write(data / name, audio(3, seed=ord(name[0]) + 9 * ord(name[2])))

    def names(out, *paths):
        return [name for name, _ in effort(detect(out, paths=[data / path for path in paths]))]

    assert names("distinct", "x", "z", "y/b.wav") == ["a.wav", "b.wav", "c.wav"]
    assert names("same", "y", "x") == ["x/a.wav", "y/a.wav", "y/b.wav"]
    assert names("twice", "y/b.wav", "y", "x/../y") == ["a.wav", "b.wav"]


def test_a_failing_model_stops_the_reading_thread(detect, data, monkeypatch):
    def fail(signal):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(scorer, "make_scorer", lambda model: Scorer(fail))
    for number in range(100):
        write(data / f"{number}.wav", audio(3, seed=number))
    with pytest.raises(RuntimeError, match="out of memory"):
        detect()
    assert not [each for each in threading.enumerate() if each.name.startswith("scan")]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--channels=0", "count from 1"),
        ("--channels=2-1", "count from 1"),
        ("--threshold=1.5", "from 0 to 1"),
        ("--timezone=EST/Boston", "not a time zone"),
        ("--time_pattern=%H", "needs a year"),
        ("--model=nowhere", "does not exist"),
        (f"--model={__file__}", "not a narw_tf model"),
        ("--scheduler=tcp://127.0.0.1:1", "pip install 'narw_tf[dask]'"),
        ("nowhere", "does not exist"),
    ],
)
def test_a_mistake_is_one_line(data, tone_model, tmp_path, capsys, monkeypatch, flag, message):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.chdir(tmp_path)
    write(data / "a.wav", audio(3))
    assert main(["detect", str(data), f"--model={tone_model}", flag]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "runs").exists()


def test_the_recordings_are_required():
    with pytest.raises(InputError, match="recordings are missing"):
        narw_tf.DetectConfig()


def test_a_path_that_the_terminal_cannot_spell_is_printed_all_the_same(data, tmp_path):
    write(data / "a.wav", audio(3))
    command = ["-m", "narw_tf.detect", data, f"--output_dir={tmp_path / 'Tromsø'}"]
    done = python(*command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and r"Troms\xf8" in done.stdout
