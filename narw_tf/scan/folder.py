"""A scanned folder as the commands change it: claiming it, its models, and all its outputs."""

import hashlib
import json
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from narw_tf import __version__
from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata, model_file
from narw_tf.models.windows import Grid, rounded_scores
from narw_tf.outputs import (
    CONFIG_FILE,
    FORMAT_VERSION,
    METRICS_FILE,
    OutputFolder,
    OwnFiles,
    Result,
    locked,
    read_json,
    replaced_atomically,
    write_json,
)
from narw_tf.recordings import storage
from narw_tf.recordings.recording import list_recordings
from narw_tf.scan import exports, importing, inventory, review_log
from narw_tf.scan.conditions import hours_by_state
from narw_tf.scan.database import (
    AUDACITY_FOLDER,
    COMPUTED_TABLES,
    DATABASE_FILE,
    MODELS_FOLDER,
    Scan,
    connect,
    decoding,
    read_settings,
)
from narw_tf.scan.deployments import Sheet
from narw_tf.scan.migrations import is_older, readable_database, upgrade_scan
from narw_tf.scan.page import REPORT_FILE, write_report
from narw_tf.scan.results import ScanResults, read_results, require_results, results_of
from narw_tf.scan.review_migration import migrate_review

log = logging.getLogger(__name__)

Writer = Callable[[Path, ScanResults], None]

# A detection's file is in the effort first.
MAIN_TABLES: dict[str, Writer] = {
    exports.EFFORT_FILE: exports.write_effort,
    exports.DETECTIONS_FILE: exports.write_detections,
}
_OF_DETECT: dict[str, Writer] = {
    exports.CONDITIONS_FILE: exports.write_conditions,
    exports.RAVEN_FILE: exports.write_raven,
}


def upgrade(folder: Path) -> None:
    """Convert the databases of an earlier release in place, if the folder has any."""
    if is_older(folder):
        with locked(folder):
            upgrade_scan(folder)
    has_older_log = 0 < review_log.log_version(folder) < review_log.FORMAT_VERSION
    if has_older_log and (folder / DATABASE_FILE).exists():
        migrate_review(folder, read_results(folder))


def remember(folder: Path, **settings: Any) -> None:
    """Store settings in a scanned folder. They are then in the `config` of its results."""
    with _opened(folder) as scan, scan.changing():
        scan.remember(**settings)


def relocate(folder: Path, root: Path) -> int:
    """Look for a folder's recordings under `root`, and return how many are there."""
    with _opened(folder) as scan:
        return inventory.relocate(scan, root)


def write_tables(folder: Path) -> Result:
    """Write a folder's outputs anew, as after a change to its settings."""
    with _opened(folder) as scan:
        return write_outputs(scan)


@contextmanager
def peeking(folder: Path, command: str, *, overwrite: bool) -> Iterator[Scan | None]:
    """Yield what a folder holds, or None if it is free. Nothing is changed.

    Raises:
        InputError: If it holds something that the command must not replace.
    """
    path = folder / DATABASE_FILE
    if path.is_file() and not path.stat().st_size:  # The first scan was killed as it began.
        yield None
        return
    if not (folder.is_dir() and (path.is_file() or is_older(folder))):
        _output_folder(folder, command, overwrite).finished()
        yield None
        return
    with ExitStack() as stack:
        try:
            scan = Scan(folder, stack.enter_context(connect(readable_database(folder))))
            owner = scan.settings.get("command", command)
        except (InputError, sqlite3.DatabaseError):
            if not overwrite:
                raise
            _output_folder(folder, command, overwrite).finished()
            scan, owner = None, command
        if owner != command:
            raise InputError(
                f"{folder} holds the results of another command, {owner}, which {command} never "
                "replaces; choose another --output_dir"
            )
        yield scan


@contextmanager
def claimed(folder: Path, command: str, *, overwrite: bool) -> Iterator[Scan]:
    """Hold a folder that `peeking` has accepted, and yield its scan.

    Args:
        overwrite: Whether to delete its scores. Its settings and verdicts stay.
    """
    try:
        upgrade(folder)
    except InputError:
        if not overwrite and is_older(folder):  # A damaged review.sqlite is for `review` to name.
            raise
    path = folder / DATABASE_FILE
    with locked(folder):
        if overwrite and path.exists() and not _is_sound(folder):
            for ending in "", "-journal", "-wal":
                path.with_name(path.name + ending).unlink(missing_ok=True)
        with connect(path, create=True) as database:
            scan = Scan(folder, database)
            with scan.changing():
                scan.remember(command=command)
            if overwrite:
                _delete_scores(scan)
                scan.reload()
            yield scan


