"""Telling clip folders, recordings and databases apart, and which of them are for testing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from narw_tf.annotations.labels import parse_label_map, renamed
from narw_tf.data.classes import is_background_name, is_call_name, name_key
from narw_tf.data.clips import DataRequest
from narw_tf.data.databases import DATABASE_SUFFIXES, Table, find_tables
from narw_tf.data.folders import SPLIT_NAMES, ClipFile, find_clip_files
from narw_tf.data.recordings import Annotated, Recording, annotate, is_long
from narw_tf.errors import InputError
from narw_tf.recordings.storage import find_recordings, is_audio

Part = TypeVar("Part", ClipFile, Table, Recording)

# Of test data, a train/ is left out, unless it is also given by itself.
_SPLIT_RANKS = {"train": 0, None: 1, "test": 2}


@dataclass(frozen=True)
class Sources:
    """Everything that will be used. What is to be tested on has the `split` "test"."""

    clip_files: list[ClipFile]
    tables: list[Table]
    annotated: Annotated | None


def find_sources(request: DataRequest, notes: list[str]) -> Sources:
    sides = [_distinct(request.data), _distinct(request.test_data)]
    roots = [root for side in sides for root in side]
    databases = [root for root in roots if root.suffix.lower() in DATABASE_SUFFIXES]
    recorded = _recording_roots([root for root in roots if root not in databases], request)
    files = [
        _clip_files([root for root in side if root not in databases + recorded], request, notes)
        for side in sides
    ]
    tables = [
        [
            table
            for root in side
            if root in databases
            for table in find_tables(root, request.label_map)
        ]
        for side in sides
    ]
    annotated = None
    if recorded:
        recordings = _recordings(sides, recorded)
        known = {each.filename: each.path for side in recordings for each in side}
        # A recording that is given twice counts once, and as test data if it is that anywhere.
        wanted = {each.filename: each for each in _sided(*recordings, request)}
        if wanted:
            annotated = annotate(list(wanted.values()), known, request, notes)
    return Sources(
        _sided(files[0], files[1], request), _sided(tables[0], tables[1], request), annotated
    )


def _distinct(roots: Sequence[str | Path]) -> list[Path]:
    paths = [Path(root).expanduser() for root in roots]
    return list({path.resolve(): path for path in paths}.values())


def _prefixes(roots: list[Path]) -> list[str]:
    """File names start with their folder's own name where there are several folders."""
    names = [root.resolve().name for root in roots]
    if len(set(names)) < len(names):
        names = [root.as_posix() for root in roots]
    return [f"{name}/" if len(roots) > 1 else "" for name in names]


def _sided(data: list[Part], test_data: list[Part], request: DataRequest) -> list[Part]:
    """Test data takes the place of the data's own `test/`, and its `train/` is left out."""
    if not request.test_data:
        return sorted(data, key=lambda part: part.split == "test")
    if any(part.split == "test" for part in test_data):
        test_data = [part for part in test_data if part.split != "train"]
    training = [part for part in data if part.split != "test"]
    return training + [replace(part, split="test") for part in test_data]


def _recording_roots(roots: list[Path], request: DataRequest) -> list[Path]:
    if not request.annotations and not request.unlisted_are_call_free:
        return []
    recorded = [root for root in roots if not _is_clip_folder(root, request)]
    if request.annotations and not roots:
        raise InputError(
            "--annotations describes recordings, and --data names none; add their folder"
        )
    # Tables must be about something, however short the files and whatever their folders' names.
    return recorded or (roots if request.annotations else [])


def _is_clip_folder(root: Path, request: DataRequest) -> bool:
    """Whether the files are short, and some folder's name is that of a class."""
    try:
        firsts = _first_of_each_class(find_clip_files(root, []))
    except InputError:
        return False
    flags = {name_key(name) for name in (request.positive_class, request.background_class) if name}
    renames = parse_label_map(request.label_map)
    names = [n for file in firsts for n in (file.class_name, renamed(file.class_name, renames))]
    has_class = any(is_call_name(n) or is_background_name(n) or name_key(n) in flags for n in names)
    return has_class and not any(is_long(file.path) for file in firsts)


def _first_of_each_class(files: list[ClipFile]) -> list[ClipFile]:
    return list({file.class_name: file for file in reversed(files)}.values())


def _clip_files(roots: list[Path], request: DataRequest, notes: list[str]) -> list[ClipFile]:
    files, renames = [], parse_label_map(request.label_map)
    for root, prefix in zip(roots, _prefixes(roots), strict=True):
        is_recording = root.is_file() and is_audio(root)
        found = [] if is_recording else find_clip_files(root, notes)
        may_crop = request.clip_samples is not None and not is_recording
        if not may_crop and all(is_long(file.path) for file in _first_of_each_class(found)):
            raise InputError(
                f"{root} holds recordings, not clips in class folders; give the table of their "
                "calls with --annotations"
            )
        names = {name: renamed(name, renames) for name in {file.class_name for file in found}}
        files += [
            replace(file, filename=prefix + file.filename, class_name=names[file.class_name])
            for file in found
        ]
    return _once_each(files, notes)


def _once_each(files: list[ClipFile], notes: list[str]) -> list[ClipFile]:
    """A clip that is reached twice counts once, and as a test clip if it is that anywhere."""
    kept: dict[str, ClipFile] = {}
    for file in files:
        first = kept.setdefault(target := os.path.realpath(file.path), file)
        if name_key(first.class_name) != name_key(file.class_name):
            raise InputError(
                f"{first.path} and {file.path} are one file, of both the classes "
                f"{first.class_name} and {file.class_name}; give it once"
            )
        if _SPLIT_RANKS[file.split] > _SPLIT_RANKS[first.split]:
            kept[target] = file
    if repeats := len(files) - len(kept):
        notes.append(f"{repeats:,} clip(s) are given more than once, and count once.")
    return list(kept.values())


def _recordings(
    sides: list[list[Path]], recorded: list[Path]
) -> tuple[list[Recording], list[Recording]]:
    """The recordings of the data and of the test data. A file has one name, however it is found."""
    roots = _distinct(recorded)
    names: dict[Path, str] = {}
    by_root: dict[Path, list[Recording]] = {}
    for root, prefix in zip(roots, _prefixes(roots), strict=True):
        found = by_root[root.resolve()] = []
        for name, path in find_recordings(root).items():
            full_name = prefix + name if root.is_dir() else prefix.rstrip("/") or name
            top = name.partition("/")[0].lower()
            filename = names.setdefault(path.resolve(), full_name)
            found.append(Recording(path, filename, top if top in SPLIT_NAMES else None))
    data, test_data = (
        [each for root in side for each in by_root.get(root.resolve(), [])] for side in sides
    )
    return data, test_data
