"""Telling the user which rows to collect when a repair falls short, and where in production to find them.

A row *conflicts* with a cue if it has the cue without the cue's label, or that label without the cue. For a
cue that cannot be edited, only such rows can teach a model to ignore it, or prove that the model does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing.reading.to_label import WEIGHT, to_label_csv
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.production.ridge import GroupedRidge, TextKernel, penalised_inverse
from shortcut_probe.repairing.groups import group_cues
from shortcut_probe.repairing.result import TO_LABEL, Findings
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import MIN_GROUP

# These count the rows of each kind of conflict.
NEEDED_TO_TRAIN = 100
NEEDED_TO_PROVE = 2 * MIN_GROUP
MAX_LISTED = 50


@dataclass(frozen=True)
class Shortage:
    """One kind of conflicting row, of which there are too few to train on or to prove a repair with."""

    target: Target
    has_cue: bool  # whether the rows have the cue and another label, or else the cue's label and no cue
    sentence: str  # asks the user for them
    entry: dict[str, Any]  # says the same, for the list `to_collect` of repair.json


def ask_for_rows(
    targets: Sequence[Target], rows: RepairRows, labelled: LabelledFile | None, folder: Path | None
) -> Findings:
    """Say which rows to collect, and write a list of production's likeliest ones to the folder.

    `folder` is None if a list that the user has edited is in the way. The next run is given the new list in
    place of the file `labelled`, so the list ends with that file's rows.
    """
    shortages = [*_shortages(targets, rows)]
    advice = [shortage.sentence for shortage in shortages]
    listed = rows.production.clear()
    if shortages and rows.production.is_empty():
        advice.append(
            "With --unlabelled, a repair lists the texts from production that are likely to be such rows."
        )
    elif shortages and folder:
        listed = _likeliest_conflicts(shortages, rows)
    if folder and len(listed):
        kept = labelled.rows.with_columns(pl.col(WEIGHT).replace(0, None)).to_dicts() if labelled else []
        (folder / TO_LABEL).write_text(to_label_csv([*listed.to_dicts(), *kept]), encoding="utf-8")
        advice.append(
            f"{TO_LABEL} has the {len(listed)} rows of --unlabelled that are likeliest to be such rows. Fill "
            "in their labels, and run again with that file as --labelled. They are then trained on."
        )
        if kept:
            advice.append(f"That file ends with the {len(kept)} rows that you have labelled. Leave them in.")
    to_collect = [shortage.entry for shortage in shortages]
    return {"to_collect": to_collect, "to_label": listed["row"].to_list(), "advice": advice}


def _shortages(targets: Sequence[Target], rows: RepairRows) -> Iterator[Shortage]:
    """Yield each kind of conflicting row that is too rare. Edited cues need none, since edits make them."""
    labels = sorted(set(rows.train["label"]))
    for target in targets:
        if target.is_edited:
            continue
        in_validation = target.conflicts_in(rows.validation)
        in_test = target.conflicts_in(rows.test)
        for has_cue, in_train in target.conflicts_in(rows.train).items():
            in_data = in_validation[has_cue] + in_test[has_cue]
            for_train = max(NEEDED_TO_TRAIN - in_train, 0)
            for_data = max(NEEDED_TO_PROVE - in_data, 0)
            needs = []
            if for_train:
                needs.append(f"{for_train} to train on (there are {in_train})")
            if for_data:
                needs.append(f"{for_data} for --data (it has {in_data})")
            if needs:
                kind = _kind_of_row(target, has_cue, labels)
                sentence = f"Collect more rows with {kind}: {', and '.join(needs)}."
                entry = {
                    "id": target.id,
                    "rows": kind,
                    "has_cue": has_cue,
                    "for_train": for_train,
                    "for_data": for_data,
                }
                yield Shortage(target, has_cue, sentence, entry)


def _kind_of_row(target: Target, has_cue: bool, labels: Sequence[str]) -> str:
    """Describe conflicting rows, as the end of the phrase "rows with ...". `labels` are all of the task's."""
    wanted = [label for label in labels if (label in target.sides) != has_cue]
    label = f"the label {' or '.join(wanted)}"
    if has_cue and len(wanted) > 1:
        label = f"a label other than {' or '.join(target.sides)}"
    return f"{label} that {'have' if has_cue else 'lack'} the cue ({target.name})"


def _likeliest_conflicts(shortages: Sequence[Shortage], rows: RepairRows) -> pl.DataFrame:
    """Return the rows of production that are likeliest to fill the shortages, once they are labelled.

    A ridge regression on the training rows guesses whether a text has the cue's label. It has a separate mean
    for rows with and without the cue, so it judges by the rest of the text and not by the cue.
    """
    production = rows.production
    train = rows.train.sample(min(len(rows.train), SAMPLE_ROWS), seed=0)
    texts = texts_of(train, BOTH)
    encoder = group_cues([shortage.target for shortage in shortages])[0].encoder
    kernel = TextKernel(texts, len(train), encoder)
    inverse = penalised_inverse(kernel(texts))
    chosen = []
    for shortage in shortages:
        marked = shortage.target.marked(train)
        ridge = GroupedRidge.fit(inverse, marked.select("side").to_numpy(), marked["cue"].to_numpy())
        scores = kernel.times(texts_of(production, BOTH), ridge.weights[:, 0])
        # A row with the cue conflicts if it lacks the cue's label, so there the lowest scores come first.
        ranked = np.argsort(scores if shortage.has_cue else -scores, kind="stable")
        is_wanted = shortage.target.cue.detect(production) == shortage.has_cue
        chosen.append(ranked[is_wanted[ranked]][:MAX_LISTED])
    # The order is random, so that a row's place does not hint at its label.
    return production[np.random.default_rng(0).permutation(np.unique(np.concatenate(chosen)))]
