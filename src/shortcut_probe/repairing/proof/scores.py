"""A model's scores on an evaluation, or their change from one model to another, and the tables of them.

A *group* is the rows of one label that have a cue, or those that lack it. A cue's *gap* is how much more
accurate a model is where the cue points at the true label than where it points away from it. *Neutral* scores
are from rows in which the cues say nothing about the label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from tabulate import tabulate

from shortcut_probe.effects.contrasts import USUAL_FORM, unedited_contrast
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect, Estimator
from shortcut_probe.repairing.proof.evaluation import Evaluation
from shortcut_probe.report.results import printable
from shortcut_probe.stats import MIN_GROUP, Estimate, worst_group_draws

# The scores that a table shows, by their fields in `ModelScores`.
TITLES = {
    "in_distribution": "Accuracy, rows as they are",
    "in_distribution_f1": "Macro F1, rows as they are",
    "neutral": "Accuracy, cues made uninformative",
    "worst_group": "Worst group",
    "unseen_worst_group": "Worst group (our edits), other forms of the cues",
}
EDITS_MARK = " (our edits)"
TITLE_WIDTH = 48  # characters, in a terminal


@dataclass(frozen=True)
class ModelScores:
    """A model's scores in percent, or their change in points. Those that need a cue are None without one."""

    in_distribution: Estimate  # accuracy on the rows as they are
    in_distribution_f1: Estimate
    neutral: Estimate | None
    neutral_f1: Estimate | None
    worst_group: Estimate | None
    unseen_worst_group: Estimate | None  # under forms of the cues that nothing was fitted or chosen on
    cues: list[Effect]  # one for each form of each cue
    from_edits: list[str] = field(default_factory=list)  # the fields above that rest on rows that we edited

    @property
    def usual_cues(self) -> list[Effect]:
        """The effect of each cue as the data writes it, without its other forms."""
        return [cue for cue in self.cues if cue.form == USUAL_FORM]

    @property
    def largest_gap(self) -> float:
        """The largest size of any cue's gap in its usual form, in points."""
        return max(cue.size for cue in self.usual_cues)

    @property
    def has_unedited_cues(self) -> bool:
        """Whether some cue was measured on real rows, of which few conflict with it."""
        return not all(cue.edited for cue in self.cues)


def model_scores(
    evaluation: Evaluation, responses: Responses, before: Responses | None = None, tests: int = 1
) -> ModelScores:
    """Score a model, or with `before`, its paired change from that other model.

    `tests` is the number of cues whose intervals must all hold at once.
    """
    estimator = Estimator(responses, before, tests)
    rows = evaluation.rows
    scores = ModelScores(
        in_distribution=estimator.accuracy(rows),
        in_distribution_f1=estimator.bootstrap(lambda model: model.f1(rows)),
        neutral=None,
        neutral_f1=None,
        worst_group=None,
        unseen_worst_group=None,
        cues=[],
    )
    if not evaluation.contrasts:
        return scores

    groups, has_edited_groups = _groups_to_score(evaluation)
    other_forms = [contrast for contrast in evaluation.contrasts if contrast.form != USUAL_FORM]
    unseen_groups = [group for contrast in other_forms for group in contrast.groups.values()]
    from_edits = []
    if evaluation.only_edited:
        from_edits.append("neutral")
    if has_edited_groups:
        from_edits.append("worst_group")
    return replace(
        scores,
        neutral=estimator.accuracy(evaluation.neutral),
        neutral_f1=estimator.bootstrap(lambda model: model.f1(evaluation.neutral)),
        worst_group=_worst_group(estimator, groups),
        unseen_worst_group=_worst_group(estimator, unseen_groups) if unseen_groups else None,
        cues=[estimator.effect(contrast) for contrast in evaluation.contrasts],
        from_edits=from_edits,
    )


