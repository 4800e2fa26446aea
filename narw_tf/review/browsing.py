"""The routes that show any part of a scanned recording, add calls to it, and audit it.

A recording is asked for by its name in the scan, and never by a path.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request

from narw_tf.audio.decoder import MAX_CHANNELS, MAX_RATE_HZ
from narw_tf.errors import InputError
from narw_tf.review import arguments, audit, media
from narw_tf.review.answers import Json, calls_json, records_json, verdict_json
from narw_tf.review.arguments import argument, bounded, field, number_field
from narw_tf.review.review import Review
from narw_tf.review.session import LiveReview
from narw_tf.review.store import UNREVIEWED, Key, Verdict

_MAX_S = 1e8
_MAX_CALLS = 1000  # In one view.
_RATE_PER_HZ = 2.5  # Resampling blurs what lies near half the rate.


def add_routes(app: Flask, live: LiveReview) -> None:
    @app.get("/api/files")
    def files() -> Json:
        scan = live.review.scan
        return {"files": [name for name in scan.recordings if name not in scan.copies]}

    @app.get("/api/stretch")
    def stretch() -> Json:
        revision, review, start_s, span_s = live.revision, live.review, *_span()
        filename, channel = _source(review)
        info = review.locations.open(filename)[1]
        parts = list(_parts(review, filename, start_s, start_s + span_s))
        rows, items = review.rows, list[Json]()
        for name, shift_s, _ in parts:
            first_ms, last_ms = (start_s - shift_s) * 1000, (start_s + span_s - shift_s) * 1000
            near = rows[(rows["end_ms"] >= first_ms) & (rows["start_ms"] <= last_ms)]
            near = near[(near["filename"] == name) & (near["channel"] == channel)]
            items += [c | {"shift": shift_s} for c in calls_json(review, near.index[:_MAX_CALLS])]
        middle_s = float(np.clip(start_s + span_s / 2, 0, info.duration_s))
        return {
            "records": records_json(review, [call["id"] for call in items]),
            "revision": (live.run, revision),
            "items": sorted(items, key=lambda call: call["start"] + call["shift"]),
            "duration": info.duration_s,
            "channels": info.channels,
            "rate_hz": info.rate_hz,
            "time": review.scan.recordings[filename].clock_time(middle_s),
            "parts": [{"file": n, "start": at_s, "duration": d_s} for n, at_s, d_s in parts],
            "goes_on": [bool(review.locations.joined(filename, step)) for step in (-1, 1)],
        }

    @app.get("/recording.png")
    def recording_picture() -> Response:
        review, view = live.review, _zoomed_view(live.review)
        start_s, span_s = _span()
        # A call that fills the picture would be its own median, and vanish.
        margin_s = min(max(view.tile_s - span_s, 0) / 2, media.MAX_SAMPLES / view.rate_hz / 4)
        excerpt = _excerpt(review, view, start_s - margin_s, span_s + 2 * margin_s)
        return picture(excerpt, view, media.BROWSER_PIXELS, margin_s)

    @app.get("/recording.wav")
    def recording_sound() -> Response:
        view = _zoomed_view(live.review)
        return sound(_excerpt(live.review, view, *_span()), view)

    @app.post("/api/calls")
    def add_call() -> Json:
        review, given = live.review, request.json
        filename = _known(review, field(given, "file", str))
        info = review.locations.open(filename)[1]
        start_s = number_field(given, "start", 0, info.duration_s)
        low_hz = number_field(given, "low_hz", 0, MAX_RATE_HZ)
        label = arguments.text_field(given, "label", arguments.MAX_LABEL_CHARACTERS)
        call = Verdict(
            filename,
            int(number_field(given, "channel", 1, info.channels)),
            round(start_s * 1000),
            round(number_field(given, "end", start_s, _MAX_S) * 1000),
            label or abort(400, "Type what the call is."),
            low_hz=round(low_hz, 1),
            high_hz=round(number_field(given, "high_hz", low_hz, MAX_RATE_HZ), 1),
        )
        call_id, replaced = live.add(call, arguments.stamp_field(given, "stamp"))
        return {
            "id": call_id,
            "previous": verdict_json(replaced),
            "revision": (live.run, live.revision),
            "records": records_json(live.review, [call_id]),
        }

    @app.get("/api/audit")
    def next_audit() -> Json:
        review = live.review
        label = argument("label", str, review.views) or review.scan.labels[0]
        recall = audit.estimate_recall(review, label, review.views[label])._asdict()
        try:
            dealt = next(audit.deal(review, label, review.views[label]), None)
        except InputError as error:  # What has been audited still counts.
            return {**recall, "next": None, "problem": f"No further stretch can be shown: {error}."}
        return {**recall, "next": dealt and _stretch_json(dealt)}

    @app.post("/api/audit")
    def finish_audit() -> Json:
        review, given = live.review, request.json
        label = argument("label", str, review.views) or review.scan.labels[0]
        dealt = next(audit.deal(review, label, review.views[label]), None)
        # Only what was dealt counts, as a stretch of one's own choice would not be random.
        if dealt and _stretch_json(dealt) == given:
            verdicts = audit.in_stretch(review.calls(), dealt)["verdict"]
            if left := int((verdicts == UNREVIEWED).sum()):
                raise InputError(f"First judge the {left:,} detection(s) left in this stretch.")
            review.store.record_audits({dealt: review.reviewer})
        return next_audit()


def picture(
    excerpt: media.Excerpt, view: media.View, pixels: tuple[int, int], margin_s: float = 0
) -> Response:
    palette = argument("palette", str, media.PALETTES) or "colour"
    contrast = bounded("contrast", 0.25, 4, 1)
    png = media.spectrogram_png(excerpt, view, pixels, palette, contrast, margin_s)
    return _cached(png, "image/png")


def sound(excerpt: media.Excerpt, view: media.View) -> Response:
    wav = media.playback_wav(excerpt, view, argument("speed", float, media.SPEEDS) or 1)
    # A browser seeks only in what it can ask for in parts.
    response = _cached(wav, "audio/wav")
    response.make_conditional(request, accept_ranges=True, complete_length=len(wav))
    return response


def _cached(content: bytes, kind: str) -> Response:
    """Kept for a while, so that the page can fetch the next tiles ahead."""
    return Response(content, mimetype=kind, headers={"Cache-Control": "private, max-age=600"})


def _known(review: Review, filename: Any) -> str:
    if filename not in review.scan.recordings:
        abort(404, "There is no such recording; reload the page.")
    return str(filename)


def _source(review: Review) -> tuple[str, int]:
    channel = argument("channel", int, range(1, MAX_CHANNELS + 1)) or 1
    return _known(review, request.args.get("file")), channel


def _span() -> tuple[float, float]:
    return bounded("start", -_MAX_S, _MAX_S), bounded("span", 0.001, _MAX_S)


def _zoomed_view(review: Review) -> media.View:
    view = review.view(request.args.get("label", ""))
    low_hz = bounded("low_hz", 0, MAX_RATE_HZ / 2, view.low_hz)
    high_hz = bounded("high_hz", low_hz + 1, MAX_RATE_HZ / 2, view.high_hz)
    # The class's rate where it will do, as that of the recordings is often a multiple.
    needed_hz = math.ceil(_RATE_PER_HZ * high_hz)
    rate_hz = view.rate_hz if view.high_hz / 2 < high_hz <= view.high_hz else needed_hz
    band_hz = (max(low_hz, min(view.band_hz[0], high_hz / 4)), high_hz)
    return media.View(rate_hz, low_hz, high_hz, band_hz, view.clip_s)


def _excerpt(review: Review, view: media.View, start_s: float, span_s: float) -> media.Excerpt:
    if span_s * view.rate_hz > 1.5 * media.MAX_SAMPLES:
        abort(400, "This is too much audio for one view; zoom in.")
    return review.excerpt(*_source(review), start_s, span_s, view.rate_hz)


def _parts(
    review: Review, filename: str, start_s: float, end_s: float
) -> Iterator[tuple[str, float, float]]:
    """The recording and those joined to it within a span: name, start in that span, duration."""
    locations = review.locations
    yield filename, 0, (duration_s := locations.open(filename)[1].duration_s)
    for step, edge_s in ((-1, 0.0), (1, duration_s)):
        name: str | None = filename
        while name and start_s < edge_s < end_s and (name := locations.joined(name, step)):
            length_s = locations.open(name)[1].duration_s
            yield name, min(edge_s, edge_s + step * length_s), length_s
            edge_s += step * length_s


def _stretch_json(key: Key) -> Json:
    return {"file": key[0], "channel": key[1], "start": key[2] / 1000, "end": key[3] / 1000}
