"""Each day's result, in NOAA's codes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.data.classes import is_call_name
from narw_tf.reviewing.days import NO_DAY, Day
from narw_tf.reviewing.store import STATES

DETECTED, POSSIBLY_DETECTED, NOT_DETECTED, NOT_AVAILABLE = RESULTS = (
    "DETECTED",
    "POSSIBLY_DETECTED",
    "NOT_DETECTED",
    "NOT_AVAILABLE",
)
HEADER = (
    *("recorder", "date", "timezone", "result", "effort_hours", "detection_n_validated"),
    *("n_unsure", "n_rejected", "n_unreviewed", "min_calls", "label", "species", "call_type"),
)

_ONE_CALL_S = 1.0  # An upcall lasts about this long, so nearer windows on a channel hold one.


@dataclass(frozen=True)
class Tally:
    """A day's detections by verdict, and the distinct `calls` among the confirmed ones."""

    day: Day
    result: str
    calls: int
    unreviewed: int
    confirmed: int
    rejected: int
    unsure: int

    @property
    def is_settled(self) -> bool:
        return self.result == DETECTED or not self.unreviewed


def tally_days(
    days: Sequence[Day], rows: pd.DataFrame, states: NDArray[np.int8], min_calls: int
) -> list[Tally]:
    """`rows` are those of a `Review`, and `states` their verdicts."""
    numbers = rows["day"].to_numpy()
    counted = (numbers != NO_DAY) & rows["is_of_interest"].to_numpy()
    cells = numbers[counted] * len(STATES) + states[counted]
    counts = np.bincount(cells, minlength=len(days) * len(STATES)).reshape(-1, len(STATES))
    calls = _distinct_calls(days, rows[counted & (states == STATES.index("confirmed"))])
    tallies = []
    for day, day_calls, day_counts in zip(days, calls, counts.tolist(), strict=True):
        count = dict(zip(STATES, day_counts, strict=True))
        if day_calls >= min_calls:
            result = DETECTED
        elif count["confirmed"] or count["unsure"]:
            result = POSSIBLY_DETECTED
        else:
            result = NOT_DETECTED if day.effort_s and not count["unreviewed"] else NOT_AVAILABLE
        tallies.append(Tally(day, result, day_calls, **count))
    return tallies


def presence_rows(tallies: Sequence[Tally], label: str, min_calls: int) -> list[tuple[object, ...]]:
    codes = ("RIWH", "RW_UPCALL") if is_call_name(label) else ("", "")
    return [
        (
            *(each.day.recorder, each.day.date, each.day.zone_name, each.result),
            *(f"{each.day.effort_s / 3600:.4f}", each.calls, each.unsure, each.rejected),
            *(each.unreviewed, min_calls, label, *codes),
        )
        for each in tallies
    ]


def _distinct_calls(days: Sequence[Day], confirmed: pd.DataFrame) -> list[int]:
    """Windows that overlap on different channels or files of a recorder are one call.

    A call takes at most one window from each, so that a run of calls does not become one.
    """
    ordered = confirmed.sort_values(["day", "moment_s"])
    ends_s = ordered["moment_s"] + (ordered["end_ms"] - ordered["start_ms"]) / 1000
    columns = [ordered[name].tolist() for name in ("day", "filename", "channel", "moment_s")]
    calls = [0] * len(days)
    open_calls: list[tuple[str, float, dict[tuple[str, int], float]]] = []
    for day, filename, channel, start_s, end_s in zip(*columns, ends_s.tolist(), strict=True):
        recorder, source = days[day].recorder, (filename, channel)
        open_calls = [call for call in open_calls if call[0] == recorder and start_s < call[1]]
        for _, _, heard_s in open_calls:
            if start_s - heard_s.setdefault(source, start_s) < _ONE_CALL_S:
                break
        else:
            open_calls.append((recorder, end_s, {source: start_s}))
            calls[day] += 1
    return calls
