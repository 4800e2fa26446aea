"""The band and clip length that a run chooses, and the species that it names."""

import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf import InputError, RunConfig
from narw_tf.run.plan import make_plan
from tests.clips.recorded import has_note, write_table

STARTS_S = range(4, 120, 6)


def with_tones(rate_hz, seconds, hertz, starts_s, length_s, seed=0):
    rng = np.random.default_rng(seed)
    audio = rng.normal(0, 0.02, round(rate_hz * seconds))
    time_s = np.arange(round(length_s * rate_hz)) / rate_hz
    for start_s in starts_s:
        tone = np.sin(2 * np.pi * hertz * rng.uniform(0.95, 1.05) * time_s)
        audio[round(start_s * rate_hz) :][: len(tone)] += 0.1 * tone * np.hanning(len(tone))
    return audio


def write_clips(root, rate_hz, hertz, seconds=1.0, name="sound", growth=0):
    for folder, starts_s in ((name, [seconds / 4]), ("noise", [])):
        (root / folder).mkdir(parents=True)
        for n in range(16):
            length_s, seed = seconds + n * growth, [n, len(starts_s)]
            audio = with_tones(rate_hz, length_s, hertz, starts_s, seconds / 2, seed)
            soundfile.write(root / folder / f"{n}.wav", audio, rate_hz)
    return root


def recording(root, header, cells, rate_hz=2000, hertz=700, length_s=1):
    soundfile.write(root / "a.wav", with_tones(rate_hz, 125, hertz, STARTS_S, length_s), rate_hz)
    rows = [("a.wav", s, s + length_s, *cells) for s in STARTS_S]
    table = write_table(root / "t.csv", rows, f"filename,start,end{header}")
    return {"data": root, "annotations": table}


def heard_hz(plan):
    return plan.transform.band_hz(plan.clips.train.rate_hz)


@pytest.mark.parametrize(
    ("hertz", "rate_hz", "seconds"),
    [(10, 200, 6), (20, 600, 3), (80, 500, 30), (1500, 8000, 1), (20_000, 48_000, 0.5)],
)
def test_the_band_is_found_from_the_examples(tmp_path, hertz, rate_hz, seconds):
    plan = make_plan(RunConfig(data=write_clips(tmp_path, rate_hz, hertz, seconds)))
    low_hz, high_hz = heard_hz(plan)
    assert hertz / 4 < low_hz < 0.95 * hertz < 1.05 * hertz < high_hz < min(4 * hertz, rate_hz / 2)
    assert has_note(plan, "differ from the background", f"hears {low_hz:.0f} to {high_hz:.0f} Hz")
    assert (plan.augmenter.simulated_share, plan.augmenter.upcalls) == (0, False)
    assert 0.6 * seconds < plan.metadata["gap_s"] <= seconds
    assert plan.metadata["notch"] == (hertz > 1000)


@pytest.mark.parametrize(
    ("header", "cells"),
    [("Low Freq (Hz),High Freq (Hz)", (500, 600)), ("freq_min_khz,freq_max_khz", (0.5, 0.6))],
)
def test_boxes_give_the_band_and_the_length(tmp_path, header, cells):
    flags = recording(tmp_path, f",{header},label", (*cells, "moan"), hertz=550, length_s=0.5)
    plan = make_plan(RunConfig(**flags))
    assert has_note(plan, "500 to 600 Hz", "boxes")
    assert heard_hz(plan) == pytest.approx((300, 900), abs=10)
    assert plan.clips.train.clip_samples == plan.clips.train.rate_hz == 2000
    assert plan.metadata["gap_s"] == 1


@pytest.mark.parametrize("cells", [(0, 1000), ('"1,100"', '"1,200"'), ("", ""), (600, 500)])
def test_boxes_that_say_nothing_sure_are_passed_over(tmp_path, cells):
    plan = make_plan(RunConfig(**recording(tmp_path, ",low_hz,high_hz,label", (*cells, "moan"))))
    assert has_note(plan, "differ from the background")
    assert heard_hz(plan)[0] < 700 < heard_hz(plan)[1]


