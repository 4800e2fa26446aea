"""Where audio lies: listing files and opening their bytes. Nothing else opens audio by path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from narw_tf.errors import InputError
from narw_tf.settings import PathLike

AUDIO_SUFFIXES = (".wav", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".ogg", ".mp3")
FORMAT_NAMES = "WAV, RF64, W64, FLAC, AIFF, OGG or MP3"
MAX_FILES = 5_000_000

_SYSTEM_NAMES = (
    *("thumbs.db", "desktop.ini", "__macosx"),
    *("$recycle.bin", "system volume information", "lost+found", "@eadir"),
)


def absolute(path: PathLike) -> Path:
    """Return the full path. A link to a file keeps its own name, which may hold the time."""
    given = Path(path).expanduser()
    return given.resolve() if given.is_dir() else given.parent.resolve() / given.name


def exists(path: Path) -> bool:
    return os.path.isfile(path)


def size_and_version(path: Path) -> tuple[int, str]:
    """Return a file's size in bytes, and a text that changes when the file does."""
    try:
        status = path.stat()
    except OSError:  # Such as a broken link. Reading it will say why.
        return 0, "0:0"
    return status.st_size, f"{status.st_size}:{status.st_mtime_ns}"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file for reading. Raises InputError if that, or a read, fails."""
    try:
        if path.is_fifo():  # Opening it would wait for ever.
            raise InputError(f"{path} is a pipe; save its audio to a file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); replace or remove it") from None


def find_audio(root: Path) -> dict[str, Path]:
    """The audio files under `root`, or `root` itself, by their POSIX names relative to it.

    Raises:
        InputError: If there is none.
    """
    if not root.exists():
        raise InputError(f"{root} does not exist; give a recording, or a folder of them")
    if not root.is_dir():
        if not is_audio(root):
            raise InputError(f"{root} is not a {FORMAT_NAMES} file; give one, or a folder of them")
        return {root.name: root}
    found = {path.relative_to(root).as_posix(): path for path in walk(root) if is_audio(path)}
    if not found:
        raise InputError(f"{root} holds no {FORMAT_NAMES} file; give the folder of the recordings")
    return found


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def walk(root: Path) -> Iterator[Path]:
    """Every file in a fixed order, following links to folders, but not in a circle."""
    for count, path in enumerate(_walk(root, set()), start=1):
        if count > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES:,} files; give one of its sub-folders")
        yield path


def entries(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden and system files."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"cannot list {folder} ({error.strerror}); check its access") from None
    return [
        folder / name
        for name in names
        if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES
    ]


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        else:
            yield entry
