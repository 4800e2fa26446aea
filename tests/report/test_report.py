"""The report of several recorders, sites and species."""

import csv
import os
import subprocess
import sys
from datetime import date, datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

from narw_tf import InputError, write_report
from narw_tf.report import figures
from narw_tf.scan import review_log
from narw_tf.scan.deployments import read_sheet
from narw_tf.scan.folder import remember
from narw_tf.scan.results import read_results
from tests.presence import seasons
from tests.presence.seasons import C, R, U, call, heard, judge, name, read_csv, season, write_sheet
from tests.release.examples import unpack
from tests.support import ROOT

MODEL = {"threshold": 0.5, "model": "m", "model_sha256": "ab" * 32}
CLASSES = [seasons.UPCALL | MODEL, seasons.FIN | MODEL | {"label": "<fin>"}]
ANSWERS = {"deployment_latitude": "42.4", "deployment_longitude": "-70.25"}
ANSWERS |= {"deployment_water_depth_m": "60", "recording_device_depth_m": "58.5"}
WORDS = """deployment_organization_code deployment_code project_name site_code project_funding
    deployment_platform_type_code recording_device_code recording_device_type_code points_of_contact
    analysis_organization_code analysis_protocol_reference analysis_detector_code"""
# PARS 1.0's required fields, apart from the product's own lists.
REQUIRED = {
    "metadata": """deployment_organization_code deployment_code project_name site_code
        monitoring_start_datetime monitoring_end_datetime deployment_latitude deployment_longitude
        deployment_platform_type_code deployment_water_depth_m recording_device_depth_m
        recording_device_code recording_device_type_code recording_duration_secs
        recording_interval_secs recording_sample_rate_khz recording_bit_depth recording_n_channels
        recording_timezone points_of_contact project_funding""",
    "detectiondata": """deployment_code analysis_organization_code analysis_sound_source_codes
        analysis_start_datetime analysis_end_datetime analysis_sample_rate_khz
        analysis_min_frequency_khz analysis_max_frequency_khz analysis_processing_code
        analysis_protocol_reference analysis_detector_code analysis_detector_version
        detection_start_datetime detection_end_datetime detection_effort_secs detection_result_code
        detection_sound_source_code detection_call_type_code""",
}


@pytest.fixture(autouse=True)
def cheap_figures(request, monkeypatch):
    """Only the slow tests draw."""
    if not request.node.get_closest_marker("slow"):
        blank = SimpleNamespace(savefig=lambda path, **_: path.touch())
        for kind in ("calendar", "hours", "comparison", "rates"):
            monkeypatch.setattr(figures, f"{kind}_figure", lambda *_, **__: blank)


def scan(root, recorder="a", zone="Z", classes=CLASSES[:1], verdicts=()):
    """Ten minutes every six hours on 1, 2 and 4 May, with three calls of each class."""
    names = [name(day, hour, recorder, zone) for day in (1, 2, 4) for hour in (3, 9, 15, 21)]
    places = [(names[4 * n], s, c["label"]) for n, c in enumerate(classes) for s in (1, 11, 21)]
    verdicts = [*verdicts, *[None] * 6]
    calls = [call(n, s, v, label=label) for (n, s, label), v in zip(places, verdicts, strict=False)]
    return season(root, {n: heard(rate_hz=48_000) for n in names}, calls, classes)


@pytest.fixture
def scans(tmp_path):
    north = scan(tmp_path / "north", "north", classes=CLASSES, verdicts=(C, C, C, C, R, R))
    return [north, scan(tmp_path / "south", "south", classes=CLASSES)]


def report(tmp_path, *scans, **settings):
    return write_report(directories=scans, output_dir=tmp_path / "report", **settings).metrics


def filled(tmp_path, rows=({"recorder": "a"},), delimiter=",", **changes):
    """The rows with all that only the user knows, as a spreadsheet saves them."""
    rows = [
        row | dict.fromkeys(WORDS.split(), f"X{n}") | ANSWERS | changes
        for n, row in enumerate(rows)
    ]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return tmp_path / "table.csv"


def written(tmp_path, pattern, *columns):
    (path,) = (tmp_path / "report").glob(f"{pattern}.csv")
    rows = read_csv(path)
    return [tuple(row[column] for column in columns) for row in rows] if columns else rows


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


