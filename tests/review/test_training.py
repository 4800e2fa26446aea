"""reviewed.csv as --annotations."""

import shutil

import pandas as pd
import pytest

from narw_tf import InputError, read_annotations
from narw_tf.scan.folder import write_tables
from tests.clips.recorded import everywhere, has_note, plan_for, write_recording, write_table
from tests.review.folders import Tab, detection, write_folder
from tests.support import write_clip_folders

NAMES = [f"buoy/2024050{day}T060000Z.wav" for day in range(1, 6)]
VERDICTS = {10: "confirmed", 20: "rejected", 30: "unsure", 40: None, 50: "confirmed"}
HEADER = "filename,channel,start,end,label,verdict"


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    root = tmp_path_factory.mktemp("reviewed")
    for name in NAMES:
        write_recording(root / "audio" / name, 60, [11, 41, 51])
    folder = write_folder(root, [detection(name, s) for name in NAMES for s in VERDICTS])
    Tab(folder).judge(*list(VERDICTS.values()) * len(NAMES))
    return {"data": root / "audio", "annotations": folder / "reviewed.csv", "clip_seconds": 2}


def at(*starts_s):
    return {(name, start_s, 1) for name in NAMES for start_s in starts_s}


def test_confirmed_rows_are_the_calls_and_rejected_ones_the_only_background(reviewed):
    plan = plan_for(**reviewed)
    assert set(everywhere(plan, 1)) == at(10, 50)
    assert set(everywhere(plan, 0)) == at(20)
    assert has_note(plan, "Left out 5", "unsure")


@pytest.mark.parametrize(
    "save",
    [
        lambda t, p: t.to_csv(p, sep=";", decimal=",", encoding="utf-8-sig", index=False),
        lambda t, p: t.to_csv(p, sep="\t", encoding="utf-16", index=False),
        lambda t, p: t.rename(columns=str.title).iloc[::-1, ::-1].to_csv(p, index=False),
        lambda t, p: t.assign(verdict=t.verdict.str.upper(), note="?").to_csv(p, index=False),
        lambda t, p: t.replace("unsure", "").drop(columns="label").to_csv(p, index=False),
        lambda t, p: t.to_excel(p.with_suffix(".xlsx"), index=False),
    ],
)
def test_it_trains_the_same_when_saved_from_a_spreadsheet(reviewed, tmp_path, save):
    save(pd.read_csv(reviewed["annotations"]), tmp_path / "copy.csv")
    plan = plan_for(**reviewed | {"annotations": next(tmp_path.iterdir())})
    assert (set(everywhere(plan, 1)), set(everywhere(plan, 0))) == (at(10, 50), at(20))


def test_beside_a_full_table_only_its_recordings_give_other_background(reviewed, tmp_path):
    rows = [(NAMES[0], s, s + 1, "NARW") for s in (20.5, 41)]
    table = write_table(tmp_path / "full.csv", rows, "filename,start,end,Who")
    plan = plan_for(
        **reviewed | {"annotations": [reviewed["annotations"], table]},
        label_column="Who",
        label_map="NARW=upcall",
    )
    assert set(everywhere(plan, 1)) == at(10, 50) | {(NAMES[0], 20, 1), (NAMES[0], 40.5, 1)}
    background = set(everywhere(plan, 0))
    assert {place for place in background if place[0] != NAMES[0]} == at(20) - {(NAMES[0], 20, 1)}
    starts_s = {start_s for name, start_s, _ in background if name == NAMES[0]}
    assert len(starts_s) > 5
    assert not starts_s & {10, 20, 30, 40, 50}


def test_beside_clip_folders_it_takes_their_classes(reviewed, tmp_path):
    clips = write_clip_folders(tmp_path, {"noise": 12, "call": 12}, seconds=2)
    sides = plan_for(**reviewed | {"data": [reviewed["data"], clips]}).clips.by_name().values()
    assert {side.class_names for side in sides} == {("noise", "call")}
    assert [sum((side.labels == n).sum() for side in sides) for n in (0, 1)] == [17, 22]


@pytest.mark.parametrize(
    ("verdict", "message"),
    [
        ("confirmed", "only the class upcall.*reject others"),
        ("rejected", "only the class background.*confirm some"),
        ("unsure", "only blanks"),
        (None, "has no rows"),
    ],
)
def test_a_review_that_is_too_early_to_train_on_says_what_it_lacks(
    reviewed, tmp_path, verdict, message
):
    rows = [(name, 1, 10, 12, "upcall", verdict) for name in NAMES if verdict]
    with pytest.raises(InputError, match=message):
        plan_for(**reviewed | {"annotations": write_table(tmp_path / "t.csv", rows, HEADER)})


def test_the_reviewed_folder_does_not_pass_for_its_verdicts(reviewed):
    write_tables(reviewed["annotations"].parent)
    with pytest.raises(InputError, match=r"give --annotations=.*reviewed\.csv"):
        plan_for(**reviewed | {"annotations": reviewed["annotations"].parent})


@pytest.mark.parametrize("label_map", [None, "=upcall", "upcall=narw"])
@pytest.mark.filterwarnings("ignore:No row has")
def test_unsure_rows_never_become_calls(tmp_path, label_map):
    rows = [("a.wav", 1, 0, 2, "upcall", "unsure"), ("a.wav", 1, 5, 7, "upcall", "")]
    table = write_table(tmp_path / "t.csv", rows, HEADER)
    assert read_annotations(table, label_map=label_map)["label"].tolist() == ["", ""]


@pytest.mark.parametrize("verdicts", [("confirmed", "rejcted"), ("", "no")])
def test_an_unknown_verdict_is_refused(tmp_path, verdicts):
    rows = [("a.wav", 1, 0, 2, "upcall", verdict) for verdict in verdicts]
    with pytest.raises(InputError, match=r"row 3.*is no verdict"):
        read_annotations(write_table(tmp_path / "t.csv", rows, HEADER))


def test_a_users_own_column_of_that_name_can_be_the_labels(tmp_path):
    table = write_table(tmp_path / "t.csv", [("a.wav", 1, 0, 2, "x", "gunshot")], HEADER)
    assert read_annotations(table, label_column="verdict")["label"].tolist() == ["gunshot"]


def test_added_and_relabelled_calls_are_trained_on(reviewed, tmp_path):
    tab = Tab(folder := shutil.copytree(reviewed["annotations"].parent, tmp_path / "out"))
    ids = [item["id"] for item in tab.items() if item["start"] in (30, 40)]
    tab.send(*({"id": each, "verdict": "rejected", "other_label": "ship"} for each in ids))
    for name in NAMES:
        tab.add(3.5, file=name)
    plan = plan_for(**reviewed | {"annotations": folder / "reviewed.csv"})
    assert plan.clips.train.class_names == ("background", "upcall", "ship")
    assert [set(everywhere(plan, n)) for n in range(3)] == [at(20), at(3, 10, 50), at(30, 40)]


def test_a_rejection_as_some_whale_is_no_upcall(tmp_path):
    others = ["whale", "Call", "humpback", "upcall"]
    rows = [("a.wav", 1, 5 * n, 5 * n + 2, "gunshot", "rejected", o) for n, o in enumerate(others)]
    table = write_table(tmp_path / "t.csv", rows, f"{HEADER},other_label")
    labels = read_annotations(table)["label"].tolist()
    assert labels == ["background", "background", "humpback", "upcall"]
