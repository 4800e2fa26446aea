"""The detection job: scan what is new, then write the tables, unless they are up to date."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, cast

import numpy as np

from narw_tf import __version__
from narw_tf.detection import scorer, tables
from narw_tf.detection.cluster import dask_scan
from narw_tf.detection.conditions import CONDITIONS_FILE, write_conditions
from narw_tf.detection.config import DetectConfig
from narw_tf.detection.detections import find_detections, with_boxes
from narw_tf.detection.scanning import Detector, Scan, complete_scans, counted, require_channels
from narw_tf.detection.scores import rounded_scores
from narw_tf.detection.store import STORE_FILES, Store, open_store, store_path
from narw_tf.detection.summary import Overview, conditions_warnings, scan_metrics
from narw_tf.errors import InputError
from narw_tf.models.metadata import BUNDLED, BUNDLED_1, ModelMetadata, read_metadata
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
    *(CONDITIONS_FILE, _REPORT_FILE),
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
    channels, paths = config.channel_numbers(), sorted({str(absolute(p)) for p in config.roots})
    models = list({model.sha256: model for model in map(read_metadata, config.models)}.values())

    def identity(first: ModelMetadata) -> dict[str, Any]:
        return {"command": "detect", "model_sha256": first.sha256, "channels": channels}

    def path_of(first: ModelMetadata) -> Path:
        return output_path(config.output_dir, "detect", {**identity(first), "paths": paths})

    models = models if config.overwrite else as_begun(models, path_of)
    thresholds = _thresholds(models, cast(float | dict[str, float] | None, config.threshold))
    remote = dask_scan(config.scheduler, models, channels) if config.scheduler else None
    recordings = list_recordings(paths, config.timezone, config.time_pattern)
    require_channels(recordings, channels)
    record = {
        "paths": paths,
        **models_record(models, thresholds),
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
        "sensitivity_db": config.sensitivity_db,
    }
    path, products = path_of(models[0]), (*_OUTPUTS, *STORE_FILES)
    folder = OutputFolder(path, identity(models[0]), record, products, config.overwrite)
    with folder.claimed(), ExitStack() as stack:
        detectors = [
            Detector(
                model.class_names[1:],
                stack.enter_context(open_store(store_path(path, model.sha256, models[0].sha256))),
                partial(scorer.make_scorer, model),
            )
            for model in models
        ]
        _require_same_recordings(path, paths, recordings, detectors[0].store)
        _warn_of_dropped_classes(path, record["class_names"])
        scans = complete_scans(recordings, channels, detectors, remote)
        return unchanged_result(folder, scans, _OUTPUTS) or finish_scan(
            folder, scans, _write_outputs(path, scans, models, thresholds, folder.config)
        )


def as_begun(
    models: Sequence[ModelMetadata], path_of: Callable[[ModelMetadata], Path]
) -> list[ModelMetadata]:
    """Put first the model that the output folder began with, if there is such a folder.

    A folder that began with an earlier bundled model goes on with that in the place of `bundled`.
    """
    for model in models:
        for first in [model, *([read_metadata(BUNDLED_1)] if model.source == BUNDLED else [])]:
            with suppress(InputError):
                if read_json(path_of(first) / CONFIG_FILE).get("model_sha256") != first.sha256:
                    continue
                if first is not model and first.sha256 in {each.sha256 for each in models}:
                    continue  # Both were asked for.
                if first is not model:
                    log.info("This folder began with %s, and goes on with it.", first.source)
                return [first, *(each for each in models if each is not model)]
    return list(models)


def models_record(
    models: Sequence[ModelMetadata], thresholds: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    """Return what a scan's `config.json` says of its models, for the commands that read it later.

    `classes` has an entry for each class of each model. The other keys describe the first model.
    """
    classes = [
        {
            "label": label,
            "threshold": threshold,
            "model": model.source,
            "model_sha256": model.sha256,
            "sample_rate_hz": model.sample_rate_hz,
            "band_hz": list(model.band_hz),
            "clip_s": model.clip_s,
            "gap_s": model.gap_s,
            "species": model.species_codes.get(label, ("", ""))[0],
            "call_type": model.species_codes.get(label, ("", ""))[1],
        }
        for model, own in zip(models, thresholds, strict=True)
        for label, threshold in own.items()
    ]
    labels = [label for model in models for label in model.class_names[1:]]
    return {
        **{key: classes[0][key] for key in ("model", "threshold", "sample_rate_hz", "band_hz")},
        "class_names": [models[0].class_names[0], *dict.fromkeys(labels)],
        "classes": classes,
        "narw_tf_version": __version__,
    }


def unchanged_result(
    folder: OutputFolder, scans: Sequence[Scan], outputs: Sequence[str]
) -> Result | None:
    """Return the earlier result if it is whole and still true. Otherwise mark it as unfinished."""
    result = folder.finished(outputs)
    if result and read_json(folder.path / CONFIG_FILE) == folder.config:
        metrics = dict(result.metrics)
        if metrics.pop("fingerprint", None) == _fingerprint(scans, metrics):
            log.info("Nothing is new since the last scan; --overwrite repeats it.")
            return result
    (folder.path / METRICS_FILE).unlink(missing_ok=True)
    return None


def finish_scan(folder: OutputFolder, scans: Sequence[Scan], metrics: dict[str, Any]) -> Result:
    write_json(folder.path / CONFIG_FILE, folder.config)
    return folder.finish({**metrics, "fingerprint": _fingerprint(scans, metrics)})


def _thresholds(
    models: Sequence[ModelMetadata], given: float | Mapping[str, float] | None
) -> list[dict[str, float]]:
    """Return each model's thresholds by label: the user's, or else its own."""
    labels = [label for model in models for label in model.class_names[1:]]
    chosen = dict.fromkeys(labels, given) if isinstance(given, float) else given or {}
    if unknown := [label for label in chosen if label not in labels]:
        raise InputError(
            f"--threshold names the class {unknown[0]!r}, which no model has; choose among "
            f"{', '.join(labels)}"
        )
    return [
        {
            label: chosen.get(label, float(rounded_scores(np.float64(own))))
            for label, own in model.detection_thresholds.items()
        }
        for model in models
    ]


def _write_outputs(
    folder: Path,
    scans: Sequence[Scan],
    models: Sequence[ModelMetadata],
    thresholds: Sequence[Mapping[str, float]],
    settings: dict[str, Any],
) -> dict[str, Any]:
    """Write all outputs in one pass that keeps no detections in memory, and return the metrics."""
    scan, rows = max(scans, key=lambda each: len(each.infos)), list(tables.effort_rows(scans))
    bands_hz = {each["label"]: each["band_hz"] for each in settings["classes"]}
    overview = Overview(scan, rows, list(bands_hz))
    own_bands_hz = [model.band_hz for model in models]
    detections = with_boxes(find_detections(scans, thresholds), scans, own_bands_hz)
    detections = overview.watching(detections)
    detections = tables.writing_raven(folder / tables.RAVEN_FILE, scan, bands_hz, detections)
    detections = tables.writing_audacity(folder / tables.AUDACITY_FOLDER, scan, detections)
    tables.write_detections(folder / tables.DETECTIONS_FILE, detections)
    tables.write_effort(folder / tables.EFFORT_FILE, rows)
    states = write_conditions(
        folder / CONDITIONS_FILE, scans, own_bands_hz, settings["sensitivity_db"]
    )
    expects_times = bool(settings["timezone"] or settings["time_pattern"])
    metrics = {
        "threshold": settings["threshold"],
        "thresholds": {each["label"]: each["threshold"] for each in settings["classes"]},
        "detections": overview.counts.total(),
        "detections_by_label": dict(overview.counts),
        "hours_by_state": states,
        **scan_metrics(scan, rows, models, expects_times=expects_times),
    }
    metrics["warnings"] += conditions_warnings(states)
    overview.write_report(folder / _REPORT_FILE, models, metrics, settings)
    return metrics


def _warn_of_dropped_classes(folder: Path, class_names: Sequence[str]) -> None:
    earlier = read_json(folder / CONFIG_FILE).get("class_names")
    for name in earlier if isinstance(earlier, list) else ():
        if name not in class_names:
            log.warning("Warning: the tables leave out %s, whose --model was not given.", name)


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


def _fingerprint(scans: Sequence[Scan], metrics: dict[str, Any]) -> str:
    """Digest the files that were scanned, and the metrics, so that damage to these shows."""
    digest = hashlib.sha256(json.dumps({**metrics, "format_version": 0}, sort_keys=True).encode())
    for scan, each in product(scans, scans[0].recordings):
        is_read = scan.coverage[each.name].info is not None
        digest.update(
            json.dumps([each.name, str(each.path), scan.versions[each.name], is_read]).encode()
        )
    return digest.hexdigest()
