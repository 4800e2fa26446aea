"""Ketos numbers the labels of interest from 0, and gives -1 to the rest."""

import pytest

from narw_tf import InputError
from narw_tf.clips.clip_set import DataRequest
from narw_tf.clips.selection import read_test_clips
from tests.clips.recorded import (
    everywhere,
    has_note,
    plan_for,
    write_database,
    write_recording,
    write_table,
)
from tests.support import write_clip_folders

NAMES = [f"{name}.wav" for name in "abcde"]
CALLS_S, OTHERS_S = (10, 30, 50), (20, 40, 55)


def deployment(root, call, other=None):
    for name in NAMES:
        write_recording(root / name, 60, CALLS_S)
    rows = [(name, s, s + 1, call) for name in NAMES for s in CALLS_S]
    rows += [(name, s, s + 1, other) for name in NAMES for s in OTHERS_S if other is not None]
    return {"data": root, "annotations": write_table(root / "calls.csv", rows)}


@pytest.mark.parametrize("other", [None, -1])
def test_calls_that_are_all_labelled_0_need_a_flag(tmp_path, other):
    flags = deployment(tmp_path / "sea", 0, other)
    clips = write_clip_folders(tmp_path / "clips", {"noise": 5, "upcall": 5})
    for data in (flags["data"], [flags["data"], clips]):
        with pytest.raises(InputError, match="--label_map=0=upcall"):
            plan_for(**flags | {"data": data})
    for remedy in ({"label_map": "0=upcall"}, {"positive_class": "0"}):
        plan = plan_for(**flags, **remedy)
        assert len(plan.class_names) == 2
        assert sorted(everywhere(plan, 1)) == [(n, s - 1, 1) for n in NAMES for s in CALLS_S]


@pytest.mark.parametrize("other", [-1, -1.0])
def test_rows_labelled_minus_1_are_neither_a_class_nor_background(tmp_path, other):
    plan = plan_for(**deployment(tmp_path, 1, other))
    assert plan.class_names == ("background", "upcall")
    assert not [s for _, s, _ in everywhere(plan) if any(-3 < s - at < 1 for at in OTHERS_S)]
    assert has_note(plan, "15 rows have the label -1")


def test_a_database_stores_minus_1_as_255(tmp_path):
    rows = [(name, n, (0, 1, 255)[n % 3]) for name in NAMES for n in range(9)]
    path = write_database(tmp_path / "db.h5", {"all": rows})
    for label_map, clips in ((None, 30), ("-1=0", 45)):
        plan = plan_for(data=path, label_map=label_map)
        assert plan.class_names == ("background", "upcall")
        assert sum(map(len, plan.clips.by_name().values())) == clips


def test_a_database_of_0s_needs_a_flag_unless_another_table_has_the_calls(tmp_path):
    zeros, ones = ([(name, 2 * n + k, k) for name in NAMES for n in range(4)] for k in (0, 1))
    clips = write_clip_folders(tmp_path / "clips", {"noise": 5, "upcall": 5})
    with pytest.raises(InputError, match="--label_map=0=upcall"):
        plan_for(data=[clips, write_database(tmp_path / "zeros.h5", {"all": zeros})])
    plan = plan_for(data=write_database(tmp_path / "both.h5", {"noise": zeros, "calls": ones}))
    assert plan.clips.test.counts() == {"background": 4, "upcall": 4}


def test_a_model_that_learnt_the_class_0_is_tested_on_it(tmp_path):
    table = deployment(tmp_path, 0)["annotations"]
    request = DataRequest(rate_hz=1000, test_data=(tmp_path,), annotations=(table,))
    assert read_test_clips(request, ("background", "0"), 3000, []).counts()["0"] == 15
    with pytest.raises(InputError, match="--label_map=0=upcall"):
        read_test_clips(request, ("background", "upcall"), 3000, [])
