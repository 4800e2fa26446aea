"""Layouts, numbers and labels: the right value, or a refusal that names the place."""

import io
from datetime import datetime, time

import openpyxl
import pytest

from narw_tf.annotations import layout, sheets
from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError

HEADER = "filename,start,end,label\n"
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"


def workbook(*sheet_rows, number_format=None):
    book = openpyxl.Workbook()
    for rows in sheet_rows:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["A2"].number_format = number_format
    book.save(content := io.BytesIO())
    return {"calls.xlsx": content.getvalue()}


@pytest.mark.parametrize(
    ("table", "times_s"),
    [
        ("start;end\n1,234;2,345", [1.234, 2.345]),
        ("start;end\n1.234;2.345", [1.234, 2.345]),
        ("start\tend\n1,234\t1,5", [1.234, 1.5]),
        ("start;end\n1.234,5;1 240,5", [1234.5, 1240.5]),
        ('start,end\n"1,234.5",1.24e3', [1234.5, 1240]),
        ("start,end\n75:08.5,1:15:09.5", [4508.5, 4509.5]),
        ("Onset (s),Offset (s)\n3 s,4 s", [3, 4]),
        ("start,duration\n3,1.5", [3, 4.5]),
        ("Time,10:00\n\nstart,end,label\n3,4,a\nstart,end,label", [3, 4]),
        ("start,end,start_time,end_time\n3,4,2024-05-01T00:00:03Z,2024-05-01T00:00:04Z", [3, 4]),
        ('start,end,notes\n3,4,"two\nlines"', [3, 4]),
        ("12.5\n", [12.5, 12.5]),
        (workbook([["Read me"]], [["start", "end"], [time(0, 3, 8, 500_000), 190]]), [188.5, 190]),
    ],
)
def test_times(load, table, times_s):
    assert [row[2:4] for row in load(table)[0]] == [times_s]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("start\tend\n1,234\t1,240", r"row 2: 'start' is '1,234', which may be 1234 or 1\.234"),
        ("start;end\n12,5;1.234", r"row 2: 'end' is '1\.234', which may be"),
        (HEADER + "a,1,5,2,5,upcall", "row 2: 6 cells for 4 columns"),
        (HEADER + "\na,3,2,x", "row 3: 'end' is '2', which is before 'start'"),
        (HEADER + "a,1,2,x\na,3,,x", "row 3: 'end' is empty"),
        (HEADER + "a,-1,2,x", "row 2: .* negative"),
        (HEADER + "a,nan,2,x", "row 2: .* no time"),
        (HEADER + "a,1:75,200,x", "row 2: .* no time"),
        (HEADER + "a,1714521600,1714521601,x", "row 2: .* years"),
        (HEADER + "a,3:08:00,3:10:00,x\na,25:30:00,25:32:00,x", "row 2: .* minutes for hours"),
        (HEADER + "a,1,2,x\n,3,4,x", "row 3: 'filename' is empty"),
        (HEADER + 'a,1,2,"x\na,3,4,x\na,5,6,x"\n', "row 2: .* quotation mark"),
        (HEADER + "/a" * 501 + ",1,2,x", "row 2: .* too long"),
        (HEADER + "a,1,2,x\nTotal,1,2,", "row 3: .* summary"),
        ("start,end,channel\n1,2,0", "row 2: .* channels from 1"),
        ("start,end,channel\n1,2,2\n3,4,", "row 3: 'channel' is empty"),
        ("start,start,end\n1,2,3", "'start' or 'start'"),
        ("start (ms),end (ms)\n1000,2000", "no row names a column of times"),
        ("12,15\n", "no row names a column of times"),
        ("", "no row names a column of times"),
        ("start,end,species,call type\n1,2,RIWH,upcall", "--label_column"),
        (f"{RAVEN}\tWho\tHow\n1\tS\t1\t1\t2\tnarw\tloud", "'Who', 'How' .* --label_column"),
        (workbook([["time"], [time(3, 8)]], number_format="h:mm"), "row 2: .*hours:minutes"),
        (workbook([["start", "end"], [1, 2], [datetime(2024, 5, 12), 13]]), "row 3: .* no time"),
        (workbook([["time"], [1]], [["time"], [2]]), "both hold annotations"),
        ({"calls.xlsx": HEADER}, "not an Excel workbook"),
    ],
)
def test_refusals(load, table, message):
    with pytest.raises(InputError, match=rf"calls\.(csv|xlsx)\b.*{message}"):
        load(table)


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        (["Upcall", " upcall ", "UPCALL.", "upcall", ""], {}, ["upcall"] * 4 + [""]),
        (["", ""], {}, ["upcall", "upcall"]),
        (["1", "1.0", "0"], {}, ["1", "1", "0"]),
        (["e\u0301", "é", "'=x", "None", "−1"], {}, ["é", "é", "=x", "None", "−1"]),
        (["RIWH", "Upcall", ""], {"label_map": "riwh=upcall, =noise"}, ["upcall"] * 2 + ["noise"]),
        (["1", "2"], {"label_map": {1: "2", "2": "1"}}, ["2", "1"]),
        (["a", "b"], {"label_column": "FILE NAME"}, ["x", "x"]),
    ],
)
def test_labels(load, cells, options, labels):
    rows, _, _ = load(HEADER + "".join(f"x,1,2,{cell}\n" for cell in cells), **options)
    assert [row[4] for row in rows] == labels


def test_doubts_about_labels_are_reported(load):
    assert "'whale'" in load("start,end,whale\n1,2,humpback")[1]
    assert "'Notes'" in load(f"{RAVEN}\tNotes\n1\tS\t1\t1\t2\thumpback")[1]
    assert "No row has 'b'" in load(HEADER + "x,1,2,a", label_map="b=c")[1]


def test_a_table_of_blank_labels_stays_blank_beside_labelled_ones(load):
    rows, _, _ = load({"a.txt": "1.0\t2.0\tmoan", "b.txt": "1.0\t2.0\t", "c.csv": "time\n1"})
    assert [row[4] for row in rows] == ["moan", "", "upcall"]


def test_a_selection_counts_once_with_its_label_but_joined_tables_keep_theirs(load):
    lines = ["1\tWaveform\t1\t1\t2\t", "1\tSpectrogram\t1\t1\t2\ta", "1\tSpectrogram\t1\t5\t6\tb"]
    rows, _, _ = load("\n".join([f"{RAVEN}\tTags", *lines]))
    assert [row[2:] for row in rows] == [[1, 2, "a"], [5, 6, "b"]]


@pytest.mark.parametrize(
    "option", [{"label_map": "a"}, {"label_map": "a=b,A=c"}, {"label_column": "who"}]
)
def test_mistaken_options(load, option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        load(HEADER + "x,1,2,a", **option)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(sheets, "MAX_BYTES"), (sheets, "MAX_ROWS"), (layout, "MAX_COLUMNS"), (layout, "MAX_CELLS")],
)
@pytest.mark.parametrize(
    "table", [HEADER + "x,1,2,a\n" * 5, workbook([["time", "a", "b", "c"]] * 2 + [[1]] * 5)]
)
def test_limits(load, monkeypatch, module, limit, table):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match="has more than"):
        load(table)


@pytest.mark.parametrize("name", ["missing.csv", "old.xls", "."])
def test_paths_without_a_table(tmp_path, name):
    with pytest.raises(InputError, match=tmp_path.name):
        read_annotations(tmp_path / name)
