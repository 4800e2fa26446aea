"""The job that scores detections against annotations."""

import hashlib
import json
import logging
from functools import partial
from typing import cast

import pandas as pd

from narw_tf.annotations.labels import parse_label_map
from narw_tf.annotations.parsing import parse_detections, parse_table
from narw_tf.annotations.placing import Placer
from narw_tf.errors import InputError
from narw_tf.evaluate import tables
from narw_tf.evaluate.config import EvaluateEventsConfig
from narw_tf.evaluate.effort import measure_effort, warn_of_unscanned, with_scored_channels
from narw_tf.evaluate.matching import list_mistakes, match, outcomes_of
from narw_tf.evaluate.summary import SUMMARY_KEYS
from narw_tf.metrics.event_summary import summarise
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.recordings.storage import as_path, is_remote

log = logging.getLogger(__name__)

_REPORT_FILE = "report.html"


def evaluate_events(config: EvaluateEventsConfig) -> Result:
    """Score any tool's detections against the annotated calls, without TensorFlow.

    Args:
        config: The two tables, the recordings that were searched, and how to match them.

    Returns:
        The folder with `report.html`, and the content of its `metrics.json`.

    Raises:
        InputError: If a table, the recordings or the output folder cannot be used.

    Example:
        config = EvaluateEventsConfig(detections="scan", annotations="calls.csv", data="audio")
        print(evaluate_events(config).metrics["average_precision"])
    """
    notes: list[str] = []
    warnings: list[str] = []
    data, call_paths, detection_paths = (
        [as_path(path) for path in dict.fromkeys(cast(tuple[str, ...], paths))]
        for paths in (config.data, config.annotations, config.detections)
    )
    if urls := [path for path in (*call_paths, *detection_paths) if is_remote(path)]:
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
    detected = read(
        # The folder of a scan also holds the same detections in other formats.
        [own if (own := path / "detections.csv").is_file() else path for path in detection_paths],
        lambda path: parse_detections(path, placer.zone, *columns),
    )
    tables.check_tables(annotated, detected, warnings)

    cuts = tables.scan_thresholds(detection_paths, renames)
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
    warn_of_unscanned(detection_paths, effort, files, warnings)
    if calls.empty:
        warnings.append("The recordings have no annotated call, so every detection is false.")
    elif unlisted := files.index.difference(annotated.rows["filename"]).tolist():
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
    if result := folder.finished([_REPORT_FILE], SUMMARY_KEYS):
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    notes = list(dict.fromkeys(notes))
    for note in notes:
        log.info(note)

    with folder.claimed():
        from narw_tf.evaluate.page import write_report  # Plotting is slow to import.

        summaries, matches = {}, {}
        for label, rows in by_class.items():
            matches[label] = match(*rows, files, config.tolerance_s)
            summaries[label] = summarise(
                outcomes_of(*rows, files, matches[label]),
                threshold=config.threshold,
                false_per_hour=config.false_per_hour,
                recall=config.recall,
            )
        label = next(iter(by_class))
        metrics = {
            "label": label,
            "recordings": len(files),
            "ignored_annotations": annotated.outside,
            "ignored_detections": detected.outside,
            "notes": notes,
            "warnings": list(dict.fromkeys(warnings)),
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
            **list_mistakes(*by_class[label], files, matches[label], config.threshold),
        )
        return folder.finish(metrics)


def _fingerprint(rows: pd.DataFrame) -> str:
    ordered = rows.sort_values(list(rows.columns))
    return hashlib.sha256(json.dumps(ordered.to_dict("list")).encode()).hexdigest()[:16]
