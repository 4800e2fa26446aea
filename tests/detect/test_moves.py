"""A scan while its files come, go, move and are cut anew, and what it remembers."""

import json
import random
import shutil
import sqlite3
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pytest
import soundfile
import soxr

import narw_tf
from narw_tf import InputError
from narw_tf.detect import delivery
from narw_tf.models import windows
from narw_tf.scan import database, updating
from narw_tf.scan import folder as scan_folder
from narw_tf.scan.results import read_results
from tests.detect.test_detecting import snapshot
from tests.detect.test_live import collector, lines, scanned
from tests.detect.tones import audio, centres, rows, write

TABLES = ("detections.csv", "effort.csv", "conditions.csv", "detections.selections.txt")
BEGAN = datetime(2024, 5, 1, 23, 59)


def cut(folder, samples, cuts_s, rate_hz=2000, recorder="a", ending="wav"):
    """Write contiguous files, named to the second, and return their paths."""
    edges = [round(at_s * rate_hz) for at_s in cuts_s]
    return [
        write(
            folder / f"{recorder}_{BEGAN + timedelta(seconds=round(at_s)):%Y%m%d_%H%M%S}.{ending}",
            np.int16(part * 32767),
            rate_hz,
        )
        for at_s, part in zip([0, *cuts_s], np.split(samples, edges), strict=True)
    ]


def days(data, numbers, recorder="buoy"):
    return [
        write(data / f"{recorder}_2024050{n}T060000Z.wav", audio(10, [5], seed=n)) for n in numbers
    ]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_tables_of_one_fresh_scan(
    detect, data, tmp_path, monkeypatch, with_context, seed
):
    monkeypatch.setattr(windows, "BLOCK_CONTEXTS", 3)
    monkeypatch.setattr(updating, "SAVE_EVERY_S", 0)
    rng, spare, out = random.Random(seed), tmp_path / "spare", tmp_path / "out"
    sounds = {name: audio(70, np.arange(2.2, 69, 4.1), seed=ord(name)) for name in "ab"}
    users = [out / "audacity/mine.txt", out / "models/mine.keras", out / "kept/mine.wav"]

    def files(root):
        return sorted(root.rglob("*.wav")) + sorted(root.rglob("*.flac"))

    def cut_anew(recorder):
        for path in files(data) + files(spare):
            if f"{recorder}_2024" in path.name:
                path.unlink()
        cuts_s = np.cumsum([rng.uniform(4, 16) for _ in range(4)]).tolist()
        ending = rng.choice(["wav", "flac"])
        for path in cut(spare, sounds[recorder], cuts_s, recorder=recorder, ending=ending):
            if rng.random() < 0.7:
                shutil.move(path, data)

    def move(root, target):
        if files(root):
            path = rng.choice(files(root))
            new = target(path)
            new.parent.mkdir(parents=True, exist_ok=True)
            path.replace(new)

    def kill():
        changing, left = database.Scan.changing, [rng.randrange(12)]

        def dying(scan):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return changing(scan)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(database.Scan, "changing", dying)
            detect()

    changes = [
        lambda: move(spare, lambda path: data / path.name),
        lambda: move(data, lambda path: spare / path.name),
        lambda: move(data, lambda path: data / rng.choice(["2024-05-01", "x"]) / path.name),
        lambda: move(data, lambda path: path.with_name(f"re{path.name}")),
        lambda: cut_anew(rng.choice("ab")),
        kill,
    ]
    write(data / "always.wav", audio(5))
    for name in sounds:
        cut_anew(name)
    detect()
    for path in users:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    for turn in range(6):
        for change in rng.choices(changes, k=3):
            change()
        before = snapshot(data)
        tables = [[lines(detect(name), table) for table in TABLES] for name in ("out", f"{turn}")]
        assert tables[0] == tables[1] and snapshot(data) == before
    labels = [{p.name for p in (tmp_path / n).rglob("*.labels.txt")} for n in ("out", f"{turn}")]
    assert labels[0] == labels[1]
    detect(overwrite=True)
    assert [path.read_text() for path in users] == ["mine"] * 3


