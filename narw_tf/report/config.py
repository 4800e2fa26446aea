"""What a user can ask of a report."""

from dataclasses import dataclass
from typing import cast

from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Config):
    """The settings of `write_report`, named as the flags of `python -m narw_tf.report`."""

    directories: Paths = setting((), "The outputs of detect.", tuple)
    deployments: PathLike | None = setting(
        None,
        "A table of each recorder's periods in the water, such as the deployments.csv that report "
        "drafts. Default: the newest that this folder or the scan remembers.",
        is_path=True,
    )
    clips: bool | None = setting(
        None, "Write the audio and a picture of each confirmed call. Default: as last time.", bool
    )
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.directories:
            raise InputError("the scans are missing; give the --output_dir of one or more detects")

    @property
    def folders(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.directories)
