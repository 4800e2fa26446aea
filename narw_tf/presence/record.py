"""One recorder's record of one class, by day and by hour, and the days of a site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, tzinfo
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd

from narw_tf.annotations.reviewed import CONFIRMED, REJECTED, UNSURE
from narw_tf.presence import daily, listening
from narw_tf.presence.daily import DailyPresence, Presence
from narw_tf.presence.days import Calendar, with_gaps_filled
from narw_tf.presence.rule import Rule
from narw_tf.recordings.effort import seconds_within
from narw_tf.scan.conditions import HOUR_S, NOT_MEASURED, OK
from narw_tf.scan.deployments import Period
from narw_tf.scan.results import ScanResults, SoundClass

NO_EFFORT = "no_effort"
SITE_PRESENCE_FILE = "site_presence.csv"
SITE_HEADER = ("site_code", "date", "label", "result", "detection_n_validated")


@dataclass(frozen=True)
class Record:
    """One class at one recorder, in all its periods or in some.

    Attributes:
        name: The recorder's in a report, where several scans may have a `recorder` of one name.
        calls: As `calls_of` returns them, with each `day` a position in `days`.
    """

    name: str
    recorder: str
    sound: SoundClass
    rule: Rule
    scan: ScanResults
    calendar: Calendar
    days: Sequence[DailyPresence]
    calls: pd.DataFrame

    @property
    def zone(self) -> tzinfo | None:
        """The zone of its days. If that is unknown, its moments are as if it were UTC."""
        return self.calendar.zone(self.recorder)

    @property
    def periods(self) -> list[Period]:
        return self.calendar.periods(self.recorder)

    @property
    def version(self) -> str:
        """The release that scanned it, or an empty text for another tool's detections."""
        version = str(self.scan.config.get("narw_tf_version") or "unknown")
        return version if self.scan.shows_absence else ""

    def within(self, periods: Sequence[Period], zone: tzinfo | None) -> "Record":
        """Return the record of some of its periods alone, with the days of this zone."""
        calendar = self.calendar.within(self.recorder, periods, zone)
        days, calls = calendar.place(self.calls.assign(label=self.sound.label, other_label=""))
        counted = Presence(self.scan, calendar, days, self.rule, [self.sound]).count(calls)
        calls = daily.calls_of(self.sound, calls)
        return replace(self, calendar=calendar, days=counted[self.sound.label], calls=calls)

    @cached_property
    def hours(self) -> pd.DataFrame:
        """A row for every hour of its days.

        The columns are `date`, `hour` by the clock, `moment_s`, the counts of detections that are
        `confirmed`, `unsure` and `unreviewed`, `effort_s`, the best channel's `state`, `level_db`
        and `listening_area`, the distinct confirmed `calls`, and `level_re`.
        """
        by_day = [np.arange(row.day.start_s, row.day.end_s, HOUR_S) for row in self.days]
        moments_s = np.concatenate(by_day)
        dates = np.array([row.day.date.isoformat() for row in self.days], object)
        times = pd.to_datetime(moments_s, unit="s", utc=True).tz_convert(self.zone or UTC)
        hours = pd.DataFrame({"date": dates.repeat([*map(len, by_day)]), "hour": times.hour})
        rows = np.searchsorted(moments_s, self.calls["moment_s"], "right") - 1
        verdicts = self.calls["verdict"]
        chosen = {name: (verdicts == name).to_numpy() for name in (CONFIRMED, UNSURE)}
        chosen["unreviewed"] = ~verdicts.isin([CONFIRMED, REJECTED, UNSURE]).to_numpy()
        for name, is_chosen in chosen.items():
            hours[name] = np.bincount(rows[is_chosen], minlength=len(hours))
        unscanned = listening.unscanned_files(self.scan, self.sound)
        spans_s = self.calendar.effort_spans(self.recorder, unscanned)
        hours["effort_s"] = seconds_within(spans_s, moments_s, moments_s + HOUR_S).round(3)

        calendar = self.calendar.within(self.recorder, self.periods, self.zone)
        measured = listening.best_hours(listening.class_hours(self.scan, calendar, self.sound))
        measured.index = np.searchsorted(moments_s, measured["moment_s"] + HOUR_S / 2, "right") - 1
        measured = measured[~measured.index.duplicated()].reindex(hours.index)
        unstated = pd.Series(np.where(hours["effort_s"] > 0, NOT_MEASURED, NO_EFFORT))
        hours["state"] = measured["state"].astype(object).fillna(unstated)
        hours["level_db"] = measured["level_p50_db"]
        area = listening.listening_area(measured["noise_rise_db"].to_numpy(), self.rule.spreading)
        hours["listening_area"] = np.where(hours["state"] == OK, area, 0)
        hours.loc[hours["state"].isin([NOT_MEASURED, NO_EFFORT]), "listening_area"] = np.nan

        confirmed = self.calls[chosen[CONFIRMED]]
        is_first = daily.first_arrivals(confirmed, [""] * len(confirmed), self.sound, self.rule)
        hours["calls"] = np.bincount(rows[chosen[CONFIRMED]][is_first], minlength=len(hours))
        return hours.assign(level_re=measured["level_re"], moment_s=moments_s)


