"""Opening the scans of earlier releases. `review_migration.py` has their verdicts.

Versions 1 and 2 knew a recording by its path, and kept each further model's scores, the kept clips
and the deliveries in files of their own. Their settings were in `config.json`, and another tool's
detections only in tables. Each file's windows began at its start, and stay there.
"""

import csv
import hashlib
import json
import os
import re
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soxr

from narw_tf.annotations.columns import header_key
from narw_tf.annotations.layout import read_table
from narw_tf.audio.decoder import AudioInfo
from narw_tf.audio.measurement import CONTEXT_WINDOWS, CallBox
from narw_tf.errors import InputError
from narw_tf.models.metadata import is_upcall, read_metadata
from narw_tf.models.windows import Grid
from narw_tf.outputs import CONFIG_FILE, OwnFiles, from_text, read_json, replaced_atomically
from narw_tf.recordings import storage
from narw_tf.recordings.recording import harp_header
from narw_tf.scan import inventory, review_log
from narw_tf.scan.database import (
    DATABASE_FILE,
    FORMAT_VERSION,
    UNREADABLE,
    Entry,
    Scan,
    ScanModel,
    ScoreState,
    audacity_name,
    checksum,
    connect,
    decoding,
    delivery_id,
    packed,
    unpacked,
    version_of,
)
from narw_tf.scan.description import describe
from narw_tf.scan.detections import pick_detections
from narw_tf.scan.importing import fill_with_detections
from narw_tf.scan.layout import lay_out

_REMEDY = "restore it, or run detect again with --overwrite, which keeps the verdicts"
_DELIVERIES_FILE, _MORE_SCORES, _KEPT = "deliveries.sqlite", "more_scores", "kept"
_NOT_SETTINGS = (
    *("format_version", "model", "model_sha256", "threshold", "sample_rate_hz", "band_hz"),
    *("class_names", "classes", "start", "end", "digest"),
)
_FIRST_RATE_HZ, _FIRST_BAND_HZ = 1000, (625 / 24, 437.5)  # Of the first bundled model.
_OPENING_SAMPLES = 500


def is_older(folder: Path) -> bool:
    """Whether an earlier release has scanned into a folder, and nothing has upgraded it since."""
    if (folder / DATABASE_FILE).is_file():
        with connect(folder / DATABASE_FILE) as database:
            return 0 < version_of(database) < FORMAT_VERSION
    with suppress(InputError):
        return "digest" in read_json(folder / CONFIG_FILE)  # Another tool's detections.
    return False


