"""From the flags to the calls, the detections and the effort that are to be compared."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd

from narw_tf.annotations.labels import parse_label_map
from narw_tf.annotations.parsing import parse_detections, parse_table
from narw_tf.annotations.placing import Placer
from narw_tf.annotations.table import shown
from narw_tf.data.classes import name_key
from narw_tf.errors import InputError
from narw_tf.evaluation.config import EvaluateEventsConfig, Paths
from narw_tf.evaluation.effort import find_searched, measure, unscanned_hours
from narw_tf.evaluation.tables import Events, label_to_score, read_events
from narw_tf.recordings.clock import parse_zone


@dataclass(frozen=True)
class Inputs:
    """`files` has a row per recording, whose `channels` counts those that are scored."""

    calls: pd.DataFrame
    detections: pd.DataFrame
    files: pd.DataFrame
    label: str | None
    ignored: dict[str, int]
    notes: list[str]
    warnings: list[str]


def read_inputs(config: EvaluateEventsConfig) -> Inputs:
    notes: list[str] = []
    warnings: list[str] = []
    recordings = find_searched(_paths(config.data))
    files = measure(recordings, config.time_pattern, warnings)
    tables = _read_tables(config, recordings, files, notes)
    misfits = [events.misfit for events in tables.values() if events.misfit]
    if tables["detections"].misfit and tables["annotations"].rows.empty:
        raise InputError(misfits[0])
    warnings += [f"{misfit}." for misfit in misfits]
    if tables["annotations"].has_verdicts:
        warnings.append(
            "The annotations are verdicts on detections, so a call that was never reviewed is "
            "missing from them: recall is too high, and so may false alarms be."
        )
    labels = _labels(tables, config.positive_class, notes)
    rows = {}
    for flag, events in tables.items():
        rows[flag] = events.rows[events.rows["label"] == labels[flag]]
        if events.outside:
            notes.append(f"{events.outside:,} {flag} lie outside the recordings, and are ignored.")
        if len(others := events.rows["label"].drop(rows[flag].index)):
            example = shown(others.mode().iloc[0])
            notes.append(f"{len(others):,} {flag} have other labels, such as {example}: ignored.")
        if config.channel:
            rows[flag] = rows[flag][rows[flag]["channel"] == config.channel]
    calls, detections = rows["annotations"], _with_scores(rows["detections"], warnings)
    files = _with_scored_channels(files, calls, detections, config.channel, warnings)
    if (missed := unscanned_hours(_paths(config.detections), recordings, files)) is not None:
        warnings.append(
            f"By its effort.csv, the scan left out {missed:.3g} h of --data, as silence or as "
            "other files. They count as searched, which lowers the false alarms per hour."
        )
    if calls.empty:
        warnings.append("The recordings have no annotated call, so every detection is false.")
    elif unlisted := files.index.difference(tables["annotations"].rows["filename"]).tolist():
        notes.append(
            f"{len(unlisted):,} recording(s) with no annotation, such as {unlisted[0]}, count as "
            "free of calls."
        )
    return Inputs(
        calls,
        detections,
        files,
        labels["annotations"] or labels["detections"],
        {flag: events.outside for flag, events in tables.items()},
        list(dict.fromkeys(notes)),
        warnings,
    )


def _paths(paths: Paths) -> list[Path]:
    return [Path(path).expanduser() for path in dict.fromkeys(cast(tuple[str, ...], paths))]


def _read_tables(
    config: EvaluateEventsConfig, recordings: dict[str, Path], files: pd.DataFrame, notes: list[str]
) -> dict[str, Events]:
    zone = parse_zone(config.timezone) if config.timezone else None
    renames = parse_label_map(config.label_map)
    # The folder of a scan also holds the same detections in other formats.
    detections = [
        own if (own := path / "detections.csv").is_file() else path
        for path in _paths(config.detections)
    ]
    parse_calls = partial(parse_table, zone=zone, label_column=config.label_column)
    parse_scored = partial(
        parse_detections,
        zone=zone,
        label_column=config.detection_label_column,
        score_column=config.score_column,
    )
    return {
        flag: read_events(
            paths, parse, Placer(recordings, zone, config.time_pattern), files.index, renames, notes
        )
        for flag, paths, parse in (
            ("annotations", _paths(config.annotations), parse_calls),
            ("detections", detections, parse_scored),
        )
    }


def _labels(
    tables: dict[str, Events], wanted: str | None, notes: list[str]
) -> dict[str, str | None]:
    call = label_to_score(tables["annotations"].labels, wanted, "annotations")
    offered = tables["detections"].labels
    # Unless told otherwise, a detector with one label is taken to look for the annotated calls.
    sought = wanted or (call if len(offered) > 1 else None)
    detected = label_to_score(offered, sought, "detections")
    if call is not None and detected is not None and name_key(call) != name_key(detected):
        notes.append(f"Detections of {shown(detected)} are scored against {shown(call)}.")
    return {"annotations": call, "detections": detected}


def _with_scores(detections: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    is_missing = detections["score"].isna()
    if not is_missing.any():
        return detections
    if not is_missing.all():
        raise InputError(
            "only some tables of --detections have scores, so their rows cannot be ranked "
            "together; score those tables apart"
        )
    warnings.append(
        "The detections have no scores, so all rank alike and the curve is one point; if a column "
        "holds them, name it with --score_column."
    )
    return detections.assign(score=1.0)


def _with_scored_channels(
    files: pd.DataFrame,
    calls: pd.DataFrame,
    detections: pd.DataFrame,
    channel: int | None,
    warnings: list[str],
) -> pd.DataFrame:
    """A table cannot say that a channel was searched in vain, so one without rows is left out."""
    named = {channel} if channel else {*calls["channel"], *detections["channel"]} or {1}
    files = files.assign(channels=sum(files["channels"] >= number for number in named))
    if not files["channels"].any():
        raise InputError(f"no recording has channel {channel}; change --channel")
    if len(calls) and (unmarked := sorted(named - {*calls["channel"]})):
        warnings.append(
            f"No call is annotated on channel {unmarked[0]}, so every detection there is false; "
            "if only one channel was annotated, name it with --channel."
        )
    return files
