"""A damaged file or a full disk gets one line, and costs no verdict."""

import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from narw_tf import InputError
from tests.review.folders import FIRST, Tab, detection, update, verdicts_in, write_folder

JUDGED = {1: "confirmed", 11: "rejected"}


@pytest.fixture
def folder(tmp_path):
    folder = write_folder(tmp_path, [detection(FIRST, s) for s in (1, 11, 21)])
    Tab(folder).judge(*JUDGED.values())
    return folder


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE settings",
        "DROP TABLE log",
        "ALTER TABLE log DROP COLUMN score",
        "UPDATE log SET verdict = 'confirmee'",
        "UPDATE log SET channel = 'one'",
        "UPDATE log SET label = CAST(x'ff' AS TEXT)",
        "UPDATE settings SET value = '{'",
        "INSERT INTO settings VALUES ('min_calls', '\"3\"')",
        "INSERT INTO settings VALUES ('timezone', '-5')",
        "INSERT INTO settings VALUES ('moved_recordings', '[]')",
    ],
)
def test_a_log_with_wrong_content_is_refused_and_can_be_restored(folder, damage):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database, database:
        database.executescript(
            f"DROP TRIGGER no_update; PRAGMA ignore_check_constraints=1; {damage}"
        )
    with pytest.raises(InputError, match=r"review\.sqlite is damaged.*move it away"):
        update(folder)
    (folder / "review.sqlite").unlink()
    assert update(folder).metrics["verdicts"]["confirmed"] == 1
    assert verdicts_in(folder) == JUDGED


@pytest.mark.slow
def test_a_bad_sector_anywhere_in_the_log_costs_no_verdict(folder):
    store = folder / "review.sqlite"
    sound, refusals = store.read_bytes(), 0
    for at in range(0, len(sound), 512):
        for sector in (bytes(512), np.random.default_rng(at).bytes(512)):
            if any(sound[at : at + 512]):
                store.write_bytes(sound[:at] + sector + sound[at + 512 :])
                try:
                    update(folder)
                except InputError as error:
                    refusals += "move it away" in str(error)
                assert verdicts_in(folder) == JUDGED
    assert refusals > 8


@contextmanager
def full_disk():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_refuses_the_verdict_and_keeps_the_earlier_ones(folder):
    tab = Tab(folder)
    with full_disk():
        answer = tab.judge("unsure")
    assert "check the disk" in answer["error"]
    (folder / "presence.csv").unlink()
    with pytest.raises(InputError, match="check the disk"), full_disk():
        update(folder)
    assert verdicts_in(folder) == JUDGED
    assert not list(folder.glob(".*.csv"))
    tab.judge(None, None, "unsure")
    assert verdicts_in(folder) == JUDGED | {21: "unsure"}
