"""Tables that invite a wrong reading give the right one, or say why not."""

import os

import pytest

from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError

FILES = ["a.wav", "b.wav"]
CLOCKED = "x_20200101_000020.wav"
NOAA = (
    "Start_DateTime_ISO8601,Species,Detection_Confidence,filename\n"
    "2020-01-01T00:00:01Z,RIWH,Detected,20200101T000000Z.wav\n"
    "2020-01-01T00:00:09Z,RIWH,Not_Detected,20200101T000000Z.wav\n"
)


@pytest.mark.parametrize("label", ["S", "start", "Time", "sec", "UTC"])
def test_a_label_is_not_a_header(load, label):
    for labels in (["upcall", label], [label, "upcall"]):
        rows, _, _ = load({"a.txt": "10.0\t11.0\t{}\n20.0\t21.0\t{}\n".format(*labels)}, FILES)
        assert [row[2:] for row in rows] == [[10, 11, labels[0]], [20, 21, labels[1]]]


@pytest.mark.parametrize(
    ("table", "start_s"),
    [("filename,start,end,100\na,2,3,0.5", 2), ("time_min,time_max\n2.5,3", 2.5)],
)
def test_headers_that_only_look_doubtful(load, table, start_s):
    assert [row[2] for row in load(table)[0]] == [start_s]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("start,end\n10,11\n\nTime,Duration,File", "row 4: 3 cells"),
        ("start,end,is_call\n2,3,1\n20,21,0", "row 3: 'is_call' is '0'.*--label_column"),
        ("start,end,class_id\n2,3,1\n20,21,2", "row 3: 'class_id' is '2'.*--label_column"),
        (NOAA, "row 3: 'Detection_Confidence' is 'Not_Detected'.*--label_column"),
        ("Time (min)\n2.5", "row 2: .* minutes"),
        ("time_min,label\n2.5,upcall", "row 2: .* minutes"),
        ("hour,minute,seconds\n0,3,8", "row 2: .* minutes"),
        ("Source,start,end\na.wav,2,3\nb.wav,4,5", "row 2: 'Source' .* filename"),
        ("Recording ID,start,end\n,2,3\nb.FLAC,4,5", "row 3: 'Recording ID' .* filename"),
        ("filename,datetime,tz\na,2020-01-01 00:00:05,ship", "row 2: 'tz' .* no time zone"),
        (f"filename,time\n{CLOCKED},00:00:28", "row 2: .* 28 s into .* 8 s if it is a time of day"),
    ],
)
def test_refusals(load, table, message):
    with pytest.raises(InputError, match=rf"calls\.csv, {message}"):
        load(table)


def test_rows_that_may_be_no_calls_are_labelled_or_noted(load):
    rows, notes, _ = load("start,end,is_call\n2,3,1\n20,21,0", label_column="is_call")
    assert ([row[4] for row in rows], notes) == (["1", "0"], "")
    assert "'checked' is not read" in load("start,end,checked\n2,3,1\n20,21,0")[1]
    assert "'valid' is not read" in load("start,end,label,valid\n2,3,upcall,no")[1]
    assert "'Not_Detected'" in load(NOAA, label_column="Species")[1]


def test_a_time_of_day_is_refused_only_where_it_fits(load):
    table = f"filename,time\n{CLOCKED},00:00:28"
    with pytest.raises(InputError, match="time of day"):
        load(table, [CLOCKED])
    assert [row[2] for row in load(f"{table}\n{CLOCKED},00:00:05", [CLOCKED])[0]] == [28, 5]
    assert load(table.replace("00:00:28", "00:28"), [CLOCKED])[0][0][2] == 28


def test_a_column_of_zones_wins_over_the_flag(load):
    table = "datetime,Time Zone\n2020-01-01 05:00:23,UTC\n2020-01-01 01:00:24,-04:00"
    assert [row[2] for row in load(table, [CLOCKED], timezone="-05:00")[0]] == [3, 4]


def test_a_path_may_be_the_folder_of_the_file(load):
    table = "path,filename,start,end\nD:\\south,a.wav,2,3\nnorth/,a.wav,2,3\n,b.wav,2,3"
    names = ["south/a.wav", "north/a.wav", "b.wav"]
    assert [row[0] for row in load(table, names)[0]] == names


def test_an_empty_table_with_a_column_of_files_marks_its_recording(load):
    header = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\n"
    assert load({"b.Table.1.selections.txt": header}, FILES)[2] == {"b.wav"}


@pytest.mark.parametrize("path", ["~no_such_user/x", "x" * 300])
def test_impossible_paths(path):
    with pytest.raises(InputError, match=r"path=|check the path"):
        read_annotations(path)
    on_windows = "|does not exist" if os.name == "nt" else ""  # It calls such a path missing.
    with pytest.raises(InputError, match="recordings=" + on_windows):
        read_annotations("calls.csv", recordings=path)


def test_a_channel_id_is_the_channel(load):
    assert load("Channel ID,start,end\n2,3,4")[0][0][1] == 2
