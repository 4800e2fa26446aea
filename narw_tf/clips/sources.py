"""Sorting `--data` into clip folders, recordings and databases, and cataloguing them together."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import pandas as pd

from narw_tf.annotations.labels import final_labels, ketos_labels, parse_label_map
from narw_tf.annotations.names import name_stem
from narw_tf.annotations.parsing import LEFT_OUT, TEST, TRAIN, Parsed
from narw_tf.annotations.reading import parse_annotations
from narw_tf.clips import classes
from narw_tf.clips.annotated import Annotated, annotate, recording_candidates
from narw_tf.clips.catalogue import Catalogue, require_few_classes, with_ready_made_classes
from narw_tf.clips.clip_set import DataRequest, check_clip_length
from narw_tf.clips.databases import DATABASE_SUFFIXES, DatabaseTable, find_tables, table_candidates
from narw_tf.clips.folders import (
    SPLIT_NAMES,
    ClipFile,
    folder_candidates,
    is_clip_folder,
    list_clip_files,
)
from narw_tf.clips.leaks import with_sessions
from narw_tf.errors import InputError
from narw_tf.recordings.storage import as_path, find_audio

DEFAULT_CLIP_S = 3  # The study's.

Part = TypeVar("Part")


@dataclass(frozen=True)
class Sources:
    """Everything that will be used. Files and tables to test on have the `split` "test"."""

    clip_files: list[ClipFile]
    tables: list[DatabaseTable]
    annotated: Annotated | None


def find_sources(
    request: DataRequest, notes: list[str], model_classes: Sequence[str] = ()
) -> Sources:
    """List what `data` and `test_data` hold, and read the labels, but decode no audio.

    `model_classes` are those of a trained model, which settle what a numbered label means.
    """
    sides = [_distinct(request.data), _distinct(request.test_data)]
    roots = [root for side in sides for root in side]
    databases = [root for root in roots if root.suffix.lower() in DATABASE_SUFFIXES]
    table_paths = [Path(path).expanduser() for path in request.annotations]
    _refuse_scans(table_paths)
    parsed = parse_annotations(table_paths, request.timezone, request.label_column, notes)
    recorded = _recording_roots([root for root in roots if root not in databases], parsed, request)
    renames, files, tables = parse_label_map(request.label_map), [], []
    for side in sides:
        folders = _prefixes([root for root in side if root not in databases + recorded])
        files.append([(file, file.split) for file in list_clip_files(folders, request, notes)])
        found = [find_tables(path, renames) for path in side if path in databases]
        tables.append([(table, table.split) for some in found for table in some])
    sources = Sources(
        [replace(file, split=split) for file, split in _assign_splits(files, request)],
        [replace(table, split=split) for table, split in _assign_splits(tables, request)],
        None,
    )
    listed_rows = sum(len(table.rows) for table in parsed)
    sources, parsed = _with_listed_splits(sources, parsed, notes)
    if recorded:
        annotated = _annotated_recordings(sides, recorded, parsed, request, notes)
        sources = replace(sources, annotated=annotated)
    elif parsed:
        count, first = sum(len(table.rows) for table in parsed), parsed[0].rows["name"].iloc[0]
        problem = f"{count:,} rows of {parsed[0].path} name no clip of the data, such as {first}"
        if count == listed_rows:
            raise InputError(f"{problem}; give --data as it was given to the run that wrote it")
        notes.append(f"{problem}.")
    named = (request.positive_class, request.background_class, *model_classes[1:])
    return _with_labels(sources, lambda labels: ketos_labels(labels, named, notes))


def training_classes(sources: Sources, request: DataRequest) -> tuple[str, ...]:
    """The classes to learn: the background, the class of interest, then any others."""
    folders = list(dict.fromkeys(f.class_name for f in sources.clip_files if f.split != TEST))
    counts = [_count(table.rows["label"]) for table in sources.tables if table.split != TEST]
    has_unannotated = False
    annotated = sources.annotated
    if annotated and annotated.paths.keys() - annotated.test:
        names = annotated.paths.keys() - annotated.test
        counts.insert(0, _count(annotated.rows["label"][annotated.rows["filename"].isin(names)]))
        has_unannotated = bool(names - annotated.partial)
    if not (folders or counts):
        raise InputError(f"{request.data[0]} has only test data; add a train/ beside its test/")
    labels = classes.spellings([label for some in counts for label in some])
    if len(labels) < 2 and request.annotations and not (folders or has_unannotated):
        only = f"the class {labels[0]}" if labels else "blanks"
        raise InputError(
            f"{request.annotations[0]} gives only {only}, and says nothing of the audio between "
            "its rows; confirm some detections and reject others, or add clips with another --data"
        )
    flags = request.positive_class, request.background_class
    return classes.choose_classes(
        folders, counts, *flags, has_unannotated=has_unannotated, multi_label=request.multi_label
    )


def stated_labels(sources: Sources) -> set[str]:
    """The labels that the data itself has, after `--label_map`."""
    labels = {file.class_name for file in sources.clip_files}
    for table in sources.tables:
        labels.update(table.rows["label"])
    if sources.annotated:
        rows = sources.annotated.rows
        labels.update(rows["label"][~rows["is_unlabelled"].astype(bool)])
    return labels


def relabelled(
    sources: Sources, request: DataRequest, class_names: tuple[str, ...], notes: list[str]
) -> Sources:
    """Give the classes that the request's flags name the names that a trained model has."""
    labels = {file.class_name for file in sources.clip_files}
    for source in filter(None, [*sources.tables, sources.annotated]):
        labels.update(source.rows["label"])
    flags = request.positive_class, request.background_class
    renames = classes.renames_for_model(sorted(labels - {""}), *flags, class_names)
    notes += [f"The class {old} counts as the model's {new}." for old, new in renames.items()]
    files = [
        replace(f, class_name=renames.get(f.class_name, f.class_name)) for f in sources.clip_files
    ]
    return _with_labels(replace(sources, clip_files=files), lambda labels: labels.replace(renames))


