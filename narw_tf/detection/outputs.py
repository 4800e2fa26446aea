"""Writing all that a scan hands to its user, in one pass that keeps no detections in memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from narw_tf.audio.headers import OK
from narw_tf.detection.detections import find_detections
from narw_tf.detection.model import ScanModel
from narw_tf.detection.overview import Overview
from narw_tf.detection.scanning import Scan, counted
from narw_tf.detection.selections import (
    AUDACITY_FOLDER,
    RAVEN_FILE,
    writing_audacity,
    writing_raven,
)
from narw_tf.detection.tables import (
    DETECTIONS_FILE,
    EFFORT_FILE,
    FAULTS,
    EffortRow,
    effort_rows,
    write_detections,
    write_effort,
)
from narw_tf.outputs import FORMAT_VERSION
from narw_tf.reports.scan_report import write_scan_report

REPORT_FILE = "report.html"
OUTPUTS = (DETECTIONS_FILE, EFFORT_FILE, RAVEN_FILE, AUDACITY_FOLDER, REPORT_FILE)


def write_outputs(
    folder: Path, scan: Scan, model: ScanModel, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the content of `metrics.json`."""
    labels, threshold = model.class_names[1:], settings["threshold"]
    rows = list(effort_rows(scan, settings["channels"]))
    overview = Overview(scan, rows, labels)
    detections = overview.watching(find_detections(scan, labels, threshold))
    detections = writing_raven(folder / RAVEN_FILE, scan, detections)
    detections = writing_audacity(folder / AUDACITY_FOLDER, scan, detections)
    write_detections(folder / DETECTIONS_FILE, detections)
    write_effort(folder / EFFORT_FILE, rows)
    metrics = {
        "format_version": FORMAT_VERSION,
        "threshold": threshold,
        "detections": overview.counts.total(),
        "detections_by_label": dict(overview.counts),
        "files": len(scan.recordings),
        "joins": len(scan.following),
        "hours_scanned": sum(row.seconds_scanned for row in rows) / 3600,
        "statuses": dict(Counter(row.status for row in rows)),
        "faulty_files": len({row.recording.name for row in rows if row.status in FAULTS}),
        "warnings": list(_warnings(scan, rows, model, settings)),
    }
    write_scan_report(
        folder / REPORT_FILE,
        metrics=metrics,
        timeline=overview.timeline,
        galleries=overview.galleries(),
        problems=[
            {"filename": row.recording.name, **row._asdict()} for row in rows if row.status != OK
        ],
        notes=[
            f"The model's own threshold is {model.detection_threshold:.15g}, chosen for about "
            f"{model.detection_false_per_hour:.3g} false alarms an hour on its validation data; "
            "another site may give more."
        ],
        settings=settings,
    )
    return metrics


def _warnings(
    scan: Scan, rows: Sequence[EffortRow], model: ScanModel, settings: Mapping[str, Any]
) -> Iterator[str]:
    if model.simulated:
        yield "The model was trained on simulated audio alone, so it says little about real calls."
    names_by_status: dict[str, set[str]] = {}
    for row in rows:
        if row.status != OK:
            names_by_status.setdefault(row.status, set()).add(row.recording.name)
    for status, names in names_by_status.items():
        which = f"{'such as ' if len(names) > 1 else ''}{min(names)}"
        yield f"{counted(len(names), 'file')} with status {status} ({which}); see {EFFORT_FILE}."
    undated = [each.name for each in scan.recordings if not each.start]
    if undated and (settings["timezone"] or settings["time_pattern"]):
        yield (
            f"No start time was found in the name of {counted(len(undated), 'file')}, such as "
            f"{undated[0]}; --time_pattern says where it stands."
        )
