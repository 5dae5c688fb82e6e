"""Logistic regressions on several subsets of many rows, solved together.

With tens of thousands of rows, a fit is limited by how often it reads the features. So the folds of a
cross-validation share each read, and share a preconditioner that leaves them a few dozen iterations where
plain L-BFGS takes hundreds. scikit-learn is the oracle in the tests.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, helmert

# A fit ends when a Newton step would lower its objective by less than this share.
TOLERANCE = 1e-6
ITERATIONS_PER_PRECONDITIONER = 6
MAX_ITERATIONS = 3000
SMALL_VARIANCE = 0.01  # of a feature in one fit's rows, where that in all rows is 1


class Design:
    """Features made ready for any number of fits. features: [rows, features]."""

    def __init__(self, features: np.ndarray, standardize: bool = True, rows: Any = slice(None)) -> None:
        """They are scaled for fits to `rows`."""
        mean = features[rows].mean(axis=0, dtype=np.float64)
        if not np.isfinite(mean).all():
            raise ValueError("the features hold NaN or infinity")
        # The last column stays 1, for the intercept.
        self.matrix = np.ones((len(features), features.shape[1] + 1), dtype=np.float32)
        centred = np.subtract(features, mean.astype(features.dtype), out=self.matrix[:, :-1])
        own = centred[rows]
        deviation = np.sqrt(np.einsum("ij,ij->j", own, own) / len(own))
        varies = deviation > np.finfo(np.result_type(features, np.float32)).eps * np.abs(mean) + 1e-30
        self.scale = np.where(varies, deviation, 1).astype(np.float32)
        centred *= varies / self.scale
        self.features, self.standardize = features, standardize
        self.gram = (own := self.matrix[rows]).T @ own

    def variances(self, subsets: np.ndarray) -> np.ndarray:
        """[fits, features + 1], of the scaled features."""
        shares = subsets / subsets.sum(1, keepdims=True, dtype=np.float32)
        return shares @ np.square(self.matrix) - np.square(shares @ self.matrix)

    def suits(self, subsets: np.ndarray) -> np.ndarray:
        """False for a fit that leaves out a huge value, beside which that feature's others all but vanish."""
        is_small = self.variances(subsets)[:, :-1] < SMALL_VARIANCE
        return np.array(
            [
                not np.ptp(self.features[:, small][rows], axis=0).any()
                for rows, small in zip(subsets, is_small, strict=True)
            ]
        )

    def ridge(self, subsets: np.ndarray, C: float) -> np.ndarray:
        """[fits, features + 1]. Scaling a fit's features by its own rows' spread only changes its penalty."""
        if self.standardize:
            variance = self.variances(subsets)
            variance[variance < 1e-6] = 1  # constant in these rows, so its weight is 0 under any penalty
        else:
            variance = np.tile(np.append(self.scale**-2, 0), (len(subsets), 1))
        variance[:, -1] = 0
        return variance.astype(np.float64) / C


def fitted_scores(design: Design, labels: np.ndarray, subsets: np.ndarray, C: float = 1.0) -> np.ndarray:
    """For each subset, minimise |W|^2 / 2 + C * sum_i crossentropy(W x_i + b, y_i) over its rows.

    labels: [rows] of 0 to classes - 1. subsets: [fits, rows] of booleans.
    Returns the scores of all rows, fitted or not: [classes, fits, rows].
    """
    suited, scores = design.suits(subsets), np.empty((labels.max() + 1, *subsets.shape), np.float32)
    if suited.any():
        scores[:, suited] = _fit(design, labels, subsets[suited], C)
    for fit in np.flatnonzero(~suited):
        scores[:, [fit]] = _fit(
            Design(design.features, design.standardize, subsets[fit]), labels, subsets[[fit]], C
        )
    return scores


