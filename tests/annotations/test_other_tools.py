"""The conventions of NOAA, Ketos, Audacity and Excel, and the tables that narw_tf writes."""

import io
import tracemalloc

import openpyxl
import pandas as pd
import pytest

from narw_tf.annotations import sheets
from narw_tf.annotations.labels import ketos_labels
from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError
from narw_tf.outputs import write_csv

BUOY = "buoy_20230501T060000Z.wav"
MAKARA = (
    "deployment_code,detection_start_datetime,detection_end_datetime,"
    "detection_sound_source_code,detection_call_type_code,detection_result_code\n"
)


def makara_row(second, result, site="A", end="06:00:{}Z"):
    start, end = f"2023-05-01T06:00:{second}Z", "2023-05-01T" + end.format(second + 2)
    return f"{site},{start},{end},RIWH,RW_UPCALL,{result}\n"


@pytest.mark.parametrize("first", ["Detected", "Possibly_Detected"])
@pytest.mark.parametrize("options", [{}, {"label_column": "Species"}, {"label_map": "=noise"}])
def test_possibly_detected_rows_belong_to_no_class(load, first, options):
    table = (
        "Start_DateTime_ISO8601,Species,Detection_Confidence\n"
        f"2023-05-01T06:00:10Z,RIWH,{first}\n2023-05-01T06:00:20Z,RIWH,Possibly_Detected\n"
    )
    rows, notes, _ = load(table, [BUOY], **options)
    assert [row[4] for row in rows] == ["RIWH" if first == "Detected" else "", ""]
    assert "'Possibly_Detected' in 'Detection_Confidence'" in notes


def test_a_makara_table_gives_only_what_was_detected(load):
    results = ["DETECTED", "NOT_DETECTED", "POSSIBLY_DETECTED", "NOT_AVAILABLE"]
    table = MAKARA + "".join(map(makara_row, [10, 20, 30, 40], results))
    rows, notes, _ = load(table + "A,2023-05-02,2023-05-03,,,NOT_DETECTED", [BUOY])
    assert rows == [[BUOY, 1, 10, 12, "RW_UPCALL"], [BUOY, 1, 30, 32, ""]]
    assert "3 rows are NOT_DETECTED or NOT_AVAILABLE" in notes


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (makara_row(20, "SEEN"), "no result"),
        (makara_row(20, "DETECTED", end="23:59:59Z"), "a row for each call"),
        (makara_row(20, "DETECTED", site="B"), "keep only the deployment"),
    ],
)
def test_makara_rows_that_are_not_calls_in_these_recordings(load, row, message):
    with pytest.raises(InputError, match=f"row 3: .*{message}"):
        load(MAKARA + makara_row(10, "DETECTED") + row, [BUOY])


@pytest.mark.parametrize(
    ("labels", "named", "expected", "note"),
    [
        (["1", "-1"], [None], ["1", ""], "label -1"),
        (["1", "-1"], ["-1"], ["1", "-1"], None),
        (["0", "1"], [None], ["0", "1"], "--positive_class=0"),
        (["0", "0"], ["0"], ["0", "0"], None),
    ],
)
def test_ketos_numbers(labels, named, expected, note):
    notes = []
    assert ketos_labels(pd.Series(labels), named, notes).tolist() == expected
    assert [note in text for text in notes] == ([True] if note else [])


def test_zero_alone_may_be_calls_or_background():
    with pytest.raises(InputError, match="--label_map=0=upcall"):
        ketos_labels(pd.Series(["0", "-1"]), [], [])


@pytest.mark.parametrize(
    "table",
    [
        "1.5\t2.5o\tupcall\n10.0\t11.0\tupcall",
        "l.5\t2.5\tupcall\n10.0\t11.0\tupcall",
        "1.5 2.5 upcall\n10.0\t11.0\tupcall",
        "1.5\t2.5\tup\tcall\n10.0\t11.0\tupcall",
        "1.5\t2.5o\tupcall",
        "1.5o\n10.0",
    ],
)
def test_a_mistyped_first_row_is_named_without_a_header(load, table):
    with pytest.raises(InputError, match=r"a\.txt, row 1: "):
        load({"a.txt": table, "b.txt": "1.0\t2.0\tupcall"})


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "outcome"), [(",", "2"), ("ab,", "columns in row 3")])
def test_a_row_of_millions_of_cells_takes_little_memory(load, cell, outcome):
    table = f"start,end\n1,2\n{cell * 8_000_000}\n3,4".encode()
    tracemalloc.start()
    try:
        found = str(len(load(table)[0]))
    except InputError as error:
        found = str(error)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome in found and peak_bytes < 7 * len(table)


def test_a_cell_may_list_thousands_of_dropouts(load):
    assert len(load(f"start,end,silent_spans_s\n1,2,{'10.5-10.6 ' * 20_000}")[0]) == 1


def test_a_coloured_cell_in_the_last_column_does_not_widen_its_row(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["start", None, "end"])
    book.active["XFD1"].fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
    book.save(content := io.BytesIO())
    (tmp_path / "calls.xlsx").write_bytes(content.getvalue())
    with sheets.open_sheets(tmp_path / "calls.xlsx") as (sheet,):
        assert list(sheet.rows()) == [(1, ["start", "", "end"])]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("folder", ["", "/data/audio/"])
def test_odd_names_come_back_from_our_own_tables(tmp_path, folder):
    stems = [
        "NA",
        "=x",
        "'=x",
        "-1",
        " lead",
        "lead",
        "Lead",
        "001",
        "1",
        "a,b",
        "a;=b",
        "a;'=b",
        'a"b',
        "a\nb",
    ]
    names = [f"{stem}.wav" for stem in [*stems, "caf\udce9"]]
    write_csv(tmp_path / "calls.csv", ["filename", "time"], [(folder + n, 1) for n in names])
    recordings = {name: tmp_path / name for name in names}
    calls = read_annotations(tmp_path / "calls.csv", recordings=recordings)
    assert calls["filename"].tolist() == names


@pytest.mark.parametrize("row", ["1, 2, a.wav", '1, 2, "a.wav"', " 1 , 2 , a.wav "])
def test_padding_is_no_part_of_a_name(load, row):
    assert load(f"start,end,filename\n{row}", ["a.wav", " a.wav"])[0][0][0] == "a.wav"
