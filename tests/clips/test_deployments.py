"""Copies, recorders and sample rates in the recordings that are trained on."""

import shutil

import numpy as np
import pytest
import soundfile

from narw_tf import InputError
from narw_tf.clips.clip_set import ClipCounts, DataRequest
from narw_tf.clips.selection import choose_clips
from narw_tf.clips.sources import find_sources, make_catalogue
from tests.clips.recorded import (
    everywhere,
    has_note,
    places,
    plan_for,
    write_database,
    write_deployment,
    write_table,
)
from tests.support import write_clip_folders

NAMES = [f"sea/{name}.wav" for name in "abcde"]
CALLS_S = (10, 30, 50)
ROWS = [(name, s, s + 0.5, "upcall") for name in NAMES for s in CALLS_S]
EVERY_CLIP = ClipCounts(positives=None, negatives=None, default_positives=99, default_negatives=99)


@pytest.fixture
def flags(tmp_path):
    return write_deployment(tmp_path, dict.fromkeys(NAMES, CALLS_S), seconds=60)


def test_the_calls_in_a_backup_do_not_become_background(flags, tmp_path):
    alone = plan_for(**flags)
    shutil.copytree(tmp_path / "sea", tmp_path / "b")
    plan = plan_for(**flags, unlisted_are_call_free=True)
    assert everywhere(plan) == everywhere(alone)
    assert has_note(plan, "5 recording(s) are copies", "b/a.wav is a copy of sea/a.wav")


def test_annotated_copies_count_once_with_the_rows_of_both(flags, tmp_path):
    shutil.copytree(tmp_path / "sea", tmp_path / "backup")
    again = [(name.replace("sea", "backup"), *rest) for name, *rest in ROWS]
    write_table(flags["annotations"], [*ROWS, *again, ("backup/a.wav", 40, 40.5, "upcall")])
    calls = [(name, s + 1.25) for name, s, _ in everywhere(plan_for(**flags), 1)]
    expected = [("sea/a.wav", 40), *(row[:2] for row in ROWS)]
    assert sorted(calls) == sorted(expected)


def test_a_recording_with_a_copy_in_the_test_data_is_only_tested_on(flags, tmp_path):
    (tmp_path / "test").mkdir()
    shutil.copy(tmp_path / "sea/a.wav", tmp_path / "test")
    write_table(flags["annotations"], [*ROWS, ("test/a.wav", 10, 10.5, "upcall")])
    clips = plan_for(**flags).clips
    assert clips.test.counts()["upcall"] == 3
    assert not [n for n, _, _ in places(clips.train) + places(clips.validation) if "a.wav" in n]


def test_a_call_at_a_files_end_reaches_into_its_own_recorders_next_file_only(tmp_path):
    first, own, other = "6716.240501100000.wav", "6716.240501100101.wav", "5420.240501100100.wav"
    calls_s = {first: [59.5], own: [30], other: [30]}
    table = write_deployment(tmp_path, calls_s, seconds=60)["annotations"]
    request = DataRequest(rate_hz=1000, data=(tmp_path,), annotations=(table,))
    rows = make_catalogue(find_sources(request, []), request, ("noise", "upcall"), 3000, []).rows
    assert f"{other}@0.000s" in set(rows["filename"])
    assert f"{own}@0.000s" not in set(rows["filename"])


@pytest.mark.parametrize("rate_hz", [250, 500])
def test_recordings_give_the_same_places_at_any_rate(flags, tmp_path, rate_hz):
    usual, clips = (
        choose_clips(
            DataRequest(rate_hz=hz, data=(tmp_path,), annotations=(flags["annotations"],)),
            EVERY_CLIP,
            0,
            [],
        ).test
        for hz in (1000, rate_hz)
    )
    assert (clips.rate_hz, clips.clip_samples) == (rate_hz, 3 * rate_hz)
    np.testing.assert_allclose(*([s for _, s, _ in places(c)] for c in (clips, usual)), atol=0.004)


def test_folders_and_databases_are_read_at_the_rate_asked_for(tmp_path):
    rows = [(name, n, n % 2) for name in "abcde" for n in range(4)]
    database = write_database(tmp_path / "db.h5", {"all": rows}, rate_hz=4000)
    folders = write_clip_folders(tmp_path / "clips", {"noise": 5, "upcall": 5})
    for data, rate_hz in ((database, 4000), (folders, 800)):
        clips = choose_clips(DataRequest(rate_hz=rate_hz, data=(data,)), EVERY_CLIP, 0, []).train
        assert (clips.rate_hz, clips.clip_samples) == (rate_hz, rate_hz // 2)
        with pytest.raises(InputError, match="8,000"):
            choose_clips(DataRequest(rate_hz=8000, data=(data,)), EVERY_CLIP, 0, [])


def test_a_recording_below_the_rate_is_an_error_only_if_it_has_annotations(flags, tmp_path):
    soundfile.write(tmp_path / "slow.wav", np.random.default_rng(0).normal(0, 0.1, 36_000), 600)
    assert has_note(plan_for(**flags, unlisted_are_call_free=True), "rate_too_low (slow.wav)")
    shutil.move(tmp_path / "slow.wav", tmp_path / NAMES[0])
    with pytest.raises(InputError, match=r"a\.wav is sampled at 600 Hz"):
        plan_for(**flags)
