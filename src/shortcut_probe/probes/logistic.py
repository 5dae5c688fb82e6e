"""Many two-class logistic probes on the same features, solved together.

A run needs thousands of probes with few rows and many features, most of them for the permutation null.
Sharing one decomposition is what makes that affordable; scikit-learn is the oracle in the tests.
"""

from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-7
MAX_NEWTON_STEPS = 200


@dataclass(frozen=True)
class Probes:
    weights: np.ndarray  # [probes, features], on the scaled features
    intercepts: np.ndarray  # [probes]
    mean: np.ndarray  # [features]
    scale: np.ndarray  # [features]

    @property
    def directions(self) -> np.ndarray:
        """The weights as they act on unscaled features."""
        return self.weights / self.scale

    def predict(self, features: np.ndarray) -> np.ndarray:
        """[probes, rows] of 0 and 1."""
        return (self.directions @ (features - self.mean).T + self.intercepts[:, None] > 0).astype(int)


def fit_probes(features: np.ndarray, targets: np.ndarray, C: float = 1.0, standardize: bool = True) -> Probes:
    """For each row y of `targets`, minimise |w|^2 / 2 + C * sum_i logloss(w . x_i + b, y_i).

    features: [rows, features]. targets: [probes, rows] of 0 and 1.
    """
    features = np.asarray(features, dtype=np.float64)
    if not np.isfinite(features).all():
        raise ValueError("the features hold NaN or infinity")
    if not all(set(np.unique(target)) == {0, 1} for target in targets):
        raise ValueError("each probe needs rows of both class 0 and class 1, and no other")
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    varies = deviation > 1e-12 * (1 + np.abs(mean))
    scale = np.where(varies & standardize, deviation, 1.0)
    centred = (features - mean) / scale

    # The solution lies in the span of the rows, so solve in an orthonormal basis of that span.
    eigenvalues, vectors = np.linalg.eigh(centred @ centred.T)
    kept = eigenvalues > max(eigenvalues[-1], 1e-12) * 1e-13
    vectors, lengths = vectors[:, kept], np.sqrt(eigenvalues[kept])
    design = np.column_stack([vectors * lengths, np.ones(len(features))])
    ridge = np.append(np.full(len(lengths), 1 / C), 0.0)[:, None]  # the intercept is free
    solution = _newton(design, np.asarray(targets, dtype=np.float64).T, ridge)
    weights = ((vectors / lengths) @ solution[:-1]).T @ centred
    return Probes(weights, solution[-1], mean, scale)


def _newton(design: np.ndarray, targets: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """design: [rows, k]. targets: [rows, probes]. Returns [k, probes]."""

    def objective(solution: np.ndarray) -> np.ndarray:
        scores = design @ solution
        return (np.logaddexp(0, scores) - targets * scores).sum(0) + (ridge * solution**2).sum(0) / 2

    solution = np.zeros((design.shape[1], targets.shape[1]))
    loss = objective(solution)
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh(design @ solution / 2)) / 2
        gradient = design.T @ (probabilities - targets) + ridge * solution
        step = _newton_step(design, probabilities * (1 - probabilities), ridge, gradient)
        promised = -(gradient * step).sum(0)
        if (promised <= TOLERANCE * loss).all():
            return solution + step
        size = np.ones(targets.shape[1])
        for _ in range(40):
            new_loss = objective(solution + size * step)
            too_long = new_loss > loss * (1 + 1e-12) - 1e-4 * size * promised
            if not too_long.any():
                break
            size[too_long] /= 2
        solution, loss = solution + size * step, new_loss
    raise ArithmeticError("the probes did not converge")


def _newton_step(
    design: np.ndarray, curvature: np.ndarray, ridge: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Solve Hessian @ step = -gradient roughly, by conjugate gradients with a diagonal preconditioner."""
    tiny = np.finfo(np.float64).tiny
    diagonal = (design**2).T @ curvature + ridge + tiny
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual / diagonal
    error = (residual * direction).sum(0)
    goal = 1e-3 * error
    for _ in range(2 * len(gradient)):
        if (error <= goal).all():
            break
        bent = design.T @ (curvature * (design @ direction)) + ridge * direction
        size = error / ((direction * bent).sum(0) + tiny)
        step, residual = step + size * direction, residual - size * bent
        previous, error = error, (residual**2 / diagonal).sum(0)
        direction = residual / diagonal + error / (previous + tiny) * direction
    return step
