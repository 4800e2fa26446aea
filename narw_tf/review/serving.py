"""Opening a folder for review, and serving its page."""

import gc
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import waitress
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from narw_tf.errors import InputError
from narw_tf.outputs import Result
from narw_tf.presence.daily import RESULTS
from narw_tf.presence.rule import Rule
from narw_tf.recordings.storage import as_path
from narw_tf.review import merging
from narw_tf.review.app import MAX_REQUEST_BYTES, make_app
from narw_tf.review.config import DEFAULT_PORT, ReviewConfig
from narw_tf.review.folder import Opened, read_folder, remembering, store
from narw_tf.review.messages import one_line
from narw_tf.review.review import Review
from narw_tf.scan import review_log
from narw_tf.scan.deployments import read_sheet
from narw_tf.scan.folder import import_detections, relocate, remember, write_tables
from narw_tf.scan.recall import estimate_recalls
from narw_tf.scan.results import read_results, require_results
from narw_tf.scan.review_tables import claimed
from narw_tf.scan.verdicts import Verdicts

_HOST = "127.0.0.1"
_REFRESH_S = 2.0
_REMEMBERED = ("timezone", "time_pattern", *(field.name for field in fields(Rule)))

_log = logging.getLogger(__name__)


def serve_review(config: ReviewConfig | None = None, **flags: Any) -> Result:
    """Serve the review page until Ctrl+C, and keep `reviewed.csv` and `presence.csv` current.

    The page's address is printed. With `serve=False` the tables are written, and no more.

    Args:
        config: The folder, the port, and the rule for presence.
        flags: Any of its settings, as keywords.

    Returns:
        The folder, and as `metrics` the counts of `verdicts` and of `days` by result (None for the
        output of a search), the reviewers' `agreement`, the `audit` and the `absence_audit` of each
        class that has one, and the `warnings`.

    Raises:
        InputError: If the folder is not the output of `detect` or `search`, or is open already.

    Example:
        >>> result = serve_review(directory="runs/calls", serve=False)
        >>> result.metrics["days"]["DETECTED"]
    """
    config = ReviewConfig.given(config, flags)
    with ExitStack() as stack:
        # The port first, as a command that is refused must have changed nothing.
        listener = stack.enter_context(_listening(config.port)) if config.serve else None
        with _uncollected(stack):
            review = _open(config, stack)
        for warning in _warnings(review):
            _log.warning(f"Warning: {warning}")
        if listener:
            _serve(review, listener)
    results = [day.result for days in review.presence.values() for day in days]
    days = {name: results.count(name) for name in RESULTS}
    metrics: dict[str, Any] = {
        "verdicts": review.verdict_counts(),
        "days": days if review.scan.has_presence else None,
        "agreement": review.agreement(),
        "audit": {},
        "absence_audit": {},
        "min_calls": review.rule.min_calls,
        "warnings": _warnings(review),
    }
    for recall in estimate_recalls(review.verdicts):
        audits = metrics["absence_audit" if recall.of_absence else "audit"]
        audits[recall.label] = recall._asdict() | {"sentence": recall.sentence()}
    return Result(review.folder, metrics)


class Site:
    """The WSGI application of a review, and of the searches that are begun on its page.

    They share one port, so that one tunnel reaches them all.
    """

    def __init__(self, review: Review) -> None:
        self.reviews = {review.folder.resolve(): review}
        self._lock, self._claims = threading.Lock(), ExitStack()
        self.app = DispatcherMiddleware(make_app(review, self._open_beside))

    def refresh(self) -> None:
        for review in list(self.reviews.values()):
            with review.lock:
                review.refresh()

    def close(self) -> None:
        for review in self.reviews.values():
            review.ranker.close()
        self._claims.close()

    def _open_beside(self, folder: Path) -> str:
        mount = "/" + quote(folder.name, errors="replace").replace("%", "_")
        with self._lock:
            if folder.resolve() not in self.reviews:
                with ExitStack() as claim:
                    claim.enter_context(claimed(folder))
                    review = Review(folder, next(iter(self.reviews.values())).reviewer)
                    self._claims.push(claim.pop_all())
                self.reviews[folder.resolve()] = review
                self.app.mounts[mount] = make_app(review, self._open_beside)
                _log.info(f"The search and its verdicts are in {folder}.")
        return f"{mount}/"


