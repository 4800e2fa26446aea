"""Keeping other web pages, open in the same browser, away from the review."""

import re

from flask import Response, abort, request

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.I)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refuse_strangers() -> None:
    """Any port will do, so that a tunnel to another port works."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK.fullmatch(host):
        abort(403, "This page answers only at 127.0.0.1 or localhost.")
    is_foreign = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
    # Pictures and sounds are asked for without an Origin. A link to the page itself is harmless.
    is_embedded = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign or (is_embedded and request.path != "/"):
        abort(403, "Requests from other pages are refused.")


def with_protective_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
