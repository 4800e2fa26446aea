"""`report.html`, and each of its figures as a PNG with its table."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from narw_tf.html.figures import report_style, write_page
from narw_tf.outputs import write_csv
from narw_tf.presence import daily, rule
from narw_tf.presence.days import UNKNOWN_ZONE
from narw_tf.presence.deployments import Deployment, clock_time
from narw_tf.presence.night import is_night
from narw_tf.presence.record import Record
from narw_tf.report import figures as presence_figures
from narw_tf.scan import conditions

REPORT_FILE, FIGURES_FOLDER = "report.html", "figures"

_NIGHT_STEPS = 12  # In an hour.


class Chart(NamedTuple):
    """A figure, before it is drawn from its `table`. `name` is that of its files."""

    name: str
    table: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure]


def charts(records: Sequence[Record], deployments: Mapping[str, Deployment]) -> Iterator[Chart]:
    """Yield each class's comparison of recorders, and then each record's calendar and hours."""
    given = [deployments.get(record.recorder) for record in records]
    zones = [r.zone or (row.zone() if row else None) for r, row in zip(records, given, strict=True)]
    days = [*map(_days, records, zones)]
    for number, label in enumerate(dict.fromkeys(each.sound.label for each in records), 1):
        own = [table for table, r in zip(days, records, strict=True) if r.sound.label == label]
        draw = partial(presence_figures.comparison_figure, title=f"{label} at each recorder")
        yield Chart(
            _file_name(number, label, "comparison"), pd.concat(own, ignore_index=True), draw
        )
    for number, (record, table, row, zone) in enumerate(
        zip(records, days, given, zones, strict=True), 1
    ):
        name, title = (number, record.recorder, record.sound.label), _title(record)
        draw = partial(presence_figures.calendar_figure, title=title)
        yield Chart(_file_name(*name, "calendar"), table, draw)
        words = {"zone": str(zone or "the recorder's clock"), "level_re": record.level_re}
        draw = partial(presence_figures.hours_figure, title=title, **words)
        hours = _hours(record, zone, row.position() if row else None)
        yield Chart(_file_name(*name, "hours"), hours, draw)


def write_figures_and_page(
    folder: Path, records: Sequence[Record], charts: Sequence[Chart], warnings: Sequence[str]
) -> None:
    (folder / FIGURES_FOLDER).mkdir(exist_ok=True)
    pictures = []
    for name, table, draw in tqdm(charts, "Figures", leave=False, delay=2, disable=None):
        path = folder / FIGURES_FOLDER / f"{name}.png"
        with report_style():
            draw(table).savefig(path, dpi=110, metadata={"Software": None})
        cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
        write_csv(path.with_suffix(".csv"), list(table.columns), cells)
        url = "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
        pictures.append({"name": name, "url": url, "table": table})
    comparisons, own = pictures[: -2 * len(records)], pictures[-2 * len(records) :]
    methods: dict[tuple[object, ...], list[Record]] = {}
    for each in records:
        methods.setdefault((each.sound, each.rule, each.version), []).append(each)
    write_page(
        folder / REPORT_FILE,
        "presence_report.html",
        warnings=warnings,
        results=daily.RESULTS,
        comparisons=comparisons,
        sections=[
            _summary(record) | {"calendar": calendar, "hours": hours}
            for record, calendar, hours in zip(records, own[::2], own[1::2], strict=True)
        ],
        methods=list(methods.values()),
        conditions=conditions,
        limits=rule,
    )


def _summary(record: Record) -> dict[str, Any]:
    listening = [each.listening for each in record.days]
    areas = [each.area for each in listening if each.area is not None]
    return {
        "record": record,
        "title": _title(record),
        "days": Counter(each.result for each in record.days),
        "calls": sum(each.calls for each in record.days),
        "unreviewed": sum(each.unreviewed for each in record.days),
        "effort_h": sum(each.effort_s for each in listening) / 3600,
        "usable_h": sum(each.usable_s for each in listening) / 3600,
        "is_measured": not any(each.unmeasured_s for each in listening),
        "area": float(np.median(areas)) if areas else None,
        "noted": [each for each in record.days if each.reason],
    }


def _days(record: Record, zone: tzinfo | None) -> pd.DataFrame:
    days = pd.DataFrame(daily.presence_rows({"": record.days}), columns=daily.HEADER)
    dates, zone_name = days["date"].astype(str), str(zone or UNKNOWN_ZONE)
    return days.assign(recorder=record.recorder, date=dates, timezone=zone_name)


def _hours(
    record: Record, zone: tzinfo | None, position: tuple[float, float] | None
) -> pd.DataFrame:
    hours = record.hours.drop(columns=["day", "moment_s"]).round({"listening_area": 4})
    if zone and position:
        # Where only the table knows the zone, the record's moments are as if it were UTC.
        starts_s = [each.day.start_s for each in record.days]
        shifts_s = np.array([clock_time(record, s, zone).timestamp() - s for s in starts_s])
        moments_s = record.hours["moment_s"].to_numpy() + shifts_s[record.hours["day"]]
        steps_s = (np.arange(_NIGHT_STEPS) + 0.5) * 3600 / _NIGHT_STEPS
        hours["night_share"] = is_night(moments_s[:, None] + steps_s, *position).mean(1).round(2)
    return hours


def _title(record: Record) -> str:
    codes = " ".join(filter(None, (record.sound.species, record.sound.call_type)))
    return f"{record.recorder}: {record.sound.label}" + (f" ({codes})" if codes else "")


def _file_name(number: int, *words: str) -> str:
    """The number keeps apart names that differ only in what no file's name can hold."""
    return "_".join([f"{number:02}", *(re.sub(r"\W+", "-", word)[-25:] for word in words)])