def test_the_draft_holds_what_the_audio_tells_and_changes_no_day(tmp_path, scans):
    before = report(tmp_path, *scans)
    north, _ = written(tmp_path, "deployments")
    assert {column: cell for column, cell in north.items() if cell} == {
        "recorder": "north",
        "monitoring_start_datetime": "2024-05-01T03:00:00+00:00",
        "monitoring_end_datetime": "2024-05-04T21:10:00+00:00",
        **{"recording_duration_secs": "600", "recording_interval_secs": "21600"},
        **{"recording_sample_rate_khz": "48", "recording_bit_depth": "16"},
        **{"recording_n_channels": "1", "recording_timezone": "UTC"},
        **{"clock_offset_s": "0", "sensitivity_db": "0"},
        "analysis_processing_code": "POST_PROCESSED",
    }
    after = report(tmp_path, *scans, deployments=tmp_path / "report" / "deployments.csv")
    assert (after["days"], after["warnings"]) == (before["days"], [])
    assert not (tmp_path / "report" / "pars").exists()


def test_pars_of_two_recorders_and_two_species_pass_the_rules(tmp_path, scans):
    report(tmp_path, *scans)
    table = filled(tmp_path, written(tmp_path, "deployments"))
    (warning,) = report(tmp_path, *scans, deployments=table)["warnings"]
    assert warning.startswith("2 of the 16 days in the PARS files have unreviewed detections")
    for table, fields in REQUIRED.items():
        assert all(map(all, written(tmp_path, f"pars/{table}", *fields.split())))
    assert written(tmp_path, "pars/metadata", "deployment_longitude") == [("-70.25",)] * 2
    edges = ("analysis_start", "detection_start", "detection_end", "analysis_end")
    for row in written(tmp_path, "pars/detectiondata", *(f"{edge}_datetime" for edge in edges)):
        times = list(map(datetime.fromisoformat, row))
        assert times == sorted(times) and all(time.tzinfo for time in times)
    columns = ("sound_source_code", "result_code", "n_validated", "effort_secs")
    assert written(tmp_path, "pars/detectiondata", *(f"detection_{c}" for c in columns))[:9] == [
        ("RIWH", "DETECTED", "3", "2400"),
        ("RIWH", "NOT_DETECTED", "0", "2400"),
        ("RIWH", "NOT_AVAILABLE", "", "0"),
        ("RIWH", "NOT_DETECTED", "0", "2400"),
        ("FIWH", "NOT_DETECTED", "0", "2400"),
        ("FIWH", "POSSIBLY_DETECTED", "1", "2400"),
        ("FIWH", "NOT_AVAILABLE", "", "0"),
        ("FIWH", "NOT_DETECTED", "0", "2400"),
        ("RIWH", "NOT_AVAILABLE", "", "2400"),
    ]
    assert 'href="pars/metadata.csv"' in (tmp_path / "report" / "report.html").read_text("utf-8")


def test_a_recorder_that_moves_gives_each_period_and_site_its_own_calls_and_effort(tmp_path):
    folder = scan(tmp_path, verdicts=(C, C, C))
    periods = [("", "2024-05-01T06:00Z"), ("2024-05-01T12:00Z", "2024-05-02")]
    columns = ("recorder", "monitoring_start_datetime", "monitoring_end_datetime")
    rows = [dict(zip(columns, ("a", *period), strict=True)) for period in periods]
    table = filled(tmp_path, rows, recording_duration_secs=600, recording_interval_secs=21600)
    report(tmp_path, folder, deployments=table)
    days = ("deployment_code", "detection_result_code", "detection_effort_secs")
    assert written(tmp_path, "pars/detectiondata", *days) == [
        ("X0", "DETECTED", "600"),
        ("X1", "NOT_DETECTED", "1200"),
        ("X1", "NOT_DETECTED", "2400"),
    ]
    assert written(tmp_path, "pars/metadata", *columns[1:]) == [
        ("2024-05-01T03:00:00+00:00", "2024-05-01T06:00:00+00:00"),
        ("2024-05-01T12:00:00+00:00", "2024-05-03T00:00:00+00:00"),
    ]
    assert written(tmp_path, "site_presence", "site_code", "date", "result") == [
        ("X0", "2024-05-01", "DETECTED"),
        ("X1", "2024-05-01", "NOT_DETECTED"),
        ("X1", "2024-05-02", "NOT_DETECTED"),
    ]


def test_no_analysis_spans_a_day_without_a_row(tmp_path):
    folder = season(tmp_path, [f"a/{day}T120000Z.wav" for day in (20220110, 20230315)])
    report(tmp_path, folder)
    assert len(written(tmp_path, "deployments")) == 2
    table = filled(tmp_path, recording_duration_secs=600, recording_interval_secs=86400)
    report(tmp_path, folder, deployments=table)
    results = written(tmp_path, "pars/detectiondata", "detection_result_code")
    assert len(results) == (date(2023, 3, 15) - date(2022, 1, 9)).days
    assert results.count(("NOT_DETECTED",)) == 2


