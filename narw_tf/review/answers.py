"""What the page is told, as JSON."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

from narw_tf.presence.daily import DailyPresence
from narw_tf.presence.days import NO_DAY, Day
from narw_tf.review.media import MAX_SAMPLES, View
from narw_tf.review.review import Review
from narw_tf.review.session import LiveReview
from narw_tf.review.store import STATES, UNREVIEWED, Verdict
from narw_tf.review.verdicts import combined

Json = dict[str, Any]


def day_id(day: Day) -> str:
    return f"{day.recorder}/{day.date}"


def calls_json(review: Review, numbers: Iterable[int]) -> list[Json]:
    calls = []
    for row in review.rows.iloc[list(numbers)].itertuples():
        judged = next(iter(review.verdicts.get(row.id, {}).values()), None)
        calls.append(
            {
                "id": row.id,
                "filename": row.filename,
                "channel": row.channel,
                "start": row.start_ms / 1000,
                "end": row.end_ms / 1000,
                "label": row.label,
                "score": None if np.isnan(row.score) else row.score,
                "verdict": STATES[review.states[row.Index]],
                "time": review.calendar.clock_time(row.filename, row.moment_s),
                "zone": None if row.day == NO_DAY else review.days[row.day].zone_name,
                "is_added": row.is_added,
                "low_hz": judged and judged.low_hz,
                "high_hz": judged and judged.high_hz,
            }
        )
    return calls


def verdict_json(verdict: Verdict | None) -> Json:
    if verdict is None:
        return {"verdict": UNREVIEWED, "other_label": "", "note": "", "stamp": 0}
    said = {name: getattr(verdict, name) for name in ("verdict", "other_label", "note")}
    return said | {"stamp": verdict.stamp_us}


def records_json(review: Review, ids: Iterable[str]) -> Json:
    """For each call that is known: the reviewer's own verdict, the others', and what those give."""
    records = {}
    for call_id in ids:
        if call_id in review.verdicts or call_id in review.row_numbers:
            others = dict(review.verdicts.get(call_id, {}))
            records[call_id] = {
                "mine": verdict_json(others.pop(review.reviewer, None)),
                "others": [{"reviewer": name, **verdict_json(v)} for name, v in others.items()],
                "theirs": verdict_json(combined(others.values()) if others else None),
            }
    return records


def status_json(live: LiveReview, review: Review, ids: Iterable[str], label: str) -> Json:
    """All that a verdict in any tab, or a new scan, can change. The days are one class's."""
    numbers = {key: review.row_numbers[key] for key in ids if key in review.row_numbers}
    days, queries = review.presence_by_label[label], review.scan.config.get("query") or ()
    return {
        "verdicts": {key: STATES[review.states[number]] for key, number in numbers.items()},
        "counts": review.verdict_counts(),
        "days": [_day_json(each) for each in days if each.day.effort_s or each.detections],
        "labels": review.labels,
        "has_presence": review.has_days,
        "min_calls": review.min_calls,
        "warnings": [*([live.problem] if live.problem else []), *review.warnings],
        "missing": {"count": len(live.missing), "example": next(iter(live.missing), None)},
        "detections": len(review.scan.detections),
        "other_labels": review.other_labels(),
        "reviewer": review.reviewer,
        "reviewers": sorted(review.reviewers),
        "agreement": review.agreement()._asdict(),
        "views": [_view_json(label, view) for label, view in review.views.items()],
        "learning": {"waiting": live.ranker.waiting, "problem": live.ranker.problem},
        "queries": [PurePath(path).name for path in queries],
    }


def _view_json(label: str, view: View) -> Json:
    names = ("low_hz", "high_hz", "clip_s", "tile_s", "wide_s", "speed")
    known = {name: getattr(view, name) for name in names}
    return {"label": label, "max_samples": MAX_SAMPLES, **known}


def _day_json(presence: DailyPresence) -> Json:
    return {
        "id": day_id(presence.day),
        "recorder": presence.day.recorder,
        "date": presence.day.date.isoformat(),
        "zone": presence.day.zone_name,
        "hours": round(presence.day.effort_s / 3600, 2),
        "result": presence.result,
        "calls": presence.calls,
        "unreviewed": presence.unreviewed,
        "total": presence.detections,
        "reason": presence.reason,
        "settled": presence.is_settled,
    }
