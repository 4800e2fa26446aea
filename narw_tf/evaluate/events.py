"""Scoring any tool's detections against annotated calls, over all the recordings."""

import hashlib
import json
import logging
import math
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from narw_tf.annotations.labels import parse_label_map
from narw_tf.annotations.parsing import parse_detections, parse_table
from narw_tf.annotations.placing import Placer
from narw_tf.errors import InputError
from narw_tf.evaluate import tables
from narw_tf.evaluate.config import EvaluateEventsConfig
from narw_tf.evaluate.effort import measure_effort, warn_of_unscanned, with_scored_channels
from narw_tf.evaluate.page import SUMMARY_KEYS, write_report
from narw_tf.html.table import NextStep, shell_command
from narw_tf.logins import is_url
from narw_tf.metrics.events import (
    NO_CALL,
    Floats,
    Integers,
    Outcomes,
    match_calls,
    stretch_count,
    summarise,
)
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.recordings.storage import as_path, is_remote
from narw_tf.scan.results import ScanResults

log = logging.getLogger(__name__)

_REPORT_FILE = "report.html"

_LISTED_MISTAKES = 10


def evaluate_events(config: EvaluateEventsConfig | None = None, **flags: Any) -> Result:
    """Score any tool's detections against the annotated calls, without TensorFlow.

    Args:
        config: The two tables, the recordings that were searched, and how to match them.
        **flags: The same settings as keywords.

    Returns:
        The folder with `report.html`, and the content of its `metrics.json`.

    Raises:
        InputError: If a table, the recordings or the output folder cannot be used.

    Example:
        result = evaluate_events(detections="scan", annotations="calls.csv", data="audio")
        print(result.metrics["average_precision"])
    """
    config = EvaluateEventsConfig.given(config, flags)
    notes: list[str] = []
    warnings: list[str] = []
    data, call_paths, detection_paths = (
        [as_path(path) for path in dict.fromkeys(cast(tuple[str, ...], paths))]
        for paths in (config.data, config.annotations, config.detections)
    )
    urls = [path for path in (*call_paths, *detection_paths) if is_remote(path)]
    if urls:
        raise InputError(f"{urls[0]} is a URL, which only audio can be; download the table")
    effort = measure_effort(data, config.timezone, config.time_pattern, warnings)
    placer = Placer(effort.paths, config.timezone, config.time_pattern, effort.infos, effort.copies)
    renames = parse_label_map(config.label_map)
    read = partial(
        tables.read_events,
        placer=placer,
        effort=effort,
        renames=renames,
        positive_class=config.positive_class,
        notes=notes,
    )
    annotated = read(call_paths, lambda path: parse_table(path, placer.zone, config.label_column))
    columns = config.detection_label_column, config.score_column
    scans = tables.read_scans(detection_paths)
    detected = read(
        list(map(tables.detections_file, detection_paths)),
        lambda path: (
            tables.scan_rows(path, scans[path])
            if path in scans
            else parse_detections(path, placer.zone, *columns)
        ),
    )
    tables.check_tables(annotated, detected, warnings)

    cuts = tables.scan_thresholds(scans.values(), renames)
    sought = sorted({*detected.labels, *cuts})  # A class may have no detection at all.
    pairs = tables.labels_to_score(annotated.labels, sought, config.positive_class, notes)
    tables.note_ignored(annotated, [pair[0] for pair in pairs], "annotations", notes)
    tables.note_ignored(detected, [pair[1] for pair in pairs], "detections", notes)
    by_class = {
        call or found: (
            tables.rows_to_score(annotated, call, config.channel),
            tables.with_scores(tables.rows_to_score(detected, found, config.channel), warnings),
        )
        for call, found in pairs
    }
    calls, detections = map(pd.concat, zip(*by_class.values(), strict=True))
    cut = max((cuts[found] for _, found in pairs if found in cuts), default=None)
    tables.note_cut(detections["score"], cut, notes, warnings)
    files = with_scored_channels(effort.files, calls, detections, config.channel, warnings)
    if len(scans) == len(detection_paths):  # Other tools do not say what they searched.
        warn_of_unscanned(scans.values(), effort, files, warnings)
    unlisted = files.index.difference(annotated.rows["filename"]).tolist()
    if calls.empty:
        warnings.append("The recordings have no annotated call, so every detection is false.")
    elif unlisted:
        notes.append(
            f"{len(unlisted):,} recording(s) with no annotation, such as {unlisted[0]}, count as "
            "free of calls."
        )

    identity = {
        "command": "evaluate",
        "detections_fingerprint": _fingerprint(detections),
        "annotations_fingerprint": _fingerprint(calls),
        "recordings_fingerprint": _fingerprint(files.reset_index()),
        **config.values(deciding=True),
    }
    path = output_path(config.output_dir, "events", identity)
    record = config.values(deciding=False)
    folder = OutputFolder(path, identity, record, [_REPORT_FILE], config.overwrite)
    label = next(iter(by_class))
    # These can change while the scored rows do not, as with a scan's threshold.
    circumstances = {
        "label": label,
        "recordings": len(files),
        "ignored_annotations": annotated.outside,
        "ignored_detections": detected.outside,
        "notes": list(dict.fromkeys(notes)),
        "warnings": list(dict.fromkeys(warnings)),
    }
    result = folder.finished([_REPORT_FILE], SUMMARY_KEYS)
    if result and all(result.metrics.get(key) == circumstances[key] for key in circumstances):
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    for note in dict.fromkeys(notes):
        log.info(note)

    with folder.claimed():
        summaries, matches = {}, {}
        for name, rows in by_class.items():
            matches[name] = match(*rows, files, config.tolerance_s)
            summaries[name] = summarise(
                outcomes_of(*rows, files, matches[name]),
                threshold=config.threshold,
                false_per_hour=config.false_per_hour,
                recall=config.recall,
            )
        metrics = {
            **circumstances,
            **summaries[label],
            "per_class": {
                name: {key: summary[key] for key in SUMMARY_KEYS}
                for name, summary in summaries.items()
                if name
            },
        }
        write_report(
            path / _REPORT_FILE,
            metrics,
            settings={**record, **config.values(deciding=True)},
            next_steps=_next_steps(config, metrics, scans),
            **list_mistakes(*by_class[label], files, matches[label], config.threshold),
        )
        return folder.finish(metrics)


