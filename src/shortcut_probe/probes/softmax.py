"""Multinomial logistic regressions on several subsets of many rows, solved together.

This is the solver behind linear separability. A *fit* is the regression on one subset, such as the training
rows of one fold. With tens of thousands of rows, a fit is limited by how often it reads the features. So all
fits share each read, and share a preconditioner that leaves them a few dozen iterations where plain L-BFGS
takes hundreds. The tests check the results against scikit-learn.

These arrays recur. The last of the features + 1 columns is the intercept.

    subsets, members                 [fits, rows]             which rows each fit uses (members: as floats)
    scores, probabilities            [classes, fits, rows]
    targets                          [classes, 1, rows]       the labels, one-hot
    ridge                            [fits, features + 1]     each weight's L2 penalty
    weights, gradient, direction     [classes - 1, fits, features + 1]
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, helmert

TOLERANCE = 1e-6  # a fit ends when a Newton step would lower its objective by less than this share
ITERATIONS_PER_PRECONDITIONER = 6
MAX_ITERATIONS = 3000
MAX_LINE_SEARCH_STEPS = 30
SMALL_VARIANCE = 0.01  # of a scaled feature in one fit's rows, where its variance in all rows is 1


class Design:
    """A design matrix that any number of fits can share, made from `features` [rows, features].

    Its columns always have mean 0 and variance 1 over `rows`, which keeps float32 accurate. Whether a fit
    standardizes its features is expressed in its penalty alone (see `ridge`).
    """

    def __init__(self, features: np.ndarray, standardize: bool = True, rows: Any = slice(None)) -> None:
        self.features = features
        self.standardize = standardize
        mean = features[rows].mean(axis=0, dtype=np.float64)
        if not np.isfinite(mean).all():
            raise ValueError("the features hold NaN or infinity")
        # The last column stays 1, for the intercept. `centred` is a view of the others.
        self.matrix = np.ones((len(features), features.shape[1] + 1), dtype=np.float32)
        centred = np.subtract(features, mean.astype(features.dtype), out=self.matrix[:, :-1])
        used = centred[rows]
        deviation = np.sqrt(np.einsum("ij,ij->j", used, used) / len(used))
        # A feature that varies only by rounding errors is set to 0.
        varies = deviation > np.finfo(np.result_type(features, np.float32)).eps * np.abs(mean) + 1e-30
        self.scale = np.where(varies, deviation, 1).astype(np.float32)
        centred *= varies / self.scale
        used = self.matrix[rows]
        self.gram = used.T @ used

    def variances(self, subsets: np.ndarray) -> np.ndarray:
        """Return the variance of each column of the matrix within each subset, as [fits, features + 1]."""
        shares = subsets / subsets.sum(1, keepdims=True, dtype=np.float32)
        return shares @ np.square(self.matrix) - np.square(shares @ self.matrix)

    def is_well_scaled(self, subsets: np.ndarray) -> np.ndarray:
        """Return, for each fit, whether the scale of this matrix suits its rows.

        It does not if the fit leaves out a huge value, beside which that feature's other values all but
        vanish. A feature that is exactly constant in the fit's rows does no harm.
        """
        is_small = self.variances(subsets)[:, :-1] < SMALL_VARIANCE
        return np.array(
            [
                not np.ptp(self.features[:, small][rows], axis=0).any()
                for rows, small in zip(subsets, is_small, strict=True)
            ]
        )

    def ridge(self, subsets: np.ndarray, C: float) -> np.ndarray:
        """Return each fit's L2 penalty on each column's weight, as [fits, features + 1].

        Dividing a feature by s is the same as multiplying its penalty by s^2. So a fit that standardizes by
        its own rows, or not at all, needs no matrix of its own.
        """
        if self.standardize:
            factors = self.variances(subsets)
            factors[factors < 1e-6] = 1  # It is constant in these rows, so its weight is 0 under any penalty.
        else:
            factors = np.tile(np.append(self.scale**-2, 0), (len(subsets), 1))
        factors[:, -1] = 0  # The intercept has no penalty.
        return factors.astype(np.float64) / C


def fitted_scores(design: Design, labels: np.ndarray, subsets: np.ndarray, C: float = 1.0) -> np.ndarray:
    """For each subset, minimise |W|^2 / 2 + C * sum_i crossentropy(W x_i + b, y_i) over its rows.

    `labels` is [rows] of 0 to classes - 1, and `subsets` is [fits, rows] of booleans. Return the logits of
    all rows, whether a fit used them or not, as [classes, fits, rows].
    """
    scores = np.empty((labels.max() + 1, *subsets.shape), np.float32)
    can_share = design.is_well_scaled(subsets)
    if can_share.any():
        scores[:, can_share] = _fit(design, labels, subsets[can_share], C)
    for fit in np.flatnonzero(~can_share):
        rescaled = Design(design.features, design.standardize, subsets[fit])
        scores[:, [fit]] = _fit(rescaled, labels, subsets[[fit]], C)
    return scores


def _fit(design: Design, labels: np.ndarray, subsets: np.ndarray, C: float) -> np.ndarray:
    """Return the fits' scores, by preconditioned nonlinear conjugate gradients (Polak-Ribiere).

    An iteration reads the matrix twice: for the gradient, and for how the scores change along the direction.
    """
    classes = int(labels.max()) + 1
    # Only differences of scores matter, so the weights are for classes - 1 contrasts between the classes.
    # Two classes share one weight vector, as in scikit-learn.
    contrasts = (helmert(classes) if classes > 2 else np.array([[-0.5, 0.5]])).astype(np.float32)
    members = subsets.astype(np.float32)
    targets = (labels == np.arange(classes)[:, None, None]).astype(np.float32)
    ridge = design.ridge(members, C)

    weights = np.zeros((len(contrasts), *ridge.shape))
    scores = np.zeros((classes, *subsets.shape), dtype=np.float32)
    direction = old_gradient = np.zeros_like(weights)
    old_decrease = np.ones(len(subsets))
    for iteration in range(MAX_ITERATIONS):
        probabilities = _softmax(scores)
        loss = -(np.log((probabilities * targets).sum(0)) * members).sum(1)
        errors = np.tensordot(contrasts, (probabilities - targets) * members, 1)
        penalty_gradient = ridge * weights
        gradient = _stacked_product(errors, design.matrix) + penalty_gradient
        restart = iteration % ITERATIONS_PER_PRECONDITIONER == 0
        if restart:
            factor = _preconditioner(design, probabilities, members, ridge)
        step = -cho_solve(factor, gradient.reshape(-1, ridge.shape[1]).T, check_finite=False).T
        step = step.reshape(weights.shape)
        decrease = -_dot(gradient, step)  # what this approximate Newton step promises
        if (decrease <= TOLERANCE * (1 + loss + _dot(weights, penalty_gradient) / 2)).all():
            return scores

        # beta is how much of the last direction is kept. A new preconditioner starts afresh.
        beta = 0 if restart else np.maximum(decrease + _dot(old_gradient, step), 0) / (old_decrease + 1e-300)
        direction = step + np.reshape(beta, (-1, 1)) * direction
        old_gradient = gradient
        old_decrease = decrease
        contrast_change = _stacked_product(direction.astype(np.float32), design.matrix.T)
        change = np.tensordot(contrasts.T, contrast_change, 1)
        penalty_slope = _dot(direction, penalty_gradient)
        penalty_curvature = _dot(direction, ridge * direction)
        size = _line_search(scores, change, targets, members, penalty_slope, penalty_curvature)[:, None]
        weights += size * direction
        scores += size.astype(np.float32) * change
    raise ArithmeticError("the probes did not converge")


def _stacked_product(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return stack @ matrix, computed as one product of two matrices so that `matrix` is read only once."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], -1)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return each fit's dot product of two arrays that are shaped like the weights."""
    return (a * b).sum(axis=(0, 2))


