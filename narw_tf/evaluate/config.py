"""The settings of `evaluate`: for a model on clips, and for detections."""

from dataclasses import dataclass

from narw_tf.clips.config import ClipsConfig
from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, Paths, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(ClipsConfig):
    """The settings of `evaluate_clips`, named as the flags of `python -m narw_tf.evaluate`.

    Example:
        >>> EvaluateConfig(model="bundled", data="clips", label_map={"NARW": "upcall"}).data
        ('clips',)
    """

    model: PathLike | None = shared_setting("model")
    positive_class: str | None = setting(
        None,
        "The data's class that is the model's class of interest. Default: found by name.",
        decides_result=False,
    )
    background_class: str | None = setting(
        None,
        "The data's class that is the model's background. Default: found by name.",
        decides_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model or not self.data:
            raise InputError("give both --model=PATH/model.keras and --data=FOLDER")


@dataclass(frozen=True, kw_only=True)
class EvaluateEventsConfig(Config):
    """The settings of `evaluate_events`, named as the flags of `python -m narw_tf.evaluate`."""

    # The paths and the ways to read them only lead to the events, whose fingerprints count.
    detections: Paths = setting(
        (),
        "Any tool's table of detections with scores, a folder of tables, or the folder that "
        "detect wrote. Can be repeated.",
        tuple,
        decides_result=False,
    )
    annotations: Paths = setting(
        (),
        "A table of all the calls in the recordings, or a folder of tables. Can be repeated.",
        tuple,
        decides_result=False,
    )
    data: Paths = setting(
        (),
        "The recordings that were searched. Rows about others are counted and ignored. Can be "
        "repeated.",
        tuple,
        decides_result=False,
    )
    threshold: float | None = setting(
        None,
        "The least score that counts for precision, recall and false alarms. Default: every "
        "detection counts.",
        float,
    )
    false_per_hour: float = setting(
        5.0, "Report the threshold for this rate of false alarms.", float, minimum=0
    )
    recall: float = setting(
        0.8, "Report the threshold for this recall.", float, minimum=0.001, maximum=1
    )
    tolerance_s: float = setting(
        1.5,
        "How far a detection's centre may lie from its call's, in seconds.",
        float,
        minimum=0,
        maximum=3600,
    )
    positive_class: str | None = setting(
        None, "The label to score. Default: found by name.", decides_result=False
    )
    channel: int | None = setting(
        None, "The one channel to score. Default: those that the tables name.", int, minimum=1
    )
    score_column: str | None = setting(
        None,
        "The detections' column of scores, higher being better. Default: found by name.",
        decides_result=False,
    )
    label_column: str | None = shared_setting("label_column")
    detection_label_column: str | None = setting(
        None, "The detections' column of labels. Default: found by name.", decides_result=False
    )
    label_map: str | None = shared_setting("label_map")
    timezone: str | None = shared_setting("timezone")
    time_pattern: str | None = shared_setting("time_pattern")
    output_dir: PathLike | None = shared_setting("output_dir")
    overwrite: bool = shared_setting("overwrite")

    def __post_init__(self) -> None:
        super().__post_init__()
        needed = {"detections": "TABLE", "annotations": "TABLE", "data": "RECORDINGS"}
        missing = [f"--{name}={kind}" for name, kind in needed.items() if not vars(self)[name]]
        if missing:
            raise InputError(
                "detections are scored against the calls in the recordings that were searched; "
                f"add {' and '.join(missing)}"
            )
