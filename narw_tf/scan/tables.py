"""The tables of a scan: `detections.csv`, `effort.csv`, and the files for Raven and Audacity.

The writers for Raven and Audacity hand the detections on, so that one pass feeds every output.
"""

import csv
import json
import math
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from narw_tf.audio.decoder import AudioInfo
from narw_tf.audio.headers import HEADER_REPAIRED, OK, TRUNCATED
from narw_tf.outputs import as_text, replaced_atomically, write_csv
from narw_tf.recordings.effort import Span
from narw_tf.recordings.reading import INVALID_SAMPLES
from narw_tf.recordings.recording import Recording
from narw_tf.scan.detections import Detection
from narw_tf.scan.scanning import Scan, counted
from narw_tf.scan.scores import NOT_FETCHED, UNREADABLE

DETECTIONS_FILE, EFFORT_FILE = "detections.csv", "effort.csv"
RAVEN_FILE, AUDACITY_FOLDER = "detections.selections.txt", "audacity"
TOO_SHORT, SILENT, DUPLICATE = "too_short", "silent", "duplicate"
INVALID, RATE_TOO_LOW = "invalid_samples", "rate_too_low"
# These make the exit status 3.
FAULTS = (UNREADABLE, TRUNCATED, HEADER_REPAIRED, INVALID, RATE_TOO_LOW, NOT_FETCHED)

_DETECTION_COLUMNS = (
    "filename channel start end label score start_time end_time "
    "call_start call_end low_hz high_hz peak_hz snr_db"
)
_EFFORT_COLUMNS = (
    "filename channel seconds_scanned status duration_s start_time silent_spans_s path message "
    "recorder restarts unscanned_labels sample_rate_hz channels bit_depth"
)
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "File Offset (s)", "Label", "Score"),
)
_MESSAGES = {
    TRUNCATED: "the file ends early; the audio that it holds was read",
    HEADER_REPAIRED: "the file states a wrong length or none; all of its audio was read",
}
_BOX_DECIMALS = (3, 3, 1, 1, 1, 1)
_MAX_NAME_BYTES = 255

Row = Mapping[str, str]  # Cells as they stand in a table, by column.


class EffortRow(NamedTuple):
    recording: Recording
    channel: int
    seconds_scanned: float
    status: str
    duration_s: float
    gaps_s: Sequence[Span]
    message: str
    unscanned_labels: Sequence[str] = ()  # Of the models that could not scan what others did.
    info: AudioInfo | None = None


def effort_rows(scans: Sequence[Scan]) -> Iterator[EffortRow]:
    """Yield a row for each file and each channel that was asked for."""
    for recording in scans[0].recordings:
        coverage = max(
            (scan.coverage[recording.name] for scan in scans), key=lambda c: bool(c.info)
        )
        for channel in scans[0].channels or coverage.gaps_s or [1]:
            rows = [_effort_row(scan, recording, channel) for scan in scans]
            best = max(rows, key=lambda row: row.seconds_scanned)
            if best.seconds_scanned and (lacking := [r for r in rows if not r.seconds_scanned]):
                heard = {
                    n
                    for s, r in zip(scans, rows, strict=True)
                    if r.seconds_scanned
                    for n in s.labels
                }
                labels = sorted({label for scan in scans for label in scan.labels} - heard)
                best = best._replace(
                    status=lacking[0].status if best.status == OK else best.status,
                    message="; ".join(filter(None, [best.message, lacking[0].message])),
                    unscanned_labels=labels,
                )
            yield best._replace(info=coverage.info)


def write_effort(path: Path, rows: Iterable[EffortRow]) -> None:
    cells = (
        (
            *(row.recording.name, row.channel, _seconds(row.seconds_scanned), row.status),
            *(_seconds(row.duration_s), row.recording.clock_time(0)),
            " ".join(f"{_seconds(start)}-{_seconds(end)}" for start, end in row.gaps_s),
            *(str(row.recording.path), row.message),
            *(row.recording.recorder, row.recording.restarts_text()),
            json.dumps(row.unscanned_labels, ensure_ascii=False) if row.unscanned_labels else "",
            *((row.info.rate_hz, row.info.channels, row.info.bit_depth) if row.info else [""] * 3),
        )
        for row in rows
    )
    write_csv(path, _EFFORT_COLUMNS.split(), cells)


def write_detections(path: Path, detections: Iterable[Detection]) -> None:
    cells = (
        (
            *(each.recording.name, each.channel, f"{each.start_s:.3f}", f"{each.end_s:.3f}"),
            *(each.label, each.score_text, each.recording.clock_time(each.start_s)),
            each.recording.clock_time(each.end_s, is_end=True),
            *(map(round, each.box, _BOX_DECIMALS) if each.box else [""] * len(_BOX_DECIMALS)),
        )
        for each in detections
    )
    write_csv(path, _DETECTION_COLUMNS.split(), cells)


