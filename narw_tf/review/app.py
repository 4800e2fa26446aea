"""The page's routes. Audio is asked for by a call's id or a recording's name, never by a path."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from narw_tf.errors import InputError
from narw_tf.recordings.storage import as_path
from narw_tf.review import browsing, media, messages, paging
from narw_tf.review.messages import Json, argument, bounded, field, listed, one_line
from narw_tf.review.paging import LIKELIEST, SORTS, Filter, Integers
from narw_tf.review.review import GROUPS, Review
from narw_tf.scan.folder import relocate
from narw_tf.scan.results import KEY
from narw_tf.scan.review_log import STATES
from narw_tf.search.searching import search_like

USUAL_PAGE_SIZE, MAX_PAGE_SIZE = 12, 1000
MAX_REQUEST_BYTES = 16_000_000

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.I)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Python's guess follows the registry on Windows, where a script is often plain text.
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def make_app(review: Review, open_beside: Callable[[Path], str]) -> Flask:
    """Make the page of a review.

    Args:
        open_beside: Serves another folder as well, and returns the address of its page.
    """
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(_refuse_other_sites)
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 409))
    browsing.add_routes(app, review)
    folder = review.folder.resolve()
    folder_id = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]

    @app.before_request
    def refuse_pages_of_other_folders() -> None:
        """A tab may outlive its review, and the next one takes the same port."""
        if request.args.get("folder", folder_id) != folder_id:
            abort(503, "Another folder is now open here; start this tab's review again, or reload.")

    @app.get("/")
    def index() -> str:
        return render_template(
            "review.html",
            name=one_line(folder.name),
            folder_id=folder_id,
            folder=shlex.quote(str(review.folder)).encode(errors="replace").decode(),
            reviewer=review.reviewer,
            is_search=review.scan.config.get("command") == "search",
            media=media,
            messages=messages,
        )

    @app.get("/api/detections")
    def detections() -> Json:
        after, before = (argument(name, int, range(-1, 2**62)) for name in ("after", "before"))
        size = argument("size", int, range(1, MAX_PAGE_SIZE + 1)) or USUAL_PAGE_SIZE
        with review.lock:
            keys, passes = _keys(review, learns=True), review.pager.passes(_filter(review))
            anchor = review.verdicts.rows.get(request.args.get("anchor", ""))
            if request.args.get("sort") == LIKELIEST:
                after, before = -1, None
            elif anchor is not None and request.args.get("sort") != "verdict":
                # New detections shift the keys, so a page goes on from a detection if it can.
                key = int(keys[anchor])
                after, before = (None, key) if after is None else (key, None)
            rows, offset = paging.page_of(keys, passes, size, after, before)
            calls = messages.calls_json(review, rows)
            return {
                "items": [c | {"key": int(key)} for c, key in zip(calls, keys[rows], strict=True)],
                "offset": offset,
                "total": int(passes.sum()),
                "records": messages.records_json(review, [call["id"] for call in calls]),
            }

    @app.get("/api/status")
    def status(changed: Sequence[str] = ()) -> Json:
        with review.lock:
            if "look" in request.args:
                review.look_for_recordings()
            return {
                **messages.status_json(review, _class(review)),
                "records": messages.records_json(
                    review, [*listed("ids"), *listed("also"), *changed]
                ),
                "place": _place(review) if "place" in request.args else None,
            }

    @app.post("/api/verdicts")
    def verdicts() -> Json:
        given = request.json
        changes = [messages.read_change(c, review.views) for c in field(given, "changes", list)]
        if not re.fullmatch(r"[\w-]{8,64}", field(given, "id", str), re.ASCII):
            abort(400, "The request needs an id of 8 to 64 letters, digits or hyphens.")
        reviewer = one_line(field(given, "reviewer", str))
        seen = messages.read_seen(field(given, "seen", dict))
        with review.lock:
            outcomes = review.judge(given["id"], reviewer, changes, seen)
            return {
                "outcomes": [outcome._asdict() for outcome in outcomes],
                **status([outcome.id for outcome in outcomes]),
            }

    @app.post("/api/reviewer")
    def reviewer() -> Json:
        name = one_line(field(request.json, "name", str)) or abort(400, "Type your name.")
        with review.lock:
            review.set_reviewer(name, adopts=field(request.json, "adopts", bool))
        return {"name": name}

    @app.post("/api/recordings")
    def recordings() -> Json:
        # Windows puts quotes around a path that is copied.
        typed = field(request.json, "folder", str).strip().strip('"')
        if not typed:
            abort(400, "Type the path of the folder that holds the recordings.")
        found = relocate(review.folder, as_path(typed, "folder"))
        with review.lock:
            review.refresh()
            review.look_for_recordings()
        return {"found": found}

    @app.post("/api/search")
    def search() -> Json:
        call = messages.read_place(request.json)
        with review.lock:
            scan, filename = review.scan, browsing.known_name(review, call.filename)
            low_hz, high_hz = review.view(call.label).band_hz
        if call.low_hz is not None and call.high_hz is not None:
            low_hz, high_hz = call.low_hz, call.high_hz
        box = max(call.start_ms, 0) / 1000, call.end_ms / 1000, low_hz, high_hz
        found = search_like(review.folder, scan, filename, call.channel, *box, call.label)
        return {"address": open_beside(found), "folder": one_line(str(found))}

    @app.get("/spectrogram/<key>.png")
    def spectrogram(key: str) -> Response:
        excerpt, view = _around(review, key)
        is_wide = bounded("span", 0, np.inf, 0) > view.tile_s
        return browsing.picture(excerpt, view, media.WIDE_PIXELS if is_wide else media.TILE_PIXELS)

    @app.get("/audio/<key>.wav")
    def audio(key: str) -> Response:
        return browsing.sound(*_around(review, key))

    @app.get("/example/<key>.png")
    def example_picture(key: str) -> Response:
        return browsing.picture(*_example(review, key), media.TILE_PIXELS)

    @app.get("/example/<key>.wav")
    def example_sound(key: str) -> Response:
        return browsing.sound(*_example(review, key))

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


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if request.endpoint == "static" and response.status_code == 200:
        response.mimetype = _STATIC_TYPES[Path(request.path).suffix]
    return response


def _class(review: Review) -> str:
    """The class whose days a tab shows. A new scan may have dropped the one that it asks for."""
    label = request.args.get("of", "")
    return label if label in review.views else review.scan.labels[0]


def _filter(review: Review) -> Filter:
    among = review.is_listed() | (request.args.get("sort") == LIKELIEST)
    group = argument("verdict", str, STATES + GROUPS)
    if group:
        among &= review.among(group, request.args.get("reviewer", ""))
    day = None
    if request.args.get("day"):
        numbers = {messages.day_id(day): number for number, day in enumerate(review.days)}
        day = numbers.get(request.args["day"], len(review.days))
    return Filter(
        among=among,
        file=argument("file", str),
        day=day,
        label=_class(review) if "presence" in request.args else argument("label", str),
        min_score=argument("min_score", float),
        max_score=argument("max_score", float),
    )


def _keys(review: Review, *, learns: bool) -> Integers:
    """Each call's place in the order that is asked for."""
    sort, states = argument("sort", str, SORTS) or SORTS[0], review.states()
    if sort != LIKELIEST:
        return review.pager.keys(sort, states)
    keys = np.zeros(len(states), np.int64)
    if learns:
        likelihoods = review.ranker.likelihoods(review.scan, review.calls)
        keys = paging.ranks(np.argsort(-likelihoods, kind="stable"))
    # This order changes with every verdict, so what the tab has been through is put behind it.
    is_behind = (states > 0) & (not request.args.get("verdict"))
    is_behind[_rows(review, "skip")] = True
    is_behind[_rows(review, "ids")] = False
    return np.where(is_behind, -1, keys)


