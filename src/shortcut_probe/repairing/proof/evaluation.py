"""The texts that models are scored on: held-out rows as they are, and with and without each cue.

A *contrast* holds the rows on which one cue is measured. They are edited rows if the cue can be edited, and
real rows otherwise. An edited cue can also be written in *other forms*, such as twice or in another letter
case. No model is trained or chosen on those, so they show whether a repair goes beyond the exact cue.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.kinds.insertion import ANYWHERE, END, START, Insertable, insert_phrase
from shortcut_probe.cues.kinds.typography import Format
from shortcut_probe.cues.redrawing import redrawn
from shortcut_probe.effects.contrasts import (
    MIN_CELL_ROWS,
    USUAL_FORM,
    Contrast,
    Target,
    WordEvidence,
    editable_cues,
    edited_contrast,
    unedited_contrast,
    weighted_jointly,
)
from shortcut_probe.effects.editing import Forms, both_forms, with_room_for
from shortcut_probe.errors import UserError
from shortcut_probe.models.predictor import Predictor


@dataclass(frozen=True)
class Evaluation:
    """Held-out rows, with a contrast for each form of each cue that can be measured on them."""

    rows: pl.DataFrame
    contrasts: list[Contrast]

    @property
    def unedited(self) -> list[Contrast]:
        """The contrasts of the cues that are measured on real rows."""
        return [contrast for contrast in self.contrasts if not contrast.target.is_edited]

    @property
    def only_edited(self) -> list[Contrast]:
        """The usual form of each edited cue, unless that cue is also measured on real rows."""
        on_real_rows = {contrast.target.spec for contrast in self.unedited}
        return [c for c in self.contrasts if c.form == USUAL_FORM and c.target.spec not in on_real_rows]

    @cached_property
    def neutral(self) -> pl.DataFrame:
        """Rows in which, under their column `weight`, no cue says anything about the label.

        If any cue is measured on real rows, they are those rows, with the edited cues written into a random
        half of each label. Otherwise they are all of the edited rows, with each cue and without it.
        """
        if not self.unedited:
            return pl.concat([contrast.rows for contrast in self.only_edited], how="diagonal")
        cues = editable_cues([contrast.target for contrast in self.only_edited])
        return redrawn(self.unedited[0].rows, cues)


def build_evaluation(
    rows: pl.DataFrame,
    targets: Sequence[Target],
    predictors: Sequence[Predictor],
    with_other_forms: bool = False,
    evidence: WordEvidence | None = None,
) -> Evaluation:
    """Prepare the texts on which all of the `predictors` can be scored for the targets.

    A comparison gives `evidence`. Real rows are then matched for difficulty, and an edit's gap is net of a
    harmless edit's, as in an audit. Both of those shrink a gap, so the proof of a repair does without them.
    """
    contrasts: list[Contrast] = []
    for target in targets:
        if isinstance(target.cue, EditableCue):
            forms = _edited_forms(rows, target.cue, editable_cues(targets), predictors)
            contrasts.append(edited_contrast(target, forms, has_placebo=bool(evidence)))
            if with_other_forms and len(forms.present):
                for name, present in _other_forms(target.cue, forms.present).items():
                    contrasts.append(edited_contrast(target, replace(forms, present=present), name))
            continue
        has_cue = target.cue.detect(rows)
        if evidence:
            # The edited cues are spread at random, or one of them could answer for this one.
            spread = redrawn(rows, editable_cues(targets))
            contrasts.append(unedited_contrast(target, spread, evidence.towards(target), has_cue))
            continue
        # A proof keeps its real rows. It may rest on very few, since its intervals then forbid any claim.
        contrast = unedited_contrast(target, rows, None, has_cue)
        fewest = contrast.smallest_group[0]
        if fewest:
            contrasts.append(replace(contrast, min_rows=min(MIN_CELL_ROWS, fewest)))

    for contrast in contrasts:
        count, description = contrast.smallest_group
        if count < contrast.min_rows:
            raise UserError(
                f"--data has too few rows to measure a cue ({contrast.target.name}). That needs "
                f"{MIN_CELL_ROWS} scored {description}, and there are {count}. Give more such rows, or name "
                "other cues with --cue."
            )
    return Evaluation(rows, weighted_jointly(contrasts))


def _edited_forms(
    rows: pl.DataFrame, cue: EditableCue, all_cues: Sequence[EditableCue], predictors: Sequence[Predictor]
) -> Forms:
    """Return the rows with the cue and without it, short enough for every predictor to see every edit."""
    for predictor in predictors:
        for any_cue in all_cues:
            rows = with_room_for(any_cue, rows, predictor)
    # The other cues are spread at random over each label, or one of them could answer for this one.
    other_cues = [other for other in all_cues if other is not cue]
    return both_forms(cue, redrawn(cue.remove(rows), other_cues), predictors[0])


def _other_forms(cue: EditableCue, present: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the rows, which all have the cue, with it written in each other way. The keys name the forms."""

    def rewritten(edit: Callable[[str, slice], str]) -> pl.DataFrame:
        """Apply an edit to each text, given the place where the cue first stands in it."""

        def edit_text(text: str) -> str:
            spans = cue.spans(text)
            return edit(text, slice(*spans[0])) if spans else text

        return cue.edit_texts(present, edit_text)

    if isinstance(cue, Format):
        return {}
    if cue.is_letter_case:
        if cue.value == "capital":
            return {"in every word": cue.edit_texts(present, str.title)}
        return {"in half of the text": rewritten(_swap_case_of_second_half)}
    forms = {"twice": rewritten(_repeat), "in another case": rewritten(_change_case)}
    if isinstance(cue, Insertable) and cue.place != ANYWHERE:
        other_end = START if cue.place == END else END
        forms["inside the text"] = rewritten(partial(_move, place=ANYWHERE))
        forms["at the other end"] = rewritten(partial(_move, place=other_end))
    return {name: rows for name, rows in forms.items() if not rows.equals(present)}


def _repeat(text: str, cue: slice) -> str:
    return insert_phrase(text, text[cue].strip(), ANYWHERE)


def _move(text: str, cue: slice, place: str) -> str:
    rest = text[: cue.start] + text[cue.stop :]
    return insert_phrase(rest.strip(), text[cue].strip(), place)


def _change_case(text: str, cue: slice) -> str:
    changed = text[cue].title() if text[cue].islower() else text[cue].lower()
    return text[: cue.start] + changed + text[cue.stop :]


def _swap_case_of_second_half(text: str, _: slice) -> str:
    middle = text.find(" ", len(text) // 2)
    return text if middle < 0 else text[:middle] + text[middle:].swapcase()