def _next_steps(
    config: EvaluateEventsConfig, metrics: dict[str, Any], scans: dict[Path, ScanResults]
) -> list[NextStep]:
    data, annotations, detections = (
        tuple(path if is_url(path) else Path(path).expanduser() for path in map(str, paths))
        for paths in cast(Any, (config.data, config.annotations, config.detections))
    )
    review = shell_command("review", "NEW_FOLDER", detections=detections[0], recordings=data[0])
    if scans:
        review = shell_command("review", next(iter(scans)).parent)
    steps = [
        NextStep(
            "Listen to the false alarms with the best scores, as they may be calls that the "
            "annotations lack. If so, add them and score again.",
            review,
        )
    ]
    point = metrics["at_false_per_hour"]
    classes = [sound for scan in scans.values() for sound in scan.classes]
    scored = [sound for sound in classes if sound.label == metrics["label"] or len(classes) == 1]
    if len(scored) == 1 and scored[0].model_file and point["threshold"] is not None:
        threshold = f"{scored[0].label}:{point['threshold']}"
        steps.append(
            NextStep(
                f"For about {point['wanted']:g} false alarms per hour, scan other recordings from "
                "this site with this threshold. Report its figures on those, as it flatters the "
                "recordings that chose it.",
                shell_command(
                    "detect", "RECORDINGS", model=scored[0].model_file, threshold=threshold
                ),
            )
        )
    if metrics["calls"]:
        steps.append(
            NextStep(
                "If too many calls are missed, train a model on the annotated recordings, and "
                "score it on others.",
                shell_command("run", data=data, annotations=annotations),
            )
        )
    return steps


def _fingerprint(rows: pd.DataFrame) -> str:
    ordered = rows.sort_values(list(rows.columns))
    return hashlib.sha256(json.dumps(ordered.to_dict("list")).encode()).hexdigest()[:16]


def match(
    calls: pd.DataFrame, detections: pd.DataFrame, files: pd.DataFrame, tolerance_s: float
) -> Integers:
    """For each detection, the position of its call, or `NO_CALL`."""
    calls_s, detections_s = _times_s(calls, files), _times_s(detections, files)
    scores = detections["score"].to_numpy()
    matches = np.full(len(detections), NO_CALL, np.int64)
    calls_by_track = _by_track(calls, files)
    for track, found in _by_track(detections, files).items():
        if track in calls_by_track:
            own = calls_by_track[track]
            local = match_calls(detections_s[found], scores[found], calls_s[own], tolerance_s)
            matches[found] = np.where(local == NO_CALL, NO_CALL, own[local])
    return matches


def outcomes_of(
    calls: pd.DataFrame, detections: pd.DataFrame, files: pd.DataFrame, matches: Integers
) -> Outcomes:
    """Stretches of equal length, with all their channels. A hit lies in its call's stretch."""
    ends_s = np.r_[0, files["duration_s"].cumsum()]
    hours = np.r_[0, (files["duration_s"] * files["channels"]).cumsum()] / 3600
    edges_s = np.linspace(0, ends_s[-1], stretch_count(ends_s[-1]) + 1)
    of_calls, of_detections = (
        np.searchsorted(edges_s[1:-1], _times_s(rows, files), side="right")
        for rows in (calls, detections)
    )
    is_hit = matches != NO_CALL
    of_detections[is_hit] = of_calls[matches[is_hit]]
    return Outcomes(
        detections["score"].to_numpy(),
        is_hit,
        of_detections,
        np.bincount(of_calls, minlength=len(edges_s) - 1),
        np.diff(np.interp(edges_s, ends_s, hours)),
    )


def list_mistakes(
    calls: pd.DataFrame,
    detections: pd.DataFrame,
    files: pd.DataFrame,
    matches: Integers,
    threshold: float | None,
) -> dict[str, Any]:
    """The counts of each recording, and the mistakes most worth a look."""
    is_hit = matches != NO_CALL
    floor = -math.inf if threshold is None else threshold
    call_scores = np.full(len(calls), np.nan)
    call_scores[matches[is_hit]] = detections["score"][is_hit]
    calls, false = calls.assign(score=call_scores), detections[~is_hit]
    counted = {
        "calls": calls,
        "hits": calls[calls["score"] >= floor],
        "false_alarms": false[false["score"] >= floor],
    }
    files = files.assign(
        **{
            name: rows["filename"].value_counts().reindex(files.index, fill_value=0)
            for name, rows in counted.items()
        }
    )
    return {
        "files": files.rename_axis("filename").reset_index(),
        "false_alarms": false.nlargest(_LISTED_MISTAKES, "score"),
        "weakest_calls": calls.sort_values("score", na_position="first", kind="stable").head(
            _LISTED_MISTAKES
        ),
    }


def _times_s(rows: pd.DataFrame, files: pd.DataFrame) -> Floats:
    return np.asarray(rows["filename"].map(files["offset_s"]).astype(float) + rows["centre_s"])


def _by_track(rows: pd.DataFrame, files: pd.DataFrame) -> dict[tuple[int, int], Integers]:
    tracks = rows.assign(track=rows["filename"].map(files["track"]))
    return dict(tracks.groupby(["track", "channel"]).indices)
