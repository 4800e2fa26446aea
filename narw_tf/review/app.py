"""The page's routes. Audio is asked for by a call's id or a recording's name, never by a path."""

import hashlib
import os
import re
import shlex
from collections.abc import Sequence

import numpy as np
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from narw_tf.errors import InputError
from narw_tf.recordings.reading import probe
from narw_tf.recordings.storage import as_path
from narw_tf.review import answers, arguments, browsing, media
from narw_tf.review.answers import Json
from narw_tf.review.arguments import argument, bounded, field, listed
from narw_tf.review.paging import LIKELIEST, SORTS, Filter, Integers
from narw_tf.review.review import GROUPS, Review
from narw_tf.review.session import LiveReview
from narw_tf.review.store import STATES

USUAL_PAGE_SIZE, MAX_PAGE_SIZE = 12, 1000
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
    browsing.add_routes(app, live)
    folder, reviewer = live.review.folder.resolve(), live.review.reviewer
    folder_id = hashlib.sha256(os.fsencode(f"{folder}{reviewer}")).hexdigest()[:12]

    @app.before_request
    def refuse_pages_of_other_folders() -> None:
        """A tab may outlive its review, and the next one takes the same port."""
        if request.args.get("folder", folder_id) != folder_id:
            abort(
                409,
                "Another folder or reviewer is now open here; start this tab's again, or reload.",
            )

    @app.get("/")
    def index() -> str:
        command_path = shlex.quote(str(live.review.folder))
        page = {"name": folder.name, "folder_id": folder_id, "folder": command_path}
        return render_template("review.html", **page, media=media, arguments=arguments)

    @app.get("/api/detections")
    def detections() -> Json:
        revision, review = live.revision, live.review
        keys = _keys(live, review, learns=True)
        listing = review.pager.listing(keys, _filter(review))
        after, before = (argument(name, int, range(-1, 2**62)) for name in ("after", "before"))
        anchor = review.row_numbers.get(request.args.get("anchor", ""))
        if request.args.get("sort") == LIKELIEST:
            after, before = -1, None
        elif anchor is not None and request.args.get("sort") != "verdict":
            # New detections shift the keys, so a page goes on from a detection if it can.
            after, before = (None if key is None else int(keys[anchor]) for key in (after, before))
        size = argument("size", int, range(1, MAX_PAGE_SIZE + 1)) or USUAL_PAGE_SIZE
        page = listing.page(size, after, before)
        calls = answers.calls_json(review, listing.rows[page])
        return {
            "items": [c | {"key": int(k)} for c, k in zip(calls, listing.keys[page], strict=True)],
            "offset": page.start,
            "total": len(listing.rows),
            "records": answers.records_json(review, [call["id"] for call in calls]),
            "revision": (live.run, revision),
        }

    @app.get("/api/status")
    def status(changed: Sequence[str] = ()) -> Json:
        if "look" in request.args:
            live.look_for_recordings()
        revision, review, shown = live.revision, live.review, listed("ids")
        ids = [*shown, *changed, *listed("also")]
        return {
            **answers.status_json(live, review, ids, _class(review)),
            "records": answers.records_json(review, ids),
            "revision": (live.run, revision),
            "place": _place(live, review, shown) if "place" in request.args else None,
        }

    @app.post("/api/verdicts")
    def verdicts() -> Json:
        changes = [arguments.change(each) for each in field(request.json, "changes", list)]
        replaced = live.judge(changes)
        return {
            "replaced": [each and each.verdict for each in replaced],
            "previous": [each and answers.verdict_json(each) for each in replaced],
            **status([change.id for change in changes]),
        }

    @app.post("/api/recordings")
    def recordings() -> Json:
        # Windows puts quotes around a path that is copied.
        typed = field(request.json, "folder", str).strip().strip('"')
        if not typed:
            abort(400, "Type the path of the folder that holds the recordings.")
        return {"found": live.point_to(as_path(typed, "folder"))}

    @app.get("/spectrogram/<key>.png")
    def spectrogram(key: str) -> Response:
        excerpt, view, span_s = _around(live.review, key)
        is_wide = span_s > view.tile_s
        return browsing.picture(excerpt, view, media.WIDE_PIXELS if is_wide else media.TILE_PIXELS)

    @app.get("/audio/<key>.wav")
    def audio(key: str) -> Response:
        return browsing.sound(*_around(live.review, key)[:2])

    @app.get("/query/<int:number>.png")
    def query_picture(number: int) -> Response:
        return browsing.picture(*_query(live.review, number), media.TILE_PIXELS)

    @app.get("/query/<int:number>.wav")
    def query_sound(number: int) -> Response:
        return browsing.sound(*_query(live.review, number))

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


