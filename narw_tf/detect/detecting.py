"""The work of `detect`: settle the settings, bring the scan up to date, and write its outputs."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, cast

from narw_tf.detect.config import NONE, OWN_THRESHOLD, DetectConfig
from narw_tf.detect.delivery import delivering, program_arguments
from narw_tf.detect.watching import watch
from narw_tf.errors import InputError
from narw_tf.models.metadata import BUNDLED, ModelMetadata, read_metadata
from narw_tf.outputs import Result, output_path
from narw_tf.presence.daily import renew_presence
from narw_tf.recordings import storage
from narw_tf.recordings.selection import Selection, require_channels
from narw_tf.scan import folder, inventory
from narw_tf.scan.database import Scan, ScanModel
from narw_tf.scan.deployments import read_sheet
from narw_tf.scan.exports import counted
from narw_tf.scan.results import results_of
from narw_tf.scan.updating import update
from narw_tf.scan.workers import Dask, Threads

log = logging.getLogger(__name__)

_COMMAND = "detect"
_REMEMBERED = ("timezone", "time_pattern", "sensitivity_db", "keep_removed")
_WAY_OUT = "choose another --output_dir, or pass --overwrite"


class _Plan(NamedTuple):
    """The settings of one command: those given, and else those that the folder remembers."""

    settings: dict[str, Any]
    models: list[ModelMetadata]
    thresholds: list[dict[str, float]]
    selection: Selection


def scan_recordings(config: DetectConfig | None = None, **flags: Any) -> Result:
    """Find the calls in recordings, and fill the output folder.

    Only files that are new or have changed are scanned, so a call that was killed resumes, and a
    new threshold needs no scan. A bad file does not raise: it gets its status in `effort.csv`,
    and counts in the result's `metrics["faulty_files"]`. With `watch`, the call returns only at
    Ctrl+C or SIGTERM.

    Args:
        config: The recordings, the model and the other settings.
        flags: The same as keywords, named as the flags of `python -m narw_tf.detect`.

    Raises:
        InputError: If the paths, the model, the settings or the output folder cannot be used.

    Example:
        result = narw_tf.scan_recordings(paths="deployment", timezone="UTC")
        calls = narw_tf.open_scan(result.output_dir).detections
    """
    config = DetectConfig.given(config, flags)
    program = program_arguments(config.on_detection) if config.on_detection else None
    if config.scheduler:
        Dask.require(config.scheduler)
    path = _output_path(config)
    with folder.peeking(path, _COMMAND, overwrite=config.overwrite) as earlier:
        plan = _plan(config, earlier)
        has_kept = earlier is not None and plan.settings["keep_removed"] and not config.overwrite
        is_same_place = (
            earlier is not None and earlier.settings.get("paths") == plan.settings["paths"]
        )
        listing = plan.selection.listing(
            may_be_empty=config.watch, may_be_missing=has_kept and is_same_place
        )
        plan.selection.require_span(listing.files, may_be_empty=config.watch or has_kept)
        require_channels(plan.selection.in_span(listing.files), plan.settings["channels"])
        if earlier:
            _refuse_losses(earlier, plan, listing.files, overwrite=config.overwrite)
            _tell_of_changes(earlier, plan, config)

    with folder.claimed(path, _COMMAND, overwrite=config.overwrite) as scan, ExitStack() as stack:
        outbox = program and stack.enter_context(delivering(scan, program, is_live=config.watch))
        with scan.changing():
            scan.remember(**plan.settings, passed_over=listing.warnings)
            folder.use_models(scan, plan.models, plan.thresholds)
        files = folder.model_files(scan)
        workers = Dask(config.scheduler, files) if config.scheduler else Threads(files)
        if config.watch:
            return watch(scan, plan.selection, listing.files, workers, outbox or None)
        shown_before = {entry.id for entry, _ in scan.shown()}
        update(scan, inventory.changes(scan, plan.selection, listing.files), workers)
        _warn_of_left_out(scan, shown_before)
        result = folder.write_outputs(scan, is_quiet=False)
        renew_presence(path)
        if outbox:
            outbox.offer(results_of(scan))
        return result


def _output_path(config: DetectConfig) -> Path:
    """The folder that was given, or else the one for these paths, model, channels and dates."""
    if config.output_dir:
        return output_path(config.output_dir, _COMMAND, {})
    identity: dict[str, Any] = {
        "command": _COMMAND,
        "channels": config.channel_numbers(),
        "paths": _paths(config),
    }
    identity |= {"start": config.start, "end": config.end} if config.date_span() else {}
    paths = [
        output_path(None, _COMMAND, {**identity, "model_sha256": read_metadata(model).sha256})
        for model in config.models or [BUNDLED]
    ]
    return next((path for path in paths if path.exists()), paths[0])


def _paths(config: DetectConfig) -> list[str]:
    return sorted({str(storage.absolute(path)) for path in config.roots})


def _plan(config: DetectConfig, earlier: Scan | None) -> _Plan:
    stored = earlier.settings if earlier else {}
    given = {name: getattr(config, name) for name in _REMEMBERED}
    settings = {name: stored.get(name) if v is None else v for name, v in given.items()}
    settings = {name: None if value == NONE else value for name, value in settings.items()}
    if config.keep_removed is None:
        settings["keep_removed"] = bool(settings["keep_removed"] or config.watch)
    settings["paths"] = _paths(config) or stored.get("paths")
    if not settings["paths"]:
        raise InputError("the recordings are missing; give a folder or files as arguments")
    settings["channels"] = config.channel_numbers() if config.channels else stored.get("channels")
    if config.deployments == NONE:
        settings["deployments"] = None
    elif config.deployments:
        settings["deployments"] = read_sheet(Path(config.deployments).expanduser()).to_json()
    roots = [storage.as_path(path) for path in settings["paths"]]
    selection = Selection(roots, settings["timezone"], settings["time_pattern"], config.date_span())
    models = _models(config, earlier)
    return _Plan(settings, models, _thresholds(models, config, earlier), selection)


def _models(config: DetectConfig, earlier: Scan | None) -> list[ModelMetadata]:
    """Those given, with the folder's own first, or else those of the last scan."""
    known = earlier.models if earlier else []
    if config.models or not (earlier and known):
        given = map(read_metadata, config.models or [BUNDLED])
        models = {model.sha256: model for model in given}
        own = [] if config.overwrite else [model.sha256 for model in known[:1]]
        return sorted(models.values(), key=lambda model: model.sha256 not in own)
    models = {}
    for model in known:
        file, source = model.find(earlier.folder), model.classes[0]["model"]
        if file is None and not (config.overwrite and source.startswith(BUNDLED)):
            raise InputError(
                f"{earlier.folder} was scanned by {_name_of(model)}, which is gone or has changed "
                "since; its results still open for review and report, and to scan more, give that "
                f"--model, or {_WAY_OUT}"
            )
        models[model.sha256] = read_metadata(file or BUNDLED)
    return list(models.values())


