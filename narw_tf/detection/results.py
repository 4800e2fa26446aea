"""Reading the folder that `detect` or `search` wrote, also after a pass through a spreadsheet.

It needs neither the audio nor TensorFlow.
"""

import csv
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from narw_tf.annotations.columns import header_key
from narw_tf.annotations.labels import DEFAULT_LABEL, without_formula_guard
from narw_tf.annotations.layout import NotATableError, read_table
from narw_tf.annotations.table import Table
from narw_tf.detection.conditions import CONDITIONS_FILE, STATES
from narw_tf.errors import InputError
from narw_tf.models.metadata import is_upcall
from narw_tf.outputs import CONFIG_FILE, FORMAT_VERSION, METRICS_FILE, read_json
from narw_tf.recordings.clock import parse_zone, start_time
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording, Restart, describe_recordings, parse_restarts
from narw_tf.recordings.storage import as_path

DETECTIONS_FILE, EFFORT_FILE = "detections.csv", "effort.csv"
KEY = ["filename", "channel", "start_ms", "end_ms", "label"]  # What identifies a detection.

_REMEDY = "correct it, or run detect again with --overwrite, which keeps the verdicts"
_UNSTATED_RATE_HZ, _UNSTATED_GAP_S = 1000, 2.0
_MAX_NUMBER = 1e9
_SPAN = re.compile(r"(\d+(?:\.\d*)?)-(\d+(?:\.\d*)?)")
# What each entry of config.json that is read must be, unless it is absent or null.
_IS_VALID = {
    "class_names": lambda names: _is_list_of(names, str) and len(names) > 1,
    "timezone": lambda text: isinstance(text, str) and parse_zone(text),
    "time_pattern": lambda text: isinstance(text, str) and not start_time("", text),
    "sample_rate_hz": lambda rate: type(rate) is int and 10 <= rate <= 1_000_000,
    "band_hz": lambda band: _is_list_of(band, int, float) and len(band) == 2,
    "classes": lambda classes: _is_list_of(classes, dict) and all(map(_is_class, classes)),
}
_CONDITION_NUMBERS = ("seconds", "level_p50_db", "noise_rise_db", "low_hz", "high_hz", "offset_s")
_FORMAT_COLUMNS = ("sample_rate_hz", "channels", "bit_depth")


class SoundClass(NamedTuple):
    """One class of a scan's models. What the folder does not state is empty.

    Attributes:
        species: NOAA's code, as the model states it; `call_type` likewise.
        bands_hz: The band of each model that has the class.
        clip_s: The length of the model's window.
        gap_s: The least time between two detections.
    """

    label: str
    species: str
    call_type: str
    bands_hz: tuple[tuple[float, float], ...]
    clip_s: float
    gap_s: float
    threshold: float | None
    model: str
    model_sha256: str
    sample_rate_hz: int


