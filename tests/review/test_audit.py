import numpy as np
import pytest
from scipy.stats import binomtest

from narw_tf.review.audit import recall_interval
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    scanned,
    update,
    write_folder,
    write_tones,
)


def finish(tab, stretch):
    return tab.client.post("/api/audit", json=stretch).json


def test_every_second_of_effort_is_dealt_once(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=100, rate_hz=1000)
    effort = [scanned(FIRST, 80, silent="40-60", duration_s=100), scanned(SECOND)]
    folder, dealt = write_folder(tmp_path, [], effort), []
    while stretch := Tab(folder).client.get("/api/audit").json["next"]:
        dealt.append((stretch["start"], stretch["end"]))
        assert finish(Tab(folder), stretch)["stretches"] == len(dealt)
    assert sorted(dealt) == [(0, 30), (30, 40), (60, 90), (90, 100)] != dealt
    assert f"{SECOND} is missing" in Tab(folder).client.get("/api/audit").json["problem"]


def test_recall_is_the_share_of_the_marked_calls_that_the_scan_found(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=30, rate_hz=1000)
    rows, effort = [detection(FIRST, s) for s in (2, 8, 14)], [scanned(FIRST, 30)]
    tab = Tab(folder := write_folder(tmp_path, rows, effort))
    stretch = tab.client.get("/api/audit").json["next"]
    assert "First judge the 3" in finish(tab, stretch)["error"]
    tab.judge("confirmed", "confirmed", "rejected")
    tab.add(20), tab.add(25, label="ship")
    assert finish(tab, stretch | {"end": 10})["stretches"] == 0  # It was not dealt.
    answer = finish(tab, stretch)
    assert (answer["found"], answer["calls"], answer["next"]) == (2, 3, None)
    write_folder(tmp_path, [*rows, detection(FIRST, 19.75)], effort)
    assert update(folder).metrics["audit"]["upcall"]["recall"] == 1


@pytest.mark.parametrize("found", [0, 7, 20])
def test_lone_calls_give_about_the_exact_binomial_interval(found):
    expected = binomtest(found, 20).proportion_ci()
    interval = recall_interval([1] * 20, [1] * found + [0] * (20 - found))
    assert interval == pytest.approx(tuple(expected), abs=0.01)


def test_the_interval_covers_the_truth_when_calls_come_in_bouts():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        calls = rng.poisson(6, 25) + 1
        low, high = recall_interval(calls, rng.binomial(calls, rng.beta(0.7, 0.3, 25)))
        covered += low <= 0.7 <= high
    assert covered / 400 >= 0.93