def readable_database(folder: Path) -> Path:
    """Return a folder's `scores.sqlite`, or for an older folder a converted copy elsewhere."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder; give the --output_dir of detect or search")
    if not is_older(folder):
        return folder / DATABASE_FILE
    files = (folder / name for name in (DATABASE_FILE, CONFIG_FILE, "effort.csv"))
    return _converted_copy(folder.resolve(), *(storage.stat(path).version for path in files))[1]


def upgrade_scan(folder: Path) -> None:
    """Convert an older folder in place. A kill leaves it either as it was, or converted."""
    with replaced_atomically(folder / DATABASE_FILE) as scratch:
        scratch.unlink(missing_ok=True)
        taken_in = _convert(folder, scratch)
        with connect(scratch) as database:
            _take_over_files(Scan(folder, database))
    for path in taken_in:
        path.unlink(missing_ok=True)
    for name in _MORE_SCORES, _KEPT:
        with suppress(OSError):  # It also holds files of the user's.
            (folder / name).rmdir()


@cache
def _converted_copy(folder: Path, *versions: str) -> tuple[tempfile.TemporaryDirectory[str], Path]:
    scratch = tempfile.TemporaryDirectory(prefix="narw_tf.", ignore_cleanup_errors=True)
    _convert(folder, Path(scratch.name, DATABASE_FILE))
    return scratch, Path(scratch.name, DATABASE_FILE)


def _convert(folder: Path, target: Path) -> list[Path]:
    """Write a database of the present version, and return the other files that went into it."""
    config = read_json(folder / CONFIG_FILE, _REMEDY)
    effort = _table(folder / "effort.csv") if (folder / "effort.csv").exists() else None
    settings = {name: value for name, value in config.items() if name not in _NOT_SETTINGS}
    of_review = review_log.read_settings(folder)
    # The zone that `review` was given also stood for that of the recorder's clock.
    if not settings.get("timezone") and review_log.log_version(folder) in review_log.OLD_VERSIONS:
        settings["timezone"] = of_review.get("timezone")
    with connect(target, create=True) as database:
        database.execute("PRAGMA synchronous = OFF")
        scan, taken_in = Scan(folder, database), []
        try:
            with scan.changing():
                scan.remember(**settings, background=config["class_names"][0])
            if config["command"] == "review":
                _convert_import(scan, config, _table(folder / "effort.csv"))
            else:
                taken_in = _convert_scan(scan, config, effort)
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder} has a damaged {CONFIG_FILE} or table ({error!r}); {_REMEDY}"
            ) from None
        _identify(scan, of_review.get("moved_recordings", {}))
        database.execute("PRAGMA synchronous = FULL")
        with scan.changing():  # This last step also puts all the others on the disk.
            scan.remember(converted=True)
    return taken_in


def _convert_scan(scan: Scan, config: Mapping[str, Any], effort: pd.DataFrame | None) -> list[Path]:
    sources = {}
    with scan.changing():
        for sha256, classes in _classes(config).items():
            is_first = sha256 == config["model_sha256"]
            name = DATABASE_FILE if is_first else f"{_MORE_SCORES}/{sha256[:16]}.sqlite"
            sources[sha256] = scan.folder / name
            with connect(sources[sha256]) as old, decoding():
                _take_scores(scan, old, sha256, classes)
        scan.remember(models=list(sources))
        listed = set(map(storage.as_path, effort["path"])) if effort is not None else None
        scan.save_entries([_as_listed(scan, entry, listed) for entry in scan.entries.values()])
    describe(scan, None if effort is None else _copies(effort))
    with scan.changing():
        for model in scan.models:
            with connect(sources[model.sha256]) as old, decoding():
                _take_joins(scan, old, model)
    pick_detections(scan, lay_out(scan), {})
    with scan.changing():
        for model in scan.models:
            with connect(sources[model.sha256]) as old, decoding():
                _take_boxes(scan, old, model)
        clips, deliveries = list(_take_clips(scan)), list(_take_deliveries(scan))
    return [*(path for path in sources.values() if path.name != DATABASE_FILE), *clips, *deliveries]


def _classes(config: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Return each model's classes. Version 1 has one model, and says little of it."""
    labels = [config["label"]] if "label" in config else config["class_names"][1:]
    first = {name: config[name] for name in ("model", "model_sha256", "threshold")}
    by_model: dict[str, list[dict[str, Any]]] = {}
    for sound in config.get("classes") or [{"label": label, **first} for label in labels]:
        codes = ("RIWH", "RW_UPCALL") if is_upcall(sound["label"]) else ("", "")
        full = {"sample_rate_hz": _FIRST_RATE_HZ, "band_hz": _FIRST_BAND_HZ, "gap_s": 2.0}
        full |= {"species": codes[0], "call_type": codes[1]}
        with suppress(InputError):
            model = read_metadata(sound["model"])
            if model.sha256 == sound["model_sha256"]:
                full |= {"band_hz": model.band_hz, "simulated": model.simulated}
                full["own_threshold"] = model.detection_thresholds.get(sound["label"])
        full |= sound
        if config["command"] == "search":  # Its hits got the species of the model's class.
            full |= {"species": "", "call_type": ""}
        by_model.setdefault(sound["model_sha256"], []).append(full)
    return by_model


