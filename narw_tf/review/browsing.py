"""The routes that show any part of a scanned recording, and that deal the stretches of an audit.

A recording is asked for by its name in the scan, and never by a path.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from flask import Flask, Response, abort, request

from narw_tf.audio.decoder import MAX_CHANNELS, MAX_RATE_HZ
from narw_tf.errors import InputError
from narw_tf.presence.daily import NOT_DETECTED
from narw_tf.review import media
from narw_tf.review.messages import MAX_S, Json, argument, bounded, calls_json, records_json
from narw_tf.review.review import Review
from narw_tf.scan import recall
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.results import ScanResults
from narw_tf.scan.review_log import ABSENCE_AUDIT, AUDIT, printable
from narw_tf.scan.verdicts import Key

_MAX_CALLS = 1000  # In one view.
_RATE_PER_HZ = 2.5  # Resampling blurs what lies near half the rate.
_MAX_MISSING = 200  # Stretches in a row, after which the recordings are taken to have moved.


def add_routes(app: Flask, review: Review) -> None:
    @app.get("/api/files")
    def files() -> Json:
        scan = review.scan
        return {"files": [printable(name) for name in scan.recordings if name not in scan.copies]}

    @app.get("/api/stretch")
    def stretch() -> Json:
        with review.lock:
            return _stretch_json(review, *_source(review), *_span(review))

    @app.get("/recording.png")
    def recording_picture() -> Response:
        view, (start_s, span_s) = _zoomed_view(review), _span(review)
        # A call that fills the picture would be its own median, and vanish.
        margin_s = min(max(view.tile_s - span_s, 0) / 2, media.MAX_SAMPLES / view.rate_hz / 4)
        excerpt = _excerpt(review, view, start_s - margin_s, span_s + 2 * margin_s)
        return picture(excerpt, view, media.BROWSER_PIXELS, margin_s)

    @app.get("/recording.wav")
    def recording_sound() -> Response:
        view = _zoomed_view(review)
        return sound(_excerpt(review, view, *_span(review)), view)

    @app.get("/api/audit")
    def audit() -> Json:
        with review.lock:
            label = argument("label", str, review.views) or review.scan.labels[0]
            kind = argument("kind", str, (AUDIT, ABSENCE_AUDIT)) or AUDIT
            return _audit_json(review, label, kind)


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


def known_name(review: Review, filename: str) -> str:
    """The scan's name for a recording that the page has named."""
    if filename not in review.verdicts.names:
        abort(404, "There is no such recording; reload the page.")
    return review.verdicts.names[filename]


def require_sound(review: Review, filename: str) -> None:
    """Refuse a request for a sound that a new scan no longer has under this name."""
    if not review.holds(filename, request.args.get("sound", "")):
        abort(404, f"{printable(filename)} is another recording now; reload the page.")


def deal(review: Review, label: str, *, of_absence: bool) -> Iterator[Key]:
    """Yield the stretches that have not been audited, in a random order that is always the same.

    Each second that was scanned lies in one stretch, which is dealt on one of its channels.
    Recordings that are gone, or were not scanned for the label, are passed over.

    Args:
        of_absence: Whether to deal only from the days that the detections leave NOT_DETECTED.
    """
    scan, rng = review.scan, np.random.default_rng(int(of_absence))
    stretches = _all_stretches(scan, round(review.view(label).wide_s * 1000))
    order, shares = rng.permutation(len(stretches)), rng.random(len(stretches))
    if of_absence:
        order = order[_is_on_absent_day(review, label, stretches)[order]]
    done = {(k[0], k[2]) for k in recall.audited(review.verdicts).get((label, of_absence), ())}
    failures = []
    for number in order:
        name, start_ms, end_ms = (stretches[column].iat[number] for column in stretches)
        is_scanned = label not in scan.unscanned_labels.get(name, ())
        if (name, start_ms) in done or not is_scanned or scan.recordings[name].kept_clips:
            continue
        try:
            info = review.audio.open(name)[1]
        except InputError as error:
            failures.append(error)
            if len(failures) == _MAX_MISSING:
                break
            continue
        channels = scan.config.get("channels") or range(1, info.channels + 1)
        channel = channels[int(shares[number] * len(channels))]
        if channel <= info.channels:
            yield name, channel, int(start_ms), int(end_ms), label
    if failures:
        raise failures[0]


