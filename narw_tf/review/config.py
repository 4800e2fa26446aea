"""What a user can ask of a review."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from narw_tf.errors import InputError
from narw_tf.presence.rule import MIN_USABLE_S, Rule
from narw_tf.recordings.clock import parse_zone, start_time
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting

DEFAULT_PORT = 8765
_MAX_HZ = 400_000


@dataclass(frozen=True, kw_only=True)
class ReviewConfig(Config):
    """The settings of `serve_review`, named as the flags of `python -m narw_tf.review`.

    The folder remembers `reviewer`, `timezone`, `deployments`, `time_pattern`, `recordings` and the
    rule for presence, so that opening it again without them does not change its presence table.
    """

    directory: PathLike | None = setting(None, "The output of detect or search.", is_path=True)
    port: int | None = setting(
        None,
        f"The page's port on 127.0.0.1; 0 takes any. Default: {DEFAULT_PORT}, or else a free one.",
        int,
        minimum=0,
        maximum=65535,
    )
    serve: bool = setting(
        True, "--noserve only brings reviewed.csv and presence.csv up to date.", bool
    )
    timezone: str | None = setting(
        None,
        "The zone in which days are counted, such as -05:00 or America/Halifax. It moves no call. "
        "Default: as last time, or else the recorder's.",
    )
    deployments: PathLike | None = setting(
        None,
        "A table of each recorder's periods in the water, with their sites, zones and calibration. "
        "Default: as last time.",
        is_path=True,
    )
    time_pattern: str | None = setting(
        None,
        "The start time in recordings' names, such as %d%m%y-%H%M%S, where detect found none.",
    )
    min_calls: int | None = setting(
        None,
        "The confirmed calls that make a day DETECTED. Default: as last time, or else "
        f"{Rule.min_calls}.",
        int,
        minimum=1,
        maximum=1_000_000,
    )
    recordings: PathLike | None = setting(
        None, "The folder of the recordings, if they have moved or with --detections.", is_path=True
    )
    min_effort_hours: float | None = setting(
        None,
        "The usable hours that a day needs to be NOT_DETECTED. Default: as last time, or else half "
        f"of what the recorder usually records a day, and at least {MIN_USABLE_S // 60} minutes.",
        float,
        minimum=0,
        maximum=24,
    )
    max_delay_s: float | None = setting(
        None,
        "How far apart one call may reach the channels of an array, or the recorders of a site: "
        "their distance over 1,500 m/s. Default: as last time, or else 0, at which only windows "
        "that overlap are one call.",
        float,
        minimum=0,
        maximum=600,
    )
    spreading: float | None = setting(
        None,
        "N in a call's loss of N × log10(range) dB, for listening_area: 10 is cylindrical and 20 "
        f"spherical. Default: as last time, or else {Rule.spreading:g}.",
        float,
        minimum=5,
        maximum=40,
    )
    reviewer: str | None = setting(
        None,
        "The name for your verdicts. Default: as last time, or else the page asks.",
    )
    merge: Paths | None = setting(
        None, "A colleague's reviewed folder, whose verdicts are added. Can be repeated.", tuple
    )
    detections: PathLike | None = setting(
        None,
        "Another tool's table of detections, or a folder of them, to review in a new folder. It "
        "needs --recordings.",
        is_path=True,
    )
    band_hz: str | Sequence[float] | None = setting(
        None, "LOW,HIGH: the band in which to show --detections. Default: 50,400.", list
    )
    label_column: str | None = setting(None, "The labels of --detections. Default: found by name.")
    label_map: str | Mapping[str, str] | None = shared_setting("label_map")
    score_column: str | None = setting(None, "The scores of --detections. Default: found by name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.directory:
            raise InputError("the folder to review is missing; give the output of detect or search")
        # Checked now, as the folder would otherwise remember them.
        if self.timezone:
            parse_zone(self.timezone)
        start_time("", self.time_pattern)
        if self.detections and not self.recordings:
            raise InputError("--detections needs the audio too; give its folder with --recordings")
        for name in ("band_hz", "label_column", "label_map", "score_column"):
            if getattr(self, name) and not self.detections:
                raise InputError(f"--{name} is about --detections; give those, or leave it out")
        self.band()

    def band(self) -> tuple[float, float] | None:
        """`band_hz` as numbers."""
        if self.band_hz is None:
            return None
        with suppress(ValueError):
            low_hz, high_hz = map(float, str(self.band_hz).split(","))
            if 0 <= low_hz <= high_hz - 4 <= _MAX_HZ:
                return low_hz, high_hz
        raise InputError(f"--band_hz={self.band_hz} is no band; write LOW,HIGH, such as 15,30")
