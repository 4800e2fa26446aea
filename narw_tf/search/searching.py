"""The search job: a scan whose score is the likeness to some examples."""

import heapq
from functools import partial
from pathlib import Path
from typing import Any, cast

from narw_tf.detect.detecting import as_begun, models_record
from narw_tf.detect.summary import scan_metrics
from narw_tf.models.metadata import ModelMetadata, read_metadata
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.recordings.selection import Selection
from narw_tf.recordings.storage import absolute
from narw_tf.scan import tables
from narw_tf.scan.detections import find_detections, with_boxes
from narw_tf.scan.folder import finish_scan, unchanged_result
from narw_tf.scan.scanning import Detector, complete_scans, require_channels
from narw_tf.scan.store import STORE_FILE, STORE_FILES, open_store
from narw_tf.search.config import SearchConfig
from narw_tf.search.queries import fingerprint, read_queries, similarity_scorer

_TABLES = (tables.DETECTIONS_FILE, tables.EFFORT_FILE)


def search_recordings(config: SearchConfig) -> Result:
    """Rank the events in recordings by their likeness to examples, and keep the best.

    A call that was killed resumes, and a repeated one reads only new files. A bad recording does
    not raise: it gets its status in `effort.csv`, and counts in `metrics["faulty_files"]`.

    Args:
        config: The recordings, the examples and the other settings.

    Raises:
        InputError: If the paths, a query, the model or the output folder cannot be used.

    Example:
        narw_tf.search_recordings(narw_tf.SearchConfig(paths="deployment", query="call.wav"))
    """
    model, channels = read_metadata(config.model), config.channel_numbers()
    queries = read_queries(cast(tuple[str, ...], config.query), model)
    roots = [absolute(path) for path in config.roots]
    selection = Selection(roots, config.timezone, config.time_pattern, config.date_span())
    recordings = selection.describe(selection.files())
    require_channels((each.path for each in recordings), channels)
    label = config.label or model.class_names[1]

    def identity(model: ModelMetadata) -> dict[str, Any]:
        return {
            "command": "search",
            "model_sha256": model.sha256,
            "query_fingerprint": fingerprint(queries),
            "paths": sorted(set(map(str, roots))),
            "channels": channels,
            "top": config.top,
            "label": label,
            "timezone": config.timezone,
            "time_pattern": config.time_pattern,
            **({"start": config.start, "end": config.end} if config.date_span() else {}),
        }

    def path_of(model: ModelMetadata) -> Path:
        return output_path(config.output_dir, "search", identity(model))

    (model,) = [model] if config.overwrite else as_begun([model], path_of)
    files, thresholds = [str(query.path.absolute()) for query in queries], [{label: 0.0}]
    record, path = {"query": files, **models_record([model], thresholds)}, path_of(model)
    folder = OutputFolder(path, identity(model), record, (*_TABLES, *STORE_FILES), config.overwrite)
    with folder.claimed(), open_store(path / STORE_FILE) as store:
        detector = Detector([label], store, partial(similarity_scorer, model, queries))
        scans = complete_scans(recordings, channels, [detector])
        if result := unchanged_result(folder, scans, _TABLES):
            return result
        peaks = find_detections(scans, thresholds)
        hits = heapq.nlargest(config.top, peaks, key=lambda hit: hit.score)
        rows = list(tables.effort_rows(scans))
        tables.write_effort(path / tables.EFFORT_FILE, rows)
        tables.write_detections(
            path / tables.DETECTIONS_FILE, with_boxes(hits, scans, [model.band_hz])
        )
        metrics = {
            "detections": len(hits),
            "best_score": hits[0].score if hits else None,
            "last_score": hits[-1].score if hits else None,
            "queries": len(queries),
            **scan_metrics(scans[0], rows, [model], expects_times=False),
        }
        if not hits:
            metrics["warnings"].append(
                f"No audio could be searched; {tables.EFFORT_FILE} says why."
            )
        return finish_scan(folder, scans, metrics)
