"""A researcher's own loss, backbone and callbacks: checking them, and telling them apart."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from narw_tf.errors import InputError
from narw_tf.losses.arcface import ArcFaceLoss
from narw_tf.losses.batch import EmbeddingLoss
from narw_tf.models.backbones import LayerKit
from narw_tf.models.network import EMBEDDING_SIZE
from narw_tf.run.config import RunConfig
from narw_tf.run.plan import Plan, make_plan

_PROBES = 12  # Examples on which a loss or a backbone is tried.
_SETTING_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


@dataclass(frozen=True)
class OwnParts:
    """What `train` was given besides its config. Training never changes `backbone` itself."""

    loss: Callable[..., Any] | None = None
    backbone: keras.Layer | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.callbacks, Sequence) or not all(
            isinstance(callback, keras.callbacks.Callback) for callback in self.callbacks
        ):
            raise InputError("callbacks must be a list of Keras callback objects")

    def features(self, waveforms: Any, kit: LayerKit, features_name: str) -> Any:
        """Apply a copy of the backbone, in the form of the functions in `models.backbones`."""
        features = _copy(self.backbone, waveforms)(waveforms)
        if len(getattr(features, "shape", ())) != 2:
            raise InputError(
                f"the backbone gives {getattr(features, 'shape', 'several outputs')}, not "
                "(batch, features); end it with a layer that pools or flattens"
            )
        return keras.layers.Activation("linear", dtype="float32", name=features_name)(features)

    def plan(self, config: RunConfig) -> Plan:
        """The config's plan, whose settings name each part with a hash of what it does.

        So an edit to a loss or a layer is noticed, and an earlier result never stands in for it.
        """
        if self.backbone is not None and config.freeze_norm:
            raise InputError("drop freeze_norm, and set trainable=False on your backbone's layers")
        plan = make_plan(config, full_band=self.backbone is not None)
        own = {"own_callbacks": self._callbacks_setting(plan)}
        if self.loss is not None:
            own["own_loss"] = self._loss_setting(len(plan.class_names), plan.loss.objective)
        if self.backbone is not None:
            if config.backbone or plan.init.name != "scratch":
                raise InputError(
                    "your backbone brings its own layers and weights; drop the config's backbone, "
                    "and use init='scratch'"
                )
            own["backbone"] = None
            own["own_backbone"] = self._backbone_setting(plan.clips.train.clip_samples)
            metadata = plan.metadata | {"notch": False}
            plan = replace(plan, transform=None, metadata=metadata, precision="float32")
            if plan.settings["band_hz"]:
                rate_hz = plan.clips.train.rate_hz
                plan.notes.append(
                    f"For your backbone the band only sets the rate, {rate_hz:,} Hz: the "
                    f"waveforms hold all from 0 to {rate_hz / 2:,.0f} Hz."
                )
        return replace(plan, settings=plan.settings | own)

    def _callbacks_setting(self, plan: Plan) -> str | None:
        for callback in self.callbacks:
            if plan.anneals and isinstance(callback, _SETTING_THE_RATE):
                raise InputError(
                    f"field anneals its own rate, so {type(callback).__name__} cannot set it; drop "
                    "that, or use another scenario, such as scenario='balanced_scratch'"
                )
            if getattr(callback, "restore_best_weights", False):
                kept = "its last weights" if plan.anneals else "the weights of the lowest val_loss"
                raise InputError(f"this run keeps {kept}; drop restore_best_weights")
        return ",".join(type(callback).__name__ for callback in self.callbacks) or None

    def _loss_setting(self, classes: int, objective: str) -> str:
        loss: Any = self.loss
        if isinstance(loss, type) or not callable(loss):
            raise InputError(
                f"loss={loss!r} is not allowed; give a Keras loss object or a function"
            )
        if objective in ("multi_label", "quintuplets"):
            raise InputError("your own loss cannot replace that of lmle or multi_label; drop one")
        takes_embeddings = objective not in ("cross_entropy", "arcface")
        if isinstance(loss, EmbeddingLoss) and not takes_embeddings:
            raise InputError(
                f"{loss.name} takes embeddings, which {objective} does not give it; "
                "add loss='triplet' to the config"
            )
        if isinstance(loss, ArcFaceLoss) and objective != "arcface":
            raise InputError("ArcFaceLoss takes a head's cosines; add loss='arcface' to the config")
        rng, labels = np.random.default_rng(0), np.arange(_PROBES) % min(classes, 3)
        if takes_embeddings:  # From near to far, so that any margin matters to some.
            spreads = np.geomspace(0.05, 5, _PROBES)[:, None]
            outputs = 1 + spreads * rng.normal(size=(_PROBES, EMBEDDING_SIZE))
            outputs /= np.linalg.norm(outputs, axis=1, keepdims=True)
        elif objective == "arcface":
            outputs = rng.uniform(-1, 1, (_PROBES, classes))
        else:
            outputs = rng.dirichlet(np.ones(classes), _PROBES)
        name = getattr(loss, "__name__", type(loss).__name__)
        try:  # `fit` gives a loss its labels as floats.
            value = loss(*(keras.ops.convert_to_tensor(x, "float32") for x in (labels, outputs)))
            is_finite = np.isfinite(keras.ops.convert_to_numpy(value)).all()
        except Exception as error:  # It is the user's code, and the traceback leads there.
            raise InputError(
                f"{name} raises {type(error).__name__}; it must take class numbers (batch,) as "
                f"floats, not one-hot rows, and outputs (batch, {outputs.shape[1]})"
            ) from error
        if not is_finite:
            raise InputError(f"{name} gives NaN or infinity for ordinary outputs; correct it")
        return _hashed(name, json.dumps(getattr(loss, "get_config", dict)(), default=str), [value])

    def _backbone_setting(self, clip_samples: int) -> str:
        if not isinstance(self.backbone, keras.Layer):
            raise InputError("the backbone must be a Keras model or layer, such as a Sequential")
        keras.utils.set_random_seed(0)  # For a backbone that has no weights yet.
        waveforms = keras.Input((clip_samples,))
        network = keras.Model(waveforms, self.features(waveforms, LayerKit(), "features"))
        probes = np.random.default_rng(0).normal(0, 0.1, (_PROBES, clip_samples))
        config = json.dumps(keras.saving.serialize_keras_object(self.backbone))
        return _hashed(type(self.backbone).__name__, config, [network(probes), *network.weights])


def _copy(backbone: Any, waveforms: Any) -> keras.Layer:
    """Copy a layer as loading would, so that what cannot be loaded fails before training."""
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(backbone)))
        config["config"]["name"] = "own_backbone"
        copy = keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            "the backbone could not be loaded once saved; use no Lambda, and mark your own layers "
            "with @keras.saving.register_keras_serializable()"
        ) from error
    try:
        copy(waveforms)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the backbone cannot take waveforms of the shape {waveforms.shape}; begin it with "
            "narw_tf.layers.Spectrogram(), and leave out keras.Input"
        ) from error
    _copy_weights(backbone, copy)
    return copy


def _copy_weights(layer: Any, copy: Any) -> None:
    """A model that was never called has no weights of its own, but a pretrained part of it has."""
    if len(layer.weights) == len(copy.weights):
        copy.set_weights(layer.get_weights())
    elif layer.weights and not isinstance(layer, keras.Model):
        raise InputError(f"only a part of {layer.name} has weights; call the backbone once first")
    elif layer.weights:
        for part, copied in zip(layer.layers, copy.layers, strict=True):
            _copy_weights(part, copied)


def _hashed(name: str, config: str, tensors: list[Any]) -> str:
    # Keras numbers its layers' names by how many the process has made.
    config = re.sub(r'_\d+(?=")|,? ?"shared_object_id": \d+', "", config)
    for tensor in tensors:  # Rounded, as the last digits differ between machines.
        values = keras.ops.convert_to_numpy(tensor).astype(float)
        config += f"{values.clip(min=0).sum():.5g} {values.clip(max=0).sum():.5g} "
    return f"{name}:{hashlib.sha256(config.encode()).hexdigest()[:8]}"
