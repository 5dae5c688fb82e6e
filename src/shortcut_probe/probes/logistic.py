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
    mean = features.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise ValueError("the features hold NaN or infinity")
    if not all(set(np.unique(target)) == {0, 1} for target in targets):
        raise ValueError("each probe needs rows of both class 0 and class 1, and no other")
    centred = features - mean
    deviation = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    varies = deviation > 1e-12 + 1e-14 * np.abs(mean)
    scale = np.where(varies & standardize, deviation, 1.0)
    centred /= scale

    # The solution lies in the span of the rows, so solve in its principal axes, found from the shorter side.
    is_wide = len(centred) <= centred.shape[1]
    eigenvalues, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    kept = eigenvalues > max(eigenvalues[-1], 1e-12) * 1e-13
    vectors, lengths = vectors[:, kept], np.sqrt(eigenvalues[kept])
    design = np.column_stack([vectors * lengths if is_wide else centred @ vectors, np.ones(len(features))])
    ridge = np.append(np.full(len(lengths), 1 / C), 0.0)  # the intercept is free
    solution = _newton(design, np.asarray(targets, dtype=np.float64), ridge)
    weights = solution[:, :-1] / lengths @ vectors.T @ centred if is_wide else solution[:, :-1] @ vectors.T
    return Probes(weights, solution[:, -1], mean, scale)


def _newton(design: np.ndarray, targets: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """design: [rows, k]. targets: [probes, rows]. Returns [probes, k]."""

    def objective(solution: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - targets * scores
        return losses.sum(1) + solution**2 @ ridge / 2

    hessian = _Hessian(design, ridge)
    solution, scores = np.zeros((len(targets), design.shape[1])), np.zeros_like(targets)
    loss = objective(solution, scores)
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh(scores / 2)) / 2
        gradient = (probabilities - targets) @ design + ridge * solution
        step = hessian.solve(probabilities * (1 - probabilities), -gradient)
        promised = -np.vecdot(gradient, step)
        if (promised <= TOLERANCE * loss).all():
            return solution + step
        # While the rows are separable, a longer step than Newton's is better, so the search starts there.
        change, size = step @ design.T, np.where(promised > 0.5 * loss, 2.0, 1.0)[:, None]
        for _ in range(40):
            new_loss = objective(solution + size * step, scores + size * change)
            too_long = new_loss > loss * (1 + 1e-12) - 0.1 * size[:, 0] * promised
            if not too_long.any():
                break
            size[too_long] /= 2
        solution, scores, loss = solution + size * step, scores + size * change, new_loss
    raise ArithmeticError("the probes did not converge")


class _Hessian:
    """A Newton step may be rough, so it is found in fp32. Gradients, which decide the answer, are not."""

    def __init__(self, design: np.ndarray, ridge: np.ndarray) -> None:
        self.design, self.ridge = design.astype(np.float32), ridge.astype(np.float32)
        self.transposed, self.squares = np.ascontiguousarray(self.design.T), self.design**2

    def solve(self, curvature: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """By conjugate gradients with a diagonal preconditioner. curvature: [probes, rows]."""
        tiny = np.float32(1e-30)
        curvature = np.maximum(curvature, 1e-12).astype(np.float32)  # clear of slow subnormal numbers
        diagonal = curvature @ self.squares + self.ridge
        residual = wanted.astype(np.float32)
        step, direction = np.zeros_like(residual), residual / diagonal
        error = np.vecdot(residual, direction)[:, None]
        goal = 1e-2 * error
        for _ in range(2 * len(self.ridge)):
            if (error <= goal).all():
                break
            bent = (curvature * (direction @ self.transposed)) @ self.design + self.ridge * direction
            size = error / (np.vecdot(direction, bent)[:, None] + tiny)
            step += size * direction
            residual -= size * bent
            scaled = residual / diagonal
            previous, error = error, np.vecdot(residual, scaled)[:, None]
            direction = scaled + error / (previous + tiny) * direction
        return step.astype(np.float64)
