"""The review as the JSON that the page shows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from narw_tf.reviewing.days import NO_DAY, Day
from narw_tf.reviewing.desk import Desk
from narw_tf.reviewing.paging import Query
from narw_tf.reviewing.presence import Tally
from narw_tf.reviewing.review import Review
from narw_tf.reviewing.store import STATES

Json = dict[str, Any]


def day_id(day: Day) -> str:
    return f"{day.recorder}/{day.date}"


def page_view(review: Review, query: Query) -> Json:
    states = review.states
    page = review.pager.page(query, states)
    rows = review.rows.iloc[page.rows].itertuples()
    items = [
        {
            "id": row.id,
            "key": key,
            "filename": row.filename,
            "channel": row.channel,
            "start": row.start_ms / 1000,
            "end": row.end_ms / 1000,
            "label": row.label,
            "score": None if np.isnan(row.score) else row.score,
            "verdict": STATES[states[row.Index]],
            "time": review.calendar.clock_time(row.filename, row.moment_s),
            "zone": None if row.day == NO_DAY else review.days[row.day].zone_name,
        }
        for row, key in zip(rows, page.keys, strict=True)
    ]
    return {"items": items, "offset": page.offset, "total": page.total}


def status_view(desk: Desk, ids: Iterable[str]) -> Json:
    """All that a verdict in any tab can change, with the verdicts of the `ids`."""
    review = desk.review
    numbers = {key: review.row_numbers[key] for key in ids if key in review.row_numbers}
    return {
        "verdicts": {key: STATES[review.states[number]] for key, number in numbers.items()},
        "counts": review.verdict_counts(),
        "days": [_day(tally) for tally in review.tallies if tally.day.effort_s or _total(tally)],
        "labels": review.labels,
        "has_presence": review.has_presence,
        "min_calls": review.min_calls,
        "warnings": [*([desk.problem] if desk.problem else []), *review.warnings],
        "missing": {"count": len(desk.missing), "example": next(iter(desk.missing), None)},
    }


def _day(tally: Tally) -> Json:
    return {
        "id": day_id(tally.day),
        "recorder": tally.day.recorder,
        "date": tally.day.date.isoformat(),
        "zone": tally.day.zone_name,
        "hours": round(tally.day.effort_s / 3600, 2),
        "result": tally.result,
        "calls": tally.calls,
        "unreviewed": tally.unreviewed,
        "total": _total(tally),
        "settled": tally.is_settled,
    }


def _total(tally: Tally) -> int:
    return tally.unreviewed + tally.confirmed + tally.rejected + tally.unsure
