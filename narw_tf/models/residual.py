"""What verdicts add to a model's log-odds: a Gaussian process classifier on its embedding.

The prior mean is the model's own calibrated logit, so far from every verdict its score stands.
Needs no TensorFlow; `residual_layer.py` has the same arithmetic as a layer.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from narw_tf.models.metadata import SavedLayer

Floats = NDArray[np.floating]

MAX_SHIFT = 20.0  # Of the log-odds. It keeps the odds finite in float32.
SHORTEST = 1e-6  # An embedding this near the centre has no direction.

_STEEPEST, _SUREST, _MIDPOINT_OVER_THRESHOLD = 2.5, 6.0, 0.5
_UNLIKELY = -8.0  # Detections with lower log-odds are plain background, and set no centre.
_EXPLAINED = 1e-3  # The variance under which a verdict's sound needs no reference of its own.
_ROWS_AT_ONCE = 1024  # With more, the kernel falls out of the processor's cache.


class Kernel(NamedTuple):
    """The covariance of two sounds' residuals is variance × exp(sharpness × (cosine − 1))."""

    variance: float
    sharpness: float


# A model's mistakes lose calls, while those of an order only delay them.
CAUTIOUS, BOLD = Kernel(2.0, 5.0), Kernel(8.0, 3.0)


class Calibration(NamedTuple):
    """A straight line from the logit of a model's score to the log-odds of a call."""

    slope: float
    midpoint: float

    @classmethod
    def of(cls, scores: Floats, threshold: float) -> Self:
        """Label smoothing keeps logits small, so they are stretched, unless they are wide."""
        midpoint = float(_logits(np.array(threshold))) + _MIDPOINT_OVER_THRESHOLD
        top = np.quantile(_logits(scores), 0.99) if len(scores) else midpoint
        return cls(_SUREST / max(float(top) - midpoint, _SUREST / _STEEPEST), midpoint)

    def log_odds(self, scores: Floats) -> Floats:
        return self.slope * (_logits(scores) - self.midpoint)


class Residual(NamedTuple):
    """Σ weight × exp(sharpness × (cosine − 1)), over unit `references` as seen from `centre`."""

    centre: Floats
    references: Floats
    weights: Floats
    sharpness: float

    def shifts(self, embeddings: Floats) -> Floats:
        """What to add to the log-odds of each of `(n, d)` embeddings."""
        scaled, shifts = self.sharpness * self.references.T, np.empty(len(embeddings), np.float32)
        weights = self.weights * np.float32(np.exp(-self.sharpness))
        for first in range(0, len(embeddings), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            exponents = _directions(embeddings[part], self.centre) @ scaled
            shifts[part] = np.exp(exponents, out=exponents) @ weights
        return shifts.clip(-MAX_SHIFT, MAX_SHIFT)


def centre_of(embeddings: Floats, log_odds: Floats) -> Floats:
    """The mean embedding of a scan's detections, much the same however low its threshold was."""
    is_likely = log_odds >= min(_UNLIKELY, np.sort(log_odds)[-10:][0])
    return np.asarray(is_likely.astype(np.float32) @ embeddings / np.float32(is_likely.sum()))


def fit_residual(
    embeddings: Floats,
    log_odds: Floats,
    is_call: NDArray[np.bool_],
    centre: Floats,
    kernel: Kernel = CAUTIOUS,
    max_references: int = 512,
) -> Residual:
    """Return the most probable residual, given one or more verdicts and their prior `log_odds`.

    With more verdicts than `max_references`, all still count, through the references near them.
    """
    from scipy.optimize import minimize  # Here, as every scan imports this module.

    directions = _directions(embeddings, centre)
    surprises = np.abs(is_call - _sigmoid(log_odds))
    chosen, features = _kernel_factor(directions, surprises, kernel.sharpness, max_references)
    features *= kernel.variance**0.5
    signs = np.where(is_call, 1.0, -1.0)

    def loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        margins = signs * (log_odds + coefficients @ features)
        loss = np.logaddexp(0, -margins).sum() + coefficients @ coefficients / 2
        return loss, coefficients - features @ (signs * _sigmoid(-margins))

    best = minimize(loss_and_gradient, np.zeros(len(chosen)), jac=True, method="L-BFGS-B").x
    weights = kernel.variance * np.linalg.solve(features[:, chosen], best)
    return Residual(centre, directions[chosen], weights.astype(np.float32), kernel.sharpness)


def strengths(scores: Floats, floor: float) -> Floats:
    """How much of the residual applies: none up to `floor`, and all from twice that."""
    return np.asarray((scores / floor - 1).clip(0, 1))


def shifted_scores(scores: Floats, shifts: Floats, floor: float) -> Floats:
    """One class's scores after the layer."""
    return np.asarray(_sigmoid(_logits(scores) + strengths(scores, floor) * shifts))


def residual_step(layer: SavedLayer) -> Callable[[Floats, Floats], Floats]:
    """The arithmetic of `KernelResidual`. Only windows above its floor meet the references."""
    (centre, references, weights), config = layer.weights, layer.config
    residual, column = Residual(centre, references, weights, config["sharpness"]), config["column"]

    def apply(embeddings: Floats, probabilities: Floats) -> Floats:
        strength = strengths(probabilities[:, column], config["floor"])
        above, result = np.flatnonzero(strength), probabilities.astype(np.float64)
        shares, gain = result[above], np.exp(strength[above] * residual.shifts(embeddings[above]))
        others = np.delete(shares, column, axis=1).sum(axis=1)
        if config["multi_label"]:
            others = 1 - shares[:, column]
        shares[:, column] *= gain
        moved = [0, column] if config["multi_label"] else slice(None)
        shares[:, moved] /= (others + shares[:, column])[:, None]
        result[above] = shares
        return result

    return apply


def _kernel_factor(
    directions: Floats, surprises: Floats, sharpness: float, limit: int
) -> tuple[list[int], Floats]:
    """A pivoted Cholesky factor F of the kernel, so that FᵀF is near it, and the pivots.

    Each pivot is the verdict that those before it explain least, and that the model expected least.
    """
    factor = np.zeros((min(limit, len(directions)), len(directions)))
    unexplained, chosen = np.ones(len(directions)), list[int]()
    while len(chosen) < len(factor) and unexplained.max() > _EXPLAINED:
        pivot = int(np.argmax((unexplained > _EXPLAINED) * unexplained * (surprises + 0.05)))
        earlier = factor[: len(chosen)]
        kernel = np.exp(sharpness * (directions @ directions[pivot] - 1), dtype=np.float64)
        kernel[pivot] = 1  # Also at the centre.
        row = (kernel - earlier[:, pivot] @ earlier) / unexplained[pivot] ** 0.5
        factor[len(chosen)], unexplained = row, unexplained - row**2
        unexplained[pivot] = 0
        chosen.append(pivot)
    return chosen, factor[: len(chosen)]


def _directions(embeddings: Floats, centre: Floats) -> Floats:
    offsets = embeddings - centre
    offsets /= np.sqrt(np.einsum("ij,ij->i", offsets, offsets).clip(SHORTEST**2, np.inf))[:, None]
    return offsets


def _logits(scores: Floats) -> Floats:
    shares = np.clip(np.asarray(scores, np.float64), 1e-15, 1 - 1e-15)
    return np.asarray(np.log(shares / (1 - shares)))


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