def make_catalogue(
    sources: Sources,
    request: DataRequest,
    class_names: tuple[str, ...],
    clip_samples: int | None,
    notes: list[str],
) -> Catalogue:
    """List every clip on offer. Without `clip_samples`, ready-made clips set the length, if any."""
    if request.multi_label:
        require_few_classes(class_names)
    parts, paths_by_stem = [], {}
    collections: list[Path] = []  # The folder or database of each ready-made clip.
    files, annotated = sources.clip_files, sources.annotated
    if files:
        part, clip_samples = folder_candidates(files, class_names, clip_samples, request, notes)
        parts.append(part)
        collections += [file.root for file in files]
    if clip_samples is None:
        usual_s = (annotated and annotated.listed_clip_s) or DEFAULT_CLIP_S
        usual_samples = round(usual_s * request.rate_hz)
        clip_samples = (
            sources.tables[0].samples_at(request.rate_hz) if sources.tables else usual_samples
        )
        check_clip_length(clip_samples, request.rate_hz)
    if annotated:
        counts = _count(annotated.rows["label"])
        labels = classes.label_indices(counts, class_names, "the annotations", notes)
        parts.append(recording_candidates(annotated, labels, clip_samples, request, notes))
        paths_by_stem = {name_stem(p.name): str(p.resolve()) for p in annotated.paths.values()}
    for table in sources.tables:
        counts = _count(table.rows["label"])
        labels = classes.label_indices(counts, class_names, str(table.path), notes)
        parts.append(table_candidates(table, labels, clip_samples, paths_by_stem, request))
        collections += [table.path] * len(parts[-1].rows)
    numbered = [part.rows.assign(source=number) for number, part in enumerate(parts)]
    if request.multi_label:
        numbered = with_ready_made_classes(numbered, collections)
    rows = with_sessions(pd.concat(numbered, ignore_index=True), clip_samples, request.rate_hz)
    return Catalogue(rows, parts, class_names, clip_samples, request.rate_hz)


def _distinct(roots: Sequence[str | Path]) -> list[Path]:
    paths = [as_path(root) for root in roots]
    return list({path.resolve(): path for path in paths}.values())


def _prefixes(roots: list[Path]) -> dict[Path, str]:
    """What each folder's file names start with: its own name, if there are several folders."""
    names = {root: root.resolve().name for root in roots}
    if len(set(names.values())) < len(names):
        names = {root: root.as_posix() for root in roots}
    return {root: f"{name}/" if len(roots) > 1 else "" for root, name in names.items()}


def _assign_splits(
    sides: Sequence[list[tuple[Part, str]]], request: DataRequest
) -> list[tuple[Part, str]]:
    """Join what `data` and `test_data` hold, each with its split, with the test parts last.

    `test_data` takes the place of the data's own `test/`, and its own `train/` is left out.
    """
    data, test_data = sides
    if not request.test_data:
        return sorted(data, key=lambda pair: pair[1] == TEST)
    has_test = any(split == TEST for _, split in test_data)
    return [(part, split) for part, split in data if split != TEST] + [
        (part, TEST) for part, split in test_data if not (has_test and split == TRAIN)
    ]


def _refuse_scans(paths: Sequence[Path]) -> None:
    """Read as a folder of tables, every detection would be a call, even a rejected one."""
    for path in paths:
        if all(os.path.isfile(path / name) for name in ("detections.csv", "effort.csv")):
            raise InputError(
                f"{path} holds detections, which may be wrong; judge them with narw_tf.review, "
                f"and give --annotations={path / 'reviewed.csv'}"
            )


