"""Measuring the cues of pairs of answers, and a judge's accuracy in each order.

Position and length need only the pairs as they are. Each style is written into one answer of a pair, and then
into the other. A cue's *gap* is the accuracy when the better answer has the cue, less that when the worse one
has it. A model that follows people's labels has no gap, however much those people like long answers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from shortcut_probe.cues.kinds.answers import LENGTH, POSITION, STYLES, AnswerCue, AnswerStyle
from shortcut_probe.data.reading.preferences import B
from shortcut_probe.effects.contrasts import Contrast, Target, edited_contrast, unedited_contrast
from shortcut_probe.effects.editing import Forms
from shortcut_probe.effects.preferences import PreferenceResponses, true_signs
from shortcut_probe.effects.table import Estimator, row_share
from shortcut_probe.stats import Estimate

EDIT_CALLS = 2400  # for all styles together
CALLS_PER_EDIT = 4  # at most: the style is given to each of two answers, and each form is shown in two orders
FIRST_PAIRS = 75  # that every style is measured on
MORE_PAIRS = 25  # that a style gets at a time after those
MOST_PAIRS = 300  # for one style

# The names of the remedies.
BOTH_ORDERS = "both orders"
WITHOUT_LENGTH = "length"


@dataclass(frozen=True)
class Remedy:
    """A way to use the model that needs no training, and what it achieves on pairs that played no part."""

    name: str  # BOTH_ORDERS or WITHOUT_LENGTH
    accuracy: Estimate
    gain: Estimate  # in points, over the model as it is
    decided: Estimate  # the percentage of the pairs that it does not leave a tie
    decided_accuracy: Estimate | None  # on those pairs
    length_weight: float | None = None  # what it takes off an answer for each unit of ln(characters)
    length_gap: Estimate | None = None  # the gap for length that is left


@dataclass(frozen=True)
class Preferences:
    """How a judge or a scorer prefers. The figures about order are None for a scorer, which sees none."""

    ties: int  # the rows of the file that are ties, and were left out
    unread: int  # the pairs that were left out, since a reply to them could not be read
    undecided: Estimate  # the percentage of the model's verdicts that are ties
    longer_by_people: Estimate | None  # how often the label is the longer answer
    longer_by_model: Estimate | None
    better_first: Estimate | None = None  # the accuracy when the better answer is shown first
    better_second: Estimate | None = None
    agreement: Estimate | None = None  # the percentage of the pairs with the same verdict in both orders
    always_first: Estimate | None = None  # the percentage for which it picks the first answer in both orders
    always_second: Estimate | None = None
    remedies: list[Remedy] = field(default_factory=list)


def describe_preferences(responses: PreferenceResponses, ties: int, unread: int) -> Preferences:
    """Return the plain figures of the unedited pairs. Their remedies are not yet known."""
    rows = responses.rows
    verdicts = responses.predicted(rows)
    longer = np.sign(LENGTH.degree(rows))

    def percentage(hits: np.ndarray, where: np.ndarray) -> Estimate | None:
        return row_share(rows.filter(where), hits[where]) if where.any() else None

    by_order = {}
    if responses.is_judge:
        pairs = responses.pairs
        a_first, b_first = verdicts.reshape(2, -1)
        is_better_first = rows["swapped"].to_numpy() == (true_signs(rows) > 0)
        by_order = {
            "better_first": percentage(responses.correct(rows), is_better_first),
            "better_second": percentage(responses.correct(rows), ~is_better_first),
            "agreement": row_share(pairs, a_first == b_first),
            "always_first": row_share(pairs, (a_first < 0) & (b_first > 0)),
            "always_second": row_share(pairs, (a_first > 0) & (b_first < 0)),
        }
    return Preferences(
        ties=ties,
        unread=unread,
        undecided=row_share(rows, verdicts == 0),
        longer_by_people=percentage(true_signs(rows) == longer, longer != 0),
        longer_by_model=percentage((1 + verdicts * longer) / 2, longer != 0),
        remedies=[],
        **by_order,
    )


def contrasts_of(responses: PreferenceResponses, bar: float) -> Iterator[Contrast]:
    """Yield the rows on which each cue is measured. A style whose gap is surely under `bar` stops early."""
    if responses.is_judge:
        pairs = responses.pairs
        yield edited_contrast(_target(POSITION), Forms(POSITION.insert(pairs), POSITION.remove(pairs)))
    yield length_contrast(responses.rows)
    yield from _style_contrasts(responses, bar)


def length_contrast(rows: pl.DataFrame) -> Contrast:
    """Set the pairs in which the better answer is the longer against those in which it is the shorter."""
    rows = rows.filter(LENGTH.degree(rows) != 0)
    return unedited_contrast(_target(LENGTH), rows, None, LENGTH.detect(rows))


def _target(cue: AnswerCue) -> Target:
    return Target(cue, cue.type, cue.title, cue.type, sides=(B,))


def _style_contrasts(responses: PreferenceResponses, bar: float) -> list[Contrast]:
    """Measure every style on a few pairs, and spend the other calls where the gap may be largest."""
    model = responses.model
    pairs = responses.pairs
    editable = {style: pairs["row"].filter(style.can_edit(pairs)).head(MOST_PAIRS) for style in STYLES}
    first_pairs = int(min(FIRST_PAIRS, max(model.calls_left, 0) // (CALLS_PER_EDIT * len(STYLES))))
    sizes = dict.fromkeys(STYLES, first_pairs)
    contrasts = {style: _style_contrast(responses, style, editable[style][:first_pairs]) for style in STYLES}

    def largest_gap(style: AnswerStyle) -> float:
        """Return the largest gap that the style's interval allows, in a direction that would count."""
        gap = Estimator(responses).gap(contrasts[style])
        if not gap or sizes[style] >= len(editable[style]):
            return 0
        return gap.high if style.may_be_marked_down else gap.largest_size

    largest_gaps = {style: largest_gap(style) for style in STYLES}
    while model.calls_left >= CALLS_PER_EDIT * MORE_PAIRS:
        style = max(STYLES, key=largest_gaps.__getitem__)
        if largest_gaps[style] <= bar:
            break
        sizes[style] += MORE_PAIRS
        contrasts[style] = _style_contrast(responses, style, editable[style][: sizes[style]])
        largest_gaps[style] = largest_gap(style)
    return list(contrasts.values())


def _style_contrast(responses: PreferenceResponses, style: AnswerStyle, pair_numbers: pl.Series) -> Contrast:
    rows = responses.rows.filter(pl.col("row").is_in(pair_numbers.implode()))
    present, absent = responses.answered(style.insert(rows), style.remove(rows))
    return edited_contrast(_target(style), Forms(present, absent))