@pytest.mark.parametrize("rate_hz", [1000, 2000, 44_100])
def test_the_bundled_models_scores_do_not_depend_on_where_files_are_cut(tmp_path, rate_hz):
    time_s = np.arange(60 * rate_hz) / rate_hz
    sweeps = np.sin(2 * np.pi * (90 + 45 * (time_s % 7)) * (time_s % 7)) * (time_s % 7 < 1)
    samples = audio(60, rate_hz=rate_hz) + 0.008 * sweeps * (2000 / rate_hz) ** 0.5
    found = []
    for name, cuts_s in ("whole", []), ("cut", [7.4567, 10.1, 21.0003, 35.5, 38, 49.9]):
        cut(tmp_path / name, samples, cuts_s, rate_hz)
        result = narw_tf.scan_recordings(
            paths=tmp_path / name, output_dir=tmp_path / f"{name}_out", threshold=0.01
        )
        found.append(read_results(result.output_dir).detections)
    assert len(found[0]) >= 8 and found[0]["score"].nunique() >= 8
    np.testing.assert_array_equal(found[0]["score"], found[1]["score"])
    # A box is cut to its file, which leaves nothing of a sound that lies beyond the join.
    measured = found[1].dropna().index
    assert len(measured) >= 8
    for column in "peak_hz", "snr_db":
        np.testing.assert_array_equal(found[0][column][measured], found[1][column][measured])


def test_a_moved_or_renamed_recording_is_not_scanned_again_and_keeps_its_sound(
    detect, data, tmp_path, saved
):
    first, _ = days(data, [1, 2])
    sound = read_results(detect()).recordings[first.name].sound
    moved = shutil.move(data, tmp_path / "archive")
    (moved / first.name).rename(moved / "buoy_20240501T070000Z.wav")
    results = read_results(detect(paths=moved))
    assert results.find_recording(sound, None, "").name == "buoy_20240501T070000Z.wav"
    assert len(saved) == 2 and len(results.detections) == 2


def test_other_audio_under_a_name_is_another_recording_but_a_grown_file_is_the_same(detect, data):
    (path,) = days(data, [1])
    first = read_results(detect()).recordings[path.name].sound
    write(path, audio(20, [5], seed=1))
    assert read_results(detect()).find_recording(first, None, "").name == path.name
    write(path, audio(20, [5], seed=2))
    assert read_results(detect()).find_recording(first, None, "") is None


def test_files_of_one_recorder_and_start_are_copies_only_if_they_sound_alike(detect, data):
    samples = audio(10, [5])
    write(data / "a_20240501_000000.wav", samples)
    write(data / "a_20240501_000000.flac", samples[:12_000])
    write(data / "a_20240501_000000.aiff", audio(10, [2], seed=1))
    shutil.copy(data / "a_20240501_000000.wav", data / "favourite.wav")
    statuses = [row["status"] for row in rows(detect() / "effort.csv")]
    assert statuses == ["ok", "duplicate", "ok", "duplicate"]


def test_scores_outlive_their_file_and_only_the_tables_leave_it_out(detect, data, tmp_path, saved):
    first, second = days(data, [1, 2])
    both = lines(detect())
    first.rename(tmp_path / "away.wav")
    assert scanned(detect()) == [second.name]
    assert lines(detect(keep_removed=True)) == both
    assert scanned(detect(keep_removed=False)) == [second.name]
    (tmp_path / "away.wav").rename(first)
    assert lines(detect()) == both and len(saved) == 2


def test_kept_results_survive_dead_links_a_move_and_a_refused_overwrite(detect, data, tmp_path):
    first, *_ = paths = days(tmp_path / "small/buoy", [1, 2])
    data.mkdir()
    with suppress(OSError):  # Windows asks for a privilege.
        for path in paths:
            (data / path.name).symlink_to(path)
    sources = {"out": first.parent} | ({"linked": data} if any(data.iterdir()) else {})
    before = {out: lines(detect(out, paths=root)) for out, root in sources.items()}
    first.unlink()
    for out, root in sources.items():
        with pytest.raises(InputError, match="1 removed file"):
            detect(out, paths=root, keep_removed=True, overwrite=True)
        for _ in range(2):
            assert lines(detect(out, paths=root, keep_removed=True)) == before[out]
    larger = (tmp_path / "small").rename(tmp_path / "large") / "buoy"
    days(larger, [3])
    effort = rows(detect(paths=larger) / "effort.csv")
    assert [(row["recorder"], row["status"]) for row in effort] == [("buoy/buoy", "ok")] * 3


