"""Losses on all pairs of a batch, by their distances or their cosine similarities."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import EmbeddingLoss, Pairs, Tensor


@keras.saving.register_keras_serializable("narw_tf")
class ContrastiveLoss(EmbeddingLoss):
    """Pulls pairs of one class together, and pushes other pairs at least `margin` apart.

    The mean over all pairs of ½ d(i, j) within a class and ½ max(0, margin − d(i, j)) between
    classes. Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`.

    Args:
        margin: The distance beyond which two classes stop repelling.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> float(ContrastiveLoss(margin=3.0)(np.array([0, 1]), np.array([[0.0], [1.0]])))
        1.0
    """

    def __init__(self, margin: float = 1.0, distance_metric: str = "L2", **kwargs: Any) -> None:
        super().__init__(distance_metric, **kwargs)
        self.margin = arguments.non_negative("margin", margin)

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        costs = ops.where(pairs.negative, ops.relu(self.margin - distances), distances)
        return pairs.per_anchor(costs / 2, pairs.used)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin}


@keras.saving.register_keras_serializable("narw_tf")
class PositivePairLoss(EmbeddingLoss):
    """Pulls pairs of one class together. Nothing pushes, so on its own it can collapse.

    The mean of ½ d(i, j) over the pairs of one class. Takes labels `(n,)` or `(n, 1)` and
    embeddings `(n, d)`.

    Args:
        anchor_classes: The labels whose pairs count; all by default.
        distance_metric: `"L2"`, `"squared-L2"` or `"angular"`.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> labels, embeddings = np.array([0, 0, 1, 1]), np.array([[0.0], [8.0], [1.0], [3.0]])
        >>> float(PositivePairLoss(anchor_classes=[1])(labels, embeddings))
        1.0
    """

    def __init__(
        self,
        *,
        anchor_classes: Sequence[int] | None = None,
        distance_metric: str = "L2",
        **kwargs: Any,
    ) -> None:
        super().__init__(distance_metric, **kwargs)
        self.anchor_classes = arguments.class_labels("anchor_classes", anchor_classes)

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        return pairs.per_anchor(distances / 2, pairs.positive(self.anchor_classes))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "anchor_classes": self.anchor_classes}


class SimilarityLoss(EmbeddingLoss):
    """A loss that is defined on cosine similarities, so that it has no choice of distance."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__("angular", **kwargs)

    def get_config(self) -> dict[str, Any]:
        return dict(keras.losses.Loss.get_config(self))

    def _from_distances(self, pairs: Pairs, distances: Tensor) -> Tensor:
        return self._from_similarities(pairs, 1 - distances)

    def _from_similarities(self, pairs: Pairs, similarities: Tensor) -> Tensor:
        """One value per anchor."""
        raise NotImplementedError


@keras.saving.register_keras_serializable("narw_tf")
class SupervisedContrastiveLoss(SimilarityLoss):
    """Has every anchor pick its positives out of the whole batch, by a softmax.

    With s the cosine similarity over `temperature`, an anchor a costs the mean over its positives
    p of log Σ exp s(a, k) − s(a, p), where k is every other example. The loss is the mean over the
    anchors that have a positive and a negative, or else 0. Takes labels `(n,)` or `(n, 1)` and
    embeddings `(n, d)`. From Khosla et al., NeurIPS 2020.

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

    def _from_similarities(self, pairs: Pairs, similarities: Tensor) -> Tensor:
        logits, is_positive = similarities / self.temperature, pairs.positive()
        positives = ops.sum(ops.cast(is_positive, logits.dtype), axis=1)
        pull = ops.sum(ops.where(is_positive, logits, 0.0), axis=1) / ops.maximum(positives, 1.0)
        costs = _log_sum_exp(logits, pairs.used) - pull
        is_anchor = ops.logical_and(positives > 0, ops.any(pairs.negative, axis=1))
        return pairs.per_anchor(costs[:, None], is_anchor[:, None])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "temperature": self.temperature}


@keras.saving.register_keras_serializable("narw_tf")
class MultiSimilarityLoss(SimilarityLoss):
    """Pulls and pushes on all pairs of a batch, and hardest on those that are most wrong.

    With s the cosine similarity, the mean over all anchors of
    log(1 + Σ exp(α (base − s))) / α over its positives, plus
    log(1 + Σ exp(β (s − base))) / β over its negatives. The paper's mining of pairs is left out.
    Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`. From Wang et al., CVPR 2019.

    Args:
        alpha: How much more the farthest positives count.
        beta: How much more the nearest negatives count.
        base: The similarity that positives should be above, and negatives below.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> round(float(MultiSimilarityLoss(base=0.0)(np.array([0, 0]), np.eye(2))), 3)
        0.347
    """

    def __init__(
        self, alpha: float = 2.0, beta: float = 50.0, base: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = arguments.positive("alpha", alpha)
        self.beta = arguments.positive("beta", beta)
        self.base = arguments.non_negative("base", base)

    def _from_similarities(self, pairs: Pairs, similarities: Tensor) -> Tensor:
        excess = similarities - self.base
        pull = _log_sum_exp(-self.alpha * excess, pairs.positive())
        push = _log_sum_exp(self.beta * excess, pairs.negative)
        return ops.softplus(pull) / self.alpha + ops.softplus(push) / self.beta

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "beta": self.beta, "base": self.base}


def _log_sum_exp(values: Tensor, pairs: Tensor) -> Tensor:
    """log Σ exp over each row's `pairs`. A row without any gets a huge negative number, not −∞."""
    return ops.logsumexp(ops.where(pairs, values, -1e30), axis=1)
