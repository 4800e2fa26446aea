"""The output folder of every command, and writing files so that a kill never leaves half of one."""

import csv
import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from narw_tf.errors import InputError
from narw_tf.logins import is_url
from narw_tf.settings import PathLike

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.json"  # Written last, so it marks a finished job.

_REPLACE_TRIES = 10
_OWN_FILES = ".files.json"
_WAY_OUT = "choose another --output_dir, or pass --overwrite"
# A cell that a spreadsheet would run. Apostrophes before it count, so that one can be taken off.
# Spreadsheets also split a line at semicolons and tabs, whatever its quotes say.
_CELL_START, _SIGN = r"(?:^|(?<=[;\t\r\n]))", r"""(?='*(?:"|[^\S\t\r\n])*[=+\-@])"""
_UNGUARDED = re.compile(rf"{_CELL_START}{_SIGN}|^(?='*[\t\r])")
_GUARD = re.compile(rf"{_CELL_START}'{_SIGN}|^'(?='*[\t\r])")
_MAY_NEED_GUARD = re.compile(r"""^[\s'"=+\-@]|[;\t\r\n]""")
# What shows that a folder whose config.json is lost belongs to another command.
_SIGNS = ("model.keras", "scores.sqlite", "effort.csv", "report.html")


@dataclass(frozen=True)
class Result:
    """The output folder of a job, and the content of its `metrics.json`."""

    output_dir: Path
    metrics: dict[str, Any]


@dataclass(frozen=True)
class OutputFolder:
    """A folder that belongs to one command with one set of settings.

    Attributes:
        identity: The `command`, and the settings and inputs that determine the result.
        record: Further entries for `config.json`, which may differ when a job is resumed.
        products: The names or glob patterns of the files that the job always writes. Overwriting
            removes these and its `own_files`, and never a folder's other content.
    """

    path: Path
    identity: Mapping[str, Any]
    record: Mapping[str, Any]
    products: Sequence[str]
    overwrite: bool

    @property
    def config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self.record, **self.identity}

    @property
    def own_files(self) -> "OwnFiles":
        return OwnFiles(self.path)

    def finished(self, files: Iterable[str] = (), keys: Iterable[str] = ()) -> Result | None:
        """The result, if this job has finished here and these files and metrics are still there.

        Raises:
            InputError: If the folder holds something else.
        """
        if self._holds_this_job() and all((self.path / name).exists() for name in files):
            with suppress(InputError):  # Metrics that are missing or damaged are made again.
                metrics = read_json(self.path / METRICS_FILE)
                if metrics.keys() >= set(keys):
                    return Result(self.path, metrics)
        return None

    def finish(self, metrics: Mapping[str, Any]) -> Result:
        """Write `metrics.json`, which marks the job as finished."""
        write_json(self.path / METRICS_FILE, {"format_version": FORMAT_VERSION, **metrics})
        return Result(self.path, read_json(self.path / METRICS_FILE))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other processes while the job writes to it."""
        with locked(self.path):
            if not self._holds_this_job():
                self._start_afresh()
            yield

    def _start_afresh(self) -> None:
        for pattern in (METRICS_FILE, *self.products):
            for path in list(self.path.glob(pattern)):
                if not path.is_dir():
                    _remove(path, self.path)
        self.own_files.remove()
        write_json(self.path / CONFIG_FILE, self.config)

    def _holds_this_job(self) -> bool:
        """Whether the job goes on from what is here. Raises if something else is in the way."""
        stored: dict[str, Any] = {}
        with suppress(InputError):
            stored = read_json(self.path / CONFIG_FILE)
        if not isinstance(stored.get("format_version"), int):
            stored = {}
        self._require_own_command(stored.get("command"))
        if self.overwrite:
            return False
        if not stored:
            self._require_free_names()
            return False
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer narw_tf; upgrade, or {_WAY_OUT}")
        for name, value in json.loads(json.dumps(dict(self.identity))).items():
            if stored.get(name) != value:
                raise InputError(
                    f"{self.path} holds results for {name}={stored.get(name)}, not {value}; "
                    f"{_WAY_OUT}"
                )
        return True

    def _require_own_command(self, owner: str | None) -> None:
        command = self.identity["command"]
        signs = [
            name for name in _SIGNS if name not in self.products and (self.path / name).exists()
        ]
        if owner is None and signs and self.overwrite:
            owner = f"the one that wrote {signs[0]}"
        if owner not in (None, command):
            raise InputError(
                f"{self.path} holds the results of another command, {owner}, which {command} "
                "never replaces; choose another --output_dir"
            )

    def _require_free_names(self) -> None:
        """Name everything that --overwrite would remove from a folder that is not ours."""
        names = (CONFIG_FILE, METRICS_FILE, *self.products)
        if taken := [name for name in names if any(self.path.glob(name))]:
            raise InputError(
                f"{self.path} holds {', '.join(taken)}, not from a narw_tf job or with a damaged "
                f"{CONFIG_FILE}; {_WAY_OUT} to delete all of those"
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder, and hold it against other processes that would write results to it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock", timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(
            f"{folder} is in use by another process; wait, or choose another --output_dir"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}); choose another --output_dir"
        ) from None
    with lock:
        try:
            yield
        except OSError as error:  # A full disk, or a table that a spreadsheet holds open.
            raise InputError(
                f"cannot write the results in {folder} ({error}); make room or close them, "
                "and repeat the command without --overwrite"
            ) from None


@dataclass(frozen=True)
class OwnFiles:
    """The list of the files that commands have written into the sub-folders of an output folder.

    Names are POSIX paths relative to the folder. A file that is not listed is the user's.
    """

    folder: Path

    def names(self) -> set[str]:
        if not (self.folder / _OWN_FILES).exists():
            return set()
        listed = read_json(self.folder / _OWN_FILES, "delete it").get("files", ())
        # The list travels with the folder, and must not reach outside it.
        return {name for name in listed if not Path(name).anchor and ".." not in Path(name).parts}

    def add(self, names: Iterable[str]) -> None:
        """List files that are about to be written, and make their sub-folders."""
        listed, names = self.names(), set(names)
        if not names <= listed:
            self._save(listed | names)
        for parent in {(self.folder / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)

    def remove(self, prefix: str = "", *, keep: Iterable[str] = ()) -> None:
        """Delete the listed files whose names begin with `prefix`, and folders left empty."""
        listed = self.names()
        outdated = {name for name in listed if name.startswith(prefix)} - set(keep)
        for name in outdated:
            _remove(self.folder / name, self.folder)
        if outdated:
            self._save(listed - outdated)

    def _save(self, names: set[str]) -> None:
        write_text(self.folder / _OWN_FILES, json.dumps({"files": sorted(names)}, indent=0))


def _remove(path: Path, folder: Path) -> None:
    """Delete a file, and the sub-folders of `folder` that this leaves empty."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in path.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()


