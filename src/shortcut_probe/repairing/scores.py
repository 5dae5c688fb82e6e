"""A model's scores on an evaluation, or their change from one model to another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from shortcut_probe.effects.contrasts import USUAL, Contrast, unedited
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect, Estimator
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.stats import MIN_GROUP, Estimate, worst_group_draws


@dataclass(frozen=True)
class ModelScores:
    """A neutral score is on rows in which the cues say nothing about the label."""

    in_distribution: Estimate
    in_distribution_f1: Estimate
    neutral: Estimate | None
    neutral_f1: Estimate | None
    worst_group: Estimate | None
    unseen_worst_group: Estimate | None  # under forms of the cues that nothing was fitted or chosen on
    cues: list[Effect]
    from_edits: list[str] = field(default_factory=list)  # the figures above that rest on rows that we edited

    @classmethod
    def of(
        cls, evaluation: Evaluation, responses: Responses, before: Responses | None = None, tests: int = 1
    ) -> "ModelScores":
        estimate, rows = Estimator(responses, before, tests), evaluation.rows
        usual = [contrast for contrast in evaluation.contrasts if contrast.form == USUAL]
        unseen = [part for c in evaluation.contrasts if c.form != USUAL for part in c.groups.values()]
        real = evaluation.unedited
        neutral = evaluation.neutral if usual else rows
        parts = [(part, False) for contrast in real for part in contrast.groups.values()]
        parts += [part for c in evaluation.only_edited for part in _real_if_enough(c, rows)]
        marked = {"neutral": evaluation.only_edited, "worst_group": any(is_edited for _, is_edited in parts)}
        return cls(
            in_distribution=estimate.accuracy(rows),
            in_distribution_f1=estimate(lambda model: model.f1(rows)),
            neutral=estimate.accuracy(neutral, "weight") if usual else None,
            neutral_f1=estimate(lambda model: model.f1(neutral, "weight")) if usual else None,
            worst_group=_worst_group(estimate, [part for part, _ in parts]) if usual else None,
            unseen_worst_group=_worst_group(estimate, unseen) if unseen else None,
            cues=[*map(estimate.effect, evaluation.contrasts)],
            from_edits=[*filter(marked.get, marked)],
        )


def _real_if_enough(contrast: Contrast, rows: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Each group's rows, and whether they are edits."""
    real = unedited(contrast.target, rows, None, contrast.target.cue.detect(rows)).groups
    for name, edits in contrast.groups.items():
        yield (real[name], False) if len(real.get(name, ())) >= MIN_GROUP else (edits, True)


def _worst_group(estimate: Estimator, groups: Sequence[pl.DataFrame]) -> Estimate:
    """A small group may really be the worst, even if it got every row right."""
    worst = estimate(lambda model: worst_group_draws([model.accuracy(group, "weight") for group in groups]))
    lows = [] if estimate.before else [estimate.group_accuracy(group).low for group in groups]
    return replace(worst, low=min([worst.low, *lows]))


def scored_texts(evaluation: Evaluation, models: Mapping[str, Responses]) -> pl.DataFrame:
    """Every text with each model's answer, so that anyone can check the scores."""
    tables = [
        evaluation.rows.with_columns(cue_name=pl.lit(None, pl.String), form=pl.lit("unchanged"), edited=False)
    ]
    tables += [
        c.rows.with_columns(cue_name=pl.lit(c.target.name), form=pl.lit(c.form), edited=c.target.is_edited)
        for c in evaluation.contrasts
    ]
    if evaluation.unedited and evaluation.only_edited:
        tables.append(evaluation.neutral.drop("group").with_columns(form=pl.lit("neutral"), edited=True))
    rows = pl.concat(tables, how="diagonal")
    answers = {name: np.array(r.model.predictor.labels)[r.predicted(rows)] for name, r in models.items()}
    return rows.select(pl.col("^(row|text|text_pair|label|cue_name|form|edited|group|weight)$"), **answers)
