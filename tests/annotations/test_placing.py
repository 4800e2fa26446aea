"""Which recording a row belongs to, and when in it."""

from datetime import datetime

import numpy as np
import pytest

from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError
from tests.recordings.harp import write_harp

HEADER = "filename,start,end\n"
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"
TWINS = ["north/a.wav", "south/a.wav"]
MINUTES = ["x_20240513_235900.wav", "x_20240514_000000.wav"]


def names_table(*names):
    return HEADER + "".join(f"{name},1,2\n" for name in names)


def raven_table(header, *rows):
    lines = [f"{n}\tS\t1\t{start}\t{start + 1}\t{last}" for n, (start, last) in enumerate(rows)]
    return "\n".join([f"{RAVEN}\t{header}", *lines])


@pytest.mark.parametrize(
    ("names", "recordings", "expected"),
    [
        (["E:\\2024\\South\\A.WAV", "north/a"], TWINS, ["south/a.wav", "north/a.wav"]),
        (["e\u0301.wav"], ["deep/é.flac"], ["deep/é.flac"]),
        (["6716.221231233026"], ["6716.221231233026.wav"], ["6716.221231233026.wav"]),
        (["a.flac"], ["a.wav", "a.flac"], ["a.flac"]),
        (TWINS, ["south/a.wav"], ["south/a.wav"]),
        (["north/a.wav", "b"], ["south/a.wav", "north/b.wav"], ["north/b.wav"]),
        (["C:\\audio\\a.wav", "site\\b.wav"], [], ["a.wav", "site/b.wav"]),
        (["C:\\north\\a.wav", "C:\\south\\a.wav"], [], TWINS),
    ],
)
def test_names(load, names, recordings, expected):
    assert [row[0] for row in load(names_table(*names), recordings)[0]] == expected


@pytest.mark.parametrize(
    ("table", "recordings", "message"),
    [
        (names_table("a.wav"), TWINS, "row 2: 'a.wav' could be north/a.wav or south/a.wav"),
        (names_table(*TWINS), ["a.wav"], "row 3: both 'north/a.wav' and 'south/a.wav'"),
        (names_table("b.wav"), ["a.wav"], "row 2: none of the 1 rows .* no 'b.wav'"),
        (HEADER + "a,61000,62000", ["a.wav"], "row 2: .* past the end"),
        ("start,end\n1,2", TWINS, "add a filename column"),
        ({MINUTES[0][:-3] + "txt": "1.0\t2.0"}, MINUTES[1:], "add a filename column"),
        ({"a.txt": "1.0\t2.0"}, TWINS, "could be north/a.wav or south/a.wav"),
        ("time,channel\n1,3", ["a.wav"], "row 2: the call is on channel 3, but a.wav has only 2"),
        (raven_table("Begin File", (5, "a"), (65, "b")), ["a.wav", "b.wav"], "row 3: .*Offset"),
        (raven_table("Begin File", (5, "a"), (65, "b")), [], "row 3: .*File Offset"),
        (raven_table("File Offset (s)", (5, 5), (65, 5)), [], "row 3: .*Begin File"),
    ],
)
def test_refusals(load, table, recordings, message):
    with pytest.raises(InputError, match=message):
        load(table, recordings)


def test_raven_times_that_cannot_be_running_on_need_no_offset(load):
    rows, _, _ = load(raven_table("Begin File", (5, "a"), (30, "b")), ["a.wav", "b.wav"])
    assert [row[:3] for row in rows] == [["a.wav", 1, 5], ["b.wav", 1, 30]]


def test_rows_that_do_not_fit_are_counted(load):
    table = HEADER + "a,1,2\na,59,61\nb,70,71\nc,1,2\nc,3,4"
    rows, notes, listed = load(table, ["a.wav", "b.wav"])
    assert [row[2:4] for row in rows] == [[1, 2], [59, 60]]
    assert "2 of 5 rows match no recording and are left out; the first is row 5" in notes
    assert "1 of 5 rows lie past the end" in notes
    assert "1 of 5 rows run past the end" in notes
    assert listed == {"a.wav"}  # Or b would pass for free of calls.


def test_the_public_function_warns(load, tmp_path):
    load(names_table("a", "b"), ["a.wav"])
    with pytest.warns(UserWarning, match="1 of 2 rows match no recording"):
        read_annotations(str(tmp_path / "tables"), recordings=str(tmp_path / "audio"))


def test_a_folder_of_tables(load):
    tables = {
        "north/a.Table.1.selections.txt": raven_table("Tags", (5, "upcall")),
        "south/a.txt": "7.0\t8.0\tUpcall\n",
        "south/a_labels.csv": "start,end\n7,8",
        "quiet.Table.1.selections.txt": RAVEN,
        "calm.txt": "",
        "other_2.txt": "1.0\t2.0\tupcall",
        "README.txt": "Annotated in May.",
        "._calm.txt": b"\0\5\26\7",
        "~$calls.xlsx": "lock",
    }
    rows, notes, listed = load(tables, [*TWINS, "quiet.wav", "calm.wav", "other.wav"])
    assert rows == [["north/a.wav", 1, 5, 6, "upcall"], ["south/a.wav", 1, 7, 8, "upcall"]]
    assert listed == {*TWINS, "quiet.wav", "calm.wav"}
    assert "README.txt" in notes and "other_2" in notes and "count once" in notes