def _class(review: Review) -> str:
    """The class whose days a tab shows. A new scan may have dropped the one that it asks for."""
    return label if (label := request.args.get("of", "")) in review.views else review.scan.labels[0]


def _filter(review: Review) -> Filter:
    day = None
    if name := request.args.get("day"):
        numbers = (n for n, each in enumerate(review.days) if answers.day_id(each) == name)
        day = next(numbers, len(review.days))
    labels = [label] if (label := argument("label", str)) else None
    if "presence" in request.args:
        counted = review.counter.labels_of(_class(review), review.labels)
        labels = [each for each in labels or counted if each in counted]
    group = argument("verdict", str, STATES + GROUPS)
    return Filter(
        among=review.among(group) if group else None,
        file=argument("file", str),
        day=day,
        labels=labels,
        min_score=argument("min_score", float),
        max_score=argument("max_score", float),
    )


def _keys(live: LiveReview, review: Review, *, learns: bool) -> Integers:
    """Each row's place in the order that is asked for."""
    if (sort := argument("sort", str, SORTS) or SORTS[0]) != LIKELIEST:
        return review.pager.keys(sort, review.states)
    # This order changes with every verdict, so what the tab has been through is put behind it.
    is_behind = (review.states > 0) & (not request.args.get("verdict"))
    is_behind[_numbers(review, listed("skip"))] = True
    is_behind[_numbers(review, listed("ids"))] = False
    return review.pager.keys_by(live.ranker.likelihoods(review) if learns else None, is_behind)


def _numbers(review: Review, ids: Sequence[str]) -> list[int]:
    return [review.row_numbers[key] for key in ids if key in review.row_numbers]


def _place(live: LiveReview, review: Review, ids: Sequence[str]) -> Json:
    """Where a tab's page now stands in its list, which verdicts may have shortened."""
    keys, numbers = _keys(live, review, learns=False), _numbers(review, ids)
    passes = review.pager.passes(_filter(review))
    first = min(keys[numbers]) if numbers and request.args.get("sort") != LIKELIEST else 0
    return {
        "offset": int(np.count_nonzero(keys[passes] < first)),
        "shown": int(passes[numbers].sum()),
        "total": int(passes.sum()),
    }


def _around(review: Review, key: str) -> tuple[media.Excerpt, media.View, float]:
    """The audio around a call, the view of its class, and the seconds that were asked for."""
    if key not in review.row_numbers:
        abort(404, "There is no such detection; reload the page.")
    names = ("filename", "channel", "start_ms", "end_ms", "label")
    filename, channel, *times_ms, label = (
        review.rows.at[review.row_numbers[key], n] for n in names
    )
    view = review.view(label)
    span_s = bounded("span", 0.001, max(view.wide_s, 30), view.tile_s)
    start_s = sum(times_ms) / 2000 - span_s / 2
    return review.excerpt(filename, channel, start_s, span_s, view.rate_hz), view, span_s


def _query(review: Review, number: int) -> tuple[media.Excerpt, media.View]:
    """One of the examples of a search, at the scale of a tile unless it is longer."""
    paths = review.scan.config.get("query") or ()
    if number >= len(paths):
        abort(404, "There is no such query; reload the page.")
    path, view = as_path(paths[number]), review.view("")
    info = probe(path)
    span_s = min(max(view.tile_s, info.duration_s), media.MAX_SAMPLES / view.rate_hz)
    start_s = (info.duration_s - span_s) / 2
    return media.read_excerpt(path, info, lambda *_: None, 1, start_s, span_s, view.rate_hz), view
