"""Writing the tables that follow from the verdicts: one writer at a time, and no edit lost."""

import csv
import hashlib
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import filelock

from narw_tf.errors import InputError
from narw_tf.outputs import as_text, replaced_atomically

Rows = Mapping[Any, Sequence[object]]  # By a key that sorts them. An empty row is left out.

_log = logging.getLogger(__name__)


class InReviewError(InputError):
    """A review holds the folder."""


class Table:
    """A CSV file whose lines are kept, so that a verdict has only its own made anew.

    Attributes:
        digest: Of the content that review wrote last. Any other content is a user's edit.
    """

    def __init__(self, path: Path, header: Sequence[str], digest: str | None) -> None:
        self.path, self.digest = path, digest
        # A writer's `writerow` returns what its file's `write` does.
        self._writer = csv.writer(SimpleNamespace(write=str))
        self._header = self._line(header)
        self._lines: dict[Any, bytes] = {}
        self._order: list[Any] = []
        self._stamp: tuple[int, int] | None = None

    def reset(self, rows: Rows) -> None:
        self._lines, self._order = {}, []
        self.update(rows)

    def update(self, rows: Rows) -> None:
        self._order += [key for key in rows if key not in self._lines]
        self._order.sort()
        self._lines |= {key: self._line(row) if row else b"" for key, row in rows.items()}

    def write(self) -> None:
        """Bring the file up to date. If someone has edited it, that version is kept aside."""
        content = b"".join([self._header, *map(self._lines.__getitem__, self._order)])
        try:
            old, new = self._digest_on_disk(), _digest(content)
            if old not in (None, new, self.digest):
                copy = self.path.with_suffix(f".edited-{old}.csv")
                shutil.copyfile(self.path, copy)
                _log.warning(
                    f"Warning: {self.path} was not as review left it, and is written anew. That "
                    f"version is kept as {copy}."
                )
            if old != new:
                with replaced_atomically(self.path) as scratch:
                    scratch.write_bytes(content)
            self.digest, self._stamp = new, self._stamp_on_disk()
        except OSError as error:
            raise InputError(
                f"cannot write {self.path} ({error.strerror}); close it in other programs, and "
                "check the disk. The verdicts are safe in review.sqlite"
            ) from None

    def remove(self) -> None:
        """Delete the file, unless it has been edited."""
        with suppress(OSError):
            if self._digest_on_disk() == self.digest:
                self.path.unlink()

    def _line(self, row: Sequence[object]) -> bytes:
        line: str = self._writer.writerow([cell and as_text(cell) for cell in row])
        return line.encode(errors="backslashreplace")

    def _stamp_on_disk(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _digest_on_disk(self) -> str | None:
        if not self.path.exists():
            return None
        is_untouched = self._stamp == self._stamp_on_disk()
        return self.digest if is_untouched else _digest(self.path.read_bytes())


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold a folder against another review. `detect` has its own lock, and may run meanwhile."""
    # It waits a moment, as `detect` takes this lock to renew presence.csv.
    lock = filelock.FileLock(folder / ".review.lock", timeout=0.3, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InReviewError(
            f"{folder} is open in another review, which keeps its tables current; use that one's "
            "page, or stop it first"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}); copy it to where you can"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
