"""The detection job: scan what is new, then write the tables, unless they are up to date."""

import hashlib
import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from narw_tf import __version__
from narw_tf.detection import scorer, tables
from narw_tf.detection.cluster import dask_scan
from narw_tf.detection.config import DetectConfig
from narw_tf.detection.detections import find_detections
from narw_tf.detection.scanning import Scan, complete_scan, counted, require_channels
from narw_tf.detection.scores import rounded_scores
from narw_tf.detection.store import STORE_FILE, STORE_FILES, Store, open_store
from narw_tf.detection.summary import Overview, scan_metrics
from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata, read_metadata
from narw_tf.outputs import (
    CONFIG_FILE,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_json,
)
from narw_tf.recordings.recording import Recording, list_recordings
from narw_tf.recordings.storage import absolute

log = logging.getLogger(__name__)

_REPORT_FILE = "report.html"
_OUTPUTS = (
    *(tables.DETECTIONS_FILE, tables.EFFORT_FILE, tables.RAVEN_FILE, tables.AUDACITY_FOLDER),
    _REPORT_FILE,
)


def scan_recordings(config: DetectConfig) -> Result:
    """Find the calls in recordings, and fill the output folder.

    Only files that are new or have changed are scanned, so a call that was killed resumes, and a
    new threshold needs no scan. A bad file does not raise: it gets its status in `effort.csv`,
    and counts in the result's `metrics["faulty_files"]`.

    Args:
        config: The recordings, the model and the other settings.

    Raises:
        InputError: If the paths, the model, the settings or the output folder cannot be used.

    Example:
        result = narw_tf.scan_recordings(narw_tf.DetectConfig(paths="deployment"))
        calls = narw_tf.read_annotations(result.output_dir / "detections.csv")
    """
    model, channels = read_metadata(config.model), config.channel_numbers()
    remote = dask_scan(config.scheduler, model, channels) if config.scheduler else None
    paths = sorted({str(absolute(path)) for path in config.roots})
    recordings = list_recordings(paths, config.timezone, config.time_pattern)
    require_channels(recordings, channels)
    own_threshold = float(rounded_scores(np.float64(model.detection_threshold)))
    identity = {"command": "detect", "model_sha256": model.sha256, "channels": channels}
    record = {
        "paths": paths,
        **model_record(model),
        "threshold": own_threshold if config.threshold is None else config.threshold,
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
    }
    path = output_path(config.output_dir, "detect", {**identity, "paths": paths})
    folder = OutputFolder(path, identity, record, (*_OUTPUTS, *STORE_FILES), config.overwrite)
    with folder.claimed(), open_store(path / STORE_FILE) as store:
        _require_same_recordings(path, paths, recordings, store)
        scan = complete_scan(
            recordings, channels, store, partial(scorer.make_scorer, model), remote
        )
        return unchanged_result(folder, scan, _OUTPUTS) or finish_scan(
            folder, scan, _write_outputs(path, scan, model, folder.config)
        )


def model_record(model: ModelMetadata) -> dict[str, Any]:
    """Return what a scan's `config.json` says of its model, for the commands that read it later."""
    return {
        "model": model.source,
        "class_names": list(model.class_names),
        "sample_rate_hz": model.sample_rate_hz,
        "band_hz": list(model.band_hz),
        "narw_tf_version": __version__,
    }


def unchanged_result(folder: OutputFolder, scan: Scan, outputs: Sequence[str]) -> Result | None:
    """Return the earlier result if it is whole and still true. Otherwise mark it as unfinished."""
    result = folder.finished(outputs)
    stored = read_json(folder.path / CONFIG_FILE)
    if result and _is_same(stored, folder.config):
        metrics = dict(result.metrics)
        if metrics.pop("fingerprint", None) == _fingerprint(scan, metrics):
            log.info("Nothing is new since the last scan; --overwrite repeats it.")
            return result
    (folder.path / METRICS_FILE).unlink(missing_ok=True)
    return None


def finish_scan(folder: OutputFolder, scan: Scan, metrics: dict[str, Any]) -> Result:
    write_json(folder.path / CONFIG_FILE, folder.config)
    return folder.finish({**metrics, "fingerprint": _fingerprint(scan, metrics)})


def _write_outputs(
    folder: Path, scan: Scan, model: ModelMetadata, settings: dict[str, Any]
) -> dict[str, Any]:
    """Write all outputs in one pass that keeps no detections in memory, and return the metrics."""
    labels, threshold = model.class_names[1:], settings["threshold"]
    rows = tables.effort_rows(scan)
    overview = Overview(scan, rows, labels)
    detections = overview.watching(find_detections(scan, labels, threshold))
    detections = tables.writing_raven(folder / tables.RAVEN_FILE, scan, detections)
    detections = tables.writing_audacity(folder / tables.AUDACITY_FOLDER, scan, detections)
    tables.write_detections(folder / tables.DETECTIONS_FILE, detections)
    tables.write_effort(folder / tables.EFFORT_FILE, rows)
    expects_times = bool(settings["timezone"] or settings["time_pattern"])
    metrics = {
        "threshold": threshold,
        "detections": overview.counts.total(),
        "detections_by_label": dict(overview.counts),
        **scan_metrics(scan, rows, model, expects_times=expects_times),
    }
    overview.write_report(folder / _REPORT_FILE, model, metrics, settings)
    return metrics


def _require_same_recordings(
    folder: Path, paths: list[str], recordings: Sequence[Recording], store: Store
) -> None:
    """The tables describe the files given now, so a scan of other files would replace them."""
    present = {recording.path for recording in recordings}
    are_present = [path in present for path in store.paths()]
    if (
        are_present
        and not any(are_present)
        and read_json(folder / CONFIG_FILE).get("paths") != paths
    ):
        raise InputError(
            f"{folder} holds a scan of other recordings, such as {store.paths()[0]}; give "
            "those too, choose another --output_dir, or pass --overwrite"
        )
    if missing := are_present.count(False):
        log.warning(
            "Warning: the tables leave out %s scanned earlier, but not among the recordings now.",
            counted(missing, "file"),
        )


def _is_same(stored: dict[str, Any], settings: dict[str, Any]) -> bool:
    """A model or a query that has only moved changes nothing."""
    return all(stored.get(k) == v for k, v in settings.items() if k not in ("model", "query"))


def _fingerprint(scan: Scan, metrics: dict[str, Any]) -> str:
    """Digest the files that were scanned, and the metrics, so that damage to these shows."""
    digest = hashlib.sha256(json.dumps({**metrics, "format_version": 0}, sort_keys=True).encode())
    for each in scan.recordings:
        is_read = scan.coverage[each.name].info is not None
        digest.update(
            json.dumps([each.name, str(each.path), scan.versions[each.name], is_read]).encode()
        )
    return digest.hexdigest()
