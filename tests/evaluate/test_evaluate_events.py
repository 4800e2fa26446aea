import errno
import json
import shutil

import numpy as np
import pytest
import soundfile

import narw_tf
from narw_tf.evaluate import __main__ as evaluate
from narw_tf.simulation.calls import FIELD_UPCALL, ocean_noise, with_sweep
from tests.support import python

CALLS = "filename,start,end,label\na.wav,10,11,upcall\na.wav,50,51,upcall\nb.wav,20,21,upcall\n"
HEADER = "filename,start,end,label,score\n"
# A hit, a second detection of the same call, a hit, and a false alarm. One call is missed.
DETECTIONS = HEADER + (
    "a.wav,9.5,11.5,upcall,0.9\na.wav,10.5,12.5,upcall,0.8\n"
    "b.wav,21,23,upcall,0.7\nb.wav,49.5,51.5,upcall,0.25\n"
)
FIGURES = {"average_precision": (1 + 2 / 3) / 3, "precision": 0.5, "recall": 2 / 3}
RAVEN = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\t"
    "Species\tConfidence\n"
    "1\tWaveform 1\t1\t9.5\t11.5\ta.wav\t9.5\tRIWH\t\n"
    "1\tSpectrogram 1\t1\t9.5\t11.5\ta.wav\t9.5\tRIWH\t0.9\n"
    "2\tSpectrogram 1\t1\t10.5\t12.5\ta.wav\t10.5\tRIWH\t0.8\n"
    "3\tSpectrogram 1\t1\t111\t113\tb.wav\t21\tRIWH\t0.7\n"
    "4\tSpectrogram 1\t1\t139.5\t141.5\tb.wav\t49.5\tRIWH\t0.25\n"
)


