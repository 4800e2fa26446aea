import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narw_tf.recordings.storage import AUDIO_SUFFIXES
from tests.review.folders import (
    FIRST,
    SECOND,
    Tab,
    detection,
    read_csv,
    scanned,
    update,
    write_folder,
)

C, R, U = "confirmed", "rejected", "unsure"


def presence(folder, *columns):
    rows = [tuple(row[name] for name in columns) for row in read_csv(folder / "presence.csv")]
    return [row[0] for row in rows] if len(columns) == 1 else rows


@pytest.mark.parametrize(
    ("verdicts", "result"),
    [
        ((), "NOT_AVAILABLE"),
        ((R, R, R, None), "NOT_AVAILABLE"),
        ((R, R, R, R), "NOT_DETECTED"),
        ((R, R, R, U), "POSSIBLY_DETECTED"),
        ((C, C, U, U), "POSSIBLY_DETECTED"),
        ((C, None, None, None), "POSSIBLY_DETECTED"),
        ((C, C, None, C), "DETECTED"),
    ],
)
def test_a_days_result_follows_from_its_verdicts(tmp_path, verdicts, result):
    folder = write_folder(
        tmp_path, [detection(FIRST, s) for s in (1, 11, 21, 31)], [scanned(FIRST, 600)]
    )
    waiting = 4 - sum(map(bool, verdicts))
    reason = f"; {waiting} unreviewed" if waiting and result != "DETECTED" else ""
    Tab(folder).judge(*verdicts)
    assert read_csv(folder / "presence.csv") == [
        {
            **{"recorder": "buoy", "date": "2024-05-01", "timezone": "UTC", "result": result},
            **{"effort_hours": "0.1667", "detection_n_validated": str(verdicts.count(C))},
            **{"n_unsure": str(verdicts.count(U)), "n_rejected": str(verdicts.count(R))},
            **{"n_unreviewed": str(waiting), "min_calls": "3"},
            **{"label": "upcall", "species": "RIWH", "call_type": "RW_UPCALL"},
            **{
                "usable_hours": "",
                "listening_area": "",
                "reason": f"conditions not measured{reason}",
            },
        }
    ]


def test_the_number_of_calls_is_a_setting_that_the_folder_remembers(tmp_path):
    folder = write_folder(tmp_path, [detection(FIRST, 1)])
    Tab(folder).judge(C)
    assert update(folder, min_calls=1).metrics["days"]["DETECTED"] == 1
    update(folder)
    assert presence(folder, "result", "min_calls") == [("DETECTED", "1")]
    update(folder, min_calls=2)
    assert presence(folder, "result") == ["POSSIBLY_DETECTED"]


def test_only_a_day_with_effort_is_not_detected(tmp_path):
    effort = [
        scanned(FIRST, 600),
        scanned(SECOND, 0, status="unreadable"),
        scanned("buoy/20240504T060000Z.wav", 0, silent="0-60", duration_s=60, status="silent"),
    ]
    update(folder := write_folder(tmp_path, [], effort))
    assert presence(folder, "date", "result") == [
        ("2024-05-01", "NOT_DETECTED"),
        *((f"2024-05-0{day}", "NOT_AVAILABLE") for day in (2, 3, 4)),
    ]


OVERLAPPING = "buoy/20240501T060010Z.wav"


@pytest.mark.parametrize(
    ("windows", "calls"),
    [
        ([(FIRST, 10, 1), (FIRST, 10.1, 2), (FIRST, 11.4, 3)], ["1"]),
        ([(FIRST, 10, 1), (FIRST, 12, 2)], ["2"]),
        ([(FIRST, 10, 1), (FIRST, 11.5, 1), (FIRST, 13, 1)], ["3"]),
        ([(FIRST, s + 1.2 * (c - 1), c) for s in (10, 12, 14) for c in (1, 2)], ["3"]),
        ([(FIRST, 10, 1), (OVERLAPPING, 0.2, 1)], ["1"]),
        ([(FIRST, 10, 1), (FIRST.replace("buoy", "glider"), 10, 1)], ["1", "1"]),
        ([("a/20240501T235950Z.wav", 9.9, 1), ("a/20240501T235950Z.wav", 10.1, 2)], ["1", "0"]),
    ],
)
def test_a_call_on_several_channels_counts_once(tmp_path, windows, calls):
    folder = write_folder(tmp_path, [detection(n, s, channel=c) for n, s, c in windows])
    Tab(folder).judge(*[C] * len(windows))
    assert presence(folder, "detection_n_validated") == calls
    assert "NOT_DETECTED" not in presence(folder, "result")


def test_each_class_has_its_own_rows(tmp_path):
    rows = [detection(FIRST, s, label="gunshot") for s in (1, 11, 21)]
    rows.append(detection(SECOND, 1, label="Upcall"))
    effort = [scanned(FIRST, 600), scanned(SECOND, 600)]
    folder = write_folder(tmp_path, rows, effort, class_names=["noise", "upcall", "gunshot"])
    Tab(folder).judge(C, C, C)
    assert presence(folder, "label", "species", "result") == [
        ("upcall", "RIWH", "NOT_DETECTED"),
        ("gunshot", "", "DETECTED"),
        ("upcall", "RIWH", "NOT_AVAILABLE"),
        ("gunshot", "", "NOT_DETECTED"),
    ]
    assert [item["label"] for item in Tab(folder).items(presence=1)] == ["Upcall"]


