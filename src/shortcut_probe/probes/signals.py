"""Other measures of how much a cue matters to a model, to set beside CDRE."""

import numpy as np


def linear_cka(states: np.ndarray, attribute: np.ndarray) -> float:
    """Linear CKA between states [rows, features] and an attribute [rows] of 0 and 1."""
    x, z = states - states.mean(0, dtype=np.float64), attribute - attribute.mean()
    scale = np.linalg.norm(x @ x.T if len(x) < x.shape[1] else x.T @ x) * (z @ z)
    return float(np.sum((z @ x) ** 2) / scale) if scale else 0.0


def head_sensitivity(logits: np.ndarray, concept: np.ndarray, attribute: np.ndarray) -> float:
    """|W d_cue| / (|W d_cue| + |W d_label|), where d is a difference of means of what the last layer reads.

    That layer is linear, so W d is the same difference of its logits [rows, classes].
    """
    centred = logits - logits.mean(1, keepdims=True)  # what all classes gain changes no prediction
    cue, label = (
        np.linalg.norm(centred[target == 1].mean(0) - centred[target == 0].mean(0))
        for target in (attribute, concept)
    )
    return float(cue / (cue + label)) if cue else 0.0
