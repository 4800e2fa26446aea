"""From a user's settings to the exact clips and numbers of a run, before TensorFlow loads."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from narw_tf.data import sources, splits
from narw_tf.data.classes import name_key, named, order_classes
from narw_tf.data.clips import Clips
from narw_tf.data.decoding import decode_clips
from narw_tf.data.simulated import CLASS_NAMES, simulated_clips
from narw_tf.errors import InputError
from narw_tf.training.config import RunConfig
from narw_tf.training.methods import SCENARIOS

_SIMULATED_TEST_CLIPS = 256  # Per class.
_MAX_SIMULATED_CLIPS = 100_000


@dataclass(frozen=True)
class Plan:
    """A run with nothing left open.

    Attributes:
        anchor_labels: The classes that count as positives in a loss.
        batch_counts: Clips of each label per batch, or None to draw at random.
        notes: What the user should know about how the data was used.
    """

    config: RunConfig
    clips: splits.Splits
    sampling: str
    backbone: str
    init: str
    steps: int
    learning_rate: float
    weight_decay: float
    margin: float
    anchor_labels: list[int]
    batch_counts: dict[int, int] | None
    notes: list[str]

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.clips.train.class_names

    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, with the defaults filled in."""
        seen = np.bincount(np.concatenate([self.clips.train.labels, self.clips.validation.labels]))
        return {
            **self.config.values(deciding=True),
            "sampling": self.sampling,
            "backbone": self.backbone,
            "init": self.init,
            "steps": self.steps,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "margin": self.margin,
            "background_class": self.class_names[0],
            "positive_class": self.class_names[1],
            "negatives": int(seen[0]),
            "positives": int(seen[1]),
            "simulated": self.clips.train.simulated,
        }


def make_plan(config: RunConfig) -> Plan:
    scenario = SCENARIOS[config.scenario]
    notes: list[str] = []
    pool, test = _read(config, notes) if config.data else _simulate(config)
    chosen = splits.first_of_each_class(pool, _counts(config, pool, notes))
    if copies := splits.count_copies(test, of=chosen):
        notes.append(
            f"{copies} test clip(s) are copies of training clips, which flatters the scores."
        )
    train, validation = splits.hold_out(chosen)
    method, anchor_labels = config.method, _anchor_labels(config, pool.class_names)
    sampling = config.sampling or method.samplings[0]
    return Plan(
        config=config,
        clips=splits.Splits(train, validation, test),
        sampling=sampling,
        backbone=config.backbone or scenario.backbone,
        init=config.init or scenario.init,
        steps=config.steps or scenario.steps,
        learning_rate=config.learning_rate or scenario.learning_rate,
        weight_decay=method.weight_decay if config.weight_decay is None else config.weight_decay,
        margin=method.margin if config.margin is None else config.margin,
        anchor_labels=anchor_labels,
        batch_counts=_batch_counts(config, sampling, len(pool.class_names), anchor_labels),
        notes=notes,
    )


def _simulate(config: RunConfig) -> tuple[Clips, Clips]:
    if order_classes(CLASS_NAMES, config.positive_class, config.background_class) != CLASS_NAMES:
        raise InputError("in simulated audio the class of interest is upcall; drop the class flags")
    if config.clip_seconds not in (None, 3):
        raise InputError("simulated clips last 3 s; drop --clip_seconds, or give --data")
    scenario = SCENARIOS[config.scenario]
    positives = config.positives or scenario.positives
    negatives = config.negatives or scenario.negatives or positives
    if positives + negatives > _MAX_SIMULATED_CLIPS:
        raise InputError(
            f"at most {_MAX_SIMULATED_CLIPS:,} clips are made; lower --positives or --negatives"
        )
    return (
        simulated_clips(negatives, positives, seed=config.seed, stream="train"),
        # One test set for every seed, as with real data.
        simulated_clips(_SIMULATED_TEST_CLIPS, _SIMULATED_TEST_CLIPS, seed=0, stream="test"),
    )


