import os
import pickle

import h5py
import numpy as np
import pytest
import soxr

from narw_tf import InputError
from narw_tf.clips.databases import stated_rate_hz
from tests.clips.recorded import database_rows, has_note, plan_for, write_database
from tests.support import write_clip_folders

GROUPS = {"train": database_rows(*"abcde"), "test": database_rows("f")}


def sources_of(clips):
    return {name.split()[1].split("@")[0] for name in clips.filenames}


def test_waveforms_are_resampled_and_the_databases_split_is_kept(tmp_path):
    path = write_database(tmp_path / "db.h5", GROUPS, rate_hz=4000)
    clips = plan_for(data=path, label_map="0=noise,1=upcall").clips
    assert clips.test.counts() == {"noise": 5, "upcall": 5}
    assert [len(sources_of(side)) for side in clips.by_name().values()] == [4, 1, 1]
    with h5py.File(path) as file:
        rows = file["test/data"][:]
    expected = [soxr.resample(waveform, 4000, 1000) for waveform in rows["data"]]
    np.testing.assert_allclose(clips.test.waveforms, expected, atol=1e-6)
    np.testing.assert_array_equal(clips.test.labels, rows["label"])


@pytest.mark.parametrize(
    ("flags", "class_names"),
    [
        ({}, ("background", "upcall", "2")),
        ({"positive_class": "upcall"}, ("background", "upcall", "2")),
        ({"positive_class": "1", "background_class": "0"}, ("0", "1", "2")),
        ({"positive_class": "2"}, ("background", "2", "1")),
        ({"label_map": "2=0"}, ("background", "upcall")),
    ],
)
def test_numbered_labels_get_names(tmp_path, flags, class_names):
    rows = [(name, index, index % 3) for name in "abcde" for index in range(9)]
    plan = plan_for(data=write_database(tmp_path / "db.h5", {"all": rows}), **flags)
    assert plan.class_names == class_names
    assert sum(map(len, plan.clips.by_name().values())) == 45


def test_numbered_labels_join_the_classes_of_clip_folders(tmp_path):
    clips = write_clip_folders(tmp_path / "clips", {"noise": 5, "upcall": 5})
    plan = plan_for(data=[write_database(tmp_path / "db.h5", GROUPS), clips])
    assert plan.class_names == ("noise", "upcall")
    assert (plan.settings["negatives"], plan.settings["positives"]) == (30, 30)
    longer = write_database(tmp_path / "longer.h5", GROUPS, seconds=1)
    with pytest.raises(InputError, match=r"longer\.h5.*--clip_seconds=0\.5"):
        plan_for(data=[longer, clips])
    assert plan_for(data=[longer, clips], clip_seconds=0.5).clips.test.clip_samples == 500


def test_training_rows_that_overlap_test_rows_are_left_out(tmp_path):
    groups = {**GROUPS, "test": [("a", 0.2, 0), ("a", 2.2, 1)]}
    plan = plan_for(data=write_database(tmp_path / "db.h5", groups))
    assert has_note(plan, "Left out 2 training clip(s) that overlap")
    assert len(plan.clips.train) + len(plan.clips.validation) == 48


@pytest.mark.parametrize("rows", [database_rows("a"), [("", 0, n % 2) for n in range(10)]])
def test_names_that_identify_nothing_cost_no_clips(tmp_path, rows):
    clips = plan_for(data=write_database(tmp_path / "db.h5", {"train": rows, "test": rows})).clips
    assert list(map(len, clips.by_name().values())) == [8, 2, 10]


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize("rate_hz", [2000, 2000.0, np.float64(2000), np.int64(2000)])
def test_the_rate_is_found_however_it_was_pickled(protocol, rate_hz):
    attributes = {"log": [{"new_rate": 5, "mean": np.float64(7)}], "rate": rate_hz, "type": "W"}
    assert stated_rate_hz({"audio_repres": pickle.dumps(attributes, protocol)}) == 2000


def test_nothing_is_unpickled(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = write_database(tmp_path / "db.h5", GROUPS)
    with h5py.File(path, "r+") as file:
        pickled = pickle.dumps({"extra": MakesAFolder(), "rate": 1000}, 0)
        file["train/data"].attrs["audio_repres"] = np.bytes_(pickled)
    plan_for(data=path)
    assert not (tmp_path / "made").exists()


def without_rate(file):
    file["train/data"].attrs["audio_repres"] = np.bytes_(b"junk")


def with_nan(file):
    file["test/data"][3, "data"] = np.full(500, np.nan)


def with_spectrograms(file):
    file["val/data"] = np.zeros(2, [("data", "f4", (94, 129)), ("label", "u1")])


def without_labels(file):
    file["val/data"] = np.zeros(2, [("data", "f4", (500,))])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_rate, "states no sample rate"),
        (with_nan, "row 3 of .* NaN"),
        (with_spectrograms, "holds spectrograms.*--annotations"),
        (without_labels, "one label"),
        (h5py.File.clear, "no Ketos table"),
    ],
)
def test_an_unusable_database_is_refused(tmp_path, spoil, message):
    path = write_database(tmp_path / "db.h5", GROUPS)
    with h5py.File(path, "r+") as file:
        spoil(file)
    with pytest.raises(InputError, match=message):
        plan_for(data=path)


def test_a_cut_off_database_is_refused(tmp_path):
    path = write_database(tmp_path / "db.h5", GROUPS)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"db\.h5 is not a readable HDF5"):
        plan_for(data=path)