def test_one_table_describes_the_only_recording(load):
    rows, notes, _ = load("time\n3", ["a.wav"])
    assert rows == [["a.wav", 1, 3, 3, "upcall"]] and "the only recording" in notes


@pytest.mark.parametrize(
    "table",
    [
        "start,end\n2024-05-14T03:00:05Z,2024-05-14T03:00:06.5Z",
        "start,duration\n2024-05-14 00:00:05,1.5",
        "start_utc,end_utc\n2024-05-14 03:00:05,2024-05-14 03:00:06.5",
        "start;end\n14.05.2024 00:00:05;14.05.2024 00:00:06,5",
        "start,end\n5/14/2024 12:00:05 AM,5/14/2024 12:00:06.5 AM",
        "date,start time,end time\n14 May 2024,00:00:05,00:00:06.5",
        f"file,date,start clock time,end clock time\n{MINUTES[1]},2024/5/14,0:00:05,0:00:06.5",
    ],
)
def test_clock_times(load, table):
    rows, notes, listed = load(table, MINUTES, timezone="America/Halifax")
    assert (rows, notes, listed) == ([[MINUTES[1], 1, 5, 6.5, "upcall"]], "", {MINUTES[1]})


def test_a_call_across_midnight_and_a_call_in_a_gap(load):
    table = "date,start,end\n2024-05-13,23:59:59,00:00:01\n2024-05-14,00:01:00,00:01:01"
    rows, notes, _ = load(table, MINUTES, timezone="UTC")
    assert rows == [[MINUTES[0], 1, 59, 60, "upcall"]]
    assert "1 of 2 rows match no recording" in notes


def test_names_in_a_pattern_of_ones_own(load):
    rows, _, _ = load(
        "time\n2024-02-01T06:30:09Z", ["010224-0130.wav"], timezone="-5", time_pattern="%d%m%y-%H%M"
    )
    assert rows == [["010224-0130.wav", 1, 9, 9, "upcall"]]


def test_a_zone_in_the_name_wins_and_is_reported(load):
    rows, notes, _ = load("time\n2024-05-14T00:00:09Z", ["20240514T000000Z.wav"], timezone="-5")
    assert rows[0][2] == 9 and "not --timezone" in notes


@pytest.mark.parametrize(
    ("cell", "recordings", "timezone", "message"),
    [
        ("2024-05-14T00:00:05Z", MINUTES, None, "does not state its time zone.*--timezone"),
        ("2024-05-14 00:00:05", ["20240514T000000Z.wav"], None, "row 2: .* no time zone"),
        ("2024-05-14T00:00:05Z", MINUTES, "-05:00", "row 2: .* check --timezone"),
        ("2024-05-14T00:00:05Z", [], "UTC", "give the folder of recordings"),
        ("2024-05-14T00:00:05Z", ["a.wav"], "UTC", "--time_pattern"),
        ("2024-05-14T00:00:05Z", [*MINUTES, "y_20240513_235930.wav"], "UTC", "row 2: both y_"),
        ("01/02/2024 00:00:05", MINUTES, "UTC", "row 2: .* day or month"),
        ("14/05/24 00:00:05", MINUTES, "UTC", "row 2: .* year"),
        ("2024-05-14 00:00", MINUTES, "UTC", "row 2: .* with seconds"),
        ("2024-11-03 01:30:00", MINUTES, "America/Halifax", "row 2: .* daylight saving"),
        ("2024-11-03T05:30:00Z", ["20241103_013000.wav"], "America/Halifax", "daylight saving"),
    ],
)
def test_unclear_clock_times(load, cell, recordings, timezone, message):
    with pytest.raises(InputError, match=message):
        load(f"time\n{cell}", recordings, timezone=timezone)


def test_a_time_beside_a_date_and_a_file_could_be_either_kind(load):
    with pytest.raises(InputError, match=r"row 2: .* time of day or the time into the file"):
        load(f"file,date,time\n{MINUTES[1]},2024-05-14,00:00:05", MINUTES, timezone="UTC")


@pytest.mark.parametrize("name", ["", "H_170716_180000.x.wav"])
def test_clock_times_follow_a_duty_cycle(load, tmp_path, name):
    blocks = [(datetime(2017, 7, 16, 18, minute), np.zeros(20_000, np.int16)) for minute in (0, 10)]
    write_harp(tmp_path / "audio/H_170716_180000.x.wav", blocks, 1000)
    times = ["00:05", "00:19", "00:30", "10:05"]
    table = "file,start,duration\n" + "".join(f"{name},2017-07-16 18:{t},2\n" for t in times)
    rows, notes, _ = load(table, ["other_20170101_000000.wav"], timezone="UTC")
    assert [row[2:4] for row in rows] == [[5, 7], [19, 20], [25, 27]]
    assert "1 of 4 rows" in notes


def test_a_converted_copy_is_not_a_second_recorder(load):
    names = [MINUTES[1], MINUTES[1].replace(".wav", ".flac")]
    rows, _, _ = load("time\n2024-05-14T00:00:09Z", names, timezone="UTC")
    assert rows == [[MINUTES[1], 1, 9, 9, "upcall"]]