@dataclass(frozen=True)
class ScanResults:
    """The content of a scanned folder. Recordings go by their `filename` in the tables.

    Attributes:
        config: The content of `config.json`, or empty if there is none.
        recordings: One whose place was not noted has its name as its path.
        durations_s: Of the recordings that could be read.
        effort_s: The spans of each recording that were scanned, in seconds from the file's start.
            Those of different channels overlap.
        copies: The recordings that were not scanned, as another holds the same audio.
        detections: The columns of `KEY`, and `score`.
        warnings: Reasons to distrust a day without detections.
        statuses: Of the recordings with a channel that is not `ok`.
        unscanned_labels: The classes that a recording was not scanned for, though for others.
        formats: Each recording's rate, channels and bit depth, with 0 for what is not stated.
        conditions: The rows of `conditions.csv`: `recorder`, `start` as a `datetime` or None,
            `state`, `level_re`, `filename` and `_CONDITION_NUMBERS`. Earlier releases wrote none.
    """

    config: dict[str, Any]
    recordings: dict[str, Recording]
    durations_s: dict[str, float]
    effort_s: dict[str, list[Span]]
    copies: set[str]
    detections: pd.DataFrame
    warnings: list[str]
    statuses: dict[str, str]
    unscanned_labels: dict[str, set[str]]
    formats: dict[str, tuple[int, ...]]
    conditions: pd.DataFrame

    @property
    def has_conditions(self) -> bool:
        return _measures_conditions(self.config) or not self.conditions.empty

    @property
    def has_presence(self) -> bool:
        """True also for another tool's detections, whose days can show calls but no absence."""
        return self.config.get("command") in ("detect", "review")

    @property
    def classes(self) -> list[SoundClass]:
        """The class of each of the `labels`. Nothing is a right whale unless its model says so."""
        classes = []
        for label in self.labels:
            own = [each for each in self.config.get("classes") or [] if each["label"] == label]
            codes = {"species": "RIWH", "call_type": "RW_UPCALL"} if is_upcall(label) else {}
            own = own or [self.config | codes]  # A folder with no `classes` has one model.
            bands_hz = tuple(tuple(each["band_hz"]) for each in own if each.get("band_hz"))
            texts = {
                name: str(own[0].get(name) or "")
                for name in ("species", "call_type", "model", "model_sha256")
            }
            threshold = own[0].get("threshold")
            sound = SoundClass(
                label=label,
                bands_hz=bands_hz,
                clip_s=own[0].get("clip_s") or _UNSTATED_GAP_S,
                gap_s=own[0].get("gap_s") or _UNSTATED_GAP_S,
                threshold=threshold if isinstance(threshold, int | float) else None,
                sample_rate_hz=own[0].get("sample_rate_hz") or self.sample_rate_hz,
                **texts,
            )
            classes.append(sound)
        return classes

    @property
    def shows_absence(self) -> bool:
        """False for a search, whose best matches cannot show that a day had no calls."""
        return self.config.get("command") == "detect"

    @property
    def labels(self) -> list[str]:
        """The model's classes without the background. The first is the class of interest."""
        return (self.config.get("class_names") or [])[1:] or [DEFAULT_LABEL]

    @property
    def sample_rate_hz(self) -> int:
        """The rate at which the model heard the audio."""
        return self.config.get("sample_rate_hz") or _UNSTATED_RATE_HZ


