"""The page's routes and their JSON. Audio is asked for by a detection's id, and never by a path."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import numpy as np
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from narw_tf.errors import InputError
from narw_tf.presence.daily import DailyPresence
from narw_tf.presence.days import NO_DAY, Day
from narw_tf.reviewing import media
from narw_tf.reviewing.paging import SORTS, Query
from narw_tf.reviewing.review import Change, Review
from narw_tf.reviewing.session import LiveReview
from narw_tf.reviewing.store import STATES
from narw_tf.settings import usable_path

T = TypeVar("T")
Json = dict[str, Any]

MAX_PAGE_SIZE = 1000
MAX_REQUEST_BYTES = 16_000_000

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.I)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_app(live: LiveReview) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(_refuse_other_sites)
    app.after_request(_with_protective_headers)
    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 409))
    folder = live.review.folder.resolve()
    folder_id = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]

    @app.before_request
    def refuse_pages_of_other_folders() -> None:
        """A tab may outlive its review, and the next one takes the same port."""
        if request.args.get("folder", folder_id) != folder_id:
            abort(409, "Another folder is now open here; review this tab's again, or reload it.")

    @app.get("/")
    def index() -> str:
        top_hz = media.TOP_SHARE * live.review.scan.sample_rate_hz
        return render_template(
            "review.html", name=folder.name, folder_id=folder_id, media=media, top_hz=top_hz
        )

    @app.get("/api/detections")
    def detections() -> Json:
        review = live.review
        return _page_json(review, _query(review))

    @app.get("/api/status")
    def status() -> Json:
        if "look" in request.args:
            live.look_for_recordings()
        return _status_json(live, request.args.get("ids", "").split(","))

    @app.post("/api/verdicts")
    def verdicts() -> Json:
        changes = [_change(each) for each in _field(request.json, "changes", list)]
        replaced = [each and each.verdict for each in live.judge(changes)]
        return {"replaced": replaced, **_status_json(live, [change.id for change in changes])}

    @app.post("/api/recordings")
    def recordings() -> Json:
        # Windows puts quotes around a path that is copied.
        typed = _field(request.json, "folder", str).strip().strip('"')
        if not typed:
            abort(400, "Type the path of the folder that holds the recordings.")
        return {"found": live.point_to(usable_path("folder", typed))}

    @app.get("/spectrogram/<key>.png")
    def spectrogram(key: str) -> Response:
        palette = _argument("palette", str, media.PALETTES) or "colour"
        return _cached(media.spectrogram_png(_excerpt(live.review, key), palette), "image/png")

    @app.get("/audio/<key>.wav")
    def audio(key: str) -> Response:
        speed = _argument("speed", int, media.SPEEDS) or 1
        return _cached(media.playback_wav(_excerpt(live.review, key), speed), "audio/wav")

    return app


def _refuse_other_sites() -> None:
    """Keep out other pages in the same browser. Any port will do, so that tunnels work."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK.fullmatch(host):
        abort(403, "This page answers only at 127.0.0.1 or localhost.")
    is_foreign = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
    # Pictures and sounds are asked for without an Origin. A link to the page itself is harmless.
    is_embedded = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign or (is_embedded and request.path != "/"):
        abort(403, "Requests from other pages are refused.")


def _with_protective_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _day_id(day: Day) -> str:
    return f"{day.recorder}/{day.date}"


def _page_json(review: Review, query: Query) -> Json:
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


def _status_json(live: LiveReview, ids: Iterable[str]) -> Json:
    """All that a verdict in any tab can change, with the verdicts of the `ids`."""
    review = live.review
    numbers = {key: review.row_numbers[key] for key in ids if key in review.row_numbers}
    return {
        "verdicts": {key: STATES[review.states[number]] for key, number in numbers.items()},
        "counts": review.verdict_counts(),
        "days": [
            _day_json(each) for each in review.presence if each.day.effort_s or each.detections
        ],
        "labels": review.labels,
        "has_presence": review.scan.shows_absence,
        "min_calls": review.min_calls,
        "warnings": [*([live.problem] if live.problem else []), *review.warnings],
        "missing": {"count": len(live.missing), "example": next(iter(live.missing), None)},
    }


def _day_json(presence: DailyPresence) -> Json:
    return {
        "id": _day_id(presence.day),
        "recorder": presence.day.recorder,
        "date": presence.day.date.isoformat(),
        "zone": presence.day.zone_name,
        "hours": round(presence.day.effort_s / 3600, 2),
        "result": presence.result,
        "calls": presence.calls,
        "unreviewed": presence.unreviewed,
        "total": presence.detections,
        "settled": presence.is_settled,
    }


def _excerpt(review: Review, key: str) -> media.Excerpt:
    if key not in review.row_numbers:
        abort(404, "There is no such detection; reload the page.")
    number, rows = review.row_numbers[key], review.rows
    centre_s = (rows.at[number, "start_ms"] + rows.at[number, "end_ms"]) / 2000
    span_s = _argument("span", int, media.SPANS_S) or media.SPANS_S[0]
    path, info = review.locations.open(rows.at[number, "filename"])
    channel, rate_hz = rows.at[number, "channel"], review.scan.sample_rate_hz
    return media.read_excerpt(path, info, channel, centre_s, span_s, rate_hz)


def _cached(content: bytes, kind: str) -> Response:
    """Kept for a while, so that the page can fetch the next tiles ahead."""
    return Response(content, mimetype=kind, headers={"Cache-Control": "private, max-age=600"})


def _query(review: Review) -> Query:
    day = None
    if name := request.args.get("day"):
        numbers = (number for number, each in enumerate(review.days) if _day_id(each) == name)
        day = next(numbers, len(review.days))
    return Query(
        sort=_argument("sort", str, SORTS) or Query.sort,
        size=_argument("size", int, range(1, MAX_PAGE_SIZE + 1)) or Query.size,
        verdict=_argument("verdict", str, STATES),
        file=_argument("file", str),
        day=day,
        label=_argument("label", str),
        only_of_interest="presence" in request.args,
        min_score=_argument("min_score", float),
        max_score=_argument("max_score", float),
        after=_argument("after", int, range(-1, 2**62)),
        before=_argument("before", int, range(2**62)),
    )


def _argument(
    name: str, kind: Callable[[str], T], allowed: Collection[T] | None = None
) -> T | None:
    if not request.args.get(name):
        return None
    value = request.args.get(name, type=kind)
    if value is None or (allowed is not None and value not in allowed):
        abort(400, f"{name}={request.args[name]} is not allowed.")
    return value


def _change(given: Any) -> Change:
    change = Change(_field(given, "id", str), _field(given, "verdict", str), given.get("only_if"))
    if change.verdict not in STATES or change.only_if not in (None, *STATES):
        abort(400, f"A verdict is one of {', '.join(STATES)}.")
    return change


def _field(given: Any, name: str, kind: type[T]) -> T:
    value = given.get(name) if isinstance(given, dict) else None
    if not isinstance(value, kind):
        abort(400, f"The request needs {name}, as a {kind.__name__}.")
    return value
