import numpy as np
import pytest
from scipy.stats import binomtest

from narw_tf.scan.recall import recall_interval
from tests.review.folders import (
    FIRST,
    SECOND,
    THIRD,
    Tab,
    detection,
    scanned,
    update,
    write_folder,
    write_tones,
)


def dealt(tab, **query):
    return tab.get("/api/audit", **query)["next"]


def finish(tab, stretch, verdict="confirmed"):
    """Returns why it was refused, if it was."""
    return tab.send({"call": stretch, "verdict": verdict})["outcomes"][0]["refusal"]


def audit_of(folder, kind="audit"):
    audit = update(folder).metrics[kind].get("upcall")
    return audit and (audit["stretches"], audit["found"], audit["calls"])


def test_every_second_of_effort_is_dealt_once(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=100, rate_hz=1000)
    effort = [scanned(FIRST, 100, gaps_s={1: [(40, 60)]}), scanned(SECOND)]
    folder, spans = write_folder(tmp_path, [], effort), []
    while stretch := dealt(Tab(folder)):
        spans.append((stretch["start"], stretch["end"]))
        finish(Tab(folder), stretch)
        assert audit_of(folder) == (len(spans), 0, 0)
    assert sorted(spans) == [(0, 30), (30, 40), (60, 90), (90, 100)] != spans
    assert f"{SECOND} is missing" in Tab(folder).get("/api/audit")["problem"]


def test_recall_is_the_share_of_the_marked_calls_that_the_scan_found(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=30, rate_hz=1000)
    rows, effort = [detection(FIRST, s) for s in (2, 8, 14)], [scanned(FIRST, 30)]
    tab = Tab(folder := write_folder(tmp_path, rows, effort))
    stretch = dealt(tab)
    assert "first judge the 3" in finish(tab, stretch)
    tab.judge("confirmed", "confirmed", "rejected")
    tab.add(20), tab.add(25, label="ship")
    tab.add(0.5, length_s=6)  # A loose box around the first detection.
    assert not finish(tab, stretch)
    assert (audit_of(folder), dealt(tab)) == ((1, 2, 3), None)
    write_folder(tmp_path, [*rows, detection(FIRST, 19.75)], effort)
    assert audit_of(folder) == (1, 3, 3)
    finish(Tab(folder), stretch, "unreviewed")
    assert (audit_of(folder), dealt(Tab(folder))) == (None, stretch)


def test_an_audit_of_absence_deals_those_days_only_and_keeps_its_own_estimate(tmp_path):
    for seed, name in enumerate((FIRST, SECOND, THIRD)):
        write_tones(tmp_path / "audio" / name, rate_hz=1000, seed=seed)
    rows = [detection(name, 5) for name in (FIRST, SECOND, THIRD)]
    update(folder := write_folder(tmp_path, rows), min_effort_hours=0)
    tab = Tab(folder)
    assert dealt(tab, kind="absence_audit") is None
    tab.judge("confirmed", "rejected")
    for _ in range(2):  # The day stays in the audit, though that finds a call in it.
        stretch = dealt(tab, kind="absence_audit")
        assert stretch["filename"] == SECOND
        tab.add(45, file=SECOND)
        assert not finish(tab, stretch)
    assert dealt(tab, kind="absence_audit") is None
    assert (audit_of(folder), audit_of(folder, "absence_audit")) == (None, (2, 0, 1))
    sentence = update(folder).metrics["absence_audit"]["upcall"]["sentence"]
    assert (
        "1 call(s) missed and 0 found in 2 random stretch(es), 1.0 min. At most 98.7%" in sentence
    )


def test_a_call_that_was_rejected_by_mistake_counts_against_absence(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, seconds=30, rate_hz=1000)
    folder = write_folder(tmp_path, [detection(FIRST, 5)], [scanned(FIRST, 30)])
    update(folder, min_effort_hours=0)
    tab = Tab(folder)
    tab.judge("rejected")
    stretch = dealt(tab, kind="absence_audit")
    tab.add(5.5)
    assert not finish(tab, stretch)
    assert "At most 100.0%" in tab.get("/api/audit", kind="absence_audit")["estimate"]


def test_stretches_that_are_no_longer_effort_leave_the_estimate(tmp_path):
    write_tones(tmp_path / "audio" / FIRST, rate_hz=1000)
    tab = Tab(folder := write_folder(tmp_path, [detection(FIRST, s) for s in (5, 45)]))
    tab.judge("confirmed", "confirmed")
    for _ in range(2):
        finish(tab, dealt(tab))
    sheet = tmp_path / "sheet.csv"
    for start, expected in (("06:00:30", (1, 1, 1)), ("06:00:00", (2, 2, 2))):
        text = f"recorder,monitoring_start_datetime\nbuoy,2024-05-01T{start}Z\n"
        sheet.write_text(text, encoding="utf-8")
        update(folder, deployments=str(sheet))
        assert audit_of(folder) == expected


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
