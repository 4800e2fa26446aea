import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from narw_tf import InputError, RunConfig
from narw_tf.run.plan import make_plan
from tests.support import write_clip_folders


def names(clips):
    return set(clips.filenames)


def test_validation_comes_out_of_the_requested_counts_and_subsets_nest(clips_folder):
    small, large = (
        make_plan(RunConfig(data=clips_folder, positives=count, negatives=30)).clips
        for count in (8, 16)
    )
    assert large.train.counts() == {"noise": 24, "upcall": 13}
    assert large.validation.counts() == {"noise": 6, "upcall": 3}
    assert names(small.train) < names(large.train)
    assert names(small.validation) < names(large.validation)
    assert not names(large.train) & names(large.validation)
    assert {name.split("/")[0] for name in names(large.train) | names(large.validation)} == {
        "train"
    }
    assert {name.split("/")[0] for name in names(large.test)} == {"test"}


def test_without_test_data_every_seed_holds_out_the_same_fifth(clips_folder):
    one, two = (make_plan(RunConfig(data=clips_folder / "train", seed=s)).clips for s in (1, 2))
    assert one.test.counts() == {"noise": 8, "upcall": 4}
    assert names(one.test) == names(two.test)
    assert names(one.validation) != names(two.validation)
    assert not names(one.test) & (names(one.train) | names(one.validation))


def test_testing_on_the_training_clips_is_pointed_out(clips_folder):
    plan = make_plan(RunConfig(data=clips_folder / "train", test_data=clips_folder / "train"))
    assert any("60 test clip(s) are copies" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (128, 1024, "scratch")),
        ({"scenario": "imbalanced_pretrained"}, (128, 1024, "imagenet")),
        ({"scenario": "imbalanced_scratch", "positives": 16}, (16, 1024, "scratch")),
        ({"scenario": "balanced_scratch"}, (128, 128, "scratch")),
        ({"scenario": "balanced_pretrained", "positives": 16}, (16, 16, "imagenet")),
    ],
)
def test_scenarios(settings, expected):
    resolved = make_plan(RunConfig(**settings)).settings
    assert (resolved["positives"], resolved["negatives"], resolved["init"]) == expected


def test_simulated_clips_are_seeded_and_loudness_gives_nothing_away():
    one, same, other = (
        make_plan(RunConfig(scenario="balanced_scratch", seed=seed)).clips for seed in (1, 1, 2)
    )
    assert one.train.fingerprint() == same.train.fingerprint() != other.train.fingerprint()
    assert one.test.waveforms.shape == (512, 3000)
    assert abs(roc_auc_score(one.test.labels, np.std(one.test.waveforms, axis=1)) - 0.5) < 0.08


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, {0: 16, 1: 16}),
        ({"sampling": "oversample"}, {0: 3, 1: 27}),
        ({"sampling": "oversample", "oversample_ratio": 3}, {0: 8, 1: 24}),
        ({"loss": "pp_pa"}, {1: 32}),
        ({"sampling": "random"}, None),
    ],
)
def test_batch_counts(clips_folder, settings, counts):
    assert make_plan(RunConfig(data=clips_folder, batch_size=32, **settings)).batch_counts == counts


def test_test_clips_need_both_classes(clips_folder, tmp_path):
    write_clip_folders(tmp_path, {"noise": 3})
    with pytest.raises(InputError, match="no upcall"):
        make_plan(RunConfig(data=clips_folder, test_data=tmp_path))
