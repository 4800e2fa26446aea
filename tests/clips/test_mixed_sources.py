"""Sources that spell the same recording, clip or class in different ways."""

from dataclasses import replace

import pytest
import soundfile

from narw_tf import EvaluateConfig, InputError, RunConfig
from narw_tf.clips.sources import find_sources, make_catalogue, relabelled
from tests.clips.recorded import (
    database_rows,
    everywhere,
    has_note,
    places,
    plan_for,
    write_database,
    write_deployment,
    write_recording,
)
from tests.support import write_clip_folders

CALLS_S = [10, 30, 50, 70, 90]
FIVE_FILES = {f"{name}.wav": CALLS_S for name in "abcde"}


def trained_on(plan):
    return places(plan.clips.train) + places(plan.clips.validation)


@pytest.mark.parametrize("name", ["a.WAV", "A.flac", "site/a.wav", "D:\\site\\a"])
def test_a_database_names_a_recording_in_any_spelling(tmp_path, name):
    test = {"test": [(name, 10.1, 1), (name, 30.1, 0)]}
    flags = write_deployment(tmp_path / "sea", FIVE_FILES)
    plan = plan_for(**flags, test_data=write_database(tmp_path / "test.h5", test))
    assert has_note(plan, "Left out 2 training clip(s) that overlap")
    assert not {("a.wav", 10, 1), ("a.wav", 30, 1)} & set(trained_on(plan))

    groups = {"train": database_rows(*FIVE_FILES), "test": [(name, 0.2, 0), (name, 2.2, 1)]}
    plan = plan_for(data=write_database(tmp_path / "db.h5", groups))
    assert len(plan.clips.train) + len(plan.clips.validation) == 48


def test_one_namesake_does_not_excuse_other_overlaps(tmp_path):
    groups = {"train": database_rows(*"abcde"), "test": [("a", 0, 0), ("b", 2.2, 1)]}
    plan = plan_for(data=write_database(tmp_path / "db.h5", groups))
    assert has_note(plan, "Left out 1 training clip(s) that overlap", "b@2.000s")


@pytest.mark.parametrize("copy", ["x_20200101_000000.flac", "20200101T000000Z.wav"])
def test_a_copy_of_a_test_recording_is_not_trained_on(tmp_path, copy):
    names = [f"sea/x_2020010{day}_000000.wav" for day in range(1, 6)]
    table = write_deployment(tmp_path, dict.fromkeys([*names, f"held/{copy}"], CALLS_S))
    soundfile.write(
        tmp_path / "held" / copy, soundfile.read(tmp_path / names[0])[0].repeat(2), 2000
    )
    plan = plan_for(**table | {"data": tmp_path / "sea"}, test_data=tmp_path / "held")
    assert {name for name, _, _ in trained_on(plan)} == set(names[1:])


@pytest.mark.parametrize(
    ("folders", "label_map"), [(("noise", "NARW"), None), (("sea", "up"), "sea=noise,UP=upcall")]
)
def test_test_folders_take_the_names_of_the_classes(tmp_path, folders, label_map):
    clips = write_clip_folders(tmp_path / "clips", dict(zip(folders, (3, 2), strict=True)))
    flags = write_deployment(tmp_path / "sea", FIVE_FILES)
    plan = plan_for(**flags, test_data=clips, label_map=label_map)
    assert plan.clips.test.counts() == {"background": 3, "upcall": 2}


def test_the_label_map_merges_folders(tmp_path):
    clips = write_clip_folders(tmp_path, {"noise": 10, "upcall": 10, "ship": 5})
    plan = plan_for(data=clips, label_map="ship=noise")
    assert plan.clips.test.counts() == {"noise": 3, "upcall": 2}


def labels_for_a_model(data, **flags):
    config = EvaluateConfig(model="model.keras", data=data, **flags)
    request = replace(config.data_request(1000), data=(), test_data=config.data)
    names = ("background", "upcall")
    sources = relabelled(find_sources(request, []), request, names, [])
    return make_catalogue(sources, request, names, 500, []).rows["label"].tolist()


