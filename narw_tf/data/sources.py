"""Reading what `--data` and `--test_data` name into one set of clips."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from narw_tf.data.folders import ClipFile, find_clip_files


def find_all(roots: Sequence[str], notes: list[str]) -> list[ClipFile]:
    """The clips of several folders. Their file names then start with the folder's own name."""
    paths = list(
        {Path(root).expanduser().resolve(): Path(root).expanduser() for root in roots}.values()
    )
    if len(paths) == 1:
        return find_clip_files(paths[0], notes)
    names = [path.resolve().name for path in paths]
    prefixes = names if len(set(names)) == len(names) else [path.as_posix() for path in paths]
    return [
        replace(file, filename=f"{prefix}/{file.filename}")
        for path, prefix in zip(paths, prefixes, strict=True)
        for file in find_clip_files(path, notes)
    ]


def find_test_files(roots: Sequence[str], notes: list[str]) -> list[ClipFile]:
    """The clips to score: all of a plain folder, and the `test/` of one that is split."""
    files = find_all(roots, notes)
    if any(file.split == "test" for file in files):
        return [file for file in files if file.split != "train"]
    return files