def scan_records(
    scan: ScanResults, calendar: Calendar, calls: pd.DataFrame, rule: Rule
) -> Iterator[Record]:
    """Yield a record for each class and recorder. `calls` are those of `Verdicts`."""
    days, calls = calendar.place(calls)
    counted = Presence(scan, calendar, days, rule).count(calls)
    for sound in scan.classes:
        of_class, first = daily.calls_of(sound, calls), 0
        for recorder, group in groupby(counted[sound.label], lambda row: row.day.recorder):
            own_days = list(group)
            own = of_class[of_class["day"].between(first, first + len(own_days) - 1)]
            own = own.assign(day=own["day"] - first)
            yield Record(recorder, recorder, sound, rule, scan, calendar, own_days, own)
            first += len(own_days)


def site_presence(records: Sequence[Record]) -> tuple[list[tuple[object, ...]], list[str]]:
    """Return the cells under `SITE_HEADER`, and warnings.

    A recorder to which the sheet gives no site is a site of its own name.
    """
    stays: dict[tuple[str, str], list[tuple[Record, list[Period]]]] = defaultdict(list)
    for record in records:
        by_site: dict[str, list[Period]] = {} if record.periods else {record.name: []}
        for period in record.periods:
            by_site.setdefault(period.values.get("site_code", record.name), []).append(period)
        for site, periods in by_site.items():
            stays[site, record.sound.label].append((record, periods))
    rows, warnings = [], {}
    for (site, label), own in stays.items():
        zones = {record.zone for record, _ in own}
        zone = next(iter(zones)) if len(zones) == 1 else UTC
        if len(zones) > 1:
            warnings[site] = (
                f"The recorders at {site} count their days in different zones, so the site's days "
                "are those of UTC" + ", or of the names where the zone is unknown" * (None in zones)
            ) + "."
        parts = [record.within(periods, zone) for record, periods in own]
        rows += [(site, day, label, *answer) for day, answer in _site_days(parts).items()]
    return sorted(rows, key=lambda row: row[:2]), list(warnings.values())


def _site_days(records: Sequence[Record]) -> dict[date, tuple[str, int]]:
    """Each day's result and distinct calls, from all of a site's records of one class."""
    by_date = defaultdict(list)
    for record in records:
        for row in record.days:
            by_date[row.day.date].append(row)
    rule = Rule(
        min_calls=max(record.rule.min_calls for record in records),
        max_delay_s=max(record.rule.max_delay_s for record in records),
    )
    tables = []
    for record in records:
        own = record.calls[record.calls["verdict"] == CONFIRMED]
        dates = [record.days[number].day.date for number in own["day"].tolist()]
        names = [(record.name, filename) for filename in own["filename"].tolist()]
        tables.append(own.assign(date=dates, filename=pd.Series(names, own.index, object)))
    confirmed = pd.concat(tables)
    is_first = daily.first_arrivals(confirmed, [""] * len(confirmed), records[0].sound, rule)
    calls = confirmed["date"][is_first].value_counts()
    days = {}
    for day in with_gaps_filled(by_date.keys()):
        rows, count = by_date[day], int(calls.get(day, 0))
        if count >= rule.min_calls:
            result = daily.DETECTED
        elif any(row.confirmed or row.unsure for row in rows):
            result = daily.POSSIBLY_DETECTED
        elif any(row.unreviewed for row in rows):
            result = daily.NOT_AVAILABLE
        else:
            has_heard = any(row.result == daily.NOT_DETECTED for row in rows)
            result = daily.NOT_DETECTED if has_heard else daily.NOT_AVAILABLE
        days[day] = result, count
    return days
