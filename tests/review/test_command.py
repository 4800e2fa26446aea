import logging
import socket

import pytest

from narw_tf.review.__main__ import main
from tests.review.folders import FIRST, Tab, detection, read_csv, serving, write_folder
from tests.support import python


@pytest.fixture(autouse=True)
def own_log(monkeypatch):
    """A command points the log at this test's stderr, which later tests would find closed."""
    monkeypatch.setattr(logging.getLogger("narw_tf"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("narw_tf"), "propagate", True)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path, [detection(FIRST, 1.5), detection(FIRST, 11, 0.25)])


@pytest.fixture
def refusal(capsys):
    def refusal(*arguments):
        assert main(["review", *map(str, arguments)]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    return refusal


@pytest.mark.slow
def test_the_tables_are_written_without_a_page_or_tensorflow(folder):
    code = f"""
import sys
from narw_tf.review.__main__ import main
assert main(["review", {str(folder)!r}, "--noserve"]) == 0
assert not {{"tensorflow", "keras"}} & set(sys.modules)
"""
    done = python("-c", code, check=True)
    assert "2 unreviewed" in done.stdout
    assert "1 NOT_AVAILABLE" in done.stdout
    assert len(read_csv(folder / "presence.csv")) == 1


@pytest.mark.slow
def test_it_listens_on_loopback_and_a_second_review_is_refused(folder, refusal):
    with serving(folder) as address:
        assert address.startswith("http://127.0.0.1:")
        assert "open in another review" in refusal(folder)
    assert main(["review", str(folder), "--noserve"]) == 0


def test_mistakes_in_the_command(folder, refusal):
    assert "folder to review is missing" in refusal()
    assert "is no folder" in refusal(folder / "detections.csv")
    assert "holds no detections.csv" in refusal(folder.parent)
    assert "not a time zone" in refusal(folder, "--timezone=ocean")
    assert "--time_pattern" in refusal(folder, "--time_pattern=%H")
    assert "does not exist" in refusal(folder, "--recordings=nowhere")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in refusal(folder, f"--port={taken.getsockname()[1]}")
    assert not (folder.parent / "review.sqlite").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("config.json", '"format_version": 1', '"format_version": 2', "newer narw_tf"),
        ("config.json", "{", "", "config.json is missing or damaged"),
        ("detections.csv", "0.25", "high", "row 3: 'score' is 'high'"),
        ("detections.csv", "1.5,3.5", "3.5,1.5", "before the start"),
        ("detections.csv", ",1,11,", ",0,11,", "no channel"),
        ("detections.csv", "score", "points", "no column score"),
        ("effort.csv", "2024-05-01T06:00:00+00:00", "5/1/2024 6:00", "row 2: 'start_time'"),
        ("detections.csv", "buoy/", "boy/", "not in effort.csv"),
        ("effort.csv", "start_time", "began", "no column start_time"),
        ("effort.csv", "+00:00,", "+00:00,12-Jan", "row 2: 'silent_spans_s'"),
    ],
)
def test_a_damaged_folder_is_refused(folder, refusal, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert message in refusal(folder, "--noserve")


def test_tables_that_a_spreadsheet_saved_read_the_same(folder):
    before = Tab(folder).items(), read_csv(folder / "presence.csv")
    for table in (folder / "detections.csv", folder / "effort.csv"):
        text = table.read_text().replace(",", ";").replace(".5", ",5").replace("0.25", "0,25")
        table.write_text(text + ";;;\n", encoding="utf-8-sig", newline="\r\n")
    assert (Tab(folder).items(), read_csv(folder / "presence.csv")) == before


def test_a_reviewer_who_may_have_left_out_their_name_is_warned(folder, monkeypatch, capsys):
    monkeypatch.setattr("narw_tf.review.serving._serve", lambda *_: None)
    Tab(folder, "ann").judge("confirmed")
    for flags, is_warned in (([], True), (["--reviewer=bob"], False)):
        assert main(["review", str(folder), *flags]) == 0
        assert ("(ann), give --reviewer" in capsys.readouterr().err) == is_warned