def _name_of(model: ScanModel) -> str:
    """Where a folder's model came from. Each release has a bundled model of its own."""
    source = str(model.classes[0]["model"])
    if source.startswith(BUNDLED) and model.sha256 != read_metadata(BUNDLED).sha256:
        return f"the bundled model of an earlier release (its narw_tf/models/{source}.keras)"
    return source


def _thresholds(
    models: Sequence[ModelMetadata], config: DetectConfig, earlier: Scan | None
) -> list[dict[str, float]]:
    """Return each model's thresholds by label: those given, those remembered, or its own."""
    labels = [label for model in models for label in model.class_names[1:]]
    given = cast(float | str | Mapping[str, float] | None, config.threshold)
    chosen = dict.fromkeys(labels, given) if isinstance(given, float) else {}
    chosen |= given if isinstance(given, dict) else {}
    for label in chosen.keys() - set(labels):
        raise InputError(
            f"--threshold names the class {label!r}, which no model has; choose among "
            f"{', '.join(labels)}"
        )
    known = earlier.all_models if earlier and given != OWN_THRESHOLD else {}
    thresholds = []
    for model in models:
        usual = known[model.sha256].thresholds if model.sha256 in known else {}
        own = folder.own_thresholds(model)
        thresholds.append({label: (own | usual | chosen)[label] for label in own})
    return thresholds


