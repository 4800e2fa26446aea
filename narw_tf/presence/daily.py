"""Each day's result in NOAA's codes, and the rows of `presence.csv`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from narw_tf.annotations.formats.reviewed import CONFIRMED, VERDICTS
from narw_tf.data.classes import is_call_name, name_key
from narw_tf.presence.days import NO_DAY, Day

PRESENCE_FILE = "presence.csv"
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
class DailyPresence:
    """A day's detections, by verdict, and the distinct `calls` among the confirmed ones."""

    day: Day
    min_calls: int
    calls: int
    detections: int
    confirmed: int
    rejected: int
    unsure: int

    @property
    def unreviewed(self) -> int:
        return self.detections - self.confirmed - self.rejected - self.unsure

    @property
    def result(self) -> str:
        if self.calls >= self.min_calls:
            return DETECTED
        if self.confirmed or self.unsure:
            return POSSIBLY_DETECTED
        return NOT_DETECTED if self.day.effort_s and not self.unreviewed else NOT_AVAILABLE

    @property
    def is_settled(self) -> bool:
        """Whether the day needs no more verdicts."""
        return self.result == DETECTED or not self.unreviewed


def daily_presence(days: Sequence[Day], calls: pd.DataFrame, min_calls: int) -> list[DailyPresence]:
    """Count one class's detections for each day.

    Args:
        days: As `Calendar.place` returns them.
        calls: `filename`, `channel`, `start_ms`, `end_ms` and `verdict`, and the `day` and
            `moment_s` from `Calendar.place`. A row without one of the `VERDICTS` is unreviewed.
        min_calls: The confirmed calls that make a day `DETECTED`.
    """
    numbers = calls["day"].to_numpy()
    in_a_day = numbers != NO_DAY
    judged = {name: in_a_day & (calls["verdict"] == name).to_numpy() for name in VERDICTS}
    counts = {
        name: np.bincount(numbers[rows], minlength=len(days)).tolist()
        for name, rows in {"detections": in_a_day, **judged}.items()
    }
    counts["calls"] = _distinct_calls(days, calls[judged[CONFIRMED]])
    return [
        DailyPresence(day, min_calls, **{name: counts[name][number] for name in counts})
        for number, day in enumerate(days)
    ]


def labels_of_interest(
    model_labels: Sequence[str], detected: Collection[str], judged: Collection[str]
) -> set[str]:
    """The labels that count towards the presence of the first of a model's classes.

    Args:
        detected: The labels in the scan. Unless it is another class's, one that was edited counts.
        judged: The labels of verdicts, which may be about an earlier model's classes.
    """
    label, *others = model_labels
    synonyms = {
        each
        for each in judged
        if name_key(each) == name_key(label) or (is_call_name(each) and is_call_name(label))
    }
    return synonyms.union(detected).difference(others)


def presence_rows(presence: Sequence[DailyPresence], label: str) -> list[tuple[object, ...]]:
    """The cells under `HEADER`."""
    codes = ("RIWH", "RW_UPCALL") if is_call_name(label) else ("", "")
    return [
        (
            *(each.day.recorder, each.day.date, each.day.zone_name, each.result),
            *(f"{each.day.effort_s / 3600:.4f}", each.calls, each.unsure, each.rejected),
            *(each.unreviewed, each.min_calls, label, *codes),
        )
        for each in presence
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
