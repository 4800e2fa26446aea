"""The multi-similarity loss (Wang et al., CVPR 2019)."""

from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import SimilarityLoss, log_sum_exp, negative_pairs, positive_pairs
from narw_tf.losses.distances import Tensor


@keras.saving.register_keras_serializable("narw_tf")
class MultiSimilarityLoss(SimilarityLoss):
    """Pulls and pushes on all pairs of a batch, and hardest on those that are most wrong.

    With s the cosine similarity, the mean over all anchors of
    log(1 + Σ exp(α (base − s))) / α over its positives, plus
    log(1 + Σ exp(β (s − base))) / β over its negatives. The paper's mining of pairs is left out.
    Takes labels `(n,)` or `(n, 1)` and embeddings `(n, d)`.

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

    def _from_similarities(self, labels: Tensor, similarities: Tensor) -> Tensor:
        excess = similarities - self.base
        pull = log_sum_exp(-self.alpha * excess, positive_pairs(labels))
        push = log_sum_exp(self.beta * excess, negative_pairs(labels))
        return ops.softplus(pull) / self.alpha + ops.softplus(push) / self.beta

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "beta": self.beta, "base": self.base}
