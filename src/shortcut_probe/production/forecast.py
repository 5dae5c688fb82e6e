"""The accuracy to expect on production's text.

With no labels from production, the forecast is *guessed* from the text, under an assumption that the user is
told of. With a few labels, the guess only serves to narrow the interval. Production's arrays have one entry
for each distinct text, and `repeats` says how often that text occurs. An *answer* is an index into the
model's labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import counted, listed
from shortcut_probe.production.labelling import Z_95, ProductionLabels
from shortcut_probe.production.ridge import TextEvidence
from shortcut_probe.stats import Estimate

CALIBRATION_ROUNDS = 3  # each fits the slope, and then the offsets
OFFSET_STEPS = 10
MAX_SLOPE = 60
EM_STEPS = 60
PRIOR_ROWS = 5  # production's shares of the labels are pulled toward the labelled rows' by this many rows
# The assumption itself may be wrong. At 95%, it adds an error of sqrt(CHANGE_ERROR * change + MIN_ERROR ** 2)
# to a forecast of a change in accuracy. So a change of CHANGE_ERROR may be wholly wrong. All are from 0 to 1.
CHANGE_ERROR = 0.15
MIN_ERROR = 0.02
# A text is frequent if it makes up over this share of production, and has more than this many copies.
FREQUENT_SHARE = 0.02
FEW_COPIES = 5
ASSUMPTION = (
    "It assumes that each label is written as it is in --data, and that only the shares of labels and of "
    "cues differ."
)


@dataclass(frozen=True)
class Forecast(Estimate):
    """An accuracy in production, in percent, with its 95% interval."""

    assumes: str  # sentences for the user
    labelled_rows: int = 0  # 0 for a guess
    unknown: float = 0.0  # the percent of production that the interval allows to be all right or all wrong


def chance_correct(
    evidence: TextEvidence, has_cue: np.ndarray, answers: np.ndarray, model_labels: Sequence[str]
) -> np.ndarray:
    """Return the chance that each of the model's answers is right, for --data's rows and then production's.

    The text's scores are calibrated into chances of each label. The labels' shares on each side of the cue
    are then estimated afresh for production, by expectation maximisation (Saerens, Latinne and Decaestecker,
    2002). `has_cue` covers all rows of `evidence`, and marks the cue whose link to the label has changed.
    """
    classes, labels = np.unique(evidence.labels, return_inverse=True)
    one_hot = np.eye(len(classes))[labels]
    labelled_sides, production_sides = np.split(has_cue.astype(int), [len(labels)])
    labelled_scores, production_scores = np.split(evidence.scores(one_hot, has_cue), [len(labels)])
    uniform = np.full((2, len(classes)), 1 / len(classes))
    shares_before = _label_shares(one_hot, labelled_sides, uniform)

    def labelled_logits(slope: float) -> np.ndarray:
        return slope * labelled_scores + offsets[labelled_sides]

    def cross_entropy(slope: float) -> float:
        return float(-np.sum(log_softmax(labelled_logits(slope), 1) * one_hot))

    # Calibrate one slope, and an offset for each side and label that makes the mean chances match the shares.
    offsets = np.log(shares_before)
    for _ in range(CALIBRATION_ROUNDS):
        slope = minimize_scalar(cross_entropy, bounds=(0, MAX_SLOPE), options={"xatol": 0.05}).x
        for _ in range(OFFSET_STEPS):
            fitted_shares = _label_shares(softmax(labelled_logits(slope), 1), labelled_sides, shares_before)
            offsets += np.log(shares_before / fitted_shares)
    on_data = softmax(labelled_logits(slope), 1)[: evidence.data_rows]

    shares_now = shares_before
    for _ in range(EM_STEPS):
        shifted_offsets = offsets + np.log(shares_now / shares_before)
        on_production = softmax(slope * production_scores + shifted_offsets[production_sides], 1)
        shares_now = _label_shares(on_production, production_sides, shares_before, PRIOR_ROWS)

    is_right_if = allowed_answers(classes, model_labels)[:, answers].T  # [rows, the true label]
    return np.asarray(np.sum(np.vstack([on_data, on_production]) * is_right_if, 1).clip(0, 1))


def _label_shares(
    chances: np.ndarray, sides: np.ndarray, prior: np.ndarray, prior_rows: int = 1
) -> np.ndarray:
    """Return the labels' shares as [2 sides, labels], from each row's chances and its side, 0 or 1.

    They are smoothed by `prior_rows` imagined rows on each side, which have the `prior` shares.
    """
    counts = np.eye(2)[sides].T @ chances + prior_rows * prior
    return np.asarray(counts / counts.sum(1, keepdims=True))


def guessed_forecast(
    chances: np.ndarray,
    correct: np.ndarray,
    repeats: np.ndarray,
    is_unknown: np.ndarray,
    notes: Sequence[str],
) -> Forecast:
    """Forecast from the text alone, which is valid only for text of the same kind as --data.

    `chances` are from `chance_correct`. `correct` says which answers on --data really are right, which shows
    the bias of the chances. The texts that `is_unknown` marks cannot be guessed, and `notes` say why.
    """
    on_data, on_production = np.split(chances, [len(correct)])
    errors = correct - on_data
    weights = repeats * ~is_unknown / max(repeats @ ~is_unknown, 1)
    accuracy = weights @ on_production + errors.mean()
    variance = errors.var() / len(errors) + weights**2 @ (on_production * (1 - on_production))
    variance += (CHANGE_ERROR * abs(accuracy - correct.mean()) + MIN_ERROR**2) / Z_95**2
    unknown = float(np.average(is_unknown, weights=repeats))
    return _with_interval(accuracy, variance, unknown, len(on_production), [ASSUMPTION, *notes])


def labelled_forecast(chances: np.ndarray, correct: np.ndarray, labels: ProductionLabels) -> Forecast:
    """Forecast from the user's labels, by prediction-powered inference (Angelopoulos et al., 2023).

    `chances` are the guessed chances of a right answer on production's texts. `correct` says which answers
    are right, and counts only for the labelled texts. Wrong chances widen the interval, but add no bias.
    """
    correction, variance = labels.mean(correct - chances)
    accuracy = np.average(chances, weights=labels.repeats) + correction
    variance += chances.var() / labels.repeats.sum()
    count = int(labels.is_labelled.sum())
    sentences = [f"It rests on your {counted(count, 'label')}."]
    missing = labels.missing_share
    if missing:
        sentences.append(
            f"Rows that were left blank or are missing stand for {missing:.0%} of production, and the "
            "interval allows any outcome for them."
        )
    return _with_interval(accuracy, variance, missing, len(chances), sentences, count)


def unguessable(
    answers: np.ndarray, model_labels: Sequence[str], known_labels: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the texts for which a right answer cannot be guessed, and sentences that say why.

    `known_labels` are the labels of the labelled rows.
    """
    is_new_class = allowed_answers(known_labels, model_labels).sum(0)[answers] == 0
    # A guess is right only on average, and the error of one frequent text does not average out.
    is_frequent = repeats > max_repeats(repeats)
    notes = []
    if is_new_class.any():
        new_classes = listed(model_labels[answer] for answer in np.unique(answers[is_new_class]))
        notes.append(
            f"For {np.average(is_new_class, weights=repeats):.1%} of production, the model answers with a "
            f"class that no labelled row has ({new_classes}), and the interval allows any outcome there."
        )
    if is_frequent.any():
        notes.append(
            f"Copies of {counted(int(is_frequent.sum()), 'text')} make up "
            f"{np.average(is_frequent, weights=repeats):.0%} of production, and the interval allows any "
            "outcome for them."
        )
    return is_new_class | is_frequent, notes


def max_repeats(repeats: np.ndarray) -> float:
    """Return how often a text may occur before it weighs too much for a guess about it to count."""
    return max(FREQUENT_SHARE * float(repeats.sum()), FEW_COPIES)


def _with_interval(
    accuracy: float, variance: float, unknown: float, rows: int, sentences: Sequence[str], labels: int = 0
) -> Forecast:
    """Return a forecast whose 95% interval lets the `unknown` share of production be all wrong or all right.

    `accuracy` is that of the rest, from 0 to 1. In the forecast's value, the unknown share counts as half
    right, since it need not be like the rest. `labels` is how many the user gave.
    """
    accuracy = float(np.clip(accuracy, 0, 1))
    margin = Z_95 * float(variance) ** 0.5
    low = (1 - unknown) * max(accuracy - margin, 0)
    high = (1 - unknown) * min(accuracy + margin, 1) + unknown
    value = (1 - unknown) * accuracy + unknown / 2
    return Forecast(100 * value, 100 * low, 100 * high, rows, " ".join(sentences), labels, 100 * unknown)
