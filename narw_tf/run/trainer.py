"""Fitting a network epoch by epoch, with every decision taken on the validation clips."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from narw_tf.clips.batches import (
    batches_of_some_classes,
    index_batches,
    transformed,
    with_targets,
    without_autotuning,
)
from narw_tf.errors import InputError
from narw_tf.metrics.clips import (
    COLLAPSED_SPREAD,
    DEFAULT_THRESHOLD,
    Predictions,
    embedding_spread,
    fit_threshold,
    predictions_for,
)
from narw_tf.models.backbones import PLAIN_LAYERS
from narw_tf.models.classifier import ClipClassifier
from narw_tf.models.general import general_backbone
from narw_tf.models.imagenet import LayerWeights
from narw_tf.models.kernels import choose_hardware
from narw_tf.models.metadata import GENERAL, ModelMetadata, read_metadata
from narw_tf.models.network import batched, build_network, set_fitting_weights
from narw_tf.outputs import replaced_atomically
from narw_tf.run.objectives import OBJECTIVES
from narw_tf.run.own import OwnParts
from narw_tf.run.plan import Plan

_CHECKPOINT_VERSION = 1

Epoch = dict[str, float]

MONITOR = "validation/loss"
_WARM_UP_SHARE = 0.1
_SPREAD = "validation/embedding_spread"
_PATIENCES_FOR_A_COLLAPSE = 5  # Many runs start collapsed, and some never leave it.


@dataclass(frozen=True)
class Checkpoint:
    """The state at the end of an epoch, from which a killed run resumes as if it had not stopped.

    Attributes:
        history: The figures of every finished epoch.
        plateau: The state of the learning-rate schedule. The rate itself is an optimiser variable.
    """

    history: list[Epoch]
    plateau: dict[str, Any]
    weights: list[np.ndarray]
    optimizer: list[np.ndarray]
    best_weights: list[np.ndarray]

    def shapes(self) -> list[list[tuple[int, ...]]]:
        groups = self.weights, self.optimizer, self.best_weights
        return [[np.shape(array) for array in group] for group in groups]

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights, "optimizer": self.optimizer, "best": self.best_weights}
        arrays: dict[str, Any] = {
            f"{group}/{index}": array
            for group, members in groups.items()
            for index, array in enumerate(members)
        }
        state = {
            "format_version": _CHECKPOINT_VERSION,
            "history": self.history,
            "plateau": self.plateau,
        }
        with replaced_atomically(path) as scratch:
            np.savez(scratch, state=json.dumps(state), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with np.load(path, allow_pickle=False) as archive:
                state = json.loads(str(archive["state"]))
                weights, optimizer, best = (
                    [archive[name] for name in archive.files if name.startswith(f"{group}/")]
                    for group in ("weights", "optimizer", "best")
                )
            if state["format_version"] <= _CHECKPOINT_VERSION:
                return cls(state["history"], state["plateau"], weights, optimizer, best)
        except Exception:  # What a bad byte raises depends on which of four parsers meets it.
            raise InputError(f"{path} is damaged; pass --overwrite to start again") from None
        raise InputError(f"{path} was written by a newer narw_tf; upgrade narw_tf")


class Trainer:
    """A compiled network, its schedule, and the best weights so far."""

    def __init__(
        self, plan: Plan, initial_weights: LayerWeights, own: OwnParts | None = None
    ) -> None:
        keras.utils.set_random_seed(plan.seed)
        tf.config.experimental.enable_op_determinism()
        own = own or OwnParts()
        self.plan = plan
        self.hardware = choose_hardware(plan.precision)
        self.objective = OBJECTIVES[plan.loss.objective](plan.loss)
        classes = len(plan.class_names) if self.objective.has_softmax else None
        backbone: Any = plan.backbone if own.backbone is None else own.features
        if backbone == GENERAL:
            backbone = general_backbone(read_metadata(str(plan.init.file)))
        self._build = partial(
            build_network,
            backbone,
            plan.clips.train.clip_samples,
            classes,
            transform=plan.transform,
            multi_label=plan.metadata["multi_label"],
        )
        kit = self.hardware.kit
        if any(isinstance(given, keras.callbacks.ModelCheckpoint) for given in own.callbacks):
            kit = replace(PLAIN_LAYERS, dtype=kit.dtype)  # The fast layers cannot be loaded.
        self.network = self._build(kit)
        self.fresh_layers = set_fitting_weights(self.network, initial_weights)
        for layer in self.network.layers:
            if plan.freeze_norm and isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = False
        self.fitted = self.objective.with_head(self.network, len(plan.class_names))
        rate = _annealed(plan.learning_rate, plan.steps) if plan.anneals else plan.learning_rate
        terms = self.objective.terms if own.loss is None else {}
        self.fitted.compile(
            self.hardware.adam(rate, weight_decay=plan.weight_decay or None),
            self.objective.loss if own.loss is None else own.loss,
            metrics=[keras.metrics.MeanMetricWrapper(terms[name], name=name) for name in terms],
            jit_compile=False,  # XLA gains nothing on a CPU, and is not deterministic on a GPU.
        )
        self.fitted.optimizer.build(self.fitted.trainable_variables)
        self._callbacks = keras.callbacks.CallbackList(
            list(own.callbacks),
            model=self.fitted,
            epochs=math.ceil(plan.steps / plan.steps_per_epoch),
            steps=plan.steps_per_epoch,
            verbose=0,
        )
        self._forward = batched(self.network, "Validating")
        self._plateau = keras.callbacks.ReduceLROnPlateau(
            MONITOR, factor=0.3, patience=3, mode="min"
        )
        self._plateau.set_model(self.fitted)
        self.history: list[Epoch] = []
        self.best_weights: list[np.ndarray] = self.network.get_weights()
        self.steps_per_s = math.nan  # Not in the history, which is the same on every repeat.

    @property
    def step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def best_epoch(self) -> Epoch:
        """The lowest validation loss, but a collapsed embedding only if there was no other."""
        if self.plan.keeps_last:
            return self.history[-1]
        return min(self.history, key=lambda epoch: (_is_collapsed(epoch), epoch[MONITOR]))

    @property
    def is_finished(self) -> bool:
        """Whether the steps are used up, the patience is, or a callback has asked to stop."""
        if self.step >= self.plan.steps or getattr(self.fitted, "stop_training", False):
            return True
        if not (self.plan.patience and self.history):
            return False
        epochs, patience = len(self.history), self.plan.patience
        if _is_collapsed(self.best_epoch) and epochs < _PATIENCES_FOR_A_COLLAPSE * patience:
            return False
        return epochs - self.history.index(self.best_epoch) > patience

    def fit(self, checkpoint_path: Path | None, after_epoch: Callable[[Epoch], object]) -> None:
        """Train for the remaining steps, with a progress bar and a checkpoint after each epoch."""
        # Without smoothing, the time remaining includes the validations.
        steps = self.plan.steps
        self._callbacks.on_train_begin()
        with tqdm(desc="Training", total=steps, initial=self.step, unit="step", smoothing=0) as bar:
            while not self.is_finished:
                epoch = self.train_epoch(after_step=bar.update)
                if checkpoint_path:
                    self.checkpoint().save(checkpoint_path)
                after_epoch({**epoch, "train/steps_per_s": self.steps_per_s})
                loss, auc = epoch["train/loss"], epoch["validation/roc_auc"]
                bar.set_postfix_str(f"loss {loss:.3f}, validation AUC {auc:.3f}")
        self._callbacks.on_train_end()

    def train_epoch(self, after_step: Callable[[], object]) -> Epoch:
        """Train and validate once, and return the epoch's figures."""
        steps = min(self.plan.steps_per_epoch, self.plan.steps - self.step)
        self._callbacks.on_epoch_begin(len(self.history))
        learning_rate = float(self.fitted.optimizer.learning_rate)
        ticker = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: after_step())
        # Each call of `fit` is one epoch, so the user's callbacks get only the batches from it.
        relay = keras.callbacks.LambdaCallback(
            on_train_batch_begin=self._callbacks.on_train_batch_begin,
            on_train_batch_end=self._callbacks.on_train_batch_end,
        )
        batches = self.batches()
        start_s = time.perf_counter()
        logs = self.fitted.fit(
            batches, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[ticker, relay]
        ).history
        self.steps_per_s = steps / (time.perf_counter() - start_s)
        predictions, spread = self._validate()
        if not (math.isfinite(logs["loss"][0]) and np.isfinite(predictions.probabilities).all()):
            raise InputError(
                f"training diverged before step {self.step + steps}; "
                f"lower --learning_rate={self.plan.learning_rate:g}"
            )
        epoch = {
            "step": self.step + steps,
            "train/learning_rate": learning_rate,
            **{f"train/{name}": float(values[0]) for name, values in logs.items()},
            MONITOR: predictions.balanced_brier(),
            **spread,
            **{f"validation/{name}": value for name, value in predictions.headline().items()},
        }
        self.history.append(epoch)
        if self.best_epoch is epoch:
            self.best_weights = self.network.get_weights()
        # Triplet losses often pass through a collapse, and need the full rate to leave it.
        if not (_is_collapsed(epoch) or self.plan.anneals):
            self._plateau.on_epoch_end(len(self.history), dict(epoch))
        as_keras = {
            name.removeprefix("train/").replace("validation/", "val_"): value
            for name, value in epoch.items()
        }
        self._callbacks.on_epoch_end(len(self.history) - 1, as_keras)
        return epoch

    def batches(self) -> tf.data.Dataset:
        """The training batches from the present step on."""
        plan, clips = self.plan, self.plan.clips.train
        labels, counts = clips.labels, plan.batch_counts
        if counts is None:  # Drawing at random is drawing from one class that holds every clip.
            labels, counts = np.zeros_like(labels), {0: plan.batch_size}
        start = {"seed": plan.seed, "first_batch": self.step}
        if plan.classes_per_batch:
            indices = batches_of_some_classes(labels, counts, plan.classes_per_batch, **start)
        else:
            indices = index_batches(labels, counts, **start)
        batches = self.objective.batches(clips, indices, self._forward, self.step)
        if clips.targets is not None:
            augment = plan.augmenter.multi_label_batch if plan.augmenter else None
            batches = with_targets(batches, augment, self.step)
        elif plan.augmenter:
            batches = transformed(batches, plan.augmenter.batch, self.step)
        return without_autotuning(batches)

    def best_classifier(self) -> ClipClassifier:
        """Rebuild the best network in float32 from plain layers, with its decision rule.

        Its thresholds for scanning are only the lowest; `set_scan_thresholds` finishes them.
        """
        network, clips = self._build(), self.plan.clips.validation
        network.set_weights(self.best_weights)
        forward = batched(network, "Finishing the model")
        decide = self.objective.decision(self.plan.clips.train, forward)
        thresholds = self._thresholds(lambda: np.asarray(decide(forward(clips.waveforms))))
        for_scans = [max(DEFAULT_THRESHOLD, threshold) for threshold in thresholds]
        metadata = ModelMetadata(
            class_names=clips.class_names,
            sample_rate_hz=clips.rate_hz,
            clip_samples=clips.clip_samples,
            threshold=thresholds[0],
            detection_threshold=for_scans[0],
            detection_false_per_hour=0,
            simulated=clips.simulated,
            class_thresholds=() if clips.targets is None else tuple(for_scans),
            **self.plan.metadata,
        )
        return ClipClassifier(keras.Model(network.input, decide(network.output)), metadata)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            history=self.history,
            plateau={"best": self._plateau.best, "wait": self._plateau.wait},
            weights=[variable.numpy() for variable in self._state()],
            optimizer=[variable.numpy() for variable in self.fitted.optimizer.variables],
            best_weights=self.best_weights,
        )

    def resume(self, path: Path) -> None:
        """Go on from a checkpoint file. Raises InputError if it is not one of this network."""
        checkpoint = Checkpoint.load(path)
        if checkpoint.shapes() != self.checkpoint().shapes():
            raise InputError(
                f"{path} is damaged or from another run; pass --overwrite to start again"
            )
        self.history, self.best_weights = checkpoint.history, checkpoint.best_weights
        self._plateau.best = checkpoint.plateau["best"]
        self._plateau.wait = checkpoint.plateau["wait"]
        for variable, value in zip(self._state(), checkpoint.weights, strict=True):
            variable.assign(value)
        self.fitted.optimizer.set_weights(checkpoint.optimizer)

    def _state(self) -> list[keras.Variable]:
        """The weights, and then the random state of any layer of the user's, such as a Dropout."""
        return list({id(v): v for v in (*self.fitted.weights, *self.fitted.variables)}.values())

    def _thresholds(self, score_validation: Callable[[], np.ndarray]) -> list[float]:
        """The threshold for clips of the class of interest, or of every class with a sigmoid."""
        clips = self.plan.clips.validation
        labels = range(1, 2 if clips.targets is None else len(clips.class_names))
        if not (self.plan.fits_threshold and len(labels) == len(clips.class_names) - 1):
            return [DEFAULT_THRESHOLD for _ in labels]
        scores = score_validation()
        return [
            fit_threshold(*(scores[chosen, label] for chosen in clips.with_and_without(label)))
            for label in labels
        ]

    def _validate(self) -> tuple[Predictions, Epoch]:
        """The validation clips' predictions, and their spread if the network embeds them."""
        clips = self.plan.clips.validation
        decide = self.objective.decision(self.plan.clips.train, self._forward)
        outputs = self._forward(clips.waveforms)
        spread = {} if self.objective.has_softmax else {_SPREAD: embedding_spread(outputs)}
        probabilities = np.asarray(decide(outputs))
        return predictions_for(
            clips.labels, clips.targets, probabilities, clips.class_names
        ), spread


def _annealed(rate: float, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    warm_up = int(steps * _WARM_UP_SHARE)
    return keras.optimizers.schedules.CosineDecay(
        rate / 10, steps - warm_up, warmup_target=rate, warmup_steps=warm_up
    )


def _is_collapsed(epoch: Epoch) -> bool:
    return epoch.get(_SPREAD, math.inf) < COLLAPSED_SPREAD