def _refuse_losses(earlier: Scan, plan: _Plan, files: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse what would empty the tables, or delete results that cannot be computed again."""
    scanned = [entry for entry in earlier.entries.values() if earlier.has_scores(entry)]
    listed, keeps = set(files), plan.settings["keep_removed"]
    if overwrite:
        gone = [
            entry
            for entry in scanned
            if keeps and entry.recording and entry.original is None
            if not (entry.path in listed and storage.exists(entry.path))
            if storage.is_remote(entry.path) or not storage.exists(entry.path)
        ]
        others = listed - {entry.path for entry in scanned}
        lost = len(gone) - inventory.count_found(gone, others, len(gone)) if gone else 0
        if lost:
            raise InputError(
                f"{earlier.folder} keeps the results of {counted(lost, 'removed file')}, which "
                "cannot be scanned again; leave out --overwrite, choose another --output_dir, or "
                "add --nokeep_removed to lose them"
            )
        return
    if not scanned:
        return
    known = earlier.scanned_by()
    if not {model.sha256 for model in known} & {model.sha256 for model in plan.models}:
        name = _name_of(known[0])
        raise InputError(
            f"{earlier.folder} holds a scan by {name}; give it as a --model, {_WAY_OUT}"
        )
    if plan.settings["channels"] != earlier.settings.get("channels"):
        channels = earlier.settings.get("channels") or "all"
        raise InputError(f"{earlier.folder} holds a scan of the channels {channels}; {_WAY_OUT}")
    is_same_place = plan.settings["paths"] == earlier.settings.get("paths")
    is_all_kept = keeps and not any(storage.exists(entry.path) for entry in scanned)
    if is_same_place or is_all_kept or any(entry.path in listed for entry in scanned):
        return
    if not inventory.count_found(scanned, files, 1):
        raise InputError(
            f"{earlier.folder} holds a scan of other recordings, such as {scanned[0].path}; give "
            f"those too, {_WAY_OUT}"
        )


def _tell_of_changes(earlier: Scan, plan: _Plan, config: DetectConfig) -> None:
    flags = [
        f"--{name}={plan.settings[name]}"
        for name in ("timezone", "time_pattern", "sensitivity_db")
        if getattr(config, name) is None and plan.settings[name] is not None
    ]
    if config.threshold is None:
        flags += [
            f"--threshold={label}:{value:.15g}"
            for model, thresholds in zip(plan.models, plan.thresholds, strict=True)
            for label, value in thresholds.items()
            if value != folder.own_thresholds(model)[label]
        ]
    if flags:
        log.info("As last time: %s.", " ".join(flags))
    labels = {label for thresholds in plan.thresholds for label in thresholds}
    for model in () if config.overwrite else earlier.models:
        for label in model.thresholds.keys() - labels:
            log.warning("Warning: the tables leave out %s, whose --model was not given.", label)


def _warn_of_left_out(scan: Scan, shown_before: set[int]) -> None:
    entries = [scan.entries[id_] for id_ in shown_before]
    left_out = sum(not entry.recording and scan.has_scores(entry) for entry in entries)
    if left_out:
        log.warning(
            "Warning: the tables leave out %s scanned earlier, but not among the recordings now.%s",
            counted(left_out, "file"),
            ""
            if scan.settings["keep_removed"]
            else " --keep_removed shows deleted files' results.",
        )
