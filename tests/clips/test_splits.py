"""Splits follow the sound, and a run's clips.csv fixes them."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import soundfile

from narw_tf import InputError
from narw_tf.clips.clip_set import ClipCounts, DataRequest
from narw_tf.clips.selection import choose_clips, read_test_clips
from narw_tf.outputs import write_csv
from tests.clips.recorded import (
    database_rows,
    plan_for,
    write_database,
    write_deployment,
    write_table,
)
from tests.support import sound, write_clip_folders

EVERY_CLIP = ClipCounts(
    positives=None, negatives=None, default_positives=999, default_negatives=999
)
FIVE_FILES = {f"{name}.wav": [10, 30, 50] for name in "abcde"}


def chosen(seed=0, **flags):
    paths = {name: (flags[name],) for name in ("data", "test_data", "annotations") if name in flags}
    return choose_clips(DataRequest(rate_hz=1000, **flags | paths), EVERY_CLIP, seed, [])


def sea(calls_s, seconds, seed, delay_s=0):
    """The same calls for the same times, in noise of the recorder's own."""
    samples = np.random.default_rng(seed).normal(0, 0.05, 1000 * (seconds + 20))
    for at_s in calls_s:
        call = sound(np.random.default_rng(round(1000 * at_s)), 1)
        samples[round(1000 * (at_s + delay_s)) :][:500] += call
    return samples, np.add(calls_s, delay_s)


def cut(root, recorder, samples, calls_s, firsts_s, seconds):
    """Write files with clock times. Returns their rows, and when each begins."""
    root.mkdir(exist_ok=True)
    rows, starts_s = [], {}
    for first_s in firsts_s:
        start = datetime(2023, 5, 1, 23, 55) + timedelta(seconds=first_s)
        name = f"{recorder}_{start:%Y%m%d_%H%M%S}.wav"
        soundfile.write(root / name, samples[1000 * first_s :][: 1000 * seconds], 1000)
        inside_s = [s - first_s for s in calls_s if 0 <= s - first_s < seconds - 0.5]
        rows += [(name, s, s + 0.5, "upcall") for s in inside_s]
        starts_s[name] = first_s
    return rows, starts_s


def used_clips(splits, starts_s):
    table = splits.table[splits.table["split"] != "left_out"]
    return table.assign(time_s=table["start"] + table["filename"].map(starts_s))


def assert_sides_apart(table, distance_s):
    pairs = table.merge(table, how="cross").query("split_x < split_y and filename_x != filename_y")
    assert table[table["label"] == "upcall"]["split"].nunique() == 3
    assert (pairs["time_s_x"] - pairs["time_s_y"]).abs().min() >= distance_s


@pytest.mark.parametrize(("every_s", "file_s"), [(41, 100), (41, 590), (7, 590)])
def test_an_arrays_call_is_on_one_side(tmp_path, every_s, file_s):
    rows, starts_s = [], {}
    for number, late_s in enumerate((0, 7, 19)):
        heard = sea(np.arange(5, 590, every_s), 600, number, delay_s=4 * number)
        some, starts = cut(tmp_path, f"unit{number}", *heard, range(late_s, 500, file_s), file_s)
        rows, starts_s = rows + some, starts_s | starts
    splits = chosen(data=tmp_path, annotations=write_table(tmp_path / "calls.csv", rows))
    table = used_clips(splits, starts_s)
    assert (table["label"] == "upcall").sum() > 0.7 * len(rows)
    is_first = table["filename"].str.startswith("unit0")
    pairs = table[is_first].merge(table[~is_first], how="cross").query("split_x != split_y")
    assert (pairs["time_s_x"] - pairs["time_s_y"]).abs().min() >= 3 + 8
    assert_sides_apart(table, 3)


def test_overlapping_files_share_no_audio_and_no_call_becomes_background(tmp_path):
    samples, calls_s = sea(np.arange(5, 290, 13), 300, 0)
    rows, starts_s = cut(tmp_path, "buoy", samples, calls_s, range(0, 280, 20), 40)
    once = [row for row in rows if row[1] < 20]  # Marked only in the later of two files.
    once += [(next(iter(starts_s)), 5, 5.5, "upcall")]
    splits = chosen(data=tmp_path, annotations=write_table(tmp_path / "calls.csv", once))
    table = used_clips(splits, starts_s)
    assert_sides_apart(table, 3)
    middles_s = table["time_s"][table["label"] == "background"].to_numpy() + 1.5
    assert np.abs(middles_s[:, None] - calls_s[calls_s < 280]).min() > 1.5


