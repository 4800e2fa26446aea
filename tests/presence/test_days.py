"""Recorders, clocks and effort in real deployments."""

from datetime import date, datetime
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narw_tf.presence.days import Calendar
from narw_tf.recordings.clock import parse_zone
from narw_tf.recordings.recording import Recording
from tests.presence.seasons import C, call, heard, name, presence, season, warnings_of


def placed(recordings, effort_s, starts_s=(), timezone=None):
    calls = pd.DataFrame({"filename": recordings[0].name, "start_ms": [1000 * s for s in starts_s]})
    days, calls = Calendar(recordings, effort_s, timezone).place(calls)
    return [(day.date.isoformat(), day.effort_s) for day in days], calls["day"].tolist()


def recording(start, filename="a", restarts=()):
    restarts = tuple((at_s, datetime.fromisoformat(time)) for at_s, time in restarts)
    return Recording(filename, Path(filename), datetime.fromisoformat(start), "buoy", restarts)


def test_effort_and_calls_are_split_at_midnight():
    files = [recording("2024-05-01T23:59Z")]
    days = [("2024-05-01", 60), ("2024-05-02", 30)]
    assert placed(files, {"a": [(0, 90)]}, [5, 70]) == (days, [0, 1])
    assert placed(files, {"a": [(0, 60)]})[0] == days[:1]


@settings(max_examples=25, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 71), st.integers(1, 50)), min_size=1, max_size=5))
def test_effort_is_the_hours_that_any_recording_covers(spans_h):
    starts = (f"2024-05-0{1 + hour // 24}T{hour % 24:02}:00Z" for hour, _ in spans_h)
    files = [recording(start, str(n)) for n, start in enumerate(starts)]
    days, _ = placed(files, {str(n): [(0, hours * 3600)] for n, (_, hours) in enumerate(spans_h)})
    covered = {hour + n for hour, hours in spans_h for n in range(hours)}
    numbers = range(min(covered) // 24, max(covered) // 24 + 1)
    assert [s / 3600 for _, s in days] == [sum(h // 24 == n for h in covered) for n in numbers]


def test_days_are_those_of_the_zone_and_may_have_25_hours():
    days, _ = placed(
        [recording("2024-11-03T02:00Z")], {"a": [(0, 28 * 3600)]}, (), "America/Halifax"
    )
    assert days == [("2024-11-02", 3600), ("2024-11-03", 25 * 3600), ("2024-11-04", 7200)]


@pytest.mark.parametrize("timezone", [None, "America/Halifax"])
def test_the_stretches_of_a_duty_cycled_file_land_on_their_own_days(timezone):
    restarts = [(72, "2017-07-16T23:50"), (144, "2017-07-17T00:10")]
    file = recording("2017-07-16T23:30", restarts=restarts)
    file = file.in_zone(parse_zone(timezone)) if timezone else file
    days = [("2017-07-16", 144), ("2017-07-17", 36)]
    assert placed([file], {"a": [(0, 180)]}, [30, 72, 150]) == (days, [0, 0, 1])


def test_gaps_are_no_effort_and_channels_count_once(tmp_path):
    gaps_s = {1: [(0, 1800), (5400, 7200)], 2: [(0, 900), (2700, 7200)]}
    folder = season(tmp_path, {name(1, 23): heard(7200, 0, 0, gaps_s=gaps_s)})
    assert presence(folder, "effort_hours") == ["0.7500", "0.5000"]


@pytest.mark.parametrize(
    "resets", [["19700101"], ["20000101", "20000102"], ["19700101", "20991231"]]
)
def test_a_reset_clock_adds_its_own_days_and_real_gaps_stay(tmp_path, resets):
    days = [*resets, "20230501", "20230502", "20230505"]
    names = [f"buoy_{day}T000000Z.wav" for day in days]
    folder = season(tmp_path, names, [call(names[0], 5, C)])
    assert f"such as {names[0]}, are stamped at" in warnings_of(folder)
    results = {day.replace("-", ""): result for day, result in presence(folder, "date", "result")}
    assert results == {
        **dict.fromkeys(days, "NOT_DETECTED"),
        **dict.fromkeys(["20230503", "20230504"], "NOT_AVAILABLE"),
        resets[0]: "POSSIBLY_DETECTED",
    }


def test_a_year_between_deployments_is_listed_day_by_day(tmp_path):
    folder = season(tmp_path, [f"b_{d}T000000Z.wav" for d in ("20220501", "20220502", "20230502")])
    assert (presence(folder, "result").count("NOT_AVAILABLE"), warnings_of(folder)) == (364, "")


@pytest.mark.parametrize(
    ("clock", "days", "expected"),
    [
        (None, None, ("2024-05-01", "unknown")),
        (None, "UTC", ("2024-05-01", "unknown")),
        ("-05:00", None, ("2024-05-01", "UTC-05:00")),
        ("-05:00", "UTC", ("2024-05-02", "UTC")),
    ],
)
def test_the_zone_of_the_days_moves_no_call(tmp_path, clock, days, expected):
    filename = name(1, 21, zone="")
    folder = season(tmp_path, [filename], [call(filename, 1, C)], timezone=clock)
    assert presence(folder, "date", "timezone", timezone=days) == [expected]
    assert presence(folder, "usable_hours", timezone=days) == ["0.1667"]
    assert ("--timezone" in warnings_of(folder, days)) == (clock is None)


def test_the_zone_of_detect_is_the_default_for_names_that_state_another(tmp_path):
    folder = season(tmp_path, [name(1)], timezone="-08:00")
    assert presence(folder, "date", "timezone") == [("2024-04-30", "UTC-08:00")]


def test_an_hour_that_daylight_saving_repeats_stays_in_its_day(tmp_path):
    filename = "a/20241103_013000.wav"
    folder = season(tmp_path, [filename], [call(filename, 1)], timezone="America/Halifax")
    assert presence(folder, "date", "timezone", "n_unreviewed", "usable_hours") == [
        (str(date(2024, 11, 3)), "America/Halifax", "1", "0.1667")
    ]


def test_a_recording_with_no_clock_time_is_in_no_day(tmp_path):
    folder = season(tmp_path, ["a/010524-0600.wav"])
    assert "--time_pattern" in warnings_of(folder)
    assert not presence(folder, "date")


def test_a_folder_of_copies_is_no_recorder(tmp_path):
    recordings = {
        name(1, recorder=r): heard(sound="one", opening="one") for r in ("buoy", "backup")
    }
    assert presence(season(tmp_path, recordings), "recorder") == ["buoy"]