def _recording_roots(roots: list[Path], tables: list[Parsed], request: DataRequest) -> list[Path]:
    """Which of the paths hold recordings rather than clips."""
    if not request.annotations and not request.unlisted_are_call_free:
        return []
    recorded = [root for root in roots if not is_clip_folder(root, request)]
    if tables and all(map(_lists_whole_files, tables)):
        return recorded
    if request.annotations and not roots:
        raise InputError(
            "--annotations describes recordings, and --data names none; add their folder"
        )
    # Tables must be about something, however short the files and whatever their folders' names.
    return recorded or (roots if request.annotations else [])


def _lists_whole_files(table: Parsed) -> bool:
    rows = table.rows
    return table.names_files and bool(((rows["split"] != "") & (rows["start"] == 0)).all())


def _with_listed_splits(
    sources: Sources, tables: list[Parsed], notes: list[str]
) -> tuple[Sources, list[Parsed]]:
    """Give ready-made clips the labels and splits that a `clips.csv` lists.

    Returns:
        The sources, and the tables without the rows about those clips.
    """
    given = [table.rows[table.rows["split"] != ""] for table in tables if table.names_files]
    if not any(map(len, given)):
        return sources, tables
    listed = pd.concat(given).drop_duplicates("name").set_index("name")
    listed["label"] = final_labels(listed["label"].fillna(""), {"": ""}, [])
    places = dict(
        zip(listed.index, zip(listed["label"], listed["split"], strict=True), strict=True)
    )

    def name_of(file: ClipFile) -> str:
        return file.path.as_posix() if file.path.as_posix() in places else file.relative_name

    roots = {file.root for file in sources.clip_files if name_of(file) in places}
    files = [file for file in sources.clip_files if file.root not in roots]
    names = []
    for file in sources.clip_files:
        if file.root in roots:
            names.append(name_of(file))
            label, split = places.get(names[-1], ("", LEFT_OUT))
            if split != LEFT_OUT:
                files.append(replace(file, class_name=label or file.class_name, split=split))
    parts = []
    for part in sources.tables:
        own = listed.reindex(part.row_names()).set_axis(part.rows.index)
        if own["split"].isna().all():
            parts.append(part)
            continue
        names += part.row_names().tolist()
        rows = part.rows.assign(label=own["label"].mask(own["label"] == "", part.rows["label"]))
        for split, some in rows.groupby(own["split"].mask(own["split"] == LEFT_OUT)):
            parts.append(replace(part, rows=some, split=split))
    unlisted = [name for name in names if name not in places]
    if unlisted:
        notes.append(
            f"Left out {len(unlisted):,} clip(s) that the table of splits does not list, such as "
            f"{unlisted[0]}."
        )
    rest = [replace(table, rows=table.rows[~table.rows["name"].isin(names)]) for table in tables]
    rest = [table for table in rest if len(table.rows) or not table.names_files]
    return Sources(files, parts, sources.annotated), rest


def _annotated_recordings(
    sides: list[list[Path]],
    roots: list[Path],
    tables: list[Parsed],
    request: DataRequest,
    notes: list[str],
) -> Annotated | None:
    """A recording that is given twice has one name, and is test data if it is that anywhere."""
    names: dict[Path, str] = {}
    paths: dict[str, Path] = {}
    by_root: dict[Path, list[tuple[str, str]]] = {}
    for root, prefix in _prefixes(_distinct(roots)).items():
        found = by_root[root.resolve()] = []
        for relative, path in find_audio(root).items():
            full_name = prefix + relative if root.is_dir() else prefix.rstrip("/") or relative
            name = names.setdefault(path.resolve(), full_name)
            paths[name] = path
            top = relative.partition("/")[0].lower()
            found.append((name, top if top in SPLIT_NAMES else ""))
    given = [[pair for root in side for pair in by_root.get(root.resolve(), [])] for side in sides]
    is_test = {name: split == TEST for name, split in _assign_splits(given, request)}
    return annotate(tables, paths, is_test, request, notes) if is_test else None


def _with_labels(sources: Sources, relabel: Callable[[pd.Series], pd.Series]) -> Sources:
    """Apply `relabel` to the annotations, and to the databases' tables all at once."""
    tables, annotated = sources.tables, sources.annotated
    if annotated:
        rows = annotated.rows.assign(label=relabel(annotated.rows["label"]))
        annotated = replace(annotated, rows=rows)
    if tables:  # A table may hold one class only.
        labels = relabel(pd.concat({n: table.rows["label"] for n, table in enumerate(tables)}))
        tables = [replace(t, rows=t.rows.assign(label=labels[n])) for n, t in enumerate(tables)]
    return Sources(sources.clip_files, tables, annotated)


def _count(labels: Iterable[str]) -> Counter[str]:
    return Counter(label for label in labels if label)