def _read(config: RunConfig, notes: list[str]) -> tuple[Clips, Clips]:
    """The clips that may be trained on, shuffled, and the test clips."""
    found = sources.find_all(config.data_paths, notes)
    train_files = [file for file in found if file.split != "test"]
    test_files = [file for file in found if file.split == "test"]
    if config.test_data:
        test_files = sources.find_test_files(cast(tuple[str, ...], config.test_data), notes)
    if not train_files:
        raise InputError(f"{config.data_paths[0]} has only test/; add a train/ beside it")
    spellings = {name_key(file.class_name): file.class_name for file in reversed(train_files)}
    class_names = order_classes(spellings.values(), config.positive_class, config.background_class)
    clips = decode_clips(
        train_files + test_files,
        class_names,
        channel=config.channel,
        clip_samples=config.clip_samples,
        crop=config.clip_samples is not None,
    )
    is_test = np.arange(len(clips)) >= len(train_files)
    pool, test = clips.take(~is_test), clips.take(is_test)
    if not test_files:
        # Not the run's seed, so that runs with different seeds report on the same clips.
        pool, test = splits.hold_out(splits.shuffled(pool, seed=0))
        test = test.take(np.argsort(test.filenames))
        notes.append(f"There is no test data, so a fifth of the clips ({len(test)}) serve as such.")
    pool = splits.shuffled(pool, config.seed)
    for name, count in pool.counts().items():
        if count < 2:
            raise InputError(
                f"the class {name} has only {count} clip(s) beside its test clips; it needs one "
                "to train on and one to validate on, so add more"
            )
    require_both_sides(test)
    return pool, test


def require_both_sides(test: Clips) -> None:
    """Refuse test clips on which precision and recall would mean nothing."""
    is_call = test.labels == 1
    if is_call.all() or not is_call.any():
        raise InputError(
            f"the test clips hold {'only' if is_call.all() else 'no'} {test.class_names[1]}; "
            "scoring needs that class and another, so add a folder of the missing clips"
        )


def _counts(config: RunConfig, pool: Clips, notes: list[str]) -> list[int]:
    """How many clips of each class to use. A default gives way to the data; a request does not."""
    scenario, available = SCENARIOS[config.scenario], list(pool.counts().values())
    for flag, label, asked in (
        ("negatives", 0, config.negatives),
        ("positives", 1, config.positives),
    ):
        if asked and asked > available[label]:
            raise InputError(
                f"--{flag}={asked}, but only {available[label]} {pool.class_names[label]} clips "
                f"can be trained on; lower --{flag}, or add clips"
            )
    positives = config.positives or scenario.positives
    negatives = config.negatives or scenario.negatives or min(positives, available[1])
    wanted = [negatives] + [positives] * (len(available) - 1)
    counts = [min(pair) for pair in zip(wanted, available, strict=True)]
    used = ", ".join(
        f"{count:,} of {total:,} {name}"
        for name, count, total in zip(pool.class_names, counts, available, strict=True)
    )
    if not pool.simulated:
        notes.append(f"Using {used} clips; --positives and --negatives change that.")
    return counts


def _anchor_labels(config: RunConfig, class_names: tuple[str, ...]) -> list[int]:
    if config.anchor_classes is None:
        return list(range(1, len(class_names)))
    names = config.anchor_classes.split(",")
    return sorted({class_names.index(named("anchor_classes", n, class_names)) for n in names})


def _batch_counts(
    config: RunConfig, sampling: str, classes: int, anchor_labels: list[int]
) -> dict[int, int] | None:
    if sampling == "random":
        return None
    shares = {
        "balanced": [1] * classes,
        "oversample": [1] + [config.oversample_ratio] * (classes - 1),
        "positive_only": [int(label in anchor_labels) for label in range(classes)],
    }[sampling]
    per_anchor = config.method.clips_per_anchor
    needs_pairs = config.loss != "cross_entropy" and per_anchor == 1
    fewest_repeats = 2 if needs_pairs and max(shares) == 1 else 1
    repeats = config.batch_size // (sum(shares) * per_anchor)
    if repeats < fewest_repeats:
        raise InputError(
            f"--batch_size={config.batch_size} is too small for --loss={config.loss} with "
            f"--sampling={sampling} over {classes} classes; "
            f"use {fewest_repeats * sum(shares) * per_anchor} or more"
        )
    return {label: share * repeats for label, share in enumerate(shares) if share}
