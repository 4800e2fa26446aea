"""Seeded: every format is written and read back, whole and damaged."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import openpyxl
import pytest
import soundfile

from narw_tf.annotations.reading import read_annotations
from narw_tf.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DURATION_S = 1200
BEGAN = [datetime(2024, 5, 1, 23, 30, tzinfo=UTC) + timedelta(minutes=20 * n) for n in range(3)]
NAMES = [f"Baie é_{moment:%Y%m%dT%H%M%S}Z.wav" for moment in BEGAN]
LABELS = ["upcall", "gunshot, faint", 'a "moan"', "rorqual à bosse", "NA", "=1+1", "007"]
RAVEN = ["Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name in NAMES:
        soundfile.write(folder / name, np.zeros((DURATION_S * 1000, 2), np.int16), 1000)
    return folder


def ketos(calls):
    return ["filename", "channel", "start", "end", "label"], [list(call) for call in calls]


def points(calls):
    return ["filename", "call_time", "label"], [[c[0], c[2], c[4]] for c in calls]


def audacity(calls):
    return None, [list(call[2:]) for call in calls]


def audacity_with_frequencies(calls):
    return None, [row for call in calls for row in (list(call[2:]), ["\\", 50.5, 200.5])]


def raven(calls):
    views = ("Waveform 1", "Spectrogram 1")
    rows = [[n, view, *call[1:]] for n, call in enumerate(calls, 1) for view in views]
    return [*RAVEN, "Who"], rows


def raven_many(calls):
    rows = []
    for number, (name, channel, start_s, end_s, label) in enumerate(calls, 1):
        running_s = [NAMES.index(name) * DURATION_S + time_s for time_s in (start_s, end_s)]
        rows.append([number, "Spectrogram 1", channel, *running_s, name, start_s, label])
    return [*RAVEN, "Begin File", "File Offset (s)", "Annotation"], rows


def noaa(calls):
    rows = []
    for name, channel, start_s, end_s, label in calls:
        began = BEGAN[NAMES.index(name)].astimezone(timezone(timedelta(hours=-3.5)))
        moments = [(began + timedelta(seconds=time_s)).isoformat() for time_s in (start_s, end_s)]
        rows.append([channel, *moments, label])
    return ["Channel", "Start_DateTime_ISO8601", "End_DateTime_ISO8601", "Species"], rows


FORMATS = [ketos, points, audacity, audacity_with_frequencies, raven, raven_many, noaa]


def random_calls(rng, form):
    calls = []
    for _ in range(rng.randint(1, 8)):
        start_s = rng.randrange(1, (DURATION_S - 5) * 100) / 100
        calls.append(
            [
                rng.choice(NAMES) if form in (ketos, points, raven_many, noaa) else NAMES[0],
                rng.randint(1, 2) if form in (ketos, raven, raven_many, noaa) else 1,
                start_s,
                start_s if form is points else round(start_s + rng.uniform(0, 3), 2),
                rng.choice(LABELS) if calls else "upcall",
            ]
        )
    return calls


def as_people_save_it(rng, header, rows):
    """The suffix and the bytes, with a random choice of habits."""
    separator = rng.choice(["\t", ";", ",", "xlsx"])
    mark = rng.choice(".,") if separator in "\t;" else "."
    as_minutes, folder = rng.random() < 0.3, rng.choice(["", "D:\\Field work\\audio\\"])

    def spell(cell):
        if isinstance(cell, float) and separator == "xlsx":
            return timedelta(seconds=cell) if as_minutes else cell
        if isinstance(cell, float):
            text = f"{int(cell // 60)}:{cell % 60:05.2f}" if as_minutes else f"{cell:.2f}"
            return text.replace(".", mark)
        if cell in NAMES:
            return folder + rng.choice([cell, cell.upper(), cell.removesuffix(".wav")])
        return (
            f" {cell} " if cell in LABELS and (separator == "xlsx" or rng.random() < 0.3) else cell
        )

    lines = [[spell(cell) for cell in row] for row in rows]
    lines.insert(rng.randint(0, len(lines)), rng.choice([[], ["", "", ""]]))
    if header:
        case = rng.choice([str, str.upper, str.lower, " {} ".format])
        lines.insert(0, [case(name) for name in header])
    lines[:0] = rng.choice([[], [["Calls of May"], []]])
    if separator == "xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(content := io.BytesIO())
        return ".xlsx", content.getvalue()
    ending = rng.choice(["\n", "\r\n"])
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending).writerows(lines)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return rng.choice([".csv", ".txt", ".TSV"]), text.getvalue().encode(encoding)


def damaged(rng, content):
    at, size = rng.randrange(len(content)), rng.randint(1, 12)
    junk = rng.choice([rng.randbytes(size), *(bytes([byte]) for byte in b'",;\t\n\r\0-:.9e\\')])
    return rng.choice(
        [
            content[:at],
            content[at:],
            content[:at] + content[at + size :],
            content[:at] + junk + content[at:],
            content[:at] + junk + content[at + len(junk) :],
        ]
    )


def table_path(folder, suffix):
    return folder / NAMES[0].replace(".wav", f".Table.1.selections{suffix}")


@pytest.mark.parametrize("form", FORMATS)
def test_what_is_written_is_read_back(form, recordings, tmp_path):
    for seed in range(25):
        rng = random.Random(f"{form.__name__} {seed}")
        calls = random_calls(rng, form)
        suffix, content = as_people_save_it(rng, *form(calls))
        (path := table_path(tmp_path, suffix)).write_bytes(content)
        found = read_annotations(path, recordings=recordings).to_numpy().tolist()
        assert found == [pytest.approx(call, abs=1e-6) for call in calls], seed


@pytest.mark.parametrize("form", FORMATS)
def test_a_damaged_table_gives_sound_rows_or_a_named_error(form, recordings, tmp_path):
    for seed in range(50):
        rng = random.Random(f"{form.__name__} {seed}")
        suffix, content = as_people_save_it(rng, *form(random_calls(rng, form)))
        (path := table_path(tmp_path, suffix)).write_bytes(damaged(rng, content))
        try:
            calls = read_annotations(path, recordings=recordings)
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error), seed
        else:
            assert calls["filename"].isin(NAMES).all() and calls["channel"].isin([1, 2]).all(), seed
            assert calls["start"].between(0, calls["end"]).all(), seed
            assert (calls["end"] <= DURATION_S).all() and calls["label"].notna().all(), seed
