"""What a user can ask of an export."""

from dataclasses import dataclass

from narw_tf.exports.formats import FORMATS
from narw_tf.models.metadata import BUNDLED
from narw_tf.settings import Config, PathLike, setting


@dataclass(frozen=True, kw_only=True)
class ExportConfig(Config):
    """The settings of `export_model`, named as the flags of `python -m narw_tf.export`."""

    model: PathLike = setting(
        BUNDLED,
        "A model.keras, or the run folder that holds it.",
        is_path=True,
        decides_result=False,
    )
    format: str = setting("saved_model", "What to write.", choices=FORMATS)
    output_dir: PathLike | None = setting(
        None,
        "Where the export goes. Default: a folder under runs/.",
        is_path=True,
        decides_result=False,
    )
    overwrite: bool = setting(
        False, "Replace an earlier export in --output_dir.", bool, decides_result=False
    )
