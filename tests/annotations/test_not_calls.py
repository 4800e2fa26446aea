"""Tables in which not every row is one sure call, and bulk that is no annotation."""

import io
import tracemalloc
import zipfile

import openpyxl
import pytest

from narw_tf import InputError, read_annotations
from narw_tf.annotations.parsing import parse_boxes, parse_detections

BUOY = "buoy_20230501T060000Z.wav"
APLOSE = "filename,start_time,end_time,start_frequency,end_frequency,annotation,annotator"


@pytest.mark.parametrize("column", ["is_box,0,1", "type,WEAK,BOX", "is_box,False,True"])
def test_aplose_weak_rows_are_no_calls_and_without_a_box_no_background(load, tmp_path, column):
    header, weak, box = column.split(",")
    lines = [f"{APLOSE},{header}", f"a,0,10,0,500,Upcall,x,{weak}", f"b,0,9,0,500,upcall,x,{weak}"]
    rows, notes, _ = load("\n".join([*lines, f"a,2,3,80,220,upcall,x,{box}"]))
    assert rows == [["b", 1, 0, 9, ""], ["a", 1, 2, 3, "upcall"]]
    assert "2 rows are weak" in notes
    boxes = parse_boxes(tmp_path / "tables/calls.csv", None, None).rows
    assert boxes[["low_hz", "high_hz"]].iloc[-1].tolist() == [80, 220]
    with pytest.raises(InputError, match=r"row 2: .* weak"):
        load("\n".join(lines))


def test_aplose_points_comments_and_corrections(load):
    table = (
        "filename,annotation_id,is_update_of_id,start_time,end_time,label,annotator,type,comments\n"
        "a,1,,2,3,upcall,x,BOX,\na,2,1,2,3,moan,y,BOX,\na,3,,7,,upcall,x,POINT,\na,,,,,,x,,loud"
    )
    assert load(table)[0] == [["a", 1, 2, 3, "moan"], ["a", 1, 7, 7, "upcall"]]


def test_a_type_column_of_other_words_holds_labels(load):
    rows, _, _ = load("start,end,type,annotator\n1,2,weak,x\n3,4,loud,x")
    assert [row[4] for row in rows] == ["weak", "loud"]


def test_a_call_counts_once_however_many_marked_it(load):
    marks = {"x": ["10,11,up", "10.2,11.2,up", "30,31,up"], "y": ["10.1,11,up", "30,31,moan"]}
    marks["z"] = ["10.6,10.6,up", "30.8,31.8,up"]
    expected = [[10, "up"], [10.2, "up"], [30, "moan"], [30, "up"], [30.8, "up"]]
    header = "filename,start,end,label,analyst\n"
    tables = {
        f"{who}.csv": header + "".join(f"a,{mark},{who}\n" for mark in some)
        for who, some in marks.items()
    }
    for given in (tables, "".join(tables.values())):
        rows, notes, _ = load(given)
        assert sorted([row[2], row[4]] for row in rows) == expected
        assert "2 rows mark a call that another annotator" in notes


@pytest.mark.parametrize("label", ["upcall?", "?", "fish (?)", "possible upcall", "upcall_maybe"])
def test_a_doubtful_label_is_blank_unless_it_is_renamed(load, label):
    table = f"start,end,label\n1,2,upcall\n3,4,{label}\n5,6,opossum probe"
    rows, notes, _ = load(table, label_map="=noise")
    assert [row[4] for row in rows] == ["upcall", "", "opossum probe"]
    assert repr(label) in notes
    for new in ("upcall", label):
        assert load(table, label_map={label: new})[0][1][4] == new


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("UTC,end,species", "2023-05-01 0{}:00:00,2023-05-01 0{}:00:00,RIWH", "lasts 3,600 s"),
        ("UTC,species", "2023-05-01 0{}:00:00,RIWH", "is on the hour"),
        ("start,duration", "{}0,60", "lasts 60 s"),
    ],
)
def test_a_log_of_presence_is_refused(load, header, row, message):
    table = "\n".join([header, *(row.format(hour, hour + 1) for hour in (6, 7, 8))])
    with pytest.raises(InputError, match=f"{message}, so the rows are periods"):
        load(table, [BUOY])


def test_long_rows_of_background_or_of_a_detector_are_read(load, tmp_path):
    table = "start,end,label\n0,60,noise\n60,120,noise\n120,180,noise"
    assert len(load(table)[0]) == 3
    (tmp_path / "found.csv").write_text(table.replace("noise", "song"))
    assert len(parse_detections(tmp_path / "found.csv", None, None, None).rows) == 3


@pytest.mark.parametrize("frames", [1500, 30_000])
@pytest.mark.parametrize(("separator", "cell"), [("\t", "{}"), (",", "{}"), (";", '"{}"')])
def test_a_contour_of_many_frames_is_one_cell(load, separator, cell, frames):
    header = ["Begin Time (s)", "End Time (s)", "Peak Freq Contour (Hz)", "Annotation"]
    row = ["1", "25", cell.format(";".join(["93.8"] * frames)), "song"]
    assert load("\n".join(map(separator.join, [header, row])))[0] == [["calls", 1, 1, 25, "song"]]


@pytest.mark.parametrize(
    "empty", ['<row r="{0}" ht="18"/>', '<row r="{0}" s="0"><c r="A{0}"/></row>']
)
def test_formatted_empty_rows_take_no_memory_and_hide_no_call(tmp_path, empty):
    book, count = openpyxl.Workbook(), 50_000
    book.active.append(["time"])
    book.active.cell(count, 1, 12.5)
    book.save(content := io.BytesIO())
    last, rows = f'<row r="{count}"', "".join(map(empty.format, range(2, count)))
    with zipfile.ZipFile(content) as plain, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as tall:
        for name in plain.namelist():
            tall.writestr(name, plain.read(name).decode().replace(last, rows + last))
    tracemalloc.start()
    calls = read_annotations(tmp_path / "a.xlsx")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert calls["start"].tolist() == [12.5] and peak_bytes < 10**7


def test_a_mistyped_split_is_refused_and_a_column_of_folds_is_not_read(load):
    with pytest.raises(InputError, match="row 3: 'split' is 'tset', which is no split"):
        load("start,end,split\n1,2,train\n3,4,tset")
    assert len(load("start,end,split\n1,2,1\n3,4,2")[0]) == 2