def test_audio_that_is_cut_anew_counts_once_though_removed_files_are_kept(detect, data):
    samples = audio(40, [5, 25])
    for cuts_s in [], [10, 30]:
        shutil.rmtree(data, ignore_errors=True)
        cut(data, samples, cuts_s, ending="flac" if cuts_s else "wav")
        effort = rows(detect(keep_removed=True) / "effort.csv")
        assert sum(float(row["seconds_scanned"]) for row in effort) == 40


def test_settings_are_remembered_and_spans_add_up(detect, data, saved, caplog):
    for day in 1, 2, 3:
        write(data / f"2024050{day}_060000.wav", 0.3 * audio(10, [5], seed=day))
    first = lines(detect(timezone="-05:00", threshold=0.01, sensitivity_db=-170, end="2024-05-01"))
    with caplog.at_level("INFO", "narw_tf"):
        folder = detect(start="2024-05-03")
    assert lines(folder)[:2] == first and scanned(folder) == saved
    assert [name[7] for name in saved] == ["1", "3"] and "--timezone=-05:00" in caplog.text
    assert {row["level_re"] for row in rows(folder / "conditions.csv")} == {"1 uPa"}
    assert all("-05:00" in line for line in lines(detect(overwrite=True))[1:])


def test_a_damaged_file_within_a_run_costs_only_itself(detect, data, with_context):
    samples = audio(90, [10, 45, 80])
    paths = cut(data, samples, [30, 60], ending="flac")
    content = paths[1].read_bytes()
    paths[1].write_bytes(content[:40_000] + bytes(3000) + content[43_000:])
    assert [row["status"] for row in rows(detect() / "effort.csv")] == ["ok", "unreadable", "ok"]
    assert [name for name, _ in centres(detect())] == [paths[0].name, paths[2].name]
    paths[1].write_bytes(content)
    assert lines(detect()) == lines(detect("fresh")) and len(centres(detect())) == 3


def test_a_file_whose_scan_has_not_finished_is_no_effort(detect, data, monkeypatch):
    days(data, [1])
    folder = detect()
    days(data, [2])

    def die(*_):
        raise Killed

    monkeypatch.setattr(updating, "pick_detections", die)
    with pytest.raises(Killed):
        detect()
    results = read_results(folder)
    assert [row.seconds_scanned for row in results.effort] == [10, 0]
    assert "1 file(s) have not been scanned" in results.warnings[0]
    assert len(scanned(scan_folder.write_tables(folder).output_dir)) == 1


def test_a_call_is_delivered_once_though_its_file_is_renamed_or_its_window_moves(
    detect, data, tmp_path
):
    program, inbox = collector(tmp_path)
    first, second = cut(tmp_path / "new", audio(40, [30]), [20.05])
    shutil.move(second, write(data / "x.wav", audio(3, seed=1)).parent)
    before = centres(detect(on_detection=program))
    shutil.move(first, data)
    assert centres(detect(on_detection=program)) != before
    (data / second.name).rename(data / "best.wav")
    assert centres(detect(on_detection=program))[0][0] == "best.wav" and len(inbox()) == 1


