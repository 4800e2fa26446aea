import numpy as np
import pytest
import soundfile

from narw_tf import RunConfig, train
from narw_tf.run.plan import make_plan
from tests.clips.recorded import has_note, places, write_table

# In units of the sound's length. Every third call is marked, and some lie on a clip's border.
CALLS = [7 + 10.25 * n for n in range(18)]
LOOK_ALIKES = [at + 5 for at in CALLS[::3]]


def write_sweeps(path, rate_hz, sound_s, rising=CALLS, falling=LOOK_ALIKES):
    rng, length = np.random.default_rng(list(path.name.encode())), round(sound_s * rate_hz)
    samples = rng.normal(0, 0.02, 201 * length)
    for middle in [*rising, *falling]:
        cycles = np.linspace(0.1, 0.2, length) * rng.uniform(0.95, 1.05)
        sweep = np.sin(2 * np.pi * np.cumsum(cycles if middle in rising else cycles[::-1]))
        samples[round((middle - 0.5) * length) :][:length] += 0.05 * np.hanning(length) * sweep
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate_hz)


def marked(root, calls, rate_hz=1000, sound_s=1.0, extra_rows=()):
    """The flags for two recordings, a to train on and b to test on, with those calls marked."""
    for name in ("train/a.wav", "test/b.wav"):
        write_sweeps(root / name, rate_hz, sound_s)
    rows = [
        (name, (at - 0.5) * sound_s, (at + 0.5) * sound_s, "sweep", 0.1 * rate_hz, 0.2 * rate_hz)
        for name in ("a.wav", "b.wav")
        for at in calls
    ]
    header = "filename,start,end,label,low_hz,high_hz"
    table = write_table(root / "calls.csv", [*rows, *extra_rows], header)
    return {"data": root, "annotations": table, "clip_seconds": 3 * sound_s}


def as_background(clips, times, sound_s=1.0, name="train/a.wav"):
    """Those of the times that lie in a clip of background."""
    starts = [start_s / sound_s for own, start_s, _ in places(clips, 0) if own == name]
    return [at for at in times if any(start <= at <= start + 3 for start in starts)]


@pytest.mark.parametrize(("rate_hz", "sound_s"), [(1000, 1.0), (8000, 0.5), (250, 4.0)])
def test_unmarked_calls_are_left_out_and_other_sounds_stay(tmp_path, rate_hz, sound_s):
    plan = make_plan(RunConfig(**marked(tmp_path, CALLS[::3], rate_hz, sound_s)))
    used = plan.clips.all_clips()
    assert not as_background(used, CALLS, sound_s)
    assert len(as_background(plan.clips.suspects, CALLS, sound_s)) == 12
    assert as_background(used, LOOK_ALIKES, sound_s) == LOOK_ALIKES
    for _, _, start_s, end_s in plan.clips.quiet_spans:
        assert not any(start_s < at * sound_s < end_s for at in CALLS)
    assert has_note(plan, "unmarked calls", plan.clips.suspects.filenames[0])


def test_the_test_keeps_its_unmarked_calls_and_the_final_model_does_not(tmp_path):
    clips = make_plan(RunConfig(**marked(tmp_path, CALLS[::3]))).clips
    assert len(as_background(clips.test, CALLS, name="test/b.wav")) == 12
    assert not as_background(clips.for_final_fit().train, CALLS, name="test/b.wav")


def test_completely_marked_data_loses_nothing(tmp_path):
    flags = marked(tmp_path, CALLS) | {"negatives": 12}
    on, off = (make_plan(RunConfig(**flags, screen_background=b)) for b in (True, False))
    assert on.clips.table.equals(off.clips.table)
    assert on.notes == off.notes


def test_other_clips_replace_those_left_out_and_the_flag_keeps_them(tmp_path):
    flags = marked(tmp_path, CALLS[::3])
    clips = make_plan(RunConfig(**flags, negatives=25)).clips
    assert sum(side.counts()["background"] for side in (clips.train, clips.validation)) == 25
    clips = make_plan(RunConfig(**flags, screen_background=False)).clips
    assert len(as_background(clips.all_clips(), CALLS)) == 12


def test_what_the_user_gave_as_background_is_not_screened(tmp_path):
    rejected = ("a.wav", CALLS[1] - 0.5, CALLS[1] + 0.5, "background", "", "")
    flags = marked(tmp_path, CALLS[::3], extra_rows=[rejected])
    write_sweeps(tmp_path / "train/free.wav", 1000, 1.0)
    used = make_plan(RunConfig(**flags, unlisted_are_call_free=True)).clips.all_clips()
    assert as_background(used, CALLS) == [CALLS[1]]
    assert as_background(used, CALLS, name="train/free.wav") == CALLS


def test_marks_that_do_not_stand_out_cost_no_background(tmp_path):
    plan = make_plan(RunConfig(**marked(tmp_path, [at + 5 for at in CALLS[1::3]])))
    assert not plan.clips.suspects
    assert has_note(plan, "cannot be told from the background")


def test_the_run_shows_and_lists_what_it_left_out(tmp_path):
    flags = marked(tmp_path, CALLS[::3])
    clips = make_plan(RunConfig(**flags)).clips
    folder = train(**flags, steps=1, batch_size=4, output_dir=tmp_path / "run").output_dir
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert f"<figcaption>{clips.suspects.filenames[0]}</figcaption>" in report
    assert (folder / "clips.csv").read_text().count("background,left_out") == len(clips.suspects)
    again = make_plan(RunConfig(data=tmp_path, annotations=folder / "clips.csv")).clips
    assert set(again.train.filenames) == set(clips.train.filenames)


def test_screening_changes_no_setting_by_which_runs_are_compared(tmp_path):
    flags = marked(tmp_path, CALLS[::3])
    on, off = (make_plan(RunConfig(**flags, screen_background=b)) for b in (True, False))
    assert len(on.clips.train) < len(off.clips.train)
    assert on.settings == off.settings