def use_models(
    scan: Scan, models: Sequence[ModelMetadata], thresholds: Sequence[Mapping[str, float]]
) -> None:
    """Make these the scan's models, and keep a copy of each. Call it within `scan.changing()`.

    Args:
        thresholds: For each model, by label.
    """
    scanned_by = scan.scanned_by()
    for model, chosen in zip(models, thresholds, strict=True):
        grid, known = Grid.of(model), scan.all_models.get(model.sha256)
        is_copy = known and model_file(model.source) == known.file(scan.folder).absolute()
        source = known.classes[0]["model"] if known and is_copy else model.source
        classes = [
            {
                "label": label,
                "threshold": chosen[label],
                "model": source,
                "model_sha256": model.sha256,
                "sample_rate_hz": model.sample_rate_hz,
                "band_hz": list(model.band_hz),
                "clip_s": grid.window_s,
                "gap_s": model.gap_s,
                "species": model.species_codes.get(label, ("", ""))[0],
                "call_type": model.species_codes.get(label, ("", ""))[1],
                "own_threshold": own,
                "simulated": model.simulated,
            }
            for label, own in own_thresholds(model).items()
        ]
        # Scores stay on the grid that they were computed on.
        scan.save_model(
            model.sha256, known.grid if known and known in scanned_by else grid, classes
        )
        scan.all_models[model.sha256].keep_copy(scan.folder, model_file(model.source))
    needed = [*scanned_by, *(scan.all_models[model.sha256] for model in models)]
    copies = [model.file(Path()).as_posix() for model in needed]
    OwnFiles(scan.folder).remove(f"{MODELS_FOLDER}/", keep=copies)  # Those that --overwrite left.
    scan.remember(
        models=[model.sha256 for model in models],
        background=models[0].class_names[0],
        narw_tf_version=__version__,
    )


def own_thresholds(model: ModelMetadata) -> dict[str, float]:
    """Return a model's thresholds as the tables would show them."""
    stated = model.detection_thresholds.items()
    return {label: float(rounded_scores(np.float64(value))) for label, value in stated}


def model_files(scan: Scan) -> dict[int, Path]:
    return {model.id: model.file(scan.folder) for model in scan.models}


def write_outputs(
    scan: Scan,
    more_metrics: Callable[[ScanResults], Mapping[str, Any]] = lambda results: {},
    warnings: Sequence[str] = (),
    *,
    is_quiet: bool = True,
) -> Result:
    """Write the tables, the report, `config.json` and last `metrics.json`, unless they are current.

    Args:
        more_metrics: Gives the command's own entries of `metrics.json`.
        warnings: The command's own.
    """
    folder, scan.settings = scan.folder, read_settings(scan.database)  # Others may have set some.
    is_detect = scan.settings["command"] == "detect"
    writers = MAIN_TABLES | (_OF_DETECT if is_detect else {})
    with decoding():
        sheet = Sheet.from_json(scan.settings.get("deployments"))
    state = [scan.settings.get("revision"), list(warnings), sheet.is_outdated()]
    with suppress(InputError):
        config, metrics = (read_json(folder / name) for name in (CONFIG_FILE, METRICS_FILE))
        names = [*writers, *[REPORT_FILE] * is_detect]
        is_whole = all((folder / name).is_file() for name in names)
        if is_whole and metrics.get("fingerprint") == _fingerprint(state, config, metrics):
            if not is_quiet:
                log.info("Nothing is new since the last scan; --overwrite repeats it.")
            return Result(folder, metrics)
    results = results_of(scan)
    metrics = {"format_version": FORMAT_VERSION, **exports.totals(results), **more_metrics(results)}
    metrics["warnings"] = list(dict.fromkeys([*exports.warnings(results), *warnings]))
    (folder / METRICS_FILE).unlink(missing_ok=True)
    if is_detect:
        metrics |= _metrics_of_detect(results, metrics["warnings"])
        writers[AUDACITY_FOLDER] = exports.write_audacity
        writers[REPORT_FILE] = lambda folder, results: write_report(folder, results, metrics)
    write_json(folder / CONFIG_FILE, results.config)
    write_all(folder, results, writers)
    metrics["fingerprint"] = _fingerprint(state, results.config, metrics)
    write_json(folder / METRICS_FILE, metrics)
    return Result(folder, read_json(folder / METRICS_FILE))