def _all_stretches(scan: ScanResults, length_ms: int) -> pd.DataFrame:
    """The effort on any channel. Another tool's is unknown, and taken to be all of the audio."""
    whole_s = {name: [(0.0, duration_s)] for name, duration_s in scan.durations_s.items()}
    spans_s = whole_s if scan.has_presence and not scan.shows_absence else scan.effort_s
    spans = []
    for name in sorted(spans_s):
        reached_ms = 0
        for start_s, end_s in sorted(spans_s[name]):
            start_ms, end_ms = max(round(start_s * 1000), reached_ms), round(end_s * 1000)
            if end_ms > start_ms:
                spans.append((name, start_ms, end_ms))
                reached_ms = end_ms
    frame = pd.DataFrame(spans, columns=["filename", "start_ms", "end_ms"], dtype=object)
    frame = frame.astype({"start_ms": np.int64, "end_ms": np.int64})
    frame = frame.loc[frame.index.repeat(-((frame["start_ms"] - frame["end_ms"]) // length_ms))]
    frame["start_ms"] += frame.groupby(level=0).cumcount().to_numpy() * length_ms
    frame["end_ms"] = np.minimum(frame["end_ms"], frame["start_ms"] + length_ms)
    return frame.reset_index(drop=True)


def _is_on_absent_day(review: Review, label: str, stretches: pd.DataFrame) -> np.ndarray:
    # Without the boxes, or a day would leave the audit as soon as that had found a call in it.
    counted = review.counter.count(review.calls[~review.calls["is_added"]])[label]
    absent = {(p.day.recorder, p.day.date) for p in counted if p.result == NOT_DETECTED}
    middles_ms = (stretches["start_ms"] + stretches["end_ms"]) // 2
    days, placed = review.calendar.place(stretches.assign(start_ms=middles_ms))
    numbers = [number for number, day in enumerate(days) if (day.recorder, day.date) in absent]
    return np.isin(placed["day"], numbers)


def _audit_json(review: Review, label: str, kind: str) -> Json:
    of_absence = kind == ABSENCE_AUDIT
    stretches = recall.audited(review.verdicts).get((label, of_absence))
    answer: Json = {"estimate": f"Recall of {label}: nothing audited yet.", "next": None}
    if stretches:
        answer["estimate"] = recall.estimate(
            review.verdicts, label, of_absence, stretches
        ).sentence()
    if "only_estimate" in request.args:
        return answer
    try:
        dealt = next(deal(review, label, of_absence=of_absence), None)
    except InputError as error:  # What has been audited still counts.
        return answer | {"problem": f"No further stretch can be shown: {error}."}
    if dealt:
        name, channel, start_ms, end_ms, _ = dealt
        answer["next"] = {"kind": kind, "channel": channel, "label": label}
        answer["next"] |= _recording_json(review, name) | {"start": start_ms / 1000}
        answer["next"]["end"] = end_ms / 1000
    return answer


def _recording_json(review: Review, name: str) -> Json:
    return {"filename": printable(name), "sound": review.scan.recordings[name].sound}


def _stretch_json(review: Review, name: str, channel: int, start_s: float, span_s: float) -> Json:
    """The recordings and the calls in a window, each with its `shift` into the window's time."""
    audio, info, items = review.audio, review.audio.open(name)[1], list[Json]()
    calls = review.calls[review.is_listed() & (review.calls["channel"] == channel)]
    # A call that is listed in one recording may reach into the next, or begin in the one before.
    reach_s = max(view.wide_s for view in review.views.values())
    parts = list(_parts(audio, name, start_s - reach_s, start_s + span_s + reach_s))
    for part, shift_s, _ in parts:
        first_ms, last_ms = (start_s - shift_s) * 1000, (start_s + span_s - shift_s) * 1000
        near = calls[(calls["end_ms"] >= first_ms) & (calls["start_ms"] <= last_ms)]
        rows = near.index[near["filename"] == part][: _MAX_CALLS - len(items)]
        items += [call | {"shift": shift_s} for call in calls_json(review, rows)]
    middle_s = float(np.clip(start_s + span_s / 2, 0, info.duration_s))
    return {
        "records": records_json(review, [call["id"] for call in items]),
        "items": sorted(items, key=lambda call: call["start"] + call["shift"]),
        "duration": info.duration_s,
        "channels": info.channels,
        "rate_hz": info.rate_hz,
        "time": review.scan.recordings[name].clock_time(middle_s),
        "parts": [
            _recording_json(review, part) | {"start": shift_s, "duration": duration_s}
            for part, shift_s, duration_s in parts
        ],
        "goes_on": [bool(audio.joined(name, step)) for step in (-1, 1)],
    }


def _parts(
    audio: ScanAudio, filename: str, start_s: float, end_s: float
) -> Iterator[tuple[str, float, float]]:
    """The recording and those joined to it within a span: name, start in that span, duration."""
    duration_s = audio.open(filename)[1].duration_s
    yield filename, 0, duration_s
    for step, edge_s in ((-1, 0.0), (1, duration_s)):
        name = audio.joined(filename, step) if start_s < edge_s < end_s else None
        while name:
            length_s = audio.open(name)[1].duration_s
            yield name, min(edge_s, edge_s + step * length_s), length_s
            edge_s += step * length_s
            name = audio.joined(name, step) if start_s < edge_s < end_s else None


def _cached(content: bytes, kind: str) -> Response:
    """Kept for a while if the address names its sound, so that the next tiles can come ahead."""
    headers = {"Cache-Control": "private, max-age=600"} if "sound" in request.args else {}
    return Response(content, mimetype=kind, headers=headers)


def _source(review: Review) -> tuple[str, int]:
    channel = argument("channel", int, range(1, MAX_CHANNELS + 1)) or 1
    return known_name(review, request.args.get("file", "")), channel


def _span(review: Review) -> tuple[float, float]:
    longest_s = media.MAX_CLIPS * max(view.clip_s for view in review.views.values())
    return bounded("start", -MAX_S, MAX_S), bounded("span", 0.001, longest_s)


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
    with review.lock:
        audio, source = review.audio, _source(review)
    return media.read_excerpt(audio, *source, start_s, span_s, view.rate_hz)