def test_audacitys_frequency_lines_are_boxes(tmp_path):
    recording(tmp_path, "", ())
    (table := tmp_path / "a.txt").write_text(
        "".join(f"{s}.0\t{s + 1}.0\tmoan\n\\\t650.5\t750.0\n" for s in STARTS_S)
    )
    assert has_note(make_plan(RunConfig(data=tmp_path, annotations=table)), "650 to 750 Hz")


def test_flags_override_the_choice(tmp_path):
    flags = recording(tmp_path, ",label", ("moan",))
    plan = make_plan(RunConfig(**flags, band_hz=(600, 800), clip_seconds=1.5))
    assert heard_hz(plan) == pytest.approx((600, 800), abs=5)
    assert plan.clips.train.clip_samples == 3000


@pytest.mark.parametrize(
    ("flags", "heard"),
    [
        ({"band_hz": "100,300"}, "hear (96|10\\d) to 30\\d Hz"),
        ({"scenario": "balanced_scratch"}, "hear 0 to 500 Hz"),
        ({"init": "bundled"}, "hear 26 to 438 Hz"),
    ],
)
def test_calls_outside_the_band_are_an_error_that_names_both(tmp_path, flags, heard):
    with pytest.raises(InputError, match=rf"from 1\d\d\d to 1\d\d\d Hz.*{heard}; pass --band_hz"):
        make_plan(RunConfig(data=write_clips(tmp_path, 8000, 1500), **flags))


def test_upcalls_keep_their_band_at_any_rate(tmp_path):
    plan = make_plan(RunConfig(**recording(tmp_path, ",label", ("upcall",), 8000, hertz=150)))
    assert (plan.clips.train.rate_hz, plan.clips.train.clip_samples) == (1000, 3000)
    assert (plan.settings["band_hz"], plan.metadata["gap_s"], plan.metadata["species"]) == (
        None,
        2,
        (),
    )


def test_clips_of_uneven_length_are_cut_to_the_shortest(tmp_path):
    plan = make_plan(RunConfig(data=write_clips(tmp_path, 2000, 700, growth=0.02)))
    assert plan.clips.train.clip_samples == plan.clips.train.rate_hz
    assert has_note(plan, "differ in length")


@pytest.mark.parametrize(("header", "cells"), [("", ()), (",label", (1,))])
def test_a_sound_without_a_name_is_no_right_whale(tmp_path, header, cells):
    plan = make_plan(RunConfig(**recording(tmp_path, header, cells, hertz=300)))
    assert plan.metadata["species"] == (("upcall", "", ""),)
    assert has_note(plan, "no species code")


def test_species_names_a_class_of_the_data(tmp_path):
    flags = recording(tmp_path, ",label", ("Sei whale",))
    plan = make_plan(RunConfig(**flags, species="sei WHALE:sewh:"))
    assert plan.metadata["species"] == (("Sei whale", "SEWH", ""),)
    with pytest.raises(InputError, match="choose from Sei whale"):
        make_plan(RunConfig(**flags, species="fin:FIWH:FIWH_20HZ"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(({"band_hz": text}, "LOW,HIGH") for text in ("40", "40,10", "a,b", "1,2,3", "nan,40")),
        ({"species": "fin:FIWH"}, "LABEL:CODE:CALL_TYPE"),
        ({"multi_label": True, "loss": "triplet"}, "use --loss=cross_entropy"),
    ],
)
def test_mistaken_flags_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        RunConfig(data="clips", **flags)


def test_a_class_keeps_the_species_of_the_init_model_unless_told(clips_folder, tmp_path):
    model = narw_tf.load_model("bundled")
    model.species = [["Upcall", "HUWH", ""]]
    model.save(tmp_path / "model.keras")
    flags = {"data": clips_folder, "init": tmp_path}
    assert make_plan(RunConfig(**flags)).metadata["species"] == (("upcall", "HUWH", ""),)
    told = make_plan(RunConfig(species="upcall:SEWH:", **flags))
    assert told.metadata["species"] == (("upcall", "SEWH", ""),)
