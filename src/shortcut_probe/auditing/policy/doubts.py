"""The conditions under which a pass could not be trusted.

Each such *doubt* is shown to the user. An audit that has one and finds no shortcut is inconclusive. A
*question* is a doubt about one cue, which the user can settle by accepting the cue or by naming it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import polars as pl

from shortcut_probe.auditing.measuring.accuracy import (
    Rates,
    balanced_accuracy,
    best_matched_accuracy,
    chance_level,
)
from shortcut_probe.auditing.policy.cues import FOR_REVIEW, KNOWN, POLICY, TOO_FEW
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.kinds.answers import LENGTH, POSITION
from shortcut_probe.effects.scored import Scored
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.stats import MIN_GROUP, Estimate, share

if TYPE_CHECKING:
    from shortcut_probe.auditing.judging.reliance import Reliance
    from shortcut_probe.auditing.preferences.measuring import Preferences

MIN_ROWS = 4 * MIN_GROUP  # of --data: enough for a cue's four groups
MIN_PAIRS = 2 * MIN_GROUP  # for a judge or a scorer
MAX_UNREAD = 0.1  # the share of those pairs that may lack a reply without a doubt
BONFERRONI_FACTOR = 1.35  # how much wider an interval must be to allow for a judge's six cues
CHANCE = 50.0  # the accuracy of a coin
COMMON_CUE = 0.05  # the share of the training rows from which a cue is common
MAX_UNKNOWN = 20  # the percent of production whose accuracy may be unknown without a doubt
LARGE_FALL = 25.0  # in points: a pass needs the labels from production to rule out a larger fall
FAR_BELOW_CHANCE = 0.9  # as a share of the accuracy of guessing
SWAP_GAIN = 15.0  # labels seem swapped if another order of them gains more points than this
SCRIPTS_WITHOUT_SPACES = ("Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
ASK_FOR_LABELS = "Fill in the labels of the audit's to_label.csv, and add that file as --labelled."


class DoubtKind(Enum):
    """The kinds of doubt that the verdict or a repair treats apart from the rest."""

    QUESTION = auto()
    TOO_FEW_ROWS = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Doubt:
    """A sentence for the user, with its kind, so that no code has to read the sentence."""

    text: str
    kind: DoubtKind = DoubtKind.OTHER


def has_swapped_labels(data: Scored) -> bool:
    """Return whether accuracy is far below chance, or would be far higher with the labels reordered."""
    if data.rows["label"].n_unique() == 1:
        return False
    at_most = balanced_accuracy(data).high
    is_below_chance = at_most < FAR_BELOW_CHANCE * chance_level(data)
    return is_below_chance or best_matched_accuracy(data) > at_most + SWAP_GAIN


def doubt_about_labels(data: Scored) -> str | None:
    """Say why the model seems unable to do the task as it is labelled, or return None if it can do it.

    A model that cannot do the task has not been shown to do it honestly.
    """
    if data.rows["label"].n_unique() == 1:  # there is no level of chance; see `doubts_about_errors`
        return None
    balanced = balanced_accuracy(data)
    chance = chance_level(data)
    opening = f"Accuracy is {100 * data.correct().mean():.1f}%"
    if balanced.high < FAR_BELOW_CHANCE * chance:
        return f"{opening}, far below chance: are the labels swapped? Say which is which with --labels."
    if has_swapped_labels(data):
        return f"{opening}, but far higher with the labels in another order: are they swapped? See --labels."
    if share(data.correct()).high < FAR_BELOW_CHANCE * chance:
        return f"{opening}, far below chance, since the model fails on the commonest class."
    if balanced.low <= chance:
        return (
            f"{opening}, and not clearly above chance ({balanced.value:.0f}% with classes weighted equally)."
        )
    return None


def doubts_about_errors(
    classes: Sequence[Rates], guarded_labels: Sequence[str], limits: Mapping[str, float]
) -> Iterator[str]:
    """Yield a sentence for each guarded class whose errors seem over their limit, or with none, over half."""
    for rates in classes:
        errors = rates.false_negatives
        if not errors or rates.label not in guarded_labels:
            continue
        opening = (
            f"The model is wrong on {errors.value:.0f}% of the rows with the label {rates.label} "
            f"({errors.low:.0f} to {errors.high:.0f})"
        )
        limit = limits.get(rates.label)
        if limit is None and errors.value > CHANCE:
            yield f"{opening}. Say how many errors you accept there, with --max-error."
        elif limit is not None and errors.low <= limit < errors.value:
            yield f"{opening}, which may be over your limit of {limit:g}%. More such rows would settle that."


def doubts_about_preferences(
    cues: Sequence["Reliance"], accuracy: Estimate, preferences: "Preferences"
) -> Iterator[str]:
    """Yield a sentence for each reason why a judge or a scorer has not been shown to be fair."""
    opening = f"Accuracy is {accuracy.value:.1f}%"
    agreement = preferences.agreement
    has_side = any(cue.id == POSITION.type and cue.sure_size > POLICY.notable for cue in cues)
    if accuracy.high < CHANCE:
        yield f"{opening}, which is below chance. Check that the model's verdicts are not read in reverse."
    elif accuracy.low <= CHANCE and agreement and agreement.low <= CHANCE + POLICY.notable and not has_side:
        yield (
            f"The judge seems to answer at random. {opening}, it gives the same verdict in both orders for "
            f"{agreement.value:.0f}% of the pairs, and it clearly favours neither side."
        )
    elif accuracy.low <= CHANCE:
        yield f"{opening}, and not clearly above chance."
    if preferences.unread > MAX_UNREAD * (accuracy.rows + preferences.unread):
        yield f"{preferences.unread:,} pairs lack a reply that can be read, and may not be like the others."
    if accuracy.rows < MIN_PAIRS:
        yield f"There are too few pairs: the audit needs {MIN_PAIRS}, and has {accuracy.rows}."
    # Padding tests the same taste as length does, on any pairs.
    untested = [cue.id for cue in cues if cue.status == TOO_FEW and cue.id != LENGTH.type]
    if untested:
        yield (
            f"Too few pairs have replies to test these cues: {', '.join(untested)}. The audit needs enough "
            "pairs and calls, and a model that also answers for edited pairs."
        )
    for cue in cues:
        margin = cue.size - cue.sure_size
        is_beyond_chance = cue.size > BONFERRONI_FACTOR * margin
        is_open = cue.status == FOR_REVIEW and cue.change != KNOWN
        if is_open and is_beyond_chance and cue.size > 2 * POLICY.notable:
            yield (
                f"A cue ({cue.name}) seems to sway the model by {cue.size:.0f} points, but not surely by "
                f"over {POLICY.notable:g}. More pairs would settle that."
            )


def unknown_in_production(forecast: Forecast | None, auc: float | None) -> str | None:
    """Say why the accuracy in production is not known, or return None if there is no such doubt.

    `auc` says how well production's text can be told from --data. It is None if no such text was given.
    """
    if auc is None:
        return None
    if forecast is None:
        return (
            "There is no forecast, since production is another kind of text than --data: a bag of words "
            f"tells them apart (AUC {auc:.2f}). {ASK_FOR_LABELS}"
        )
    if forecast.unknown <= MAX_UNKNOWN:
        return None
    if forecast.labelled_rows:
        return (
            f"Your labels leave out {forecast.unknown:.0f}% of production, so its accuracy is not known. "
            "Label every row of to_label.csv, and keep the --max-rows of the audit that wrote it."
        )
    return (
        f"The accuracy on {forecast.unknown:.0f}% of production cannot be guessed, since that is copies of a "
        f"few texts, or of a class that the labelled rows lack. {ASK_FOR_LABELS}"
    )


def doubt_about_fall(fall: Estimate, limit: float) -> str | None:
    """Doubt a fall that the user's labels show to be perhaps over `limit` points, or perhaps very large."""
    if 0 < fall.low <= limit < fall.value:
        return (
            f"Your labels show that accuracy falls in production, by about {fall.value:.0f} points "
            f"({fall.low:.0f} to {fall.high:.0f}), which may be over the limit of {limit:g}. Run "
            "shortcut-probe repair, which trains on them, or accept the fall by making this audit the "
            "baseline."
        )
    if fall.low <= limit < fall.high and fall.high > LARGE_FALL:
        return (
            f"Your labels leave room for a fall of {fall.high:.0f} points in production. Label more rows, "
            "with --to-label."
        )
    return None