def _open(config: ReviewConfig, stack: ExitStack) -> Review:
    """Check all that the flags ask for, and only then store it. The `stack` holds the folder."""
    folder = Path(config.directory or "").expanduser()
    recordings = as_path(config.recordings) if config.recordings else None
    sheet = read_sheet(Path(config.deployments).expanduser()) if config.deployments else None
    others = [Path(path).expanduser() for path in cast(tuple[str, ...], config.merge or ())]
    if config.detections and recordings:
        with claimed(folder) if folder.is_dir() else ExitStack():
            review_log.read_log(folder)
            for other in others:
                merging.require_verdicts(other)
            _import(config, folder, recordings)
    require_results(folder)
    stack.enter_context(claimed(folder))

    settings = {name: getattr(config, name) for name in _REMEMBERED}
    settings = {name: value for name, value in settings.items() if value is not None}
    earlier, reviewer = review_log.read_settings(folder), one_line(config.reviewer or "")
    if reviewer:
        settings["reviewers"] = remembering(earlier, reviewer)
    time_pattern = (earlier | settings).get("time_pattern")
    verdicts, revision = read_folder(folder, time_pattern)
    if sheet:  # It may be one that does not fit this scan.
        read_results(folder, time_pattern, deployments=sheet)
    notes = []
    for other in others:
        new = merging.new_entries(folder, verdicts, other)
        verdicts = Verdicts(verdicts.scan, [*verdicts.entries, *new])
        notes.append(f"Took {len({entry.id for entry in new}):,} new verdict(s) from {other}.")

    is_moved = recordings and not config.detections
    if recordings and is_moved:
        notes.append(f"Found {relocate(folder, recordings):,} recording(s) in {config.recordings}.")
    store(folder, verdicts, **settings)
    if sheet:
        remember(folder, deployments=sheet.to_json())
        write_tables(folder)
    if is_moved or sheet:
        verdicts, revision = read_folder(folder, time_pattern)
    for note in notes:
        _log.info(note)
    return Review(folder, reviewer, Opened(verdicts, revision))


@contextmanager
def _uncollected(stack: ExitStack) -> Iterator[None]:
    """Keep the garbage collector from what the block makes, until the `stack` closes.

    Going through all the calls again and again would take a fifth of the start, and now and then
    hold up a verdict.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        stack.callback(gc.unfreeze)
        if was_enabled:
            gc.enable()


def _import(config: ReviewConfig, folder: Path, recordings: Path) -> None:
    import_detections(
        folder,
        Path(config.detections or "").expanduser(),
        recordings,
        band_hz=config.band(),
        timezone=config.timezone,
        time_pattern=config.time_pattern,
        label_column=config.label_column,
        label_map=config.label_map,
        score_column=config.score_column,
    )


def _warnings(review: Review) -> list[str]:
    warnings = list(review.warnings)
    if review.missing:
        warnings.append(
            f"{len(review.missing):,} recording(s), such as {review.missing[0]}, are no longer "
            "where they were scanned; give their folder with --recordings, or on the page."
        )
    return warnings


def _serve(review: Review, listener: socket.socket) -> None:
    # A page asks for all its tiles at once, and waitress would warn of each that has to wait.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    site = Site(review)
    with _refreshed(site), suppress(KeyboardInterrupt):
        # A browser opens six connections, so a verdict never waits for a thread.
        server = waitress.create_server(
            site.app, sockets=[listener], threads=6, max_request_body_size=MAX_REQUEST_BYTES
        )
        address = f"http://{_HOST}:{listener.getsockname()[1]}/"
        print(f"Reviewing {review.is_listed().sum():,} detections at {address}", flush=True)
        print("Every verdict is saved at once. Ctrl+C stops.", flush=True)
        try:
            server.run()
        finally:
            server.close()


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
def _refreshed(site: Site) -> Iterator[None]:
    stopped = threading.Event()

    def refresh() -> None:
        while not stopped.wait(_REFRESH_S):
            site.refresh()

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        site.close()
