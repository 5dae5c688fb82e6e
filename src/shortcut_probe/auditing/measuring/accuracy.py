"""The model's accuracy: overall, on a challenge set, for each class and for each slice of the rows.

Every figure is in percent, and each `Estimate` has a 95% interval.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.text.tokens import tokens_of
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.reading.labelled import OTHER_COLUMN_PREFIX
from shortcut_probe.effects.scored import Scored
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.production.run import Production
from shortcut_probe.stats import Estimate, group_shares, mean_of, share, weighted_sum

MIN_TERM_ROWS = 5  # that mention an identity term, for it to get a slice
MAX_SLICES = 50  # for one column
MAX_SLICED_CLASSES = 10  # with more classes than this, a slice gets no rates by class


@dataclass(frozen=True)
class Accuracies:
    """The accuracies by which an audit is judged."""

    data: Scored  # the rows of --data, with the model's answers
    overall: Estimate  # on --data
    classes: list["Rates"]  # on --data
    challenge: Estimate | None  # on --challenge, with its classes weighted equally
    reference: Estimate  # on --data, counted in the same way as `challenge` if there is one
    forecast: Forecast | None  # for production
    production_auc: float | None  # how well production's text can be told from --data


@dataclass(frozen=True)
class Rates:
    """The model's hits and errors for one class. A rate with no rows to count is None."""

    label: str
    accuracy: Estimate | None  # on the rows of the class
    false_negatives: Estimate | None  # on the same rows
    false_positives: Estimate | None  # on the other rows


@dataclass(frozen=True)
class Slice:
    """The accuracy on the rows that have one value in a column, or that mention one identity term."""

    by: str  # the column, or "identity term"
    value: str
    accuracy: Estimate
    classes: list[Rates]


def measure_accuracies(
    data: Scored, challenge: Scored | None, production: Production | None, model_labels: Sequence[str]
) -> Accuracies:
    """Gather the accuracies on --data, and on the challenge set and production if those were given."""
    overall = share(data.correct())
    return Accuracies(
        data=data,
        overall=overall,
        classes=class_rates(data, sorted(data.rows["label"].unique()), model_labels),
        challenge=balanced_accuracy(challenge) if challenge else None,
        reference=_accuracy_on_classes_of(challenge, data) if challenge else overall,
        forecast=production.forecast if production else None,
        production_auc=production.auc if production else None,
    )


def fall_in_production(accuracy: Estimate | None, forecast: Estimate | None) -> Estimate | None:
    """Return the points by which the forecast is below the accuracy, or None if either is unknown."""
    return weighted_sum([accuracy, forecast], [1, -1]) if accuracy and forecast else None


def balanced_accuracy(scored: Scored) -> Estimate:
    """Return the mean of the classes' accuracies."""
    by_class = group_shares(scored.correct(), scored.rows["label"].to_numpy())
    return mean_of(list(by_class.values()))


def _accuracy_on_classes_of(challenge: Scored, data: Scored) -> Estimate:
    """Return the balanced accuracy on `data`, with its rows sorted into the challenge set's classes.

    A challenge set may have fewer classes, or merge some, as "non-entailment" does. Each of its classes is a
    set of allowed answers, and a row of `data` belongs to it if its own allowed answers lie within that set.
    """
    accuracies = []
    for allowed in np.unique(challenge.allowed, axis=0):
        is_in_class = ~(data.allowed & ~allowed).any(1)
        if is_in_class.any():
            accuracies.append(share(allowed[data.predicted[is_in_class]]))
    return mean_of(accuracies) if accuracies else balanced_accuracy(data)


def chance_level(data: Scored) -> float:
    """Return the balanced accuracy of guessing, among at least two classes."""
    return 100 / max(data.rows["label"].n_unique(), 2)


def best_matched_accuracy(data: Scored) -> float:
    """Return the balanced accuracy under the best one-to-one matching of labels to the model's answers."""
    names, classes = np.unique(data.rows["label"].to_numpy(), return_inverse=True)
    confusion = np.zeros((len(names), data.allowed.shape[1]))  # each class's row sums to 100
    np.add.at(confusion, (classes, data.predicted), 100 / np.bincount(classes)[classes])
    matching = linear_sum_assignment(confusion, maximize=True)
    return float(confusion[matching].sum() / len(names))


def class_rates(scored: Scored, labels: Sequence[str], model_labels: Sequence[str]) -> list[Rates]:
    """Return the rates of each class in `labels`."""
    rates = []
    for label, allowed in zip(labels, allowed_answers(labels, model_labels), strict=True):
        is_class = (scored.rows["label"] == label).to_numpy()
        is_predicted = allowed[scored.predicted]
        outcomes = [is_predicted[is_class], ~is_predicted[is_class], is_predicted[~is_class]]
        rates.append(Rates(label, *(share(hits) if len(hits) else None for hits in outcomes)))
    return rates


def slices(
    data: Scored, columns: Sequence[str], identity_terms: dict[str, str], model_labels: Sequence[str]
) -> list[Slice]:
    """Slice the rows by the commonest values of each column, and then by the identity terms they mention.

    `identity_terms` maps each term's tokens to its spelling. The weakest slice of a column comes first.
    """
    masks: dict[str, dict[str, pl.Series]] = {}
    for column in columns:
        cells = data.rows[OTHER_COLUMN_PREFIX + column].fill_null("")
        masks[column] = {value: cells == value for value, _ in Counter(cells).most_common(MAX_SLICES)}
    padded = " " + tokens_of(texts_of(data.rows, BOTH)).list.join(" ") + " "
    mentions = {
        spelling: padded.str.contains(f" {term} ", literal=True) for term, spelling in identity_terms.items()
    }
    masks["identity term"] = {term: mask for term, mask in mentions.items() if mask.sum() >= MIN_TERM_ROWS}

    labels = sorted(data.rows["label"].unique())
    result = []
    for by, masks_by_value in masks.items():
        siblings = []
        for value, mask in masks_by_value.items():
            part = data[mask.to_numpy()]
            rates = class_rates(part, labels, model_labels) if len(labels) <= MAX_SLICED_CLASSES else []
            siblings.append(Slice(by, value, share(part.correct()), rates))
        result += sorted(siblings, key=lambda sibling: sibling.accuracy.value)
    return result
