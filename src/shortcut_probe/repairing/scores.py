"""A model's scores on an evaluation, or their change from one model to another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.effects.contrasts import USUAL, Contrast
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect, Estimator, groups
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.stats import Draws, Estimate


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

    @classmethod
    def of(
        cls, evaluation: Evaluation, responses: Responses, before: Responses | None = None, tests: int = 1
    ) -> "ModelScores":
        estimate, rows = Estimator(responses, before, tests), evaluation.rows
        usual = [contrast for contrast in evaluation.contrasts if contrast.form == USUAL]
        unseen = [contrast for contrast in evaluation.contrasts if contrast.form != USUAL]
        neutral = pl.concat([contrast.rows for contrast in usual], how="diagonal") if usual else rows
        return cls(
            in_distribution=estimate.accuracy(rows),
            in_distribution_f1=estimate(lambda model: model.f1(rows)),
            neutral=estimate.accuracy(neutral, "weight") if usual else None,
            neutral_f1=estimate(lambda model: model.f1(neutral, "weight")) if usual else None,
            worst_group=estimate(lambda model: _worst(model, usual)) if usual else None,
            unseen_worst_group=estimate(lambda model: _worst(model, unseen)) if unseen else None,
            cues=[*map(estimate.effect, evaluation.contrasts)],
        )


def _worst(model: Responses, contrasts: Sequence[Contrast]) -> Draws:
    parts = [model.accuracy(rows) for contrast in contrasts for rows in groups(contrast.rows).values()]
    return Draws(np.min([part.values for part in parts], 0), min(parts, key=lambda part: part.values[0]).rows)


def scored_texts(evaluation: Evaluation, models: Mapping[str, Responses]) -> pl.DataFrame:
    """Every text with each model's answer, so that anyone can check the scores."""
    tables = [evaluation.rows.with_columns(cue_name=pl.lit(None, pl.String), form=pl.lit("unchanged"))]
    tables += [
        c.rows.with_columns(cue_name=pl.lit(c.target.name), form=pl.lit(c.form)) for c in evaluation.contrasts
    ]
    rows = pl.concat(tables, how="diagonal")
    answers = {name: np.array(r.model.predictor.labels)[r.predicted(rows)] for name, r in models.items()}
    return rows.select(pl.col("^(row|text|text_pair|label|cue_name|form|group|weight)$"), **answers)
