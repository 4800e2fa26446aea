"""Writing all that a scan hands to its user. No step holds all the detections in memory."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from narw_tf.detection.detections import Detection, find_detections
from narw_tf.detection.model import ScanModel
from narw_tf.detection.scanning import Scan
from narw_tf.detection.selections import AUDACITY_FOLDER, RAVEN_FILE, write_audacity, write_raven
from narw_tf.detection.tables import (
    DETECTIONS_FILE,
    EFFORT_FILE,
    FAULTS,
    effort_rows,
    write_detections,
    write_effort,
)
from narw_tf.output_folder import FORMAT_VERSION

OUTPUTS = (DETECTIONS_FILE, EFFORT_FILE, RAVEN_FILE, AUDACITY_FOLDER)


def write_outputs(
    folder: Path, scan: Scan, model: ScanModel, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the content of `metrics.json`."""

    def detections() -> Iterator[Detection]:
        return find_detections(scan, model.class_names[1:], settings["threshold"])

    rows = list(effort_rows(scan, settings["channels"]))
    write_effort(folder / EFFORT_FILE, rows)
    write_detections(folder / DETECTIONS_FILE, detections())
    write_raven(folder / RAVEN_FILE, scan, detections())
    write_audacity(folder / AUDACITY_FOLDER, scan, detections())
    return {
        "format_version": FORMAT_VERSION,
        "threshold": settings["threshold"],
        "detections": sum(1 for _ in detections()),
        "files": len(scan.recordings),
        "hours_scanned": sum(row.seconds_scanned for row in rows) / 3600,
        "statuses": dict(Counter(row.status for row in rows)),
        "faulty_files": len({row.recording.name for row in rows if row.status in FAULTS}),
        "warnings": [],
    }
