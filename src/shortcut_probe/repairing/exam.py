"""The texts that models are scored on: held-out rows as they are, and with and without each cue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.editing import both_forms, with_room
from shortcut_probe.auditing.reliance import FEWEST, GROUPS
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.errors import UserError
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.repairing.culprits import Culprit, editable
from shortcut_probe.repairing.variations import variations
from shortcut_probe.repairs.redrawing import redrawn, with_cues
from shortcut_probe.stats import MIN_GROUP, unbiasing_weights

USUAL = "as in the rows"
MAX_GROUPED_LABELS = 10


@dataclass(frozen=True)
class Trial:
    """One cue in one form. The rows have the further columns `cue`, `side`, `group` and `weight`."""

    culprit: Culprit
    form: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Exam:
    rows: pl.DataFrame
    trials: list[Trial]

    @property
    def labels(self) -> list[str]:
        return self.rows["label"].unique().sort().to_list()


def set_exam(
    rows: pl.DataFrame,
    culprits: Sequence[Culprit],
    predictors: Sequence[Predictor],
    unseen_forms: bool = False,
) -> Exam:
    counts = rows["label"].value_counts()["count"]
    by_label = len(counts) <= MAX_GROUPED_LABELS and counts.ge(MIN_GROUP).all()
    trials = [
        Trial(culprit, form, _grouped(table, culprit, by_label))
        for culprit in culprits
        for form, table in _tables(rows, culprit, culprits, predictors, unseen_forms)
    ]
    for trial in trials:
        _require_groups(trial)
    return Exam(rows, trials)


def as_trained(rows: pl.DataFrame, train: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """The rows with each cue as common in each label as it is in the training rows."""
    rates = np.zeros((len(rows), len(cues)))
    for number, cue in enumerate(cues):
        shares = train.select("label", has=cue.detect(train)).group_by("label").mean()
        rates[:, number] = rows["label"].replace_strict(dict(shares.rows()), default=0.0)
    return with_cues(rows, cues, np.random.default_rng(0).random(rates.shape) < rates)


def _tables(
    rows: pl.DataFrame,
    culprit: Culprit,
    culprits: Sequence[Culprit],
    predictors: Sequence[Predictor],
    unseen_forms: bool,
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The other cues are redrawn, or one of them could answer for this one."""
    cue, others = culprit.cue, editable([other for other in culprits if other is not culprit])
    if not isinstance(cue, EditableCue):
        yield USUAL, redrawn(rows, others).with_columns(cue=cue.detect(rows))
        return
    for predictor in predictors:
        for edited in editable(culprits):
            rows = with_room(edited, rows, predictor)
    forms = both_forms(cue, redrawn(cue.remove(rows), others), predictors[0])
    for form, present in (
        {USUAL: forms.present} | (variations(cue, forms) if unseen_forms and len(forms.present) else {})
    ).items():
        yield form, pl.concat([present.with_columns(cue=True), forms.absent.with_columns(cue=False)])


def _grouped(rows: pl.DataFrame, culprit: Culprit, by_label: bool) -> pl.DataFrame:
    """With many labels or rare ones, those that the cue does not point at form one group."""
    side = pl.col("label").is_in(culprit.sides)
    label = (
        pl.col("label")
        if by_label
        else pl.when(side).then(pl.lit(" or ".join(culprit.sides))).otherwise(pl.lit("other labels"))
    )
    group = label + pl.when("cue").then(pl.lit(", with the cue")).otherwise(pl.lit(", without the cue"))
    rows = rows.with_columns(side=side, group=group)
    return rows.with_columns(
        weight=unbiasing_weights(rows.select(label).to_series().to_numpy(), rows["cue"].to_numpy())
    )


def _require_groups(trial: Trial) -> None:
    count, is_label, has = min(
        (len(trial.rows.filter(side=side, cue=has)), side, has) for side, has in GROUPS
    )
    if count < FEWEST:
        label = ("the label " if is_label else "a label other than ") + " or ".join(trial.culprit.sides)
        kind = (
            "that it can be written into"
            if trial.culprit.is_edited
            else "that have it"
            if has
            else "that lack it"
        )
        raise UserError(
            f"--data has too few rows to measure a cue ({trial.culprit.name}). That needs {FEWEST} scored "
            f"rows with {label} {kind}, and there are {count}. Give more such rows, or name other cues with "
            "--cue."
        )
