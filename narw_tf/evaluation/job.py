"""The job that scores detections against annotations."""

import hashlib
import json
import logging
import math
from typing import Any

import numpy as np
import pandas as pd

from narw_tf.evaluation.config import EvaluateEventsConfig
from narw_tf.evaluation.inputs import Inputs, read_inputs
from narw_tf.evaluation.matching import match, outcomes_of
from narw_tf.metrics.event_summary import summarise
from narw_tf.metrics.events import NO_CALL, Integers
from narw_tf.outputs import (
    FORMAT_VERSION,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_json,
)

log = logging.getLogger(__name__)

_LISTED_MISTAKES = 10


def evaluate_events(config: EvaluateEventsConfig) -> Result:
    """Score any tool's detections against the annotated calls, without TensorFlow.

    Raises:
        InputError: If a table, the recordings or the output folder cannot be used.
    """
    inputs = read_inputs(config)
    folder = _output_folder(config, inputs)
    if result := folder.finished():
        log.info("This evaluation has finished already; --overwrite repeats it.")
        return result
    for note in inputs.notes:
        log.info(note)
    from narw_tf.reports.event_report import write_report  # Plotting is slow to import.

    with folder.claimed():
        matches = match(inputs, config.tolerance_s)
        summary = summarise(
            outcomes_of(inputs, matches),
            threshold=config.threshold,
            false_per_hour=config.false_per_hour,
            recall=config.recall,
        )
        metrics = {
            "format_version": FORMAT_VERSION,
            "label": inputs.label,
            "recordings": len(inputs.files),
            "ignored_annotations": inputs.ignored["annotations"],
            "ignored_detections": inputs.ignored["detections"],
            "notes": inputs.notes,
            "warnings": inputs.warnings,
            **summary,
        }
        write_report(
            folder.path / "report.html",
            metrics,
            settings={**config.values(deciding=False), **config.values(deciding=True)},
            **_details(inputs, matches, config.threshold),
        )
        write_json(folder.path / METRICS_FILE, metrics)
    return Result(folder.path, read_json(folder.path / METRICS_FILE))


def _output_folder(config: EvaluateEventsConfig, inputs: Inputs) -> OutputFolder:
    identity = {
        "command": "evaluate",
        "detections_fingerprint": _fingerprint(inputs.detections),
        "annotations_fingerprint": _fingerprint(inputs.calls),
        "recordings_fingerprint": _fingerprint(inputs.files.reset_index()),
        **config.values(deciding=True),
    }
    path = output_path(config.output_dir, "events", identity)
    record = config.values(deciding=False)
    return OutputFolder(path, identity, record, ("report.html",), config.overwrite)


def _fingerprint(rows: pd.DataFrame) -> str:
    ordered = rows.sort_values(list(rows.columns))
    return hashlib.sha256(json.dumps(ordered.to_dict("list")).encode()).hexdigest()[:16]


def _details(inputs: Inputs, matches: Integers, threshold: float | None) -> dict[str, Any]:
    """The counts of each recording, and the mistakes most worth a look."""
    is_hit = matches != NO_CALL
    floor = -math.inf if threshold is None else threshold
    call_scores = np.full(len(inputs.calls), np.nan)
    call_scores[matches[is_hit]] = inputs.detections["score"][is_hit]
    calls, false = inputs.calls.assign(score=call_scores), inputs.detections[~is_hit]
    counted = {
        "calls": calls,
        "hits": calls[calls["score"] >= floor],
        "false_alarms": false[false["score"] >= floor],
    }
    files = inputs.files.assign(
        **{
            name: rows["filename"].value_counts().reindex(inputs.files.index, fill_value=0)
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