def record(path, seconds=90, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.full((seconds * 1000, channels), 0.1), 1000)


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """Writes two tables about two recordings of 90 s, and returns the settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("narw_tf.metrics.events.RESAMPLES", 50)
    record(tmp_path / "audio/a.wav")
    record(tmp_path / "audio/b.wav")

    def write(detections=DETECTIONS, calls=CALLS, **others):
        (tmp_path / "found.csv").write_text(detections, encoding="utf-8")
        (tmp_path / "calls.csv").write_text(calls, encoding="utf-8")
        return {"detections": "found.csv", "annotations": "calls.csv", "data": "audio", **others}

    return write


@pytest.fixture
def score(flags, monkeypatch):
    monkeypatch.setattr("narw_tf.evaluate.page._pictures", lambda metrics: {})

    def run(*tables, **others):
        config = narw_tf.EvaluateEventsConfig(**flags(*tables, **others))
        return narw_tf.evaluate_events(config).metrics

    return run


def command(settings):
    return ["evaluate", *(f"--{name}={value}" for name, value in settings.items())]


@pytest.mark.parametrize(
    "table",
    [
        DETECTIONS,
        RAVEN,
        "\ufeff" + DETECTIONS.replace(",", ";").replace("0.", "0,").replace(".5", ",5"),
        "file,time,probability\nb,50.5,25%\nb,22,70%\na,11.5,80%\na,10.5,90%\n",
        "file,time,logit\nb,50.5,-3e1\nb,22,'-1\na,11.5,0\na,10.5,1\n",
        DETECTIONS + "a.wav,50,51,humpback,1\nother.wav,50,51,upcall,1\na.wav,95,96,upcall,1\n",
    ],
)
def test_tables_of_any_tool_give_the_figures_worked_out_by_hand(score, table):
    metrics = score(table)
    assert {name: metrics[name] for name in FIGURES} == pytest.approx(FIGURES)
    assert metrics["false_per_hour"] == pytest.approx(40)
    assert not metrics["warnings"]


def test_rows_outside_the_recordings_are_counted(score):
    metrics = score(data="audio/a.wav")
    assert (metrics["ignored_detections"], metrics["ignored_annotations"]) == (2, 1)
    assert (metrics["calls"], metrics["hours"]) == (2, pytest.approx(0.025))


def test_a_recording_given_twice_counts_once(score):
    assert score(data=["audio", "audio/a.wav"])["hours"] == pytest.approx(0.05)


def test_equal_names_in_two_folders_stay_apart(score, tmp_path):
    record(tmp_path / "more/a.wav")
    found = HEADER + "more/a.wav,10,11,upcall,0.9\naudio/a.wav,50,51,upcall,0.5\n"
    metrics = score(found, CALLS.replace("a.wav", "audio/a.wav"), data=["audio", "more"])
    assert metrics["curve"]["precision"] == [0, 0.5]


def test_a_window_past_either_end_of_its_file_keeps_its_centre(score):
    found = HEADER + "a.wav,-4,4,upcall,1\na.wav,84,94,upcall,1\n"
    assert score(found, "filename,time\na.wav,0.2\na.wav,89\n", tolerance_s=0.5)["recall"] == 1


@pytest.mark.parametrize(("later", "recall"), [("000130", 1), ("000200", 0)])
def test_a_call_is_found_across_a_join_but_not_across_a_gap(score, tmp_path, later, recall):
    record(tmp_path / "timed/20240501_000000.wav")
    record(tmp_path / f"timed/20240501_{later}.wav")
    found = f"{HEADER}20240501_{later}.wav,0,1,upcall,1\n"
    assert score(found, "filename,time\n20240501_000000,89.8\n", data="timed")["recall"] == recall


@pytest.mark.parametrize(
    ("first", "second", "recall"),
    [
        ("2024/05/01/x_20240501_235830", "2024/05/02/x_20240502_000000", 1),
        ("x_20240501_235830", "y_20240502_000000", 0),
        ("20240501_235830_x", "20240502_000001_x", 1),
    ],
)
def test_only_files_of_one_recorder_join(score, tmp_path, first, second, recall):
    for name in (first, second, "20240501_235900_between"):
        record(tmp_path / f"timed/{name}.wav")
    found = f"{HEADER}{second}.wav,0,1,upcall,1\n"
    assert score(found, f"filename,time\n{first},89.8\n", data="timed")["recall"] == recall


@pytest.mark.parametrize("folders", [["backup"], ["backup", "site"], ["site", "backup"]])
def test_a_backup_of_a_recording_counts_once(score, tmp_path, folders):
    (tmp_path / "all/site").mkdir(parents=True)
    soundfile.write(tmp_path / "all/site/a.wav", np.random.default_rng(0).random(90_000), 1000)
    shutil.copytree(tmp_path / "all/site", tmp_path / "all/backup")
    found = HEADER + "".join(f"{folder}/a.wav,10,11,upcall,1\n" for folder in folders)
    metrics = score(found, "filename,time\na.wav,10.5", data="all")
    assert (metrics["hits"], metrics["false_alarms"], metrics["hours"]) == (1, 0, 0.025)


@pytest.mark.parametrize("remedy", [{"label_map": "0=upcall"}, {"positive_class": "0"}])
def test_ketos_calls_are_0_and_its_other_sounds_are_minus_1(score, remedy):
    calls = CALLS.replace("upcall", "0") + "b.wav,50,51,-1\n"
    with pytest.raises(narw_tf.InputError, match="--label_map=0=upcall"):
        score(DETECTIONS, calls)
    metrics = score(DETECTIONS, calls, **remedy)
    assert (metrics["calls"], metrics["hits"], metrics["false_alarms"]) == (3, 2, 2)


def test_a_full_disk_gets_one_line_and_a_repeat_finishes(flags, monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("narw_tf.evaluate.page._pictures", lambda metrics: {})
    with monkeypatch.context() as full:
        full.setattr("narw_tf.html.pages.write_text", fail)
        assert evaluate.main(command(flags())) == 2
    assert "No space left" in capsys.readouterr().err.splitlines()[-1]
    assert evaluate.main(command(flags())) == 0


@pytest.mark.parametrize("damage", ["", "{}", None])
def test_damaged_results_are_made_again(score, tmp_path, damage):
    metrics = score(output_dir="out")
    if damage is None:
        (tmp_path / "out/report.html").unlink()
    else:
        (tmp_path / "out/metrics.json").write_text(damage)
    assert score(output_dir="out") == metrics and (tmp_path / "out/report.html").exists()


def test_channels_match_apart_and_add_their_hours(score, tmp_path):
    record(tmp_path / "audio/a.wav", channels=3)
    found = "filename,channel,time,score\na.wav,2,10.5,0.9\na.wav,1,50.5,0.5\n"
    both, first = score(found), score(found, channel=1)
    assert (both["hits"], both["false_alarms"], both["hours"]) == (1, 1, pytest.approx(0.075))
    assert "--channel" in both["warnings"][0]
    assert (first["hits"], first["false_alarms"], first["hours"]) == (1, 0, pytest.approx(0.05))


def test_verdicts_are_not_taken_for_calls_and_get_a_warning(score):
    calls = "filename,start,end,label,verdict\n" + "".join(
        f"a.wav,{start},{start + 1},upcall,{verdict}\n"
        for start, verdict in ((10, "confirmed"), (30, "rejected"), (50, "unsure"))
    )
    metrics = score(DETECTIONS, calls)
    assert metrics["calls"] == 1
    assert "never reviewed" in metrics["warnings"][0]


def test_a_folder_with_a_scans_tables_is_read_by_one_of_them(flags, tmp_path):
    (tmp_path / "scan").mkdir()
    (tmp_path / "scan/detections.csv").write_text(DETECTIONS)
    (tmp_path / "scan/detections.selections.txt").write_text(RAVEN.replace("9.5", "8.5"))
    assert narw_tf.evaluate_events(**flags() | {"detections": "scan"}).metrics["detections"] == 4


def test_a_scan_gives_its_detections_its_effort_and_its_present_threshold(flags, tmp_path):
    rng = np.random.default_rng(0)
    audio = ocean_noise(rng, 90_000)
    audio[9_500:11_500] = with_sweep(rng, audio[9_500:11_500], FIELD_UPCALL, 10)
    soundfile.write(tmp_path / "audio/a.wav", audio / 100, 1000)  # b.wav is digital silence.
    settings = flags() | {"detections": "scan", "output_dir": "scores"}

    def scan_and_score(threshold):
        config = narw_tf.DetectConfig(paths="audio", output_dir="scan", threshold=threshold)
        narw_tf.scan_recordings(config)
        return narw_tf.evaluate_events(**settings).metrics

    metrics = scan_and_score(0.61)
    assert (metrics["detections"], metrics["hits"]) == (1, 1)
    assert "threshold of 0.61" in metrics["warnings"][0]
    assert "left out 0.025 h" in metrics["warnings"][1]
    assert "threshold of 0.6," in scan_and_score(0.6)["warnings"][0]
    assert "0.61" not in (tmp_path / "scores/report.html").read_text().split("<h2>")[0]
    (tmp_path / "scan/detections.csv").write_text(HEADER)  # An export, which is not read back.
    assert narw_tf.evaluate_events(**settings).metrics["hits"] == 1


def test_an_unreadable_recording_is_left_out_with_its_rows(score, tmp_path):
    (tmp_path / "audio/b.wav").write_text("not audio")
    metrics = score()
    assert (metrics["calls"], metrics["detections"]) == (2, 2)
    assert "b.wav" in metrics["warnings"][0]


def test_a_table_without_scores_is_one_point_until_they_are_named(score):
    table = DETECTIONS.replace("score", "strength")
    unranked = score(table)
    assert unranked["average_precision"] == pytest.approx(0.5 * 2 / 3)
    assert "--score_column" in unranked["warnings"][0]
    ranked = score(table, score_column="Strength")
    assert ranked["average_precision"] == pytest.approx(FIGURES["average_precision"])


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ((HEADER, CALLS), {"average_precision": 0, "precision": None, "false_per_hour": 0}),
        ((DETECTIONS, HEADER), {"average_precision": None, "recall": None, "precision": 0}),
        (
            (HEADER, CALLS.replace(".wav", "x.wav")),
            {"average_precision": None, "false_per_hour": 0},
        ),
    ],
)
@pytest.mark.slow
def test_no_detections_or_no_calls_is_a_result(flags, tmp_path, tables, expected):
    assert evaluate.main(command(flags(*tables, output_dir="out"))) == 0
    assert expected.items() <= json.loads((tmp_path / "out/metrics.json").read_text()).items()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detections": DETECTIONS.replace("0.7", "")}, "row 4: 'score' is empty"),
        ({"detections": DETECTIONS.replace("0.7", "nan")}, "no score"),
        ({"detections": DETECTIONS.replace("label", "score")}, "--score_column"),
        ({"calls": CALLS + "a.wav,1,2,RIWH\n"}, "--positive_class"),
        ({"calls": CALLS.replace("upcall", "gunshot"), "positive_class": "gunshot"}, "--label_map"),
        (
            {"detections": HEADER + "ax.wav,1,2,upcall,1\n", "calls": HEADER},
            "there is no 'ax.wav'",
        ),
        ({"score_column": "level"}, "no column 'level'"),
        ({"channel": 2}, "no recording has channel 2"),
        ({"model": "bundled"}, "give either --model"),
        ({"clip_seconds": 2}, "--clip_seconds goes with --model"),
        ({"data": "nowhere"}, "does not exist"),
    ],
)
def test_mistakes_get_one_line(flags, capsys, tmp_path, changes, message):
    assert evaluate.main(command(flags(**changes))) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"detections": "a", "data": "b"}, "add --annotations=TABLE"),
        ({"model": "a", "data": "b", "threshold": 0.5}, "--threshold goes with --detections"),
        ({}, "give either --model"),
    ],
)
def test_a_wrong_mix_of_flags_is_named(capsys, given, message):
    assert evaluate.main(command(given)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_repeating_changes_nothing_and_other_settings_are_refused(flags, tmp_path, capsys):
    label = "<b>$call"
    tables = (text.replace("upcall", label) for text in (DETECTIONS, CALLS))
    arguments = command(flags(*tables, output_dir="out"))
    assert evaluate.main(arguments) == 0
    assert "Average precision          0.556" in capsys.readouterr().out
    report = tmp_path / "out/report.html"
    page, written_ns = report.read_text(), report.stat().st_mtime_ns
    assert page.count('src="data:image/png') == page.count("src=") == 2
    assert label not in page and "&lt;b&gt;$call" in page
    assert evaluate.main(arguments) == 0
    assert evaluate.main([*arguments, "--threshold=0.5"]) == 2
    assert report.stat().st_mtime_ns == written_ns


def test_a_scan_is_never_overwritten(flags, tmp_path):
    (tmp_path / "scores.sqlite").touch()
    assert evaluate.main([*command(flags(output_dir=".")), "--overwrite"]) == 2


@pytest.mark.slow
def test_tensorflow_is_not_loaded(flags, tmp_path):
    settings = {name: tmp_path / path for name, path in flags(output_dir="out").items()}
    script = "import sys; from narw_tf.evaluate.__main__ import main"
    script += "; print(main(sys.argv), *sys.modules)"
    words = python("-c", script, *command(settings)[1:]).stdout.splitlines()[-1].split()
    assert words[0] == "0" and "tensorflow" not in words


@pytest.mark.parametrize(
    ("peer", "expected"), [("koogu", (0.940, 0.918, 1.6)), ("ketos", (0.685, 0.508, 26.4))]
)
def test_the_published_figures_of_other_detectors(shared_data, score, peer, expected):
    recordings = shared_data / "recordings"
    config = narw_tf.EvaluateEventsConfig(
        detections=shared_data / f"peers/{peer}_detections.csv",
        annotations=recordings / "annotations.csv",
        data=[recordings / "stellwagen", recordings / "st_lawrence"],
    )
    metrics = narw_tf.evaluate_events(config).metrics
    found = (
        metrics["average_precision"],
        metrics["at_false_per_hour"]["recall"],
        metrics["at_recall"]["false_per_hour"],
    )
    assert found == pytest.approx(expected, abs=5e-4)
