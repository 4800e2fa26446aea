"""A damaged file or a full disk gets one line, and costs no verdict."""

import json
import resource
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from narw_tf import InputError
from tests.review.folders import FIRST, Tab, detection, update, verdicts_in, write_folder

JUDGED = {1: "confirmed", 11: "rejected"}
WRONG_VALUES = [-5, True, 1e400, "?", [], [7], {"a": 1}]


@pytest.fixture
def folder(tmp_path):
    folder = write_folder(tmp_path, [detection(FIRST, s) for s in (1, 11, 21)])
    Tab(folder).judge(*JUDGED.values())
    return folder


@pytest.mark.parametrize(
    "key",
    ["format_version", "class_names", "timezone", "time_pattern", "sample_rate_hz", "band_hz"],
)
def test_a_wrong_value_in_the_config_is_refused(folder, key):
    config = json.loads((folder / "config.json").read_text())
    for value in WRONG_VALUES:
        (folder / "config.json").write_text(json.dumps(config | {key: value}))
        with pytest.raises(InputError, match=r"config\.json is damaged"):
            update(folder)


@pytest.mark.parametrize("key", ["format_version", "command", "class_names"])
def test_a_config_that_lacks_what_presence_depends_on_is_refused(tmp_path, key):
    folder = write_folder(tmp_path, [detection(FIRST, 1, label="gunshot")])
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if k != key}))
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        update(folder)


def test_damaged_metrics_are_warned_of(folder):
    for text in ("", "[]", "{}", '{"detections": Infinity}', '{"detections": [3]}'):
        (folder / "metrics.json").write_text(text)
        assert "metrics.json is damaged" in update(folder).metrics["warnings"][0]


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE settings",
        "DROP TABLE history",
        "ALTER TABLE verdicts DROP COLUMN score",
        "UPDATE verdicts SET verdict = 'confirmee'",
        "UPDATE verdicts SET channel = 'one'",
        "UPDATE verdicts SET label = CAST(x'ff' AS TEXT)",
        "UPDATE settings SET value = '{'",
        "INSERT INTO settings VALUES ('min_calls', '\"3\"')",
        "INSERT INTO settings VALUES ('timezone', '-5')",
        "INSERT INTO settings VALUES ('moved_recordings', '[]')",
    ],
)
def test_a_store_with_wrong_content_is_refused_and_can_be_restored(folder, damage):
    with closing(sqlite3.connect(folder / "review.sqlite")) as database, database:
        database.execute(damage)
    with pytest.raises(InputError, match=r"review\.sqlite is damaged.*move it away"):
        update(folder)
    (folder / "review.sqlite").unlink()
    assert update(folder).metrics["verdicts"]["confirmed"] == 1
    assert verdicts_in(folder) == JUDGED


@pytest.mark.slow
def test_a_bad_sector_anywhere_in_the_store_costs_no_verdict(folder):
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
