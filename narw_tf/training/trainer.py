"""Fitting a network epoch by epoch, with every decision taken on the validation clips."""

import math
import time
from collections.abc import Callable

import keras
import numpy as np

from narw_tf.data.batches import transformed, without_autotuning
from narw_tf.errors import InputError
from narw_tf.metrics.clips import Predictions
from narw_tf.metrics.embeddings import COLLAPSED_SPREAD, embedding_spread
from narw_tf.models.imagenet import LayerWeights
from narw_tf.models.inference import batched
from narw_tf.models.network import build_network, set_fitting_weights
from narw_tf.training.checkpoint import Checkpoint, Epoch
from narw_tf.training.hardware import choose_hardware, make_reproducible
from narw_tf.training.objectives import OBJECTIVES
from narw_tf.training.plan import Plan

MONITOR = "validation/loss"
_WARM_UP_SHARE = 0.1
_SPREAD = "validation/embedding_spread"


class Trainer:
    """A compiled network, its schedule, and the best weights so far."""

    def __init__(self, plan: Plan, initial_weights: LayerWeights) -> None:
        make_reproducible(plan.config.seed)
        self.plan = plan
        self.hardware = choose_hardware(plan.config.precision)
        self.objective = OBJECTIVES[plan.config.method.objective](plan)
        self.network = build_network(
            plan.backbone,
            plan.clips.train.clip_samples,
            self.objective.softmax_classes,
            self.hardware.kit,
        )
        self.fresh_layers = set_fitting_weights(self.network, initial_weights)
        self.network.compile(
            self.hardware.adam(_learning_rate(plan), weight_decay=plan.weight_decay or None),
            self.objective.loss,
            metrics=[
                keras.metrics.MeanMetricWrapper(term, name=name)
                for name, term in self.objective.terms.items()
            ],
            jit_compile=False,  # XLA gains nothing on a CPU, and is not deterministic on a GPU.
        )
        self.network.optimizer.build(self.network.trainable_variables)
        self._forward = batched(self.network, "Validating")
        self._plateau = keras.callbacks.ReduceLROnPlateau(
            MONITOR, factor=0.3, patience=3, mode="min"
        )
        self._plateau.set_model(self.network)
        self.history: list[Epoch] = []
        self.best_weights: list[np.ndarray] = []
        self.steps_per_s = math.nan  # Not in the history, which is the same on every repeat.

    @property
    def step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def best_epoch(self) -> Epoch:
        """The lowest validation loss, but a collapsed embedding only if there was no other."""
        if self.plan.config.defaults.anneals:  # A few held-out calls cannot rank the epochs.
            return self.history[-1]
        return min(self.history, key=lambda epoch: (_is_collapsed(epoch), epoch[MONITOR]))

    def train_epoch(self, after_step: Callable[[], object]) -> Epoch:
        steps = min(self.objective.steps_per_epoch, self.plan.steps - self.step)
        learning_rate = float(self.network.optimizer.learning_rate)
        ticker = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: after_step())
        batches = self.objective.batches(self.step, self._forward)
        if self.plan.augmenter:
            batches = transformed(batches, self.plan.augmenter.batch, self.step)
        start_s = time.perf_counter()
        logs = self.network.fit(
            without_autotuning(batches),
            steps_per_epoch=steps,
            shuffle=False,
            verbose=0,
            callbacks=[ticker],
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
        if not (_is_collapsed(epoch) or self.plan.config.defaults.anneals):
            self._plateau.on_epoch_end(len(self.history), dict(epoch))
        return epoch

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            history=self.history,
            plateau={"best": self._plateau.best, "wait": self._plateau.wait},
            weights=self.network.get_weights(),
            optimizer=[variable.numpy() for variable in self.network.optimizer.variables],
            best_weights=self.best_weights,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.history, self.best_weights = checkpoint.history, checkpoint.best_weights
        self._plateau.best = checkpoint.plateau["best"]
        self._plateau.wait = checkpoint.plateau["wait"]
        self.network.set_weights(checkpoint.weights)
        self.network.optimizer.set_weights(checkpoint.optimizer)

    def _validate(self) -> tuple[Predictions, Epoch]:
        """The validation clips' predictions, and their spread if the network embeds them."""
        clips = self.plan.clips.validation
        decide, outputs = self.objective.decision(self._forward), self._forward(clips.waveforms)
        spread = {} if self.objective.softmax_classes else {_SPREAD: embedding_spread(outputs)}
        return Predictions(clips.labels, np.asarray(decide(outputs)), clips.class_names), spread


def _learning_rate(plan: Plan) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if not plan.config.defaults.anneals:
        return plan.learning_rate
    warm_up = int(plan.steps * _WARM_UP_SHARE)
    return keras.optimizers.schedules.CosineDecay(
        plan.learning_rate / 10,
        plan.steps - warm_up,
        warmup_target=plan.learning_rate,
        warmup_steps=warm_up,
    )


def _is_collapsed(epoch: Epoch) -> bool:
    return epoch.get(_SPREAD, math.inf) < COLLAPSED_SPREAD
