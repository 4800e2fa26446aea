import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from narw_tf import InputError
from narw_tf.clips import annotated
from tests.clips.recorded import (
    everywhere,
    has_note,
    places,
    plan_for,
    write_deployment,
    write_recording,
    write_table,
)
from tests.support import write_clip_folders

CALLS_S = [10, 30, 50, 70, 90]
FIVE_FILES = {f"{name}.wav": CALLS_S for name in "abcde"}


@pytest.fixture
def flags(tmp_path):
    return write_deployment(tmp_path / "sea", FIVE_FILES)


def files_of(clips):
    return {name for name, _, _ in places(clips)}


def assert_no_shared_audio(plan):
    clip_s = plan.clips.train.clip_samples / 1000
    for one, other in itertools.combinations(map(places, plan.clips.by_name().values()), 2):
        for (name, start_s, _), (other_name, other_s, _) in itertools.product(one, other):
            assert name != other_name or abs(start_s - other_s) > clip_s - 1e-6


def assert_clips_are_the_audio_they_name(plan, root):
    audio = {path: soundfile.read(path, always_2d=True)[0] for path in root.rglob("*.wav")}
    for clips in plan.clips.by_name().values():
        for (name, start_s, channel), waveform in zip(places(clips), clips.waveforms, strict=True):
            expected = audio[root / name][round(start_s * 1000) :, channel - 1]
            np.testing.assert_array_equal(waveform, expected[: clips.clip_samples])


def test_calls_are_centred_and_background_keeps_its_distance(flags):
    plan = plan_for(**flags, clip_seconds=2)
    assert sorted(everywhere(plan, 1)) == [(n, s - 0.75, 1) for n in FIVE_FILES for s in CALLS_S]
    for _, start_s, _ in everywhere(plan, 0):
        assert all(start_s + 2 <= s - 1 or start_s >= s + 1.5 for s in CALLS_S)
    assert_clips_are_the_audio_they_name(plan, flags["data"])


def test_whole_recordings_are_held_out_and_subsets_nest(flags):
    small, large = (plan_for(**flags, positives=n, negatives=5 * n).clips for n in (5, 10))
    assert [len(files_of(clips)) for clips in large.by_name().values()] == [3, 1, 1]
    assert len(set.union(*map(files_of, large.by_name().values()))) == 5
    assert large.train.counts() == {"background": 40, "upcall": 8}
    assert set(small.train.filenames) < set(large.train.filenames)
    assert set(small.validation.filenames) < set(large.validation.filenames)
    assert plan_for(**flags, seed=7).clips.test.fingerprint() == large.test.fingerprint()


def test_days_stay_together(tmp_path):
    names = [f"2024050{day}_{hour}0000.WAV" for day in range(1, 6) for hour in (10, 11, 12)]
    plan = plan_for(**write_deployment(tmp_path, dict.fromkeys(names, (5, 15)), seconds=30))
    days = [{name[:8] for name in files_of(clips)} for clips in plan.clips.by_name().values()]
    assert list(map(len, days)) == [3, 1, 1]
    assert has_note(plan, "whole days")


def test_one_recording_is_split_by_time_and_says_so(tmp_path):
    flags = write_deployment(tmp_path, {"é 1.wav": range(5, 300, 15)}, seconds=300)
    plan = plan_for(data=tmp_path / "é 1.wav", annotations=flags["annotations"])
    assert [clips.counts()["upcall"] for clips in plan.clips.by_name().values()] == [12, 4, 4]
    assert has_note(plan, "stretches of time in é 1.wav")
    assert_no_shared_audio(plan)


def test_a_recording_with_nearly_all_calls_is_neither_the_test_nor_left_untested(tmp_path):
    calls_s = {"busy.wav": range(2, 118, 2), "quiet.wav": [50], "calm.wav": [9]}
    plan = plan_for(**write_deployment(tmp_path, calls_s), clip_seconds=1)
    assert 8 <= plan.clips.test.counts()["upcall"] <= 16
    assert_no_shared_audio(plan)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    calls=st.lists(st.lists(st.integers(0, 595), max_size=12), min_size=1, max_size=4),
    seed=st.integers(0, 99),
)
def test_no_audio_is_on_two_sides_wherever_the_calls_lie(tmp_path_factory, calls, seed):
    calls_s = {f"{n}.wav": [tenths / 10 for tenths in some] for n, some in enumerate(calls)}
    calls_s["0.wav"] += [0, 30, 59.5]
    root = tmp_path_factory.mktemp("sea")
    plan = plan_for(**write_deployment(root, calls_s, seconds=60), clip_seconds=1, seed=seed)
    assert all(min(clips.counts().values()) for clips in plan.clips.by_name().values())
    assert {("0.wav", 0, 1), ("0.wav", 59, 1)} <= set(everywhere(plan, 1))
    assert_no_shared_audio(plan)
    assert_clips_are_the_audio_they_name(plan, root)


