"""Opening a folder for review, and serving its page."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import cast

import filelock
import waitress

from narw_tf.errors import InputError
from narw_tf.outputs import Result
from narw_tf.presence.daily import RESULTS
from narw_tf.presence.rule import Rule
from narw_tf.recordings.storage import as_path
from narw_tf.review.app import MAX_REQUEST_BYTES, make_app
from narw_tf.review.audit import estimate_recall
from narw_tf.review.config import DEFAULT_PORT, ReviewConfig
from narw_tf.review.importing import import_detections
from narw_tf.review.merging import merge
from narw_tf.review.review import Review
from narw_tf.review.session import LiveReview
from narw_tf.review.store import Store
from narw_tf.scan.results import require_results

_HOST = "127.0.0.1"
_REFRESH_S = 2.0

_log = logging.getLogger(__name__)


def serve_review(config: ReviewConfig) -> Result:
    """Serve the review page until Ctrl+C, and keep `reviewed.csv` and `presence.csv` current.

    The page's address is printed. With `serve=False` the tables are written, and no more.

    Args:
        config: The folder, the port, and the rule for presence.

    Returns:
        The folder, and as `metrics` the counts of `verdicts` and of `days` by result (None for the
        output of a search), the reviewers' `agreement`, the `audit` of each class that has one, and
        the `warnings`.

    Raises:
        InputError: If the folder is not the output of `detect` or `search`, or is open already.

    Example:
        >>> result = serve_review(ReviewConfig(directory="runs/calls", serve=False))
        >>> result.metrics["days"]["DETECTED"]
    """
    folder = Path(config.directory or "").expanduser()
    recordings = as_path(config.recordings) if config.recordings else None
    if config.detections and recordings:
        import_detections(
            folder,
            Path(config.detections).expanduser(),
            recordings,
            band_hz=config.band(),
            timezone=config.timezone,
            time_pattern=config.time_pattern,
            label_column=config.label_column,
            label_map=config.label_map,
            score_column=config.score_column,
        )
    require_results(folder)
    with _claimed(folder):
        store = Store(folder)
        for name in ("timezone", "time_pattern", *(field.name for field in fields(Rule))):
            if (value := getattr(config, name)) is not None:
                store.remember(name, value)
        for other in cast(tuple[str, ...], config.merge or ()):
            taken = merge(Review(folder, store), Path(other).expanduser())
            _log.info(f"Took {taken:,} new verdict(s) from {other}.")
        reviewer = " ".join((config.reviewer or "").encode(errors="replace").decode().split())
        live = LiveReview(folder, store, reviewer)
        if recordings and not config.detections:
            found = live.point_to(recordings)
            _log.info(f"Found {found:,} recording(s) in {config.recordings}.")
        for warning in _warnings(live):
            _log.warning(f"Warning: {warning}")
        if config.serve:
            if not reviewer and (names := ", ".join(sorted(live.review.reviewers - {""}))):
                _log.warning(f"Warning: if you judged here by name ({names}), give --reviewer.")
            _serve(live, config.port)
    review = live.review
    results = [day.result for days in review.presence_by_label.values() for day in days]
    days = {name: results.count(name) for name in RESULTS} if review.has_days else None
    recalls = (estimate_recall(review, label, view) for label, view in review.views.items())
    metrics = {
        "verdicts": review.verdict_counts(),
        "days": days,
        "agreement": review.agreement()._asdict(),
        "audit": {
            label: r._asdict()
            for label, r in zip(review.views, recalls, strict=True)
            if r.stretches
        },
    }
    return Result(folder, metrics | {"min_calls": review.min_calls, "warnings": _warnings(live)})


def _warnings(live: LiveReview) -> list[str]:
    warnings = list(live.review.warnings)
    if live.missing:
        warnings.append(
            f"{len(live.missing):,} recording(s), such as {live.missing[0]}, are no longer where "
            "they were scanned; give their folder with --recordings, or on the page."
        )
    return warnings


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Hold the folder against another review. `detect` has its own lock, and may run meanwhile."""
    lock = filelock.FileLock(folder / ".review.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{folder} is open in another review, which keeps its tables current; use that one's "
            "page, or stop it first"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}); copy it to where you can"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _serve(live: LiveReview, port: int | None) -> None:
    # A page asks for all its tiles at once, and waitress would warn of each that has to wait.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with _listening(port) as listener, _refreshed(live), suppress(KeyboardInterrupt):
        server = waitress.create_server(
            make_app(live), sockets=[listener], threads=4, max_request_body_size=MAX_REQUEST_BYTES
        )
        address = f"http://{_HOST}:{listener.getsockname()[1]}/"
        print(f"Reviewing {len(live.review.rows):,} detections at {address}", flush=True)
        print("Every verdict is saved at once. Ctrl+C stops.", flush=True)
        try:
            server.run()
        finally:
            server.close()
            live.ranker.close()


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise InputError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another "
            "--port, or leave it out"
        ) from None


@contextmanager
def _refreshed(live: LiveReview) -> Iterator[None]:
    stopped = threading.Event()

    def refresh() -> None:
        while not stopped.wait(_REFRESH_S):
            live.refresh()

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
