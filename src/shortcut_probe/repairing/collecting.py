"""The rows that conflict with a cue: how many more are needed, and where in production to find them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing.to_label import WEIGHT, to_label_file
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.topics import SAMPLE_ROWS
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.production.ridge import GroupedRidge, TextKernel, penalised_inverse
from shortcut_probe.repairing.folder import TO_LABEL
from shortcut_probe.repairing.grouping import group_cues
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import MIN_GROUP

TO_TRAIN, TO_PROVE, LISTED = 100, 2 * MIN_GROUP, 50  # rows of each kind


@dataclass(frozen=True)
class Shortage:
    target: Target
    has_cue: bool  # and so the other label
    in_train: int
    in_data: int
    labels: Sequence[str]  # all of the task's

    @property
    def facts(self) -> dict[str, str | int | bool]:
        wanted = [label for label in self.labels if (label in self.target.sides) != self.has_cue]
        label = f"the label {' or '.join(wanted)}"
        if self.has_cue and len(wanted) > 1:
            label = f"a label other than {' or '.join(self.target.sides)}"
        return {
            "id": self.target.id,
            "rows": f"{label} that {'have' if self.has_cue else 'lack'} the cue ({self.target.name})",
            "has_cue": self.has_cue,
            "for_train": max(TO_TRAIN - self.in_train, 0),
            "for_data": max(TO_PROVE - self.in_data, 0),
        }

    @property
    def sentence(self) -> str:
        facts = self.facts
        parts = [f"{facts['for_train']} to train on (there are {self.in_train})"] * (self.in_train < TO_TRAIN)
        parts += [f"{facts['for_data']} for --data (it has {self.in_data})"] * (self.in_data < TO_PROVE)
        return f"Collect more rows with {facts['rows']}: {', and '.join(parts)}."


def shortages(targets: Sequence[Target], rows: RepairRows) -> Iterator[Shortage]:
    for target in (target for target in targets if not target.is_edited):
        train, validation, test = map(target.conflicts_in, (rows.train, rows.validation, rows.test))
        for has_cue, in_train in train.items():
            in_data = validation[has_cue] + test[has_cue]
            if in_train < TO_TRAIN or in_data < TO_PROVE:
                yield Shortage(target, has_cue, in_train, in_data, sorted({*rows.train["label"]}))


def likeliest(lacking: Sequence[Shortage], rows: RepairRows) -> pl.DataFrame:
    """Of production's rows, those whose other words most go against their side of the cue."""
    new, known = rows.production, rows.train.sample(min(len(rows.train), SAMPLE_ROWS), seed=0)
    if not (len(new) and lacking):
        return new.clear()
    encoder = group_cues([shortage.target for shortage in lacking])[0].encoder
    kernel = TextKernel(texts := texts_of(known, BOTH), len(known), encoder)
    inverse, chosen = penalised_inverse(kernel(texts)), list[np.ndarray]()
    for shortage in lacking:
        marked = shortage.target.marked(known)
        ridge = GroupedRidge.fit(inverse, marked.select("side").to_numpy(), marked["cue"].to_numpy())
        scores = kernel.times(texts_of(new, BOTH), ridge.weights[:, 0])
        order = np.argsort(scores if shortage.has_cue else -scores, kind="stable")
        chosen.append(order[shortage.target.cue.detect(new)[order] == shortage.has_cue][:LISTED])
    # In a random order, so that a row's place does not hint at its label.
    return new[np.random.default_rng(0).permutation(np.unique(np.concatenate(chosen)))]


def to_collect(
    targets: list[Target], rows: RepairRows, labelled: LabelledFile | None, folder: Path | None
) -> dict[str, Any]:
    """Say which rows to collect, and list the likeliest. `folder` is None if the user's own list is there.

    The list takes the place of `labelled`, so it ends with that file's rows.
    """
    lacking = [*shortages(targets, rows)]
    listed, advice = likeliest(lacking if folder else [], rows), [shortage.sentence for shortage in lacking]
    if folder and len(listed):
        kept = labelled.rows.with_columns(pl.col(WEIGHT).replace(0, None)).to_dicts() if labelled else []
        (folder / TO_LABEL).write_text(to_label_file([*listed.to_dicts(), *kept]), encoding="utf-8")
        advice.append(
            f"{TO_LABEL} has the {len(listed)} rows of --unlabelled that are likeliest to be such. Fill in "
            "their labels, and run again with it as --labelled. They are then trained on."
        )
        if kept:
            advice.append(f"That file ends with the {len(kept)} rows that you have labelled. Leave them in.")
    elif lacking and not len(rows.production):
        advice.append(
            "With --unlabelled, a repair lists the texts from production that are likeliest to be such."
        )
    return {"to_collect": [s.facts for s in lacking], "to_label": listed["row"].to_list(), "advice": advice}
