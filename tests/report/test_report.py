"""The report of two recorders and two species."""

import csv
import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from narw_tf import InputError, ReportConfig, write_report
from narw_tf.models.metadata import read_metadata
from narw_tf.report import figures as presence_figures
from tests.presence.test_daily import C, R
from tests.review.folders import Tab, detection, read_csv, scanned, update, write_folder
from tests.support import ROOT

MODEL = {"threshold": 0.5, "model": "m", "model_sha256": "ab" * 32, "sample_rate_hz": 1000}
CLASSES = [
    {"label": "upcall", "band_hz": [26, 438], "species": "RIWH", "call_type": "RW_UPCALL", **MODEL},
    {"label": "<fin>", "band_hz": [15, 28], "species": "FIWH", "call_type": "FIWH_20HZ", **MODEL},
]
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
        for name in ("calendar_figure", "hours_figure", "comparison_figure"):
            monkeypatch.setattr(presence_figures, name, lambda *_, **__: blank)


def scan(root, recorder, zone="Z", classes=CLASSES):
    """Ten minutes every six hours on 1, 2 and 4 May, with three calls of each class."""
    names = [
        f"{recorder}/202405{d:02}T{h:02}0000{zone}.wav" for d in (1, 2, 4) for h in (3, 9, 15, 21)
    ]
    calls = [
        detection(names[4 * n], s, label=each["label"])
        for n, each in enumerate(classes)
        for s in (1, 11, 21)
    ]
    more = {"sample_rate_hz": [48_000] * 12, "channels": [1] * 12, "bit_depth": [24] * 12}
    labels = ["noise", *(each["label"] for each in classes)]
    effort = [scanned(name, 600) for name in names]
    return write_folder(root, calls, effort, more, class_names=labels, classes=classes)


@pytest.fixture
def scans(tmp_path):
    folders = [scan(tmp_path / name, name) for name in ("north", "south")]
    Tab(folders[0]).judge(C, C, C, C, R, R)
    return folders


def report(tmp_path, scans, **settings):
    return write_report(ReportConfig(directories=scans, output_dir=tmp_path / "report", **settings))


def filled(tmp_path, rows=({"recorder": "a"},), delimiter=",", **changes):
    """The rows with all that only the user knows, as a spreadsheet saves them."""
    rows = [
        row | dict.fromkeys(WORDS.split(), row["recorder"].upper()) | ANSWERS | changes
        for row in rows
    ]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return tmp_path / "table.csv"


def pars(tmp_path, name):
    return read_csv(tmp_path / "report" / "pars" / f"{name}.csv")


def test_the_table_to_fill_in_holds_what_the_audio_tells_and_no_more(tmp_path, scans):
    report(tmp_path, scans)
    north, _ = read_csv(tmp_path / "report" / "deployments.csv")
    assert {name: cell for name, cell in north.items() if cell} == {
        "recorder": "north",
        "monitoring_start_datetime": "2024-05-01T03:00:00+00:00",
        "monitoring_end_datetime": "2024-05-04T21:10:00+00:00",
        **{"recording_duration_secs": "600", "recording_interval_secs": "21600"},
        **{"recording_sample_rate_khz": "48", "recording_bit_depth": "24"},
        **{"recording_n_channels": "1", "recording_timezone": "UTC"},
        "analysis_processing_code": "POST_PROCESSED",
    }
    assert not (tmp_path / "report" / "pars").exists()