def require_results(folder: Path) -> None:
    """Raise InputError unless a `detect` or `search` has finished in the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder; give the --output_dir of detect or search")
    if not (folder / DETECTIONS_FILE).is_file():
        raise InputError(
            f"{folder} holds no {DETECTIONS_FILE}; give the --output_dir of a detect or search "
            "that has finished"
        )


def read_results(folder: Path, time_pattern: str | None = None) -> ScanResults:
    """Read `config.json`, `effort.csv`, `conditions.csv` and `detections.csv`.

    Args:
        folder: The `--output_dir` of `detect` or `search`.
        time_pattern: Finds the start times that the scan did not. Default: the scan's own.

    Raises:
        InputError: If a file is missing or damaged.
    """
    require_results(folder)
    config = _read_config(folder / CONFIG_FILE)
    is_detect = config.get("command") == "detect"
    time_pattern = time_pattern or config.get("time_pattern")
    recordings, durations_s, effort_s, copies, warnings = {}, {}, {}, set(), []
    statuses, unscanned, formats = {}, {}, {}
    if is_detect or (folder / EFFORT_FILE).exists():
        effort = _read_table(folder / EFFORT_FILE, "start_time")
        recordings = _recordings(effort, time_pattern)
        durations_s, effort_s = _effort(effort)
        pairs = zip(_column(effort, "filename"), _optional(effort, "status"), strict=True)
        statuses = {name: status for name, status in pairs if status != "ok"}
        copies = {name for name, status in statuses.items() if status == "duplicate"}
        unscanned, formats = _unscanned_labels(effort), _formats(effort)
        harps = [name for name in recordings if name.lower().endswith((".x.wav", ".x.flac"))]
        if harps and not effort.has(("restarts",)):
            warnings.append(
                f"{len(harps):,} HARP file(s), such as {harps[0]}, were scanned without the times "
                "in their headers, so on a duty cycle their days are wrong; run detect again with "
                "--overwrite, which keeps the verdicts."
            )
    table = _read_table(folder / DETECTIONS_FILE, "start")
    detections = _detections(table)
    if unlisted := {n: Path(n) for n in detections["filename"].unique() if n not in recordings}:
        if is_detect:  # Their days would look free of detections.
            names = _column(table, "filename")
            table.refuse(names, names.isin(unlisted), f"which is not in {EFFORT_FILE}; {_REMEDY}")
        recordings |= _described(unlisted, time_pattern)
    if is_detect and not config.get("class_names") and set(detections["label"]) - {DEFAULT_LABEL}:
        raise InputError(f"{folder / CONFIG_FILE} is damaged: it has no class_names; {_REMEDY}")
    if is_detect:
        warnings += _removed_rows(folder / METRICS_FILE, len(detections))
    if not config:
        warnings.append(f"{folder} has no {CONFIG_FILE}, so it gives no presence table.")
    # Without its table, the hours of a dead hydrophone would count as effort.
    is_measured = _measures_conditions(config) or (folder / CONDITIONS_FILE).exists()
    path = folder / CONDITIONS_FILE
    conditions = _conditions(_read_table(path, "start_time") if is_detect and is_measured else None)
    return ScanResults(
        *(config, recordings, durations_s, effort_s, copies, detections, warnings),
        *(statuses, unscanned, formats, conditions),
    )


def milliseconds(seconds: pd.Series) -> pd.Series:
    return (seconds * 1000).round().astype(np.int64)


def _read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    config = read_json(path, _REMEDY)
    version = config.get("format_version")
    if type(version) is not int or version < 1 or not isinstance(config.get("command"), str):
        raise InputError(f"{path} is damaged, or not from narw_tf; {_REMEDY}")
    if version > FORMAT_VERSION:
        raise InputError(f"{path.parent} was written by a newer narw_tf; upgrade")
    for name, is_valid in _IS_VALID.items():
        with suppress(InputError):
            if config.get(name) is None or is_valid(config[name]):
                continue
        raise InputError(f"{path} is damaged: {name} cannot be {config[name]!r:.80}; {_REMEDY}")
    return config


def _is_list_of(value: object, *types: type) -> bool:
    return isinstance(value, list) and all(type(each) in types for each in value)


def _is_class(entry: dict[str, Any]) -> bool:
    return (
        isinstance(entry.get("label"), str)
        and all(_is_seconds(entry.get(name) or 0) for name in ("gap_s", "clip_s"))
        and all(
            entry.get(name) is None or _IS_VALID[name](entry[name])
            for name in ("band_hz", "sample_rate_hz")
        )
    )


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_NUMBER


def _measures_conditions(config: dict[str, Any]) -> bool:
    return config.get("command") == "detect" and "sensitivity_db" in config


def _conditions(table: Table | None) -> pd.DataFrame:
    texts = ("recorder", "state", "level_re", "filename")
    if table is None:
        empty = pd.DataFrame(columns=_CONDITION_NUMBERS, dtype=float)
        return empty.assign(**dict.fromkeys((*texts, "start"), ""))
    columns = {name: _column(table, name) for name in (*texts, *_CONDITION_NUMBERS, "start_time")}
    states, starts = columns["state"], columns.pop("start_time")
    table.refuse(states, ~states.isin(STATES), f"which is none of {', '.join(STATES)}; {_REMEDY}")
    for name in _CONDITION_NUMBERS:
        cells = columns[name]
        columns[name] = _numbers(table, cells if name == "seconds" else cells[cells != ""])
    times = [
        _clock_time(table, starts, row, text) if text else None for row, text in starts.items()
    ]
    return pd.DataFrame(columns | {"start": pd.Series(times, starts.index, object)})


def _unscanned_labels(table: Table) -> dict[str, set[str]]:
    names, cells = _column(table, "filename"), _optional(table, "unscanned_labels")
    unscanned: dict[str, set[str]] = {}
    for row, text in cells[cells != ""].items():
        labels = None
        with suppress(ValueError):
            labels = json.loads(text)
        if not _is_list_of(labels, str):
            raise table.bad_cell(cells, row, f'and not like ["upcall"]; {_REMEDY}')
        unscanned.setdefault(names[row], set()).update(labels or ())
    return unscanned


def _formats(table: Table) -> dict[str, tuple[int, ...]]:
    columns = (_numbers(table, _optional(table, name).replace("", "0")) for name in _FORMAT_COLUMNS)
    formats = zip(*(column.astype(int).tolist() for column in columns), strict=True)
    return dict(zip(_column(table, "filename"), formats, strict=True))


def _removed_rows(metrics_path: Path, rows: int) -> Iterator[str]:
    """A warning if the scan counted more detections than its table now holds."""
    counted = None
    with suppress(InputError):
        counted = read_json(metrics_path).get("detections") if metrics_path.exists() else rows
    if type(counted) is not int:
        yield (
            f"{metrics_path} is damaged, so {DETECTIONS_FILE} was not checked for missing rows; "
            "run detect again."
        )
    elif counted > rows:
        yield (
            f"{counted - rows:,} row(s) have been removed from {DETECTIONS_FILE}, so their days "
            "may pass as NOT_DETECTED; to review fewer, run detect with a higher --threshold."
        )


def _detections(table: Table) -> pd.DataFrame:
    names, channels = _column(table, "filename"), _column(table, "channel")
    table.refuse(names, names == "", f"so the row belongs to no recording; {_REMEDY}")
    channel = _numbers(table, channels)
    table.refuse(channels, (channel < 1) | (channel % 1 > 0), f"which is no channel; {_REMEDY}")
    ends = _column(table, "end")
    start_s, end_s = _numbers(table, _column(table, "start")).clip(lower=0), _numbers(table, ends)
    table.refuse(ends, end_s < start_s, f"which is before the start; {_REMEDY}")
    rows = {
        "filename": names,
        "channel": channel.astype(np.int64),
        "start_ms": milliseconds(start_s),
        "end_ms": milliseconds(end_s),
        "label": _column(table, "label"),
        "score": _numbers(table, _column(table, "score")),
    }
    return pd.DataFrame(rows).drop_duplicates(KEY).reset_index(drop=True)


def _recordings(table: Table, time_pattern: str | None) -> dict[str, Recording]:
    """The recordings as the scan described them. What it left out comes from their paths."""
    names = _column(table, "filename").drop_duplicates()
    paths, starts, recorders, restarts = (
        _optional(table, header)[names.index]
        for header in ("path", "start_time", "recorder", "restarts")
    )
    files = {name: as_path(path or name) for name, path in zip(names, paths, strict=True)}
    if (starts != "").all() and (recorders != "").all():  # Reading names is slow, and not needed.
        recordings = {name: Recording(name, path) for name, path in files.items()}
    else:
        recordings = _described(files, time_pattern)
    rows = zip(names.index, names, starts, recorders, restarts, strict=True)
    for row, name, start, recorder, has_restarts in rows:
        if start:
            recordings[name] = Recording(
                name,
                files[name],
                _clock_time(table, starts, row, start),
                recorder or recordings[name].recorder,
                _restarts(table, restarts, row) if has_restarts else (),
            )
        elif recorder and not time_pattern:  # The scan found the name's time untrue.
            recordings[name] = replace(recordings[name], start=None)
    return recordings


def _described(paths: dict[str, Path], time_pattern: str | None) -> dict[str, Recording]:
    described = describe_recordings(paths, None, time_pattern, read_headers=False)
    return {recording.name: recording for recording in described}


def _effort(table: Table) -> tuple[dict[str, float], dict[str, list[Span]]]:
    """Each recording's duration, and the spans that were scanned on any of its channels."""
    silences = _optional(table, "silent_spans_s")
    durations_s: dict[str, float] = {}
    effort_s: dict[str, list[Span]] = {}
    for row, has_silences, name, scanned_s, duration_s in zip(
        table.cells.index,
        silences,
        _column(table, "filename"),
        _numbers(table, _column(table, "seconds_scanned")),
        _numbers(table, _optional(table, "duration_s").replace("", "0")),
        strict=True,
    ):
        if duration_s:
            durations_s.setdefault(name, duration_s)
        # Past the file's end, the rounding of many spans would give the next day some effort.
        unheard = sorted(_spans(table, silences, row)) if has_silences else []
        unheard.append((duration_s or math.inf, math.inf))
        effort_s.setdefault(name, []).extend(_scanned(scanned_s, unheard))
    return durations_s, effort_s


