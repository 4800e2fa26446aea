"""What a user can ask of `adapt`."""

from collections.abc import Iterable
from dataclasses import dataclass

from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class AdaptConfig(Config):
    """The settings of `adapt_model`, named as the flags of `python -m narw_tf.adapt`."""

    directory: PathLike | None = setting(None, "A folder that has been reviewed.", is_path=True)
    model: PathLike | None = shared_setting(
        "model",
        help="The model to start from. Default: the one that the scan used, the first of several, "
        "or bundled for another tool's detections.",
    )
    species: str | Iterable[str] = setting(
        (),
        "LABEL:CODE:CALL_TYPE: NOAA's codes for a class, such as fin:FIWH:FIWH_20HZ. Can be "
        "repeated. Default: those of the model.",
        tuple,
    )
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.directory:
            raise InputError("the reviewed folder is missing; give the one that review has opened")
