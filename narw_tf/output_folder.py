"""A folder that belongs to one command with one set of settings."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from narw_tf.errors import InputError
from narw_tf.files import write_json

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.json"  # Written last, so it marks a finished job.
_WAY_OUT = "choose another --output_dir, or pass --overwrite"


@dataclass(frozen=True)
class OutputFolder:
    """Decides whether a job starts, resumes, is done already or must be refused.

    Attributes:
        identity: The settings and inputs that determine the result, as JSON values.
        record: Further entries for `config.json`, which may differ between attempts.
        products: The names that the job writes, and the only ones that overwriting removes.
    """

    path: Path
    identity: Mapping[str, Any]
    record: Mapping[str, Any]
    products: Sequence[str]
    overwrite: bool

    def is_finished(self) -> bool:
        return not self.overwrite and self._holds_this_job() and (self.path / METRICS_FILE).exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other processes while the job writes to it."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use by another process; wait, or choose another --output_dir"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path} ({error.strerror}); choose another --output_dir"
            ) from None
        try:
            if self.overwrite or not self._holds_this_job():
                self._start_afresh()
            yield
        finally:
            lock.release()

    def _start_afresh(self) -> None:
        for name in (METRICS_FILE, *self.products):
            product = self.path / name
            if product.is_dir() and not product.is_symlink():
                shutil.rmtree(product)
            else:
                product.unlink(missing_ok=True)
        config = {"format_version": FORMAT_VERSION, **self.record, **self.identity}
        write_json(self.path / CONFIG_FILE, config)

    def _holds_this_job(self) -> bool:
        """Whether the job was started here before. Raises if something else is in the way."""
        if not (self.path / CONFIG_FILE).exists():
            self._require_free_names()
            return False
        stored = self._stored_config()
        for name, value in json.loads(json.dumps(dict(self.identity))).items():
            if stored.get(name) != value:
                raise InputError(
                    f"{self.path} holds results for {name}={stored.get(name)}, not {value}; "
                    f"{_WAY_OUT}"
                )
        return True

    def _require_free_names(self) -> None:
        """Name everything that --overwrite would remove from a folder that is not ours."""
        names = (CONFIG_FILE, METRICS_FILE, *self.products)
        if taken := [name for name in names if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} holds {', '.join(taken)}, not from a narw_tf job; choose another "
                "--output_dir, or pass --overwrite to delete all of those"
            )

    def _stored_config(self) -> dict[str, Any]:
        try:
            stored: dict[str, Any] = json.loads((self.path / CONFIG_FILE).read_bytes())
            is_newer = stored["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            self._require_free_names()
            raise
        if is_newer:
            raise InputError(f"{self.path} was written by a newer narw_tf; upgrade, or {_WAY_OUT}")
        return stored


def default_path(title: str, identity: Mapping[str, Any]) -> Path:
    """A folder under `runs/` that only this job uses."""
    digest = hashlib.sha256(json.dumps(dict(identity), sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{title}_{digest[:6]}"