def writing_raven(
    path: Path, scan: Scan, bands_hz: Mapping[str, Sequence[float]], detections: Iterable[Detection]
) -> Iterator[Detection]:
    """Write one table for all files. Its times run on from file to file, as in a file sequence.

    A call that could not be measured is drawn as its window, over the band of its label.
    """
    offsets_s = scan.running_starts_s()
    with (
        replaced_atomically(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        print(*_RAVEN_COLUMNS, sep="\t", file=file)
        for number, detection in enumerate(detections, 1):
            recording, channel, start_s, end_s, label, _, box = detection
            offset_s = offsets_s[recording.name]
            start_s, end_s, low_hz, high_hz = box[:4] if box else (start_s, end_s, *bands_hz[label])
            start_s, end_s = round(start_s, 3), round(end_s, 3)
            file.write(
                f"{number}\tSpectrogram 1\t{channel}\t{offset_s + start_s:.6f}\t"
                f"{offset_s + end_s:.6f}\t{low_hz:.1f}\t{high_hz:.1f}\t"
                f"{_cell(str(recording.path))}\t{start_s:.3f}\t{_cell(label)}\t{detection.score_text}\n"
            )
            yield detection


def writing_audacity(
    folder: Path, scan: Scan, detections: Iterable[Detection]
) -> Iterator[Detection]:
    """Write a file for each recording and channel that has detections: labels know no channel."""
    if folder.is_dir():
        shutil.rmtree(folder)
    folder.mkdir()
    for (recording, channel), own in groupby(detections, lambda d: (d.recording, d.channel)):
        info = scan.coverage[recording.name].info
        ending = f".channel{channel}" if info and info.channels > 1 else ""
        path = _with_ending(folder / recording.name, f"{ending}.labels.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for each in own:
                file.write(f"{each.start_s:.6f}\t{each.end_s:.6f}\t{_cell(each.label)}\n")
                yield each


def cell_of(name: str) -> str:
    """Return a recording's name as the tables write it."""
    return str(as_text(name)).encode(errors="backslashreplace").decode()


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**30)  # A file's dropouts are all listed in one cell.
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        yield from csv.DictReader(file)


def _effort_row(scan: Scan, recording: Recording, channel: int) -> EffortRow:
    coverage = scan.coverage[recording.name]
    if coverage.info is None:
        return EffortRow(recording, channel, 0, coverage.failure, 0, (), coverage.error)
    duration_s = coverage.info.duration_s
    if original := scan.copies.get(recording.name):
        message = f"a copy of {original.name}, which counts in its place"
        return EffortRow(recording, channel, 0, DUPLICATE, duration_s, (), message)
    if channel not in coverage.gaps_s:
        message = f"the file has only {counted(coverage.info.channels, 'channel')}"
        return EffortRow(recording, channel, 0, UNREADABLE, duration_s, (), message)
    if coverage.lacks_band:
        message = (
            f"the file is sampled at {coverage.info.rate_hz:,} Hz, and the model of "
            f"{', '.join(scan.labels)} needs {math.ceil(coverage.grid.min_rate_hz):,} Hz or more"
        )
        return EffortRow(recording, channel, 0, RATE_TOO_LOW, duration_s, (), message)
    gaps_s = coverage.gaps_s[channel]
    heard_s = duration_s - sum(end - start for start, end in gaps_s)
    heard_s = heard_s if coverage.has_scores and heard_s >= 0.001 else 0
    problems = {status: _MESSAGES[status] for status in {coverage.info.status} - {OK}}
    if seconds := coverage.invalid_s.get(channel):
        problems[INVALID if heard_s else UNREADABLE] = f"{seconds:,} s hold {INVALID_SAMPLES}"
    if not coverage.has_scores:
        window_s = coverage.grid.window_s
        problems[TOO_SHORT] = f"the file is shorter than the model's window of {window_s:g} s"
    elif not (heard_s or seconds):
        problems[SILENT] = "the channel holds only digital silence or dropouts"
    status, message = next(iter(problems), OK), "; ".join(problems.values())
    return EffortRow(recording, channel, heard_s, status, duration_s, gaps_s, message)


def _seconds(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def _with_ending(path: Path, ending: str) -> Path:
    """A name that would be too long for the file system is cut, and kept unique by a digest."""
    name = os.fsencode(path.name)
    if len(name) + len(ending) > _MAX_NAME_BYTES:
        name = name[:200].decode(errors="ignore").encode() + b"~%08x" % zlib.crc32(name)
    return path.with_name(os.fsdecode(name) + ending)


def _cell(text: str) -> object:
    """Neither format can quote, and both get opened in spreadsheets."""
    return as_text(re.sub(r"[\t\r\n]", " ", text))
