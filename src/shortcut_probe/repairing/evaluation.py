"""The texts that models are scored on: held-out rows as they are, and with and without each cue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.redrawing import redrawn, with_cues
from shortcut_probe.effects.contrasts import (
    FEWEST,
    USUAL,
    Contrast,
    Target,
    editable,
    edited,
    unedited,
    weighted_jointly,
)
from shortcut_probe.effects.ease import Ease
from shortcut_probe.effects.editing import both_forms, with_room
from shortcut_probe.errors import UserError
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.repairing.variations import variations


@dataclass(frozen=True)
class Evaluation:
    rows: pl.DataFrame
    contrasts: list[Contrast]

    @classmethod
    def of(
        cls,
        rows: pl.DataFrame,
        targets: Sequence[Target],
        predictors: Sequence[Predictor],
        unseen_forms: bool = False,
        ease: Ease | None = None,
    ) -> "Evaluation":
        """With `ease`, rows are matched and placebos subtracted. Both shrink a gap, so a proof has none."""
        contrasts = [
            c for target in targets for c in _contrasts(rows, target, targets, predictors, unseen_forms, ease)
        ]
        if not ease:  # a proof may rest on very few rows, since its intervals then forbid a claim
            contrasts = [
                c if c.target.is_edited else replace(c, fewest=min(FEWEST, c.smallest_group[0]))
                for c in contrasts
                if c.target.is_edited or c.smallest_group[0]
            ]
        for contrast in contrasts:
            count, group = contrast.smallest_group
            if count < contrast.fewest:
                raise UserError(
                    f"--data has too few rows to measure a cue ({contrast.target.name}). That needs {FEWEST} "
                    f"scored {group}, and there are {count}. Give more such rows, or name other cues with "
                    "--cue."
                )
        return cls(rows, weighted_jointly(contrasts))

    @property
    def unedited(self) -> list[Contrast]:
        return [contrast for contrast in self.contrasts if not contrast.target.is_edited]

    @property
    def only_edited(self) -> list[Contrast]:
        """In their usual form, for the cues that do not also sort the real rows into groups."""
        grouped = {contrast.target.spec for contrast in self.unedited}
        return [c for c in self.contrasts if c.form == USUAL and c.target.spec not in grouped]

    @cached_property
    def neutral(self) -> pl.DataFrame:
        """Rows whose `weight` makes the cues say nothing. Real ones are preferred."""
        if not self.unedited:
            return pl.concat([contrast.rows for contrast in self.only_edited], how="diagonal")
        return redrawn(self.unedited[0].rows, editable([contrast.target for contrast in self.only_edited]))


def as_trained(rows: pl.DataFrame, train: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """The rows with each cue as common in each label as it is in the training rows."""
    rates = np.zeros((len(rows), len(cues)))
    for number, cue in enumerate(cues):
        shares = train.select("label", has=cue.detect(train)).group_by("label").mean()
        rates[:, number] = rows["label"].replace_strict(dict(shares.rows()), default=0.0)
    return with_cues(rows, cues, np.random.default_rng(0).random(rates.shape) < rates)


def _contrasts(
    rows: pl.DataFrame,
    target: Target,
    targets: Sequence[Target],
    predictors: Sequence[Predictor],
    unseen_forms: bool,
    ease: Ease | None,
) -> Iterator[Contrast]:
    """The other cues are redrawn, or one of them could answer for this one. A proof keeps its real rows."""
    cue, others = target.cue, editable([other for other in targets if other is not target])
    if not isinstance(cue, EditableCue):
        yield unedited(
            target,
            redrawn(rows, others) if ease else rows,
            ease.of(target) if ease else None,
            cue.detect(rows),
        )
        return
    for predictor in predictors:
        for each in editable(targets):
            rows = with_room(each, rows, predictor)
    forms = both_forms(cue, redrawn(cue.remove(rows), others), predictors[0])
    yield edited(target, forms, has_placebo=ease is not None)
    if unseen_forms and len(forms.present):
        for form, present in variations(cue, forms).items():
            yield edited(target, replace(forms, present=present), form)
