"""Other labels, notes, added calls, and the verdicts of several people."""

import shutil

import pytest

from narw_tf import InputError, read_annotations
from narw_tf.scan.review_log import read_log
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

C, R, U = "confirmed", "rejected", "unsure"
ROWS = [detection(FIRST, s) for s in (1, 11, 21, 31)]


@pytest.fixture
def folder(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    return write_folder(tmp_path, ROWS, class_names=["noise", "upcall", "gunshot"])


def calls_by_day(folder):
    rows = read_csv(folder / "presence.csv")
    return {row["label"]: int(row["detection_n_validated"]) for row in rows}


def test_added_and_relabelled_calls_reach_the_table_and_presence(folder):
    tab = Tab(folder)
    ids = [item["id"] for item in tab.items()]
    tab.send(
        {"id": ids[0], "verdict": C},
        {"id": ids[1], "verdict": R, "other_label": "gunshot"},
        {"id": ids[2], "verdict": R, "other_label": "humpback"},
    )
    added = tab.add(40.25)["id"]
    assert calls_by_day(folder) == {"upcall": 2, "gunshot": 1}
    calls = read_annotations(folder / "reviewed.csv")
    assert calls["label"].tolist() == ["upcall", "gunshot", "humpback", "upcall"]
    box = {"start": "40.25", "added": "1", "low_hz": "90.0", "high_hz": "210.0", "verdict": C}
    assert read_csv(folder / "reviewed.csv")[-1].items() >= box.items()
    assert [item["id"] for item in Tab(folder).items(verdict="added")] == [added]
    for verdict, calls, rows in (("unreviewed", 1, 4), (C, 2, 5)):
        tab.send({"id": added, "verdict": verdict})
        assert (calls_by_day(folder)["upcall"], len(tab.items())) == (calls, rows)


@pytest.mark.parametrize("text", ["=1+1", "maybe", "rejected", 'é, "x"; y.wav', "007"])
def test_all_that_reviewers_said_outlasts_a_lost_log(folder, text):
    for reviewer, verdicts in ((text, (C, U)), ("bob", (R,))):
        tab = Tab(folder, reviewer)
        tab.judge(*verdicts)
    ids = [item["id"] for item in tab.items()]
    tab.send({"id": ids[2], "verdict": R, "other_label": text, "note": text})
    Tab(folder, text).add(40)

    def said():
        return {entry._replace(id="", logged_at="") for entry in read_log(folder)}

    before, table = said(), (folder / "reviewed.csv").read_bytes()
    (folder / "review.sqlite").unlink()
    update(folder)
    assert (said(), (folder / "reviewed.csv").read_bytes()) == (before, table)


def test_a_note_leaves_the_verdict_and_a_verdict_the_note(folder):
    tab = Tab(folder)
    key = tab.items()[0]["id"]
    tab.send({"id": key, "verdict": U})
    tab.send({"id": key, "note": "faint\n\ud800"})
    assert verdicts_in(folder) == {1: U}
    tab.judge(C)
    assert read_csv(folder / "reviewed.csv")[0]["note"] == "faint ?"


def test_both_reviewers_are_kept_and_compared(folder):
    Tab(folder, "ann").judge(C, C, U, R)
    bob = Tab(folder, "bob")
    assert bob.judge(C, R, C)["agreement"] == {"compared": 3, "agreed": 1}
    assert verdicts_in(folder) == {1: C, 11: U, 21: C, 31: R}
    assert [item["start"] for item in bob.items(verdict="disputed")] == [11, 21]
    assert [item["start"] for item in bob.items(verdict="not_mine")] == [31]
    bob.judge(*["unreviewed"] * 4)
    assert verdicts_in(folder) == {1: C, 11: C, 21: U, 31: R}


@pytest.mark.parametrize("name", ["bob", ""])
def test_merging_takes_only_what_is_new_and_leaves_the_colleague_alone(folder, tmp_path, name):
    Tab(folder).judge(C, R)
    theirs = shutil.copytree(folder, tmp_path / "theirs")
    colleague = Tab(theirs, name)
    colleague.judge(None, C, R)
    colleague.add(40)
    before = {path: path.read_bytes() for path in theirs.iterdir()}
    for _ in range(2):
        assert update(folder, merge=theirs).metrics["agreement"] == {"compared": 1, "agreed": 0}
        assert verdicts_in(folder) == {1: C, 11: U, 21: R, 40: C}
        assert len(read_log(folder)) == 5
    assert {entry.reviewer for entry in read_log(folder)} == {"", name or "theirs"}
    assert {path: path.read_bytes() for path in theirs.iterdir()} == before
    colleague.judge(None, "unreviewed")
    update(folder, merge=theirs)
    assert verdicts_in(folder)[11] == R


def test_a_colleague_may_have_scanned_a_copy_with_another_model(folder, tmp_path):
    shutil.copytree(tmp_path / "audio", tmp_path / "bob/audio/2024")
    theirs = write_folder(tmp_path / "bob", [detection(f"2024/{FIRST}", 11.25)])
    Tab(theirs, "bob").judge(C)
    Tab(folder, "ann").judge(None, C)
    assert update(folder, merge=theirs).metrics["agreement"] == {"compared": 1, "agreed": 1}
    assert verdicts_in(folder) == {11: C}


@pytest.mark.parametrize(
    ("name", "message"), [(FIRST, "other sound"), (SECOND, "other recordings")]
)
def test_verdicts_on_other_recordings_are_not_merged(folder, tmp_path, name, message):
    write_tones(tmp_path / "bob/audio" / name, rate_hz=1000, seed=1)
    theirs = write_folder(tmp_path / "bob", [detection(name, 1)])
    with pytest.raises(InputError, match=r"holds no review\.sqlite"):
        update(folder, merge=theirs)
    Tab(theirs, "bob").judge(C)
    with pytest.raises(InputError, match=message):
        update(folder, merge=theirs)
    assert not read_log(folder)


@pytest.mark.parametrize("word", ["whale", "call", "signal", "Upcall", "NARW", "Gunshot"])
def test_typed_text_is_no_class(folder, word):
    tab = Tab(folder)
    tab.send(*({"id": item["id"], "verdict": R, "other_label": word} for item in tab.items()))
    tab.add(50, label=word)
    assert calls_by_day(folder) == {"upcall": 0, "gunshot": 0}


def mail(tmp_path, name, verdict, reviewer="ann"):
    """A folder with nothing but a table, which has this verdict on the first call."""
    (tmp_path / name).mkdir()
    header, row = "filename,channel,start,end,label,verdict,reviewer", f"{FIRST},1,1,3,upcall"
    text = f"{header}\n{row},{verdict},{reviewer}\n"
    (tmp_path / name / "reviewed.csv").write_text(text, encoding="utf-8")
    return tmp_path / name


def test_a_newer_table_is_taken_and_an_old_copy_changes_nothing(folder, tmp_path, caplog):
    Tab(folder, "ann").judge(R)
    update(folder, merge=mail(tmp_path, "laptop", C))
    write_folder(tmp_path, [detection(FIRST, 1.25)])
    update(folder, merge=mail(tmp_path, "inbox", R))
    assert verdicts_in(folder) == {1.25: C}
    assert "1 row(s)" in caplog.text


def test_a_table_without_a_name_counts_once_from_any_folder(folder, tmp_path):
    Tab(folder, "ann").judge(C)
    for day in ("monday", "tuesday"):
        update(folder, merge=mail(tmp_path, day, R, reviewer=""))
        assert verdicts_in(folder) == {1: U}


@pytest.mark.parametrize("step", [1, -1])
def test_a_colleagues_log_supersedes_their_table_in_either_order(folder, tmp_path, step):
    theirs = shutil.copytree(folder, tmp_path / "theirs")
    for verdict in (C, R):
        Tab(theirs, "bob").judge(verdict)
    for other in [mail(tmp_path, "inbox", C, "bob"), theirs][::step]:
        update(folder, merge=other)
    assert verdicts_in(folder) == {1: R}


def test_a_verdict_changed_in_two_copies_is_unsure_until_it_is_given_again(folder, tmp_path):
    Tab(folder, "ann").judge(U, U)
    laptop = shutil.copytree(folder, tmp_path / "laptop")
    Tab(folder, "ann").judge(C)
    Tab(laptop, "ann").judge(R, R)
    update(folder, merge=laptop)
    tab = Tab(folder, "ann")
    assert verdicts_in(folder) == {1: U, 11: R}
    assert [item["start"] for item in tab.items(verdict="disputed")] == [1]
    tab.judge(C)
    update(laptop, merge=folder)
    assert verdicts_in(laptop) == verdicts_in(folder) == {1: C, 11: R}
