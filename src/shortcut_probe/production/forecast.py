"""The accuracy to expect on production's text."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.production.evidence import TextEvidence
from shortcut_probe.production.labelling import Labels, merged, weighted_mean
from shortcut_probe.stats import Estimate

PRIOR_ROWS, STEPS = 5, 60
# What the assumption itself may be off by, at 95%: as much as the change that it forecasts, if that is
# this large; relatively more for a smaller change; and a least.
WHOLLY_OFF, LEAST_OFF = 0.15, 0.02


@dataclass(frozen=True)
class Forecast(Estimate):
    assumes: str
    labelled_rows: int = 0


def chance_correct(
    evidence: TextEvidence, has: np.ndarray, answers: np.ndarray, names: list[str]
) -> np.ndarray:
    """For each of --data's rows and then production's, given the model's `answers` on those.

    The labels' shares on each side of the cue are estimated afresh (Saerens, Latinne and Decaestecker, 2002).
    """
    classes, labels = np.unique(evidence.labels, return_inverse=True)
    truth, (old, new) = np.eye(len(classes))[labels], np.split(has.astype(int), [len(labels)])
    known, unknown = np.split(evidence.scores(truth, has), [len(labels)])
    before = _shares(truth, old, np.full((2, len(classes)), 1 / len(classes)), 1)

    def loss(slope: float, offsets: np.ndarray) -> float:
        return float(-np.sum(log_softmax(slope * known + offsets[old], 1) * truth))

    offsets = np.log(before)
    for _ in range(3):
        slope = minimize_scalar(loss, bounds=(0, 60), args=(offsets,), options={"xatol": 0.05}).x
        for _ in range(10):
            offsets += np.log(before / _shares(softmax(slope * known + offsets[old], 1), old, before, 1))
    now = before
    for _ in range(STEPS):
        chances = softmax(slope * unknown + (offsets + np.log(now / before))[new], 1)
        now = _shares(chances, new, before, PRIOR_ROWS)
    on_data = softmax(slope * known + offsets[old], 1)[: evidence.data_rows]
    is_right = allowed_answers(classes, names)[:, answers].T
    return np.asarray(np.sum(np.vstack([on_data, chances]) * is_right, 1).clip(0, 1))


def _shares(chances: np.ndarray, sides: np.ndarray, prior: np.ndarray, rows: int) -> np.ndarray:
    """[sides, labels]."""
    sums = np.eye(2)[sides].T @ chances + rows * prior
    return np.asarray(sums / sums.sum(1, keepdims=True))


def forecast(
    chances: np.ndarray, correct: np.ndarray, given: Labels, given_correct: np.ndarray, by_cue: bool
) -> Forecast:
    """`correct` is of --data's rows, whose errors correct the `chances` (prediction-powered inference)."""
    on_data, on_new = np.split(chances, [len(correct)])
    unlabelled, errors = on_new[given.is_unlabelled], correct - on_data
    value = unlabelled.mean() + errors.mean()
    variance = errors.var() / len(errors) + np.mean(unlabelled * (1 - unlabelled)) / len(unlabelled)
    variance += (WHOLLY_OFF * abs(value - correct.mean()) + LEAST_OFF**2) / 1.96**2
    assumes = (
        "It assumes that each label is written as it is in --data, and that only the labels' shares differ"
    )
    assumes += ", on each side of the cue that has changed most." if by_cue else "."
    if count := int(np.sum(is_given := ~given.is_unlabelled)):
        error, spread = weighted_mean(given_correct - on_new[is_given], given.weights[is_given])
        observed = unlabelled.mean() + error, spread
        value, variance = both = merged((value, variance), observed)
        if both == observed:
            assumes = f"It rests on your {count} labels alone, since they contradict what the text suggested."
        else:
            assumes += f" Your {count} labels agree with that, and narrow it."
    value, low, high = (float(np.clip(100 * (value + 1.96 * s * variance**0.5), 0, 100)) for s in (0, -1, 1))
    return Forecast(value, low, high, len(unlabelled), assumes, count)
