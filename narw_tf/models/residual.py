"""The one learner: a Gaussian process classifier on a model's embedding.

It gives a search its likeness to the examples, the review page its order, and `adapt` its model.
What it learns is a residual, which is added to the log-odds that a model had before. Needs no
TensorFlow; `residual_layer.py` has the same arithmetic as a layer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from narw_tf.models.metadata import SavedLayer

Floats = NDArray[np.floating]

MAX_SHIFT = 20.0  # Of the log-odds. It keeps the odds finite in float32.
SHORTEST = 1e-6  # An embedding this near the centre has no direction.

_NARROWEST_LOGITS, _MIDPOINT_OVER_THRESHOLD = 2.4, 0.5
_HIGHEST_FLOOR = 0.125
RIVALS = 32  # The best detections, among which the first verdicts have to choose.
_EXPLAINED = 1e-3  # The variance under which a verdict's sound needs no reference of its own.
_ROWS_AT_ONCE = 1024  # With more, the kernel falls out of the processor's cache.


class Kernel(NamedTuple):
    """The covariance of two sounds' residuals is variance × exp(sharpness × (cosine − 1)).

    Attributes:
        surest: The log-odds that a model's best scores are taken for, before any verdict.
    """

    variance: float
    sharpness: float
    surest: float = 6.0


# A trained model's mistakes lose calls. Those of an order only delay them, and a search's scores
# rest on a few examples, so there the verdicts count for much more.
CAUTIOUS, BOLD = Kernel(2.0, 5.0, 6.0), Kernel(32.0, 2.0, 1.5)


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
            exponents = directions(embeddings[part], self.centre) @ scaled
            shifts[part] = np.exp(exponents, out=exponents) @ weights
        return shifts.clip(-MAX_SHIFT, MAX_SHIFT)


class Learner(NamedTuple):
    """Learns from verdicts on the detections of one class.

    Attributes:
        slope: From the logit of a score, less the `midpoint`, to the log-odds of a call.
        centre: The mean embedding of the best detections. Seen from there, a call and its
            look-alike lie in opposite directions, so rejecting the one does not sink the other.
    """

    kernel: Kernel
    slope: float
    midpoint: float
    centre: Floats

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        embeddings: Floats,
        scores: Floats,
        threshold: float,
        origin: Floats | None = None,
    ) -> Self:
        """From some detections that include the `RIVALS`.

        Args:
            origin: The centre of a search's model. Its best hits are often so alike that, seen from
                their own mean, they would differ by noise alone. The centre then lies halfway.
        """
        best = np.argsort(-scores, kind="stable")[:RIVALS]
        midpoint = float(logits(np.array(threshold))) + _MIDPOINT_OVER_THRESHOLD
        # Label smoothing keeps logits small, so they are stretched, unless they are wide.
        width = max(float(np.quantile(logits(scores[best]), 0.9)) - midpoint, _NARROWEST_LOGITS)
        centre = embeddings[best].mean(axis=0)
        centre = centre if origin is None else (centre + origin) / 2
        return cls(kernel, kernel.surest / width, midpoint, centre)

    def fit(
        self, embeddings: Floats, scores: Floats, is_call: NDArray[np.bool_], references: int = 512
    ) -> Residual:
        """Return what one or more verdicts add to the logits of the scores."""
        log_odds = self.slope * (logits(scores) - self.midpoint)
        residual = fit_residual(embeddings, log_odds, is_call, self.centre, self.kernel, references)
        return residual._replace(weights=residual.weights / np.float32(self.slope))


def fit_residual(
    embeddings: Floats,
    log_odds: Floats,
    is_call: NDArray[np.bool_],
    centre: Floats,
    kernel: Kernel = CAUTIOUS,
    max_references: int = 512,
    trust: Floats | float = 1.0,
) -> Residual:
    """Return the most probable residual, given one or more verdicts and their prior `log_odds`.

    With more verdicts than `max_references`, all still count, through the references near them.
    Each counts for as much as its `trust`.
    """
    units = directions(embeddings, centre)
    surprises = np.abs(is_call - _sigmoid(log_odds))
    chosen, features = _kernel_factor(units, surprises, kernel.sharpness, max_references)
    features *= kernel.variance**0.5
    signs = np.where(is_call, 1.0, -1.0)

    best = _mode(features, signs, log_odds, trust)
    weights = kernel.variance * np.linalg.solve(features[:, chosen], best)
    return Residual(centre, units[chosen], weights.astype(np.float32), kernel.sharpness)


def floor_of(threshold: float) -> float:
    """The score under which a model with this threshold ignores what verdicts have taught it."""
    return min(threshold / 4, _HIGHEST_FLOOR)


def strengths(scores: Floats, floor: float) -> Floats:
    """How much of the residual applies: none up to `floor`, and all from twice that."""
    return np.asarray((scores / floor - 1).clip(0, 1))


def shifted_scores(scores: Floats, shifts: Floats, floor: float) -> Floats:
    """One class's scores after the layer."""
    return np.asarray(_sigmoid(logits(scores) + strengths(scores, floor) * shifts))


def residual_layer(name: str, sources: list[str], residual: Residual, **config: Any) -> SavedLayer:
    """A `KernelResidual` to save. `config` has its `column`, `floor` and `multi_label`."""
    config |= {"reference_count": len(residual.weights), "sharpness": residual.sharpness}
    return SavedLayer(name, sources, "KernelResidual", config, list(residual[:3]))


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


def _mode(features: Floats, signs: Floats, log_odds: Floats, trust: Floats | float) -> Floats:
    """The most probable coefficients of a logistic regression with a standard normal prior."""
    from scipy.optimize import minimize  # Here, as every scan imports this module.

    def loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        margins = signs * (log_odds + coefficients @ features)
        loss = np.sum(trust * np.logaddexp(0, -margins)) + coefficients @ coefficients / 2
        return float(loss), coefficients - features @ (trust * signs * _sigmoid(-margins))

    start = np.zeros(len(features))
    return np.asarray(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x)


def _kernel_factor(
    units: Floats, surprises: Floats, sharpness: float, limit: int
) -> tuple[list[int], Floats]:
    """A pivoted Cholesky factor F of the kernel, so that FᵀF is near it, and the pivots.

    Each pivot is the verdict that those before it explain least, and that the model expected least.
    """
    factor = np.zeros((min(limit, len(units)), len(units)))
    unexplained, chosen = np.ones(len(units)), list[int]()
    while len(chosen) < len(factor) and unexplained.max() > _EXPLAINED:
        pivot = int(np.argmax((unexplained > _EXPLAINED) * unexplained * (surprises + 0.05)))
        earlier = factor[: len(chosen)]
        kernel = np.exp(sharpness * (units @ units[pivot] - 1), dtype=np.float64)
        kernel[pivot] = 1  # Also at the centre.
        row = (kernel - earlier[:, pivot] @ earlier) / unexplained[pivot] ** 0.5
        factor[len(chosen)], unexplained = row, unexplained - row**2
        unexplained[pivot] = 0
        chosen.append(pivot)
    return chosen, factor[: len(chosen)]


def directions(embeddings: Floats, centre: Floats) -> Floats:
    offsets = embeddings - centre
    offsets /= np.sqrt(np.einsum("ij,ij->i", offsets, offsets).clip(SHORTEST**2, np.inf))[:, None]
    return offsets


def logits(scores: Floats) -> Floats:
    shares = np.clip(np.asarray(scores, np.float64), 1e-15, 1 - 1e-15)
    return np.asarray(np.log(shares / (1 - shares)))


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