def _scanned(scanned_s: float, unheard: list[Span]) -> Iterator[Span]:
    """The seconds that were scanned, laid from the file's start around the `unheard` spans."""
    position_s = 0.0
    for start_s, end_s in unheard:
        # Less than the table's last decimal is its rounding, which could spill into another day.
        if (length_s := min(start_s - position_s, scanned_s)) > 0.002:
            yield position_s, position_s + length_s
            scanned_s -= length_s
        position_s = max(position_s, end_s)


def _spans(table: Table, column: pd.Series, row: int) -> list[Span]:
    found = [_SPAN.fullmatch(text) for text in column[row].split()]
    spans = [(float(span[1]), float(span[2])) for span in found if span]
    if not all(found) or not all(start_s <= end_s < _MAX_NUMBER for start_s, end_s in spans):
        raise table.bad_cell(column, row, f"and not like 0-12.5 300-360; {_REMEDY}")
    return spans


def _restarts(table: Table, column: pd.Series, row: int) -> tuple[Restart, ...]:
    with suppress(ValueError):
        restarts = parse_restarts(column[row])
        in_order = all(a < b for a, b in pairwise([0, *(at_s for at_s, _ in restarts), math.inf]))
        if in_order and all(1000 <= time.year < 3000 for _, time in restarts):
            return restarts
    raise table.bad_cell(column, row, f"and not like 75=2017-07-16T23:50:00; {_REMEDY}")