def test_all_that_pars_refuses_is_named_at_once_and_nothing_changes(tmp_path):
    scans = [scan(tmp_path / n, n, zone) for n, zone in (("a", "Z"), ("b", ""))]
    report(tmp_path, scans[0], deployments=filled(tmp_path))
    before = contents(tmp_path / "report")
    changes = {"site_code": "A,B", "project_name": "n/a", "analysis_detector_code": ""}
    table = filled(tmp_path, [{"recorder": n} for n in "ab"], deployment_code="SAME", **changes)
    with pytest.raises(InputError, match="OTHER") as refusal:
        report(tmp_path, *scans, deployments=table)
    assert {" ".join(line.split()[2:4]) for line in str(refusal.value).splitlines()[1:]} == {
        *(f"{row}: {column}" for row in (2, 3) for column in changes),
        *("3: deployment_code", "3: recording_timezone"),
    }
    assert contents(tmp_path / "report") == before


def test_the_sheet_gives_the_zone_that_names_lack_and_the_position_of_the_night(tmp_path):
    table = filled(tmp_path, delimiter=";", recording_timezone="-05:00", deployment_latitude="42,4")
    assert "zone" not in str(
        report(tmp_path, scan(tmp_path, zone=""), deployments=table)["warnings"]
    )
    columns = ("recording_timezone", "monitoring_start_datetime", "deployment_latitude")
    assert written(tmp_path, "pars/metadata", *columns) == [
        ("UTC-05:00", "2024-05-01T03:00:00-05:00", "42.4")
    ]
    hours = written(tmp_path, "figures/01_a_upcall_hours")[:24]
    assert [int(h["hour"]) for h in hours if float(h["night_share"]) < 0.5] == list(range(5, 19))
    assert [(h["hour"], h["unreviewed"]) for h in hours if h["unreviewed"] != "0"] == [("3", "3")]


@pytest.mark.parametrize(
    ("zone", "changes", "warning"),
    [
        ("Z", {"recording_bit_depth": "24"}, "is '24', but the scan says 16"),
        ("Z", {"deployment_platform_type_code": "WAVE_GLIDER"}, "gpsdata.csv"),
        ("Z", {"deployment_water_depth_m": "1.200"}, "deeper than the water"),
        ("", {"recording_timezone": "UTC+1"}, "under the date before"),
    ],
)
def test_values_that_pass_the_rules_but_are_in_doubt_are_warned_of(
    tmp_path, zone, changes, warning
):
    metrics = report(tmp_path, scan(tmp_path, zone=zone), deployments=filled(tmp_path, **changes))
    assert warning in metrics["warnings"][0]


def test_a_class_without_a_species_and_a_recorder_without_a_row_are_only_left_out_of_pars(tmp_path):
    classes = [CLASSES[0], CLASSES[1] | {"species": ""}]
    scans = [scan(tmp_path / recorder, recorder, classes=classes) for recorder in "ab"]
    metrics = report(tmp_path, *scans, deployments=filled(tmp_path))
    assert "<fin> is not in the PARS files" in str(metrics["warnings"])
    assert "all of b is not in the PARS files" in str(metrics["warnings"])
    assert written(tmp_path, "pars/detectiondata", "analysis_sound_source_codes") == [("RIWH",)] * 4
    assert set(written(tmp_path, "site_presence", "site_code")) == {("X0",), ("b",)}


def test_a_sites_day_comes_from_all_its_recorders(tmp_path):
    said = {
        1: [("a", 1, C), ("a", 11, C), ("b", 21, C)],
        2: [("a", 1, C), ("a", 11, C), ("b", 1.5, C), ("b", 11.5, C)],
        3: [("b", 1, U)],
        4: [("b", 1, None)],
        5: [("b", 1, R)],
    }
    calls = [call(name(day, 6, r), s, verdict) for day in said for r, s, verdict in said[day]]
    is_dead = {"a": lambda day: day == 7, "b": lambda day: day >= 6}
    recordings = {
        name(day, 6, r): heard(600, "dead" if is_dead[r](day) else 0, sound=f"{r}{day}")
        for r in "ab"
        for day in (1, 2, 3, 4, 5, 6, 7, 9)
    }
    report(tmp_path, season(tmp_path, recordings, calls, sheet="recorder,site_code\na,Bay\nb,Bay"))
    assert written(tmp_path, "site_presence", "result", "detection_n_validated") == [
        *(("DETECTED", "3"), ("POSSIBLY_DETECTED", "2"), ("POSSIBLY_DETECTED", "0")),
        *(("NOT_AVAILABLE", "0"), ("NOT_DETECTED", "0"), ("NOT_DETECTED", "0")),
        *(("NOT_AVAILABLE", "0"), ("NOT_AVAILABLE", "0"), ("NOT_DETECTED", "0")),
    ]


