"""Finding clips in folders that hold one sub-folder per class."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from narw_tf.audio.reading import AUDIO_SUFFIXES
from narw_tf.errors import InputError

_SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx")
_SPLIT_NAMES = ("train", "test")
_LAYOUT = "it should hold one sub-folder of WAV, FLAC or AIFF clips per class"


@dataclass(frozen=True)
class ClipFile:
    path: Path
    filename: str
    class_name: str
    split: str | None  # "train" or "test", where the folder says so.


def find_clip_files(root: Path, notes: list[str]) -> list[ClipFile]:
    """List the clips under `root` in a fixed order, and add what is left out to `notes`."""
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {cause}; {_LAYOUT}")
    folders = _sub_folders(root)
    if any(folder.name.lower() in _SPLIT_NAMES and _sub_folders(folder) for folder in folders):
        class_folders: list[tuple[Path, str | None]] = [
            (class_folder, folder.name.lower())
            for folder in folders
            if folder.name.lower() in _SPLIT_NAMES
            for class_folder in _sub_folders(folder)
        ]
    else:
        class_folders = [(folder, None) for folder in folders]

    everything = list(_walk(root, set()))
    clips = []
    for folder, split in class_folders:
        prefix = f"{folder}{os.sep}"
        paths = [
            path
            for path in everything
            if str(path).startswith(prefix) and path.suffix.lower() in AUDIO_SUFFIXES
        ]
        if not paths:
            raise InputError(f"{folder} holds no WAV, FLAC or AIFF clips; add some, or remove it")
        clips += [
            ClipFile(path, path.relative_to(root).as_posix(), folder.name.strip(), split)
            for path in paths
        ]
    if not clips:
        raise InputError(f"{root} has no class folders; {_LAYOUT}")
    if left_out := sorted(set(everything) - {clip.path for clip in clips}):
        notes.append(
            f"Left out {len(left_out)} file(s) that are not audio in a class folder, "
            f"such as {left_out[0]}."
        )
    return clips


def _entries(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"cannot list {folder} ({error.strerror}); check its access") from None
    return [
        folder / name
        for name in names
        if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES
    ]


def _sub_folders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Every file, following links to folders, but not in a circle."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        else:
            yield entry
