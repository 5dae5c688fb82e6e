"""The conditions under which a pass could not be trusted.

Each such *doubt* is shown to the user. An audit that has one and finds no shortcut is inconclusive. A
*question* is a doubt about one cue, which the user can settle by accepting the cue or by naming it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import polars as pl

from shortcut_probe.auditing.measuring.accuracy import balanced_accuracy, best_matched_accuracy, chance_level
from shortcut_probe.auditing.policy.cues import KNOWN, POLICY, TOO_FEW
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.effects.scored import Scored
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.stats import MIN_GROUP, Estimate, share

if TYPE_CHECKING:
    from shortcut_probe.auditing.judging.reliance import Reliance

MIN_ROWS = 4 * MIN_GROUP  # of --data: enough for a cue's four groups
COMMON_CUE = 0.05  # the share of the training rows from which a cue is common
MAX_UNKNOWN = 20  # the percent of production whose accuracy may be unknown without a doubt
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
    at_most = balanced_accuracy(data).high
    is_below_chance = at_most < FAR_BELOW_CHANCE * chance_level(data)
    return is_below_chance or best_matched_accuracy(data) > at_most + SWAP_GAIN


def doubt_about_labels(data: Scored) -> str | None:
    """Say why the model seems unable to do the task as it is labelled, or return None if it can do it.

    A model that cannot do the task has not been shown to do it honestly.
    """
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
    """Doubt a sure fall in production whose size seems to be over `limit` points, though not surely."""
    if not 0 < fall.low <= limit < fall.value:
        return None
    return (
        f"Your labels show that accuracy falls in production, by about {fall.value:.0f} points "
        f"({fall.low:.0f} to {fall.high:.0f}), which may be over the limit of {limit:g}. Run "
        "shortcut-probe repair, which trains on them, or accept the fall by making this audit the baseline."
    )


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