def test_a_call_is_one_call_at_recorders_whose_clocks_keep_different_zones(tmp_path):
    names = [name(1, 21, "a", ""), name(2, 2, "b", "")]
    sheet = "recorder,site_code,recording_timezone\na,Bay,-05:00\nb,Bay,UTC"
    folder = season(tmp_path, names, [call(filename, 1, C) for filename in names], sheet=sheet)
    assert "different zones" in str(report(tmp_path, folder)["warnings"])
    assert written(tmp_path, "site_presence", "date", "detection_n_validated") == [
        ("2024-05-02", "1")
    ]


def test_calls_are_given_for_each_usable_hour_and_days_by_what_would_settle_them(tmp_path):
    recordings = {name(day): heard(1800, how) for day, how in enumerate([0, "dead", 13, 0], 1)}
    calls = [call(name(1), 1, C), call(name(1), 9, C), call(name(2), 1), call(name(4), 1)]
    report(tmp_path, season(tmp_path, recordings, calls))
    columns = ("usable_hours", "calls_per_hour", "unreviewed_per_hour")
    assert written(tmp_path, "figures/*by_month", "month", *columns) == [
        ("2024-05", "1.5", "1.3333", "0.6667")
    ]
    by_hour = written(tmp_path, "figures/*by_hour_of_day", *columns)
    assert (len(by_hour), by_hour[6][1], by_hour[7][1]) == (24, "1.3333", "")
    kinds = [kind for (kind,) in written(tmp_path, "figures/*calendar", "kind")]
    assert kinds == ["possibly_detected", "could_not_hear", "low_area", "unreviewed"]


def test_what_keeps_a_recorder_from_showing_absence_is_named_with_its_remedy(tmp_path):
    classes = [CLASSES[0] | {"own_threshold": 0.3}]
    threshold, effort = report(tmp_path, season(tmp_path, {name(1): heard(120)}, (), classes))[
        "warnings"
    ]
    assert "above the model's own 0.3" in threshold and "--min_effort_hours=0.0166" in effort


def test_an_audits_estimate_of_recall_is_in_the_page(tmp_path):
    folder = season(tmp_path, [name(1)], [call(name(1), 10)])
    recording = read_results(folder).recordings[name(1)]
    places = [(review_log.AUDIT, 0, 60), (review_log.DETECTION, 10, 12), (review_log.BOX, 30, 31)]
    said = {"channel": 1, "label": "upcall", "verdict": C}
    entries = [
        review_log.Entry(id=kind, kind=kind, start_ms=1000 * a, end_ms=1000 * b, **said).on(
            recording
        )
        for kind, a, b in places
    ]
    review_log.append(folder, entries)
    report(tmp_path, folder)
    assert "Recall of upcall: 50%" in (tmp_path / "report" / "report.html").read_text("utf-8")


def test_recorders_of_one_name_are_told_apart_by_their_scans_also_in_the_sheet(tmp_path):
    first = scan(tmp_path, classes=CLASSES[:1]).rename(tmp_path / "first")
    second = scan(tmp_path, classes=CLASSES[1:])
    assert report(tmp_path, first, second, first)["recorders"] == ["a"]
    elsewhere = scan(tmp_path / "elsewhere", classes=CLASSES[1:])
    sheet = write_sheet(tmp_path / "sheet.csv", "recorder,site_code\nfirst/a,Bay\nscan/a,Cape")
    metrics = report(tmp_path, first, elsewhere, deployments=sheet)
    assert (metrics["recorders"], metrics["warnings"]) == (["first/a", "scan/a"], [])
    sites = set(written(tmp_path, "site_presence", "site_code", "label"))
    assert sites == {("Bay", "upcall"), ("Cape", "<fin>")}


def test_the_newest_remembered_sheet_holds_and_no_scan_is_changed(tmp_path):
    folder = scan(tmp_path)
    before = contents(folder)
    os.utime(table := filled(tmp_path), (1, 1))
    report(tmp_path, folder, deployments=table)
    table.unlink()
    assert report(tmp_path, folder, overwrite=True)["has_pars"] and contents(folder) == before
    newer = write_sheet(tmp_path / "newer.csv", "recorder,site_code\na,Cape")
    remember(folder, deployments=read_sheet(newer).to_json())
    report(tmp_path, folder)
    assert set(written(tmp_path, "site_presence", "site_code")) == {("Cape",)}
    assert written(tmp_path, "deployments", "site_code") == [("Cape",)]
    assert not (tmp_path / "report" / "pars").exists()


