"""The supervised contrastive loss (Khosla et al., NeurIPS 2020)."""

from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import (
    SimilarityLoss,
    log_sum_exp,
    negative_pairs,
    per_anchor,
    positive_pairs,
)
from narw_tf.losses.distances import Tensor, off_diagonal


@keras.saving.register_keras_serializable("narw_tf")
class SupervisedContrastiveLoss(SimilarityLoss):
    """Has every anchor pick its positives out of the whole batch, by a softmax.

    With s the cosine similarity over `temperature`, an anchor a costs the mean over its positives
    p of log Σ exp s(a, k) − s(a, p), where k is every other example. The loss is the mean over the
    anchors that have a positive and a negative, or else 0. Takes labels `(n,)` or `(n, 1)` and
    embeddings `(n, d)`.

    Args:
        temperature: The lower it is, the more the nearest examples count.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([0, 0, 1]), np.eye(3)
        >>> round(float(SupervisedContrastiveLoss()(labels, embeddings)), 3)
        0.693
    """

    def __init__(self, temperature: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = arguments.positive("temperature", temperature)

    def _from_similarities(self, labels: Tensor, similarities: Tensor) -> Tensor:
        logits, is_positive = similarities / self.temperature, positive_pairs(labels)
        positives = ops.sum(ops.cast(is_positive, logits.dtype), axis=1)
        pull = ops.sum(ops.where(is_positive, logits, 0.0), axis=1) / ops.maximum(positives, 1.0)
        costs = log_sum_exp(logits, off_diagonal(logits)) - pull
        is_anchor = ops.logical_and(positives > 0, ops.any(negative_pairs(labels), axis=1))
        return per_anchor(costs[:, None], is_anchor[:, None])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "temperature": self.temperature}
