"""Which files are one recorder's, and how its clock takes a change of daylight saving."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.recordings.recording import clock_warnings, describe_recordings, list_recordings
from tests.recordings.harp import write_wave

NEW_YORK = "America/New_York"
SPRING, AUTUMN = datetime(2023, 3, 12, 7, tzinfo=UTC), datetime(2023, 11, 5, 6, tzinfo=UTC)


def described(*names, **settings):
    paths = {name: Path("/data/site", name) for name in names}
    return describe_recordings(paths, **settings, headers={})


def recorders(*names):
    return [recording.recorder for recording in described(*names)]


@pytest.mark.parametrize(
    ("name", "start", "recorder"),
    [
        ("6716.221231233026.wav", "2022-12-31T23:30:26", "site/6716"),
        ("AMAR173.4.20190920T163858Z.wav", "2019-09-20T16:38:58+00:00", "site/AMAR173.4"),
        ("bay/01/20240501_063000.WAV", "2024-05-01T06:30:00", "bay/01"),
        ("bay/2024/05/01/a_20240501_063000.flac", "2024-05-01T06:30:00", "bay/a"),
        ("2024-04-30/a_20240501_063000.wav", "2024-05-01T06:30:00", "site/a"),
        ("bay_202405/2024/122/a_20240501_063000.wav", "2024-05-01T06:30:00", "bay/a"),
        ("2016/20240501_063000.wav", "2024-05-01T06:30:00", "2016"),
        (
            "a/671399971_190601180000.flac",
            "2019-06-01T18:00:00",
            "a/671399971",
        ),
        ("NFC_A_02_200716_180000_df100.x.wav", "2020-07-16T18:00:00", "site/NFC_A_02_df100"),
        ("NRS08-140523-001620.wav", "2014-05-23T00:16:20", "site/NRS08"),
        ("SM3M_0+1_20150523$120000.wav", "2015-05-23T12:00:00", "site/SM3M_0+1"),
        ("M06_UTCm5_20170528_110000.wav", "2017-05-28T11:00:00-05:00", "site/M06_UTCm5"),
        ("M06_UTCp10_20170528_110000.wav", "2017-05-28T11:00:00+10:00", "site/M06_UTCp10"),
        ("PAM_20230501_120000_500.wav", "2023-05-01T12:00:00.500000", "site/PAM"),
        ("moth/20230501_120000T.WAV", "2023-05-01T12:00:00", "moth"),
        ("a_2023_05_01_12_00_00_000000-0700.wav", "2023-05-01T12:00:00-07:00", "site/a"),
        ("CCB-2024-01/20240315T060000Z.wav", "2024-03-15T06:00:00+00:00", "CCB-2024-01"),
        ("pier_31.12.22-23h30.wav", "2022-12-31T23:30:00", "site/pier"),
    ],
)
def test_a_name_gives_its_start_and_recorder_beside_a_pattern(name, start, recorder):
    (recording,) = described(name, time_pattern="%d.%m.%y-%Hh%M")
    assert (recording.start.isoformat(), recording.recorder) == (start, recorder)


def test_folders_of_one_name_are_two_recorders(tmp_path):
    paths = [write_wave(tmp_path / f"{n}/wav/2024050{n}_000000.wav") for n in (1, 2)]
    found = list_recordings([path.parent for path in paths])
    assert [recording.recorder for recording in found] == ["1/wav", "2/wav"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("CCB-2024-01/20240315_060000.wav", "CCB-2024-02/20240315_060000.wav"),
        ("CCB-2024-01/20240115_060000.wav", "CCB-2024-02/20240116_061000.wav"),
        ("CCB-2024-01/20240201_060000.wav", "CCB-2024-02/20240201_060000.wav"),
        ("B2024_101/20240915_060000.wav", "B2024_102/20241015_060000.wav"),
        ("20240115/20240315_060000.wav", "20240116/20240315_060000.wav"),
        ("S_202401/2024/03/15/20240315_060000.wav", "S_202402/2024/03/15/20240315_070000.wav"),
    ],
)
def test_stations_named_like_dates_stay_apart(first, second):
    assert recorders(first, second) == [name.partition("/")[0] for name in (first, second)]


def test_folders_whose_files_alternate_are_two_recorders():
    names = [f"2024011{n % 2}/20240315_0{n}0000.wav" for n in range(6)]
    assert recorders(*names) == ["20240110", "20240111"] * 3


@given(
    st.sampled_from(["bay/%Y/%m/%d", "bay_%Y-%m", "bay_%Y%m%d", "bay/%Y/%j", "%Y%m/bay_%Y_%j"]),
    st.lists(st.integers(0, 10_000), min_size=1, max_size=20, unique=True),
    st.integers(-12, 12),
)
def test_dated_folders_are_one_recorder_even_in_another_zone(form, hours, folder_offset_h):
    starts = [datetime(2023, 12, 1) + timedelta(hours=hour) for hour in hours]
    names = [f"{t + timedelta(hours=folder_offset_h):{form}}/{t:%Y%m%d_%H%M%S}.wav" for t in starts]
    assert set(recorders(*names)) == {"bay"}


def test_downloads_and_a_reset_clock_leave_one_recorder():
    downloads = ["bay/20240601/20240301_000000.wav", "bay/20240901/20240701_000000.wav"]
    assert recorders(*downloads) == ["bay"] * 2
    days = [f"bay_2024050{d}/2024050{d}_0{h}0000.wav" for d in (1, 2) for h in (1, 2)]
    assert set(recorders(*days, "bay_20240502/19700101_000000.wav")) == {"bay"}


def test_numbered_channels_are_no_milliseconds():
    names = "a_20240501_060000_101.wav", "a_20240501_060000_102.wav", "a_20240501_070000_101.wav"
    assert recorders(*names) == ["site/a_101", "site/a_102", "site/a_101"]
    assert not any(recording.start.microsecond for recording in described(*names))


def series(change, step_min, phase_min):
    count = 180 // step_min + 3
    return [change + timedelta(minutes=phase_min + step_min * n) for n in range(-count, count)]


def placed(moments, clock_zone):
    names = [f"{moment.astimezone(clock_zone):%Y%m%d_%H%M%S}.wav" for moment in moments]
    return described(*names, timezone=NEW_YORK)


@given(st.sampled_from([SPRING, AUTUMN]), st.integers(5, 720), st.integers(0, 59))
def test_a_clock_that_runs_on_through_daylight_saving_keeps_its_offset(change, step_min, phase_min):
    moments = series(change, step_min, phase_min)
    as_set = datetime.fromisoformat(moments[0].astimezone(ZoneInfo(NEW_YORK)).isoformat()).tzinfo
    recordings = placed(moments, as_set)
    assert [recording.start for recording in recordings] == moments
    (warning,) = clock_warnings(recordings)
    assert "ran on" in warning and str(as_set) in warning


@given(st.sampled_from([SPRING, AUTUMN]), st.integers(5, 720), st.integers(0, 59))
def test_a_clock_that_follows_daylight_saving_is_followed(change, step_min, phase_min):
    moments = series(change, step_min, phase_min)
    recordings = placed(moments, ZoneInfo(NEW_YORK))
    if len({recording.name for recording in recordings}) < len(moments):
        return  # The repeated hour overwrote files, and so left no trace.
    for recording, moment in zip(recordings, moments, strict=True):
        if recording.start.tzinfo:
            assert recording.start.astimezone(UTC) == moment
        else:
            assert abs(moment - AUTUMN) <= timedelta(hours=1)
            assert "repeats" in recording.clock_warning


def test_a_later_deployment_and_a_daily_schedule_are_in_local_time():
    names = [f"20230312_0{hour}0000.wav" for hour in range(1, 5)] + ["20230601_000000.wav"]
    offsets = [
        recording.start.isoformat()[-6:] for recording in described(*names, timezone=NEW_YORK)
    ]
    assert offsets == ["-05:00"] * 4 + ["-04:00"]
    daily = described(*(f"202303{day}_060000.wav" for day in range(10, 14)), timezone=NEW_YORK)
    assert [recording.start.isoformat()[-6:] for recording in daily] == ["-05:00"] * 2 + [
        "-04:00"
    ] * 2
    assert ["followed" in recording.clock_warning for recording in daily] == [False] * 2 + [
        True
    ] * 2
