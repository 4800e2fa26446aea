"""The search job: a scan whose score is the likeness to some examples."""

from dataclasses import replace
from typing import Any, cast

from narw_tf.errors import InputError
from narw_tf.models.metadata import read_metadata
from narw_tf.outputs import Result, output_path
from narw_tf.recordings.selection import Selection, require_channels
from narw_tf.recordings.storage import absolute
from narw_tf.scan import folder, inventory
from narw_tf.scan.results import ScanResults
from narw_tf.scan.updating import update
from narw_tf.scan.workers import Threads
from narw_tf.search.config import SearchConfig
from narw_tf.search.queries import fingerprint, read_queries, similarity_scorer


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
    listing = selection.listing()
    selection.require_span(listing.files)
    require_channels(listing.files, channels)
    label = config.label or model.class_names[1]
    identity: dict[str, Any] = {
        "command": "search",
        "query_fingerprint": fingerprint(queries),
        "paths": sorted(set(map(str, roots))),
        "channels": channels,
        "top": config.top,
        "label": label,
        "timezone": config.timezone,
        "time_pattern": config.time_pattern,
    }
    path = output_path(config.output_dir, "search", {**identity, "model_sha256": model.sha256})
    with folder.peeking(path, "search", overwrite=config.overwrite) as earlier:
        stored = earlier.settings if earlier and not config.overwrite else identity
        for name in (name for name in identity if stored.get(name) != identity[name]):
            raise InputError(
                f"{path} holds results for {name}={stored.get(name)}, not {identity[name]}; "
                "choose another --output_dir, or pass --overwrite"
            )
    with folder.claimed(path, "search", overwrite=config.overwrite) as scan:
        named = replace(model, class_names=("noise", label), species=((label, "", ""),))
        with scan.changing():
            scan.remember(**identity, query=[str(query.path.absolute()) for query in queries])
            folder.use_models(scan, [named], [{label: 0.0}])
        workers = Threads(folder.model_files(scan))
        workers.scorers[scan.models[0].id] = similarity_scorer(model, queries)
        update(scan, inventory.changes(scan, selection, listing.files), workers)

        def own_metrics(results: ScanResults) -> dict[str, Any]:
            scores = results.detections["score"].tolist() or [None]
            return {"best_score": scores[0], "last_score": scores[-1], "queries": len(queries)}

        return folder.write_outputs(scan, own_metrics, listing.warnings, is_quiet=False)
