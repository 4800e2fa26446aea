"""What a scanned folder holds, as every command reads it. It needs no audio and no TensorFlow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from narw_tf.audio.headers import OK
from narw_tf.audio.measurement import BOX_DECIMALS
from narw_tf.errors import InputError
from narw_tf.outputs import FORMAT_VERSION
from narw_tf.recordings import storage
from narw_tf.recordings.effort import Span
from narw_tf.recordings.recording import Recording, describe_recordings
from narw_tf.scan.conditions import listening_conditions, no_conditions
from narw_tf.scan.database import (
    Entry,
    Scan,
    ScanModel,
    connect,
    decoding,
    read_settings,
    refusing_damage,
    unpacked,
)
from narw_tf.scan.deployments import Sheet, apply_sheet
from narw_tf.scan.effort import DUPLICATE, NOT_SCANNED, EffortRow, effort_rows, obstacles
from narw_tf.scan.kept import kept_clips
from narw_tf.scan.migrations import readable_database

KEY = ["filename", "channel", "start_ms", "end_ms", "label"]  # What identifies a detection.
MEASUREMENTS = list(BOX_DECIMALS)

_INNER_SETTINGS = ("models", "revision", "delivers", "converted", "passed_over")

# A year's conditions take seconds, and a command reads its folder again after writing the tables.
_latest_conditions: dict[str, pd.DataFrame] = {}


class SoundClass(NamedTuple):
    """One class of a scan's models. What the folder does not state is empty.

    Attributes:
        species: NOAA's code, as the model states it; `call_type` likewise.
        bands_hz: The band of each model that has the class. The other fields are the first's.
        clip_s: The length of the model's window.
        gap_s: The least time between two detections.
        own_threshold: The one that the model came with.
        model: Its path when it was given, or `bundled`.
        model_file: Where it can be read now.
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
    own_threshold: float | None = None
    model_file: Path | None = None


