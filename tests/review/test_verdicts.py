"""Verdicts are kept, whatever happens to the folder."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from narw_tf import InputError
from narw_tf.review.review import Change, read_review
from narw_tf.review.store import Store
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    read_csv,
    update,
    verdicts_in,
    write_folder,
    write_tones,
)
from tests.support import ROOT

JUDGED = {1: "confirmed", 11: "rejected", 21: "unsure"}


@pytest.fixture
def folder(tmp_path):
    folder = write_folder(tmp_path, [detection(FIRST, s) for s in (1, 11, 21, 31)])
    Tab(folder).judge(*JUDGED.values())
    return folder


def shown(folder):
    return {item["start"]: item["verdict"] for item in Tab(folder).items()}


def test_the_table_holds_the_judged_rows_at_once(folder):
    assert (folder / "reviewed.csv").read_text().splitlines() == [
        "filename,channel,start,end,label,verdict,other_label,added,low_hz,high_hz,reviewer,note,"
        "by_reviewer",
        f"{FIRST},1,1.0,3.0,upcall,confirmed,,0,,,,,",
        f"{FIRST},1,11.0,13.0,upcall,rejected,,0,,,,,",
        f"{FIRST},1,21.0,23.0,upcall,unsure,,0,,,,,",
    ]


def test_a_withdrawn_verdict_stays_only_in_the_history(folder):
    Tab(folder).judge(*["unreviewed"] * 3)
    update(folder)
    assert verdicts_in(folder) == {}
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM history").fetchone() == (6,)


def test_reopening_mends_tables_that_a_kill_left_behind(folder):
    tab = Tab(folder)
    tab.live.review.judge([Change(tab.items()[3]["id"], "confirmed")])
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


def test_a_conditional_change_yields_to_another_tab(folder):
    tab = Tab(folder)
    changes = [{"id": i["id"], "verdict": "rejected", "only_if": "unreviewed"} for i in tab.items()]
    assert tab.send(*changes)["replaced"] == [None, None, None, "unreviewed"]
    assert verdicts_in(folder) == JUDGED | {31: "rejected"}


def test_verdicts_from_many_threads_all_arrive(tmp_path):
    tab = Tab(folder := write_folder(tmp_path, [detection(FIRST, 3 * n) for n in range(16)]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tab.live.judge, [[Change(i["id"], "rejected")] for i in tab.items()]))
    assert list(verdicts_in(folder).values()) == ["rejected"] * 16


def test_verdicts_outlast_another_model_and_threshold(folder):
    rows = [detection(FIRST, 0.75, 0.5), detection(FIRST, 12.5), detection(FIRST, 21, channel=2)]
    items = Tab(write_folder(folder.parent, rows)).items()
    assert [(i["start"], i["channel"], i["score"], i["verdict"]) for i in items] == [
        (1, 1, 0.5, "confirmed"),
        (11, 1, 0.9, "rejected"),
        (12.5, 1, 0.9, "unreviewed"),
        (21, 1, 0.9, "unsure"),
        (21, 2, 0.9, "unreviewed"),
    ]
    assert verdicts_in(folder) == JUDGED


def test_a_detect_beside_an_open_page_is_taken_up(folder):
    tab = Tab(folder)
    last = tab.items()[-1]
    (folder / "detections.csv").unlink()
    assert "earlier detections" in tab.judge()["warnings"][0]
    write_folder(folder.parent, [detection(SECOND, 5), detection(FIRST, 31)])
    tab.live.refresh()
    assert len(read_csv(folder / "presence.csv")) == 2
    assert not tab.send({"id": last["id"], "verdict": "confirmed"})["warnings"]
    assert verdicts_in(folder) == JUDGED | {31: "confirmed"}


def test_verdicts_follow_a_recording_that_is_scanned_from_another_folder(folder):
    for table in (folder / "effort.csv", folder / "detections.csv"):
        table.write_text(table.read_text().replace("\nbuoy/", "\naudio/buoy/"))
    assert shown(folder) == JUDGED | {31: "unreviewed"}
    assert {row["filename"] for row in read_csv(folder / "reviewed.csv")} == {f"audio/{FIRST}"}


def test_verdicts_go_to_a_copy_of_their_recording_but_not_to_a_namesake(folder, tmp_path):
    for place in ("audio", "other"):
        write_tones(tmp_path / place / FIRST)
    effort = folder / "effort.csv"
    effort.write_text(effort.read_text().replace(str(tmp_path / "audio"), str(tmp_path / "other")))
    assert shown(folder) == JUDGED | {31: "unreviewed"}
    write_tones(tmp_path / "other" / FIRST, [(1, 100, 1)])
    with pytest.raises(InputError, match="its own --output_dir"):
        update(folder)
    assert verdicts_in(folder) == JUDGED


def test_verdicts_on_recordings_that_are_no_longer_scanned_stay(folder):
    write_folder(folder.parent, [detection(SECOND, 1)])
    assert "3 verdict(s)" in update(folder).metrics["warnings"][0]
    assert shown(folder) == {1: "unreviewed"}
    assert verdicts_in(folder) == JUDGED


def test_a_lost_store_is_restored_from_the_table(folder):
    (folder / "review.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="move it away"):
        update(folder)
    (folder / "review.sqlite").unlink()
    assert shown(folder) == JUDGED | {31: "unreviewed"}
    assert verdicts_in(folder) == JUDGED


def test_a_table_that_was_edited_is_kept_aside(folder):
    edited = (folder / "reviewed.csv").read_text().replace("unsure", "unsure,faint")
    (folder / "reviewed.csv").write_text(edited)
    update(folder)
    assert [copy.read_text() for copy in folder.glob("reviewed.edited-*.csv")] == [edited]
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
    tab.live.refresh()
    assert verdicts_in(folder) == JUDGED | {1: "rejected"}
    assert tab.live.problem is None


def test_a_verdict_that_cannot_be_stored_is_not_shown_as_given(folder, monkeypatch):
    def full(*_):
        raise InputError("the disk is full")

    tab = Tab(folder)
    monkeypatch.setattr(Store, "record", full)
    assert tab.judge("rejected") == {"error": "the disk is full"}
    assert tab.items()[0]["verdict"] == "confirmed"


def test_a_newer_store_is_refused_untouched(folder):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 3")
    before = (folder / "review.sqlite").read_bytes()
    with pytest.raises(InputError, match="newer narw_tf"):
        update(folder)
    assert (folder / "review.sqlite").read_bytes() == before


def test_a_copy_of_the_folder_holds_the_verdicts(folder, tmp_path):
    assert shown(shutil.copytree(folder, tmp_path / "copy")) == JUDGED | {31: "unreviewed"}


@pytest.mark.parametrize("name", ["=1+1.wav", "a'; DROP TABLE verdicts;--.wav", 'é,"x".wav', "007"])
def test_names_and_labels_stay_text(tmp_path, name):
    folder = write_folder(tmp_path, [detection(name, 1, label=name)])
    Tab(folder).judge("confirmed")
    (item,) = Tab(folder).items()
    assert (item["filename"], item["label"], item["verdict"]) == (name, name, "confirmed")
    assert read_csv(folder / "reviewed.csv")[0]["filename"] == "'" * (name[0] == "=") + name


def test_odd_names_keep_their_own_verdicts_also_when_the_store_is_lost(tmp_path):
    stems = ["NA", "=x", "'=x", "''=x", "'x", "-1", " -1", " lead", "lead", "001", "1"]
    rows = [detection(f"{stem}.wav", 10 * n) for n, stem in enumerate(stems)]
    Tab(folder := write_folder(tmp_path, rows)).judge(*["confirmed"] * len(rows))
    (folder / "review.sqlite").unlink()
    found = {(item["filename"], item["start"], item["verdict"]) for item in Tab(folder).items()}
    assert found == {(row[0], row[2], "confirmed") for row in rows}


def test_the_later_change_stands_whenever_it_arrives_and_applies_once(folder):
    tab = Tab(folder)
    earlier, later = (
        {"id": tab.items()[3]["id"], "verdict": verdict, "stamp": stamp}
        for verdict, stamp in (("confirmed", 10), ("rejected", 20))
    )
    assert tab.send(later, earlier)["replaced"] == ["unreviewed", None]
    assert Tab(folder).send(later)["replaced"] == ["unreviewed"]
    assert verdicts_in(folder)[31] == "rejected"
    assert len(Store(folder).history()) == 4


def test_verdicts_follow_a_folder_that_was_renamed_and_scanned_again(folder):
    renamed = FIRST.replace("buoy/", "north/")
    write_folder(folder.parent, [detection(renamed, 1, 0.3)])
    assert shown(folder) == {1: "unreviewed"}  # Another recorder's file, with other scores.
    write_folder(folder.parent, [detection(renamed, s) for s in (1, 11, 21, 31)])
    assert shown(folder) == JUDGED | {31: "unreviewed"}
    assert {row["filename"] for row in read_csv(folder / "reviewed.csv")} == {renamed}


def dump(folder):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        tables = ("verdicts", "history", "settings")
        return [database.execute(f"SELECT * FROM {name}").fetchall() for name in tables]


@pytest.fixture
def version_1(tmp_path):
    shutil.copy(ROOT / "tests/release/stored/236b297/detect/review.sqlite", tmp_path)
    return tmp_path


def test_a_store_of_version_1_opens_whole(version_1):
    before, store = dump(version_1), Store(version_1)
    for then, now in zip(before, dump(version_1), strict=True):
        assert then
        assert [row[: len(then[0])] for row in now] == then
    judged_at = datetime.fromisoformat(before[0][0][-1])
    assert store.verdicts()[0].stamp_us == judged_at.timestamp() * 10**6


def test_a_migration_that_fails_leaves_version_1_as_it_was(version_1):
    with closing(sqlite3.connect(version_1 / "review.sqlite")) as database, database:
        database.execute("UPDATE verdicts SET verdict = 'x' WHERE verdict = 'unsure'")
    before = dump(version_1)
    with pytest.raises(InputError, match="damaged"):
        Store(version_1)
    assert dump(version_1) == before


def test_reading_a_folder_changes_nothing_in_it(tmp_path):
    folder = shutil.copytree(ROOT / "tests/release/stored/236b297/detect", tmp_path / "old")
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    assert read_review(folder).verdict_counts()["confirmed"] == 3
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before
