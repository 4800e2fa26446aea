"""A reviewed folder as review reads it, and its log and reviewers' names as review stores them."""

import getpass
import hashlib
import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from narw_tf.scan import review_log
from narw_tf.scan.folder import upgrade
from narw_tf.scan.results import ScanResults, read_results, revision
from narw_tf.scan.verdicts import Verdicts, read_verdicts
from narw_tf.search.ranking import with_reserve


class Opened(NamedTuple):
    """A folder's verdicts, and the `revision` of the scan that they lie on."""

    verdicts: Verdicts
    revision: str


def read_folder(folder: Path, time_pattern: str | None) -> Opened:
    """Read a folder's scan and verdicts, and change nothing in it."""
    before = revision(folder)
    return Opened(read_verdicts(folder, read_scan(folder, time_pattern)), before)


def store(folder: Path, verdicts: Verdicts, **settings: Any) -> None:
    """Log the entries that have come from a table or a merge since the log was read."""
    upgrade(folder)
    review_log.append(folder, verdicts.entries[review_log.length(folder) :], **settings)


def read_scan(folder: Path, time_pattern: str | None) -> ScanResults:
    return with_reserve(folder, read_results(folder, time_pattern))


def remembered_name(settings: Mapping[str, Mapping[str, str]]) -> str:
    return settings.get("reviewers", {}).get(_login(), "")


def remembering(settings: Mapping[str, Mapping[str, str]], reviewer: str) -> dict[str, str]:
    """The names that a folder remembers, with this login's. A colleague's copy asks for theirs."""
    return {**settings.get("reviewers", {}), _login(): reviewer}


def _login() -> str:
    user = ""
    with suppress(OSError, KeyError, ImportError):  # A container's user may have no name.
        user = getpass.getuser()
    return hashlib.sha256(repr((user, platform.node())).encode()).hexdigest()[:12]
