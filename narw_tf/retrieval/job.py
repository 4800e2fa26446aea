"""The search job: a scan whose score is the likeness to some examples."""

import hashlib
import heapq
import json
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from narw_tf import __version__
from narw_tf.detection.detections import find_detections
from narw_tf.detection.job import require_channels
from narw_tf.detection.model import ScanModel, describe_model
from narw_tf.detection.recordings import given_paths, list_recordings
from narw_tf.detection.runners import LocalRunner
from narw_tf.detection.scanning import Scan, complete_scan, counted
from narw_tf.detection.store import STORE_FILE, STORE_FILES, open_store
from narw_tf.detection.tables import (
    DETECTIONS_FILE,
    EFFORT_FILE,
    FAULTS,
    effort_rows,
    write_detections,
    write_effort,
)
from narw_tf.outputs import (
    FORMAT_VERSION,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_json,
)
from narw_tf.retrieval.config import SearchConfig
from narw_tf.retrieval.queries import Query, fingerprint, read_queries
from narw_tf.retrieval.similarity import similarity_scorer

log = logging.getLogger(__name__)

_TABLES = (DETECTIONS_FILE, EFFORT_FILE)


def search_recordings(config: SearchConfig) -> Result:
    """Rank the events in recordings by their likeness to examples, and keep the best.

    A call that was killed resumes, and a repeated one reads only new files. A bad recording does
    not raise: it gets its status in `effort.csv`, and counts in `metrics["faulty_files"]`.

    Raises:
        InputError: If the paths, a query, the model or the output folder cannot be used.
    """
    model, channels = describe_model(config.model), config.channel_numbers()
    queries = read_queries(cast(tuple[str, ...], config.query))
    recordings = list_recordings(config)
    require_channels(recordings, channels)
    folder = _output_folder(config, model, queries)
    runner = LocalRunner(partial(similarity_scorer, model, queries), channels)
    with folder.claimed(), open_store(folder.path / STORE_FILE) as store:
        scan = complete_scan(recordings, store, runner)
        searched = _fingerprint(scan)
        is_whole = all((folder.path / name).exists() for name in (*_TABLES, METRICS_FILE))
        if (
            is_whole
            and Result(folder.path, read_json(folder.path / METRICS_FILE)).metrics.get(
                "fingerprint"
            )
            == searched
        ):
            log.info("Nothing is new since the last search; --overwrite repeats it.")
        else:
            (folder.path / METRICS_FILE).unlink(missing_ok=True)
            metrics = _write_tables(folder, scan, config.top, channels)
            if model.simulated:
                metrics["warnings"].append("The model was trained on simulated audio alone.")
            write_json(
                folder.path / METRICS_FILE,
                {**metrics, "queries": len(queries), "fingerprint": searched},
            )
        return Result(folder.path, read_json(folder.path / METRICS_FILE))


def _output_folder(
    config: SearchConfig, model: ScanModel, queries: Sequence[Query]
) -> OutputFolder:
    identity = {
        "command": "search",
        "model_sha256": model.sha256,
        "query_fingerprint": fingerprint(queries),
        "paths": sorted(map(str, set(given_paths(config)))),
        "channels": config.channel_numbers(),
        "top": config.top,
        "label": config.label or model.class_names[1],
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
    }
    record = {
        "query": [str(query.path.absolute()) for query in queries],
        "model": model.source,
        "class_names": list(model.class_names),
        "threshold": 0,
        "narw_tf_version": __version__,
    }
    path = output_path(config.output_dir, "search", identity)
    return OutputFolder(path, identity, record, (*_TABLES, *STORE_FILES), config.overwrite)


def _fingerprint(scan: Scan) -> str:
    files = [(r.name, r.version, bool(scan.efforts[r.name].info)) for r in scan.recordings]
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def _write_tables(
    folder: OutputFolder, scan: Scan, top: int, channels: Sequence[int] | None
) -> dict[str, Any]:
    """Returns the content of `metrics.json`."""
    peaks = find_detections(scan, [folder.identity["label"]], threshold=0)
    hits = heapq.nlargest(top, peaks, key=lambda hit: hit.score)
    rows = list(effort_rows(scan, channels))
    write_effort(folder.path / EFFORT_FILE, rows)
    write_detections(folder.path / DETECTIONS_FILE, hits)
    faulty = list(dict.fromkeys(row.recording.name for row in rows if row.status in FAULTS))
    warnings = []
    if faulty:
        warnings.append(
            f"{counted(len(faulty), 'file')} could not be read as expected, such as {faulty[0]}; "
            f"{EFFORT_FILE} says why."
        )
    if not hits:
        warnings.append(f"No audio could be searched; {EFFORT_FILE} says why.")
    return {
        "format_version": FORMAT_VERSION,
        "detections": len(hits),
        "best_score": hits[0].score if hits else None,
        "last_score": hits[-1].score if hits else None,
        "files": len(scan.recordings),
        "hours_scanned": sum(row.seconds_scanned for row in rows) / 3600,
        "statuses": dict(Counter(row.status for row in rows)),
        "faulty_files": len(faulty),
        "warnings": warnings,
    }
