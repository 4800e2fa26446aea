"""`report.html`, and each of its figures as a PNG with its table."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from narw_tf.html.figures import report_style
from narw_tf.html.pages import write_page
from narw_tf.outputs import write_csv
from narw_tf.presence import daily, rule
from narw_tf.presence.daily import DailyPresence
from narw_tf.presence.record import Record
from narw_tf.report import figures
from narw_tf.report.clips import file_stem
from narw_tf.report.night import is_night
from narw_tf.scan import conditions

REPORT_FILE, FIGURES_FOLDER = "report.html", "figures"

_NIGHT_STEPS = 12  # In an hour.


class Chart(NamedTuple):
    """A figure, before it is drawn from its `table`.

    Attributes:
        stem: What its files' names have before their `kind`.
        record: Its position among the records, or None if it compares them.
    """

    stem: str
    kind: str
    record: int | None
    table: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure]

    @property
    def files(self) -> tuple[str, str]:
        name = f"{FIGURES_FOLDER}/{self.stem}_{self.kind}"
        return f"{name}.png", f"{name}.csv"


def charts(records: Sequence[Record]) -> Iterator[Chart]:
    """Yield each class's comparison of recorders, and then each record's own figures."""
    days = [_days(record) for record in records]
    # The numbers keep apart names that differ only in what no file's name can hold.
    for number, label in enumerate(dict.fromkeys(record.sound.label for record in records), 1):
        own = [table for table, r in zip(days, records, strict=True) if r.sound.label == label]
        draw = partial(figures.comparison_figure, title=f"{label} at each recorder")
        table = pd.concat(own, ignore_index=True)
        yield Chart(file_stem(f"{number:02}", label), "comparison", None, table, draw)
    for number, (record, table) in enumerate(zip(records, days, strict=True)):
        stem, title = file_stem(f"{number + 1:02}", record.name, record.sound.label), _title(record)
        zone, hours = str(record.zone or "the recorder's clock"), _hours(record)
        yield Chart(stem, "calendar", number, table, partial(figures.calendar_figure, title=title))
        draw = partial(figures.hours_figure, title=title, zone=zone)
        yield Chart(stem, "hours", number, hours, draw)
        if record.version:  # Another tool's effort is unknown.
            draw = partial(figures.rates_figure, title=title, axis=f"Hour of the day ({zone})")
            yield Chart(stem, "by_hour_of_day", number, _rates(hours, hours["hour"]), draw)
            draw = partial(figures.rates_figure, title=title, axis="Month")
            yield Chart(
                stem, "by_month", number, _rates(hours, hours["date"].str[:7].rename("month")), draw
            )


def write_figures_and_page(
    folder: Path, records: Sequence[Record], charts: Sequence[Chart], **values: Any
) -> None:
    """Write the charts' files and the page. `values` go to its template."""
    sections, comparisons = [_summary(record) for record in records], []
    for chart in tqdm(charts, "Figures", leave=False, delay=2, disable=None):
        (png, csv), table = chart.files, chart.table
        with report_style():
            chart.draw(table).savefig(folder / png, dpi=110, metadata={"Software": None})
        cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
        write_csv(folder / csv, list(table.columns), cells)
        url = "data:image/png;base64," + base64.b64encode((folder / png).read_bytes()).decode()
        picture = {"png": png, "csv": csv, "url": url, "table": table}
        if chart.record is None:
            comparisons.append(picture)
        else:
            sections[chart.record][chart.kind] = picture
    methods: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        methods.setdefault((record.sound, record.rule, record.version), []).append(record)
    write_page(
        folder / REPORT_FILE,
        "presence_report.html",
        comparisons=comparisons,
        sections=sections,
        methods=list(methods.values()),
        conditions=conditions,
        limits=rule,
        **values,
    )


def day_kind(day: DailyPresence) -> str:
    """Return a day's key in `DAY_KINDS`. It is `unreviewed` only if review can settle it."""
    if day.result == daily.NOT_DETECTED and day.listening.has_low_area:
        return "low_area"
    if day.result != daily.NOT_AVAILABLE:
        return day.result.lower()
    if day.could_not_hear:
        return "could_not_hear"
    return "unreviewed" if day.unreviewed else "unsupported"


def _summary(record: Record) -> dict[str, Any]:
    listening = [day.listening for day in record.days]
    areas = [day.area for day in listening if day.area is not None]
    return {
        "record": record,
        "title": _title(record),
        "results": Counter(day.result for day in record.days),
        "kinds": Counter(map(day_kind, record.days)),
        "calls": sum(day.calls for day in record.days),
        "unreviewed": sum(day.unreviewed for day in record.days),
        "effort_h": sum(day.effort_s for day in listening) / 3600,
        "usable_h": sum(day.usable_s for day in listening) / 3600,
        "is_measured": not any(day.unmeasured_s for day in listening),
        "area": float(np.median(areas)) if areas else None,
        "noted": [(day, figures.DAY_KINDS[day_kind(day)][1]) for day in record.days if day.reason],
    }


def _days(record: Record) -> pd.DataFrame:
    days = pd.DataFrame(daily.presence_rows({"": record.days}), columns=daily.HEADER)
    kinds = list(map(day_kind, record.days))
    return days.assign(recorder=record.name, date=days["date"].astype(str), kind=kinds)


def _hours(record: Record) -> pd.DataFrame:
    hours = record.hours.round({"listening_area": 4})
    moments_s, shares = hours.pop("moment_s").to_numpy(), np.full(len(hours), np.nan)
    steps_s = (np.arange(_NIGHT_STEPS) + 0.5) * 3600 / _NIGHT_STEPS
    spans_s = record.calendar.periods_s(record.recorder)
    for period, (first_s, last_s) in zip(record.periods, spans_s, strict=False):
        if record.zone and period.position:
            own = (moments_s + 3600 > first_s) & (moments_s < last_s)
            shares[own] = is_night(moments_s[own, None] + steps_s, *period.position).mean(axis=1)
    return hours if np.isnan(shares).all() else hours.assign(night_share=shares.round(2))


def _rates(hours: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    """The calls of the usable hours, and how many that makes for each of those hours."""
    is_usable = hours["state"].isin([conditions.OK, conditions.NOT_MEASURED])
    counts = hours[["calls", "unreviewed"]].assign(usable_hours=hours["effort_s"] / 3600)
    sums = counts.where(is_usable, 0, axis=0).groupby(keys).sum()
    usable_h = sums["usable_hours"].where(sums["usable_hours"] > 0)
    for name in ("calls", "unreviewed"):
        sums[f"{name}_per_hour"] = sums[name] / usable_h
    return sums.round(4).reset_index()


def _title(record: Record) -> str:
    codes = " ".join(filter(None, (record.sound.species, record.sound.call_type)))
    return f"{record.name}: {record.sound.label}" + (f" ({codes})" if codes else "")
