"""From a user's settings to the exact clips and numbers of a run, before TensorFlow loads."""

import math
from dataclasses import dataclass
from typing import Any

from narw_tf.clips.augmentation import AUGMENTATIONS, Augmenter
from narw_tf.clips.classes import named
from narw_tf.clips.clip_set import Clips
from narw_tf.clips.splits import Splits
from narw_tf.errors import InputError
from narw_tf.models.metadata import GENERAL, UPCALL_RATE_HZ
from narw_tf.models.transform import Transform
from narw_tf.run.config import RunConfig
from narw_tf.run.methods import (
    METHODS,
    SCENARIOS,
    LossOptions,
    Method,
    Scenario,
    frozen_imagenet,
)
from narw_tf.run.model_input import read_training_data, scanning_metadata, species_of
from narw_tf.run.pretrained import InitialWeights, find_initial_weights
from narw_tf.simulation.channel import SHORTEST_COLOURED_SAMPLES
from narw_tf.simulation.upsweeps import SHORTEST_CLIP_SAMPLES, look_like_upcalls

_FEW_CALLS, _PLENTY_OF_CALLS = 64, 512
_MOST_GROWTH = 10
_MOST_BATCH_SAMPLES = 2**24
_MOST_ANNEALED_EPOCHS = 12
_FINE_TUNING_RATE = 1e-3  # A higher one would undo what the --init model has learnt.
_LEAST_SIMULATED_SHARE, _MOST_SIMULATED_SHARE = 0.05, 0.6
_STRENGTH_WITH_PLENTY = 0.4


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The clips and numbers of a run, with every default filled in.

    Attributes:
        batch_counts: Clips of each label per batch, or None to draw `batch_size` at random.
        classes_per_batch: How many labels of `batch_counts` a batch draws, or None for all.
        anneals: As in `Scenario`, and so is `patience`.
        keeps_last: Whether the last weights are kept, or the best on the validation clips.
        metadata: Further fields of the model's metadata, which training does not change.
        settings: What decides the result, by the names of the flags, for the record.
        notes: What the user should know about how the data was used.
    """

    clips: Splits
    init: InitialWeights
    backbone: str
    transform: Transform | None
    metadata: dict[str, Any]
    loss: LossOptions
    augmenter: Augmenter | None
    batch_size: int
    batch_counts: dict[int, int] | None
    classes_per_batch: int | None
    steps: int
    steps_per_epoch: int
    patience: int | None
    freeze_norm: bool
    learning_rate: float
    weight_decay: float
    anneals: bool
    keeps_last: bool
    fits_threshold: bool
    precision: str
    seed: int
    settings: dict[str, Any]
    notes: list[str]

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.clips.train.class_names

    @property
    def band_hz(self) -> tuple[float, float]:
        """The band of the `field` backbone, or else all that the clips hold."""
        rate_hz = self.clips.train.rate_hz
        return self.transform.band_hz(rate_hz) if self.transform else (0, rate_hz / 2)


def make_plan(config: RunConfig, *, full_band: bool = False) -> Plan:
    """Read the clips, and fill in what `config` leaves to the scenario, the loss or the data.

    Args:
        full_band: Whether the model may hear up to half its rate, as a user's own backbone does.
    """
    scenario, method = SCENARIOS[config.scenario], METHODS[config.loss]
    init_name = str(config.init or scenario.init)
    notes: list[str] = []
    init = find_initial_weights(init_name, config.backbone, str(config.imagenet_weights))
    backbone = config.backbone or init.backbone or scenario.backbone
    adapts = scenario.adapts and init.file is None
    data = read_training_data(
        config, scenario, init.model_input, backbone, notes, adapts=adapts, full_band=full_band
    )
    clips, model_input = data.clips, data.model_input
    names = clips.train.class_names
    trained, validated = clips.train.counts(), clips.validation.counts()
    seen = [trained[name] + validated[name] for name in names]
    calls = min(seen[1:])  # Of the rarest class, so that a common third one does not count.
    has_plenty = calls >= _PLENTY_OF_CALLS
    is_pretrained = init.name != "scratch"
    if config.freeze_norm and not is_pretrained:
        raise InputError("--freeze_norm keeps what --init has learnt; add --init, or drop it")
    freeze_norm = config.freeze_norm
    if freeze_norm is None:
        enough_calls = method.frozen_under_calls if init.name == "imagenet" else _PLENTY_OF_CALLS
        freeze_norm = is_pretrained and calls < enough_calls
    if freeze_norm and init.name == "imagenet" and not scenario.anneals:
        scenario = frozen_imagenet(scenario, calls)
    if config.patience and scenario.anneals:
        raise InputError("field anneals its rate over all its --steps; drop --patience")

    augmentations = _augmentations(str(config.augment or scenario.augment), clips.train)
    simulated_share = 0.0
    wish = str(config.simulated_calls or scenario.simulated_calls)
    if config.simulated_calls == "on" and model_input.rate_hz != UPCALL_RATE_HZ:
        raise InputError("simulated calls are upcalls, in another band; drop --simulated_calls=on")
    may_simulate = model_input.rate_hz == UPCALL_RATE_HZ and not config.multi_label
    if may_simulate and not method.mines_real_clips and _simulates_calls(wish, clips.train, notes):
        simulated_share = _simulated_share(trained[names[1]], notes)
    strength = _STRENGTH_WITH_PLENTY if has_plenty else 1.0
    # Sounds that imitate other calls than upcalls could be just what a further class is.
    only_upcalls = (data.sounds_like_upcalls or simulated_share > 0) and len(names) == 2
    augmenter = Augmenter(
        clips.train,
        augmentations,
        simulated_share,
        config.seed,
        strength,
        model_input.band_hz,
        only_upcalls,
    )
    notes += augmenter.notes

    metadata = scanning_metadata(data, backbone)
    metadata["species"] = species_of(data, config, init.species, notes)

    anchors = _anchor_labels(config.anchor_classes, names)
    sampling = config.sampling or method.samplings[0]
    batch_size = config.batch_size or scenario.batch_size
    largest_batch = max(_MOST_BATCH_SAMPLES // clips.train.clip_samples, scenario.batch_size)
    if batch_size > largest_batch:
        raise InputError(
            f"--batch_size={batch_size} would not fit in memory; use at most {largest_batch}"
        )
    drawn = config.classes_per_batch or len(names)
    if drawn > len(names):
        raise InputError(f"--classes_per_batch={drawn}, but there are {len(names)}; lower it")
    batch_counts = _batch_counts(
        sampling, batch_size, config.loss, drawn, config.oversample_ratio, anchors
    )
    if batch_counts and config.classes_per_batch:
        batch_counts = dict.fromkeys(range(len(names)), batch_counts[0])
    triplet_anchors = anchors if method.positive_anchors else None
    pair_anchors = anchors if method.positive_pairs else None
    pair_weight = config.pair_weight
    if pair_weight is None:
        pair_weight = _printed_pair_weight(method, batch_counts, triplet_anchors, pair_anchors)
    loss = LossOptions(
        objective="multi_label" if config.multi_label else method.objective,
        margin=method.margin if config.margin is None else config.margin,
        distance="squared-L2" if config.squared else "L2",
        pair_weight=pair_weight,
        triplet_anchors=triplet_anchors,
        pair_anchors=pair_anchors,
        label_smoothing=scenario.label_smoothing,
        balanced_references=config.balanced_references,
        seed=config.seed,
    )
    steps = config.steps or _usual_steps(scenario, calls)
    steps_per_epoch = config.steps_per_epoch or _usual_steps_per_epoch(scenario, steps)
    # A search's backbone is frozen, so only the head learns.
    highest_rate = _FINE_TUNING_RATE if is_pretrained and backbone != GENERAL else math.inf
    usual_decay = max(method.weight_decay, scenario.weight_decay)
    numbers: dict[str, Any] = {
        "backbone": backbone,
        "steps": steps,
        "batch_size": batch_size,
        "classes_per_batch": config.classes_per_batch,
        "patience": config.patience or scenario.patience,
        "learning_rate": config.learning_rate or min(scenario.learning_rate, highest_rate),
        "weight_decay": usual_decay if config.weight_decay is None else config.weight_decay,
    }
    settings = config.values(deciding=True) | numbers
    settings |= {
        "sampling": sampling,
        "init": init.name,
        "init_fingerprint": init.fingerprint,
        "augment": ",".join(augmentations) or "none",
        "simulated_calls": "on" if simulated_share else "off",
        "steps_per_epoch": steps_per_epoch,
        "margin": loss.margin,
        "pair_weight": loss.pair_weight,
        "background_class": names[0],
        "positive_class": names[1],
        "negatives": seen[0] + clips.unreplaced,  # So that runs differ only in their seed.
        "positives": seen[1],
        "simulated": clips.train.simulated,
        "band_hz": None if model_input.is_upcall_band else "{:g},{:g}".format(*model_input.band_hz),
        "clip_seconds": model_input.clip_s,
        "freeze_norm": freeze_norm,
        **dict.fromkeys(["own_loss", "own_backbone", "own_callbacks"]),  # See `own.py`.
        "species": ",".join(map(":".join, metadata["species"])) or None,
    }
    return Plan(
        **numbers,
        clips=clips,
        init=init,
        transform=model_input.transform(backbone, clips.train.clip_samples),
        metadata=metadata,
        loss=loss,
        augmenter=augmenter if augmentations or simulated_share else None,
        batch_counts=batch_counts,
        steps_per_epoch=min(steps_per_epoch, max(1, steps // method.fewest_epochs)),
        freeze_norm=freeze_norm,
        anneals=scenario.anneals,
        keeps_last=scenario.anneals,  # A few held-out calls cannot rank the epochs.
        fits_threshold=scenario.fits_threshold,
        precision=config.precision,
        seed=config.seed,
        settings=settings,
        notes=notes,
    )


def _usual_steps(scenario: Scenario, calls: int) -> int:
    """With few calls, training for longer only learns them by heart."""
    growth = min(max(1, (calls / _FEW_CALLS) ** 0.5), _MOST_GROWTH)
    return round(scenario.steps * growth) if scenario.grows_with_data else scenario.steps


def _usual_steps_per_epoch(scenario: Scenario, steps: int) -> int:
    return max(
        scenario.steps_per_epoch, math.ceil(steps / _MOST_ANNEALED_EPOCHS) * scenario.anneals
    )


def _anchor_labels(anchor_classes: object, class_names: tuple[str, ...]) -> list[int]:
    """The classes that count as positives in a loss."""
    if anchor_classes is None:
        return list(range(1, len(class_names)))
    names = str(anchor_classes).split(",")
    return sorted({class_names.index(named("anchor_classes", n, class_names)) for n in names})


def _batch_counts(
    sampling: str, batch_size: int, loss: str, classes: int, ratio: int, anchors: list[int]
) -> dict[int, int] | None:
    if sampling == "random":
        return None
    shares = {
        "balanced": [1] * classes,
        "oversample": [1] + [ratio] * (classes - 1),
        "positive_only": [int(label in anchors) for label in range(classes)],
    }[sampling]
    per_anchor = METHODS[loss].clips_per_anchor
    needs_pairs = loss != "cross_entropy" and per_anchor == 1
    fewest_repeats = 2 if needs_pairs and max(shares) == 1 else 1
    repeats = batch_size // (sum(shares) * per_anchor)
    if repeats < fewest_repeats:
        raise InputError(
            f"--batch_size={batch_size} is too small for --loss={loss} with "
            f"--sampling={sampling} over {classes} classes; "
            f"use {fewest_repeats * sum(shares) * per_anchor} or more"
        )
    return {label: share * repeats for label, share in enumerate(shares) if share}


def _printed_pair_weight(
    method: Method,
    batch_counts: dict[int, int] | None,
    triplet_anchors: list[int] | None,
    pair_anchors: list[int] | None,
) -> float:
    """The weight that sets two means in the proportion of the study's sums, 3.14 to 3.16.

    It is at most 1, as the 2 of equation 3.14 did worse on validation clips.
    """
    if method.objective != "triplets_and_pairs" or batch_counts is None:
        return 1.0
    pairs, triplets = (
        sum(n * (n - 1) for label, n in batch_counts.items() if labels is None or label in labels)
        for labels in (pair_anchors, triplet_anchors)
    )
    # Each ordered pair of an anchor's class makes one triplet.
    return pairs / triplets if pairs < triplets else 1.0


def _augmentations(text: str, clips: Clips) -> tuple[str, ...]:
    names = {name.strip() for name in text.split(",")}
    if names != {"none"} and not names <= set(AUGMENTATIONS):
        raise InputError(
            f"--augment={text} is unknown; give none, or some of {','.join(AUGMENTATIONS)}"
        )
    if "colour" in names and clips.clip_samples < SHORTEST_COLOURED_SAMPLES:
        raise InputError(
            f"--augment=colour needs clips of {SHORTEST_COLOURED_SAMPLES / clips.rate_hz:g} s or "
            "more, to tell a call from its background; leave colour out"
        )
    return tuple(name for name in AUGMENTATIONS if name in names)


def _simulates_calls(wish: str, clips: Clips, notes: list[str]) -> bool:
    """Resolve `--simulated_calls`: `auto` simulates only if the calls look like upcalls."""
    if wish != "auto":
        return wish == "on"
    is_call = clips.labels == 1
    # A further class may hold upsweeps too, which simulated ones would then contradict.
    others = [clips.waveforms[clips.labels == label] for label in set(clips.labels[~is_call])]
    if clips.clip_samples < SHORTEST_CLIP_SAMPLES:
        reason = "are too short to show an upsweep"
    elif look_like_upcalls(clips.waveforms[is_call], *others):
        return True
    else:
        reason = "do not stand out from the others as low upsweeps"
    notes.append(
        f"No simulated upcalls were used, as the {clips.class_names[1]} clips {reason}; "
        "--simulated_calls=on uses them anyway."
    )
    return False


def _simulated_share(real_calls: int, notes: list[str]) -> float:
    """The more real calls there are to train on, the less simulated ones have to add."""
    share = _MOST_SIMULATED_SHARE * min(1, _FEW_CALLS / real_calls) ** 0.5
    share = round(max(_LEAST_SIMULATED_SHARE, share), 2)
    notes.append(
        f"{share:.0%} of the calls in training were simulated upcalls, laid over the "
        "background clips; --simulated_calls=off trains without simulated sounds."
    )
    return share
