"""Each day's result for each class, in NOAA's codes, and the rows of `presence.csv`."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from narw_tf.annotations.formats.reviewed import CONFIRMED, REJECTED, UNSURE
from narw_tf.clips.classes import is_call_name, name_key
from narw_tf.presence.days import NO_DAY, Calendar, Day
from narw_tf.presence.listening import Listening, daily_listening
from narw_tf.presence.rule import Rule
from narw_tf.scan.results import ScanResults, SoundClass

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
    *("usable_hours", "listening_area", "reason"),
)

_PEAK_ERROR_S = 0.5  # How much the peaks of one call's windows differ, beyond its delay.


class DailyPresence(NamedTuple):
    """A day's detections of a class, by verdict, and the distinct `calls` among the confirmed."""

    day: Day
    sound: SoundClass
    listening: Listening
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
        is_absent = self.listening.shows_absence and not self.unreviewed
        return NOT_DETECTED if is_absent else NOT_AVAILABLE

    @property
    def is_settled(self) -> bool:
        """Whether the day needs no more verdicts."""
        return self.result == DETECTED or not self.unreviewed

    @property
    def reason(self) -> str:
        """Why the day has no result, or what limits the one that it has."""
        waiting = [] if self.is_settled else [f"{self.unreviewed:,} unreviewed"]
        return "; ".join([*self.listening.notes, *waiting])


class Presence:
    """The effort of a scan's days, which verdicts do not change, against which calls are counted.

    Args:
        days: As `calendar.place` returns them.
    """

    def __init__(
        self, scan: ScanResults, calendar: Calendar, days: Sequence[Day], rule: Rule
    ) -> None:
        self.days, self.rule, self.sounds = days, rule, scan.classes
        self._detected = set(scan.detections["label"].unique())
        self._listening = {
            sound.label: daily_listening(scan, calendar, days, sound, rule) for sound in self.sounds
        }

    def labels_of(self, label: str, labels: Collection[str]) -> list[str]:
        """Return those of the labels that count as the class of this label.

        Verdicts may have an earlier model's word for it. A label that was edited in the scan's
        table, and is no other class's, counts as the first class.
        """
        return [each for each in labels if self._class_of(each) == label]

    def count(self, calls: pd.DataFrame) -> dict[str, list[DailyPresence]]:
        """Return each day's presence, by the label of each class.

        Args:
            calls: `filename`, `channel`, `start_ms`, `end_ms`, `label` and `verdict`, and the
                `day` and `moment_s` from `Calendar.place`. Any other verdict than `confirmed`,
                `rejected` or `unsure` is unreviewed.
        """
        numbers, (codes, labels) = calls["day"].to_numpy(), pd.factorize(calls["label"])
        judged = [(calls["verdict"] == name).to_numpy() for name in (CONFIRMED, REJECTED, UNSURE)]
        classes, counted = [self._class_of(each) for each in labels], {}
        for sound in self.sounds:
            own = np.array([each == sound.label for each in classes], bool)[codes]
            own &= numbers != NO_DAY
            distinct = _distinct_calls(self.days, calls[own & judged[0]], sound, self.rule)
            counts = [
                np.bincount(numbers[rows], minlength=len(self.days)).tolist()
                for rows in (own, *(own & each for each in judged))
            ]
            rows = zip(self.days, self._listening[sound.label], distinct, *counts, strict=True)
            counted[sound.label] = [
                DailyPresence(day, sound, listening, self.rule.min_calls, *day_counts)
                for day, listening, *day_counts in rows
            ]
        return counted

    def _class_of(self, label: str) -> str | None:
        names = [sound.label for sound in self.sounds]
        candidates = (
            *(name for name in names if name == label),
            *(name for name in names if name_key(name) == name_key(label)),
            *(name for name in names if is_call_name(name) and is_call_name(label)),
            names[0] if label in self._detected else None,
        )
        return candidates[0]


def presence_rows(counted: Mapping[str, Sequence[DailyPresence]]) -> list[tuple[object, ...]]:
    """The cells under `HEADER`, by recorder, day and class."""
    return [_cells(each) for of_day in zip(*counted.values(), strict=True) for each in of_day]


def _cells(each: DailyPresence) -> tuple[object, ...]:
    day, sound, listening = each.day, each.sound, each.listening
    return (
        *(day.recorder, day.date, day.zone_name, each.result, f"{listening.effort_s / 3600:.4f}"),
        *(each.calls, each.unsure, each.rejected, each.unreviewed, each.min_calls),
        *(sound.label, sound.species, sound.call_type),
        "" if listening.unmeasured_s else f"{listening.usable_s / 3600:.4f}",
        "" if listening.area is None else f"{listening.area:.4f}",
        each.reason,
    )


def _distinct_calls(
    days: Sequence[Day], confirmed: pd.DataFrame, sound: SoundClass, rule: Rule
) -> list[int]:
    """Windows on a recorder's channels or files that overlap, or lie within the delay, are a call.

    A call takes at most one window from each, so that a run of calls does not become one.
    """
    lengths_s = (confirmed["end_ms"] - confirmed["start_ms"]) / 1000
    ordered = confirmed.assign(centre_s=confirmed["moment_s"] + lengths_s / 2, length_s=lengths_s)
    ordered = ordered.sort_values(["day", "centre_s"])
    names = ("day", "filename", "channel", "centre_s", "length_s")
    delay_s = rule.max_delay_s and rule.max_delay_s + _PEAK_ERROR_S
    calls = [0] * len(days)
    open_calls: list[tuple[str, float, dict[tuple[str, int], float]]] = []
    for day, filename, channel, centre_s, length_s in zip(
        *(ordered[name].tolist() for name in names), strict=True
    ):
        recorder, source = days[day].recorder, (filename, channel)
        open_calls = [call for call in open_calls if call[0] == recorder and centre_s < call[1]]
        for _, _, heard_s in open_calls:
            # The scan keeps its detections a gap apart, so nearer ones on a channel are one call.
            if centre_s - heard_s.setdefault(source, centre_s) < sound.gap_s / 2:
                break
        else:
            open_calls.append((recorder, centre_s + max(length_s, delay_s), {source: centre_s}))
            calls[day] += 1
    return calls
