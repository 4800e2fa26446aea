"""The output folder of a scan: which recordings it describes, and writing all its outputs."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from narw_tf.detect.summary import Overview, conditions_warnings, scan_metrics
from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata
from narw_tf.outputs import CONFIG_FILE, METRICS_FILE, OutputFolder, Result, read_json, write_json
from narw_tf.recordings import storage
from narw_tf.recordings.kept import clips_path
from narw_tf.recordings.recording import HeaderTimes, Recording
from narw_tf.recordings.selection import Selection
from narw_tf.recordings.storage import Stat
from narw_tf.scan import tables
from narw_tf.scan.clips import keep_clips
from narw_tf.scan.conditions import CONDITIONS_FILE, write_conditions
from narw_tf.scan.detections import Detection, find_detections, with_boxes
from narw_tf.scan.scanning import Detector, RemoteScan, Scan, complete_scans, counted

log = logging.getLogger(__name__)

_REPORT_FILE = "report.html"
OUTPUTS = (
    *(tables.EFFORT_FILE, tables.DETECTIONS_FILE, tables.RAVEN_FILE, tables.AUDACITY_FOLDER),
    *(CONDITIONS_FILE, _REPORT_FILE),
)


@dataclass(frozen=True)
class ScanFolder:
    """A claimed output folder with open stores. It has a detector and thresholds for each model."""

    output: OutputFolder
    selection: Selection
    models: Sequence[ModelMetadata]
    thresholds: Sequence[Mapping[str, float]]
    detectors: Sequence[Detector]
    channels: Sequence[int] | None
    remote: RemoteScan | None

    @property
    def path(self) -> Path:
        return self.output.path

    @property
    def keeps_removed(self) -> bool:
        return "keep_removed" in self.output.record

    def removed_files(self, present: Iterable[Path]) -> dict[Path, Stat]:
        """Return the files that are gone, and whose results are kept. Warn of those left out.

        Raises:
            InputError: If the tables would lose all that they hold, to other recordings.
        """
        scanned = {p: v for each in self.detectors[::-1] for p, v in each.store.versions().items()}
        absent = scanned.keys() - set(present)
        earlier_paths = read_json(self.path / CONFIG_FILE).get("paths")
        kept = {
            path: Stat(0, scanned[path])
            for path in self.selection.in_span(absent)
            if self.keeps_removed and (self.selection.covers(path) or not storage.exists(path))
            if self.was_read(path, scanned[path])
        }
        is_other = len(absent) == len(scanned) and earlier_paths != self.output.record["paths"]
        if is_other and len(kept) < len(scanned):
            raise InputError(
                f"{self.path} holds a scan of other recordings, such as {next(iter(scanned))}; "
                "give those too, choose another --output_dir, or pass --overwrite"
            )
        if left_out := len(absent) - len(kept):
            log.warning(
                "Warning: the tables leave out %s scanned earlier, but not among the recordings "
                "now.%s",
                counted(left_out, "file"),
                "" if self.keeps_removed else " --keep_removed keeps the results of deleted audio.",
            )
        return kept

    def describe(self, files: Iterable[Path], removed: Collection[Path]) -> list[Recording]:
        """Name and time files, among which are some that are `removed`."""
        known_times = {path: self._header_times(path) for path in removed}
        return [
            self.as_removed(each) if each.path in removed else each
            for each in self.selection.describe(files, known_times)
        ]

    def as_removed(self, recording: Recording) -> Recording:
        return replace(recording, kept_clips=clips_path(self.path, recording.path))

    def scans(
        self, recordings: Sequence[Recording], stats: Mapping[Path, Stat], **options: bool
    ) -> list[Scan]:
        """Call `complete_scans`."""
        return complete_scans(
            recordings, self.channels, self.detectors, self.remote, stats, **options
        )

    def detections(
        self, scans: Sequence[Scan], names: Collection[str] | None = None
    ) -> Iterator[Detection]:
        """Yield the measured detections of all files, or of those named."""
        found = find_detections(scans, self.thresholds)
        chosen = (each for each in found if names is None or each.recording.name in names)
        return with_boxes(chosen, scans, [model.band_hz for model in self.models])

    def keep_clips(self, scans: Sequence[Scan], names: Collection[str] | None = None) -> None:
        if self.keeps_removed:
            keep_clips(self.path, scans, find_detections(scans, self.thresholds), names)

    def update(self, scans: Sequence[Scan], *, is_quiet: bool = False) -> Result:
        """Write all outputs, unless they are up to date."""
        if result := unchanged_result(self.output, scans, OUTPUTS, is_quiet=is_quiet):
            return result
        self.keep_clips(scans)
        return finish_scan(self.output, scans, self.write_outputs(self.path, scans))

    def write_outputs(self, folder: Path, scans: Sequence[Scan]) -> dict[str, Any]:
        """Write them in one pass that keeps no detections in memory, and return the metrics."""
        models, settings = self.models, self.output.config
        scan, rows = max(scans, key=lambda each: len(each.infos)), list(tables.effort_rows(scans))
        bands_hz = {each["label"]: each["band_hz"] for each in settings["classes"]}
        overview = Overview(scan, rows, list(bands_hz))
        own_bands_hz = [model.band_hz for model in models]
        detections = overview.watching(self.detections(scans))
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

    def was_read(self, path: Path, version: str) -> bool:
        coverages = (each.store.coverage(Recording("", path), version) for each in self.detectors)
        return any(each and each.info for each in coverages)

    def _header_times(self, path: Path) -> HeaderTimes:
        stored = (each.store.header_times(path) for each in self.detectors)
        return next((times for times in stored if times is not None), None)


def unchanged_result(
    folder: OutputFolder, scans: Sequence[Scan], outputs: Sequence[str], *, is_quiet: bool = False
) -> Result | None:
    """Return the earlier result if it is whole and still true. Otherwise mark it as unfinished."""
    result = folder.finished(outputs)
    if result and read_json(folder.path / CONFIG_FILE) == folder.config:
        metrics = dict(result.metrics)
        if metrics.pop("fingerprint", None) == _fingerprint(scans, metrics):
            if not is_quiet:
                log.info("Nothing is new since the last scan; --overwrite repeats it.")
            return result
    (folder.path / METRICS_FILE).unlink(missing_ok=True)
    return None


def finish_scan(folder: OutputFolder, scans: Sequence[Scan], metrics: dict[str, Any]) -> Result:
    write_json(folder.path / CONFIG_FILE, folder.config)
    return folder.finish({**metrics, "fingerprint": _fingerprint(scans, metrics)})


def _fingerprint(scans: Sequence[Scan], metrics: dict[str, Any]) -> str:
    """Digest the files that were scanned, and the metrics, so that damage to these shows."""
    digest = hashlib.sha256(json.dumps({**metrics, "format_version": 0}, sort_keys=True).encode())
    for scan, each in product(scans, scans[0].recordings):
        is_read = scan.coverage[each.name].info is not None
        digest.update(
            json.dumps([each.name, str(each.path), scan.versions[each.name], is_read]).encode()
        )
    return digest.hexdigest()
