"""The tables of a scan. They are written from its results, and never read back."""

import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from narw_tf.audio.headers import OK
from narw_tf.models.windows import MIN_DECIMALS
from narw_tf.outputs import OwnFiles, as_text, write_csv, write_text
from narw_tf.recordings.deployment import overlapping_pairs, stray_clocks
from narw_tf.recordings.recording import clock_warnings
from narw_tf.recordings.sound import is_distinctive
from narw_tf.scan.database import AUDACITY_FOLDER, audacity_name
from narw_tf.scan.effort import FAULTS, NOT_SCANNED, OUTSIDE, EffortRow
from narw_tf.scan.results import MEASUREMENTS, ScanResults

log = logging.getLogger(__name__)

DETECTIONS_FILE, EFFORT_FILE, CONDITIONS_FILE = "detections.csv", "effort.csv", "conditions.csv"
RAVEN_FILE = "detections.selections.txt"
DETECTION_COLUMNS = (
    *("filename", "channel", "start", "end", "label", "score", "start_time", "end_time"),
    *MEASUREMENTS,
)
EFFORT_COLUMNS = (
    *("filename", "channel", "seconds_scanned", "status", "duration_s", "start_time"),
    *("silent_spans_s", "path", "message", "recorder", "restarts", "unscanned_labels"),
    *("sample_rate_hz", "channels", "bit_depth"),
)

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "File Offset (s)", "Label", "Score"),
)
_NOTABLE_GAP_SHARE = 0.1


def write_effort(folder: Path, results: ScanResults) -> None:
    """A row tells the user that a file may be deleted, so one that waits for its scan has none."""
    waiting = {row.recording.name for row in results.effort if row.status == NOT_SCANNED}
    rows = (row for row in results.effort if row.recording.name not in waiting)
    write_csv(folder / EFFORT_FILE, EFFORT_COLUMNS, map(effort_cells, rows))


def write_detections(folder: Path, results: ScanResults) -> None:
    write_csv(folder / DETECTIONS_FILE, DETECTION_COLUMNS, detection_cells(results))


def write_conditions(folder: Path, results: ScanResults) -> None:
    table = results.conditions
    write_csv(folder / CONDITIONS_FILE, list(table), map(_blanked, table.itertuples(index=False)))


def write_raven(folder: Path, results: ScanResults) -> None:
    """Write one table for all files. Its times run on from file to file, as in a file sequence.

    A call that could not be measured is drawn as its window, over the band of its label.
    """
    offsets_s = running_starts_s(results)
    bands_hz = {sound.label: sound.bands_hz[0] for sound in results.classes}
    lines = ["\t".join(_RAVEN_COLUMNS)]
    for number, row in enumerate(results.detections.itertuples(), 1):
        box = (row.call_start, row.call_end, row.low_hz, row.high_hz)
        if math.isnan(row.call_start):
            box = (row.start_ms / 1000, row.end_ms / 1000, *bands_hz[row.label])
        start_s, end_s, low_hz, high_hz = box
        offset_s, path = offsets_s[row.filename], results.recordings[row.filename].path
        lines.append(
            f"{number}\tSpectrogram 1\t{row.channel}\t{offset_s + start_s:.6f}\t"
            f"{offset_s + end_s:.6f}\t{low_hz:.1f}\t{high_hz:.1f}\t{_unquoted(str(path))}\t"
            f"{start_s:.3f}\t{_unquoted(row.label)}\t{_score_text(row.score)}"
        )
    write_text(folder / RAVEN_FILE, "\n".join(lines) + "\n")


def write_audacity(folder: Path, results: ScanResults) -> None:
    """Write a file for each recording and channel that has detections: labels know no channel."""
    lines = defaultdict(list)
    for row in results.detections.itertuples():
        channel = row.channel if results.formats[row.filename][1] > 1 else None
        times = f"{row.start_ms / 1000:.6f}\t{row.end_ms / 1000:.6f}"
        lines[row.filename, channel].append(f"{times}\t{_unquoted(row.label)}\n")
    texts = {audacity_name(*place): "".join(own) for place, own in lines.items()}
    own_files = OwnFiles(folder)
    listed = own_files.names()
    for name in [name for name in texts if name not in listed and (folder / name).exists()]:
        log.warning("Warning: %s was not written by this scan; move it to get its labels.", name)
        del texts[name]
    own_files.remove(f"{AUDACITY_FOLDER}/", keep=texts)
    own_files.add(texts)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def effort_cells(row: EffortRow) -> tuple[object, ...]:
    recording, info = row.recording, row.info
    return (
        *(recording.name, row.channel, _seconds(row.seconds_scanned), row.status),
        *(_seconds(row.duration_s), recording.clock_time(0)),
        " ".join(f"{_seconds(start)}-{_seconds(end)}" for start, end in row.gaps_s),
        *(str(recording.path), row.message, recording.recorder, recording.restarts_text()),
        json.dumps(row.unscanned_labels, ensure_ascii=False) if row.unscanned_labels else "",
        *((info.rate_hz, info.channels, info.bit_depth) if info else [""] * 3),
    )


