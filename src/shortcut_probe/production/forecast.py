"""The accuracy to expect on production's text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import counted, listed
from shortcut_probe.production.evidence import TextEvidence
from shortcut_probe.production.labelling import Labels
from shortcut_probe.stats import Estimate

PRIOR_ROWS, STEPS = 5, 60
# What the assumption itself may be off by, at 95%: as much as the change that it forecasts, if that is
# this large; relatively more for a smaller change; and a least.
WHOLLY_OFF, LEAST_OFF = 0.15, 0.02
# A text is frequent if it makes up over this share of production, and has more than this many copies.
FREQUENT = 0.02
FEW_COPIES = 5
ASSUMPTION = (
    "It assumes that each label is written as it is in --data, and that only the shares of labels and of "
    "cues differ."
)


@dataclass(frozen=True)
class Forecast(Estimate):
    assumes: str
    labelled_rows: int = 0
    unknown: float = 0.0  # the percent of production that the interval allows to be all right or all wrong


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


def guessed_forecast(
    chances: np.ndarray,
    correct: np.ndarray,
    repeats: np.ndarray,
    is_unknown: np.ndarray,
    notes: Sequence[str],
) -> Forecast:
    """Forecast from the text alone, which is valid only for text of the same kind as --data.

    `chances` are of --data's rows and then production's. `correct` is of --data's rows, whose errors
    correct the chances. The texts that `is_unknown` marks cannot be guessed, and `notes` say why.
    """
    on_data, on_new = np.split(chances, [len(correct)])
    errors = correct - on_data
    shares = repeats * ~is_unknown / max(repeats @ ~is_unknown, 1)
    value = shares @ on_new + errors.mean()
    variance = errors.var() / len(errors) + shares**2 @ (on_new * (1 - on_new))
    variance += (WHOLLY_OFF * abs(value - correct.mean()) + LEAST_OFF**2) / 1.96**2
    unknown = float(np.average(is_unknown, weights=repeats))
    return _with_interval(value, variance, unknown, len(on_new), [ASSUMPTION, *notes])


def labelled_forecast(chances: np.ndarray, correct: np.ndarray, given: Labels) -> Forecast:
    """Forecast from the user's labels, by prediction-powered inference (Angelopoulos et al., 2023).

    Both arrays have an entry for each of production's texts, and `correct` counts only for the labelled
    ones. Wrong `chances` widen the interval, but do not bias the estimate.
    """
    error, variance = given.mean(correct - chances)
    value = np.average(chances, weights=given.repeats) + error
    variance += chances.var() / given.repeats.sum()
    count = int(given.is_labelled.sum())
    sentences = [f"It rests on your {counted(count, 'label')}."]
    if missing := given.missing_share:
        sentences.append(
            f"Rows that were left blank or are missing stand for {missing:.0%} of production, and the "
            "interval allows any outcome for them."
        )
    return _with_interval(value, variance, missing, len(chances), sentences, count)


def unguessable(
    answers: np.ndarray, names: Sequence[str], classes: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the texts whose outcome cannot be guessed, and sentences that say why.

    `answers` are places in the model's `names`, and `classes` are the labels of the labelled rows.
    """
    is_new_class = allowed_answers(classes, names).sum(0)[answers] == 0
    # A guess is right only on average, and the error of one frequent text does not average out.
    is_frequent = repeats > most_repeats(repeats)
    notes = []
    if is_new_class.any():
        lacking = listed(names[answer] for answer in np.unique(answers[is_new_class]))
        notes.append(
            f"For {np.average(is_new_class, weights=repeats):.1%} of production, the model answers with a "
            f"class that no labelled row has ({lacking}), and the interval allows any outcome there."
        )
    if is_frequent.any():
        notes.append(
            f"Copies of {counted(int(is_frequent.sum()), 'text')} make up "
            f"{np.average(is_frequent, weights=repeats):.0%} of production, and the interval allows any "
            "outcome for them."
        )
    return is_new_class | is_frequent, notes


def most_repeats(repeats: np.ndarray) -> float:
    """Return how often a text may occur before it weighs too much for a guess about it to count."""
    return max(FREQUENT * float(repeats.sum()), FEW_COPIES)


def _with_interval(
    value: float, variance: float, unknown: float, rows: int, sentences: Sequence[str], labels: int = 0
) -> Forecast:
    """Give the 95% interval, and widen it so that the `unknown` share may be all wrong or all right.

    In the value, that share counts as half right, since it need not be like the rest.
    """
    value = float(np.clip(value, 0, 1))
    reach = 1.96 * float(variance) ** 0.5
    low = (1 - unknown) * max(value - reach, 0)
    high = (1 - unknown) * min(value + reach, 1) + unknown
    value = (1 - unknown) * value + unknown / 2
    return Forecast(100 * value, 100 * low, 100 * high, rows, " ".join(sentences), labels, 100 * unknown)