def _rows(review: Review, name: str) -> list[int]:
    return [review.verdicts.rows[call] for call in listed(name) if call in review.verdicts.rows]


def _place(review: Review) -> Json:
    """Where a tab's page now stands in its list, which verdicts may have shortened."""
    keys, rows = _keys(review, learns=False), _rows(review, "ids")
    passes = review.pager.passes(_filter(review))
    return {
        "offset": int(np.count_nonzero(passes & (keys < min(keys[rows], default=0)))),
        "shown": int(passes[rows].sum()),
        "total": int(passes.sum()),
    }


def _around(review: Review, call: str) -> tuple[media.Excerpt, media.View]:
    """The audio around a call, and the view of its class."""
    with review.lock:
        if call not in review.verdicts.rows:
            abort(404, "A new scan has removed this detection.")
        row = review.verdicts.rows[call]
        filename, channel, start_ms, end_ms, label = (review.calls[n].iat[row] for n in KEY)
        audio, view = review.audio, review.view(label)
        browsing.require_sound(review, filename)
    span_s = bounded("span", 0.001, max(view.wide_s, view.tile_s), view.tile_s)
    start_s = (start_ms + end_ms) / 2000 - span_s / 2
    return media.read_excerpt(audio, filename, channel, start_s, span_s, view.rate_hz), view


def _example(review: Review, key: str) -> tuple[media.Excerpt, media.View]:
    for example in review.examples:
        if example.key == key:
            view = review.view(example.label)
            return media.excerpt_of(example.samples, example.rate_hz, view.rate_hz), view
    abort(404, "There is no such example; reload the page.")
