"""Reading the folder that `detect` or `search` wrote, also after a pass through a spreadsheet.

It needs neither the audio nor TensorFlow.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.errors import InputError
from narw_tf.models.metadata import is_upcall
from narw_tf.outputs import CONFIG_FILE, FORMAT_VERSION, METRICS_FILE, read_json
from narw_tf.recordings.clock import parse_zone, start_time
from narw_tf.recordings.effort import Span
from narw_tf.recordings.reading import open_audio
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.sound import sound_digest
from narw_tf.scan import table_reading
from narw_tf.scan.conditions import CONDITIONS_FILE
from narw_tf.scan.table_reading import KEY as KEY
from narw_tf.scan.table_reading import MAX_NUMBER, REMEDY, is_list_of
from narw_tf.scan.table_reading import milliseconds as milliseconds
from narw_tf.scan.tables import DETECTIONS_FILE as DETECTIONS_FILE
from narw_tf.scan.tables import DUPLICATE
from narw_tf.scan.tables import EFFORT_FILE as EFFORT_FILE

_UNSTATED_RATE_HZ, _UNSTATED_GAP_S = 1000, 2.0
# What each entry of config.json that is read must be, unless it is absent or null.
_IS_VALID = {
    "class_names": lambda names: is_list_of(names, str) and len(names) > 1,
    "timezone": lambda text: isinstance(text, str) and parse_zone(text),
    "time_pattern": lambda text: isinstance(text, str) and not start_time("", text),
    "sample_rate_hz": lambda rate: type(rate) is int and 10 <= rate <= 1_000_000,
    "band_hz": lambda band: is_list_of(band, int, float) and len(band) == 2,
    "classes": lambda classes: is_list_of(classes, dict) and all(map(_is_class, classes)),
}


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
            `state`, `level_re`, `filename` and its numbers. Earlier releases wrote none.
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

    def find_recording(self, sound: str, start: datetime | None, recorder: str) -> Recording | None:
        """Return the recording that holds a sound now. Its start and recorder only break ties."""
        same = [each for each in self.recordings.values() if each.sound == sound]
        return max(same, key=lambda r: (r.start == start, r.recorder == recorder), default=None)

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
    effort = table_reading.Effort({}, {}, {}, {}, {}, {}, [])
    if is_detect or (folder / EFFORT_FILE).exists():
        effort = table_reading.read_effort(folder / EFFORT_FILE, time_pattern)
    # The days of a scan's unlisted recording would look free of detections.
    listed, warnings = effort.recordings if is_detect else None, effort.warnings
    detections = table_reading.read_detections(folder / DETECTIONS_FILE, listed)
    unlisted = {n: Path(n) for n in detections["filename"].unique() if n not in effort.recordings}
    recordings = effort.recordings | table_reading.described(unlisted, time_pattern)
    for name, recording in recordings.items():
        recordings[name] = replace(recording, sound=name)
        with suppress(InputError), open_audio(recording.path) as decoder:
            recordings[name] = replace(recording, sound=sound_digest(decoder))
    if is_detect and not config.get("class_names") and set(detections["label"]) - {DEFAULT_LABEL}:
        raise InputError(f"{folder / CONFIG_FILE} is damaged: it has no class_names; {REMEDY}")
    if is_detect:
        warnings += _removed_rows(folder / METRICS_FILE, len(detections))
    if not config:
        warnings.append(f"{folder} has no {CONFIG_FILE}, so it gives no presence table.")
    # Without its table, the hours of a dead hydrophone would count as effort.
    is_measured = _measures_conditions(config) or (folder / CONDITIONS_FILE).exists()
    path = folder / CONDITIONS_FILE
    conditions = table_reading.read_conditions(path if is_detect and is_measured else None)
    copies = {name for name, status in effort.statuses.items() if status == DUPLICATE}
    return ScanResults(
        *(config, recordings, effort.durations_s, effort.effort_s, copies, detections, warnings),
        *(effort.statuses, effort.unscanned_labels, effort.formats, conditions),
    )


def _read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    config = read_json(path, REMEDY)
    version = config.get("format_version")
    if type(version) is not int or version < 1 or not isinstance(config.get("command"), str):
        raise InputError(f"{path} is damaged, or not from narw_tf; {REMEDY}")
    if version > FORMAT_VERSION:
        raise InputError(f"{path.parent} was written by a newer narw_tf; upgrade")
    for name, is_valid in _IS_VALID.items():
        with suppress(InputError):
            if config.get(name) is None or is_valid(config[name]):
                continue
        raise InputError(f"{path} is damaged: {name} cannot be {config[name]!r:.80}; {REMEDY}")
    return config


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
    return type(value) in (int, float) and 0 <= value < MAX_NUMBER


def _measures_conditions(config: dict[str, Any]) -> bool:
    return config.get("command") == "detect" and "sensitivity_db" in config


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