def test_unlisted_recordings_are_used_only_when_called_call_free(flags):
    write_recording(flags["data"] / "more/a2.wav", 120)
    (flags["data"] / "empty.wav").touch()
    plan = plan_for(**flags)
    assert "more/a2.wav" not in {name for name, _, _ in everywhere(plan)}
    assert has_note(plan, "Left out 2 recording(s)", "--unlisted_are_call_free")
    plan = plan_for(**flags, unlisted_are_call_free=True)
    assert "more/a2.wav" in {name for name, _, _ in everywhere(plan, 0)}
    assert has_note(plan, "unreadable (empty.wav)")


def test_with_partial_annotations_only_labelled_background_counts(tmp_path):
    rows = [(name, *span, "Noise") for name in FIVE_FILES for span in [(100, 106), (10.6, 11)]]
    plan = plan_for(**write_deployment(tmp_path, FIVE_FILES, 120, rows), partial_annotations=True)
    assert plan.class_names == ("Noise", "upcall")
    assert sorted(everywhere(plan, 0)) == [(name, s, 1) for name in FIVE_FILES for s in (100, 103)]
    assert has_note(plan, "5 annotation(s) whose clip would also hold a call")


def test_labelled_background_is_not_crowded_out(tmp_path):
    rows = [(name, 100, 101, "noise") for name in FIVE_FILES]
    plan = plan_for(**write_deployment(tmp_path, FIVE_FILES, 120, rows), negatives=10)
    assert sum(start_s == 99 for _, start_s, _ in places(plan.clips.train, 0)) == 3


def test_rare_blank_and_very_long_rows_are_neither_a_class_nor_background(tmp_path):
    rows = [("a.wav", 20, 21, "gunshot"), ("b.wav", 20, 21, ""), ("c.wav", 14, 26, "upcall")]
    rows += [(name, s, s + 1, "humpback") for name in FIVE_FILES for s in (100, 110)]
    plan = plan_for(**write_deployment(tmp_path, FIVE_FILES, 120, rows))
    assert plan.class_names == ("background", "upcall", "humpback")
    assert not [name for name, s, _ in everywhere(plan) if name < "d" and 16 < s < 22]
    for phrase in ("gunshot (1)", "blank label", "last over 10 s"):
        assert has_note(plan, "Left out", phrase)


def test_channels_follow_the_table_or_the_flag(tmp_path):
    write_recording(tmp_path / "a.wav", 120, channels=3)
    rows = [("a.wav", s, s + 1, channel) for s in CALLS_S for channel in (1, 3)]
    both = write_table(tmp_path / "both.csv", rows, "filename,start,end,channel")
    plain = write_table(tmp_path / "plain.csv", [row[:3] for row in rows], "filename,start,end")
    for table, flag, channels in [(both, None, {1, 3}), (both, 3, {3}), (plain, 2, {2})]:
        plan = plan_for(data=tmp_path, annotations=table, channel=flag)
        assert {channel for _, _, channel in everywhere(plan)} == channels
        assert has_note(plan, "only the annotated ones") == (flag is None)
        assert_no_shared_audio(plan)
        assert_clips_are_the_audio_they_name(plan, tmp_path)
    with pytest.raises(InputError, match=r"a\.wav has only 3 channel"):
        plan_for(data=tmp_path, annotations=plain, channel=4)


def test_digital_silence_is_replaced_by_other_clips(flags):
    for name in FIVE_FILES:
        samples = soundfile.read(flags["data"] / name)[0].repeat(2)
        samples[120_000:] = 0.01
        soundfile.write(flags["data"] / name, samples, 2000)
    plan = plan_for(**flags, negatives=30)
    assert plan.settings["negatives"] == 30
    assert max(start_s for _, start_s, _ in everywhere(plan)) < 60
    assert has_note(plan, "training clip(s) with the status silent")


