"""From a user's settings to the exact clips and numbers of a run, before TensorFlow loads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from narw_tf.data.augmentation import Augmenter
from narw_tf.data.classes import named
from narw_tf.data.clips import ClipCounts
from narw_tf.data.selection import choose_clips
from narw_tf.data.splits import Splits
from narw_tf.errors import InputError
from narw_tf.training.config import RunConfig
from narw_tf.training.recipe import choose_augmenter
from narw_tf.training.start import Start, choose_start

_FEW_CALLS, _PLENTY_OF_CALLS = 64, 512
_MOST_GROWTH = 10
_STEPS_PER_EPOCH, _MOST_ANNEALED_EPOCHS = 25, 12
_FINE_TUNING_RATE = 1e-3  # A higher one would undo what the --init model has learnt.


@dataclass(frozen=True)
class Plan:
    """A run with nothing left open.

    Attributes:
        anchor_labels: The classes that count as positives in a loss.
        batch_counts: Clips of each label per batch, or None to draw at random.
        notes: What the user should know about how the data was used.
    """

    config: RunConfig
    clips: Splits
    sampling: str
    start: Start
    backbone: str
    augmenter: Augmenter | None
    steps: int
    steps_per_epoch: int
    batch_size: int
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
        augmentations = self.augmenter.augmentations if self.augmenter else ()
        simulated_share = self.augmenter.simulated_share if self.augmenter else 0
        return {
            **self.config.values(deciding=True),
            "sampling": self.sampling,
            "backbone": self.backbone,
            "init": self.start.name,
            "init_fingerprint": self.start.fingerprint,
            "augment": ",".join(augmentations) or "none",
            "simulated_calls": "on" if simulated_share else "off",
            "steps": self.steps,
            "steps_per_epoch": self.steps_per_epoch,
            "batch_size": self.batch_size,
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
    scenario, start = config.defaults, choose_start(config)
    notes: list[str] = []
    request = config.request(
        config.data, config.test_data, config.positive_class, config.background_class
    )
    counts = ClipCounts(
        positives=config.positives,
        negatives=config.negatives,
        default_positives=scenario.positives,
        default_negatives=scenario.negatives,
    )
    clips = choose_clips(request, counts, config.seed, notes)
    class_names = clips.train.class_names
    method, anchor_labels = config.method, _anchor_labels(config, class_names)
    sampling = config.sampling or method.samplings[0]
    batch_size, steps = config.batch_size or scenario.batch_size, _steps(config, clips)
    epoch_steps = max(_STEPS_PER_EPOCH, -(-steps // _MOST_ANNEALED_EPOCHS) * scenario.anneals)
    highest_rate = np.inf if start.name == "scratch" else _FINE_TUNING_RATE
    learning_rate = min(scenario.learning_rate, highest_rate)
    has_plenty = _calls(clips) >= _PLENTY_OF_CALLS
    usual_backbone = (None if has_plenty else scenario.few_call_backbone) or scenario.backbone
    backbone = start.backbone or usual_backbone
    augmenter = choose_augmenter(config, clips.train, has_plenty, notes)
    if backbone.startswith("compact") and not (augmenter and augmenter.simulated_share):
        notes.append(
            f"{backbone} hears 26 to 438 Hz; for sounds up to 500 Hz, use --backbone=resnet18."
        )
    weight_decay = max(method.weight_decay, scenario.weight_decay)
    return Plan(
        config=config,
        clips=clips,
        sampling=sampling,
        start=start,
        backbone=backbone,
        augmenter=augmenter,
        steps=steps,
        steps_per_epoch=config.steps_per_epoch or epoch_steps,
        batch_size=batch_size,
        learning_rate=config.learning_rate or learning_rate,
        weight_decay=weight_decay if config.weight_decay is None else config.weight_decay,
        margin=method.margin if config.margin is None else config.margin,
        anchor_labels=anchor_labels,
        batch_counts=_batch_counts(config, batch_size, sampling, len(class_names), anchor_labels),
        notes=notes,
    )


def _calls(clips: Splits) -> int:
    """The clips of the rarest class but the background."""
    labels = np.concatenate([clips.train.labels, clips.validation.labels])
    return int(np.bincount(labels)[1:].min())


def _steps(config: RunConfig, clips: Splits) -> int:
    """With few calls, training for longer only learns them by heart."""
    if config.steps or not config.defaults.grows_with_data:
        return config.steps or config.defaults.steps
    growth = float(np.clip((_calls(clips) / _FEW_CALLS) ** 0.5, 1, _MOST_GROWTH))
    return round(config.defaults.steps * growth)


def _anchor_labels(config: RunConfig, class_names: tuple[str, ...]) -> list[int]:
    if config.anchor_classes is None:
        return list(range(1, len(class_names)))
    names = config.anchor_classes.split(",")
    return sorted({class_names.index(named("anchor_classes", n, class_names)) for n in names})


def _batch_counts(
    config: RunConfig, batch_size: int, sampling: str, classes: int, anchor_labels: list[int]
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
    repeats = batch_size // (sum(shares) * per_anchor)
    if repeats < fewest_repeats:
        raise InputError(
            f"--batch_size={batch_size} is too small for --loss={config.loss} with "
            f"--sampling={sampling} over {classes} classes; "
            f"use {fewest_repeats * sum(shares) * per_anchor} or more"
        )
    return {label: share * repeats for label, share in enumerate(shares) if share}
