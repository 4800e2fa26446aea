"""The detection job: scan what is new, then write the tables, unless they are up to date."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from narw_tf import __version__
from narw_tf.detect.config import DetectConfig
from narw_tf.detect.delivery import DELIVERIES_FILE, delivering, program_arguments
from narw_tf.detect.watching import watch
from narw_tf.errors import InputError
from narw_tf.models.metadata import BUNDLED, BUNDLED_1, ModelMetadata, read_metadata
from narw_tf.outputs import CONFIG_FILE, OutputFolder, Result, output_path, read_json
from narw_tf.recordings import storage
from narw_tf.recordings.kept import KEPT_FOLDER
from narw_tf.recordings.selection import Selection
from narw_tf.scan import scorer
from narw_tf.scan.cluster import dask_scan
from narw_tf.scan.folder import OUTPUTS, ScanFolder
from narw_tf.scan.scanning import Detector, counted, require_channels
from narw_tf.scan.scores import rounded_scores
from narw_tf.scan.store import STORE_FILE, STORE_FILES, open_store, store_path

log = logging.getLogger(__name__)


def scan_recordings(config: DetectConfig) -> Result:
    """Find the calls in recordings, and fill the output folder.

    Only files that are new or have changed are scanned, so a call that was killed resumes, and a
    new threshold needs no scan. A bad file does not raise: it gets its status in `effort.csv`,
    and counts in the result's `metrics["faulty_files"]`. With `watch`, the call returns only at
    Ctrl+C or SIGTERM.

    Args:
        config: The recordings, the model and the other settings.

    Raises:
        InputError: If the paths, the model, the settings or the output folder cannot be used.

    Example:
        result = narw_tf.scan_recordings(narw_tf.DetectConfig(paths="deployment"))
        calls = narw_tf.read_annotations(result.output_dir / "detections.csv")
    """
    roots = sorted({storage.absolute(path) for path in config.roots}, key=str)
    channels, paths = config.channel_numbers(), [str(root) for root in roots]
    dates = {"start": config.start, "end": config.end} if config.date_span() else {}
    program = program_arguments(config.on_detection) if config.on_detection else None
    models = list({model.sha256: model for model in map(read_metadata, config.models)}.values())

    def identity(first: ModelMetadata) -> dict[str, Any]:
        return {"command": "detect", "model_sha256": first.sha256, "channels": channels}

    def path_of(first: ModelMetadata) -> Path:
        return output_path(
            config.output_dir, "detect", {**identity(first), "paths": paths, **dates}
        )

    models = models if config.overwrite else as_begun(models, path_of)
    thresholds = _thresholds(models, cast(float | dict[str, float] | None, config.threshold))
    remote = dask_scan(config.scheduler, models, channels) if config.scheduler else None
    path, earlier = path_of(models[0]), {}
    with suppress(InputError):
        earlier = read_json(path / CONFIG_FILE)
    has_kept = earlier.get("keep_removed") is True and config.keep_removed is not False
    keep_removed = has_kept or (
        config.watch if config.keep_removed is None else config.keep_removed
    )
    selection = Selection(roots, config.timezone, config.time_pattern, config.date_span())
    has_results = earlier.get("paths") == paths and not config.overwrite
    files = selection.files(
        may_be_empty=config.watch or (keep_removed and has_results),
        may_be_missing=keep_removed and has_results,
    )
    require_channels(files, channels)
    if has_kept and config.overwrite:
        _refuse_to_lose_kept(path, files)
    record = {
        "paths": paths,
        **models_record(models, thresholds),
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
        "sensitivity_db": config.sensitivity_db,
        **dates,
        **({"keep_removed": True} if keep_removed else {}),
    }
    # A folder of the user's that happens to have one of these names is in nobody's way otherwise.
    products = [*OUTPUTS, *STORE_FILES, DELIVERIES_FILE]
    products += [KEPT_FOLDER] * bool(keep_removed or earlier.get("keep_removed"))
    output = OutputFolder(path, identity(models[0]), record, products, config.overwrite)
    with output.claimed(), ExitStack() as stack:
        detectors = [
            Detector(
                model.class_names[1:],
                stack.enter_context(open_store(store_path(path, model.sha256, models[0].sha256))),
                cache(partial(scorer.make_scorer, model)),
            )
            for model in models
        ]
        folder = ScanFolder(output, selection, models, thresholds, detectors, channels, remote)
        removed = folder.removed_files(files)
        _warn_of_dropped_classes(path, record["class_names"])
        outbox = program and stack.enter_context(delivering(path, program, is_live=config.watch))
        if config.watch:
            return watch(folder, files, removed, outbox or None)
        stats = {each: storage.stat(each) for each in files} | removed
        recordings = folder.describe(stats, removed)
        result = folder.update(folder.scans(recordings, stats))
        if outbox:
            outbox.offer_table(recordings)
        return result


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


def _warn_of_dropped_classes(folder: Path, class_names: Sequence[str]) -> None:
    earlier = read_json(folder / CONFIG_FILE).get("class_names")
    for name in earlier if isinstance(earlier, list) else ():
        if name not in class_names:
            log.warning("Warning: the tables leave out %s, whose --model was not given.", name)


def _refuse_to_lose_kept(folder: Path, files: Sequence[Path]) -> None:
    scanned: set[Path] = set()
    with suppress(InputError), open_store(folder / STORE_FILE) as store:
        scanned = set(store.versions())
    if gone := [p for p in scanned - set(files) if storage.is_remote(p) or not storage.exists(p)]:
        raise InputError(
            f"{folder} keeps the results of {counted(len(gone), 'removed file')}, which cannot be "
            "scanned again; choose another --output_dir, or add --nokeep_removed to lose them"
        )
