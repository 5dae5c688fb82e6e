"""The last part of an audit that has found a fault: where that fault is, and what would cure it.

The fault is located in the model's head (its last linear layer) or in the encoder under it. Then a new head
is tried. If that is not enough, the audit writes the config of a study that retrains the whole model.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.auditing.folder import REPAIRED, RETRAIN
from shortcut_probe.auditing.locating.hard_rows import HardRows
from shortcut_probe.auditing.locating.location import Location, cdre_by_layer, locate
from shortcut_probe.auditing.locating.new_head import NO_HEAD, CannotRefit, HeadRefit, try_new_head
from shortcut_probe.auditing.locating.retraining import retraining_study
from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.cues.cue import Cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import Contrast
from shortcut_probe.effects.scored import Scored, score
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.stats import MIN_GROUP, Estimate

ONE_CLASS = "The challenge rows have one class. To locate the fault and refit the head, add the others."


@dataclass
class Diagnosis:
    """The part of an audit's result that is about the fault. Each field is one of `AuditResult` too."""

    verdict: str = "not located"
    location: Location | None = None
    cdre: dict[str, Any] | None = None  # how entangled the first shortcut is with the label, by layer
    repair: HeadRefit | None = None
    no_repair_because: str | None = None
    retraining_study: str | None = None  # the name of its config file
    # What writes each further file of the audit, by the file's name.
    _writers: dict[str, Callable[[Path], Any]] = field(default_factory=dict)

    def add_study(
        self, request: Request, train: LabelledFile, cue: Cue, predictor: Predictor, width: int
    ) -> None:
        """Add a study that retrains the model against the cue, unless a new head was enough.

        A study needs both the model and the rows on disk. `width` is the size of the model's hidden states.
        """
        if self.repair and self.repair.is_enough:
            return
        source = request.data if request.train is None else request.train
        if not (predictor.checkpoint and isinstance(source, str | os.PathLike)):
            return
        options = replace(request.options, **request.own_options.get("train", {}))
        allow_pickle = request.model_options.allow_pickle
        study = retraining_study(predictor.checkpoint, width, options, train, cue, allow_pickle)
        self.retraining_study = RETRAIN
        self._writers[RETRAIN] = lambda path: path.write_text(study, encoding="utf-8")


def diagnose(
    shortcuts: Sequence[Contrast],
    failed: Scored | None,
    reference: Estimate,
    data: Scored,
    inputs: Inputs,
    model: CachedPredictor,
) -> Diagnosis:
    """Locate the fault, and try a new head.

    The fault is that of `failed`, a challenge set that the model failed, or else that of the first shortcut.
    `reference` is the model's accuracy on `data`, the in-distribution rows.
    """
    predictor = model.predictor
    if not predictor.has_states:
        return Diagnosis(no_repair_because=NO_HEAD)
    diagnosis = Diagnosis()

    # The rows are put in the data's order, so that those which are sampled from them later do not depend on
    # how the cue was measured.
    place_in_data = pl.col("row").replace_strict(data.rows["row"], range(len(data.rows)))
    named_rows = [
        (contrast.target.name, score(model, contrast.rows.sort(~pl.col("cue"), place_in_data)))
        for contrast in shortcuts
    ]
    if named_rows:
        name, first_rows = named_rows[0]
        layers = cdre_by_layer(first_rows, model)
        if layers:
            diagnosis.cdre = {"cue": name, "layers": layers}

    if failed:
        hard = HardRows.from_scored(failed, inputs.family, is_challenge=True)
    else:
        # Where a challenge file was given, the family is a column of that file and not of the data.
        family = inputs.family if inputs.challenge is None else None
        hard = HardRows.from_scored(first_rows, family, is_challenge=False)
        named_rows = named_rows[1:]
    if hard.scored.rows["label"].n_unique() < 2:
        return replace(diagnosis, no_repair_because=ONE_CLASS)

    diagnosis.location = locate(hard, reference)
    if diagnosis.location:
        diagnosis.verdict = diagnosis.location.place
    else:
        diagnosis.verdict = "too few rows"
        inputs.notes.append(_why_not_located(hard))

    try:
        diagnosis.repair, head = try_new_head(hard, named_rows, data, predictor)
    except CannotRefit as reason:
        return replace(diagnosis, no_repair_because=str(reason))
    diagnosis._writers[REPAIRED] = partial(predictor.save_with_head, head.weights, head.bias)
    return diagnosis


def _why_not_located(hard: HardRows) -> str:
    """Return the note that tells the user which rows were too few to locate the fault."""
    if hard.has_enough_rows:
        return (
            "The fault was not located. Rows that share a family or a first text must be held out together, "
            "and that leaves too few."
        )
    name, size = min(hard.group_sizes.items(), key=lambda group: group[1])
    return f"To locate the fault, each group needs {MIN_GROUP} rows. '{name}' has {size}."
