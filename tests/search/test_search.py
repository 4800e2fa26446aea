"""Searches of simulated sounds in simulated noise."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import narw_tf
from narw_tf.models.metadata import read_metadata
from narw_tf.scan.results import read_results
from narw_tf.search import __main__ as search
from narw_tf.search.examples import shown_examples
from narw_tf.search.ranking import with_reserve
from narw_tf.search.searching import search_like
from tests.support import python, untrained_model

SWEEPS_S, TONES_S = [7.3, 20.0, 33.6], [13.0, 27.1]
SWEEP = {"filename": "a.wav", "start": 6.8, "end": 7.8, "low_hz": 90, "high_hz": 180}
TONE = {"filename": "a.wav", "start": 12.5, "end": 13.5, "low_hz": 290, "high_hz": 330}


def audio(seconds, sweeps_s=(), tones_s=(), rate_hz=1000, seed=0, noise=0.03, tone_hz=310):
    """Noise, with sounds of one second around the given times."""
    time_s = np.arange(round(seconds * rate_hz)) / rate_hz
    samples = np.random.default_rng(seed).normal(0, noise * (rate_hz / 1000) ** 0.5, len(time_s))
    for centres_s, start_hz, rise_hz in ((sweeps_s, 90, 90), (tones_s, tone_hz, 0)):
        for centre_s in centres_s:
            t = np.clip(time_s - centre_s + 0.5, 0, 1)
            cycles = (start_hz + rise_hz / 2 * t) * t
            samples += 0.15 * np.sin(np.pi * t) ** 0.5 * np.sin(2 * np.pi * cycles)
    return samples


def write(path, samples, rate_hz=1000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz)
    return path


def table(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def hits(result, label=None):
    found = pd.read_csv(result.output_dir / "detections.csv")
    found = found[found["label"] == label] if label else found
    assert found["score"].is_monotonic_decreasing
    return found.assign(centre_s=(found["start"] + found["end"]) / 2)


def best_s(result, count, label=None):
    return sorted(hits(result, label)["centre_s"][:count])


@pytest.fixture
def settings(tmp_path):
    write(tmp_path / "site/a.wav", audio(40, SWEEPS_S, TONES_S))
    examples = table(tmp_path / "tables/boxes.csv", SWEEP | {"label": "sweep"})
    return {"examples": examples, "output_dir": tmp_path / "out"}


@pytest.fixture
def find(settings, tmp_path):
    def find(*rows, **changes):
        if rows:
            table(settings["examples"], *rows)
        if "query" in changes:
            changes.setdefault("examples", None)
        return narw_tf.search_recordings(**{"paths": tmp_path / "site", **settings, **changes})

    return find


def command(tmp_path, settings):
    flags = (f"--{name}={value}" for name, value in settings.items() if value)
    return ["search", str(tmp_path / "site"), *flags]


@pytest.mark.parametrize(
    ("rate_hz", "top_hz", "length_s"),
    [(100, 14, 2), (600, 30, 1), (250, 40, 28), (32_000, 7000, 0.02), (300_000, 100_000, 0.02)],
)
def test_one_box_finds_its_kind_in_any_band_and_at_any_length(
    find, tmp_path, rate_hz, top_hz, length_s
):
    rng, along = np.random.default_rng(0), np.linspace(0, 1, round(length_s * rate_hz))
    slots = rng.normal(0, 0.05, (12, 5 * len(along)))
    for number, slot in enumerate(slots):  # Rising and falling sweeps take turns.
        shares = (0.6 + 0.35 * (along if number % 2 else 1 - along)) * rng.uniform(0.97, 1.03)
        sweep = np.sin(2 * np.pi * np.cumsum(top_hz * shares) / rate_hz)
        slot[2 * len(along) :][: len(along)] += 0.15 * sweep * np.sin(np.pi * along) ** 0.5
    write(tmp_path / "site/a.wav", slots.ravel(), rate_hz)
    box = {"start": 2 * length_s, "end": 3 * length_s, "low_hz": 0.6 * top_hz, "high_hz": top_hz}
    result = find(SWEEP | box)
    expected_s = (np.arange(0, 12, 2) * 5 + 2.5) * length_s
    assert best_s(result, 6) == pytest.approx(expected_s, abs=length_s / 4)


@pytest.mark.parametrize(
    "row",
    [
        {"filename": "a.wav", "start": 6.8, "end": 7.8},
        {"filename": "a.wav", "start": 7.2, "end": 7.2},
        SWEEP | {"low_hz": 0, "high_hz": 500},
    ],
    ids=["no band", "a point", "the whole height"],
)
def test_what_a_table_leaves_out_comes_from_the_audio(find, row):
    result = find(row)
    assert best_s(result, 3) == pytest.approx(SWEEPS_S, abs=0.25)
    model = read_metadata(result.output_dir)
    assert model.band_hz == pytest.approx((90, 180), abs=25)
    assert model.window_samples / model.sample_rate_hz == pytest.approx(1, abs=0.25)


def test_an_example_that_is_too_faint_to_measure_takes_the_band_of_another(find, tmp_path):
    write(tmp_path / "site/hum.wav", np.resize([0.1, 0.0, -0.1, 0.0], 20_000))
    clear, faint = ({"filename": name, "start": 6.8, "end": 7.8} for name in ("a.wav", "hum.wav"))
    with pytest.raises(narw_tf.InputError, match=r"no sound stands out .*hum\.wav"):
        find(faint)
    assert read_metadata(find(faint, clear).output_dir).band_hz == pytest.approx((90, 180), abs=25)


def test_the_command_says_what_it_chose_and_the_flag_overrides_it(settings, tmp_path, capsys):
    assert search.main(command(tmp_path, settings | {"band_hz": "80,200"})) == 0
    assert "sweep lies from 80 to 200 Hz and lasts about 1 s" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("seconds", "rate_hz", "noise"),
    [(2, 1000, 0.03), (1, 44100, 0.003), (1.5, 8000, 0), (25, 1000, 0.03)],
)
def test_a_query_file_finds_its_kind_and_names_it(find, tmp_path, seconds, rate_hz, noise):
    samples = audio(seconds, [min(seconds / 2, 3)], [], rate_hz, 1, noise)
    result = find(query=write(tmp_path / "moan.flac", samples, rate_hz))
    assert best_s(result, 3, "moan") == pytest.approx(SWEEPS_S, abs=0.25)


def test_slower_recordings_are_searched_for_the_lower_part_of_the_sound(find, tmp_path):
    samples = audio(2, [1], [1], 8000, seed=1, tone_hz=900)
    result = find(query=write(tmp_path / "wide.wav", samples, 8000))
    assert best_s(result, 3) == pytest.approx(SWEEPS_S, abs=0.25)


def test_a_query_that_is_nothing_but_a_steady_tone(find, tmp_path):
    query = write(tmp_path / "tone.wav", 0.2 * np.sin(2 * np.pi * 310 * np.arange(1000) / 1000))
    assert best_s(find(query=query), 2) == pytest.approx(TONES_S, abs=0.25)


def test_several_queries_each_find_their_kind(find, tmp_path):
    write(tmp_path / "calls/sweep.wav", audio(2, [1], seed=1))
    write(tmp_path / "calls/tone.wav", np.c_[audio(2, seed=3), audio(2, [], [1], seed=2)])
    found_s = best_s(find(query=tmp_path / "calls", top=5), 9, "calls")
    assert found_s == pytest.approx(sorted(SWEEPS_S + TONES_S), abs=0.25)


@pytest.mark.parametrize("tone_s", [1.0, 0.4], ids=["one model", "two models"])
def test_each_label_is_a_sound_of_its_own(find, tone_s):
    tone = TONE | {"start": 13 - tone_s / 2, "end": 13 + tone_s / 2, "label": "tone"}
    result = find(SWEEP | {"label": "sweep"}, tone, top=10)
    assert best_s(result, 3, "sweep") == pytest.approx(SWEEPS_S, abs=0.25)
    assert all(min(abs(np.subtract(TONES_S, s))) < 0.5 for s in best_s(result, 2, "tone"))
    models = [read_metadata(result.output_dir / name) for name in result.metrics["models"]]
    assert [label for model in models for label in model.class_names[1:]] == ["sweep", "tone"]
    assert len(models) == (1 if tone_s == 1 else 2)


@pytest.mark.parametrize(
    "rejection", [{"label": "sweep", "verdict": "rejected"}, {"label": "noise"}], ids=str
)
def test_a_counter_example_sinks_its_kind(find, tmp_path, rejection):
    samples = audio(40, SWEEPS_S, seed=0)
    samples += audio(40, TONES_S, TONES_S, noise=0, tone_hz=200)  # The same sweep, but with a tone.
    write(tmp_path / "site/a.wav", samples)
    example = SWEEP | {"label": "sweep"} | dict.fromkeys({"verdict"} & {*rejection}, "confirmed")

    def score_of_the_other(result):
        return hits(result, "sweep").query("abs(centre_s - 27.1) < 0.6")["score"].max()

    assert score_of_the_other(find(example)) > 0.5
    result = find(example, SWEEP | {"start": 12.5, "end": 13.5} | rejection, overwrite=True)
    assert score_of_the_other(result) < 0.5 < hits(result)["score"][2]
    assert best_s(result, 3) == pytest.approx(SWEEPS_S, abs=0.25)


@pytest.mark.parametrize("place", ["elsewhere/a.wav", "tables/other.wav", "tables/2023/other.wav"])
def test_a_box_may_lie_in_a_recording_that_is_not_searched(find, tmp_path, place):
    path = write(tmp_path / place, audio(20, [13], rate_hz=4000, seed=5), 4000)
    name = path if place.startswith("elsewhere") else path.name
    result = find(SWEEP | {"filename": name, "start": 12.5, "end": 13.5})
    assert best_s(result, 3) == pytest.approx(SWEEPS_S, abs=0.25)


def test_a_rare_sound_is_not_drowned_by_a_common_one(find, tmp_path):
    """The best hits count as examples, unless they are far more like one another."""
    samples = audio(130, [7.3, 20.0])
    samples += audio(130, np.arange(30, 128, 3), np.arange(30, 128, 3), noise=0, tone_hz=200)
    write(tmp_path / "site/a.wav", samples)
    assert best_s(find(), 2) == pytest.approx([7.3, 20], abs=0.25)


@pytest.mark.parametrize(
    ("row", "flags", "label", "species"),
    [
        (SWEEP, {}, "boxes", ""),
        (SWEEP | {"label": "upcall"}, {}, "upcall", ""),
        (SWEEP, {"label": "NARW upcall"}, "NARW upcall", ""),
        (SWEEP | {"label": "=fin"}, {"species": "=fin:FIWH:FIWH_20HZ"}, "=fin", "FIWH"),
    ],
)
def test_hits_have_no_species_unless_it_is_given(find, tmp_path, row, flags, label, species):
    searched = find(row, **flags).output_dir
    scanned = tmp_path / "scan"
    narw_tf.scan_recordings(paths=tmp_path / "site", model=searched, output_dir=scanned)
    for folder in searched, scanned:
        assert [(c.label, c.species) for c in read_results(folder).classes] == [(label, species)]


def test_detect_finds_the_same_with_its_model_and_neither_needs_tensorflow(settings, tmp_path):
    site, out, scan = (str(tmp_path / name) for name in ("site", "out", "scan"))
    boxes = str(settings["examples"])
    code = f"""
