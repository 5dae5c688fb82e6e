"""When a model counts as repaired. Every figure is in points."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

from shortcut_probe.effects.contrasts import USUAL
from shortcut_probe.effects.table import Effect
from shortcut_probe.probes.words import predict_from_words, word_features
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.stats import Estimate

EDITED_GAP, OTHER_GAP = 5.0, 10.0  # rows that are compared as they are may differ in how hard they are
UNPROVEN_GAP = 25.0
NO_LOSS, NO_WORSE = 1.0, 2.0
BELOW_WORDS, BELOW_WORDS_FROM_BASE, ABOVE_CHANCE = 3.0, 10.0, 5.0
WORD_ROWS = 20_000


@dataclass(frozen=True)
class Bars:
    """What a candidate's neutral F1 on the validation rows is held against."""

    original: float  # its own, on the same rows
    with_shortcuts: float  # the original's, where the cues help it as they did in training
    bag_of_words: float  # trained on the corrected rows
    chance: float

    def has_learned_the_task(self, scores: ModelScores, is_from_base: bool) -> bool:
        """A base that is trained on corrected rows does as well as it can, unless its training failed."""
        floor = min(self.bag_of_words, self.with_shortcuts) - (
            BELOW_WORDS_FROM_BASE if is_from_base else BELOW_WORDS
        )
        return value(scores.neutral_f1) >= max(floor, self.chance + ABOVE_CHANCE, self.original - NO_WORSE)

    def loses_nothing(self, scores: ModelScores) -> bool:
        return value(scores.neutral_f1) >= max(self.with_shortcuts - NO_LOSS, self.bag_of_words - BELOW_WORDS)


def value(figure: Estimate | None) -> float:
    assert figure is not None  # a repair has cues
    return figure.value


def largest_gap(scores: ModelScores) -> float:
    return max(cue.size for cue in scores.cues if cue.form == USUAL)


def has_no_gap(scores: ModelScores, edits_only: bool = False) -> bool:
    cues = (cue for cue in scores.cues if cue.form == USUAL and (cue.edited or not edits_only))
    return all(cue.size <= _limit(cue) for cue in cues)


def remaining(scores: ModelScores) -> list[Effect]:
    """On the test rows. Chance alone should not undo a repair, so a gap must be sure, or twice the limit."""

    def remains(cue: Effect) -> bool:
        if cue.form != USUAL:
            return cue.least > 2 * _limit(cue)
        return cue.least > _limit(cue) or (cue.size > 2 * _limit(cue) and (cue.edited or cue.least > 0))

    return [*filter(remains, scores.cues)]


def unproven(scores: ModelScores) -> list[Effect]:
    return [
        cue
        for cue in scores.cues
        if cue.form == USUAL and cue.gap and max(-cue.gap.low, cue.gap.high) > UNPROVEN_GAP
    ]


def is_better(before: ModelScores, after: ModelScores, change: ModelScores, is_sound: bool) -> bool:
    """A smaller gap is worth nothing if it comes from answering worse.

    Few real rows may not tell, but a loss is not chance if the model was unsound on the validation rows too.
    """
    assert change.neutral_f1
    is_unsure = is_sound and change.neutral_f1.high >= 0 and not all(cue.edited for cue in after.cues)
    return (
        largest_gap(after) < largest_gap(before)
        and value(after.worst_group) >= value(before.worst_group)
        and (is_unsure or not may_be_worse(before, after))
    )


def may_be_worse(before: ModelScores, after: ModelScores) -> bool:
    return value(after.neutral_f1) < value(before.neutral_f1) - NO_WORSE


def bag_of_words_f1(train: pl.DataFrame, evaluation: Evaluation) -> float:
    train = train.sample(min(len(train), WORD_ROWS), seed=0)
    rows = evaluation.neutral
    fields = [name for name in ("text", "text_pair") if not train[name].has_nulls()]
    features = word_features(*([*train[name], *rows[name]] for name in fields))
    answers = predict_from_words(features[: len(train)], train["label"].to_numpy(), features[len(train) :])
    return 100 * float(
        f1_score(
            rows["label"],
            answers,
            labels=evaluation.rows["label"].unique().sort().to_list(),
            average="macro",
            sample_weight=np.array(rows["weight"]),
        )
    )


def _limit(cue: Effect) -> float:
    return EDITED_GAP if cue.edited else OTHER_GAP
