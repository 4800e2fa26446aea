"""Where audio lies: listing files and opening their bytes. Nothing else opens audio by path.

A `Path` here may be a `Url`, which `as_path` makes of text such as `s3://bucket/site`.
"""

import io
import os
import re
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePath
from typing import BinaryIO, TypeVar, cast

from narw_tf.errors import InputError
from narw_tf.logins import is_url, without_credentials
from narw_tf.recordings import urls
from narw_tf.recordings.clock import start_time
from narw_tf.recordings.urls import FetchError as FetchError
from narw_tf.recordings.urls import Stat, Url
from narw_tf.settings import PathLike, usable_path

Item = TypeVar("Item")
Answer = TypeVar("Answer")

AUDIO_SUFFIXES = (".wav", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".ogg", ".mp3")
FORMAT_NAMES = "WAV, RF64, W64, FLAC, AIFF, OGG or MP3"
KEPT_ENDING = ".kept.flac"  # Our own clips, which are no recordings wherever they lie.
MAX_FILES = 5_000_000
REMOTE_READERS = 8  # Each mostly waits for an answer.

# Audio that cannot be read here, and the program that converts it to WAV.
_OTHER_AUDIO = {
    ".sud": "SoundTrap Host",
    **dict.fromkeys((".wac", ".w4v"), "Kaleidoscope"),
    **dict.fromkeys((".dsg", ".dtg", ".hrp", ".mseed", ".sio"), "the recorder's own software"),
    **dict.fromkeys(
        (
            *(".aac", ".amr", ".ape", ".au", ".bwf", ".caf", ".m4a", ".mp2", ".oga", ".opus"),
            *(".pcm", ".shn", ".snd", ".sph", ".wave", ".wma", ".wv"),
        ),
        "a program such as FFmpeg",
    ),
}
_PACKED_ENDINGS = (".zip", ".gz", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz", ".rar")
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")
_SYSTEM_NAMES = (
    *("thumbs.db", "desktop.ini", "__macosx"),
    *("$recycle.bin", "system volume information", "lost+found", "@eadir"),
)


@dataclass(frozen=True)
class StoredAudio:
    """An audio file that lies in memory or in a database. Every reader takes it for a path.

    Attributes:
        name: What errors call it. Two with one name are equal.
        load: Returns the file's bytes, or None if it is not there. Any thread may call it.
    """

    name: str
    load: Callable[[], bytes | None] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name


def stored_audio(name: str, load: Callable[[], bytes | None]) -> Path:
    """Return a `StoredAudio` under the type that the readers take."""
    return cast(Path, StoredAudio(name, load))


def as_path(path: PathLike, setting: str | None = None) -> Path:
    """Return the path or URL that a text names. With `setting`, an unusable one raises."""
    if isinstance(path, Url | StoredAudio):
        return cast(Path, path)
    text = os.fspath(path)
    if text.startswith("file://"):
        text = re.sub(r"^file://(?:/(?=[A-Za-z]:))?", "", text)  # As in file:///C:/audio.
    if is_url(text):
        return cast(Path, Url(without_credentials(text, remember=True)))
    if os.name != "nt":  # The reverse of `printable`.
        text = _ESCAPED_BYTE.sub(lambda found: chr(int(found[1], 16)), text)
    return usable_path(setting, text) if setting else Path(os.path.expanduser(text))


def absolute(path: PathLike) -> Path:
    """Return the full path. A link to a file keeps its own name, which may hold the time."""
    given = as_path(path)
    if is_remote(given):
        return given
    return given.resolve() if given.is_dir() else given.parent.resolve() / given.name


def is_remote(path: Path) -> bool:
    return isinstance(path, Url)


def exists(path: Path) -> bool:
    """Whether a file is there. A URL is taken to be, as only reading it could tell."""
    if isinstance(path, StoredAudio):
        return path.load() is not None
    return is_remote(path) or os.path.isfile(path)


def stat(path: Path) -> Stat:
    """Return a file's state. That of a URL from a listing is the listing's."""
    if isinstance(path, Url):
        return urls.stat(path)[1]
    if isinstance(path, StoredAudio):
        content = path.load() or b""
        return Stat(len(content), f"{len(content)}:{zlib.crc32(content)}")
    try:
        status = path.stat()
    except OSError:  # Such as a broken link. Reading it will say why.
        return Stat(0, "0:0")
    return Stat(status.st_size, f"{status.st_size}:{status.st_mtime_ns}", status.st_mtime)


@contextmanager
def open_bytes(path: Path, *, whole: bool = False) -> Iterator[BinaryIO]:
    """Open a file for reading. Raises InputError if that, or a read, fails.

    Args:
        whole: Whether all will be read, so that a URL is worth reading ahead.
    """
    if isinstance(path, Url):
        with urls.open_url(path, whole=whole) as file:
            yield file
        return
    if isinstance(path, StoredAudio):
        content = path.load()
        if content is None:
            raise InputError(f"no audio of {path} was kept; bring the recording back")
        yield io.BytesIO(content)
        return
    try:
        if path.is_fifo():  # Opening it would wait for ever.
            raise InputError(f"{path} is a pipe; save its audio to a file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); replace or remove it") from None


@contextmanager
def skipping_faults() -> Iterator[None]:
    """Leave the block if a file is bad or gone. One that could not be fetched may be neither."""
    try:
        yield
    except FetchError:
        raise
    except InputError:
        pass


def read_ahead(
    read: Callable[[Item], Answer], items: Iterable[Item], path_of: Callable[[Item], Path]
) -> Iterator[Answer]:
    """Yield `read(item)` in order, and wait for several URLs at once."""
    running: deque[Future[Answer]] = deque()
    pool = ThreadPoolExecutor(REMOTE_READERS, "fetch")
    try:
        for item in items:
            if running or is_remote(path_of(item)):
                running.append(pool.submit(read, item))
            else:
                yield read(item)
            if len(running) > 2 * REMOTE_READERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def list_files(root: Path) -> list[Path]:
    """Return the files of any kind under `root`, or `root` itself if it is a file."""
    return list(walk(root)) if is_remote(root) or root.is_dir() else [root] * root.exists()


def find_audio(
    root: Path, *, may_be_empty: bool = False, files: Sequence[Path] | None = None
) -> dict[str, Path]:
    """Return the audio files under `root`, or `root` itself, by their POSIX names relative to it.

    Args:
        files: The result of `list_files(root)`, if it is at hand.

    Raises:
        InputError: If there is none, unless `root` may be empty.
    """
    files = list_files(root) if files is None else files
    found = {name_under(root, path): path for path in files if is_audio(path)}
    if found or may_be_empty:
        return found
    for warning in passed_over_warnings(files):
        raise InputError(f"{root} holds no {FORMAT_NAMES} file: {warning.removesuffix('.')}")
    if list(files) == [root]:
        raise InputError(f"{root} is not a {FORMAT_NAMES} file; give one, or a folder of them")
    if not (files or root.exists()):
        raise InputError(f"{root} does not exist; give a recording, or a folder of them")
    raise InputError(f"{root} holds no {FORMAT_NAMES} file; give the folder of the recordings")


def passed_over_warnings(files: Sequence[Path]) -> Iterator[str]:
    """Yield a sentence for each kind of file in a listing that seems to hold unreadable audio.

    That is a known format, or an archive or other file that is named like a recording. A file is
    no loss if one of the same name, but for its ending, can be read.
    """
    others = [path for path in files if not is_audio(path)]
    converted = {path.stem for path in files if is_audio(path)} if others else set()
    by_ending = defaultdict(list)
    for path in others:
        ending, inner = path.suffix.lower(), PurePath(path.stem)
        if ending in _PACKED_ENDINGS:
            is_recording = inner.suffix.lower() in (*AUDIO_SUFFIXES, *_OTHER_AUDIO)
            is_lost = inner.stem not in converted and (is_recording or start_time(path.name))
        else:
            is_raw = ending in (".bin", ".dat", ".raw") and start_time(path.name)
            is_lost = path.stem not in converted and (ending in _OTHER_AUDIO or is_raw)
        if is_lost:
            by_ending[ending].append(path.name)
    for ending, names in by_ending.items():
        program = _OTHER_AUDIO.get(ending, "the recorder's own software")
        remedy = "unpack them" if ending in _PACKED_ENDINGS else f"convert them with {program}"
        yield (
            f"{len(names):,} {ending} file(s), such as {names[0]}, cannot be read and were passed "
            f"over; {remedy}."
        )


def may_fill(root: Path) -> bool:
    """Whether `root` exists, or else its bucket, as a bucket has no empty folders."""
    return urls.has_bucket(root) if isinstance(root, Url) else root.exists()


def files_after(path: Path, roots: Iterable[Path] = ()) -> list[Path]:
    """List a recorder's newest file behind a URL, and what may have come since under its root."""
    root = next((root for root in roots if path.parts[: len(root.parts)] == root.parts), None)
    return cast(list[Path], urls.next_to(cast(Url, path), cast(Url | None, root)))


def require_server(path: Path) -> None:
    """Raise FetchError if a URL's server does not answer at all."""
    if isinstance(path, Url):
        urls.require_server(path)


def printable(name: str) -> str:
    r"""Return a name as the tables spell it. A byte that is no UTF-8 becomes text like `\udce9`."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def name_under(root: Path, path: Path) -> str:
    return "/".join(path.parts[len(root.parts) :]) or path.name


def name_below(depth: int, path: Path) -> str:
    """Return a relative name without the first `depth` parts. It is unique also across disks."""
    return "/".join(filter(None, (part.strip("/\\") for part in path.parts[depth:])))


def shared_depth(roots: Iterable[Path]) -> int:
    """Return how many parts all the paths begin with."""
    levels = zip(*(root.parts for root in roots), strict=False)
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.name.endswith(KEPT_ENDING)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def walk(root: Path) -> Iterator[Path]:
    """Every file in a fixed order, following links to folders, but not in a circle."""
    if isinstance(root, Url):
        files = cast(Iterable[Path], sorted(url for url in urls.find(root) if url.listed))
        files = (file for file in files if not any(map(is_hidden, file.parts[len(root.parts) :])))
    else:
        files = _walk(root, set())
    for count, path in enumerate(files, start=1):
        if count > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES:,} files; give one of its sub-folders")
        yield path


def entries(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden and system files."""
    if isinstance(folder, Url):
        return [cast(Path, url) for url in sorted(urls.entries(folder)) if not is_hidden(url.name)]
    return [folder / name for name in sorted(names_in(folder)) if not is_hidden(name)]


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError as error:
        raise InputError(f"cannot list {folder} ({error.strerror}); check its access") from None


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        else:
            yield entry
