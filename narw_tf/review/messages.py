"""What the page and the server tell each other. A request that does not fit gets status 400."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from flask import abort, request

from narw_tf.audio.decoder import MAX_CHANNELS, MAX_RATE_HZ
from narw_tf.presence.daily import DailyPresence
from narw_tf.presence.days import NO_DAY, Day
from narw_tf.review.media import MAX_CLIPS, MAX_SAMPLES, View
from narw_tf.review.review import DISPUTED, Change, Review, Seen
from narw_tf.scan.review_log import (
    BOX,
    DETECTION,
    KINDS,
    STATES,
    Entry,
    Opinion,
    combined,
    printable,
)

T = TypeVar("T")
Json = dict[str, Any]

MAX_LABEL_CHARACTERS, MAX_NOTE_CHARACTERS = 60, 1000
MAX_S = 1e8


def argument(name: str, kind: Callable[[str], T], allowed: Collection[T] | None = None) -> T | None:
    """An argument of the address, or None if it is absent or empty."""
    if not request.args.get(name):
        return None
    value = request.args.get(name, type=kind)
    if value is None or (allowed is not None and value not in allowed):
        abort(400, f"{name}={request.args[name]} is not allowed.")
    return value


def bounded(name: str, low: float, high: float, default: float = math.nan) -> float:
    value = argument(name, float)
    value = default if value is None else value
    if not low <= value <= high:
        abort(400, f"{name} must be a number from {low:g} to {high:g}.")
    return value


def listed(name: str) -> list[str]:
    return list(filter(None, request.args.get(name, "").split(",")))


def field(given: Any, name: str, kind: type[T], allowed: Collection[T] | None = None) -> T:
    value = given.get(name) if isinstance(given, dict) else None
    if not isinstance(value, kind) or (allowed is not None and value not in allowed):
        expected = f"one of {', '.join(map(str, allowed))}" if allowed else f"a {kind.__name__}"
        abort(400, f"The request needs {name}, as {expected}.")
    return value


def number_field(given: Json, name: str, low: float, high: float) -> float:
    value: Any = given.get(name)
    if type(value) not in (int, float) or not low <= value <= high:
        abort(400, f"The request needs {name}, as a number from {low:g} to {high:g}.")
    return float(value)


def one_line(text: str) -> str:
    """Typed text as it is stored."""
    return " ".join(text.replace("\0", " ").encode(errors="replace").decode().split())


def read_place(given: Any) -> Entry:
    """A call or a stretch, as `calls_json` gives it or as a reviewer has drawn it."""
    kind = field(given, "kind", str, KINDS)
    start_s = number_field(given, "start", -MAX_S, MAX_S)
    place = Entry(
        kind=kind,
        filename=field(given, "filename", str),
        sound=field(given, "sound", str),
        channel=int(number_field(given, "channel", 1, MAX_CHANNELS)),
        start_ms=round(start_s * 1000),
        end_ms=round(number_field(given, "end", start_s, MAX_S) * 1000),
        label=printable(field(given, "label", str)) or abort(400, "Type what the call is."),
    )
    if kind != BOX or given.get("high_hz") is None:  # A table may give a box no frequencies.
        return place
    low_hz = number_field(given, "low_hz", 0, MAX_RATE_HZ)
    high_hz = number_field(given, "high_hz", low_hz, MAX_RATE_HZ)
    return place._replace(low_hz=round(low_hz, 1), high_hz=round(high_hz, 1))


def read_change(given: Any, classes: Collection[str]) -> Change:
    change = Change(read_place(field(given, "call", dict)))
    if "note" in given:
        change = change._replace(note=one_line(field(given, "note", str)))
    if "verdict" in given or change.note is None:
        label = field({"other_label": ""} | given, "other_label", str)
        change = change._replace(
            verdict=field(given, "verdict", str, STATES),
            other_label=label if label in classes else one_line(label),
        )
    return change


def read_seen(given: Json) -> Seen:
    return {
        call: {
            reviewer: Opinion(*(field(said, name, str) for name in Opinion._fields))
            for reviewer, said in field(given, call, dict).items()
        }
        for call in given
    }


def day_id(day: Day) -> str:
    return f"{printable(day.recorder)}/{day.date}"


def calls_json(review: Review, rows: Iterable[int]) -> list[Json]:
    return [
        {
            "id": call.id,
            "kind": BOX if call.is_added else DETECTION,
            "filename": printable(call.filename),
            "sound": review.scan.recordings[call.filename].sound,
            "channel": call.channel,
            "start": call.start_ms / 1000,
            "end": call.end_ms / 1000,
            "label": call.label,
            "score": _number(call.score),
            "low_hz": _number(call.low_hz) if call.is_added else None,
            "high_hz": _number(call.high_hz) if call.is_added else None,
            "time": review.calendar.clock_time(call.filename, call.moment_s),
            "zone": None if call.day == NO_DAY else review.days[call.day].zone_name,
        }
        for call in review.calls.iloc[list(rows)].itertuples()
    ]


def records_json(review: Review, ids: Iterable[str]) -> Json:
    """For each call: what each reviewer says, and what that comes to, and whether it is gone."""
    records: Json = {}
    for call in ids:
        opinions = review.verdicts.said.get(call, {})
        records[call] = {
            "by": {reviewer: said._asdict() for reviewer, said in opinions.items()},
            "result": combined(opinions)._asdict(),
            "is_gone": call not in review.verdicts.rows,
        }
    return records


def status_json(review: Review, label: str) -> Json:
    """All that a verdict in any tab, or a new scan, can change. The days are one class's."""
    return {
        "counts": review.verdict_counts(),
        "days": list(map(_day_json, review.presence[label])),
        "labels": review.labels,
        "has_presence": review.scan.has_presence,
        "min_calls": review.rule.min_calls,
        "warnings": list(filter(None, [review.problem, *review.warnings])),
        "missing": {
            "count": len(review.missing),
            "example": printable(min(review.missing or [""])),
        },
        "detections": len(review.scan.detections),
        "other_labels": review.other_labels(),
        "reviewers": dict(+review.verdicts.votes),
        "agreement": review.agreement(),
        "disputed": int(review.among(DISPUTED).sum()),
        "views": [_view_json(label, view) for label, view in review.views.items()],
        "learning": {"waiting": review.ranker.waiting, "problem": review.ranker.problem},
        "examples": [
            {
                "key": example.key,
                "label": example.label,
                "caption": example.caption,
                "is_counter_example": example.is_counter_example,
                "span": len(example.samples) / example.rate_hz,
                **{name: getattr(example, name) for name in ("start_s", "end_s")},
                **{name: getattr(example, name) for name in ("low_hz", "high_hz")},
            }
            for example in review.examples
        ],
    }


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def _view_json(label: str, view: View) -> Json:
    names = ("low_hz", "high_hz", "clip_s", "tile_s", "wide_s", "speed")
    limits = {"max_samples": MAX_SAMPLES, "max_clips": MAX_CLIPS}
    return {"label": label, **limits, **{name: getattr(view, name) for name in names}}


def _day_json(presence: DailyPresence) -> Json:
    return {
        "id": day_id(presence.day),
        "recorder": printable(presence.day.recorder),
        "date": presence.day.date.isoformat(),
        "zone": presence.day.zone_name,
        "hours": round(presence.day.effort_s / 3600, 2),
        "result": presence.result,
        "calls": presence.calls,
        "unreviewed": presence.unreviewed,
        "total": presence.detections,
        "reason": presence.reason,
        "settled": presence.is_settled,
        "could_not_hear": presence.could_not_hear,
    }
