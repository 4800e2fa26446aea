"""The work of `search`: make a model from the examples, and scan with it as `detect` does."""

import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from narw_tf.clips.classes import named
from narw_tf.errors import InputError
from narw_tf.models.metadata import ModelMetadata, parse_species, read_metadata
from narw_tf.outputs import OwnFiles, Result, output_path, replaced_atomically
from narw_tf.recordings import storage
from narw_tf.recordings.recording import name_files
from narw_tf.recordings.selection import Listing, Selection, require_channels
from narw_tf.scan import folder, inventory
from narw_tf.scan.database import Scan
from narw_tf.scan.excerpts import ScanAudio
from narw_tf.scan.results import ScanResults
from narw_tf.scan.updating import update
from narw_tf.scan.workers import Threads
from narw_tf.search import likeness
from narw_tf.search.config import SearchConfig
from narw_tf.search.examples import (
    EXAMPLES_FILE,
    Example,
    boxed_example,
    fingerprint,
    keep_examples,
    read_examples,
)

log = logging.getLogger(__name__)

_COMMAND = "search"
_WAY_OUT = "choose another --output_dir, or pass --overwrite"


def search_recordings(config: SearchConfig | None = None, **flags: Any) -> Result:
    """Rank the sounds in recordings by their likeness to examples, and write the model that did.

    A call that was killed resumes, and a repeated one reads only new files. A bad recording does
    not raise: it gets its status in `effort.csv`, and counts in `metrics["faulty_files"]`.

    Args:
        config: The recordings, the examples and the other settings.
        **flags: The same settings as keywords.

    Raises:
        InputError: If the paths, an example, the model or the output folder cannot be used.

    Example:
        narw_tf.search_recordings(paths="deployment", examples="boxes.csv")
    """
    config = SearchConfig.given(config, flags)
    selection, listing = _listed(config)
    if config.output_dir and not config.overwrite:
        result = _repeat_without_model(output_path(config.output_dir, _COMMAND, {}), config)
        if result:
            return result
    examples = read_examples(config, name_files(selection.roots, listing.files))
    return _search(config, examples, selection, listing, {})


def search_like(
    source: Path,
    scan: ScanResults,
    filename: str,
    channel: int,
    start_s: float,
    end_s: float,
    low_hz: float,
    high_hz: float,
    label: str,
) -> Path:
    """Search a scan's recordings for the sound in one box, and return the search's own folder.

    That lies beside the scan's folder, `source`, which stays as it is.
    """
    path, _ = ScanAudio(scan).open(filename)
    band_hz = (low_hz, high_hz) if high_hz > low_hz else None
    example = boxed_example(label, path, channel, (start_s, end_s), band_hz)
    digest = hashlib.sha256(f"{fingerprint([example])} {scan.config['paths']}".encode()).hexdigest()
    # The label is the user's text, and must not become a path.
    word = re.sub(r"[^\w-]+", "_", label)[:30]
    name = f"{source.resolve().name[:100]}_like_{word}_{digest[:6]}"
    config = SearchConfig(
        paths=scan.config["paths"],
        channels=scan.config.get("channels"),
        timezone=scan.config.get("timezone"),
        time_pattern=scan.config.get("time_pattern"),
        examples=source,  # It stands for the box, which is in no table.
        output_dir=source.resolve().with_name(name),
    )
    sheet = {"deployments": scan.config.get("deployments")}
    return _search(config, [example], *_listed(config), sheet).output_dir


def model_names(count: int) -> list[str]:
    """The files of a search's models. Sounds of very different sizes cannot share one."""
    return ["model.keras", *(f"model_{number}.keras" for number in range(2, count + 1))]


def _listed(config: SearchConfig) -> tuple[Selection, Listing]:
    roots = [storage.absolute(path) for path in config.roots]
    selection = Selection(roots, config.timezone, config.time_pattern, config.date_span())
    listing = selection.listing()
    selection.require_span(listing.files)
    require_channels(selection.in_span(listing.files), config.channel_numbers())
    return selection, listing