def test_flags_point_out_the_models_classes(tmp_path):
    clips = write_clip_folders(tmp_path / "clips", {"a": 1, "b": 2})
    assert labels_for_a_model(clips, positive_class="A", background_class="b") == [1, 0, 0]
    with pytest.raises(InputError, match="choose from a, b"):
        labels_for_a_model(clips, positive_class="c")
    database = write_database(tmp_path / "db.h5", {"all": [("a", n, n) for n in range(3)]})
    assert labels_for_a_model(database, positive_class="2") == [0, 1]
    write_clip_folders(clips, {"upcall": 1})
    with pytest.raises(InputError, match="also has the model's own upcall"):
        labels_for_a_model(clips, positive_class="a", background_class="b")


@pytest.mark.parametrize("short", [0, 3])
def test_a_class_whose_rows_give_too_few_clips_is_left_out(tmp_path, short):
    rows = [(name, s, s + 12, "ship") for name in FIVE_FILES for s in (14, 34, 54)]
    rows += [(name, 100, 101, "ship") for name in list(FIVE_FILES)[:short]]
    plan = plan_for(**write_deployment(tmp_path, FIVE_FILES, 120, rows))
    assert plan.class_names == ("background", "upcall")
    assert has_note(plan, "Left out the class ship")
    assert not [s for _, s, _ in everywhere(plan, 0) if 11 < s < 27]


@pytest.mark.parametrize("again", ["train", "test"])
def test_a_clip_that_is_given_twice_counts_once(tmp_path, again):
    for seed, side in enumerate(["train", "test"]):
        write_clip_folders(tmp_path / side, {"noise": 10, "upcall": 10}, seed=seed)
    once, twice = (plan_for(data=d).clips for d in (tmp_path, [tmp_path, tmp_path / again]))
    for side, clips in once.by_name().items():
        assert twice.by_name()[side].fingerprint() == clips.fingerprint()


def test_linked_clips_are_the_clips(tmp_path):
    clips = write_clip_folders(tmp_path / "clips", {"noise": 10, "upcall": 10})
    for path in clips.rglob("*.wav"):
        (link := tmp_path / "links" / path.relative_to(clips)).parent.mkdir(
            parents=True, exist_ok=True
        )
        link.symlink_to(path)
    linked, plain = (plan_for(data=root).clips.train for root in (tmp_path / "links", clips))
    assert linked.fingerprint() == plain.fingerprint()
    (tmp_path / "links/noise/call.wav").symlink_to(clips / "upcall/00.wav")
    with pytest.raises(InputError, match="one file, of both the classes"):
        plan_for(data=tmp_path / "links")


@pytest.mark.parametrize("path", ["~no_such_user/x", "x" * 300, "a\0b"])
@pytest.mark.parametrize(
    "flag", ["data", "test_data", "annotations", "output_dir", "imagenet_weights", "model"]
)
def test_impossible_paths_are_refused(flag, path):
    with pytest.raises(InputError, match=f"--{flag}"):
        (EvaluateConfig if flag == "model" else RunConfig)(**{"data": "clips", flag: path})


def test_background_keeps_its_distance_from_calls_in_contiguous_files(tmp_path):
    names = [f"x_20200101_00{minute:02d}00.wav" for minute in (0, 2, 4, 6, 9)]
    spans_s = [(0, 119, 124), (3, 0.2, 1), (3, 119, 119.8)]
    rows = [(names[number], *span_s, "upcall") for number, *span_s in spans_s]
    flags = write_deployment(tmp_path, dict.fromkeys(names, CALLS_S[1:]), 120, rows)
    config = RunConfig(**flags)
    request = config.data_request(1000)
    sources = find_sources(request, [])
    clips = make_catalogue(sources, request, ("background", "upcall"), 3000, []).rows
    background = set(clips["filename"][clips["label"] == 0])
    assert not {f"{names[1]}@0.000s", f"{names[1]}@3.000s", f"{names[2]}@117.000s"} & background
    assert {f"{names[1]}@12.000s", f"{names[2]}@0.000s", f"{names[4]}@0.000s"} <= background


def test_an_annotated_recording_in_another_format_is_not_call_free(tmp_path):
    flags = write_deployment(tmp_path, FIVE_FILES)
    write_recording(tmp_path / "a.flac", 120, CALLS_S)
    plan = plan_for(**flags, unlisted_are_call_free=True)
    assert {name for name, _, _ in everywhere(plan)} == set(FIVE_FILES)
    assert has_note(plan, "another format", "a.flac")