@dataclass(frozen=True)
class ScanResults:
    """The content of a scanned folder. Recordings go by their `filename` in the tables.

    Attributes:
        config: The folder's settings, as `config.json` shows them.
        classes: Each label once. The first is the class of interest.
        recordings: With the times that their zone and the deployment sheet give them.
        effort: A row for each recording and channel.
        gaps_s: Of the recordings that were scanned, by channel: the spans that are no effort.
        joins: For each recording that ends as another begins, that other.
        detections: The columns of `KEY`, `score`, and the `MEASUREMENTS`.
        warnings: Reasons to distrust a day without detections.
        entries: What the database holds of each recording.
        holders: Each entry that the database has, with the recording that counts for its audio now.
    """

    config: dict[str, Any]
    classes: list[SoundClass]
    recordings: dict[str, Recording]
    effort: list[EffortRow]
    gaps_s: Mapping[str, Mapping[int, Sequence[Span]]]
    joins: dict[str, str]
    detections: pd.DataFrame
    warnings: list[str]
    entries: dict[str, Entry] = field(repr=False)
    holders: list[tuple[Entry, str]] = field(repr=False)
    _read_conditions: Callable[[], pd.DataFrame] = field(repr=False)

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """The rows of `conditions.csv`."""
        return self._read_conditions()

    @cached_property
    def durations_s(self) -> dict[str, float]:
        """Of the recordings that could be read."""
        return {row.recording.name: row.duration_s for row in self.effort if row.duration_s}

    @cached_property
    def effort_s(self) -> dict[str, list[Span]]:
        """The spans of each recording that were scanned. Those of different channels overlap."""
        spans_s: dict[str, list[Span]] = {name: [] for name in self.recordings}
        for row in self.effort:
            if row.seconds_scanned:
                edges_s = [0, *(edge for gap in row.gaps_s for edge in gap), row.duration_s]
                pairs = zip(edges_s[::2], edges_s[1::2], strict=True)
                spans_s[row.recording.name] += [(a, b) for a, b in pairs if b - a > 0.002]
        return spans_s

    @cached_property
    def statuses(self) -> dict[str, str]:
        """Of the recordings with a channel that is not `ok`."""
        return {row.recording.name: row.status for row in self.effort if row.status != OK}

    @cached_property
    def copies(self) -> set[str]:
        """The recordings that were not scanned, as another holds the same audio."""
        return {name for name, status in self.statuses.items() if status == DUPLICATE}

    @cached_property
    def unscanned_labels(self) -> dict[str, set[str]]:
        """The classes that a recording was not scanned for, though for others."""
        rows = (row for row in self.effort if row.unscanned_labels)
        return {row.recording.name: set(row.unscanned_labels) for row in rows}

    @cached_property
    def formats(self) -> dict[str, tuple[int, ...]]:
        """Each recording's rate, channels and bit depth, with 0 for what is not known."""
        infos = ((name, entry.info) for name, entry in self.entries.items())
        return {n: (i.rate_hz, i.channels, i.bit_depth or 0) if i else (0, 0, 0) for n, i in infos}

    @property
    def has_conditions(self) -> bool:
        return self.shows_absence and "sensitivity_db" in self.config

    @property
    def has_presence(self) -> bool:
        """True also for another tool's detections, whose days can show calls but no absence."""
        return self.config["command"] in ("detect", "review")

    @property
    def shows_absence(self) -> bool:
        """False for a search, whose best matches cannot show that a day had no calls."""
        return bool(self.config["command"] == "detect")

    @property
    def labels(self) -> list[str]:
        return [sound.label for sound in self.classes]

    @property
    def sample_rate_hz(self) -> int:
        """The rate at which the first model heard the audio."""
        return self.classes[0].sample_rate_hz

    def find_recording(self, sound: str, start: datetime | None, recorder: str) -> Recording | None:
        """Return the recording that holds a sound now. Its start and recorder only break ties."""

        def likeness(recording: Recording) -> tuple[bool, ...]:
            walls = [time and time.replace(tzinfo=None) for time in (recording.start, start)]
            return recording.start == start, walls[0] == walls[1], recording.recorder == recorder

        return max(self._by_sound.get(sound, ()), key=likeness, default=None)

    def neighbours_of(self, recording: Recording) -> Callable[[Path, int], Path | None]:
        """Return what `read_spans` needs to read from a recording into the files joined to it."""
        known = {recording.audio: recording.name}

        def neighbour(path: Path, step: int) -> Path | None:
            name = (self.joins if step > 0 else self._joins_back).get(known[path])
            if name is None or not storage.exists(self.recordings[name].audio):
                return None
            known[self.recordings[name].audio] = name
            return self.recordings[name].audio

        return neighbour

    @cached_property
    def _joins_back(self) -> dict[str, str]:
        return {later: earlier for earlier, later in self.joins.items()}

    @cached_property
    def _by_sound(self) -> dict[str, list[Recording]]:
        by_sound: dict[str, list[Recording]] = {}
        for entry, name in self.holders:
            for sound in filter(None, (entry.sound, *entry.earlier_sounds)):
                by_sound.setdefault(sound, []).append(self.recordings[name])
        return by_sound


def require_results(folder: Path) -> None:
    """Raise InputError unless `detect` or `search` has scanned into the folder."""
    revision(folder)


def revision(folder: Path) -> str:
    """Return a text that changes whenever the scan does. It is quick to get."""
    with connect(readable_database(folder)) as database:
        settings = read_settings(database)
    if not settings.get("models"):
        raise InputError(f"{folder} holds no scan yet; repeat the command that began it")
    return str(settings.get("revision"))


def read_results(
    folder: Path,
    time_pattern: str | None = None,
    *,
    deployments: Sheet | None = None,
    top: int | None = None,
) -> ScanResults:
    """Read a scanned folder of any release, and change nothing in it.

    Args:
        folder: The `--output_dir` of `detect` or `search`.
        time_pattern: Finds the start times that the scan did not.
        deployments: Takes the place of the sheet that the folder remembers.
        top: How many hits of each label a search gives. Default: as many as it was asked for.

    Raises:
        InputError: If the folder holds no scan, or a damaged one.
    """
    require_results(folder)
    path = readable_database(folder)
    with connect(path) as database:
        database.execute("BEGIN")  # So that a scan in progress is seen at one moment.
        return results_of(Scan(folder, database), time_pattern, deployments, top)


