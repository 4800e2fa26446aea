"""How much of each file and channel a scan has listened to, and why not more."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from narw_tf.audio.decoder import AudioInfo
from narw_tf.audio.headers import HEADER_REPAIRED, OK, TRUNCATED
from narw_tf.recordings.effort import Span
from narw_tf.recordings.reading import INVALID_SAMPLES
from narw_tf.recordings.recording import Recording
from narw_tf.scan.database import NOT_FETCHED, UNREADABLE, Entry, Scan, ScanModel
from narw_tf.scan.detections import is_picked

TOO_SHORT, SILENT, DUPLICATE, REMOVED = "too_short", "silent", "duplicate", "removed"
INVALID, RATE_TOO_LOW, NOT_SCANNED = "invalid_samples", "rate_too_low", "not_scanned"
OUTSIDE = "outside_deployment"
# These make the exit status 3.
FAULTS = (UNREADABLE, TRUNCATED, HEADER_REPAIRED, INVALID, RATE_TOO_LOW, NOT_FETCHED)

_MESSAGES = {
    TRUNCATED: "the file ends early; the audio that it holds was read",
    HEADER_REPAIRED: "the file states a wrong length or none; all of its audio was read",
}

# For each model, None if it has scanned a file, and else a status and a message.
Obstacles = Sequence[tuple[ScanModel, tuple[str, str] | None]]


class EffortRow(NamedTuple):
    """A row of `effort.csv`. `unscanned_labels` is set if only some models have scanned it."""

    recording: Recording
    channel: int
    seconds_scanned: float
    status: str
    message: str = ""
    info: AudioInfo | None = None
    gaps_s: Sequence[Span] = ()
    unscanned_labels: Sequence[str] = ()

    @property
    def duration_s(self) -> float:
        return self.info.duration_s if self.info else 0


def obstacles(scan: Scan, entry: Entry, models: Sequence[ScanModel]) -> Obstacles:
    """Return each model with what has kept it from scanning a file."""

    def obstacle(model: ScanModel, info: AudioInfo) -> tuple[str, str] | None:
        state, grid = scan.states.get((entry.id, model.id)), model.grid
        if state and is_picked(state, model):
            return None
        if info.rate_hz < grid.min_rate_hz:
            return RATE_TOO_LOW, (
                f"the file is sampled at {info.rate_hz:,} Hz, and the model of "
                f"{', '.join(model.thresholds)} needs {math.ceil(grid.min_rate_hz):,} Hz or more"
            )
        if not state and not grid.windows(info.samples_at(grid.rate_hz)):
            return TOO_SHORT, f"the file is shorter than the model's window of {grid.window_s:g} s"
        if not (state or entry.is_present):
            return REMOVED, "the file was removed before a model read it"
        return NOT_SCANNED, "the scan has not finished; repeat detect"

    return [(model, obstacle(model, entry.info)) for model in models] if entry.info else []


def effort_rows(
    scan: Scan,
    entry: Entry,
    recording: Recording,
    hindered: Obstacles,
    gaps_s: Mapping[int, Sequence[Span]],
    outside_s: Sequence[Span],
) -> Iterator[EffortRow]:
    """Yield a row for each channel that was asked for.

    Args:
        gaps_s: By channel, what is no effort. It includes `outside_s`, the time out of the water.
    """
    info = entry.info
    for channel in scan.settings.get("channels") or range(1, info.channels + 1 if info else 2):
        row = EffortRow(recording, channel, 0, OK, "", info)
        if info is None:
            yield row._replace(status=entry.failure, message=entry.error)
        elif entry.original is not None:
            original = scan.entries[entry.original].recording
            message = f"a copy of {original and original.name}, which counts in its place"
            yield row._replace(status=DUPLICATE, message=message)
        elif channel > info.channels:
            message = f"the file has only {info.channels} channel{'s' * (info.channels > 1)}"
            yield row._replace(status=UNREADABLE, message=message)
        else:
            yield _scanned_row(row, entry, hindered, gaps_s.get(channel, ()), outside_s)


def _scanned_row(
    row: EffortRow,
    entry: Entry,
    hindered: Obstacles,
    gaps_s: Sequence[Span],
    outside_s: Sequence[Span],
) -> EffortRow:
    status = row.info.status if row.info else OK
    problems = {} if status == OK else {status: _MESSAGES[status]}
    lacking = [obstacle for _, obstacle in hindered if obstacle]
    if len(lacking) == len(hindered):
        problems |= dict(lacking[:1])
        status = RATE_TOO_LOW if RATE_TOO_LOW in problems else next(iter(problems), OK)
        return row._replace(status=status, message="; ".join(problems.values()))
    heard_s = row.duration_s - sum(end - start for start, end in gaps_s)
    heard_s = heard_s if heard_s >= 0.001 else 0
    invalid_s = (entry.invalid_s or {}).get(row.channel)
    if invalid_s:
        problems[INVALID if heard_s else UNREADABLE] = f"{invalid_s:,} s hold {INVALID_SAMPLES}"
    elif not heard_s and outside_s:
        problems[OUTSIDE] = "the file lies outside its recorder's periods in the deployment sheet"
    elif not heard_s:
        problems[SILENT] = "the channel holds only digital silence or dropouts"
    unscanned: set[str] = set()
    if lacking and heard_s:
        problems |= dict(lacking[:1])
        unscanned = {label for model, _ in hindered for label in model.thresholds}
        unscanned -= {label for model, why in hindered if not why for label in model.thresholds}
    status, message = next(iter(problems), OK), "; ".join(problems.values())
    return EffortRow(*row[:2], heard_s, status, message, row.info, gaps_s, sorted(unscanned))
