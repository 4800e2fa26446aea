"""From verdicts to a day's result."""

import pytest

import narw_tf
from narw_tf.presence.daily import HEADER
from tests.presence.seasons import FIN, UPCALL, C, R, U, call, heard, name, presence, season

FIRST, OVERLAPPING = name(1), "buoy/20240501T060010Z.wav"


@pytest.mark.parametrize(
    ("verdicts", "result", "reason"),
    [
        ((None,) * 4, "NOT_AVAILABLE", "4 unreviewed"),
        ((R, R, R, None), "NOT_AVAILABLE", "1 unreviewed"),
        ((R, R, R, R), "NOT_DETECTED", ""),
        ((R, R, R, U), "POSSIBLY_DETECTED", ""),
        ((C, C, U, U), "POSSIBLY_DETECTED", ""),
        ((C, None, None, None), "POSSIBLY_DETECTED", "3 unreviewed"),
        ((C, C, None, C), "DETECTED", ""),
    ],
)
def test_a_days_result_follows_from_its_verdicts(tmp_path, verdicts, result, reason):
    calls = [call(FIRST, 10 * n, verdict) for n, verdict in enumerate(verdicts)]
    counts = (str(verdicts.count(verdict)) for verdict in (C, U, R, None))
    assert presence(season(tmp_path, [FIRST], calls), *HEADER) == [
        (
            *("buoy", "2024-05-01", "UTC", result, "0.1667", *counts, "3"),
            *("upcall", "RIWH", "RW_UPCALL", "0.1667", "1.0000", reason),
        )
    ]


def test_a_notebook_gets_the_days_as_numbers(tmp_path):
    folder = season(tmp_path, [FIRST, name(3)], [call(FIRST, 1, C)])
    days = narw_tf.open_scan(folder).presence
    assert list(days["result"]) == ["POSSIBLY_DETECTED", "NOT_AVAILABLE", "NOT_DETECTED"]
    assert list(days["listening_area"].fillna(-1)) == [1, -1, 1]
    assert presence(folder, "result", min_calls=1)[0] == "DETECTED"


@pytest.mark.parametrize(
    ("windows", "calls"),
    [
        ([(FIRST, 10, 1), (FIRST, 10.1, 2), (FIRST, 11.4, 3)], ["1"]),
        ([(FIRST, 10, 1), (FIRST, 12, 2)], ["2"]),
        ([(FIRST, 10, 1), (FIRST, 11.5, 1), (FIRST, 13, 1)], ["3"]),
        ([(FIRST, s + 1.2 * (c - 1), c) for s in (10, 12, 14) for c in (1, 2)], ["3"]),
        ([(FIRST, 10, 1), (OVERLAPPING, 0.2, 1)], ["1"]),
        ([(FIRST, 10, 1), (name(1, recorder="glider"), 10, 1)], ["1", "1"]),
        ([("a/20240501T235950Z.wav", 9.9, 1), ("a/20240501T235950Z.wav", 10.1, 2)], ["1", "0"]),
    ],
)
def test_a_call_on_several_channels_counts_once(tmp_path, windows, calls):
    recordings = {filename: heard(600, 0, 0, 0) for filename, _, _ in windows}
    folder = season(tmp_path, recordings, [call(n, s, C, channel) for n, s, channel in windows])
    assert presence(folder, "detection_n_validated") == calls
    assert "NOT_DETECTED" not in presence(folder, "result")


def test_arrivals_within_the_delay_are_one_call(tmp_path):
    arrivals = [(s + delay_s, n) for s in (10, 40) for n, delay_s in enumerate((0, 2.4, 5.2), 1)]
    calls = [call(FIRST, s, C, channel) for s, channel in arrivals]
    folder = season(tmp_path, {FIRST: heard(600, 0, 0, 0)}, calls)
    counts = [presence(folder, "detection_n_validated", max_delay_s=s)[0] for s in (0, 3, 5)]
    assert counts == ["6", "4", "2"]


@pytest.mark.parametrize(
    ("other_label", "results"),
    [
        ("upcall", ["DETECTED", "NOT_DETECTED"]),
        *((text, ["NOT_DETECTED"] * 2) for text in ("whale", "call", "NARW", "up-call", "RIWH")),
    ],
)
def test_another_label_counts_only_if_it_is_exactly_a_class(tmp_path, other_label, results):
    calls = [call(FIRST, s, R, label="fin", other_label=other_label) for s in (1, 11, 21)]
    assert presence(season(tmp_path, [FIRST], calls, [UPCALL, FIN]), "result") == results


def test_another_tools_detections_show_calls_but_no_absence(tmp_path):
    calls = [call(FIRST, 1, C), call(name(2), 1, R)]
    folder = season(tmp_path, [FIRST, name(2)], calls, command="review")
    assert presence(folder, "result", "reason") == [
        ("POSSIBLY_DETECTED", "effort unknown"),
        ("NOT_AVAILABLE", "effort unknown"),
    ]
