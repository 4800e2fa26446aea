"""The page's addresses. Audio is asked for by a detection's id, and never by a path."""

import hashlib
import os
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from narw_tf.errors import InputError
from narw_tf.reviewing import guard, media
from narw_tf.reviewing.desk import Desk
from narw_tf.reviewing.paging import SORTS, Query
from narw_tf.reviewing.review import Change, Review
from narw_tf.reviewing.store import STATES
from narw_tf.reviewing.views import Json, day_id, page_view, status_view
from narw_tf.settings import usable_path

T = TypeVar("T")

MAX_PAGE_SIZE = 1000
MAX_REQUEST_BYTES = 16_000_000


def make_app(desk: Desk) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(guard.refuse_strangers)
    app.after_request(guard.with_protective_headers)
    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 409))
    folder = desk.review.folder.resolve()
    folder_id = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]

    @app.before_request
    def refuse_pages_of_other_folders() -> None:
        """A tab may outlive its review, and the next one takes the same port."""
        if request.args.get("folder", folder_id) != folder_id:
            abort(409, "Another folder is now open here; review this tab's again, or reload it.")

    @app.get("/")
    def index() -> str:
        return render_template("review.html", name=folder.name, folder_id=folder_id, media=media)

    @app.get("/api/detections")
    def detections() -> Json:
        review = desk.review
        return page_view(review, _query(review))

    @app.get("/api/status")
    def status() -> Json:
        if "look" in request.args:
            desk.look_for_recordings()
        return status_view(desk, request.args.get("ids", "").split(","))

    @app.post("/api/verdicts")
    def verdicts() -> Json:
        changes = [_change(each) for each in _field(request.json, "changes", list)]
        replaced = desk.judge(changes)
        return {"replaced": replaced, **status_view(desk, [change.id for change in changes])}

    @app.post("/api/recordings")
    def recordings() -> Json:
        # Windows puts quotes around a path that is copied.
        typed = _field(request.json, "folder", str).strip().strip('"')
        if not typed:
            abort(400, "Type the path of the folder that holds the recordings.")
        return {"found": desk.point_to(usable_path("folder", typed))}

    @app.get("/spectrogram/<key>.png")
    def spectrogram(key: str) -> Response:
        palette = _argument("palette", str, media.PALETTES) or "colour"
        return _cached(media.spectrogram_png(_excerpt(desk.review, key), palette), "image/png")

    @app.get("/audio/<key>.wav")
    def audio(key: str) -> Response:
        speed = _argument("speed", int, media.SPEEDS) or 1
        return _cached(media.playback_wav(_excerpt(desk.review, key), speed), "audio/wav")

    return app


def _excerpt(review: Review, key: str) -> media.Signal:
    if key not in review.row_numbers:
        abort(404, "There is no such detection; reload the page.")
    number, rows = review.row_numbers[key], review.rows
    centre_s = (rows.at[number, "start_ms"] + rows.at[number, "end_ms"]) / 2000
    span_s = _argument("span", int, media.SPANS_S) or media.SPANS_S[0]
    path, info = review.locations.open(rows.at[number, "filename"])
    return media.excerpt(path, info, rows.at[number, "channel"], centre_s, span_s)


def _cached(content: bytes, kind: str) -> Response:
    """Kept for a while, so that the page can fetch the next tiles ahead."""
    return Response(content, mimetype=kind, headers={"Cache-Control": "private, max-age=600"})


def _query(review: Review) -> Query:
    day = None
    if name := request.args.get("day"):
        numbers = (number for number, each in enumerate(review.days) if day_id(each) == name)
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