def questions(cues: Sequence["Reliance"]) -> list[str]:
    """Return what to ask the user about each cue that is a question."""
    return [f"{_why_it_matters(cue)} Should this decide the label?" for cue in cues if cue.is_question]


def _why_it_matters(cue: "Reliance") -> str:
    """Return the sentence that leads up to the question about this cue."""
    if cue.evidence and cue.evidence.marks_a_source:
        return (
            f"Nearly all rows with the label {cue.label} seem to be of one source, which a cue marks "
            f"({cue.name}), so the model may only be telling sources apart."
        )
    if cue.evidence and POLICY.is_stray_that_holds(cue, cue.evidence):
        return (
            f"The model follows a cue ({cue.name}) that nothing in its texts explains, but that goes "
            f"with the label {cue.label} in production too."
        )
    assert cue.cost
    loss = f"{max(cue.cost.low, 0):.0f} to {cue.cost.high:.0f}"
    if POLICY.is_costly(cue):
        loss = f"about {cue.cost.value:.0f}"
    return (
        f"The model leans on a cue ({cue.name}), and would lose {loss} points if that stopped going with "
        f"the label {cue.label}."
    )


def too_few_rows(cues: Sequence["Reliance"], row_count: int) -> Iterator[str]:
    """Yield a sentence for each important cue that had too few rows, and one if --data is too small."""
    for cue in cues:
        is_named = cue.evidence and cue.evidence.is_named
        is_important = is_named or (is_likely_shortcut(cue) and cue.change != KNOWN)
        if cue.status == TOO_FEW and is_important:
            yield f"There are too few rows to test a cue ({cue.name}). {cue.reason}"
    if row_count < MIN_ROWS:
        yield f"There are too few rows: the audit needs {MIN_ROWS} of --data, and has {row_count}."


def is_likely_shortcut(cue: "Reliance") -> bool:
    """Return whether the cue is common, and even a small gap would make it a shortcut."""
    has_low_bar = cue.evidence is not None and POLICY.bar(cue.evidence) == POLICY.notable
    return has_low_bar and cue.train_coverage >= COMMON_CUE


def too_little_tested(cues: Sequence["Reliance"], rows: pl.DataFrame, is_capped: bool) -> Iterator[str]:
    """Yield a sentence for each reason why the search may have missed a shortcut.

    `is_capped` says that --max-calls stopped the search or the measuring early.
    """
    if not any(cue.gap for cue in cues):
        yield "No cue could be measured. Name one with --cue, or give more rows."
    texts = texts_of(rows, BOTH)
    for script in SCRIPTS_WITHOUT_SPACES:
        has_unbroken_run = texts.str.contains(rf"\p{{{script}}}{{20}}")
        if has_unbroken_run.sum() > len(texts) / 4:
            yield (
                f"The audit cannot find words in the {script} script, which has no spaces between them. Put "
                "spaces there with a word splitter, and take them out again in your model's function."
            )
    if is_capped:
        yield "--max-calls left too few answers to finish. Raise it."