@pytest.mark.parametrize("is_array", [True, False])
def test_test_data_on_the_same_schedule_is_a_leak_only_if_it_holds_the_same_sounds(
    tmp_path, is_array
):
    calls_s = np.arange(10, 590, 20.0)
    ours, _ = cut(tmp_path / "north", "n", *sea(calls_s, 600, 0), range(0, 600, 100), 100)
    heard = sea(calls_s if is_array else calls_s + 0.3, 600, 1, delay_s=3)
    theirs, _ = cut(tmp_path / "south", "s", *heard, [0, 100], 100)
    table = write_table(tmp_path / "calls.csv", ours + theirs)
    splits = chosen(data=tmp_path / "north", test_data=tmp_path / "south", annotations=table)
    used = splits.train.counts()["upcall"] + splits.validation.counts()["upcall"]
    assert used == len(ours) - (len(theirs) + 1) * is_array


def saved(table, path):
    write_csv(path, list(table.columns), table.itertuples(index=False))
    return path


def sides(splits):
    return {
        side: sorted(zip(clips.labels, map(bytes, clips.waveforms), strict=True))
        for side, clips in splits.by_name().items()
    }


@pytest.mark.parametrize("kind", ["recordings", "folders", "database", "mixed"])
def test_clips_csv_gives_the_same_sides_with_any_seed(tmp_path, kind):
    flags = write_deployment(tmp_path / "sea", {**FIVE_FILES, "=f.wav": [9, 9.6]}, seconds=60)
    folders = write_clip_folders(tmp_path / "clips", {"noise": 12, "upcall": 12})
    database = write_database(tmp_path / "db.h5", {"all": database_rows(*"vwxyz")})
    data = {"recordings": flags["data"], "folders": folders, "database": database}
    data = list(data.values()) if kind == "mixed" else data[kind]
    own = {"annotations": flags["annotations"]} if kind in ("recordings", "mixed") else {}
    length = {"clip_seconds": 2} if kind == "recordings" else {}
    first = plan_for(data=data, negatives=9, **own, **length).clips
    assert list(first.table) == ["filename", "channel", "start", "end", "label", "split"]
    counts = first.table["split"].value_counts()
    assert [counts[side] for side in first.by_name()] == list(map(len, first.by_name().values()))

    again = plan_for(data=data, annotations=saved(first.table, tmp_path / "clips.csv"), seed=5)
    assert sides(again.clips) == sides(first)


@pytest.mark.parametrize("has_recordings", [True, False])
def test_an_edited_clips_csv_moves_relabels_and_drops_clips(tmp_path, has_recordings):
    if has_recordings:
        flags = write_deployment(tmp_path / "data", FIVE_FILES, seconds=60)
    else:
        flags = {"data": write_clip_folders(tmp_path / "data", {"background": 15, "upcall": 15})}
    table = chosen(**flags).table
    calls = table.query("split == 'train' and label == 'upcall'").index
    table.loc[calls[0], "split"], table.loc[calls[1], "split"] = "test", "left_out"
    table.loc[calls[2], "label"] = "background"
    path = saved(table.drop(calls[3]), tmp_path / "clips.csv")
    splits = chosen(data=flags["data"], annotations=path)
    assert splits.train.counts()["upcall"] == len(calls) - 4
    request = DataRequest(rate_hz=1000, test_data=(flags["data"],), annotations=(path,))
    tested = read_test_clips(request, ("background", "upcall"), splits.test.clip_samples, [])
    assert tested.counts() == splits.test.counts()
    assert tested.counts()["upcall"] == len(table.query("split == 'test' and label == 'upcall'"))


def test_a_split_column_beside_calls_alone_takes_the_background_along(tmp_path):
    flags = write_deployment(tmp_path, FIVE_FILES, seconds=60)
    given = dict(zip(FIVE_FILES, ["train", "test", "Val", "train", "test"], strict=True))
    calls = pd.read_csv(flags["annotations"])
    saved(calls.assign(Split=calls["filename"].map(given)), flags["annotations"])
    table = chosen(**flags).table
    assert len(table[["filename", "label"]].drop_duplicates()) == 10
    assert (
        table["split"].tolist() == table["filename"].map(given | {"c.wav": "validation"}).tolist()
    )


def test_a_clips_csv_of_other_data_is_refused(tmp_path):
    folders = write_clip_folders(tmp_path / "clips", {"noise": 5, "upcall": 5})
    table = chosen(data=folders).table
    path = saved(table.assign(filename="x" + table["filename"]), tmp_path / "clips.csv")
    with pytest.raises(InputError, match="name no clip of the data"):
        chosen(data=folders, annotations=path)


def test_a_final_fit_trains_on_every_side():
    splits = choose_clips(
        DataRequest(rate_hz=1000), replace(EVERY_CLIP, positives=5, negatives=5), 0, []
    )
    final = splits.for_final_fit()
    assert sorted(final.train.filenames) == splits.table["filename"].tolist()
    assert set(final.table["split"]) == {"train"}
