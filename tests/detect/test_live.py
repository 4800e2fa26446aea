"""--watch, --on_detection, --keep_removed, --start and --end."""

import json
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import date, datetime

import numpy as np
import pytest

from narw_tf import InputError
from narw_tf.detect import delivery, watching
from narw_tf.models import windows
from narw_tf.recordings import arrivals
from narw_tf.recordings.reading import probe, read_excerpts
from narw_tf.scan import exports
from narw_tf.scan import folder as scan_folder
from narw_tf.scan.database import Scan
from narw_tf.scan.results import read_results
from tests.detect.tones import audio, centres, rows, write, write_facts
from tests.detect.watched import wait_for, watching_in_process
from tests.recordings.harp import write_harp
from tests.support import ROOT

WITH_THE_STAND_IN = """
import sys
from narw_tf.detect import __main__ as detect
from narw_tf.detect import watching
from narw_tf.models.windows import Grid
from narw_tf.recordings import arrivals
from narw_tf.scan import scorer
from tests.detect.tones import GRID, tone_scorer
scorer.make_scorer, Grid.of = lambda model: tone_scorer(), lambda model: GRID
watching.POLL_S = arrivals.STEADY_S = watching.MIN_OUTPUTS_PAUSE_S = 0.02
watching.BUSY_SHARE = 1
sys.exit(detect.main(sys.argv))
"""
TABLES = ("detections.csv", "effort.csv", "conditions.csv", "detections.selections.txt")


def series(folder, count, recorder="a", seconds=10, ending="wav"):
    """Contiguous files, with a call in each and one near each join, on either side in turn."""
    calls = [n * seconds + dt for n in range(count) for dt in (0.3 * (-1) ** n, seconds / 2)]
    parts = np.split(audio(seconds * count, calls[1:], seed=ord(recorder[0])), count)
    stamps = ("{:02d}{:02d}".format(*divmod(n * seconds, 60)) for n in range(count))
    return [
        write(folder / f"{recorder}_20240501_00{stamp}.{ending}", part)
        for stamp, part in zip(stamps, parts, strict=True)
    ]


def lines(folder, name="detections.csv"):
    return (folder / name).read_text().splitlines()


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def scanned(folder):
    return [row["filename"] for row in rows(folder / "effort.csv")]


def collector(tmp_path, before=""):
    """A command that appends its input to a file, and a function that reads that."""
    inbox, program = tmp_path / "inbox", tmp_path / "my program.py"
    inbox.touch()
    append = f"open({str(inbox)!r}, 'a').write(sys.stdin.read())"
    program.write_text(f"import sys, time\n{before}\n{append}\n", encoding="utf-8")
    command = f'"{sys.executable}" -S "{program}"'
    return command, lambda: [json.loads(line) for line in inbox.read_text().splitlines()]


def keys(table):
    return sorted((row["filename"], float(row["start"]), row["label"]) for row in table)


@pytest.mark.slow
def test_the_tables_are_a_plain_scans_after_every_file_in_any_order(
    detect, data, tmp_path, monkeypatch, with_context
):
    monkeypatch.setattr(watching, "MIN_OUTPUTS_PAUSE_S", 1000)
    files = [*series(tmp_path / "new", 6, seconds=6), *series(tmp_path / "new", 2, "b")]
    files.append(shutil.copy(files[1], tmp_path / "new" / files[1].name.replace("a_", "copy_")))
    random.Random(1).shuffle(files)
    data.mkdir()

    def feed(folder):
        for count, path in enumerate(files, 1):
            shutil.copy(path, data)
            wait_for(lambda n=count: metrics(folder)["files"] == n)
            plain = detect("plain")
            for name in "detections.csv", "effort.csv":
                assert lines(folder, name) == lines(plain, name)
            assert metrics(folder)["detections"] == len(centres(plain))

    folder = watching_in_process(detect, feed, monkeypatch)
    fresh = detect("fresh")
    assert [lines(folder, n) for n in TABLES] == [lines(fresh, n) for n in TABLES]
    assert len(centres(fresh)) == 14  # One in each file, and one at each join.