def test_a_repeat_changes_nothing_follows_new_verdicts_and_keeps_the_users_files(tmp_path, scans):
    def times():
        return {path: path.stat().st_mtime_ns for path in contents(tmp_path)}

    assert report(tmp_path, *scans)["days"]["DETECTED"] == 1
    before = times()
    report(tmp_path, *scans)
    assert times() == before
    own = [tmp_path / "report" / n for n in ("deployments.csv", "figures/map.png", "clips/a.wav")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    judge(scans[0], [])
    for overwrite in (False, True):
        assert report(tmp_path, scans[0], overwrite=overwrite)["days"]["DETECTED"] == 0
        assert not list((tmp_path / "report").glob("figures/*south*"))
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_a_report_without_a_list_of_its_files_loses_only_its_own_figures(tmp_path):
    unpack("bbe4e29", root := tmp_path / "old")
    (own := root / "report" / "figures" / "01_map_hours.png").touch()
    report(root, scan(tmp_path))
    assert own.exists() and not list(own.parent.glob("*mooring*"))


def test_a_search_and_a_scan_without_clocks_are_refused(tmp_path):
    with pytest.raises(InputError, match="no daily presence"):
        report(tmp_path, season(tmp_path, [name(1)], command="search"))
    with pytest.raises(InputError, match="--time_pattern"):
        report(tmp_path, season(tmp_path, ["a.wav"]))


def test_clips_hold_each_confirmed_call_and_follow_the_verdicts(tmp_path):
    samples = seasons.white(30, 0.001)
    samples[10_500:11_500] += 0.1 * np.sin(np.arange(1000))
    (tmp_path / "audio" / "buoy").mkdir(parents=True)
    soundfile.write(tmp_path / "audio" / name(1), samples, seasons.RATE_HZ)
    calls = [call(name(1), 10, C), call(name(1), 27, C), call(name(1), 20, R), call(name(2), 5, C)]
    folder = season(tmp_path, {name(1): {}, name(2): {}}, calls)
    assert (
        "1 confirmed call(s) have no clip" in report(tmp_path, folder, clips=True)["warnings"][-1]
    )
    (first, _), (last, time) = written(tmp_path, "clips/calls", "clip", "time")
    clips = tmp_path / "report" / "clips"
    sound, rate_hz = soundfile.read(clips / f"{first}.wav")
    assert (len(sound) / rate_hz, time) == (10, "2024-05-01T06:00:27.000+00:00")
    assert np.flatnonzero(abs(sound) > 0.3)[[0, -1]] / rate_hz == pytest.approx(
        [4.5, 5.5], abs=0.01
    )
    judge(folder, calls[1:])
    report(tmp_path, folder)
    assert sorted(path.name for path in clips.glob("buoy*")) == [f"{last}.png", f"{last}.wav"]
    report(tmp_path, folder, clips=False)
    assert not clips.exists()


@pytest.mark.slow
def test_a_dead_day_is_not_drawn_as_a_calm_one():
    hours = pd.DataFrame({"date": ["2024-05-01", "2024-05-02"], "state": ["ok", "dead"]})
    hours = hours.assign(hour=0, confirmed=0, unsure=0, unreviewed=0, effort_s=3600)
    hours = hours.assign(level_db=[-60, -90], listening_area=[1, 0], level_re="full scale")
    _, noise, _, effort = figures.hours_figure(hours, "", "UTC").axes
    np.testing.assert_equal(noise.patches[-1].get_data().values, [-60, np.nan])
    assert [list(patch.get_data().values) for patch in effort.patches] == [[1, 1], [1, 0]]


@pytest.mark.slow
def test_the_command_writes_one_page_without_tensorflow(tmp_path):
    code = "import sys, narw_tf.report.__main__ as r"
    code += "; sys.exit(r.main(sys.argv) or 'tensorflow' in sys.modules)"
    flags = [scan(tmp_path, classes=CLASSES[1:]), f"--output_dir={tmp_path / 'report'}"]
    subprocess.run([sys.executable, "-c", code, *flags], check=True, cwd=ROOT)
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    pictures = sorted((tmp_path / "report" / "figures").glob("*.png"))
    assert page.count('src="data:image/png') == page.count("src=") == len(pictures) == 5
    assert all(path.with_suffix(".csv").exists() for path in pictures)
    assert "&lt;fin&gt;" in page and "<fin>" not in page and "threshold of 0.5" in page
