"""What a user can ask of training and of scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.errors import InputError
from narw_tf.settings import Config, PathLike, setting
from narw_tf.training.methods import METHODS, SAMPLINGS, SCENARIOS, Method

Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True, kw_only=True)
class ClipJobConfig(Config):
    """The settings of every job that reads clips and fills an output folder."""

    data: Paths = setting(
        (),
        "A folder with one sub-folder of clips per class, or with train/ and test/ that hold "
        "those. Can be repeated.",
        tuple,
        decides_result=False,
    )
    output_dir: PathLike | None = setting(
        None, "Where the results go. Default: a folder under runs/.", decides_result=False
    )
    overwrite: bool = setting(
        False, "Replace earlier results in --output_dir.", bool, decides_result=False
    )
    channel: int | None = setting(
        None, "The channel to read, from 1, where clips have several.", int, minimum=1
    )
    clip_seconds: float | None = setting(
        None,
        "Cut longer clips to their middle, at this length. Default: all clips have one length.",
        float,
        minimum=0.256,
        maximum=30,
    )

    @property
    def data_paths(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.data)

    @property
    def clip_samples(self) -> int | None:
        return None if self.clip_seconds is None else round(self.clip_seconds * SAMPLE_RATE_HZ)


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(ClipJobConfig):
    """The settings of `evaluate_clips`, named as the flags of `python -m narw_tf.evaluate`."""

    model: PathLike | None = setting(
        None, "A model.keras, or the run folder that holds it.", decides_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model or not self.data:
            raise InputError("give both --model=PATH/model.keras and --data=FOLDER")


@dataclass(frozen=True, kw_only=True)
class RunConfig(ClipJobConfig):
    """The settings of `train`, named as the flags of `python -m narw_tf.run`.

    A setting left at None takes its value from the scenario or the loss.
    """

    test_data: Paths = setting(
        (),
        "The clips to report on. Default: the test/ of --data, or else a fifth of its clips.",
        tuple,
        decides_result=False,
    )
    loss: str = setting("cross_entropy", "The training loss.", choices=METHODS)
    scenario: str = setting("imbalanced_pretrained", "A set of defaults.", choices=SCENARIOS)
    sampling: str | None = setting(
        None, "How classes share a batch. Default: by the loss.", choices=SAMPLINGS
    )
    backbone: str | None = setting(None, "The network.", choices=("resnet18",))
    init: str | None = setting(
        None, "The initial weights. Default: by the scenario.", choices=("scratch", "imagenet")
    )
    imagenet_weights: PathLike = setting(
        "microsoft/resnet-18", "A model on huggingface.co, or a folder with its model.safetensors."
    )
    positive_class: str | None = setting(None, "The class of interest. Default: found by name.")
    background_class: str | None = setting(None, "The negative class. Default: found by name.")
    positives: int | None = setting(
        None, "Calls to use, validation included. Default: by the scenario.", int, minimum=2
    )
    negatives: int | None = setting(
        None, "Background clips to use, likewise. Default: by the scenario.", int, minimum=2
    )
    steps: int | None = setting(
        None, "Batches to train on. Default: by the scenario.", int, minimum=1
    )
    steps_per_epoch: int = setting(25, "Batches between validations.", int, minimum=1)
    batch_size: int = setting(
        32, "Clips per batch, rounded down to keep the class ratio exact.", int, minimum=2
    )
    oversample_ratio: int = setting(
        9, "Positives per negative with --sampling=oversample.", int, minimum=1
    )
    learning_rate: float | None = setting(
        None, "Adam's initial rate. Default: by the scenario.", float, minimum=1e-12
    )
    weight_decay: float | None = setting(
        None, "Adam's decoupled weight decay. Default: by the loss.", float, minimum=0
    )
    margin: float | None = setting(
        None, "The margin between classes. Default: by the loss.", float, minimum=0
    )
    anchor_classes: str | None = setting(
        None, "The positives of the _pa losses, between commas. Default: all but the background."
    )
    pair_weight: float = setting(
        1.0, "The weight of the pair term beside a triplet term.", float, minimum=0
    )
    squared: bool = setting(False, "Use squared distances in the loss.", bool)
    balanced_references: bool = setting(
        False, "Give every class as many 5-NN references as the rarest has.", bool
    )
    precision: str = setting(
        "auto",
        "What the backbone trains in; auto is bfloat16 where the hardware has it.",
        choices=("auto", "float32", "bfloat16"),
    )
    seed: int = setting(
        42, "Seeds the choice of clips, the weights and the batches.", int, minimum=0, maximum=2**31
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling and self.sampling not in self.method.samplings:
            raise InputError(
                f"--loss={self.loss} cannot work with --sampling={self.sampling}, as it needs "
                f"another mix of classes in every batch; use {' or '.join(self.method.samplings)}"
            )
        if self.test_data and not self.data:
            raise InputError("--test_data needs --data; or train first, and use narw_tf.evaluate")

    @property
    def method(self) -> Method:
        return METHODS[self.loss]
