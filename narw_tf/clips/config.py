"""The settings that say where clips are and how to read them, for `run` and `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting

if TYPE_CHECKING:
    from narw_tf.clips.clip_set import DataRequest


@dataclass(frozen=True, kw_only=True)
class ClipsConfig(Config):
    """The settings of every job that reads clips and fills an output folder."""

    data: Paths = setting(
        (),
        "A folder with one sub-folder of clips per class (or train/ and test/ that hold those), "
        "recordings with --annotations, or a Ketos database of waveforms. Can be repeated.",
        tuple,
        decides_result=False,
    )
    # Like the paths, these only lead to the clips, whose fingerprints identify a result.
    annotations: Paths = setting(
        (),
        "A Raven, Audacity, Ketos, NOAA or plain table of the calls in the recordings, or a folder "
        "of tables. Can be repeated.",
        tuple,
        decides_result=False,
    )
    label_column: str | None = shared_setting("label_column")
    label_map: str | Mapping[str, str] | None = shared_setting(
        "label_map", help="Renames labels and class folders: old=new,old2=new2."
    )
    timezone: str | None = shared_setting("timezone")
    time_pattern: str | None = shared_setting("time_pattern")
    unlisted_are_call_free: bool = setting(
        False, "Use recordings with no annotation as background.", bool, decides_result=False
    )
    partial_annotations: bool = setting(
        False,
        "The tables may miss calls, so only rows labelled as background serve as such.",
        bool,
        decides_result=False,
    )
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")
    channel: int | None = setting(
        None, "The channel to read, from 1, where files have several.", int, minimum=1
    )
    clip_seconds: float | None = setting(
        None,
        "The length of clips cut from recordings; longer ready-made clips are cut to their middle. "
        "Default: that of the ready-made clips; else 3 for upcalls, and twice any other sound.",
        float,
        minimum=0.256,
        maximum=30,
    )

    def __post_init__(self) -> None:
        for data in (self.data, getattr(self, "test_data", ())):
            items = data if isinstance(data, list | tuple) else [data]
            if any(getattr(item, "ndim", 0) > 1 for item in items):
                raise InputError("data takes paths; give array_clips(waveforms, labels, rate_hz)")
        super().__post_init__()
        if self.unlisted_are_call_free and self.partial_annotations:
            raise InputError(
                "--partial_annotations says that unmarked audio may hold calls, and "
                "--unlisted_are_call_free that it does not; drop one"
            )
        if self.partial_annotations and not self.annotations:
            raise InputError("--partial_annotations describes tables; add --annotations")
        if (self.annotations or self.unlisted_are_call_free) and not self.data:
            raise InputError("the recordings are missing; add --data=FOLDER")

    def data_request(self, rate_hz: int) -> "DataRequest":
        """Return the request for these clips, as a model of this sample rate takes them."""
        from narw_tf.clips.clip_set import DataRequest  # `--help` loads no NumPy.

        names = {field.name for field in fields(DataRequest)}
        flags = {name: value for name, value in vars(self).items() if name in names}
        return DataRequest(**flags, rate_hz=rate_hz)