def test_pars_of_two_recorders_and_two_species_pass_the_rules(tmp_path, scans):
    report(tmp_path, scans)
    table = filled(tmp_path, read_csv(tmp_path / "report" / "deployments.csv"))
    warnings = report(tmp_path, scans, deployments=table).metrics["warnings"]
    assert all("conditions were not measured" in each for each in warnings)
    for name, fields in REQUIRED.items():
        assert all(row[field] for row in pars(tmp_path, name) for field in fields.split())
    assert [row["deployment_longitude"] for row in pars(tmp_path, "metadata")] == ["-70.25"] * 2
    days = pars(tmp_path, "detectiondata")
    for row in days:
        edges = ("analysis_start", "detection_start", "detection_end", "analysis_end")
        times = [datetime.fromisoformat(row[f"{edge}_datetime"]) for edge in edges]
        assert times == sorted(times) and all(time.tzinfo for time in times)
    columns = ("sound_source_code", "result_code", "n_validated", "effort_secs")
    assert [tuple(row[f"detection_{name}"] for name in columns) for row in days[:8]] == [
        ("RIWH", "DETECTED", "3", "2400"),
        ("RIWH", "NOT_DETECTED", "0", "2400"),
        ("RIWH", "NOT_AVAILABLE", "", "0"),
        ("RIWH", "NOT_DETECTED", "0", "2400"),
        ("FIWH", "NOT_DETECTED", "0", "2400"),
        ("FIWH", "POSSIBLY_DETECTED", "1", "2400"),
        ("FIWH", "NOT_AVAILABLE", "", "0"),
        ("FIWH", "NOT_DETECTED", "0", "2400"),
    ]
    assert [row["analysis_max_frequency_khz"] for row in days[::4]] == ["0.438", "0.028"] * 2
    assert days[8]["detection_result_code"] == "NOT_AVAILABLE"  # Nobody has reviewed the south.


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("site_code", text) for text in ("", "n/a", "#REF!", "A,B")),
        *(("deployment_latitude", text) for text in ("91", "42 N", "nan")),
        *(("deployment_water_depth_m", text) for text in ("-1", "1,200")),
        ("recording_sample_rate_khz", "48000"),
        ("recording_bit_depth", "16.5"),
        ("deployment_code", "SAME"),
        ("analysis_processing_code", "LATER"),
        *(("monitoring_end_datetime", text) for text in ("2024-05-05 00:00", "2020-01-01T00:00Z")),
    ],
)
def test_a_value_that_breaks_a_rule_is_named_and_no_pars_is_written(tmp_path, field, value):
    names = "ab" if value == "SAME" else "a"
    scans = [scan(tmp_path / name, name, classes=CLASSES[:1]) for name in names]
    table = filled(tmp_path, [{"recorder": name} for name in names], **{field: value})
    with pytest.raises(InputError, match=rf"table\.csv, row \d.*{field}"):
        report(tmp_path, scans, deployments=table)
    assert not (tmp_path / "report" / "pars").exists()


def test_the_table_gives_the_zone_that_names_lack_and_the_position_of_the_night(tmp_path):
    scans = [scan(tmp_path, "a", zone="", classes=CLASSES[:1])]
    table = filled(tmp_path, delimiter=";", recording_timezone="-05:00", deployment_latitude="42,4")
    assert "time zone" not in str(report(tmp_path, scans, deployments=table).metrics["warnings"])
    (row,) = pars(tmp_path, "metadata")
    assert row["recording_timezone"] == "UTC-05:00"
    assert (row["monitoring_start_datetime"], row["deployment_latitude"]) == (
        "2024-05-01T03:00:00-05:00",
        "42.4",
    )
    hours = read_csv(tmp_path / "report" / "figures" / "01_a_upcall_hours.csv")[:24]
    assert [int(h["hour"]) for h in hours if float(h["night_share"]) < 0.5] == list(range(5, 19))
    assert [(h["hour"], h["unreviewed"]) for h in hours if h["unreviewed"] != "0"] == [("3", "3")]


@pytest.mark.parametrize(
    ("zone", "changes", "warning"),
    [
        ("Z", {"monitoring_end_datetime": "2024-05-02T12:00Z"}, "2 scanned day(s) lie outside"),
        ("Z", {"recording_bit_depth": "16"}, "is '16', but the scan says 24"),
        ("Z", {"deployment_platform_type_code": "WAVE_GLIDER"}, "gpsdata.csv"),
        ("Z", {"deployment_water_depth_m": "1.200"}, "deeper than the water"),
        ("", {"recording_timezone": "UTC+1"}, "under the date before"),
    ],
)
def test_values_that_pass_the_rules_but_are_in_doubt_are_warned_of(
    tmp_path, zone, changes, warning
):
    scans = [scan(tmp_path, "a", zone, CLASSES[:1])]
    metrics = report(tmp_path, scans, deployments=filled(tmp_path, **changes)).metrics
    assert warning in metrics["warnings"][-1]