import sys, narw_tf
narw_tf.search_recordings(paths={site!r}, examples={boxes!r}, output_dir={out!r})
narw_tf.scan_recordings(paths={site!r}, model={out!r}, output_dir={scan!r})
print("keras" in sys.modules)"""
    ended = python("-c", code)
    assert ended.stdout == "False\n", ended.stderr
    found, detected = (read_results(tmp_path / name).detections for name in ("out", "scan"))
    assert sorted(found["score"][:3]) == sorted(detected["score"])


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["bundled", "lenet"])
def test_a_trained_model_can_lend_its_embedding(find, tmp_path, backbone):
    model = "bundled"
    if backbone != model:
        model = untrained_model(tmp_path / "voter/model.keras", backbone, knn=True)
    result = find(model=model)
    assert best_s(result, 3) == pytest.approx(SWEEPS_S, abs=0.6)
    loaded = narw_tf.load_model(result.output_dir)
    clip = soundfile.read(tmp_path / "site/a.wav", 2000, 6300)[0]
    assert loaded.class_names == ["noise", "sweep"] and loaded(clip[None])[0, 1] > 0.9


def test_a_sound_across_a_join_is_one_hit_on_its_channel(find, tmp_path):
    stereo = np.stack([audio(20, seed=3), audio(20, [10.3])], axis=1)
    write(tmp_path / "timed/20240501_000000.wav", stereo[:10_000])
    write(tmp_path / "timed/20240501_000010.wav", stereo[10_000:])
    found = hits(find(SWEEP | {"filename": tmp_path / "site/a.wav"}, paths=tmp_path / "timed"))
    assert found.loc[0, ["filename", "channel"]].tolist() == ["20240501_000010.wav", 2]
    assert found["score"][0] > 0.9 > 0.5 > found["score"][1]


def test_repeating_reads_only_new_files_and_keeps_verdicts(settings, tmp_path, capsys):
    arguments, out = command(tmp_path, settings), tmp_path / "out"
    assert search.main(arguments) == 0
    written_ns, model = (out / "detections.csv").stat().st_mtime_ns, read_metadata(out)
    assert search.main(arguments) == 0
    other = table(tmp_path / "other.csv", TONE | {"label": "sweep"})
    assert search.main(command(tmp_path, settings | {"examples": other})) == 2
    assert (out / "detections.csv").stat().st_mtime_ns == written_ns

    write(tmp_path / "site/b.wav", audio(10, [5], seed=9))
    (out / "model.keras").unlink()
    capsys.readouterr()
    assert search.main([*arguments, "--top=4"]) == 0
    assert "1 done earlier" in capsys.readouterr().err
    assert read_metadata(out) == model
    assert sorted(pd.read_csv(out / "detections.csv")["filename"]) == ["a.wav"] * 3 + ["b.wav"]
    (out / "review.sqlite").write_bytes(b"verdicts")
    assert search.main([*command(tmp_path, settings | {"examples": other}), "--overwrite"]) == 0
    assert (out / "review.sqlite").read_bytes() == b"verdicts"
    assert read_metadata(out).band_hz[1] == 330


def test_the_results_of_another_command_are_never_overwritten(settings, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("report.html", "metrics.json", "model.keras"):
        (tmp_path / "out" / name).write_bytes(b"of a run")
    assert search.main([*command(tmp_path, settings), "--overwrite"]) == 2
    assert (tmp_path / "out/model.keras").read_bytes() == b"of a run"


def test_bad_slow_and_silent_recordings_are_named_and_give_no_hits(settings, tmp_path):
    (tmp_path / "site/bad.wav").write_bytes(b"not audio")
    write(tmp_path / "site/silent.wav", np.zeros(20_000))
    write(tmp_path / "site/slow.wav", audio(20, rate_hz=200), 200)
    assert search.main(command(tmp_path, settings)) == 3
    assert set(pd.read_csv(tmp_path / "out/detections.csv")["filename"]) == {"a.wav"}
    warnings = " ".join(json.loads((tmp_path / "out/metrics.json").read_bytes())["warnings"])
    assert "bad.wav" in warnings and "silent" in warnings


@pytest.mark.parametrize(
    ("example", "flags", "message"),
    [
        (audio(0.005), {}, "must last"),
        (audio(61), {}, "must last"),
        (np.zeros(2000), {}, "digital silence"),
        (None, {}, "does not exist"),
        ([SWEEP | {"filename": "gone.wav"}], {}, "gone.wav"),
        ([SWEEP, SWEEP | {"start": 50, "end": 51}], {}, "row 3"),
        ([SWEEP | {"verdict": "rejected"}], {}, "no box"),
        ([SWEEP], {"band_hz": "2000,3000"}, "holds nothing from 2000"),
        ([SWEEP], {"band_hz": "30"}, "LOW,HIGH"),
        ([SWEEP], {"species": "fin:FIWH:FIWH_20HZ"}, "choose from boxes"),
        ([SWEEP | {"label": "a"}, TONE | {"label": "b"}], {"label": "c"}, "--label_map"),
    ],
)
def test_a_bad_example_gets_one_error_and_no_folder(
    settings, tmp_path, capsys, example, flags, message
):
    if isinstance(example, list):
        table(settings["examples"], *example)
    else:
        settings |= {"examples": None, "query": tmp_path / "q.wav"}
        if example is not None:
            write(tmp_path / "q.wav", example)
    assert search.main(command(tmp_path, settings | flags)) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_the_page_gets_the_very_sound_that_was_searched_for(find, tmp_path):
    query = write(tmp_path / "q.wav", audio(30, [22], seed=1))
    folder = find(query=query).output_dir
    shutil.copy(write(tmp_path / "tone.wav", audio(30, [], [3], seed=2)), query)
    (shown,) = shown_examples(folder, read_results(folder))
    sound = shown.samples[round(shown.start_s * shown.rate_hz) : round(shown.end_s * shown.rate_hz)]
    assert sound.std() > 2 * shown.samples[: shown.rate_hz // 2].std()
    assert (shown.low_hz, shown.high_hz) == pytest.approx((90, 180), abs=25)
    find(query=query, overwrite=True)
    assert shown_examples(folder, read_results(folder))[0].key != shown.key
    (folder / "examples.npz").write_bytes(b"damaged")
    assert shown_examples(folder, read_results(folder)) == []


def test_more_like_a_box_is_a_search_beside_the_scan_with_a_reserve(settings, tmp_path):
    scanned = tmp_path / "calls"
    write(tmp_path / "site/b.wav", audio(200, seed=7))
    narw_tf.scan_recordings(paths=tmp_path / "site", output_dir=scanned)
    box = read_results(scanned), "a.wav", 1, 12.5, 13.5, 290, 330, "../tone"
    folder = search_like(scanned, *box)
    assert folder.parent == tmp_path and search_like(scanned, *box) == folder
    found = with_reserve(folder, read_results(folder)).detections
    assert sorted(found["start_ms"][:2]) == pytest.approx([12_500, 26_600], abs=250)
    assert set(found["label"]) == {"../tone"}
    assert found["is_reserve"].tolist() == [False] * 100 + [True] * (len(found) - 100)
    assert found["is_reserve"].any() and found["score"].is_monotonic_decreasing
