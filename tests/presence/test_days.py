"""Recorders, clocks and effort in real deployments."""

from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from narw_tf import InputError
from narw_tf.presence.days import Calendar
from narw_tf.recordings.recording import describe_recordings
from tests.presence.test_daily import C, presence
from tests.review.folders import Tab, detection, scanned, update, write_folder

HARP = "harp/NFC_A_02_20170716_233000.x.wav"


def test_a_calendar_needs_only_recordings_their_effort_and_calls():
    name = "buoy/20240501T235900Z.wav"
    recordings = describe_recordings({name: Path("/audio", name)}, None, None, read_headers=False)
    calls = pd.DataFrame({"filename": name, "start_ms": [5000, 70_000]})
    days, placed = Calendar(recordings, {name: [(0, 90)]}, None).place(calls)
    assert [(day.date, day.effort_s) for day in days] == [
        (date(2024, 5, 1), 60),
        (date(2024, 5, 2), 30),
    ]
    assert placed["day"].tolist() == [0, 1]


def test_two_recorders_in_one_folder_do_not_pool_their_calls(tmp_path):
    starts_s = {
        "5420.230501140000.wav": [30],
        "6716.230501060000.wav": [15, 45],
        "6716.230502060000.wav": [15, 45],
        "6716.230502180000.wav": [30],
    }
    folder = write_folder(tmp_path, [detection(n, s) for n in starts_s for s in starts_s[n]])
    Tab(folder).judge(*[C] * 6)
    rows = presence(folder, "recorder", "date", "result")
    assert [(recorder[-4:], *rest) for recorder, *rest in rows] == [
        ("5420", "2023-05-01", "POSSIBLY_DETECTED"),
        ("6716", "2023-05-01", "POSSIBLY_DETECTED"),
        ("6716", "2023-05-02", "DETECTED"),
    ]


def test_the_recorders_that_the_scan_states_are_kept(tmp_path):
    effort = [scanned(f"{name}_20240501T060000Z.wav") for name in "abc"]
    folder = write_folder(tmp_path, [], effort, more={"recorder": ["=north", "=north", "south"]})
    update(folder)
    assert presence(folder, "recorder") == ["'=north", "south"]


@pytest.mark.parametrize(
    "resets", [["19700101"], ["20000101", "20000102"], ["19700101", "20991231"]]
)
def test_a_reset_clock_adds_its_own_days_and_real_gaps_stay(tmp_path, resets):
    days = [*resets, "20230501", "20230502", "20230505"]
    names = [f"buoy_{day}T000000Z.wav" for day in days]
    folder = write_folder(tmp_path, [detection(names[0], 5)], [scanned(n, 600) for n in names])
    Tab(folder).judge(C)
    assert f"such as {names[0]}, are stamped at" in update(folder).metrics["warnings"][0]
    results = {day.replace("-", ""): result for day, result in presence(folder, "date", "result")}
    assert results == {
        **dict.fromkeys(days, "NOT_DETECTED"),
        **dict.fromkeys(["20230503", "20230504"], "NOT_AVAILABLE"),
        resets[0]: "POSSIBLY_DETECTED",
    }


def test_a_year_between_deployments_is_listed_day_by_day(tmp_path):
    effort = [
        scanned(f"buoy_{day}T000000Z.wav", 600) for day in ("20220501", "20220502", "20230502")
    ]
    metrics = update(write_folder(tmp_path, [], effort)).metrics
    assert (metrics["days"]["NOT_AVAILABLE"], metrics["warnings"]) == (364, [])


def test_short_dropouts_are_no_effort(tmp_path):
    dropouts = " ".join(f"{second}-{second}.75" for second in range(720))
    effort = [scanned("node_20230501T235600Z.wav", 180, silent=dropouts, duration_s=720)]
    update(folder := write_folder(tmp_path, [], effort))
    assert presence(folder, "effort_hours") == ["0.0167", "0.0333"]


def test_a_day_of_dropouts_is_read_and_their_rounding_stays_in_that_day(tmp_path):
    dropouts = " ".join(f"{second}-{second + 2}" for second in range(0, 86_400, 4))
    effort = [scanned("node_20230501T000000Z.wav", 43_200.1, silent=dropouts, duration_s=86_400)]
    update(folder := write_folder(tmp_path, [], effort))
    assert presence(folder, "date", "effort_hours") == [("2023-05-01", "12.0000")]


@pytest.mark.parametrize("timezone", [None, "America/Halifax"])
def test_the_stretches_of_a_duty_cycled_file_land_on_their_own_days(tmp_path, timezone):
    """Three stretches of 72 s, at 23:30, 23:50 and 00:10. Half of the last is silent."""
    effort = [scanned(HARP, 180, silent="180-216", duration_s=216)]
    restarts = "72=2017-07-16T23:50:00.000 144=2017-07-17T00:10:00.000"
    calls = [detection(HARP, s) for s in (30, 72, 150)]
    folder = write_folder(tmp_path, calls, effort, more={"restarts": [restarts]}, timezone=timezone)
    assert [item["time"] for item in Tab(folder).items()] == [
        "2017-07-16 23:30:30",
        "2017-07-16 23:50:00",
        "2017-07-17 00:10:06",
    ]
    assert presence(folder, "date", "effort_hours", "n_unreviewed") == [
        ("2017-07-16", "0.0400", "2"),
        ("2017-07-17", "0.0100", "1"),
    ]


@pytest.mark.parametrize("restarts", ["72", "nan=2017-07-16T23:50:00", "9=0001-01-01T00:00:00"])
def test_damaged_restarts_are_refused(tmp_path, restarts):
    with pytest.raises(InputError, match="row 2: 'restarts'"):
        update(write_folder(tmp_path, [], [scanned(HARP)], more={"restarts": [restarts]}))


def test_harp_files_that_were_scanned_without_their_headers_are_warned_of(tmp_path):
    folder = write_folder(tmp_path, [], [scanned(HARP)], timezone="UTC")
    assert "on a duty cycle their days are wrong" in update(folder).metrics["warnings"][0]


def test_a_folder_of_copies_is_no_recorder(tmp_path):
    copy = scanned("backup/20240501T060000Z.wav", 0, duration_s=60, status="duplicate")
    update(folder := write_folder(tmp_path, [], [copy, scanned("buoy/20240501T060000Z.wav", 600)]))
    assert presence(folder, "recorder", "result") == [("buoy", "NOT_DETECTED")]
