"""The search job: a scan whose score is the likeness to some examples."""

import heapq
from functools import partial
from typing import cast

from narw_tf.detection import tables
from narw_tf.detection.detections import find_detections
from narw_tf.detection.job import finish_scan, model_record, unchanged_result
from narw_tf.detection.scanning import complete_scan, require_channels
from narw_tf.detection.store import STORE_FILE, STORE_FILES, open_store
from narw_tf.detection.summary import scan_metrics
from narw_tf.models.metadata import read_metadata
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.recordings.recording import list_recordings
from narw_tf.recordings.storage import absolute
from narw_tf.retrieval.config import SearchConfig
from narw_tf.retrieval.queries import fingerprint, read_queries, similarity_scorer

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
    queries = read_queries(cast(tuple[str, ...], config.query), model.sample_rate_hz)
    recordings = list_recordings(config.roots, config.timezone, config.time_pattern)
    require_channels(recordings, channels)
    label = config.label or model.class_names[1]
    identity = {
        "command": "search",
        "model_sha256": model.sha256,
        "query_fingerprint": fingerprint(queries),
        "paths": sorted({str(absolute(path)) for path in config.roots}),
        "channels": channels,
        "top": config.top,
        "label": label,
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
    }
    files = [str(query.path.absolute()) for query in queries]
    record = {"query": files, **model_record(model), "threshold": 0}
    path = output_path(config.output_dir, "search", identity)
    folder = OutputFolder(path, identity, record, (*_TABLES, *STORE_FILES), config.overwrite)
    with folder.claimed(), open_store(path / STORE_FILE) as store:
        scan = complete_scan(
            recordings, channels, store, partial(similarity_scorer, model, queries)
        )
        if result := unchanged_result(folder, scan, _TABLES):
            return result
        peaks = find_detections(scan, [label], threshold=0)
        hits = heapq.nlargest(config.top, peaks, key=lambda hit: hit.score)
        rows = tables.effort_rows(scan)
        tables.write_effort(path / tables.EFFORT_FILE, rows)
        tables.write_detections(path / tables.DETECTIONS_FILE, hits)
        metrics = {
            "detections": len(hits),
            "best_score": hits[0].score if hits else None,
            "last_score": hits[-1].score if hits else None,
            "queries": len(queries),
            **scan_metrics(scan, rows, model, expects_times=False),
        }
        if not hits:
            metrics["warnings"].append(
                f"No audio could be searched; {tables.EFFORT_FILE} says why."
            )
        return finish_scan(folder, scan, metrics)
