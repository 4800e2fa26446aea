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
    assert "--output_dir of" in refusal(folder.parent)
    assert "not a time zone" in refusal(folder, "--timezone=ocean")
    assert "--time_pattern" in refusal(folder, "--time_pattern=%H")
    assert "does not exist" in refusal(folder, "--recordings=nowhere")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in refusal(folder, f"--port={taken.getsockname()[1]}")
    assert not (folder.parent / "review.sqlite").exists()


def test_a_command_that_is_refused_has_changed_nothing(folder, refusal, tmp_path):
    assert main(["review", str(folder), "--noserve"]) == 0
    for name, verdict in (("bob", "confirmed"), ("cy", "perhaps")):
        (tmp_path / name).mkdir()
        table = f"filename,channel,start,end,label,verdict\n{FIRST},1,11,13,upcall,{verdict}\n"
        (tmp_path / name / "reviewed.csv").write_text(table, encoding="utf-8")
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    flags = (folder, "--min_calls=1", "--reviewer=ann", f"--merge={tmp_path / 'bob'}")
    assert "perhaps" in refusal(*flags, "--noserve", f"--merge={tmp_path / 'cy'}")
    assert "does not exist" in refusal(*flags, "--noserve", "--recordings=nowhere")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(*flags, f"--port={taken.getsockname()[1]}")
    assert {path: path.read_bytes() for path in before} == before


def test_a_name_is_remembered_for_this_login_and_not_for_a_colleagues(folder, monkeypatch):
    assert main(["review", str(folder), "--noserve", "--reviewer=ann"]) == 0
    assert Tab(folder).review.reviewer == "ann"
    monkeypatch.setattr("getpass.getuser", lambda: "someone else")
    assert Tab(folder).review.reviewer == ""


def test_a_sheet_is_remembered_and_one_with_a_mistake_changes_nothing(folder, tmp_path):
    def unreviewed(*flags):
        assert main(["review", str(folder), "--noserve", *flags]) == 0
        return sum(int(day["n_unreviewed"]) for day in read_csv(folder / "presence.csv"))

    sheet = tmp_path / "sheet.csv"
    header = "recorder,monitoring_start_datetime\n"
    sheet.write_text(f"{header}buoy,2024-05-01T06:00:08Z\n", encoding="utf-8")
    assert (unreviewed(), unreviewed(f"--deployments={sheet}"), unreviewed()) == (2, 1, 1)
    sheet.write_text(f"{header}buoy,at dawn\n", encoding="utf-8")
    assert main(["review", str(folder), "--noserve", f"--deployments={sheet}"]) == 2
    assert unreviewed() == 1