def _softmax(scores: np.ndarray) -> np.ndarray:
    # The floor keeps later products clear of subnormal numbers, which are a hundred times slower.
    powers = np.exp(np.maximum(scores - scores.max(0), -30))
    return powers / powers.sum(0)


def _preconditioner(
    design: Design, probabilities: np.ndarray, members: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the Cholesky factor, for `cho_solve`, of one approximate Hessian that all fits share.

    A row's weight in the Hessian is its curvature, averaged over the fits and the contrasts. Only the rows
    near a decision boundary, whose curvature is high, are read. The others all get their mean curvature, so
    the stored Gram matrix stands in for them.
    """
    spread = (probabilities * (1 - probabilities)).sum(0) * members
    curvature = spread.mean(0) / max(len(probabilities) - 1, 2)
    near_boundary = curvature > 2 * curvature.mean()
    base = curvature[~near_boundary].mean()
    rows = design.matrix[near_boundary] * np.sqrt(curvature[near_boundary] - base)[:, None]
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
    """Return each fit's best step size, to about 10%, by Newton's method inside a bracket.

    A step of size s moves the scores by s * `change`, so no features are read. `penalty_slope` and
    `penalty_curvature` are the first and second derivative of each fit's penalty in s, at s = 0.
    """
    true_class_change = (targets * change).sum(0)
    size = np.zeros(len(members))
    low = size
    high = np.full(len(members), np.inf)
    for _ in range(MAX_LINE_SEARCH_STEPS):
        probabilities = _softmax(scores + size[:, None].astype(np.float32) * change)
        mean_change = (probabilities * change).sum(0)
        slope = (
            ((mean_change - true_class_change) * members).sum(1) + penalty_slope + size * penalty_curvature
        )
        variance = (probabilities * np.square(change - mean_change)).sum(0)
        move = -slope / ((variance * members).sum(1) + penalty_curvature + 1e-300)
        low = np.where(slope <= 0, size, low)
        high = np.where(slope > 0, size, high)
        # Newton's move is capped, and replaced by bisection if it leaves the bracket.
        proposal = np.minimum(size + move, 4 * size + 4)
        proposal = np.where((low <= proposal) & (proposal <= high), proposal, (low + high) / 2)
        if (np.abs(proposal - size) <= 0.1 * size).all():
            return proposal
        size = proposal
    return low
