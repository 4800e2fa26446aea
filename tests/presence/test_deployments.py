"""The deployment sheet: reading it, and what it does to a scan."""

import json
import os
from datetime import date, datetime

import openpyxl
import pytest

from narw_tf import InputError
from narw_tf.scan.deployments import Sheet, read_sheet
from narw_tf.scan.results import read_results
from tests.presence.seasons import C, call, heard, name, presence, season, warnings_of, write_sheet

PERIODS = "recorder,monitoring_start_datetime,monitoring_end_datetime"
VALUES = {
    "recorder": "6716",
    "monitoring_start_datetime": "2024-05-01T06:00:00",
    "monitoring_end_datetime": "2024-10-31",
    "recording_timezone": "UTC-05:00",
    "clock_offset_s": -12.5,
}


@pytest.mark.parametrize(
    "text",
    [
        f"{','.join(VALUES)}\n6716,2024-05-01T06:00,2024-10-31,-05:00,-12.5",
        f"{';'.join(VALUES)};notes\n6716;2024/5/1 6:00;2024-10-31;UTC-5;−12,5;lost, then found",
        f"Recorder\n\n{' , '.join(VALUES).title()},sensitivity_db\n"
        "6716 , 2024-05-01 06:00:00,2024/10/31,'-05:00,'-12.5,n/a\n,,,,",
    ],
)
def test_a_sheet_reads_alike_however_it_was_typed(tmp_path, text):
    sheet = read_sheet(write_sheet(tmp_path / "sheet.csv", text))
    assert [period.values for period in sheet.periods] == [VALUES]
    assert Sheet.from_json(json.loads(json.dumps(sheet.to_json()))) == sheet


def test_a_workbook_has_real_dates_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Moorings")
    sheet.append(list(VALUES))
    sheet.append([6716, datetime(2024, 5, 1, 6), date(2024, 10, 31), "UTC-05:00", -12.5])
    book.save(tmp_path / "sheet.xlsx")
    assert [period.values for period in read_sheet(tmp_path / "sheet.xlsx").periods] == [VALUES]


def test_all_mistakes_come_at_once_with_their_rows_and_an_example(tmp_path):
    text = f"""{PERIODS},recording_timezone,sensitivity_db,deployment_latitude
        a,01/05/2024,,banana,,
        b,2024-05-09,2024-05-01,,loud,91
        c,2024-05-01,2024-05-09,,,
        c,2024-05-05,,,,
        ,2024-05-01,,,,
        d,2024-02-30,#REF!,,,"""
    with pytest.raises(InputError) as refusal:
        read_sheet(write_sheet(tmp_path / "sheet.csv", text))
    lines = str(refusal.value).splitlines()[1:]
    assert [" ".join(line.split()[1:3]) for line in lines] == [
        *("2: monitoring_start_datetime", "2: recording_timezone", "3: deployment_latitude"),
        *("3: monitoring_end_datetime", "3: sensitivity_db", "5: this", "6: recorder"),
        *("7: monitoring_end_datetime", "7: monitoring_start_datetime"),
    ]
    assert all("as in " in line or "such as " in line for line in lines)


@pytest.mark.parametrize("text", ["site_code\nA", "recorder", "recorder,Recorder\na,b"])
def test_a_table_that_is_no_sheet_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="recorder"):
        read_sheet(write_sheet(tmp_path / "sheet.csv", text))


def test_a_misspelt_column_and_a_recorder_without_a_row_are_reported(tmp_path):
    names = [name(1), name(1, recorder="glider")]
    folder = season(tmp_path, names, sheet="recorder,monitoring_start\nbuoy,2025-01-01\ngilder,")
    assert "If it is monitoring_start_datetime" in warnings_of(folder)
    assert "no row for the recorder glider" in warnings_of(folder)
    assert "It has rows for gilder" in warnings_of(folder)
    assert presence(folder, "result") == ["NOT_DETECTED"] * 2


