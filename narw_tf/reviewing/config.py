"""What a user can ask of a review."""

from dataclasses import dataclass

from narw_tf.errors import InputError
from narw_tf.recordings.clock import parse_zone, start_time
from narw_tf.settings import Config, PathLike, setting

DEFAULT_MIN_CALLS = 3
DEFAULT_PORT = 8765


@dataclass(frozen=True, kw_only=True)
class ReviewConfig(Config):
    """The settings of `serve_review`, named as the flags of `python -m narw_tf.review`.

    The folder remembers `timezone`, `time_pattern`, `min_calls` and `recordings`, so that opening
    it again without them does not change its presence table.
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
        "The zone in which days are counted, and that of clock times that state none, such as "
        "-05:00 or America/Halifax. Default: as last time, or else that of detect.",
    )
    time_pattern: str | None = setting(
        None,
        "The start time in recordings' names, such as %d%m%y-%H%M%S, where detect found none.",
    )
    min_calls: int | None = setting(
        None,
        "The confirmed calls that make a day DETECTED. Default: as last time, or else "
        f"{DEFAULT_MIN_CALLS}.",
        int,
        minimum=1,
        maximum=1_000_000,
    )
    recordings: PathLike | None = setting(
        None, "The folder that now holds the recordings, if they have moved.", is_path=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.directory:
            raise InputError("the folder to review is missing; give the output of detect or search")
        # Checked now, as the folder would otherwise remember them.
        if self.timezone:
            parse_zone(self.timezone)
        start_time("", self.time_pattern)