def write_totals(folder: Path, results: ScanResults) -> None:
    """Write a `metrics.json` with only what is quick to count, which marks the rest as outdated."""
    write_json(folder / METRICS_FILE, {"format_version": FORMAT_VERSION, **exports.totals(results)})


def write_all(folder: Path, results: ScanResults, writers: Mapping[str, Writer]) -> None:
    """Write some outputs. One that a spreadsheet holds open raises, but only after the others."""
    errors = []
    for write in writers.values():
        try:
            write(folder, results)
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def import_detections(
    folder: Path, table: Path, recordings: Path, *, band_hz: Sequence[float] | None, **options: Any
) -> None:
    """Make a folder to review from another tool's detections. Verdicts that it holds stay.

    Args:
        band_hz: The band to show. Default: as last time, or else the upcall's.
        options: Those of `importing.read_detections`.
    """
    try:
        with peeking(folder, "review", overwrite=False) as earlier:
            last_band_hz = earlier.models[0].grid.band_hz if earlier and earlier.models else None
            sheet = earlier.settings.get("deployments") if earlier else None
    except InputError as error:
        raise InputError(
            f"{str(error).partition(';')[0]}; give a new folder for --detections"
        ) from None
    zone = {name: options[name] for name in ("timezone", "time_pattern")}
    found = list_recordings([recordings], **zone)
    calls = importing.read_detections(table, found, **options)
    classes = importing.classes_of(calls, band_hz or last_band_hz or importing.UPCALL_BAND_HZ)
    identified = inventory.identify_all((file.path, storage.stat(file.path)) for file in found)
    entries = {
        file.name: entry._replace(id=number)
        for number, (file, entry) in enumerate(zip(found, identified, strict=True), 1)
    }
    upgrade(folder)
    with locked(folder):
        with replaced_atomically(folder / DATABASE_FILE) as scratch:
            scratch.unlink(missing_ok=True)
            with connect(scratch, create=True) as database:
                scan = Scan(folder, database)
                with scan.changing():
                    scan.remember(command="review", detections=str(table.absolute()), **zone)
                    scan.remember(background="background", deployments=sheet)
                roots = [str(storage.absolute(recordings))]
                importing.fill_with_detections(scan, roots, entries, calls, classes)
        write_tables(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[Scan]:
    upgrade(folder)
    require_results(folder)
    with connect(folder / DATABASE_FILE) as database:
        yield Scan(folder, database)


def _output_folder(folder: Path, command: str, overwrite: bool) -> OutputFolder:
    products = [*MAIN_TABLES, DATABASE_FILE]
    if command == "detect":
        products += [*_OF_DETECT, REPORT_FILE]
    if command == "search":
        products.append("model.keras")
    return OutputFolder(folder, {"command": command}, {}, products, overwrite)


def _is_sound(folder: Path) -> bool:
    with suppress(InputError), connect(folder / DATABASE_FILE) as database:
        Scan(folder, database)  # It reads the tables, and fails on those of an older version.
        return bool(database.execute("PRAGMA quick_check").fetchone()[0] == "ok")
    return False


def _delete_scores(scan: Scan) -> None:
    """The recordings stay known, as verdicts may name the sounds that they once had."""
    with scan.changing():
        for table in (*COMPUTED_TABLES, "deliveries"):
            scan.database.execute(f"DELETE FROM {table}")
        scan.remember(models=[], delivers=False)
        scan.save_entries(
            [
                entry._replace(version="", gaps_s=None, invalid_s=None)
                for entry in scan.entries.values()
            ]
        )
    (scan.folder / METRICS_FILE).unlink(missing_ok=True)


def _metrics_of_detect(results: ScanResults, warnings: Sequence[str]) -> dict[str, Any]:
    states = hours_by_state(results.conditions)
    of_conditions = [
        f"{exports.counted(round(states[state]), 'hour')} with the state {state}, in which calls "
        f"may have been missed; see {exports.CONDITIONS_FILE}."
        for state in ("dead", "masked", "clipped")
        if states.get(state)
    ]
    return {
        "threshold": results.config["threshold"],
        "thresholds": {sound["label"]: sound["threshold"] for sound in results.config["classes"]},
        "hours_by_state": states,
        "warnings": [*warnings, *of_conditions],
    }


def _fingerprint(state: object, config: Mapping[str, Any], metrics: Mapping[str, Any]) -> str:
    """Digest the scan's state with what was written of it, so that damage to that shows."""
    content = [state, config, {**metrics, "fingerprint": None}]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
