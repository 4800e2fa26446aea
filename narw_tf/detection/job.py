"""The detection job: scan what is new, then write the tables, unless they are up to date."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from narw_tf import __version__
from narw_tf.detection.cluster import DaskRunner
from narw_tf.detection.config import DetectConfig
from narw_tf.detection.model import ScanModel, describe_model
from narw_tf.detection.outputs import OUTPUTS, write_outputs
from narw_tf.detection.recordings import Recording, given_paths, list_recordings
from narw_tf.detection.runners import LocalRunner, Runner
from narw_tf.detection.scanning import Scan, complete_scan, counted
from narw_tf.detection.store import STORE_FILE, STORE_FILES, Store, open_store
from narw_tf.errors import InputError
from narw_tf.outputs import (
    CONFIG_FILE,
    FORMAT_VERSION,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_json,
)
from narw_tf.recordings.reading import probe

log = logging.getLogger(__name__)


def scan_recordings(config: DetectConfig) -> Result:
    """Find the calls in recordings, and fill the output folder.

    Only files that are new or have changed are scanned, so a call that was killed resumes, and a
    new threshold loads neither the audio nor TensorFlow. A bad file does not raise: it gets its
    status in `effort.csv`, and counts in the result's `metrics["faulty_files"]`.

    Raises:
        InputError: If the paths, the model, the settings or the output folder cannot be used.
    """
    model, channels = describe_model(config.model), config.channel_numbers()
    runner: Runner = LocalRunner(model.scorer, channels)
    if config.scheduler:
        runner = DaskRunner(config.scheduler, model, channels)
    recordings = list_recordings(config)
    require_channels(recordings, channels)
    folder = _output_folder(config, model)
    with folder.claimed(), open_store(folder.path / STORE_FILE) as store:
        _require_same_recordings(folder, recordings, store)
        scan = complete_scan(recordings, store, runner)
        settings = {"format_version": FORMAT_VERSION, **folder.record, **folder.identity}
        fingerprint = _fingerprint(scan, settings)
        if _is_up_to_date(folder.path, fingerprint):
            log.info("Nothing is new since the last scan; --overwrite repeats it.")
        else:
            try:
                (folder.path / METRICS_FILE).unlink(missing_ok=True)
                metrics = write_outputs(folder.path, scan, model, settings)
                write_json(folder.path / CONFIG_FILE, settings)
                write_json(folder.path / METRICS_FILE, {**metrics, "fingerprint": fingerprint})
            except OSError as error:  # A full disk, or a table that a spreadsheet holds open.
                raise InputError(
                    f"cannot write the results in {folder.path} ({error}); make room or close "
                    "them, and repeat the command, which will not scan again"
                ) from None
        return Result(folder.path, read_json(folder.path / METRICS_FILE))


def require_channels(recordings: Sequence[Recording], channels: Sequence[int] | None) -> None:
    """Refuse a channel that no file has. Usually the first file settles it."""
    most = 0
    for recording in recordings if channels else ():
        with suppress(InputError):
            most = max(most, probe(recording.path).channels)
        if channels and most >= channels[-1]:
            return
    if channels and most:
        raise InputError(
            f"--channels asks for channel {channels[-1]}, but no file has more than {most}; "
            "choose among those"
        )


def _output_folder(config: DetectConfig, model: ScanModel) -> OutputFolder:
    identity = {
        "command": "detect",
        "model_sha256": model.sha256,
        "channels": config.channel_numbers(),
    }
    paths = sorted(map(str, set(given_paths(config))))
    record = {
        "paths": paths,
        "model": model.source,
        "class_names": list(model.class_names),
        "threshold": model.detection_threshold if config.threshold is None else config.threshold,
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
        "narw_tf_version": __version__,
    }
    path = output_path(config.output_dir, "detect", {**identity, "paths": paths})
    products = (*OUTPUTS, *STORE_FILES)
    return OutputFolder(path, identity, record, products, config.overwrite)


def _require_same_recordings(
    folder: OutputFolder, recordings: Sequence[Recording], store: Store
) -> None:
    """The tables describe the files given now, so a scan of other files would replace them."""
    present = {recording.path for recording in recordings}
    are_present = [path in present for path in store.paths()]
    earlier_paths = json.loads((folder.path / CONFIG_FILE).read_bytes()).get("paths", [])
    if are_present and not any(are_present) and earlier_paths != folder.record["paths"]:
        raise InputError(
            f"{folder.path} holds a scan of other recordings, such as {next(store.paths())}; give "
            "those too, choose another --output_dir, or pass --overwrite"
        )
    if missing := are_present.count(False):
        log.warning(
            "Warning: the tables leave out %s scanned earlier, but not among the recordings now.",
            counted(missing, "file"),
        )


def _fingerprint(scan: Scan, settings: dict[str, Any]) -> str:
    """Of all that the outputs depend on."""
    digest = hashlib.sha256(json.dumps({**settings, "model": None}).encode())
    for each in scan.recordings:
        is_read = scan.efforts[each.name].info is not None
        digest.update(json.dumps([each.name, str(each.path), each.version, is_read]).encode())
    return digest.hexdigest()


def _is_up_to_date(folder: Path, fingerprint: str) -> bool:
    with suppress(OSError, ValueError):
        has_outputs = all((folder / name).exists() for name in OUTPUTS)
        return (
            has_outputs
            and Result(folder, read_json(folder / METRICS_FILE)).metrics.get("fingerprint")
            == fingerprint
        )
    return False
