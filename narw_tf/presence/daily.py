"""Each day's result for each class, in NOAA's codes, and the rows of `presence.csv`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from narw_tf.annotations.reviewed import CONFIRMED, REJECTED, UNSURE
from narw_tf.errors import InputError
from narw_tf.presence.days import NO_DAY, Calendar, Day
from narw_tf.presence.listening import Listening, daily_listening
from narw_tf.presence.rule import Rule
from narw_tf.scan import review_log
from narw_tf.scan.results import ScanResults, SoundClass, read_results
from narw_tf.scan.review_tables import InReviewError, Table, claimed
from narw_tf.scan.verdicts import read_settings, read_verdicts

_log = logging.getLogger(__name__)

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
    def could_not_hear(self) -> bool:
        """Whether no verdict can make the day NOT_DETECTED, as too little of it was usable."""
        return self.listening.could_not_hear

    @property
    def reason(self) -> str:
        """Why the day has no result, or what limits the one that it has."""
        waiting = [] if self.is_settled else [f"{self.unreviewed:,} unreviewed"]
        return "; ".join([*self.listening.notes, *waiting])


class Presence:
    """The effort of a scan's days, which verdicts do not change, against which calls are counted.

    Args:
        days: As `calendar.place` returns them.
        sounds: The classes to count. Default: all of the scan's.
    """

    def __init__(
        self,
        scan: ScanResults,
        calendar: Calendar,
        days: Sequence[Day],
        rule: Rule,
        sounds: Sequence[SoundClass] = (),
    ) -> None:
        self.days, self.rule, self.sounds = days, rule, sounds or scan.classes
        self._listening = {
            sound.label: daily_listening(scan, calendar, days, sound, rule) for sound in self.sounds
        }

    def count(self, calls: pd.DataFrame) -> dict[str, list[DailyPresence]]:
        """Return each day's presence, by the label of each class.

        Args:
            calls: Rows of `Verdicts.calls`, with the `day` and `moment_s` from `Calendar.place`.
        """
        counted = {}
        for sound in self.sounds:
            own = calls_of(sound, calls)
            verdicts = [
                (own["verdict"] == name).to_numpy() for name in (CONFIRMED, REJECTED, UNSURE)
            ]
            confirmed = own[verdicts[0]]
            recorders = [self.days[number].recorder for number in confirmed["day"].tolist()]
            is_first = first_arrivals(confirmed, recorders, sound, self.rule)
            numbers = own["day"].to_numpy()
            chosen = [numbers[verdicts[0]][is_first], numbers, *(numbers[v] for v in verdicts)]
            counts = [np.bincount(rows, minlength=len(self.days)).tolist() for rows in chosen]
            rows = zip(self.days, self._listening[sound.label], *counts, strict=True)
            counted[sound.label] = [
                DailyPresence(day, sound, listening, self.rule.min_calls, *day_counts)
                for day, listening, *day_counts in rows
            ]
        return counted


def calls_of(sound: SoundClass, calls: pd.DataFrame) -> pd.DataFrame:
    """Return the calls of a class that lie in a day.

    A rejection whose other label is exactly the class's is a confirmed call of it. Any other text
    that a person typed is a label and no species.
    """
    is_in_day = calls["day"] != NO_DAY
    columns = ["filename", "channel", "start_ms", "end_ms", "verdict", "day", "moment_s"]
    own = calls.loc[is_in_day & (calls["label"] == sound.label), columns]
    renamed = calls.loc[is_in_day & (calls["other_label"] == sound.label), columns]
    if renamed.empty:
        return own
    renamed.loc[:, "verdict"] = CONFIRMED
    return pd.concat([own, renamed]).drop_duplicates(columns)


def first_arrivals(
    confirmed: pd.DataFrame, groups: Sequence[str], sound: SoundClass, rule: Rule
) -> np.ndarray:
    """Return which of the windows are the first of a distinct call.

    Within a group, windows on different channels or files that overlap, or lie within the delay,
    are one call. It takes at most one window from each, so that a run of calls does not become one.
    """
    lengths_s = (confirmed["end_ms"] - confirmed["start_ms"]).to_numpy() / 1000
    centres_s = (confirmed["moment_s"].to_numpy() + lengths_s / 2).tolist()
    sources = list(zip(confirmed["filename"].tolist(), confirmed["channel"].tolist(), strict=True))
    delay_s = rule.max_delay_s and rule.max_delay_s + _PEAK_ERROR_S
    is_first = np.zeros(len(confirmed), bool)
    open_calls: list[tuple[str, float, dict[tuple[str, int], float]]] = []
    for group, centre_s, row in sorted(zip(groups, centres_s, range(len(groups)), strict=True)):
        open_calls = [call for call in open_calls if call[0] == group and centre_s < call[1]]
        for _, _, heard_s in open_calls:
            # The scan keeps its detections a gap apart, so nearer ones on a channel are one call.
            if centre_s - heard_s.setdefault(sources[row], centre_s) < sound.gap_s / 2:
                break
        else:
            reach_s = max(lengths_s[row], delay_s)
            open_calls.append((group, centre_s + reach_s, {sources[row]: centre_s}))
            is_first[row] = True
    return is_first


def presence_rows(counted: Mapping[str, Sequence[DailyPresence]]) -> list[tuple[object, ...]]:
    """Return the cells under `HEADER`, by recorder, day and class."""
    return [_cells(row) for of_day in zip(*counted.values(), strict=True) for row in of_day]


def presence_table(folder: Path) -> pd.DataFrame:
    """Return the content of a scanned folder's `presence.csv`, without changing the folder.

    It has no rows for a search, whose best matches show no presence.
    """
    table = pd.DataFrame(_rows_of(folder), columns=HEADER).astype({"date": str})
    numbers = ("effort_hours", "usable_hours", "listening_area")
    return table.assign(**{name: pd.to_numeric(table[name], "coerce") for name in numbers})


def renew_presence(folder: Path) -> None:
    """Bring `presence.csv` up to date after a scan, if a review has written one and has ended."""
    if not (folder / PRESENCE_FILE).exists():
        return
    try:
        with suppress(InReviewError):  # That review takes up the scan by itself.
            with claimed(folder):
                digest = review_log.read_settings(folder).get(PRESENCE_FILE)
            table = Table(folder / PRESENCE_FILE, HEADER, digest)
            table.reset(dict(enumerate(_rows_of(folder))))
            with claimed(folder):  # Not while counting, so that a review can begin meanwhile.
                table.write()
                if digest and table.digest != digest:
                    review_log.append(folder, (), **{PRESENCE_FILE: table.digest})
    except InputError as error:
        _log.warning(f"Warning: {PRESENCE_FILE} is out of date: {error}.")


def _rows_of(folder: Path) -> list[tuple[object, ...]]:
    settings = read_settings(folder)
    scan = read_results(folder, settings.get("time_pattern"))
    if not scan.has_presence:
        return []
    calendar = Calendar.of(scan, settings.get("timezone"))
    days, calls = calendar.place(read_verdicts(folder, scan).calls)
    return presence_rows(Presence(scan, calendar, days, Rule.of(settings)).count(calls))


def _cells(presence: DailyPresence) -> tuple[object, ...]:
    day, sound, listening = presence.day, presence.sound, presence.listening
    return (
        *(day.recorder, day.date, day.zone_name, presence.result),
        f"{listening.effort_s / 3600:.4f}",
        *(presence.calls, presence.unsure, presence.rejected, presence.unreviewed),
        *(presence.min_calls, sound.label, sound.species, sound.call_type),
        "" if listening.unmeasured_s else f"{listening.usable_s / 3600:.4f}",
        "" if listening.area is None else f"{listening.area:.4f}",
        presence.reason,
    )