def results_of(
    scan: Scan,
    time_pattern: str | None = None,
    deployments: Sheet | None = None,
    top: int | None = None,
) -> ScanResults:
    """Do the work of `read_results` on an open scan."""
    settings, shown = scan.settings, scan.shown()
    entries = {recording.name: entry for entry, recording in shown}
    names = {entry.id: name for name, entry in entries.items()}
    recordings = {recording.name: _with_audio(scan, entry, recording) for entry, recording in shown}
    if time_pattern:
        recordings |= _timed_by(time_pattern, recordings)
    models = [] if settings["command"] == "review" else scan.models  # Another tool is no effort.
    hindered = {name: obstacles(scan, entry, models) for name, entry in entries.items()}
    counting = {entry.id: name for name, entry in entries.items() if entry.original is None}
    scanned_by = {
        name: [model.id for model, obstacle in hindered[name] if not obstacle]
        for name in counting.values()
    }
    with decoding():
        sheet = Sheet.from_json(settings.get("deployments")) if deployments is None else deployments
        heard = {id_: name for id_, name in counting.items() if scanned_by[name] or not models}
        detections = _detections(scan, heard, top)
    durations_s = {name: entry.info.duration_s for name, entry in entries.items() if entry.info}
    gaps_s = {name: entries[name].gaps_s or {} for name, ids in scanned_by.items() if ids}
    deployed = apply_sheet(
        recordings, durations_s, gaps_s, detections, sheet, settings.get("timezone")
    )
    effort: list[EffortRow] = []
    for name, recording in deployed.recordings.items():
        spans_s = deployed.gaps_s.get(name, {}), deployed.outside_s.get(name, ())
        effort += effort_rows(scan, entries[name], recording, hindered[name], *spans_s)

    holders = [(entry, scan.holder_of(entry)) for entry in scan.entries.values()]

    def conditions_of(model: ScanModel) -> pd.DataFrame:
        scanned = [deployed.recordings[n] for n, ids in scanned_by.items() if model.id in ids]
        noise_of = partial(_noise_of, scan.path, _stored_noise(scan.path, model), entries)
        calibration = sheet, settings.get("sensitivity_db")
        return listening_conditions(
            scanned, durations_s, deployed.gaps_s, noise_of, model.grid, *calibration
        )

    def read_conditions() -> pd.DataFrame:
        by_band: dict[tuple[float, ...], ScanModel] = {}  # Models of one band share their rows.
        for model in models:
            by_band.setdefault(tuple(model.grid.band_hz), model)
        state = repr((scan.path, settings.get("revision"), sheet.to_json(), time_pattern))
        frame = _latest_conditions.get(state)
        if frame is None:
            frame = pd.concat(map(conditions_of, by_band.values()), ignore_index=True)
            _latest_conditions.clear()
            _latest_conditions[state] = frame
        return frame.copy()

    return ScanResults(
        config=_config(scan) | ({"deployments": sheet.to_json()} if sheet else {}),
        classes=list(_classes(scan)),
        recordings=dict(deployed.recordings),
        effort=effort,
        gaps_s=deployed.gaps_s,
        joins={names[e.previous]: name for name, e in entries.items() if e.previous in names},
        detections=deployed.detections.reset_index(drop=True),
        warnings=[*_unfinished(effort), *settings.get("passed_over", ()), *deployed.warnings],
        entries=entries,
        holders=[(entry, names[holder.id]) for entry, holder in holders if holder.id in names],
        _read_conditions=read_conditions if settings["command"] == "detect" else no_conditions,
    )


def milliseconds(seconds: pd.Series) -> pd.Series:
    return (seconds * 1000).round().astype(np.int64)


def _with_audio(scan: Scan, entry: Entry, recording: Recording) -> Recording:
    """Give a recording its kept clips if its file is gone, also since the last scan."""
    if entry.is_present and (not scan.settings.get("keep_removed") or storage.exists(entry.path)):
        return recording
    return replace(recording, kept_clips=kept_clips(scan, entry))


