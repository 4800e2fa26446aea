import json
import os
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from narw_tf.models import windows
from narw_tf.models.windows import Grid
from narw_tf.scan import scorer
from tests.detect.tones import GRID, audio, centres, rows, tone_scorer, write

FIRST, SECOND = "a_20240501_235940.wav", "a_20240502_000000.wav"


def write_halves(data, call_s, names=(FIRST, SECOND)):
    halves = np.split(audio(40, [call_s]), 2)
    return [write(data / name, half) for name, half in zip(names, halves, strict=True)]


def joins(folder):
    return json.loads((folder / "metrics.json").read_text())["joins"]


@pytest.mark.parametrize("grid", [GRID, replace(GRID, window_samples=3000, step_samples=500)])
@pytest.mark.parametrize("call_s", [17, 18.6, 19.3, 19.7, 20, 20.3, 20.8, 21.5, 23])
def test_a_call_near_a_join_is_one_detection_in_the_file_of_its_centre(
    detect, data, monkeypatch, grid, call_s
):
    monkeypatch.setattr(scorer, "make_scorer", lambda model: tone_scorer(grid))
    monkeypatch.setattr(Grid, "of", lambda model: grid)
    write_halves(data, call_s)
    (row,) = rows(detect(threshold=0) / "detections.csv")
    assert call_s == 20 or row["filename"] == (FIRST if call_s < 20 else SECOND)
    offset_s = 20 * (row["filename"] == SECOND)
    assert 0 <= float(row["start"]) <= call_s - offset_s <= float(row["end"]) <= 20
    assert row["score"] == "1.000000"


def test_files_of_a_few_seconds_give_the_calls_of_the_uncut_audio(detect, data):
    calls_s = np.arange(2.3, 58, 3.7)
    cuts_s = np.cumsum([0, *[2, 3, 2, 5] * 5])
    whole = audio(60, calls_s)
    for start_s, part in zip(cuts_s, np.split(whole, cuts_s[1:-1] * 2000), strict=False):
        write(data / f"20240501_0000{start_s:02d}.wav", part)
    found_s = [int(name[-6:-4]) + centre_s for name, centre_s in centres(detect(threshold=0))]
    assert found_s == pytest.approx(calls_s, abs=0.65)


@pytest.mark.parametrize("late", [0, 1])
def test_a_neighbour_that_arrives_later_gives_the_result_of_a_plain_run(detect, data, saved, late):
    paths = write_halves(data, 20.1)
    hidden = paths[late].rename(data.parent / "away.wav")
    assert joins(detect()) == 0
    hidden.rename(paths[late])
    saved.clear()
    repeated = detect()
    # The grid of windows begins with the first file, so one that comes before moves it.
    assert saved == [path.name for path in paths[late:]] and len(centres(repeated)) == 1
    for name in ("detections.csv", "effort.csv", "detections.selections.txt", "report.html"):
        assert (repeated / name).read_bytes() == (detect("plain") / name).read_bytes()


def test_a_join_is_scored_again_when_either_file_changes(detect, data):
    paths = write_halves(data, 20)
    assert len(centres(detect())) == 1
    for seed, path in enumerate(paths):
        write(path, audio(20, seed=seed))
        os.utime(path, (1e9, 1e9))
    assert centres(detect()) == []


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        ((FIRST, SECOND), {}, 1),
        ((FIRST, "a_20240502_000001.wav"), {}, 1),
        ((FIRST, "a_20240501_235959.flac"), {}, 1),
        ((FIRST, "a_20240502_000003.wav"), {}, 0),
        ((FIRST, "b_20240502_000000.wav"), {}, 0),
        (("x/" + FIRST, "y/" + SECOND), {}, 0),
        (("2024-05-01/" + FIRST, "2024-05-02/" + SECOND), {}, 1),
        (("2024/05/01/" + FIRST, "2024/05/02/" + SECOND), {}, 1),
        (("6716.240501235940.wav", "6716.240502000000.wav"), {}, 1),
        (("6716.240501235940.wav", "6717.240502000000.wav"), {}, 0),
        (("one.wav", "two.wav"), {}, 0),
        (("310524-235940.wav", "010624-000000.wav"), {"time_pattern": "%d%m%y-%H%M%S"}, 1),
        (("20240310_015940.wav", "20240310_030000.wav"), {}, 0),
        (("20240310_015940.wav", "20240310_030000.wav"), {"timezone": "America/Halifax"}, 1),
    ],
)
def test_only_one_recorders_contiguous_files_are_joined(detect, data, names, settings, expected):
    write_halves(data, 20, names)
    folder = detect(threshold=0, **settings)
    assert joins(folder) == expected
    assert len(centres(folder)) == 2 - expected  # Unjoined, each half of the call is a weak peak.


def test_two_recorders_in_one_folder_each_keep_their_own_chain(detect, data):
    write_halves(data, 19.8)
    write_halves(data, 20.3, [name.replace("a_", "b_") for name in (FIRST, SECOND)])
    assert [name for name, _ in centres(detect())] == [FIRST, "b_20240502_000000.wav"]


def test_clock_times_follow_the_zone_across_a_change_of_the_clocks(detect, data):
    write(data / "20240310_015950.wav", audio(20, [15]))
    write(data / "x_20240310T120000Z.wav", audio(20, [15]))
    local, stated = rows(detect(timezone="America/Halifax") / "detections.csv")
    for row, start in (local, "2024-03-10T01:59:50-04:00"), (stated, "2024-03-10T12:00Z"):
        elapsed = datetime.fromisoformat(row["start_time"]) - datetime.fromisoformat(start)
        assert elapsed == timedelta(seconds=float(row["start"]))
    assert local["start_time"].endswith("-03:00") and stated["end_time"].endswith("+00:00")


@pytest.mark.parametrize("contexts", [1, 7])
def test_the_size_of_blocks_changes_nothing(detect, data, monkeypatch, contexts):
    calls_s = np.arange(2.2, 148, 3.1)
    write(data / "a.wav", audio(150, calls_s))
    plain = detect("plain", threshold=0)
    monkeypatch.setattr(windows, "BLOCK_CONTEXTS", contexts)
    assert rows(detect(threshold=0) / "detections.csv") == rows(plain / "detections.csv")
    assert [centre_s for _, centre_s in centres(plain)] == pytest.approx(calls_s, abs=0.3)
