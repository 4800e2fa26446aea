"""Absence needs evidence."""

import pytest

from tests.presence.seasons import FIN, UPCALL, C, call, heard, name, presence, season


def test_a_day_that_could_not_hear_has_no_result_and_says_why(tmp_path):
    days = {name(n): heard(3600, how) for n, how in enumerate([0, "dead", 20, "clipped"], 1)}
    folder = season(tmp_path, days | {name(6): heard(60)})
    short = "too little usable effort: 0 s of the 30 min needed"
    assert presence(folder, "result", "usable_hours", "reason") == [
        ("NOT_DETECTED", "1.0000", ""),
        ("NOT_AVAILABLE", "0.0000", f"hydrophone dead for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", f"masked by noise for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", f"clipped for 1.0 h; {short}"),
        ("NOT_AVAILABLE", "0.0000", "no effort"),
        ("NOT_AVAILABLE", "0.0167", short.replace("0 s", "60 s")),
    ]
    assert presence(folder, "listening_area")[:5] == ["1.0000", *["0.0000"] * 3, ""]


def test_a_duty_cycled_day_needs_half_of_its_usual_effort_unless_told(tmp_path):
    names = [name(day, hour) for day, count in [(1, 11), (2, 24), (3, 12)] for hour in range(count)]
    folder = season(tmp_path, {filename: heard(120) for filename in names})
    assert presence(folder, "result") == ["NOT_AVAILABLE", "NOT_DETECTED", "NOT_DETECTED"]
    results = presence(folder, "result", min_effort_hours=0.5)
    assert results == ["NOT_AVAILABLE", "NOT_DETECTED", "NOT_AVAILABLE"]


def test_a_recorder_that_takes_minutes_a_day_is_told_a_remedy_that_works(tmp_path):
    folder = season(tmp_path, {name(1): heard(180), name(2): heard(180)})
    (result, reason), _ = presence(folder, "result", "reason")
    hours = float(reason.partition("--min_effort_hours=")[2])
    assert (result, hours) == ("NOT_AVAILABLE", 0.025)
    assert (
        presence(folder, "result", "reason", min_effort_hours=hours) == [("NOT_DETECTED", "")] * 2
    )


def test_noise_shrinks_the_listening_area_and_under_a_tenth_is_named(tmp_path):
    folder = season(tmp_path, {name(n): heard(600, db) for n, db in enumerate([0, 6, 0, 13, 0], 1)})
    areas = [presence(folder, "listening_area", spreading=n)[1] for n in (15, 20, 10)]
    assert areas == ["0.1585", "0.2512", "0.0631"]
    assert presence(folder, "reason") == ["", "", "", "noise left 2% of the listening area", ""]


@pytest.mark.parametrize(
    ("levels_db", "step", "named"),
    [
        ([20] * 7 + [0] * 7, "down by 20 dB on 2024-05-08", range(7)),
        ([0, 2, 1, 13, 11, 12, 14], "up by 12 dB on 2024-05-04", range(3, 7)),
        ([20] * 5 + [0], "down by 20 dB on 2024-05-06", range(5)),
        ([0] * 5 + [20, 20] + [0] * 5, "steps", []),
        ([0] * 5 + [20], "steps", []),
    ],
)
def test_a_lasting_step_is_named_on_the_days_that_it_spoils(tmp_path, levels_db, step, named):
    folder = season(tmp_path, {name(n): heard(600, db) for n, db in enumerate(levels_db, 1)})
    assert [n for n, text in enumerate(presence(folder, "reason")) if step in text] == list(named)


def test_a_threshold_above_the_models_own_shows_no_absence(tmp_path):
    classes = [UPCALL | {"threshold": 0.8, "own_threshold": 0.5}]
    classes.append(FIN | {"threshold": 0.5, "own_threshold": 0.5})
    assert presence(season(tmp_path, [name(1)], (), classes), "result", "reason") == [
        ("NOT_AVAILABLE", "the threshold 0.8 is above the model's own 0.5"),
        ("NOT_DETECTED", ""),
    ]


def test_confirmed_calls_count_on_a_dead_day(tmp_path):
    calls = [call(name(1), s, C) for s in (1, 11, 21)]
    assert presence(season(tmp_path, {name(1): heard(600, "dead")}, calls), "result") == [
        "DETECTED"
    ]


def test_an_array_hears_as_well_as_its_best_channel(tmp_path):
    days = {name(1): heard(3600, 0, 0, 0, 0), name(2): heard(3600, "dead", 6, 20, 9)}
    assert presence(season(tmp_path, days), "usable_hours", "listening_area")[1] == (
        "1.0000",
        "0.1585",
    )


def test_an_hour_that_spans_midnight_is_shared_between_its_days(tmp_path):
    hours = {name(1, n): heard(3600, how) for n, how in enumerate(["dead", 0, "dead"], 17)}
    days = presence(season(tmp_path, hours), "effort_hours", "usable_hours", timezone="+05:30")
    assert days == [("1.5000", "0.5000")] * 2


@pytest.mark.parametrize(
    ("failure", "result", "words"),
    [
        ("unreadable", "NOT_DETECTED", "unreadable"),
        ("not_fetched", "NOT_AVAILABLE", "could not be fetched"),
        ("not_scanned", "NOT_AVAILABLE", "not scanned yet"),
    ],
)
def test_a_day_with_a_lost_file_says_so(tmp_path, failure, result, words):
    folder = season(tmp_path, {name(1): heard(), name(1, 9): {"info": None, "failure": failure}})
    assert presence(folder, "result", "reason") == [(result, f"1 file {words}")]


def test_effort_whose_conditions_are_unknown_says_so(tmp_path):
    folder = season(tmp_path, {name(1): {"duration_s": 600}})
    assert presence(folder, "usable_hours", "reason") == [("", "conditions not measured")]
