"""Absence needs evidence."""

import pytest

from narw_tf import InputError
from narw_tf.outputs import write_csv
from tests.presence.test_daily import C, presence
from tests.review.folders import Tab, detection, scanned, update, write_folder

HEADER = "recorder channel start_time seconds state noise_rise_db level_p50_db level_re"
HEADER += " low_hz high_hz filename offset_s"


def name(day, hour=0):
    return f"buoy/202405{day:02}T{hour:02}0000Z.wav"


def hour(day, hour=0, state="ok", rise_db=0, seconds=3600, channel=1, band_hz=(26, 438)):
    start = f"2024-05-{day:02}T{hour:02}:00:00+00:00"
    return "buoy", channel, start, seconds, state, rise_db, -60, "full scale", *band_hz, "", ""


def measured(root, hours, detections=(), effort=(), **config):
    files = {(name(int(h[2][8:10]), int(h[2][11:13])), h[3], h[1]) for h in hours}
    effort = [*(scanned(*each) for each in sorted(files)), *effort]
    folder = write_folder(root, detections, effort, sensitivity_db=None, **config)
    write_csv(folder / "conditions.csv", HEADER.split(), hours)
    return folder


def test_a_day_that_could_not_hear_has_no_result_and_says_why(tmp_path):
    hours = [hour(1), hour(2, state="dead"), hour(3, state="masked"), hour(4, state="clipped")]
    update(folder := measured(tmp_path, [*hours, hour(6, seconds=5)]))
    short = "too little usable effort: 0 s of the 30 min needed"
    assert presence(folder, "result", "usable_hours", "listening_area", "reason") == [
        ("NOT_DETECTED", "1.0000", "1.0000", ""),
        ("NOT_AVAILABLE", "0.0000", "0.0000", f"hydrophone dead for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", "0.0000", f"masked by noise for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", "0.0000", f"clipped for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", "", "no effort"),
        ("NOT_AVAILABLE", "0.0014", "1.0000", short.replace("0 s", "5 s")),
    ]


def test_a_duty_cycled_day_needs_half_of_its_usual_effort_unless_told(tmp_path):
    hours = [hour(day, h, seconds=120) for day, n in [(1, 11), (2, 24), (3, 12)] for h in range(n)]
    update(folder := measured(tmp_path, hours))
    assert presence(folder, "result") == ["NOT_AVAILABLE", "NOT_DETECTED", "NOT_DETECTED"]
    for settings in ({"min_effort_hours": 0.5}, {}):
        update(folder, **settings)
        assert presence(folder, "result") == ["NOT_AVAILABLE", "NOT_DETECTED", "NOT_AVAILABLE"]


def test_seconds_of_audio_never_show_absence_by_default(tmp_path):
    update(folder := measured(tmp_path, [hour(1, seconds=60), hour(2, seconds=60)]))
    assert presence(folder, "result") == ["NOT_AVAILABLE"] * 2


@pytest.mark.parametrize(("spreading", "area"), [(None, "0.1585"), (20, "0.2512"), (10, "0.0631")])
def test_noise_shrinks_the_listening_area(tmp_path, spreading, area):
    update(folder := measured(tmp_path, [hour(1, rise_db=6)]), spreading=spreading)
    assert presence(folder, "listening_area") == [area]


def test_confirmed_calls_count_on_a_masked_day(tmp_path):
    calls = [detection(name(1), s) for s in (1, 11, 21)]
    Tab(folder := measured(tmp_path, [hour(1, state="masked")], calls)).judge(C, C, C)
    assert presence(folder, "result") == ["DETECTED"]


def test_an_array_hears_as_well_as_its_best_channel(tmp_path):
    channels = [("dead", ""), ("ok", 7.5), ("masked", 20), ("ok", 9)]
    hours = [hour(1, 0, *each, channel=n) for n, each in enumerate(channels, 1)]
    update(folder := measured(tmp_path, hours))
    assert presence(folder, "usable_hours", "listening_area") == [("1.0000", "0.1000")]


def test_an_hour_that_spans_midnight_is_shared_between_its_days(tmp_path):
    folder = measured(tmp_path, [hour(1, 17, "dead"), hour(1, 18), hour(1, 19, "dead")])
    update(folder, timezone="+05:30")
    assert presence(folder, "effort_hours", "usable_hours") == [("1.5000", "0.5000")] * 2


def test_a_day_with_an_unreadable_file_says_so(tmp_path):
    update(
        folder := measured(
            tmp_path, [hour(1)], effort=[scanned(name(1, 5), 0, status="unreadable")]
        )
    )
    assert presence(folder, "result", "reason") == [("NOT_DETECTED", "1 file unreadable")]


def test_each_class_has_the_conditions_of_its_band_its_effort_and_its_models_codes(tmp_path):
    classes = [
        {"label": "upcall", "band_hz": [26, 438], "species": "", "call_type": ""},
        {"label": "fin", "band_hz": [15, 28], "species": "FIWH", "call_type": "FIWH_20HZ"},
    ]
    hours = [hour(1), hour(1, state="masked", band_hz=(15, 28)), hour(2, band_hz=(15, 28))]
    more = {"unscanned_labels": ["", '["upcall"]']}
    names = ["noise", "upcall", "fin"]
    update(folder := measured(tmp_path, hours, more=more, classes=classes, class_names=names))
    assert presence(folder, "label", "species", "effort_hours", "result") == [
        ("upcall", "", "1.0000", "NOT_DETECTED"),
        ("fin", "FIWH", "1.0000", "NOT_AVAILABLE"),
        ("upcall", "", "0.0000", "NOT_AVAILABLE"),
        ("fin", "FIWH", "1.0000", "NOT_DETECTED"),
    ]


@pytest.mark.parametrize(("label", "species"), [("Up-call", "RIWH"), ("positive", ""), ("1", "")])
def test_an_earlier_scan_is_of_right_whales_only_if_its_class_is_the_upcall(
    tmp_path, label, species
):
    update(folder := write_folder(tmp_path, [], [scanned(name(1))], class_names=["noise", label]))
    assert presence(folder, "species") == [species]


@pytest.mark.parametrize(("max_delay_s", "calls"), [(None, "6"), (3, "4"), (5, "2")])
def test_arrivals_within_the_delay_are_one_call(tmp_path, max_delay_s, calls):
    arrivals = [(s + delay_s, n) for s in (10, 40) for n, delay_s in enumerate((0, 2.4, 5.2), 1)]
    folder = write_folder(tmp_path, [detection(name(1), s, channel=n) for s, n in arrivals])
    Tab(folder).judge(*[C] * 6)
    update(folder, max_delay_s=max_delay_s)
    assert presence(folder, "detection_n_validated") == [calls]


def test_lost_or_damaged_conditions_are_refused(tmp_path):
    folder = measured(tmp_path, [hour(1, state="fine")])
    with pytest.raises(InputError, match="row 2: 'state' is 'fine'"):
        update(folder)
    (folder / "conditions.csv").unlink()
    with pytest.raises(InputError, match=r"conditions\.csv cannot be read"):
        update(folder)


def test_hours_that_were_removed_from_the_conditions_are_not_usable(tmp_path):
    update(folder := measured(tmp_path, [hour(1)], effort=[scanned(name(2), 3600)]))
    assert presence(folder, "result") == ["NOT_DETECTED", "NOT_AVAILABLE"]