def _clock_time(table: Table, column: pd.Series, row: int, text: str) -> datetime:
    # A date alone would pass for its midnight.
    if re.match(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    raise table.bad_cell(column, row, f"and not like 2009-03-28T00:03:08-05:00; {_REMEDY}")


def _numbers(table: Table, column: pd.Series) -> pd.Series:
    # Between commas, "1,234" has a separator of thousands as likely as a decimal comma.
    text = column if table.separator == "," else column.map(lambda cell: cell.replace(",", "."))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    table.refuse(column, ~(numbers.abs() < _MAX_NUMBER), f"which is no plain number; {_REMEDY}")
    return numbers


def _read_table(path: Path, time_header: str) -> Table:
    usual_limit = csv.field_size_limit(2**30)  # A file's dropouts are all listed in one cell.
    try:
        return read_table(path)
    except NotATableError:
        raise InputError(f"{path} has no column {time_header}; {_REMEDY}") from None
    finally:
        csv.field_size_limit(usual_limit)


def _column(table: Table, header: str) -> pd.Series:
    if not table.has((header_key(header),)):
        raise InputError(f"{table.path} has no column {header}; {_REMEDY}")
    return _optional(table, header)


def _optional(table: Table, header: str) -> pd.Series:
    cells = table.column((header_key(header),))
    if cells is None:
        return pd.Series("", table.cells.index, object, header)
    return cells.map(lambda cell: without_formula_guard(cell) if cell[:1] == "'" else cell)