@pytest.mark.slow
def test_a_table_that_a_spreadsheet_holds_is_written_once_it_is_closed(
    detect, data, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(watching, "MIN_OUTPUTS_PAUSE_S", 0)
    monkeypatch.setattr(watching, "BUSY_SHARE", 1)
    is_open, (program, inbox) = threading.Event(), collector(tmp_path)

    def write_unless_open(folder, results):
        if is_open.is_set():
            raise PermissionError(13, "Access is denied")
        exports.write_detections(folder, results)

    def feed(folder):
        is_open.set()
        write(data / "a.wav", audio(10, [5]))
        wait_for(lambda: inbox() and scanned(folder) and "keeps trying" in caplog.text)
        assert not centres(folder)
        is_open.clear()
        wait_for(lambda: centres(folder))

    monkeypatch.setitem(scan_folder.MAIN_TABLES, "detections.csv", write_unless_open)
    data.mkdir()
    watching_in_process(detect, feed, monkeypatch, on_detection=program)


@pytest.mark.slow
def test_a_new_file_reads_only_its_neighbours_scores(detect, data, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_CONTEXTS", 4)
    monkeypatch.setattr(watching, "MIN_OUTPUTS_PAUSE_S", 1000)
    *earlier, next_to_last, last = series(tmp_path / "new", 12, seconds=20)
    write(last, audio(20, [10]))
    write(next_to_last, audio(20, [10], seed=1))
    data.mkdir()
    for path in earlier:
        shutil.copy(path, data)
    detect()
    read, scores = set(), Scan.scores
    monkeypatch.setattr(Scan, "scores", lambda s, id_, m: read.add(id_) or scores(s, id_, m))

    def feed(folder):
        shutil.copy(next_to_last, data)
        wait_for(lambda: centres(folder)[-1][0] == next_to_last.name)
        read.clear()
        shutil.copy(last, data)
        wait_for(lambda: centres(folder)[-1][0] == last.name)
        assert 0 < len(read) <= 5

    watching_in_process(detect, feed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["wav", "flac"])
def test_a_file_in_the_making_waits_until_it_is_whole_or_abandoned(
    detect, data, tmp_path, monkeypatch, ending
):
    first, second = series(tmp_path / "new", 2, ending=ending)
    data.mkdir()
    (data / first.name).write_bytes(first.read_bytes()[:9000])
    (data / second.name).touch()

    def feed(folder):
        write(data / "other/x.wav", audio(5))
        wait_for(lambda: scanned(folder))
        assert scanned(folder) == ["other/x.wav"]
        shutil.copy(first, data)
        (data / second.name).write_bytes(second.read_bytes()[:15000])
        wait_for(lambda: first.name in scanned(folder))
        assert second.name not in scanned(folder)
        monkeypatch.setattr(arrivals, "ABANDONED_S", 0.1)
        wait_for(lambda: second.name in scanned(folder))

    folder = watching_in_process(detect, feed, monkeypatch)
    assert [row["status"] for row in rows(folder / "effort.csv")] == ["ok", "truncated", "ok"]


@pytest.mark.slow
def test_files_deleted_at_once_keep_their_calls_and_each_is_delivered_once(
    detect, data, tmp_path, monkeypatch, with_context
):
    files, (program, inbox) = series(tmp_path / "new", 4, seconds=30), collector(tmp_path)
    data.mkdir()

    def feed(folder):
        for path in files:
            shutil.copy(path, data)
            wait_for(lambda path=path: path.name in scanned(folder))
            (data / path.name).unlink()
        wait_for(lambda: len(inbox()) >= 7)

    folder = watching_in_process(detect, feed, monkeypatch, on_detection=program)
    plain = detect("plain", paths=tmp_path / "new")
    assert lines(folder) == lines(plain) and keys(inbox()) == keys(rows(plain / "detections.csv"))
    assert list(inbox()[0]) == ["id", *rows(plain / "detections.csv")[0]]
    assert (folder / "report.html").read_text().count("data:image/png") == 7
    for name, centre_s in centres(folder):
        start = int(np.clip(centre_s - 3, 0, 24) * 1000)
        paths = read_results(folder).recordings[name].audio, tmp_path / "new" / name
        kept, whole = (next(read_excerpts(path, [start], 6000, 1000)) for path in paths)
        assert np.allclose(kept, whole, atol=1e-5) and probe(paths[0]).duration_s == 30


@pytest.mark.slow
def test_a_call_at_the_end_of_a_file_waits_for_the_next_unless_on_a_duty_cycle(
    detect, data, tmp_path, monkeypatch
):
    program, inbox = collector(tmp_path)
    for name in "a_20240501_000000", "a_20240501_000100", "b_20240501_000000", "b_20240501_010000":
        write(data / f"{name}.wav", audio(60 if name < "b" else 10, seed=ord(name[0])))
    detect()

    def feed(folder):
        write(data / "a_20240501_000200.wav", audio(60, [59]))
        wait_for(lambda: centres(folder))
        write(data / "b_20240501_020000.wav", audio(10, [9]))
        wait_for(inbox)
        assert [each["filename"][0] for each in inbox()] == ["b"]

    watching_in_process(detect, feed, monkeypatch, on_detection=program)
    assert [each["filename"][0] for each in inbox()] == ["b", "a"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_pieces_and_kills_give_a_plain_scans_table_and_every_detection(
    detect, data, tone_model, tmp_path
):
    rng, (program, inbox) = random.Random(0), collector(tmp_path)
    pieces = [
        (data / path.name, content[at : at + 9000])
        for path in series(tmp_path / "new", 8)
        for content in [path.read_bytes()]
        for at in range(0, len(content), 9000)
    ]
    data.mkdir()
    folder = tmp_path / "out"
    flags = [f"--model={tone_model}", f"--output_dir={folder}", f"--on_detection={program}"]
    command = [sys.executable, "-c", WITH_THE_STAND_IN, data, "--watch", *flags]
    for turn in range(4):
        with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any(line.startswith("Watching") for line in process.stderr)
                for path, piece in pieces[turn * 10 :][:10]:
                    time.sleep(rng.uniform(0, 0.05))
                    with path.open("ab") as file:
                        file.write(piece)
                    assert {row["status"] for row in rows(folder / "effort.csv")} <= {"ok"}
                time.sleep(rng.uniform(0.02, 0.15))
                if turn == 3:
                    wait_for(lambda: len(scanned(folder)) == 8)
                    process.send_signal(signal.SIGINT)
                    assert process.wait(60) == 0
            finally:
                process.kill()
    assert lines(folder) == lines(detect("plain"))
    assert keys({each["id"]: each for each in inbox()}.values()) == keys(rows(folder / TABLES[0]))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["sys.exit(1)", "time.sleep(100)"])
def test_a_failing_program_stops_no_scan_and_gets_its_detections_later(
    detect, data, tmp_path, monkeypatch, fault
):
    write(data / "old.wav", audio(10, [5]))
    detect()
    write(data / "=new.wav", audio(10, [5], seed=1))
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "TIMEOUT_S", 0.3)
        assert len(centres(detect(on_detection=collector(tmp_path, fault)[0]))) == 2
    program, inbox = collector(tmp_path)
    for _ in range(2):
        detect(on_detection=program)
        assert [(each["filename"], each["channel"]) for each in inbox()] == [("=new.wav", 1)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no executable bit")
def test_a_file_that_is_no_program_is_refused(detect, tmp_path):
    (tmp_path / "inbox").touch()
    with pytest.raises(InputError, match="chmod"):
        detect(on_detection=f"{tmp_path / 'inbox'} --flag")


def test_a_recorder_is_quiet_only_beyond_its_usual_pause(monkeypatch):
    warnings = []
    monkeypatch.setattr(arrivals.log, "warning", lambda text, *values: warnings.append(values))
    rate = arrivals.ArrivalRate(0, step_s=300)
    # Bursts every two hours, and one outage.
    for now_s in 7200, 7201, 14_400, 14_401, 21_600, 500_000:
        rate.note_arrival("buoy", now_s)
    rate.warn_if_quiet("buoy", 500_000 + 14_000)
    assert not warnings
    for silence_s in 15_000, 16_000:
        rate.warn_if_quiet("buoy", 500_000 + silence_s)
    assert warnings == [("buoy", "4 h", "2 h")]


def test_removed_files_stay_for_good_with_their_header_times(detect, data, tmp_path):
    starts = [datetime(2017, 7, 16, 23, minute) for minute in (30, 50)]
    write(data / "b.wav", np.tile(audio(15, [5]), (9, 1)).T)
    blocks = [(start, np.int16(audio(10, [5]) * 32767)) for start in starts]
    write_harp(data / "A_170716_233000.x.wav", blocks, 2000)
    out = "data/out"  # The clips are not taken for recordings.
    before = [lines(detect(out, keep_removed=True), name) for name in TABLES]
    for path in data.glob("*.wav"):
        path.unlink()
    folder = detect(out, threshold=0.51)
    assert [lines(folder, name) for name in TABLES] == before
    assert probe(read_results(folder).recordings["b.wav"].audio).channels == 9
    write(data / "c.wav", audio(10, [5]))
    with pytest.raises(InputError, match="2 removed files"):
        detect(out, overwrite=True)
    other = write_facts(tmp_path / "other.keras", ("noise", "moan", "knock"))
    effort = rows(detect(out, model=[tmp_path / "tones.keras", other]) / "effort.csv")
    assert (effort[0]["status"], effort[0]["unscanned_labels"]) == ("removed", '["knock", "moan"]')
    assert scanned(detect(out, keep_removed=False)) == ["c.wav"]


@pytest.mark.parametrize(
    ("span", "days"),
    [
        ({"start": "2024-05-02"}, "23"),
        ({"start": date(2024, 5, 2), "end": "20240502"}, "2"),
        ({"end": "2024-05-02T23:00"}, "1"),
        ({"start": "2024-05-03T03:00Z", "timezone": "-05:00"}, "23"),
    ],
)
def test_dates_choose_files_by_their_names(detect, data, saved, span, days):
    for seed, name in enumerate(["20240501_230000", "20240502_230000", "20240503_230000", "none"]):
        write(data / f"{name}.wav", audio(3, seed=seed))
    assert scanned(detect(**span)) == sorted(saved) == [f"2024050{day}_230000.wav" for day in days]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": "1/5/2024"}, "not a date"),
        ({"start": "2024-05-02", "end": "2024-05-01"}, "not after"),
        ({"start": "2025-01-01"}, "run from 2024-05-01"),
        ({"start": "2024-01-01T00:00Z"}, "add --timezone"),
        ({"paths": "nowhere", "watch": True}, "does not exist"),
        ({"paths": "unheard-of://a/b"}, "no known kind of URL"),
    ],
)
def test_mistakes_are_named(detect, data, settings, message):
    write(data / "20240501_000000.wav", audio(3))
    with pytest.raises(InputError, match=message):
        detect(**settings)


@pytest.mark.slow
def test_a_file_that_is_renamed_during_a_watch_counts_once(detect, data, monkeypatch):
    path = write(data / "a_20240501_000000.wav", audio(10, [5]))
    detect()

    def feed(folder):
        path.rename(data / "a_20240501_010000.wav")
        wait_for(lambda: "a_20240501_010000.wav" in scanned(folder))

    assert len(scanned(watching_in_process(detect, feed, monkeypatch))) == 1
