from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.errors import InputError
from narw_tf.recordings.clock import in_zone, parse_zone, start_time


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("6716.221231233026.wav", "2022-12-31T23:30:26"),
        ("site 2/671399971.181112180002.WAV", "2018-11-12T18:00:02"),
        ("AMAR173.4.20190920T163858Z.wav", "2019-09-20T16:38:58+00:00"),
        ("SanctSound_CI01_01_671399971_190601180000.flac", "2019-06-01T18:00:00"),
        ("20240501_063000.WAV", "2024-05-01T06:30:00"),
        ("24E144085F256163_20240501_063000T.WAV", "2024-05-01T06:30:00"),
        ("NOPP6_EST_20090328_001500.wav", "2009-03-28T00:15:00-05:00"),
        ("river_EST_20090328_001500.wav", "2009-03-28T00:15:00"),
        ("85941_002K_M05_multi_20190220_003000Z.flac", "2019-02-20T00:30:00+00:00"),
        ("GSC_2000-05-19_00-15-00.wav", "2000-05-19T00:15:00"),
        ("audio_20130623T080000.116Z.flac", "2013-06-23T08:00:00.116000+00:00"),
        ("a_20240501T063000-0400.wav", "2024-05-01T06:30:00-04:00"),
        ("a_20240501_063000_UTC+2.wav", "2024-05-01T06:30:00+02:00"),
        ("a_UTC_20240501_063000.wav", "2024-05-01T06:30:00+00:00"),
        ("a_20240501_063000-0700.wav", "2024-05-01T06:30:00"),
        ("a_20240501_063000Zone3.wav", "2024-05-01T06:30:00"),
        ("2023_05_01_12_00_00_000000+0200.wav", "2023-05-01T12:00:00+02:00"),
        ("a_2023_05_01_12_00_00_250000-0700.wav", "2023-05-01T12:00:00.250000-07:00"),
        ("a_2023_05_01_12_00_00_250000.wav", "2023-05-01T12:00:00.250000"),
        ("a_20230501_120000_123000.wav", "2023-05-01T12:00:00"),
        ("Harbor_2023-05-01_12.00.00_Z.wav", "2023-05-01T12:00:00+00:00"),
        ("Harbor_2023-05-01_12.00.00.250_Z.wav", "2023-05-01T12:00:00.250000+00:00"),
        ("vector_20230501_120000_Z.wav", "2023-05-01T12:00:00"),
        ("20230501T120000+1000_site.wav", "2023-05-01T12:00:00+10:00"),
        ("20230501T120000.5-0330.wav", "2023-05-01T12:00:00.500000-03:30"),
        ("20230501T120000.1234567Z.wav", "2023-05-01T12:00:00.123457+00:00"),
        ("site_20230501T120000+10.wav", "2023-05-01T12:00:00+10:00"),
        ("site_20230501_120000+0545.wav", "2023-05-01T12:00:00+05:45"),
        ("20230501T120000-20230501T130000.wav", "2023-05-01T12:00:00"),
        ("20230501T120000-10min.wav", "2023-05-01T12:00:00"),
        ("PAM_20230501_120000_500.wav", "2023-05-01T12:00:00.500000"),
        ("PAM_20230501_120000_500Z.wav", "2023-05-01T12:00:00.500000+00:00"),
        ("a_20230501_120000.2.wav", "2023-05-01T12:00:00"),
        ("D:\\20200101_000000\\20240501_063000.wav", "2024-05-01T06:30:00"),
    ],
)
def test_a_name_gives_its_time_and_only_a_zone_that_it_states(name, expected):
    assert start_time(name).isoformat() == expected


@pytest.mark.parametrize(
    "name", ["a.wav", "20241301_063000.wav", "010203_040506.wav", "20240501_063000/a.wav", ""]
)
def test_other_names_give_no_time(name):
    assert start_time(name) is None


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [
        ("buoy7_010224-063000.wav", "%d%m%y-%H%M%S", "2024-02-01T06:30:00"),
        ("a/2024-032/0630.wav", "%Y-%j/%H%M", "2024-02-01T06:30:00"),
        ("1(01Feb2024 0630+0100).wav", "(%d%b%Y %H%M%z)", "2024-02-01T06:30:00+01:00"),
    ],
)
def test_a_pattern_of_ones_own(name, pattern, expected):
    assert start_time(name, pattern).isoformat() == expected


def test_a_pattern_does_not_match_inside_a_longer_number():
    assert start_time("77240201-063000.wav", "%y%m%d-%H%M%S") is None


@pytest.mark.parametrize("pattern", ["%H%M%S", "%Y%m%d%Q", "%Y%m%d%m", "%Y%m%d%", "yyyyMMdd"])
def test_an_unusable_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="--time_pattern"):
        start_time("a.wav", pattern)


@given(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), st.integers(100, 10**9))
def test_written_times_are_read_back(moment, serial):
    for form in (".%y%m%d%H%M%S.wav", "_%Y%m%d_%H%M%S.WAV", "_%Y-%m-%d_%H-%M-%S.flac"):
        assert start_time(f"{serial}{moment:{form}}") == moment.replace(microsecond=0)


@pytest.mark.parametrize(
    ("text", "hours"),
    [("-05:00", -5), ("UTC+5:30", 5.5), ("-0330", -3.5), ("utc", 0), ("america/halifax", -3)],
)
def test_zones(text, hours):
    assert in_zone(datetime(2024, 7, 1), parse_zone(text)).utcoffset() == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["", "5", "+25:00", "AST", "localtime", "America", "../UTC"])
def test_what_is_no_zone_is_refused(text):
    with pytest.raises(InputError, match="--timezone"):
        parse_zone(text)


@pytest.mark.parametrize("moment", [datetime(2024, 11, 3, 1, 30), datetime(2024, 3, 10, 2, 30)])
def test_an_hour_that_daylight_saving_repeats_or_skips_has_no_zone(moment):
    assert in_zone(moment, parse_zone("America/New_York")) is None