def detection_cells(
    results: ScanResults, rows: Iterable[int] | None = None
) -> Iterator[tuple[object, ...]]:
    """Yield the cells of `detections.csv`, for all detections or for those at some positions."""
    table = results.detections if rows is None else results.detections.iloc[list(rows)]
    for name, channel, start_ms, end_ms, label, score, *box in table.itertuples(index=False):
        recording, start_s, end_s = results.recordings[name], start_ms / 1000, end_ms / 1000
        yield (
            *(name, channel, f"{start_s:.3f}", f"{end_s:.3f}", label, _score_text(score)),
            *(recording.clock_time(start_s), recording.clock_time(end_s, is_end=True)),
            *_blanked(box),
        )


def running_starts_s(results: ScanResults) -> dict[str, float]:
    """Return where each file begins if all are played in order."""
    durations_s = [results.durations_s.get(name, 0) for name in results.recordings]
    return dict(zip(results.recordings, np.cumsum([0, *durations_s]).tolist(), strict=False))


def totals(results: ScanResults) -> dict[str, Any]:
    """Return the totals of `metrics.json` that `detect` and `search` share."""
    rows, counts = results.effort, results.detections["label"].value_counts()
    return {
        "detections": len(results.detections),
        "detections_by_label": {label: int(counts.get(label, 0)) for label in results.labels},
        "files": len(results.recordings),
        "joins": len(results.joins),
        "hours_scanned": sum(row.seconds_scanned for row in rows) / 3600,
        "statuses": dict(Counter(row.status for row in rows)),
        "faulty_files": len({row.recording.name for row in rows if row.status in FAULTS}),
    }


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warnings(results: ScanResults) -> Iterator[str]:
    """Yield what the user should look into."""
    config, recordings = results.config, list(results.recordings.values())
    labels = Counter(sound["label"] for sound in config["classes"])
    for label in [label for label, count in labels.items() if count > 1][:1]:
        yield f"Several models have the class {label}, so one call may have a row from each."
    if any(sound.get("simulated") for sound in config["classes"]):
        yield "The model was trained on simulated audio alone, so it says little about real calls."
    problems: dict[str, set[str]] = defaultdict(set)
    for row in results.effort:
        name = row.recording.name
        own_gaps_s = (results.entries[name].gaps_s or {}).get(row.channel, ())
        if row.status not in (OK, OUTSIDE, NOT_SCANNED):
            problems[f"with status {row.status} ({{}}); see {EFFORT_FILE}"].add(name)
        elif sum(end - start for start, end in own_gaps_s) > _NOTABLE_GAP_SHARE * row.duration_s:
            problems["with much silence or many dropouts ({}); those are no effort"].add(name)
    problems["stamped at a clock's zero or a year from the rest ({}); check for a clock reset"] = {
        recording.name for recording in stray_clocks(recordings)
    }
    counting = {name: e for name, e in results.entries.items() if e.original is None}
    infos = {name: entry.info for name, entry in counting.items() if entry.info}
    problems["stamped before the end of the one before ({}); check the recorder's clock"] = {
        later.name for _, later in overlapping_pairs(recordings, infos)
    }
    sounds = Counter(entry.sound for entry in counting.values() if is_distinctive(entry.sound))
    problems["with the sound of another file at another time ({}); each counts, so check them"] = {
        name for name, entry in counting.items() if sounds[entry.sound] > 1
    }
    if config.get("timezone") or config.get("time_pattern"):
        problems["with no start time in the name ({}); --time_pattern says where it stands"] = {
            recording.name for recording in recordings if not recording.start
        }
    for problem, names in problems.items():
        if names:
            which = f"{'such as ' if len(names) > 1 else ''}{min(names)}"
            yield f"{counted(len(names), 'file')} {problem.format(which)}."
    yield from clock_warnings(recordings)
    yield from results.warnings


def _blanked(cells: Iterable[object]) -> list[object]:
    return ["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]


def _score_text(score: float) -> str:
    return np.format_float_positional(score, min_digits=MIN_DECIMALS)


def _seconds(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def _unquoted(text: str) -> object:
    """Raven's and Audacity's formats cannot quote, and both get opened in spreadsheets."""
    return as_text(re.sub(r"[\t\r\n]", " ", text))