def _fit(design: Design, labels: np.ndarray, subsets: np.ndarray, C: float) -> np.ndarray:
    classes = int(labels.max()) + 1
    # Only differences of scores matter. Two classes share one weight vector, as in scikit-learn.
    coding = (helmert(classes) if classes > 2 else np.array([[-0.5, 0.5]])).astype(np.float32)
    matrix, members = design.matrix, subsets.astype(np.float32)
    targets = (labels == np.arange(classes)[:, None, None]).astype(np.float32)
    ridge = design.ridge(members, C)

    weights = np.zeros((len(coding), *ridge.shape))  # [classes - 1, fits, features + 1]
    scores = np.zeros((classes, *subsets.shape), dtype=np.float32)
    direction = old_gradient = np.zeros_like(weights)
    old_promise = np.ones(len(subsets))
    for iteration in range(MAX_ITERATIONS):
        probabilities, loss = _softmax_loss(scores, targets, members)
        errors = np.tensordot(coding, (probabilities - targets) * members, 1)
        gradient = _times(errors, matrix) + ridge * weights
        restart = iteration % ITERATIONS_PER_PRECONDITIONER == 0
        if restart:
            factor = _preconditioner(design, _curvature(probabilities, members), ridge)
        step = -cho_solve(factor, gradient.reshape(-1, ridge.shape[1]).T, check_finite=False).T
        step = step.reshape(weights.shape)
        promise = -_dot(gradient, step)
        if (promise <= TOLERANCE * (1 + loss + _dot(weights, ridge * weights) / 2)).all():
            return scores

        # Conjugate gradients (Polak-Ribiere).
        carry = 0 if restart else np.maximum(promise + _dot(old_gradient, step), 0) / (old_promise + 1e-300)
        direction = step + np.reshape(carry, (-1, 1)) * direction
        old_gradient, old_promise = gradient, promise
        change = np.tensordot(coding.T, _times(direction.astype(np.float32), matrix.T), 1)
        penalty = _dot(direction, ridge * weights), _dot(direction, ridge * direction)
        size = _line_search(scores, change, targets, members, *penalty)[:, None]
        weights += size * direction
        scores += size.astype(np.float32) * change
    raise ArithmeticError("the probes did not converge")


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """stack @ matrix as one product, which reads the matrix once."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], -1)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One number for each fit."""
    return (a * b).sum(axis=(0, 2))


def _softmax(scores: np.ndarray) -> np.ndarray:
    # The floor keeps later products clear of subnormal numbers, which are a hundred times slower.
    powers = np.exp(np.maximum(scores - scores.max(0), -30))
    return powers / powers.sum(0)


def _softmax_loss(
    scores: np.ndarray, targets: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    probabilities = _softmax(scores)
    return probabilities, -(np.log((probabilities * targets).sum(0)) * members).sum(1)


def _curvature(probabilities: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each row's weight in the Hessian, averaged over the fits and the directions between classes."""
    spread = (probabilities * (1 - probabilities)).sum(0) * members
    return spread.mean(0) / max(len(probabilities) - 1, 2)


def _preconditioner(design: Design, curvature: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, bool]:
    """The Cholesky factor of roughly the Hessian. Only the rows near a boundary are read for it."""
    near = curvature > 2 * curvature.mean()
    base = curvature[~near].mean()
    rows = design.matrix[near] * np.sqrt(curvature[near] - base)[:, None]
    hessian = (base * design.gram + rows.T @ rows).astype(np.float64)
    # A little more on the diagonal outweighs the products' rounding errors.
    hessian[np.diag_indices_from(hessian)] += ridge.mean(0) + 1e-5 * hessian.diagonal()
    return cho_factor(hessian, lower=True, overwrite_a=True, check_finite=False)


def _line_search(
    scores: np.ndarray,
    change: np.ndarray,
    targets: np.ndarray,
    members: np.ndarray,
    penalty_slope: np.ndarray,
    penalty_curvature: np.ndarray,
) -> np.ndarray:
    """Each fit's best step size, by Newton's method inside a bracket. It reads no features."""
    wanted = (targets * change).sum(0)
    size, low, high = (np.full(len(members), value) for value in (0.0, 0.0, np.inf))
    for _ in range(30):
        probabilities = _softmax(scores + size[:, None].astype(np.float32) * change)
        expected = (probabilities * change).sum(0)
        slope = ((expected - wanted) * members).sum(1) + penalty_slope + size * penalty_curvature
        variance = (probabilities * np.square(change - expected)).sum(0)
        move = -slope / ((variance * members).sum(1) + penalty_curvature + 1e-300)
        low, high = np.where(slope <= 0, size, low), np.where(slope > 0, size, high)
        proposal = np.minimum(size + move, 4 * size + 4)
        proposal = np.where((low <= proposal) & (proposal <= high), proposal, (low + high) / 2)
        if (np.abs(proposal - size) <= 0.1 * size).all():
            return proposal
        size = proposal
    return low