def _take_scores(
    scan: Scan, old: sqlite3.Connection, sha256: str, classes: list[dict[str, Any]]
) -> None:
    first = old.execute("SELECT effort FROM files").fetchone()
    band_hz, rate_hz = classes[0]["band_hz"], classes[0]["sample_rate_hz"]
    if first:
        sizes = {"rate_hz": rate_hz, **json.loads(first[0])["grid"]}
        grid = Grid(**sizes | {"band_hz": band_hz, "min_rate_hz": 2 * band_hz[1]})
    else:
        grid = Grid.of(read_metadata(classes[0]["model"]))
    scan.save_model(sha256, grid, [{"clip_s": grid.window_s, **sound} for sound in classes])
    model, noise = scan.all_models[sha256], dict(_rows(old, "noise", "path, minutes"))
    at_path = {os.fsencode(entry.path): entry for entry in scan.entries.values()}
    query = "SELECT path, version, effort, edges, doubts FROM files"
    for path, version, text, edges, doubts in old.execute(query):
        stored, windows = json.loads(text), unpacked(doubts).shape[1]
        entry = at_path.get(path) or _entry(len(scan.entries) + 1, path, version, stored)
        if windows and entry.version == version:
            opening = unpacked(edges)[0, :_OPENING_SAMPLES, 0].round(7).tolist()
            gaps_s = {int(n): [(a, b) for a, b in own] for n, own in stored["silence_s"].items()}
            invalid_s = {int(n): seconds for n, seconds in stored.get("invalid_s", {}).items()}
            entry = entry._replace(
                gaps_s=gaps_s, invalid_s=invalid_s or None, older_opening=(grid.rate_hz, opening)
            )
            state = ScoreState(0, windows, None)
            row = (entry.id, model.id, *state, noise.get(path), doubts)
            scan.database.execute("INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            scan.states[entry.id, model.id] = state
        scan.save_entries([entry])


def _entry(id_: int, path_bytes: bytes, version: str, stored: Mapping[str, Any]) -> Entry:
    path = storage.as_path(os.fsdecode(path_bytes))
    # Version 1 did not note a HARP file's times, and its name does not stand in for them.
    times = stored.get("header_times", [] if ".x." in path.name else None)
    return Entry(
        id=id_,
        path=path,
        version=version,
        info=stored["info"] and AudioInfo(**stored["info"]),
        failure="" if stored["info"] else stored.get("failure", UNREADABLE),
        error=stored["error"],
        stamp=checksum(path_bytes, version),
        header=None if times is None else harp_header(times),
    )


def _as_listed(scan: Scan, entry: Entry, listed: set[Path] | None) -> Entry:
    """The store also holds files that later scans left out, or whose results they kept."""
    is_kept = scan.settings.get("keep_removed") and not storage.exists(entry.path)
    return entry._replace(is_present=(listed is None or entry.path in listed) and not is_kept)


def _copies(effort: pd.DataFrame) -> dict[str, str]:
    messages = effort.get("message", [""] * len(effort))  # An empty column is left out.
    found = (re.match(r"a copy of (.*), which counts", text) for text in messages)
    return {name: match[1] for name, match in zip(effort["filename"], found, strict=True) if match}


def _take_joins(scan: Scan, old: sqlite3.Connection, model: ScanModel) -> None:
    """Give each file the windows across its join, and keep the ends that have none."""
    following = {entry.previous: entry for entry in scan.entries.values()}
    lasts = {}
    for entry, recording in scan.shown():
        key, path = (entry.id, model.id), os.fsencode(entry.path)
        if key not in scan.states:
            continue
        lasts[recording.recorder] = entry
        later = following.get(entry.id)
        query = "SELECT doubts FROM joins WHERE earlier = ? AND later = ?"
        across = later and old.execute(query, (path, os.fsencode(later.path))).fetchone()
        if across:
            own = (1 - scan.scores(entry.id, model)).astype(np.float32)
            doubts = np.concatenate([own, unpacked(across[0])], axis=1)
            query = "UPDATE scores SET windows = ?, doubts = ? WHERE recording = ? AND model = ?"
            scan.database.execute(query, (doubts.shape[1], packed(doubts, 1), *key))
            scan.states[key] = ScoreState(0, doubts.shape[1], None)
    for entry in lasts.values():
        if entry.info and not entry.is_present and model == scan.models[0]:
            query = "SELECT edges FROM files WHERE path = ?"
            (edges,) = old.execute(query, (os.fsencode(entry.path),)).fetchone()
            tail = soxr.resample(unpacked(edges)[1], model.grid.rate_hz, entry.info.rate_hz)
            tail = tail[-entry.info.frames :]
            row = (entry.id, entry.info.frames - len(tail), len(tail), packed(tail))
            scan.database.execute("INSERT INTO edges VALUES (?, ?, ?, ?)", row)


def _take_boxes(scan: Scan, old: sqlite3.Connection, model: ScanModel) -> None:
    """They were stored by channel and by where the measured audio began."""
    at_path, grid = {os.fsencode(entry.path): entry for entry, _ in scan.shown()}, model.grid
    for path, version, text in _rows(old, "boxes", "path, version, boxes"):
        entry = at_path.get(path)
        if not (entry and entry.info and entry.version == version):
            continue
        boxes = {tuple(map(int, key.split()[:2])): box for key, box in json.loads(text).items()}
        where = "WHERE recording = ? AND model = ?"
        query = f"SELECT DISTINCT channel, start_ms, end_ms FROM detections {where}"
        for channel, start_ms, end_ms in scan.database.execute(
            query, (entry.id, model.id)
        ).fetchall():
            centre = round((start_ms / 1000 + end_ms / 1000) / 2 * grid.rate_hz)
            place = (channel, centre - CONTEXT_WINDOWS * grid.window_samples // 2)
            if place in boxes:
                box = boxes[place] and CallBox(*boxes[place]).placed(0, entry.info.duration_s)
                scan.database.execute(
                    "UPDATE detections SET is_measured = 1, (call_start, call_end, low_hz, "
                    f"high_hz, peak_hz, snr_db) = (?, ?, ?, ?, ?, ?) {where} AND channel = ? AND "
                    "start_ms = ? AND end_ms = ?",
                    (*(box or [None] * 6), entry.id, model.id, channel, start_ms, end_ms),
                )


def _take_clips(scan: Scan) -> Iterator[Path]:
    for entry in scan.entries.values():
        digest = hashlib.sha256(os.fsencode(entry.path)).hexdigest()[:12]
        stem = os.fsencode(entry.path.stem)[:100].decode(errors="ignore")
        path = scan.folder / _KEPT / f"{stem}.{digest}.kept.flac"
        if path.is_file():
            row = (entry.id, zlib.compress(path.read_bytes(), 1))
            scan.database.execute("INSERT INTO clips VALUES (?, NULL, ?)", row)
            yield path


def _take_deliveries(scan: Scan) -> Iterator[Path]:
    path = scan.folder / _DELIVERIES_FILE
    if not path.is_file():
        return
    names, places = {entry.id: recording.name for entry, recording in scan.shown()}, {}
    query = "SELECT recording, channel, start_ms, end_ms, label FROM detections"
    for id_, channel, start_ms, end_ms, label in scan.database.execute(query):
        key = delivery_id(names[id_], channel, start_ms, end_ms, label)
        places[key] = (id_, channel, label, (start_ms + end_ms) // 2)
    with connect(path) as old:
        stored = _rows(old, "deliveries", "id, message, tries, due")
    rows = [(key, *places.get(key, [None] * 4), *rest) for key, *rest in stored]
    scan.database.executemany("INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    scan.remember(delivers=True)
    yield path


def _convert_import(scan: Scan, config: Mapping[str, Any], effort: pd.DataFrame) -> None:
    entries: dict[str, Entry] = {}
    roots = set()
    for name, rows in effort.groupby("filename"):
        path, row = storage.as_path(rows["path"].iloc[0]), rows.iloc[0]
        roots.add(str(path.parents[name.count("/")]))
        # The table has no rate. This one keeps the length, until the file is seen.
        info = AudioInfo(1000, len(rows), round(1000 * float(row["duration_s"])), row["status"])
        entry = Entry(len(entries) + 1, path, info=info)
        entries[name] = entry if info.frames else entry._replace(info=None, failure=UNREADABLE)
        with suppress(InputError):
            if not storage.is_remote(path):
                found = inventory.identify(path, storage.stat(path))
                if found.info and abs(found.info.duration_s - info.duration_s) < 0.002:
                    entries[name] = found._replace(id=entry.id)
    calls = _table(scan.folder / "detections.csv")
    calls = calls.astype({"channel": int, "start": float, "end": float, "score": float})
    fill_with_detections(scan, sorted(roots), entries, calls, config["classes"])


def _identify(scan: Scan, moved: Mapping[str, str]) -> None:
    """Give the recordings that lie on a disk their digests. `review` noted where some had moved."""
    entries = []
    for entry, recording in scan.shown():
        for path in map(storage.as_path, [moved.get(str(entry.path), entry.path), entry.path]):
            if entry.info and not storage.is_remote(path) and storage.exists(path):
                found = inventory.identify(path, storage.stat(path))
                if inventory.has_same_sound(entry, found):
                    # A file that was written to since is scanned again, as it would have been.
                    version = found.version if path != entry.path else entry.version
                    known = inventory.with_file(entry, found)._replace(version=version)
                    recording = replace(recording, path=path, sound=found.sound)
                    entries.append(known._replace(info=entry.info, recording=recording))
                    break
    with scan.changing():
        scan.save_entries(entries)


def _take_over_files(scan: Scan) -> None:
    """Copy the models that are still there, and list the label files that the scan wrote."""
    for model in scan.models:
        source = model.find(scan.folder)
        if source and scan.settings["command"] == "detect":
            model.keep_copy(scan.folder, source)
    query = "SELECT DISTINCT recording, channel FROM detections"
    places = [(scan.entries[id_], channel) for id_, channel in scan.database.execute(query)]
    names = [
        audacity_name(entry.recording.name, channel if entry.info.channels > 1 else None)
        for entry, channel in places
        if entry.recording and entry.info
    ]
    OwnFiles(scan.folder).add(name for name in names if (scan.folder / name).is_file())


def _rows(database: sqlite3.Connection, table: str, columns: str) -> list[Any]:
    """Some tables were made only when they got their first row."""
    if not database.execute(f"PRAGMA table_info({table})").fetchall():
        return []
    return database.execute(f"SELECT {columns} FROM {table}").fetchall()


def _table(path: Path) -> pd.DataFrame:
    """Read one of our tables as text, also after a pass through a spreadsheet."""
    usual_limit = csv.field_size_limit(2**30)  # A file's dropouts are all listed in one cell.
    try:
        table = read_table(path)
    finally:
        csv.field_size_limit(usual_limit)
    names = [
        "filename",
        "channel",
        "start",
        "end",
        "label",
        "score",
        "path",
        "message",
        "status",
        "duration_s",
    ]
    columns = {name: table.column((header_key(name),)) for name in names}
    return pd.DataFrame(
        {n: cells.map(from_text) for n, cells in columns.items() if cells is not None}
    )
