"""`detections.csv` and `effort.csv`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.audio.headers import HEADER_REPAIRED, OK, TRUNCATED
from narw_tf.detection.detections import Detection
from narw_tf.detection.recordings import Recording
from narw_tf.detection.scanning import Scan, counted
from narw_tf.detection.scores import Effort
from narw_tf.outputs import write_csv
from narw_tf.recordings.effort import Span

DETECTIONS_FILE, EFFORT_FILE = "detections.csv", "effort.csv"
TOO_SHORT, SILENT, UNREADABLE = "too_short", "silent", "unreadable"
FAULTS = (UNREADABLE, TRUNCATED, HEADER_REPAIRED)  # The statuses that make the exit status 3.

_DETECTION_COLUMNS = "filename channel start end label score start_time end_time"
_EFFORT_COLUMNS = (
    "filename channel seconds_scanned status duration_s start_time silent_spans_s path message"
)
_MESSAGES = {
    OK: "",
    TRUNCATED: "the file ends early; the audio that it holds was read",
    HEADER_REPAIRED: "the file states a wrong length or none; all of its audio was read",
}


class EffortRow(NamedTuple):
    recording: Recording
    channel: int
    seconds_scanned: float
    status: str
    duration_s: float
    silence_s: Sequence[Span]
    message: str


def effort_rows(scan: Scan, channels: Sequence[int] | None) -> Iterator[EffortRow]:
    """One for each file and each channel that was asked for."""
    for recording in scan.recordings:
        effort = scan.efforts[recording.name]
        for channel in channels or effort.silence_s or [1]:
            yield _effort_row(recording, effort, channel)


def write_effort(path: Path, rows: Iterable[EffortRow]) -> None:
    cells = (
        (
            *(row.recording.name, row.channel, _seconds(row.seconds_scanned), row.status),
            *(_seconds(row.duration_s), row.recording.clock_time(0)),
            " ".join(f"{_seconds(start)}-{_seconds(end)}" for start, end in row.silence_s),
            *(str(row.recording.path), row.message),
        )
        for row in rows
    )
    write_csv(path, _EFFORT_COLUMNS.split(), cells)


def write_detections(path: Path, detections: Iterable[Detection]) -> None:
    cells = (
        (
            *(each.recording.name, each.channel, f"{each.start_s:.3f}", f"{each.end_s:.3f}"),
            *(each.label, each.score_text),
            *(each.recording.clock_time(each.start_s), each.recording.clock_time(each.end_s)),
        )
        for each in detections
    )
    write_csv(path, _DETECTION_COLUMNS.split(), cells)


def _effort_row(recording: Recording, effort: Effort, channel: int) -> EffortRow:
    if effort.info is None:
        return EffortRow(recording, channel, 0, UNREADABLE, 0, (), effort.error)
    duration_s, status = effort.info.duration_s, effort.info.status
    if channel not in effort.silence_s:
        message = f"the file has only {counted(effort.info.channels, 'channel')}"
        return EffortRow(recording, channel, 0, UNREADABLE, duration_s, (), message)
    silence_s, messages = effort.silence_s[channel], [_MESSAGES[status]]
    heard_s = duration_s - sum(end - start for start, end in silence_s)
    if not effort.has_scores:
        window_s = effort.grid.window_samples / SAMPLE_RATE_HZ
        heard_s, status = 0, TOO_SHORT if status == OK else status
        messages.append(f"the file is shorter than the model's window of {window_s:g} s")
    elif heard_s < 0.001:
        heard_s, status = 0, SILENT if status == OK else status
        messages.append("the channel holds only digital silence")
    message = "; ".join(filter(None, messages))
    return EffortRow(recording, channel, heard_s, status, duration_s, silence_s, message)


def _seconds(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")