def _groups_to_score(evaluation: Evaluation) -> tuple[list[pl.DataFrame], bool]:
    """Return the rows of every group of every cue, and whether any of those groups is made of edits.

    Real rows are better proof than edits, so an edited cue's group is scored on them if there are enough.
    """
    rows = evaluation.rows
    groups = [group for contrast in evaluation.unedited for group in contrast.groups.values()]
    has_edited_groups = False
    for contrast in evaluation.only_edited:
        real = unedited_contrast(contrast.target, rows, None, contrast.target.cue.detect(rows)).groups
        for name, edits in contrast.groups.items():
            if len(real.get(name, ())) >= MIN_GROUP:
                groups.append(real[name])
            else:
                groups.append(edits)
                has_edited_groups = True
    return groups, has_edited_groups


def _worst_group(estimator: Estimator, groups: Sequence[pl.DataFrame]) -> Estimate:
    """Return the lowest accuracy among the groups, or the change in it.

    A small group may really be the worst, even if it got every row right. So the interval of one model's
    worst group reaches as low as the bootstrap interval of any group.
    """
    worst = estimator.bootstrap(lambda model: worst_group_draws([model.accuracy(group) for group in groups]))
    if estimator.before:
        return worst
    lows = [estimator.responses.accuracy(group).estimate().low for group in groups]
    return replace(worst, low=min(worst.low, *lows))


def scored_texts(evaluation: Evaluation, models: Mapping[str, Responses]) -> pl.DataFrame:
    """Return every scored text with each model's answer, so that anyone can check the scores.

    The columns are `row`, `text`, `text_pair`, `label`, `cue_name`, `form`, `edited`, `group`, `weight`, and
    one for each key of `models`.
    """
    no_cue = pl.lit(None, pl.String)
    tables = [evaluation.rows.with_columns(cue_name=no_cue, form=pl.lit("unchanged"), edited=False)]
    tables += [
        c.rows.with_columns(cue_name=pl.lit(c.target.name), form=pl.lit(c.form), edited=c.target.is_edited)
        for c in evaluation.contrasts
    ]
    if evaluation.unedited and evaluation.only_edited:  # otherwise the neutral texts are all listed already
        tables.append(evaluation.neutral.drop("group").with_columns(form=pl.lit("neutral"), edited=True))
    rows = pl.concat(tables, how="diagonal")
    answers = {
        name: np.array(responses.model.predictor.labels)[responses.predicted(rows)]
        for name, responses in models.items()
    }
    return rows.select(pl.col("^(row|text|text_pair|label|cue_name|form|edited|group|weight)$"), **answers)


def side_by_side(
    first: ModelScores, second: ModelScores | None, change: ModelScores | None
) -> list[list[Any]]:
    """Return a table of the main scores. Each row is a title, and an estimate for each argument not None."""
    columns = [scores for scores in (first, second, change) if scores]
    table = []
    for name, title in TITLES.items():
        if getattr(first, name):
            mark = EDITS_MARK if name in first.from_edits else ""
            table.append([title + mark, *(getattr(scores, name) for scores in columns)])
    for number, cue in enumerate(first.usual_cues):
        mark = EDITS_MARK if cue.edited else ""
        table.append([f"Gap{mark}, {cue.name}", *(scores.usual_cues[number].gap for scores in columns)])
    return table


def table_lines(table: Sequence[Sequence[Any]], headings: Sequence[str]) -> list[str]:
    """Lay out a table from `side_by_side` for a terminal. Its third figure is a change, and gets a sign."""

    def cell(figure: Estimate, sign: str) -> str:
        return f"{figure.value:{sign}z.1f} ({figure.low:z.0f} to {figure.high:z.0f})"

    signs = ("", "", "+")
    cells = [[printable(title, TITLE_WIDTH), *map(cell, figures, signs)] for title, *figures in table]
    return str(tabulate(cells, headings[: len(cells[0])], "plain", disable_numparse=True)).splitlines()