def _search(
    config: SearchConfig,
    examples: Sequence[Example],
    selection: Selection,
    listing: Listing,
    more_settings: Mapping[str, Any],
) -> Result:
    base = read_metadata(config.model) if config.model else None
    groups = likeness.sharing_labels(examples)
    groups = [[label for group in groups for label in group]] if base else groups
    species = _species(config, [label for group in groups for label in group])
    identity: dict[str, Any] = {
        "command": _COMMAND,
        "examples_fingerprint": fingerprint(examples),
        "embedding": base.sha256 if base else "general",
        "species": {label: list(codes) for label, codes in species.items()},
        "channels": config.channel_numbers(),
    }
    paths = sorted(set(map(str, selection.roots)))
    path = output_path(config.output_dir, _COMMAND, {**identity, "paths": paths})
    names = model_names(len(groups))
    with tempfile.TemporaryDirectory() as scratch:
        with folder.peeking(path, _COMMAND, overwrite=config.overwrite) as earlier:
            is_begun = bool(earlier and earlier.models and not config.overwrite)
            if earlier and is_begun:
                _require_same(path, earlier.settings, identity | {"paths": paths})
                originals = _own_models(earlier)
            stored = earlier.settings if earlier else {}
        if not is_begun:
            files, originals = selection.in_span(listing.files), []
            for labels, name in zip(groups, names, strict=True):
                originals.append(Path(scratch, name))
                codes = {label: species[label] for label in labels}
                likeness.write_model(
                    originals[-1], codes, examples, files, identity["channels"], base
                )
        settings = {
            **identity,
            **{
                key: getattr(config, key) or stored.get(key) for key in ("timezone", "time_pattern")
            },
            **more_settings,
            "paths": paths,
            "top": config.top,
            "label": groups[0][0],
            "query": [str(example.path) for example in examples if example.is_query],
        }
        with folder.claimed(path, _COMMAND, overwrite=config.overwrite) as scan:
            models = _keep_models(path, dict(zip(names, originals, strict=True)))
            if not (is_begun and (path / EXAMPLES_FILE).exists()):
                rates_hz = {name: m.sample_rate_hz for m in models for name in m.class_names[1:]}
                keep_examples(path / EXAMPLES_FILE, examples, rates_hz)
            with scan.changing():
                scan.remember(**settings)
                folder.use_models(
                    scan, models, [dict.fromkeys(m.class_names[1:], 0.0) for m in models]
                )
            zoned = Selection(
                selection.roots, settings["timezone"], settings["time_pattern"], selection.span
            )
            changes = inventory.changes(scan, zoned, listing.files)
            update(scan, changes, Threads(folder.model_files(scan)))
            return _write_outputs(scan, len(examples), names, listing.warnings)


def _species(config: SearchConfig, labels: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each label's codes. A label is only text, so they are empty unless they were given."""
    species = dict.fromkeys(labels, ("", ""))
    for label, code, call_type in parse_species(config.species):
        species[named("species", label, labels)] = code, call_type
    return species


def _require_same(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for name, value in wanted.items():
        if stored.get(name) != value:
            what = f"{name}={stored.get(name)}, not {value}"
            what = "other examples" if name in ("examples_fingerprint", "query") else what
            raise InputError(f"{path} holds a search for {what}; {_WAY_OUT}")


def _own_models(scan: Scan) -> list[Path]:
    files = [model.find(scan.folder) for model in scan.models]
    if not all(files):
        raise InputError(f"{scan.folder} has lost the model that it searched with; {_WAY_OUT}")
    return [file for file in files if file]


def _keep_models(path: Path, originals: Mapping[str, Path]) -> list[ModelMetadata]:
    own_files = OwnFiles(path)
    own_files.add(originals)
    own_files.remove("model_", keep=originals)
    for name, original in originals.items():
        if not (path / name).is_file() or (path / name).read_bytes() != original.read_bytes():
            with replaced_atomically(path / name) as scratch:
                shutil.copyfile(original, scratch)
    return [read_metadata(path / name) for name in originals]


def _repeat_without_model(path: Path, config: SearchConfig) -> Result | None:
    """Write the tables of a search that has scores and no model of its own, if `path` holds one."""
    with folder.peeking(path, _COMMAND, overwrite=False) as earlier:
        if not earlier or "query_fingerprint" not in earlier.settings:
            return None
        if "examples_fingerprint" in earlier.settings:
            return None
        roots = map(storage.as_path, config.query)  # type: ignore[arg-type]
        queries = {str(f.absolute()) for root in roots for f in storage.find_audio(root).values()}
        wanted = {
            "paths": sorted({str(storage.absolute(root)) for root in config.roots}),
            "top": config.top,
            "query": None if config.examples else sorted(queries),
        }
        _require_same(
            path, {**earlier.settings, "query": sorted(earlier.settings["query"])}, wanted
        )
    warning = (
        "An earlier release began this search, so no new file is searched and there is no "
        "model.keras; --overwrite searches anew, and keeps the verdicts."
    )
    with folder.claimed(path, _COMMAND, overwrite=False) as scan:
        return _write_outputs(scan, len(queries), [], [warning])


def _write_outputs(scan: Scan, examples: int, models: list[str], warnings: Sequence[str]) -> Result:
    def own_metrics(results: ScanResults) -> dict[str, Any]:
        scores = results.detections["score"].tolist() or [None]
        counts = {"queries": examples, "models": models}
        return {"best_score": scores[0], "last_score": scores[-1], **counts}

    return folder.write_outputs(scan, own_metrics, warnings, is_quiet=False)
