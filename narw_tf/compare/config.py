"""The settings of `compare`."""

from dataclasses import dataclass

from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class CompareConfig(Config):
    """The settings of `compare_runs`, named as the flags of `python -m narw_tf.compare`.

    Example:
        >>> CompareConfig(runs=["runs/a", "runs/b"]).runs
        ('runs/a', 'runs/b')
    """

    runs: Paths = setting((), "Folders of finished runs, or folders that hold some.", tuple)
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.runs:
            raise InputError("give the runs: python -m narw_tf.compare RUN...")
