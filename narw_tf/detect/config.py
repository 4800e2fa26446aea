"""What a user can ask of a scan."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import cast

from narw_tf.errors import InputError
from narw_tf.recordings.clock import DateSpan
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting

OWN_THRESHOLD = "own"
NONE = "none"  # Makes a folder forget a setting.


@dataclass(frozen=True, kw_only=True)
class ScanConfig(Config):
    """The settings of every job that slides a model over recordings."""

    paths: Paths = setting((), "Recordings, or folders of them, on a disk or as URLs.", tuple)
    channels: str | int | Sequence[int] | None = setting(
        None, "The channels to scan, from 1, such as 2 or 1,3-5. Default: all.", list
    )
    start: str | date | None = setting(
        None, "Scan no file that begins earlier by its name: 2024-05-01 or 2024-05-01T06:30."
    )
    end: str | date | None = setting(
        None, "Scan no file that begins after this day, or from this time on."
    )
    timezone: str | None = shared_setting("timezone")
    time_pattern: str | None = shared_setting("time_pattern")
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.paths or self.output_dir):
            raise InputError("the recordings are missing; give a folder or files as arguments")
        self.channel_numbers()
        self.date_span()

    def date_span(self) -> DateSpan | None:
        start, end = (cast(str | None, limit) for limit in (self.start, self.end))
        return DateSpan.parse(start, end) if start or end else None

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

    model: Paths = setting(
        (),
        "A model.keras, or the run folder that holds it. Can be repeated. Default: as last time, "
        "or else bundled.",
        tuple,
    )
    threshold: float | str | Mapping[str, float] | None = setting(
        None,
        "The lowest score reported, or LABEL:VALUE pairs such as upcall:0.8,fin:0.6. 0 gives every "
        "stored peak, own gives each model's own, and a new one never scans again. Default: as "
        "last time, or else own.",
        dict,
    )
    sensitivity_db: float | None = setting(
        None,
        "The recorder's sensitivity, such as -170 where full scale is 170 dB re 1 µPa. "
        "conditions.csv then has levels re 1 µPa. Default: re full scale.",
        float,
        minimum=-300,
        maximum=300,
    )
    deployments: PathLike | None = setting(
        None,
        "A table of each recorder's periods in the water, with their sites, zones and calibration. "
        "Default: as last time.",
        is_path=True,
    )
    scheduler: str | None = setting(
        None, "The address of a Dask scheduler whose workers do the scan, such as tcp://host:8786."
    )
    watch: bool = setting(False, "Keep scanning as files arrive, until Ctrl+C or SIGTERM.", bool)
    on_detection: str | None = setting(
        None, "A program, with any arguments, that gets each new detection as JSON on its input."
    )
    keep_removed: bool | None = setting(
        None,
        "Show the results of files that get deleted, and keep a clip around each detection. "
        "Default: on with --watch, and else as last time.",
        bool,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.models) == 1:
            object.__setattr__(self, "model", self.models[0])
        if self.threshold not in (None, OWN_THRESHOLD):
            object.__setattr__(self, "threshold", _thresholds(self.threshold))

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if isinstance(self.model, str) else cast(tuple[str, ...], self.model)


def _thresholds(given: object) -> float | dict[str, float]:
    """Read one number, text of `LABEL:VALUE` pairs, or a dict."""

    def number(text: str) -> float:
        with suppress(ValueError):
            if 0 <= float(text) <= 1:
                return float(text)
        raise InputError(
            f"--threshold={given} is not allowed; it must be a number from 0 to 1, or pairs such "
            "as upcall:0.8,fin:0.6"
        )

    if isinstance(given, dict):
        return {label: number(value) for label, value in given.items()}
    if ":" not in str(given):
        return number(str(given))
    pairs = (pair.rpartition(":") for pair in str(given).split(","))
    return {label.strip(): number(value) for label, _, value in pairs}
