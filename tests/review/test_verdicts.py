"""Verdicts are kept, whatever happens to the folder."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from narw_tf import DetectConfig, InputError, scan_recordings
from narw_tf.outputs import as_text
from narw_tf.scan.results import read_results
from narw_tf.scan.review_log import read_log, read_settings
from narw_tf.scan.review_migration import migrate_review
from narw_tf.scan.verdicts import read_verdicts
from tests.release.examples import unpack
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    read_csv,
    scanned,
    update,
    verdicts_in,
    write_folder,
    write_tones,
)
from tests.scans import UPCALL

JUDGED = {1: "confirmed", 11: "rejected", 21: "unsure"}


@pytest.fixture
def folder(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    folder = write_folder(tmp_path, [detection(FIRST, s) for s in (1, 11, 21, 31)])
    Tab(folder).judge(*JUDGED.values())
    return folder


def shown(folder):
    return {item["start"]: item["verdict"] for item in Tab(folder).items()}


def test_the_table_holds_the_judged_rows_at_once(folder):
    header, first, *rest = (folder / "reviewed.csv").read_text(encoding="utf-8").splitlines()
    assert header == (
        "filename,channel,start,end,label,verdict,other_label,added,low_hz,high_hz,reviewer,note,"
        "by_reviewer,score,start_time,end_time,snr_db"
    )
    times = "2024-05-01T06:00:01.000+00:00,2024-05-01T06:00:03.000+00:00"
    assert (first, len(rest)) == (f"{FIRST},1,1.0,3.0,upcall,confirmed,,0,,,,,,0.9,{times},", 2)


def test_a_withdrawn_verdict_stays_in_the_log_which_cannot_be_changed(folder):
    before = read_log(folder)
    Tab(folder).judge(*["unreviewed"] * 3)
    update(folder)
    assert (verdicts_in(folder), read_log(folder)[:3], len(read_log(folder))) == ({}, before, 6)
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        for statement in ("DELETE FROM log", "UPDATE log SET note = 'a'"):
            with pytest.raises(sqlite3.IntegrityError, match="only appended"):
                database.execute(statement)


def test_reopening_mends_tables_that_a_kill_left_behind(folder):
    tab = Tab(folder)
    tab.review.write_tables = lambda: None
    tab.judge(None, None, None, "confirmed")
    assert verdicts_in(folder) == JUDGED
    (folder / "presence.csv").unlink()
    update(folder)
    assert verdicts_in(folder) == JUDGED | {31: "confirmed"}
    assert read_csv(folder / "presence.csv")[0]["detection_n_validated"] == "2"
    assert not list(folder.glob("*edited*"))


def test_reopening_changes_nothing(folder):
    update(folder)
    before = {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}
    update(folder)
    assert {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")} == before


def test_a_change_to_what_the_tab_has_not_seen_is_refused(folder):
    first = Tab(folder)
    second = Tab(folder, site=first.site)
    ids = [item["id"] for item in second.items()]
    first.judge("rejected")
    first.send({"id": ids[1], "note": "faint"})
    outcomes = second.send(*({"id": call, "verdict": "unsure"} for call in ids))["outcomes"]
    assert [outcome["refusal"] for outcome in outcomes] == [
        "another tab has made it rejected",
        *[""] * 3,
    ]
    assert verdicts_in(folder) == {1: "rejected", 11: "unsure", 21: "unsure", 31: "unsure"}
    assert read_csv(folder / "reviewed.csv")[1]["note"] == "faint"


def test_a_request_can_be_repeated_also_after_a_restart_and_a_later_change(folder):
    tab = Tab(folder)
    request = tab.request({"id": tab.items()[3]["id"], "verdict": "confirmed"})
    outcomes = tab.post(request)["outcomes"]
    tab.judge(None, None, None, "unreviewed")
    assert Tab(folder).post(request)["outcomes"] == outcomes
    assert (verdicts_in(folder), len(read_log(folder))) == (JUDGED, 5)


def test_verdicts_from_many_threads_all_arrive(tmp_path):
    tab = Tab(folder := write_folder(tmp_path, [detection(FIRST, 3 * n) for n in range(16)]))
    requests = [tab.request({"id": item["id"], "verdict": "rejected"}) for item in tab.items()]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda request: Tab(folder, site=tab.site).post(request), requests))
    assert list(verdicts_in(folder).values()) == ["rejected"] * 16


def test_a_call_that_a_rescan_moves_keeps_the_id_under_which_it_was_judged(folder):
    """Or a model that has learnt its verdict would take that for a new one."""
    before = read_verdicts(folder, read_results(folder)).calls
    write_folder(folder.parent, [detection(FIRST, s) for s in (0.75, 11, 21, 31)])
    after = read_verdicts(folder, read_results(folder)).calls
    assert after["id"][0] != before["id"][0]
    assert after["judged_id"].tolist() == before["id"].tolist()


def test_verdicts_outlast_another_model_and_threshold(folder):
    rows = [detection(FIRST, 0.75, 0.5), detection(FIRST, 12.5), detection(FIRST, 21, channel=2)]
    items = Tab(write_folder(folder.parent, rows)).items()
    assert [(i["start"], i["channel"], i["score"], i["verdict"]) for i in items] == [
        (0.75, 1, 0.5, "confirmed"),
        (11, 1, 0.9, "rejected"),
        (12.5, 1, 0.9, "unreviewed"),
        (21, 1, 0.9, "unsure"),
        (21, 2, 0.9, "unreviewed"),
    ]
    write_folder(folder.parent, [], [scanned(FIRST)])
    assert shown(folder) == verdicts_in(folder) == JUDGED


def test_a_box_is_one_call_with_the_detection_that_a_rescan_brings(folder):
    Tab(folder).add(45)
    write_folder(folder.parent, [detection(FIRST, 43.8)])
    assert shown(folder) == JUDGED | {43.8: "confirmed"}
    write_folder(folder.parent, [detection(FIRST, 43)])
    assert shown(folder) == JUDGED | {43: "unreviewed", 45: "confirmed"}


def test_verdicts_follow_a_class_that_another_model_names_otherwise(folder):
    rows = [detection(FIRST, 1, label="NARW")]
    write_folder(folder.parent, rows, classes=[UPCALL | {"label": "NARW"}])
    assert shown(folder) == JUDGED
    assert read_csv(folder / "presence.csv")[0]["detection_n_validated"] == "1"
    write_folder(folder.parent, rows, classes=[{"label": "NARW"}])  # It states no species.
    assert "no class of this scan, such as upcall" in update(folder).metrics["warnings"][0]
    assert read_csv(folder / "presence.csv")[0]["detection_n_validated"] == "0"


def test_a_box_of_no_size_is_refused(folder):
    assert Tab(folder).add(45, length_s=0)["refusal"] == "the box has no size"
    assert verdicts_in(folder) == JUDGED


def test_a_detect_beside_an_open_page_is_taken_up_and_drops_no_verdict(folder):
    tab = Tab(folder)
    last = tab.items()[-1]
    (folder / "scores.sqlite").unlink()
    tab.site.refresh()
    assert "earlier detections" in tab.status()["warnings"][0]
    write_folder(folder.parent, [detection(SECOND, 5), detection(FIRST, 51)])
    tab.site.refresh()
    assert len(read_csv(folder / "presence.csv")) == 2
    assert not tab.send({"id": last["id"], "verdict": "confirmed"})["warnings"]
    assert verdicts_in(folder) == JUDGED | {31: "confirmed"}


def test_verdicts_follow_their_sound_and_never_its_name(folder, tmp_path):
    tab, moved = Tab(folder), "north/a.wav"
    last = tab.items()[-1]
    (tmp_path / "audio/north").mkdir()
    (tmp_path / "audio" / FIRST).rename(tmp_path / "audio" / moved)
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000, seed=1)
    write_folder(tmp_path, [detection(name, s) for name in (FIRST, moved) for s in (1, 31)])
    tab.site.refresh()
    assert "new scan" in tab.send({"id": last["id"], "verdict": "unsure"})["outcomes"][0]["refusal"]
    assert {row["filename"] for row in read_csv(folder / "reviewed.csv")} == {moved}
    assert verdicts_in(folder) == JUDGED


def test_a_verdict_from_a_table_stays_with_the_sound_that_first_has_its_name(folder, tmp_path):
    (folder / "review.sqlite").unlink()
    update(write_folder(tmp_path, [detection(SECOND, 1)]))
    assert shown(write_folder(tmp_path, [detection(FIRST, 1)])) == JUDGED
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000, seed=1)
    assert shown(write_folder(tmp_path, [detection(FIRST, 1)])) == {1: "unreviewed"}
    assert {row["filename"] for row in read_csv(folder / "reviewed.csv")} == {f"{FIRST} (replaced)"}
    (folder / "review.sqlite").unlink()
    assert (shown(folder), verdicts_in(folder)) == ({1: "unreviewed"}, JUDGED)


def test_verdicts_on_recordings_that_are_no_longer_scanned_stay(folder):
    write_folder(folder.parent, [detection(SECOND, 1)])
    assert "3 verdict(s)" in update(folder).metrics["warnings"][0]
    assert shown(folder) == {1: "unreviewed"}
    assert verdicts_in(folder) == JUDGED


def test_a_lost_log_is_restored_from_the_table(folder):
    (folder / "review.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="move it away"):
        update(folder)
    (folder / "review.sqlite").unlink()
    assert shown(folder) == JUDGED | {31: "unreviewed"}
    assert verdicts_in(folder) == JUDGED


def test_a_log_that_is_deleted_under_an_open_page_comes_back_whole(folder):
    tab = Tab(folder)
    (folder / "review.sqlite").unlink()
    tab.judge(None, None, None, "rejected")
    assert shown(folder) == JUDGED | {31: "rejected"}


def test_a_log_that_a_colleagues_copy_replaces_under_an_open_page_loses_nothing(folder, tmp_path):
    theirs = shutil.copytree(folder, tmp_path / "theirs")
    Tab(theirs, "bob").judge(*JUDGED.values())
    tab = Tab(folder, "ann")
    tab.judge(None, None, None, "rejected")
    shutil.copyfile(theirs / "review.sqlite", folder / "review.sqlite")  # As a synced drive does.
    tab.site.refresh()
    assert sorted(entry.reviewer for entry in read_log(folder)) == [*[""] * 3, "ann", *["bob"] * 3]
    assert shown(folder) == JUDGED | {31: "rejected"}


def test_a_table_whose_labels_have_changed_case_is_restored(folder):
    table = folder / "reviewed.csv"
    table.write_bytes(table.read_bytes().replace(b"upcall", b"Upcall"))
    (folder / "review.sqlite").unlink()
    assert shown(folder) == JUDGED | {31: "unreviewed"}


def test_a_table_that_was_edited_is_kept_aside(folder):
    edited = (folder / "reviewed.csv").read_text(encoding="utf-8").replace("unsure", "unsure,faint")
    (folder / "reviewed.csv").write_text(edited, encoding="utf-8")
    update(folder)
    assert [copy.read_text(encoding="utf-8") for copy in folder.glob("reviewed.edited-*.csv")] == [
        edited
    ]
    assert verdicts_in(folder) == JUDGED


def test_a_table_that_a_spreadsheet_holds_open_is_written_later(folder, monkeypatch):
    tab, replace = Tab(folder), Path.replace

    def refusing(source, target):
        if target.name == "reviewed.csv":
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refusing)
        assert "close it" in tab.judge("rejected")["warnings"][0]
    tab.site.refresh()
    assert verdicts_in(folder) == JUDGED | {1: "rejected"}
    assert not tab.review.problem


def test_a_verdict_that_cannot_be_stored_is_not_shown_as_given(folder, monkeypatch):
    def full(*_, **__):
        raise InputError("the disk is full")

    tab = Tab(folder)
    monkeypatch.setattr("narw_tf.scan.review_log.append", full)
    assert tab.judge("rejected") == {"error": "the disk is full"}
    assert tab.items()[0]["verdict"] == "confirmed"


def test_a_newer_log_is_refused_untouched(folder):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
        database.execute("PRAGMA user_version = 4")
    before = (folder / "review.sqlite").read_bytes()
    with pytest.raises(InputError, match="newer narw_tf"):
        update(folder)
    assert (folder / "review.sqlite").read_bytes() == before


def test_a_copy_of_the_folder_holds_the_verdicts(folder, tmp_path):
    assert shown(shutil.copytree(folder, tmp_path / "copy")) == JUDGED | {31: "unreviewed"}


@pytest.mark.parametrize("name", ["=1+1.wav", "a'; DROP TABLE verdicts;--.wav", 'é,"x".wav', "007"])
def test_names_and_labels_stay_text(tmp_path, name):
    folder = write_folder(tmp_path, [detection(name, 1, label=name)], class_names=["noise", name])
    Tab(folder).judge("confirmed")
    (item,) = Tab(folder).items()
    assert (item["filename"], item["label"], item["verdict"]) == (name, name, "confirmed")
    assert read_csv(folder / "reviewed.csv")[0]["filename"] == as_text(name)


def test_odd_names_keep_their_own_verdicts_also_when_the_log_is_lost(tmp_path):
    stems = ["NA", "=x", "'=x", "''=x", "'x", "-1", " -1", " lead", "lead", "001", "1"]
    rows = [detection(f"{stem}.wav", 10 * n) for n, stem in enumerate(stems)]
    Tab(folder := write_folder(tmp_path, rows)).judge(*["confirmed"] * len(rows))
    (folder / "review.sqlite").unlink()
    found = {(item["filename"], item["start"], item["verdict"]) for item in Tab(folder).items()}
    assert found == {(row[0], row[2], "confirmed") for row in rows}


@pytest.mark.skipif(os.name == "nt", reason="a name on Windows is always text")
def test_a_name_that_is_no_utf_8_is_judged_browsed_and_restored(tmp_path):
    write_tones(tmp_path / "audio/plain.wav", [(3, 100, 1)], seconds=6)
    os.rename(
        tmp_path / "audio/plain.wav", os.fsencode(tmp_path) + b"/audio/bou\xe9e_20240501T06.wav"
    )
    folder = tmp_path / "out"
    scan_recordings(DetectConfig(paths=tmp_path / "audio", threshold=0, output_dir=folder))
    tab = Tab(folder)
    assert not tab.judge("confirmed")["missing"]["count"]
    (name,) = tab.get("/api/files")["files"]
    assert tab.get("/api/stretch", file=name, start=0, span=6)["items"][0]["verdict"] == "confirmed"
    (folder / "review.sqlite").unlink()
    assert Tab(folder).items()[0]["verdict"] == "confirmed"


def old_rows(folder, table):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM {table}")]


@pytest.fixture(params=["236b297", "bbe4e29"])
def old(request, tmp_path):
    unpack(request.param, tmp_path / "stored")
    return tmp_path / "stored/detect"


def test_an_old_review_opens_whole_and_reading_it_changes_nothing(old):
    history, settings = old_rows(old, "history"), read_settings(old)
    audits = old_rows(old, "audits") if "reviewer" in history[0] else []
    scan, before = read_results(old), (old / "review.sqlite").read_bytes()
    table = read_verdicts(old, scan).table()
    assert (old / "review.sqlite").read_bytes() == before
    migrate_review(old, scan)
    entries = [entry._asdict() for entry in read_log(old)]
    for row, entry in zip(history + audits, entries, strict=True):
        row["logged_at"] = row.get("judged_at", "")
        assert all(row[name] == entry[name] for name in row.keys() & entry.keys())
    assert read_settings(old) == settings
    assert read_verdicts(old, scan).table().equals(table)
    assert table["verdict"].tolist() == [row["verdict"] for row in read_csv(old / "reviewed.csv")]


def test_old_copies_of_one_review_merge_as_one(old, tmp_path):
    copy = shutil.copytree(old, tmp_path / "copy")
    before = update(old).metrics, read_log(old)
    assert (update(old, merge=copy).metrics, read_log(old)) == before


def test_a_migration_that_fails_leaves_the_file_as_it_was(old):
    with closing(sqlite3.connect(old / "review.sqlite")) as database, database:
        database.execute("UPDATE verdicts SET verdict = 'x' WHERE verdict = 'unsure'")
    before = (old / "review.sqlite").read_bytes()
    with pytest.raises(InputError, match="damaged"):
        update(old)
    assert (old / "review.sqlite").read_bytes() == before
