"""Many two-class logistic regressions on the same features, solved together. This is CDRE's solver.

A run needs thousands of probes with few rows and many features, most of them for the permutation null. They
are affordable because they share one eigendecomposition, which leaves no more unknowns than there are rows.
Each is then fitted by a truncated Newton method. The tests check the results against scikit-learn.
"""

from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-7  # a fit ends when a Newton step promises to lower its objective by less than this share
MAX_NEWTON_STEPS = 200
MAX_HALVINGS = 40  # of one step's size
SUFFICIENT_DECREASE = 0.1  # a step must achieve this share of the decrease that the gradient promises


@dataclass(frozen=True)
class Probes:
    """Fitted probes. Each scores a row x as weights . (x - mean) / scale + intercept."""

    weights: np.ndarray  # [probes, features]
    intercepts: np.ndarray  # [probes]
    mean: np.ndarray  # [features]
    scale: np.ndarray  # [features]

    @property
    def directions(self) -> np.ndarray:
        """The weights [probes, features] as they act on unscaled features."""
        return self.weights / self.scale

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return each probe's class, 0 or 1, for features [rows, features], as [probes, rows]."""
        scores = self.directions @ (features - self.mean).T + self.intercepts[:, None]
        return (scores > 0).astype(int)


def fit_probes(features: np.ndarray, targets: np.ndarray, C: float = 1.0, standardize: bool = True) -> Probes:
    """Fit a probe for each row y of `targets`, by minimising |w|^2 / 2 + C * sum_i logloss(w . x_i + b, y_i).

    `features` is [rows, features], and `targets` is [probes, rows] of 0 and 1. The features are centred, and
    with `standardize` also scaled to unit variance.
    """
    mean = features.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise ValueError("the features hold NaN or infinity")
    if not all(set(np.unique(target)) == {0, 1} for target in targets):
        raise ValueError("each probe needs rows of both class 0 and class 1, and no other")
    centred = features - mean
    deviation = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    varies = deviation > 1e-12 + 1e-14 * np.abs(mean)  # by more than rounding errors
    scale = np.where(varies & standardize, deviation, 1.0)
    centred /= scale

    # With an L2 penalty, the weights lie in the span of the rows. So the probes are fitted on the principal
    # axes, which come from the smaller of the two Gram matrices, and are mapped back afterwards.
    is_wide = len(centred) <= centred.shape[1]
    eigenvalues, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    is_nonzero = eigenvalues > max(eigenvalues[-1], 1e-12) * 1e-13
    vectors = vectors[:, is_nonzero]
    singular_values = np.sqrt(eigenvalues[is_nonzero])
    coordinates = vectors * singular_values if is_wide else centred @ vectors  # [rows, axes]
    design = np.column_stack([coordinates, np.ones(len(features))])
    ridge = np.append(np.full(len(singular_values), 1 / C), 0.0)  # The intercept has no penalty.
    solution = _newton(design, np.asarray(targets, dtype=np.float64), ridge)
    on_axes = solution[:, :-1]
    weights = on_axes / singular_values @ vectors.T @ centred if is_wide else on_axes @ vectors.T
    return Probes(weights, solution[:, -1], mean, scale)


def _newton(design: np.ndarray, targets: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Minimise each probe's summed log loss plus sum(ridge * w^2) / 2, and return the weights [probes, k].

    `design` is [rows, k], `targets` is [probes, rows] and `ridge` is [k]. All probes take their Newton steps
    together, each with a step size of its own from a backtracking (Armijo) line search.
    """

    def objective(solution: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - targets * scores
        return losses.sum(1) + solution**2 @ ridge / 2

    hessian = _Hessian(design, ridge)
    solution = np.zeros((len(targets), design.shape[1]))
    scores = np.zeros_like(targets)  # always solution @ design.T
    loss = objective(solution, scores)
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh(scores / 2)) / 2  # the sigmoid, in a form that cannot overflow
        gradient = (probabilities - targets) @ design + ridge * solution
        step = hessian.solve(probabilities * (1 - probabilities), -gradient)
        promised_decrease = -np.vecdot(gradient, step)
        if (promised_decrease <= TOLERANCE * loss).all():
            return solution + step
        score_change = step @ design.T
        # While the rows are separable, a longer step than Newton's is better, so the search starts there.
        size = np.where(promised_decrease > 0.5 * loss, 2.0, 1.0)[:, None]
        for _ in range(MAX_HALVINGS):
            new_loss = objective(solution + size * step, scores + size * score_change)
            too_long = new_loss > loss * (1 + 1e-12) - SUFFICIENT_DECREASE * size[:, 0] * promised_decrease
            if not too_long.any():
                break
            size[too_long] /= 2
        solution += size * step
        scores += size * score_change
        loss = new_loss
    raise ArithmeticError("the probes did not converge")


class _Hessian:
    """The probes' Hessians, design' diag(curvature) design + diag(ridge), which are never formed.

    A Newton step may be rough, so it is found in float32. Gradients, which decide the answer, are float64.
    """

    def __init__(self, design: np.ndarray, ridge: np.ndarray) -> None:
        self.design = design.astype(np.float32)
        self.ridge = ridge.astype(np.float32)
        self.transposed = np.ascontiguousarray(self.design.T)
        self.squares = self.design**2

    def solve(self, curvature: np.ndarray, right_side: np.ndarray) -> np.ndarray:
        """Roughly solve Hessian @ step = right_side for each probe, and return the steps [probes, k].

        The method is conjugate gradients with a diagonal (Jacobi) preconditioner. `curvature` is each row's
        p (1 - p), as [probes, rows].
        """
        tiny = np.float32(1e-30)  # keeps a probe that has converged from dividing 0 by 0
        curvature = np.maximum(curvature, 1e-12).astype(np.float32)  # clear of slow subnormal numbers
        diagonal = curvature @ self.squares + self.ridge
        residual = right_side.astype(np.float32)
        step = np.zeros_like(residual)
        direction = residual / diagonal
        error = np.vecdot(residual, direction)[:, None]  # the residual's squared norm, preconditioned
        goal = 1e-2 * error
        for _ in range(2 * len(self.ridge)):
            if (error <= goal).all():
                break
            # This is Hessian @ direction, for each probe.
            product = (curvature * (direction @ self.transposed)) @ self.design + self.ridge * direction
            size = error / (np.vecdot(direction, product)[:, None] + tiny)
            step += size * direction
            residual -= size * product
            preconditioned = residual / diagonal
            previous_error = error
            error = np.vecdot(residual, preconditioned)[:, None]
            direction = preconditioned + error / (previous_error + tiny) * direction
        return step.astype(np.float64)