def _unfinished(effort: Sequence[EffortRow]) -> Iterator[str]:
    names = {row.recording.name for row in effort if row.status == NOT_SCANNED}
    if names:
        yield f"{len(names):,} file(s) have not been scanned yet; repeat the scan's command."


def _timed_by(pattern: str, recordings: Mapping[str, Recording]) -> dict[str, Recording]:
    paths = {name: recording.path for name, recording in recordings.items() if not recording.start}
    return {
        found.name: replace(recordings[found.name], start=found.start, recorder=found.recorder)
        for found in describe_recordings(paths, None, pattern, headers={})
        if found.start
    }


def _detections(scan: Scan, names: Mapping[int, str], top: int | None) -> pd.DataFrame:
    """Return the detections of the named recordings that reach their thresholds."""
    columns = ["recording", *KEY[1:], "score", *MEASUREMENTS]
    query = (
        f"SELECT {', '.join(columns)} FROM detections WHERE model = ? AND label = ? AND score >= ?"
    )
    rows = [
        row
        for model in scan.models
        for label, threshold in model.thresholds.items()
        for row in scan.database.execute(query, (model.id, label, _lowest(threshold)))
        if row[0] in names
    ]
    kinds = dict.fromkeys(KEY[1:4], np.int64) | dict.fromkeys(["score", *MEASUREMENTS], float)
    frame = pd.DataFrame(rows, columns=columns).astype({**kinds, "label": str})
    frame.insert(0, "filename", frame.pop("recording").map(names).astype(str))
    frame = frame.round(BOX_DECIMALS).assign(middle=frame["start_ms"] + frame["end_ms"])
    order = ["filename", "channel", "middle", "label", "score"]
    frame = frame.sort_values(order, ascending=[True] * 4 + [False]).drop(columns="middle")
    frame = frame.drop_duplicates(KEY)  # Two models may give a call the very same window.
    top = top or scan.settings.get("top")
    if top:
        frame = (
            frame.sort_values("score", ascending=False, kind="stable").groupby("label").head(top)
        )
    return frame.reset_index(drop=True)


def _lowest(threshold: float | None) -> float:
    """Another tool's detections have no threshold, and any scores."""
    return -np.inf if threshold is None else threshold


def _stored_noise(path: Path, model: ScanModel) -> dict[int, bytes]:
    query = "SELECT recording, noise FROM scores WHERE model = ? AND noise IS NOT NULL"
    with connect(path) as database:
        return dict(database.execute(query, (model.id,)))


def _noise_of(
    path: Path, noise: Mapping[int, bytes], entries: Mapping[str, Entry], recording: Recording
) -> Any:
    content = noise.get(entries[recording.name].id)
    with refusing_damage(path):
        return None if content is None else unpacked(content)


def _classes(scan: Scan) -> Iterator[SoundClass]:
    stated = [(model, sound) for model in scan.models for sound in model.classes]
    for label in dict.fromkeys(sound["label"] for _, sound in stated):
        own = [(model, sound) for model, sound in stated if sound["label"] == label]
        model, sound = own[0]
        yield SoundClass(
            **{name: sound.get(name) or "" for name in ("species", "call_type", "model")},
            label=label,
            bands_hz=tuple(tuple(other["band_hz"]) for _, other in own),
            clip_s=sound["clip_s"],
            gap_s=sound["gap_s"],
            threshold=sound["threshold"],
            model_sha256=sound.get("model_sha256", ""),
            sample_rate_hz=sound["sample_rate_hz"],
            own_threshold=sound.get("own_threshold"),
            model_file=model.find(scan.folder),
        )


def _config(scan: Scan) -> dict[str, Any]:
    """Return the settings. `classes` has each class of each model, and other keys the first's."""
    classes = [sound for model in scan.models for sound in model.classes]
    settings = {name: value for name, value in scan.settings.items() if name not in _INNER_SETTINGS}
    first = ("model", "model_sha256", "threshold", "sample_rate_hz", "band_hz")
    labels = dict.fromkeys(sound["label"] for sound in classes)
    return {
        "format_version": FORMAT_VERSION,
        **dict(sorted(settings.items())),
        **{name: classes[0].get(name) for name in first},
        "class_names": [settings.get("background", "noise"), *labels],
        "classes": classes,
    }
