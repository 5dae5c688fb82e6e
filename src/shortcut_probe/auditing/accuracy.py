"""The model's accuracy: for each class, for each slice of the rows, and against chance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.tokens import tokens_of
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.reading.labelled import OTHER
from shortcut_probe.effects.scored import Scored
from shortcut_probe.stats import Estimate, group_shares, mean_of, share

MIN_TERM_ROWS, MAX_SLICES, MAX_SLICED_CLASSES = 5, 50, 10
FAR = 15.0  # points


@dataclass(frozen=True)
class Rates:
    """For one class. A rate with no rows to count is None."""

    label: str
    accuracy: Estimate | None  # on the rows of the class
    false_negatives: Estimate | None
    false_positives: Estimate | None  # on the other rows


@dataclass(frozen=True)
class Slice:
    by: str  # a column, or "identity term"
    value: str
    accuracy: Estimate
    classes: list[Rates]


def class_rates(scored: Scored, names: Sequence[str], model_labels: Sequence[str]) -> list[Rates]:
    rates = []
    for name, allowed in zip(names, allowed_answers(names, model_labels), strict=True):
        is_class, says_so = (scored.rows["label"] == name).to_numpy(), allowed[scored.predicted]
        parts = says_so[is_class], ~says_so[is_class], says_so[~is_class]
        rates.append(Rates(name, *(share(hits) if len(hits) else None for hits in parts)))
    return rates


def slices(
    data: Scored, columns: Sequence[str], terms: dict[str, str], model_labels: Sequence[str]
) -> list[Slice]:
    """The commonest values of each column, and the identity terms that the texts mention."""
    tokens, names = (
        " " + tokens_of(texts_of(data.rows, BOTH)).list.join(" ") + " ",
        sorted(data.rows["label"].unique()),
    )
    masks = {}
    for column in columns:
        cells = data.rows[OTHER + column].fill_null("")
        masks[column] = {value: cells == value for value, _ in Counter(cells).most_common(MAX_SLICES)}
    mentions = {spelling: tokens.str.contains(f" {term} ", literal=True) for term, spelling in terms.items()}
    masks["identity term"] = {term: mask for term, mask in mentions.items() if mask.sum() >= MIN_TERM_ROWS}
    found = []
    for by, parts in masks.items():
        scored = {value: data[mask.to_numpy()] for value, mask in parts.items()}
        shown = names if len(names) <= MAX_SLICED_CLASSES else []
        made = [
            Slice(by, value, share(part.correct()), class_rates(part, shown, model_labels) if shown else [])
            for value, part in scored.items()
        ]
        found += sorted(made, key=lambda part: part.accuracy.value)
    return found


def balanced_accuracy(scored: Scored) -> Estimate:
    return mean_of(list(group_shares(scored.correct(), scored.rows["label"].to_numpy()).values()))


def as_the_challenge_asks(data: Scored, challenge: Scored) -> Estimate:
    """The data's accuracy over the challenge's classes, weighted equally. Those may be fewer, or merged."""
    parts = [
        share(allowed[data.predicted[rows]])
        for allowed in np.unique(challenge.allowed, axis=0)
        if (rows := ~(data.allowed & ~allowed).any(1)).any()
    ]
    return mean_of(parts) if parts else balanced_accuracy(data)


def has_swapped_labels(data: Scored) -> bool:
    """Accuracy is far below chance, or would be far higher with the labels in another order."""
    names, classes = np.unique(data.rows["label"].to_numpy(), return_inverse=True)
    accuracy, chance = balanced_accuracy(data), 100 / max(len(names), 2)
    confusion = np.zeros((len(names), data.allowed.shape[1]))
    np.add.at(confusion, (classes, data.predicted), 100 / np.bincount(classes)[classes])
    rematched = confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(names)
    return bool(accuracy.high < 0.9 * chance or rematched > accuracy.high + FAR)


def doubt_about_labels(data: Scored) -> str | None:
    """A model that cannot do the task as labelled has not been shown to do it honestly."""
    accuracy, chance = balanced_accuracy(data), 100 / max(data.rows["label"].n_unique(), 2)
    figure = f"Accuracy is {100 * data.correct().mean():.1f}%"
    if accuracy.high < 0.9 * chance:
        return f"{figure}, far below chance: are the labels swapped? Say which is which with --labels."
    if has_swapped_labels(data):
        return f"{figure}, but far higher with the labels in another order: are they swapped? See --labels."
    if share(data.correct()).high < 0.9 * chance:
        return f"{figure}, far below chance, since the model fails on the commonest class."
    if accuracy.low <= chance:
        return (
            f"{figure}, and not clearly above chance ({accuracy.value:.0f}% with classes weighted equally)."
        )
    return None
