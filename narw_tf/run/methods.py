"""The losses, ways of sampling and scenarios, as tables."""

from dataclasses import dataclass, replace

SAMPLINGS = ("balanced", "random", "oversample", "positive_only")


@dataclass(frozen=True)
class Method:
    """One value of `--loss`.

    Attributes:
        objective: A key of `objectives.OBJECTIVES`.
        samplings: Those that can work, the default first.
        positive_anchors: Whether only positives anchor triplets ("PA").
        positive_pairs: Whether only pairs of positives are pulled together.
        clips_per_anchor: How much of `--batch_size` each sampled clip takes up.
        mines_real_clips: Whether batches are mined beforehand, which rules out simulated calls.
        fewest_epochs: Epochs are shortened until a run has this many.
        frozen_under_calls: With fewer calls, ImageNet's normalisation is frozen.
    """

    objective: str
    samplings: tuple[str, ...]
    positive_anchors: bool = False
    positive_pairs: bool = False
    margin: float = 0.5
    weight_decay: float = 0.0
    clips_per_anchor: int = 1
    mines_real_clips: bool = False
    fewest_epochs: int = 1
    frozen_under_calls: int = 512


_ANY_MIX = ("balanced", "random", "oversample")
_FIXED_MIX = ("balanced", "oversample")  # A random batch may hold no triplet at all.
# Some losses gain by shrinking the whole embedding. A normalisation that is trained prevents that,
# which outweighs its harm to pretrained features from this many calls on.
_SHRINKING_CALLS = 64
_TRIPLETS_AND_PAIRS = Method("triplets_and_pairs", _FIXED_MIX, frozen_under_calls=_SHRINKING_CALLS)

METHODS = {
    "cross_entropy": Method("cross_entropy", _ANY_MIX),
    "contrastive": Method("contrastive", _ANY_MIX),
    "pp": Method("pairs", _ANY_MIX),
    "pp_pa": Method("pairs", ("positive_only",), positive_pairs=True),
    "triplet": Method("triplets", _FIXED_MIX),
    "triplet_pp": _TRIPLETS_AND_PAIRS,
    "triplet_pa_pp": replace(_TRIPLETS_AND_PAIRS, positive_anchors=True),
    "triplet_pp_pa": replace(_TRIPLETS_AND_PAIRS, positive_pairs=True),
    "triplet_pa_pp_pa": replace(_TRIPLETS_AND_PAIRS, positive_anchors=True, positive_pairs=True),
    "lmle": Method(
        "quintuplets",
        ("balanced",),
        weight_decay=0.01,
        clips_per_anchor=5,
        mines_real_clips=True,
        fewest_epochs=4,
        frozen_under_calls=_SHRINKING_CALLS,
    ),
    "supervised_contrastive": Method("supervised_contrastive", _FIXED_MIX),
    "multi_similarity": Method("multi_similarity", _FIXED_MIX),
    "arcface": Method("arcface", _ANY_MIX),
}


@dataclass(frozen=True, kw_only=True)
class LossOptions:
    """The values from which a method's objective is built.

    Attributes:
        triplet_anchors: The labels that may anchor a triplet, or None for all.
        pair_anchors: The labels whose pairs are pulled together, or None for all.
    """

    objective: str
    margin: float
    distance: str
    pair_weight: float
    triplet_anchors: list[int] | None
    pair_anchors: list[int] | None
    label_smoothing: float
    balanced_references: bool
    seed: int


@dataclass(frozen=True)
class Scenario:
    """Defaults that single settings override. The values here are the study's.

    Attributes:
        steps: With `grows_with_data`, for up to 64 calls; they then grow with the calls.
        adapts: Whether the band and the clips' length follow the data. See `model_input.py`.
        negatives: None for as many as the positives.
        anneals: Whether the rate follows a cosine to 0 and the last weights are kept. Otherwise it
            falls on plateaus, and the best weights on the validation clips are kept.
        steps_per_epoch: The least; a long run that anneals has more.
        patience: Validations without progress after which training stops, or None for never.
    """

    init: str
    learning_rate: float
    steps: int
    negatives: int | None
    positives: int = 128
    backbone: str = "resnet18"
    batch_size: int = 32
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    augment: str = "none"
    simulated_calls: str = "off"
    grows_with_data: bool = False
    anneals: bool = False
    fits_threshold: bool = False
    adapts: bool = False
    steps_per_epoch: int = 25
    patience: int | None = None


_ALL_THAT_FITS = 20_000  # Clips of a class; 240 MB at 3 s each.

SCENARIOS = {
    "field": Scenario(
        "scratch",
        6e-3,
        steps=400,
        negatives=_ALL_THAT_FITS,
        positives=_ALL_THAT_FITS,
        backbone="field",
        batch_size=64,
        weight_decay=0.2,
        label_smoothing=0.1,
        augment="shift,speed,mix,mask,level,ocean",
        simulated_calls="auto",
        grows_with_data=True,
        anneals=True,
        fits_threshold=True,
        adapts=True,
    ),
    "balanced_scratch": Scenario("scratch", 3e-3, steps=300, negatives=None),
    "balanced_pretrained": Scenario("imagenet", 3e-4, steps=200, negatives=None),
    "imbalanced_scratch": Scenario("scratch", 3e-3, steps=300, negatives=1024),
    "imbalanced_pretrained": Scenario("imagenet", 3e-4, steps=200, negatives=1024),
}


def frozen_imagenet(scenario: Scenario, calls: int) -> Scenario:
    """A scenario for ImageNet's features left whole, which soon learn a few calls by heart."""
    steps_per_epoch = min(max(5, calls // 8), scenario.steps_per_epoch)
    return replace(scenario, learning_rate=1e-4, steps_per_epoch=steps_per_epoch, patience=4)
