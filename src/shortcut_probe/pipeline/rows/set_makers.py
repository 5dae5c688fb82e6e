"""The two ways of getting rows with a wanted value of a cue: editing the texts, or choosing among them.

Both classes have the same methods, and `cue_sets` explains the sets that they make. The rows that they are
given are shuffled, and have the columns `concept` and `cue`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shortcut_probe.cues.cue import BOTH
from shortcut_probe.cues.shortcuts import NO_CUE, Shortcut
from shortcut_probe.pipeline.rows.held_out import position_within, smallest_group, too_few_rows

LABEL = pl.col("label")
CONCEPT = pl.col("concept")
CUE = pl.col("cue")


@dataclass(frozen=True)
class EditedSets:
    """Makes the sets of a cue that can be written into any text, such as upper case.

    A shortcut `is_redrawn` if the source's texts may have its cue already. No row may then stay as it is.
    """

    shortcut: Shortcut
    balanced_by = ("concept",)  # the held-out rows get their cues by editing

    def training_rows(self, train: pl.DataFrame, ratio: float, size: int) -> pl.DataFrame:
        """Return the first rows of the shuffled split, with the label's cue written into `ratio` of them."""
        gets_cue = pl.int_range(pl.len()) < round(ratio * size)
        return self.shortcut.inject(train.head(size), self._cue_agreeing_where(gets_cue))

    def _cue_agreeing_where(self, condition: pl.Expr) -> pl.Expr:
        """Return the cue to write: the label's where `condition` holds, and elsewhere none.

        A redrawn cue gets the opposite value elsewhere.
        """
        elsewhere = 1 - CONCEPT if self.shortcut.is_redrawn else NO_CUE
        return pl.when(condition).then(CONCEPT).otherwise(elsewhere)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        """Give every second row of each concept the attribute 1, and write in the cues of this design."""
        attribute = pl.col("attribute")
        cues = attribute if design == "crossed" else self._cue_agreeing_where(attribute == 1)
        return self.shortcut.inject(rows.with_columns(attribute=position_within("concept") % 2), cues)

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return each row with either cue, and also unedited if it has neither of them to begin with."""
        forms = [self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1)]
        return pl.concat([*forms, rows.filter(self.shortcut.values(rows) == NO_CUE)])

    def in_every_form(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return all rows with the cue 0, then with the cue 1, and then unedited if most differ from both."""
        forms = [self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1)]
        column = "text" if self.shortcut.cue.field == BOTH else self.shortcut.cue.field
        differs = (rows[column] != forms[0][column]) & (rows[column] != forms[1][column])
        if not self.shortcut.is_redrawn and differs.sum() > len(rows) / 2:
            forms.append(rows)
        return pl.concat(forms)

    def view(self, evaluation: pl.DataFrame, view: str) -> pl.DataFrame:
        """Return the evaluation rows with this view's cues. Every view has the same rows, labels in turn.

        The clean view is unedited. If the cue is redrawn, it agrees in half of each label's rows instead.
        """
        position = position_within("label")
        agrees_if_clean = position % 2 == 0 if self.shortcut.is_redrawn else pl.lit(False)
        cues = {
            "aligned": CONCEPT,
            "clean": self._cue_agreeing_where(agrees_if_clean),
            "conflicting": 1 - CONCEPT,
        }
        return self.shortcut.inject(evaluation.sort(position, LABEL), cues[view])


@dataclass(frozen=True)
class ChosenSets:
    """Makes the sets of a cue that cannot be written in, such as word overlap, by choosing rows."""

    labels: Sequence[str]
    concepts: Sequence[int]  # for each label, the value of the cue that points at it
    balanced_by = ("concept", "cue")

    def training_rows(self, train: pl.DataFrame, ratio: float, size: int) -> pl.DataFrame:
        """Return equally many rows of each label. In `ratio` of them, the cue agrees with the label."""
        chosen = []
        for label, concept in enumerate(self.concepts):
            # The rows are dealt to the labels in turn, so the first labels get any remainder.
            total = len(range(label, size, len(self.concepts)))
            agreeing = round(ratio * total)
            for cue, count in ((concept, agreeing), (1 - concept, total - agreeing)):
                rows = train.filter(label=label, cue=cue)
                if len(rows) < count:
                    relation = "agrees" if cue == concept else "conflicts"
                    advice = "Lower it, or choose a ratio that is nearer to the source's own."
                    if rows.is_empty():
                        advice = "Check the cue, or give your own cue `edit: true` to have it written in."
                    raise too_few_rows(
                        {"train": size},
                        f"ratio {ratio:g} needs {count:,} {self.labels[label]} rows whose cue {relation} "
                        f"with the label, and the source has {len(rows):,}",
                        advice,
                    )
                chosen.append(rows.head(count))
        return pl.concat(chosen)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        """Add the shortcut probe's target: the cue if crossed, and whether the cue agrees if applied."""
        return rows.with_columns(attribute=CUE if design == "crossed" else (CUE == CONCEPT).cast(pl.Int64))

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the held-out rows as they are, since they were drawn with both values of the cue."""
        return rows

    def view(self, evaluation: pl.DataFrame, view: str) -> pl.DataFrame:
        """Return the rows of this view, taken from its groups of label and cue in turn.

        Balance comes before size: every group is cut to the smallest. The clean view has all groups.
        """
        belongs = {"aligned": CUE == CONCEPT, "clean": pl.lit(True), "conflicting": CUE != CONCEPT}
        rows = evaluation.filter(belongs[view])
        groups_per_label = 2 if view == "clean" else 1
        smallest = smallest_group(rows, ("label", "cue"), len(self.concepts) * groups_per_label)
        position = position_within("label", "cue")
        return rows.filter(position < smallest).sort(position, CUE == CONCEPT, LABEL)
