"""When a model counts as repaired. Every threshold of that decision is here, in points or in percent.

A cue's *gap* is how much more accurate a model is where the cue points at the true label than where it points
away from it. A cue is measured in its *usual form*, as the data has it, and on the test rows also in *other
forms*, such as twice or in another letter case. *Neutral F1* is macro F1 on rows in which the cues say
nothing about the label, so it shows how well a model does the task without its shortcuts.
"""

from dataclasses import dataclass

from shortcut_probe.effects.contrasts import MIN_CELL_ROWS, USUAL_FORM
from shortcut_probe.effects.table import Effect
from shortcut_probe.repairing.proof.scores import ModelScores
from shortcut_probe.stats import Estimate

MAX_EDITED_GAP = 5.0  # the gap that may be left of a cue that is measured by editing texts
MAX_UNEDITED_GAP = 10.0  # the same for real rows, which may differ in how hard they are
LARGE_GAP = 25.0  # nothing is proved while an interval leaves room for a gap, or a fall, of this size
NOTABLE_LOSS = 5.0  # there is not "nothing to repair" if production may cost the model this much accuracy
LOST_GROUP = 10.0  # below this accuracy, a model has given up on a group

# These are margins of neutral F1.
NO_LOSS = 1.0  # below what the original model scored with the help of its shortcuts
NO_WORSE = 2.0  # below the original model on the same rows
BELOW_WORDS = 3.0  # below a bag of words
BELOW_WORDS_FROM_BASE = 10.0  # the same, for a model that was trained afresh
ABOVE_CHANCE = 5.0


@dataclass(frozen=True)
class Bars:
    """The F1 scores that a candidate's neutral F1 on the validation rows is held against."""

    original: float  # the original model's, on the same rows
    with_shortcuts: float  # the original model's, where the cues help it as they did in training
    bag_of_words: float  # that of a bag of words which is trained on the corrected rows
    chance: float

    def has_learned_the_task(self, scores: ModelScores, is_from_base: bool) -> bool:
        """Return whether a candidate is accurate enough without the shortcuts.

        A model that was trained afresh on corrected rows already does as well as it can, unless its training
        failed. So it gets a wider margin.
        """
        margin = BELOW_WORDS_FROM_BASE if is_from_base else BELOW_WORDS
        reference = min(self.bag_of_words, self.with_shortcuts)
        needed = max(reference - margin, self.chance + ABOVE_CHANCE, self.original - NO_WORSE)
        return value_of(scores.neutral_f1) >= needed

    def loses_nothing(self, scores: ModelScores) -> bool:
        """Return whether a candidate does about as well without the shortcuts as the original with them."""
        needed = max(self.with_shortcuts - NO_LOSS, self.bag_of_words - BELOW_WORDS)
        return value_of(scores.neutral_f1) >= needed


def value_of(figure: Estimate | None) -> float:
    """Return the value of a score that is None only where there are no cues, and so never in a repair."""
    assert figure is not None
    return figure.value


def has_no_gap(scores: ModelScores, edits_only: bool = False) -> bool:
    """Return whether the gap of every cue, or of every edited cue, is within its limit in the usual form."""
    return all(cue.size <= _max_gap(cue) for cue in scores.usual_cues if cue.edited or not edits_only)


def gap_remains(cue: Effect) -> bool:
    """Return whether a gap on the test rows is large enough to deny the repair.

    Chance alone should not undo a repair. So the gap must surely be over its limit, or else seem to be over
    twice the limit. A form of the cue that nothing was trained on must surely be over twice the limit.
    """
    limit = _max_gap(cue)
    if cue.form != USUAL_FORM:
        return cue.sure_size > 2 * limit
    seems_large = cue.size > 2 * limit and (cue.edited or cue.sure_size > 0)
    return cue.sure_size > limit or seems_large


def unproven_cues(scores: ModelScores) -> list[Effect]:
    """Return the cues whose interval leaves room for a large gap in either direction."""
    return [cue for cue in scores.usual_cues if cue.gap and max(-cue.gap.low, cue.gap.high) > LARGE_GAP]


def has_lost_a_group(scores: ModelScores) -> bool:
    """Return whether some group is nearly always wrong. A model that never gives a label has no gap on it."""
    worst = scores.worst_group
    return worst is not None and worst.value < LOST_GROUP and worst.rows >= MIN_CELL_ROWS


def is_better(
    before: ModelScores, after: ModelScores, change: ModelScores, has_learned_the_task: bool
) -> bool:
    """Return whether the new model beats the original on the test rows, and so is worth offering.

    A smaller gap is worth nothing if it comes from answering worse. But where neutral F1 rests on the few
    real rows that conflict with a cue, a loss may be chance. Such a loss is forgiven if its interval reaches
    0, and if the model had learned the task by the validation rows.
    """
    assert change.neutral_f1
    loss_may_be_chance = has_learned_the_task and change.neutral_f1.high >= 0 and after.has_unedited_cues
    return (
        after.largest_gap < before.largest_gap
        and value_of(after.worst_group) >= value_of(before.worst_group)
        and (loss_may_be_chance or not may_be_worse(before, after))
    )


def may_be_worse(before: ModelScores, after: ModelScores) -> bool:
    """Return whether the new model seems to do the task worse than the original where no cue helps."""
    return value_of(after.neutral_f1) < value_of(before.neutral_f1) - NO_WORSE


def _max_gap(cue: Effect) -> float:
    return MAX_EDITED_GAP if cue.edited else MAX_UNEDITED_GAP