def output_path(output_dir: PathLike | None, title: str, identity: Mapping[str, Any]) -> Path:
    """The folder that the user chose, or else one under `runs/` that only this job uses."""
    if is_url(str(output_dir)):
        raise InputError(f"--output_dir={output_dir} is a URL; give a folder on a disk")
    digest = hashlib.sha256(json.dumps(dict(identity), sort_keys=True).encode()).hexdigest()
    return Path(output_dir or f"runs/{title}_{digest[:6]}").expanduser()


def read_json(path: Path, remedy: str = "repeat the command with --overwrite") -> dict[str, Any]:
    """Read a JSON object, such as `config.json`. Raises InputError if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}); {remedy}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged, or not from narw_tf; {remedy}")
    return content


@contextmanager
def replaced_atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has finished."""
    scratch = path.with_name(f".partial.{path.name}")
    try:
        yield scratch
        for _ in range(_REPLACE_TRIES - 1):
            with suppress(PermissionError):  # Windows refuses while anyone reads the file.
                scratch.replace(path)
                return
            time.sleep(0.05)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replaced_atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table, with every cell through `as_text`."""
    with (
        replaced_atomically(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([as_text(cell) for cell in row] for row in rows)


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _MAY_NEED_GUARD.search(cell):
        return _UNGUARDED.sub("'", cell)
    return cell


def from_text(cell: str) -> str:
    """Take off the apostrophes that `as_text` has put in."""
    return _GUARD.sub("", cell) if "'" in cell else cell
