"""Tables as other people's tools wrote them, against a plain reading of each file."""

import csv
from datetime import datetime

import pytest

from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def records(path, delimiter=","):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def assert_rows(calls, expected):
    assert list(calls.columns) == ["filename", "channel", "start", "end", "label"]
    assert calls.to_numpy().tolist() == [pytest.approx(row, abs=1e-6) for row in expected]


@pytest.mark.parametrize("name", ["tables/ketos.csv", "recordings/annotations.csv"])
def test_starts_and_ends(shared_data, name):
    path, folder = shared_data / name, shared_data / "recordings"
    rows = [
        [r["filename"], 1, float(r["start"]), float(r["end"]), r["label"]] for r in records(path)
    ]
    assert_rows(read_annotations(path), rows)
    keys = {file.name: file.relative_to(folder).as_posix() for file in folder.glob("*/*")}
    assert_rows(read_annotations(path, recordings=folder), [[keys[r[0]], *r[1:]] for r in rows])


def test_time_points(shared_data):
    path = shared_data / "tables/time_points.csv"
    rows = [[r["filename"], 1, *[float(r["call_time"])] * 2, "upcall"] for r in records(path)]
    assert_rows(read_annotations(path), rows)


def test_audacity(shared_data):
    path = shared_data / "tables/audacity_with_frequencies.txt"
    lines = [line.split("\t") for line in path.read_text().splitlines()[::2]]
    rows = [[path.stem, 1, float(start), float(end), label] for start, end, label in lines]
    assert_rows(read_annotations(path), rows)


def test_raven_in_two_views(shared_data):
    path = shared_data / "tables/raven_two_views.txt"
    rows = [
        [path.stem, 1, float(r["Begin Time (s)"]), float(r["End Time (s)"]), "upcall"]
        for r in records(path, "\t")
        if r["View"] == "Spectrogram 1"
    ]
    with pytest.warns(UserWarning, match="--label_column"):  # Some of its comments are words.
        assert_rows(read_annotations(path), rows)


def test_raven_over_many_files(shared_data):
    path = shared_data / "tables/raven_multi_file.txt"
    rows = []
    for r in records(path, "\t"):
        start_s = float(r["File Offset (s)"])
        end_s = start_s + float(r["End Time (s)"]) - float(r["Begin Time (s)"])
        rows.append([r["Begin File"], int(r["Channel"]), start_s, end_s, r["Tags"]])
    assert_rows(read_annotations(path), rows)


@pytest.mark.parametrize("timezone", ["-05:00", None])
def test_noaa_clock_times(shared_data, timezone):
    path = shared_data / "tables/noaa_clock_times.csv"
    rows = []
    for r in records(path):
        start, end = (datetime.fromisoformat(r[f"{c}_DateTime_ISO8601"]) for c in ("Start", "End"))
        began = start.replace(minute=start.minute // 15 * 15, second=0)
        name = f"NOPP6_EST_{began:%Y%m%d_%H%M%S}.wav"
        rows.append([name, 1, (start - began).seconds, (end - began).seconds, r["Species"]])
    folder = shared_data / "recordings/stellwagen"
    calls = read_annotations(path, recordings=folder, timezone=timezone)
    assert calls["start"][0] == 188
    assert_rows(calls, rows)


def test_clock_times_among_names_without_a_zone_ask_for_it(shared_data):
    with pytest.raises(InputError, match="--timezone"):
        read_annotations(
            shared_data / "tables/noaa_clock_times.csv", recordings=shared_data / "recordings"
        )
