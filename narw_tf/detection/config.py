"""What a user can ask of a scan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class ScanConfig(Config):
    """The settings of every job that slides a model over recordings."""

    paths: Paths = setting((), "Recordings, or folders of them.", tuple)
    model: PathLike = shared_setting("model", "bundled")
    channels: str | int | Sequence[int] | None = setting(
        None, "The channels to scan, from 1, such as 2 or 1,3-5. Default: all.", list
    )
    timezone: str | None = shared_setting("timezone")
    time_pattern: str | None = shared_setting("time_pattern")
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.paths:
            raise InputError("the recordings are missing; give a folder or files as arguments")
        self.channel_numbers()

    @property
    def roots(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.paths)

    def channel_numbers(self) -> list[int] | None:
        """Ascending and from 1, or None for all."""
        if self.channels is None or self.channels == "all":
            return None
        numbers: set[int] = set()
        for part in str(self.channels).split(","):
            found = re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", part)
            first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
            if not 1 <= first <= last:
                raise InputError(
                    f"--channels={self.channels} is not allowed; count from 1, as in 2 or 1,3-5"
                )
            numbers.update(range(first, last + 1))
        return sorted(numbers)


@dataclass(frozen=True, kw_only=True)
class DetectConfig(ScanConfig):
    """The settings of `scan_recordings`, named as the flags of `python -m narw_tf.detect`."""

    threshold: float | None = setting(
        None,
        "The lowest score reported; 0 gives every stored peak. A new one never scans again. "
        "Default: the model's detection_threshold.",
        float,
        minimum=0,
        maximum=1,
    )
    scheduler: str | None = setting(
        None, "The address of a Dask scheduler whose workers do the scan, such as tcp://host:8786."
    )