@pytest.mark.parametrize(("label", "result"), [("gunshot", "NOT_DETECTED"), ("NARW", "DETECTED")])
def test_an_earlier_models_verdicts_count_if_they_are_about_this_class(tmp_path, label, result):
    rows = [detection(FIRST, s, label=label) for s in (1, 11, 21)]
    Tab(write_folder(tmp_path, rows, class_names=["noise", label])).judge(C, C, C)
    update(folder := write_folder(tmp_path, [], [scanned(FIRST, 600)]))
    assert presence(folder, "result") == [result]


def test_effort_is_split_at_midnight_without_silence_and_counts_channels_once(tmp_path):
    name = "buoy/20240501T230000Z.wav"
    effort = [
        scanned(name, 3600, 1, "0-1800 5400-7200", 7200),
        scanned(name, 1800, 2, "0-900 2700-7200", 7200),
    ]
    update(folder := write_folder(tmp_path, [detection(name, 3700)], effort))
    assert presence(folder, "date", "effort_hours", "n_unreviewed") == [
        ("2024-05-01", "0.7500", "0"),
        ("2024-05-02", "0.5000", "1"),
    ]


def test_a_recording_that_ends_at_midnight_gives_the_next_day_nothing(tmp_path):
    update(folder := write_folder(tmp_path, [], [scanned("a/20240501T230000Z.wav", 3600)]))
    assert presence(folder, "date") == ["2024-05-01"]


def test_days_are_those_of_the_zone_and_may_have_25_hours(tmp_path):
    folder = write_folder(tmp_path, [], [scanned("a/20241103T020000Z.wav", 28 * 3600)])
    update(folder, timezone="America/Halifax")
    assert presence(folder, "date", "timezone", "effort_hours") == [
        ("2024-11-02", "America/Halifax", "1.0000"),
        ("2024-11-03", "America/Halifax", "25.0000"),
        ("2024-11-04", "America/Halifax", "2.0000"),
    ]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 71), st.integers(1, 50)), min_size=1, max_size=5))
def test_effort_is_the_hours_that_any_recording_covers(tmp_path_factory, recordings):
    effort = [
        scanned(f"a/202405{1 + hour // 24:02}T{hour % 24:02}0000Z{suffix}", hours * 3600)
        for suffix, (hour, hours) in zip(AUDIO_SUFFIXES, recordings, strict=False)
    ]
    update(folder := write_folder(tmp_path_factory.mktemp("effort"), [], effort))
    covered = {hour + n for hour, hours in recordings for n in range(hours)}
    days = range(min(covered) // 24, max(covered) // 24 + 1)
    expected = [sum(hour // 24 == day for hour in covered) for day in days]
    assert list(map(float, presence(folder, "effort_hours"))) == expected


def test_a_zone_is_never_guessed(tmp_path):
    folder = write_folder(tmp_path, [detection("a/20240501_233000.wav", 1)])
    assert "--timezone" in str(update(folder).metrics["warnings"])
    assert presence(folder, "date", "timezone") == [("2024-05-01", "unknown")]
    assert "--timezone" not in str(update(folder, timezone="-05:00").metrics["warnings"])
    assert presence(folder, "date", "timezone") == [("2024-05-01", "UTC-05:00")]


def test_the_zone_of_detect_is_the_default(tmp_path):
    update(folder := write_folder(tmp_path, [detection(FIRST, 1)], timezone="-08:00"))
    assert presence(folder, "date", "timezone") == [("2024-04-30", "UTC-08:00")]


def test_a_recording_with_no_clock_time_is_in_no_day(tmp_path):
    folder = write_folder(tmp_path, [detection("a/010524-0600.wav", 1)])
    assert "--time_pattern" in update(folder).metrics["warnings"][0]
    assert not presence(folder, "date")
    update(folder, time_pattern="%d%m%y-%H%M")
    assert presence(folder, "date", "n_unreviewed") == [("2024-05-01", "1")]


def test_an_hour_that_daylight_saving_repeats_stays_in_its_day(tmp_path):
    folder = write_folder(tmp_path, [detection("a/20241103_013000.wav", 1)])
    assert "daylight saving" in update(folder, timezone="America/Halifax").metrics["warnings"][0]
    assert presence(folder, "date", "n_unreviewed") == [("2024-11-03", "1")]


def test_a_recorder_is_a_folder_that_is_not_a_date(tmp_path):
    folders = ["", "bay/01/", "bay/02/", "cape/2024/05/01/", "cape/2024-05-01/", "6716/"]
    effort = [scanned(f"{folder}20240501T060000Z.wav") for folder in folders]
    update(folder := write_folder(tmp_path, [], effort))
    assert presence(folder, "recorder") == ["6716", "audio", "bay/01", "bay/02", "cape"]


def test_rows_that_were_removed_from_the_detections_are_warned_of(tmp_path):
    folder = write_folder(tmp_path, [detection(FIRST, 1)])
    for counted, warnings in [(1, 0), (3, 1)]:
        (folder / "metrics.json").write_text(f'{{"detections": {counted}}}')
        assert str(update(folder).metrics["warnings"]).count("2 row(s) have been") == warnings


def test_a_search_gives_no_presence_table(tmp_path):
    update(write_folder(tmp_path, [detection(FIRST, 1)]))
    folder = write_folder(tmp_path, [detection(FIRST, 1)], command="search")
    Tab(folder).judge(C)
    assert update(folder).metrics["days"] is None
    assert not (folder / "presence.csv").exists()
    assert len(read_csv(folder / "reviewed.csv")) == 1