@pytest.mark.parametrize("is_bundled", [True, False])
def test_a_scan_that_states_no_band_has_its_models_or_asks_for_one(tmp_path, is_bundled):
    effort = [scanned("a/20240501T030000Z.wav", 600)]
    sha256 = read_metadata("bundled-1").sha256 if is_bundled else "ab" * 32
    report(tmp_path, scans := [write_folder(tmp_path, [], effort, model_sha256=sha256)])
    (row,) = read_csv(tmp_path / "report" / "deployments.csv")
    assert ("analysis_max_frequency_khz" in row) != is_bundled
    row = {name: cell or "1" for name, cell in row.items()}
    report(tmp_path, scans, deployments=filled(tmp_path, [row]))
    (day,) = pars(tmp_path, "detectiondata")
    assert day["analysis_max_frequency_khz"] == ("0.4375" if is_bundled else "1")


def test_a_class_without_a_species_is_left_out_of_pars(tmp_path):
    scans = [scan(tmp_path, "a", classes=[CLASSES[0], CLASSES[1] | {"species": ""}])]
    metrics = report(tmp_path, scans, deployments=filled(tmp_path)).metrics
    assert "<fin> is not in the PARS files" in str(metrics["warnings"])
    assert {row["analysis_sound_source_codes"] for row in pars(tmp_path, "detectiondata")} == {
        "RIWH"
    }


def test_scans_are_one_recorder_only_if_they_hold_the_same_files(tmp_path):
    first = scan(tmp_path, "a", classes=CLASSES[:1]).rename(tmp_path / "first")
    second = scan(tmp_path, "a", classes=CLASSES[1:])
    assert report(tmp_path, [first, second, first]).metrics["recorders"] == ["a"]
    elsewhere = scan(tmp_path / "elsewhere", "a", classes=CLASSES[1:])
    assert report(tmp_path, [first, elsewhere]).metrics["recorders"] == ["first/a", "out/a"]


def test_a_repeat_changes_nothing_follows_new_verdicts_and_keeps_the_users_table(tmp_path, scans):
    def times():
        return {
            p: p.stat().st_mtime_ns for p in tmp_path.rglob("*.*") if p.suffix != ".lock" != p.name
        }

    assert report(tmp_path, scans).metrics["days"]["DETECTED"] == 1
    before = times()
    report(tmp_path, scans)
    assert times() == before
    (table := tmp_path / "report" / "deployments.csv").write_text("recorder,site_code\nnorth,A")
    update(scans[0], min_calls=1)
    assert report(tmp_path, scans, overwrite=True).metrics["days"]["DETECTED"] == 2
    assert table.read_text().endswith("north,A")
    with pytest.raises(InputError, match="no row for the recorder south"):
        report(tmp_path, scans, deployments=table)


def test_a_search_and_a_scan_without_clocks_are_refused(tmp_path):
    with pytest.raises(InputError, match="no daily presence"):
        report(tmp_path, [write_folder(tmp_path, [detection("a.wav", 1)], command="search")])
    with pytest.raises(InputError, match="--time_pattern"):
        report(tmp_path, [write_folder(tmp_path, [detection("a.wav", 1)])])


@pytest.mark.slow
def test_a_dead_day_is_not_drawn_as_a_calm_one():
    hours = pd.DataFrame({"date": ["2024-05-01", "2024-05-02"], "state": ["ok", "dead"]})
    hours = hours.assign(hour=0, confirmed=0, unsure=0, unreviewed=0, effort_s=3600)
    hours = hours.assign(level_db=[-60, -90], listening_area=[1, 0])
    _, noise, _, effort = presence_figures.hours_figure(hours, "", "UTC", "full scale").axes
    np.testing.assert_equal(noise.patches[-1].get_data().values, [-60, np.nan])
    assert [list(each.get_data().values) for each in effort.patches] == [[1, 1], [1, 0]]


@pytest.mark.slow
def test_the_command_writes_one_page_without_tensorflow(tmp_path):
    code = (
        "import sys, narw_tf.report as r; sys.exit(r.main(sys.argv) or 'tensorflow' in sys.modules)"
    )
    flags = [scan(tmp_path, "a", classes=CLASSES[1:]), f"--output_dir={tmp_path / 'report'}"]
    subprocess.run([sys.executable, "-c", code, *flags], check=True, cwd=ROOT)
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    figures = sorted((tmp_path / "report" / "figures").glob("*.png"))
    assert page.count('src="data:image/png') == page.count("src=") == len(figures) == 3
    assert all(path.with_suffix(".csv").exists() for path in figures)
    assert "&lt;fin&gt;" in page and "<fin>" not in page
    assert "conditions were not measured" in page and "threshold of 0.5" in page
