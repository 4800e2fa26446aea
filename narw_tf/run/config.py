"""The settings of `run`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from narw_tf.clips.config import ClipsConfig
from narw_tf.errors import InputError
from narw_tf.models.metadata import BACKBONES, parse_species
from narw_tf.run.methods import METHODS, SAMPLINGS, SCENARIOS
from narw_tf.settings import PathLike, Paths, setting

_LOWEST_TOP_HZ, _HIGHEST_HZ = 10, 200_000
_WITHOUT_MARGIN = ("supervised_contrastive", "multi_similarity")


@dataclass(frozen=True, kw_only=True)
class RunConfig(ClipsConfig):
    """The settings of `train`, named as the flags of `python -m narw_tf.run`.

    A setting left at None takes its value from the scenario or the loss. Where a flag takes words
    between commas, a list will do, and `label_map` can be a dict.

    Example:
        >>> RunConfig(data="clips", loss="triplet", augment=["shift", "mask"]).augment
        'shift,mask'
    """

    test_data: Paths = setting(
        (),
        "What to report on, of any kind that --data takes. Default: the test/ of --data, or else "
        "about a fifth of it.",
        tuple,
        decides_result=False,
    )
    loss: str = setting("cross_entropy", "The training loss.", choices=METHODS)
    scenario: str = setting("field", "A set of defaults.", choices=SCENARIOS)
    sampling: str | None = setting(
        None, "How classes share a batch. Default: by the loss.", choices=SAMPLINGS
    )
    backbone: str | None = setting(
        None, "The network. Default: by --init, or by the scenario.", choices=BACKBONES
    )
    init: PathLike | None = setting(
        None,
        "The initial weights: scratch, imagenet, bundled, or a model.keras or its folder. "
        "Default: by the scenario.",
        is_path=True,
    )
    augment: str | Iterable[str] | None = setting(
        None,
        "none, or some of shift,speed,mix,mask,echo,colour,level,ocean. Default: by the scenario.",
        list,
    )
    simulated_calls: str | None = setting(
        None,
        "Whether simulated upcalls and look-alikes are laid over the background clips; auto does "
        "so if the calls look like upcalls. Default: by the scenario.",
        choices=("auto", "on", "off"),
    )
    imagenet_weights: PathLike = setting(
        "microsoft/resnet-18",
        "A model on huggingface.co, or a folder with its model.safetensors.",
        is_path=True,
    )
    positive_class: str | None = setting(None, "The class of interest. Default: found by name.")
    background_class: str | None = setting(None, "The negative class. Default: found by name.")
    positives: int | None = setting(
        None,
        "Calls to use, validation included. Default: by the scenario, or all if there are fewer.",
        int,
        minimum=2,
    )
    negatives: int | None = setting(
        None, "Background clips to use, likewise. Default: by the scenario.", int, minimum=2
    )
    steps: int | None = setting(
        None, "Batches to train on. Default: by the scenario.", int, minimum=1
    )
    steps_per_epoch: int | None = setting(
        None, "Batches between validations. Default: by the scenario and the calls.", int, minimum=1
    )
    batch_size: int | None = setting(
        None,
        "Clips per batch, rounded down to keep the class ratio exact. Default: by the scenario.",
        int,
        minimum=2,
    )
    oversample_ratio: int = setting(
        9, "Positives per negative with --sampling=oversample.", int, minimum=1
    )
    learning_rate: float | None = setting(
        None, "Adam's initial rate. Default: by the scenario.", float, minimum=1e-12
    )
    weight_decay: float | None = setting(
        None, "Adam's decoupled weight decay. Default: by the scenario and loss.", float, minimum=0
    )
    margin: float | None = setting(
        None, "The margin between classes. Default: by the loss.", float, minimum=0
    )
    anchor_classes: str | Iterable[str] | None = setting(
        None,
        "The positives of the _pa losses, between commas. Default: all but the background.",
        list,
    )
    pair_weight: float | None = setting(
        None,
        "The weight of the mean over pairs beside the mean over triplets. Default: as in the "
        "study's sums, but at most 1. That is 0.5 for triplet_pp_pa in balanced batches.",
        float,
        minimum=0,
    )
    squared: bool = setting(False, "Use squared distances in the loss.", bool)
    balanced_references: bool = setting(
        True,
        "Give every class as many 5-NN references as the rarest has. On by default; "
        "--nobalanced_references uses all training clips.",
        bool,
    )
    precision: str = setting(
        "auto",
        "What the backbone trains in; auto is bfloat16 where the hardware has it.",
        choices=("auto", "float32", "bfloat16"),
    )
    seed: int = setting(
        42, "Seeds the choice of clips, the weights and the batches.", int, minimum=0, maximum=2**31
    )
    band_hz: str | Iterable[float] | None = setting(
        None,
        "LOW,HIGH: what the model hears, which sets its sample rate. Default: 26,438 for upcalls; "
        "for any other sound, field finds it from the annotations' boxes or from the examples.",
        list,
    )
    multi_label: bool = setting(
        False, "Give each class its own sigmoid and threshold, for sounds that overlap.", bool
    )
    species: str | Iterable[str] = setting(
        (),
        "LABEL:CODE:CALL_TYPE: NOAA's codes for a class, such as fin:FIWH:FIWH_20HZ. Can be "
        "repeated. Default: RIWH and RW_UPCALL for a class named upcall, and none for others.",
        tuple,
    )
    freeze_norm: bool | None = setting(
        None,
        "Keep the batch normalisation as --init has it; --nofreeze_norm trains it. Default: frozen "
        "for pretrained weights and under 512 calls, but from ImageNet only under 64 for lmle and "
        "the triplet losses with a pair term.",
        bool,
    )
    patience: int | None = setting(
        None,
        "Stop after this many validations that bring nothing better. Default: 4 in the study's "
        "scenarios from ImageNet weights with a frozen normalisation, and else never.",
        int,
        minimum=1,
    )
    classes_per_batch: int | None = setting(
        None, "Draw this many of the classes for each balanced batch. Default: all.", int, minimum=2
    )
    seeds: str | Iterable[int] | None = setting(
        None,
        "Several seeds, between commas. Each gets a run folder seed_N/, and they are compared.",
        list,
        decides_result=False,
    )
    metrics_only: bool = setting(
        False,
        "Keep the metrics, the predictions and TensorBoard's log, but no model, report or "
        "checkpoint. The figures are the same, and come sooner.",
        bool,
        decides_result=False,
    )
    final_model: bool = setting(
        False,
        "After the test, repeat the training up to the step that was kept on all the clips, those "
        "held out too, into final_model.keras. It can be added to a finished run.",
        bool,
        decides_result=False,
    )
    screen_background: bool = setting(
        True,
        "Leave out background that is cut from recordings and resembles the marked calls, as it "
        "may hold unmarked ones. On by default; --noscreen_background trains on all of it.",
        bool,
        decides_result=False,
    )
    min_roc_auc: float | None = setting(
        None,
        "End the command with status 1 if the test clips' ROC AUC is lower, for use in scripts.",
        float,
        minimum=0,
        maximum=1,
        decides_result=False,
    )

    def seed_numbers(self) -> list[int]:
        """`seeds` as numbers, each once."""
        if not re.fullmatch(r" *\d{1,9} *(, *\d{1,9} *)*", str(self.seeds or 0)):
            raise InputError(f"--seeds={self.seeds} is not allowed; give numbers, such as 1,2,3")
        return list(dict.fromkeys(map(int, str(self.seeds).split(",")))) if self.seeds else []

    def band(self) -> tuple[float, float] | None:
        """`band_hz` as numbers."""
        if self.band_hz is None:
            return None
        try:
            low_hz, high_hz = map(float, str(self.band_hz).split(","))
        except ValueError:
            low_hz = high_hz = math.nan
        if not (0 <= low_hz < high_hz <= _HIGHEST_HZ and high_hz >= _LOWEST_TOP_HZ):
            raise InputError(
                f"--band_hz={self.band_hz} is not allowed; give LOW,HIGH in hertz, such as 10,40, "
                f"with HIGH from {_LOWEST_TOP_HZ} to {_HIGHEST_HZ}"
            )
        return low_hz, high_hz

    def __post_init__(self) -> None:
        if isinstance(self.augment, list | tuple | set) and not self.augment:
            object.__setattr__(self, "augment", "none")
        super().__post_init__()
        method = METHODS[self.loss]
        parse_species(self.species)
        if self.seed_numbers() and self.seed != RunConfig.seed:
            raise InputError(f"--seeds replaces --seed={self.seed}; drop one")
        if self.loss in _WITHOUT_MARGIN and self.margin is not None:
            raise InputError(f"--loss={self.loss} has no margin; drop --margin")
        if self.loss in (*_WITHOUT_MARGIN, "arcface") and self.squared:
            raise InputError(f"--loss={self.loss} works on cosines; drop --squared")
        if self.loss == "arcface" and (self.margin or 0) >= math.pi:
            raise InputError("arcface takes its --margin in radians, below 3.14; try 0.5")
        if self.classes_per_batch and (self.sampling or method.samplings[0]) != "balanced":
            raise InputError("--classes_per_batch needs --sampling=balanced; drop one")
        if self.band() and not self.data:
            raise InputError("simulated audio holds upcalls; drop --band_hz, or give --data")
        if self.multi_label and method.objective != "cross_entropy":
            raise InputError(
                f"--loss={self.loss} gives each clip one place among the classes, so it cannot "
                "learn --multi_label; use --loss=cross_entropy, or train a model for each class "
                "and give detect all of them"
            )
        if self.multi_label and self.simulated_calls == "on":
            raise InputError("--multi_label trains on real calls only; drop --simulated_calls=on")
        if self.sampling and self.sampling not in method.samplings:
            raise InputError(
                f"--loss={self.loss} cannot work with --sampling={self.sampling}, as it needs "
                f"another mix of classes in every batch; use {' or '.join(method.samplings)}"
            )
        if method.mines_real_clips and self.simulated_calls == "on":
            raise InputError(
                f"--loss={self.loss} mines among the real clips, so it cannot use "
                "--simulated_calls=on; drop one"
            )
        if self.final_model and self.metrics_only:
            raise InputError("--metrics_only keeps no model, so no --final_model either; drop one")
        if self.test_data and not self.data:
            raise InputError("--test_data needs --data; or train first, and use narw_tf.evaluate")
