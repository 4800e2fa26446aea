"""The additive angular margin loss (Deng et al., ArcFace, CVPR 2019)."""

import math
from typing import Any

import keras
from keras import ops

from narw_tf import arguments
from narw_tf.losses.batch import RowLoss, Tensor, are_exact, flat_labels


@keras.saving.register_keras_serializable("narw_tf")
class ArcFaceLoss(RowLoss):
    """Cross-entropy in which an example's angle to its own class counts as `margin` wider.

    The logits are scale × cos θ, and scale × cos(θ + margin) for the true class. Takes labels
    `(n,)` or `(n, 1)`, numbered from 0, and the cosines `(n, classes)` of a `layers.ArcFaceHead`.
    A label that has no column makes the loss NaN.

    Args:
        margin: In radians.
        scale: What the cosines are multiplied by.
        **kwargs: `name`, `reduction` and `dtype`, as for any Keras loss.

    Example:
        >>> import numpy as np
        >>> round(float(ArcFaceLoss(math.pi / 2, 1.0)(np.array([0]), np.array([[0.6, -0.8]]))), 3)
        0.693
    """

    def __init__(self, margin: float = 0.5, scale: float = 64.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin = arguments.non_negative("margin", margin)
        if self.margin >= math.pi:
            raise ValueError(f"`margin` must be in radians, below π. Received: margin={margin!r}")
        self.scale = arguments.positive("scale", scale)

    def _per_row(self, y_true: Tensor, y_pred: Tensor, is_used: Tensor) -> Tensor:
        cosines = y_pred
        arguments.require_shape("y_pred", cosines.shape, "n", "classes")
        labels = flat_labels(y_true, cosines, "y_true")
        columns = ops.arange(ops.shape(cosines)[1], dtype="float32")
        is_true = ops.equal(ops.cast(labels, "float32")[:, None], columns)
        own = ops.sum(ops.where(is_true, cosines, 0.0), axis=1)
        sine = ops.sqrt(ops.maximum((1 - own) * (1 + own), 1e-12))  # Its slope is infinite at 0.
        cos_margin, sin_margin = math.cos(self.margin), math.sin(self.margin)
        # Past π the cosine rises again, so there the margin is a fixed step instead.
        widened = ops.where(
            own >= -cos_margin, own * cos_margin - sine * sin_margin, own - self.margin * sin_margin
        )
        lead = self.scale * ops.where(is_true, 0.0, cosines - widened[:, None])
        has_column = ops.logical_and(ops.any(is_true, axis=1), are_exact(labels))
        return ops.where(has_column, ops.logsumexp(lead, axis=1), float("nan"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin, "scale": self.scale}