def test_damaged_recordings_are_used_as_far_as_they_go_and_named(flags):
    root = flags["data"]
    (root / "a.wav").write_bytes((root / "a.wav").read_bytes()[:120_044])
    content = (root / "b.wav").read_bytes()
    (root / "b.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    write_recording(root / "f.wav", 1)
    plan = plan_for(**flags, unlisted_are_call_free=True)
    assert len(everywhere(plan, 1)) == 23
    for phrase in ("truncated (a.wav)", "header_repaired (b.wav)", "too_short (f.wav)"):
        assert has_note(plan, phrase)
    (root / "c.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"c\.wav is not readable"):
        plan_for(**flags)


@pytest.mark.slow
def test_of_a_month_of_audio_only_the_chosen_clips_are_read(tmp_path, monkeypatch):
    rows = [(f"{day}.wav", 100 * n, 100 * n + 1, "upcall") for day in range(30) for n in range(50)]
    for day in range(30):
        write_recording(tmp_path / f"{day}.wav", 0)
        with (tmp_path / f"{day}.wav").open("r+b") as file:
            file.truncate(44 + 86_400_000 * 2)  # Takes no room on disk.
    asked = []

    def noise(path, starts, samples, rate_hz, min_rate_hz):
        asked.extend(starts)
        return np.random.default_rng(len(asked)).normal(size=(len(starts), samples, 1))

    monkeypatch.setattr(annotated, "read_excerpts", noise)
    clips = plan_for(data=tmp_path, annotations=write_table(tmp_path / "t.csv", rows)).clips
    assert clips.test.counts() == {"background": 2000, "upcall": 300}
    surveyed = 48 + 96
    spare = 1000  # Screened with the rest, to replace those that resemble the calls.
    assert len(asked) == surveyed + 128 + 1024 + spare + 2300


def test_test_data_inside_the_data_is_not_trained_on(tmp_path):
    flags = write_deployment(tmp_path, {**FIVE_FILES, "late/f.wav": CALLS_S})
    plan = plan_for(**flags, test_data=tmp_path / "late")
    (tested,) = files_of(plan.clips.test)
    assert tested.endswith("late/f.wav")
    assert tested not in files_of(plan.clips.train) | files_of(plan.clips.validation)


def test_a_test_folder_of_recordings_is_the_test_data(tmp_path):
    calls_s = {f"{side}/{name}": CALLS_S for side in ("train", "test") for name in FIVE_FILES}
    plan = plan_for(**write_deployment(tmp_path, calls_s))
    assert files_of(plan.clips.test) == {f"test/{name}" for name in FIVE_FILES}


def test_clip_folders_and_recordings_share_classes_and_length(flags, tmp_path):
    clips = write_clip_folders(tmp_path / "clips", {"noise": 10, "NARW": 10})
    plan = plan_for(data=[clips, flags["data"]], annotations=flags["annotations"])
    assert (plan.class_names, plan.clips.train.clip_samples) == (("noise", "NARW"), 500)
    assert [side.counts()["NARW"] for side in plan.clips.by_name().values()] == [21, 7, 7]
    assert has_note(plan, "upcall in the annotations counts as NARW")

    write_recording(tmp_path / "quiet/q.wav", 60)
    plan = plan_for(data=[clips, tmp_path / "quiet"], unlisted_are_call_free=True)
    assert sum(side.counts()["noise"] for side in plan.clips.by_name().values()) == 130


def test_clips_of_calls_are_never_taken_as_call_free(flags):
    write_clip_folders(flags["data"] / "examples", {"upcall": 2}, seconds=3)
    with pytest.raises(InputError, match="upcall looks like clips of calls"):
        plan_for(**flags, unlisted_are_call_free=True)


@pytest.mark.parametrize(
    ("calls_s", "changes", "message"),
    [
        ([10, 50], {}, "upcall"),
        ([10, 10.5, 11], {}, "do not overlap"),
        (range(1, 119, 3), {}, "background has only 0"),
        (CALLS_S, {"partial_annotations": True}, "only the class upcall"),
        (CALLS_S, {"annotations": None}, "--annotations"),
        (CALLS_S, {"positive_class": "moan"}, "choose from background, upcall"),
        (CALLS_S, {"partial_annotations": True, "unlisted_are_call_free": True}, "drop one"),
        (CALLS_S, {"data": None}, "add --data"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(tmp_path, calls_s, changes, message):
    with pytest.raises(InputError, match=message):
        plan_for(**write_deployment(tmp_path, {"site/a.wav": calls_s}) | changes)


def test_the_real_recordings_give_every_call(shared_data):
    root = shared_data / "recordings"
    plan = plan_for(data=root, annotations=root / "annotations.csv")
    assert len(everywhere(plan, 1)) == 61
    assert sum(len(files_of(clips)) for clips in plan.clips.by_name().values()) == 4