def test_an_edit_since_the_sheet_was_read_is_reported(tmp_path):
    folder = season(tmp_path, [name(1)], sheet="recorder\nbuoy")
    os.utime(tmp_path / "sheet.csv", (1, 1))
    assert not warnings_of(folder)
    write_sheet(tmp_path / "sheet.csv", "recorder,site_code\nbuoy,A")
    assert "has changed since it was read" in warnings_of(folder)


def test_time_on_deck_has_no_effort_no_calls_and_no_say_in_the_quiet_level(tmp_path):
    recordings = {name(1): heard(3600, -30), name(2): heard(3600), name(3): heard(3600)}
    calls = [call(name(1), 5, C), call(name(2), 5, C), call(name(2), 1000), call(name(3), 3599)]
    sheet = f"{PERIODS}\nbuoy,2024-05-02T06:15Z,2024-05-03T01:45-05:00"
    folder = season(tmp_path, recordings, calls, sheet=sheet)
    assert presence(folder, "effort_hours", "detection_n_validated", "result", "reason") == [
        ("0.0000", "0", "NOT_AVAILABLE", "no effort: outside the sheet's periods"),
        ("0.7500", "0", "NOT_AVAILABLE", "1 unreviewed"),
        ("0.7500", "0", "NOT_DETECTED", ""),
    ]
    scan = read_results(folder)
    assert list(scan.detections["start_ms"]) == [1_000_000]
    assert list(scan.conditions["seconds"]) == [2700, 2700]
    assert "1.50 h of audio" in warnings_of(folder)


def test_each_period_has_its_own_clock(tmp_path):
    names = ["buoy/19700101_010000.wav", name(1, zone=""), name(9, zone="")]
    sheet = f"""{PERIODS},recording_timezone,clock_offset_s
        buoy,2024-05-01,2024-05-04,-05:00,-90
        buoy,2024-05-04,2024-05-10,America/Halifax,
        buoy,2024-06-01,,UTC,1717200000"""
    scan = read_results(season(tmp_path, names, sheet=sheet, timezone="+09:00"))
    assert [scan.recordings[filename].start.isoformat() for filename in names] == [
        "2024-06-01T01:00:00+00:00",
        "2024-05-01T05:58:30-05:00",
        "2024-05-09T06:00:00-03:00",
    ]
    assert not scan.warnings


def test_a_zone_that_the_names_state_holds_against_the_sheet(tmp_path):
    folder = season(tmp_path, [name(1)], sheet="recorder,recording_timezone\nbuoy,-05:00")
    assert read_results(folder).recordings[name(1)].start.isoformat() == "2024-05-01T06:00:00+00:00"
    assert "the recordings state UTC, which holds" in warnings_of(folder)


def test_each_period_has_its_own_quiet_level_calibration_and_schedule(tmp_path):
    recordings = {name(day, hour): heard(3600, 20) for day in (1, 2, 3) for hour in range(4)}
    sheet = f"{PERIODS},sensitivity_db\nbuoy,,2024-05-03,-150\nbuoy,2024-05-04,,-170"
    folder = season(tmp_path, recordings | {name(4): heard(), name(5): heard()}, sheet=sheet)
    assert presence(folder, "result", "reason") == [("NOT_DETECTED", "")] * 5
    hours = read_results(folder).conditions
    assert hours["level_p50_db"].max() - hours["level_p50_db"].min() < 0.1
    assert set(hours["level_re"]) == {"1 uPa"}


def test_a_row_may_leave_out_the_folder_before_a_recorders_name(tmp_path):
    sheet = "recorder,clock_offset_s\n6716,86400"
    folder = season(tmp_path, ["6716.240501060000.wav", "5420.240501060000.wav"], sheet=sheet)
    assert presence(folder, "date") == ["2024-05-01", "2024-05-02"]


def test_a_row_may_name_only_the_folder_of_its_recorders(tmp_path):
    names = [f"north/{serial}.240501060000.wav" for serial in (5420, 6716)]
    sheet = "recorder,clock_offset_s\nnorth,86400\n6716,172800"
    assert presence(season(tmp_path, names, sheet=sheet), "date") == ["2024-05-02", "2024-05-03"]
