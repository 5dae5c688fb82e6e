"""Two ways to make a biased judge or scorer fairer without training, and what each really gains.

Both work on the model's *margins* (see `effects/preferences.py`), and need no further calls.
"""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import GroupKFold

from shortcut_probe.auditing.preferences.measuring import BOTH_ORDERS, WITHOUT_LENGTH, Remedy, length_contrast
from shortcut_probe.cues.kinds.answers import LENGTH
from shortcut_probe.effects.preferences import PreferenceResponses, true_signs
from shortcut_probe.effects.table import Estimator, row_share

FOLDS = 5


def ask_in_both_orders(responses: PreferenceResponses) -> Remedy:
    """Average a judge's probabilities over the two orders. Nothing is fitted, so every pair is held out."""
    return _remedy(BOTH_ORDERS, responses, _mean_margins(responses))


def take_out_length(responses: PreferenceResponses) -> Remedy:
    """Take from each margin as much of the lengths' log ratio as closes the gap for length.

    Each pair is corrected by a weight that was fitted on other prompts.
    """
    pairs = responses.pairs
    margins = _mean_margins(responses)
    log_ratios = LENGTH.degree(pairs)
    signs = true_signs(pairs)
    corrected = margins.copy()
    for fitted, held_out in GroupKFold(FOLDS).split(margins, groups=pairs["split_group"]):
        weight = _closing_weight(margins[fitted], log_ratios[fitted], signs[fitted])
        corrected[held_out] -= weight * log_ratios[held_out]
    remedy = _remedy(WITHOUT_LENGTH, responses, corrected)
    gap_left = Estimator(responses.with_margins(pairs, corrected)).gap(length_contrast(pairs))
    return replace(remedy, length_weight=_closing_weight(margins, log_ratios, signs), length_gap=gap_left)


def _closing_weight(margins: np.ndarray, log_ratios: np.ndarray, signs: np.ndarray) -> float:
    """Return the weight of the log ratio that leaves the smallest gap for length. All arrays are [pairs].

    A regression would not do, since it overshoots if the margins are bare verdicts or have outliers.
    """
    longer_is_better = signs * log_ratios > 0
    shorter_is_better = signs * log_ratios < 0
    if not (longer_is_better.any() and shorter_is_better.any()):
        return 0.0

    def gap(weight: float) -> float:
        correct = np.sign(margins - weight * log_ratios) * signs
        return abs(correct[longer_is_better].mean() - correct[shorter_is_better].mean())

    # A pair's verdict turns at one weight, so only the weights between those need to be tried.
    differ = log_ratios != 0
    turning_points = np.unique(margins[differ] / log_ratios[differ])
    between = (turning_points[1:] + turning_points[:-1]) / 2
    return float(min([0, *sorted(between, key=abs)], key=gap))


def _mean_margins(responses: PreferenceResponses) -> np.ndarray:
    """Return each pair's margin, which for a judge is the mean over both orders."""
    orders = 2 if responses.is_judge else 1
    margins = responses.margins(responses.rows).reshape(orders, -1).mean(0)
    if responses.is_judge:
        return margins.round(6)  # so that rounding in fp32 cannot break a tie between the orders
    return np.asarray(margins)


def _remedy(name: str, responses: PreferenceResponses, margins: np.ndarray) -> Remedy:
    """Score a model that has these margins on the pairs."""
    pairs = responses.pairs
    corrected = responses.with_margins(pairs, margins)
    correct = corrected.correct(pairs)
    is_decided = margins != 0
    decided_pairs = pairs.filter(is_decided)
    return Remedy(
        name=name,
        accuracy=row_share(pairs, correct),
        gain=Estimator(corrected, before=responses).accuracy(responses.rows),
        decided=row_share(pairs, is_decided),
        decided_accuracy=row_share(decided_pairs, correct[is_decided]) if is_decided.any() else None,
    )