def test_a_programs_backslashes_stay_on_windows(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(delivery.os, "name", "nt")
        words = delivery._split(r"""C:\py\python.exe "C:\Ann's files\alert.py" #1""")
    assert words == [r"C:\py\python.exe", r"C:\Ann's files\alert.py", "#1"]


def test_the_advice_for_a_full_disk_loses_nothing(detect, data, monkeypatch):
    days(data, [1])
    before, connect = lines(detect()), sqlite3.connect

    def full(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # It keeps the pages that it has.
        return connection

    write(data / "long.wav", audio(600, range(5, 600, 5)))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="make room") as raised:
        patch.setattr(sqlite3, "connect", full)
        detect()
    assert "delete" not in str(raised.value) and lines(detect())[:2] == before


def test_audio_that_cannot_be_read_is_named(detect, data):
    days(data, [1])
    (data / "6716.240502060000.sud").write_bytes(b"\1" * 100)
    (warning,) = json.loads((detect() / "metrics.json").read_text())["warnings"]
    assert ".sud" in warning


def test_relocating_goes_by_the_sound(detect, data, tmp_path):
    first, second = days(data, [1, 2])
    folder = detect()
    write(tmp_path / "other" / first.name, audio(10, [5], seed=9))
    with pytest.raises(InputError, match="other sound"):
        scan_folder.relocate(folder, tmp_path / "other")
    converted = write(tmp_path / "other/x.flac", soundfile.read(second, dtype="int16")[0])
    assert scan_folder.relocate(folder, tmp_path / "other") == 1
    assert read_results(folder).recordings[second.name].path == converted


def test_a_misfiled_recording_takes_no_deleted_one_along(detect, data):
    gone, misfiled = days(data / "north", [1, 2])
    days(data / "south", [3])
    detect(keep_removed=True)
    gone.unlink()
    misfiled.rename(data / "south" / misfiled.name)
    assert scanned(detect())[0] == f"north/{gone.name}"


@pytest.mark.parametrize("keep_removed", [False, True])
@pytest.mark.parametrize("change", ["copy", "conversion", "other audio"])
def test_a_file_takes_a_removed_ones_place_only_if_it_holds_its_audio(
    detect, data, tmp_path, change, keep_removed
):
    program, inbox = collector(tmp_path)
    old = write(data / "a_20240501_000000.wav", audio(30, [5]))
    settings = {"keep_removed": keep_removed, "on_detection": program}
    sound = read_results(detect(**settings)).recordings[old.name].sound
    if change == "copy":
        new = write(data / "done" / old.name, audio(30, [5]))
        detect(**settings)
    elif change == "conversion":
        new = write(old.with_suffix(".flac"), soxr.resample(audio(30, [5]), 2000, 1500), 1500)
    else:
        new = write(old.with_suffix(".flac"), audio(30, [20], seed=1))
    old.unlink()
    results, is_same = read_results(detect(**settings)), change != "other audio"
    holder = results.find_recording(sound, None, "")
    assert (holder and holder.path) == (new if is_same else old if keep_removed else None)
    assert len(inbox()) == 2 - is_same
    write(data / "other.wav", audio(3, seed=2))
    new.unlink()
    assert len(centres(detect(**settings))) == keep_removed * (2 - is_same)


def test_an_emptied_file_has_its_calls_only_together_with_its_effort(detect, data):
    first, _ = days(data, [1, 2])
    for out, keep_removed in ("out", False), ("kept", True):
        detect(out, keep_removed=keep_removed)
    first.write_bytes(b"")
    for out, status, calls in ("out", "unreadable", 1), ("kept", "ok", 2):
        assert rows(detect(out) / "effort.csv")[0]["status"] == status
        assert len(centres(detect(out))) == calls


def test_a_damaged_copy_of_the_model_is_replaced_and_a_refusal_deletes_no_score(
    detect, data, tone_model
):
    days(data, [1])
    before = lines(detect())
    (copy,) = (detect() / "models").iterdir()
    copy.write_bytes(b"PK")
    assert lines(detect(model=None, overwrite=True)) == before
    assert copy.read_bytes() == tone_model.read_bytes()
    assert read_results(detect(model=None, overwrite=True)).classes[0].model == str(tone_model)
    with pytest.raises(InputError, match="scheduler"):
        detect(overwrite=True, scheduler="nonsense://127.0.0.1")
    assert len(read_results(copy.parents[1]).detections) == 1


def test_overwriting_keeps_to_its_span_and_none_forgets_a_zone(detect, data):
    for day in 1, 2:
        write(data / f"2024050{day}_060000.wav", audio(10, seed=day))
    detect(timezone="UTC")
    (row,) = rows(detect(overwrite=True, start="2024-05-02", timezone="none") / "effort.csv")
    assert row["start_time"] == "2024-05-02T06:00:00.000"
