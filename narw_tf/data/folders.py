"""Finding clips in folders that hold one sub-folder per class."""

import os
from dataclasses import dataclass
from pathlib import Path

from narw_tf.errors import InputError
from narw_tf.recordings.storage import FORMAT_NAMES, entries, is_audio, walk

SPLIT_NAMES = ("train", "test")
_LAYOUT = "give one sub-folder of clips per class, or recordings with --annotations"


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
    if any(folder.name.lower() in SPLIT_NAMES and _sub_folders(folder) for folder in folders):
        class_folders: list[tuple[Path, str | None]] = [
            (class_folder, folder.name.lower())
            for folder in folders
            if folder.name.lower() in SPLIT_NAMES
            for class_folder in _sub_folders(folder)
        ]
    else:
        class_folders = [(folder, None) for folder in folders]

    everything = list(walk(root))
    clips = []
    for folder, split in class_folders:
        prefix = f"{folder}{os.sep}"
        paths = [path for path in everything if str(path).startswith(prefix) and is_audio(path)]
        if not paths:
            raise InputError(f"{folder} holds no {FORMAT_NAMES} clips; add some, or remove it")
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


def _sub_folders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]
