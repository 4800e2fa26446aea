"""From the best weights of a run to the model that is saved."""

import keras
import numpy as np

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.metrics.thresholds import fit_threshold
from narw_tf.models.classifier import ClipClassifier, ModelFacts
from narw_tf.models.inference import batched
from narw_tf.models.network import build_network
from narw_tf.training.trainer import Trainer

_THRESHOLD = 0.5
_FALSE_ALARM_SHARE = 0.01


def best_classifier(trainer: Trainer) -> ClipClassifier:
    """Rebuild the best network in float32 from plain layers, and add its decision rule."""
    clips = trainer.plan.clips.validation
    network = build_network(
        trainer.plan.backbone, clips.clip_samples, trainer.objective.softmax_classes
    )
    network.set_weights(trainer.best_weights)
    forward = batched(network, "Finishing the model")
    decide = trainer.objective.decision(forward)
    scores = np.asarray(decide(forward(clips.waveforms)))[:, 1]
    background_scores, threshold = scores[clips.labels == 0], _THRESHOLD
    if trainer.plan.config.defaults.fits_threshold and len(clips.class_names) == 2:
        threshold = fit_threshold(scores[clips.labels == 1], background_scores)
    rarely_passed = np.quantile(background_scores, 1 - _FALSE_ALARM_SHARE, method="higher")
    clips_per_hour = 3600 * SAMPLE_RATE_HZ / clips.clip_samples
    facts = ModelFacts(
        class_names=list(clips.class_names),
        sample_rate_hz=SAMPLE_RATE_HZ,
        clip_samples=clips.clip_samples,
        threshold=threshold,
        detection_threshold=max(_THRESHOLD, threshold, float(rarely_passed)),
        # Few background clips cannot vouch for a rate below one among them.
        detection_false_per_hour=clips_per_hour
        * max(_FALSE_ALARM_SHARE, 1 / len(background_scores)),
        simulated=clips.simulated,
    )
    return ClipClassifier(keras.Model(network.input, decide(network.output)), facts)
