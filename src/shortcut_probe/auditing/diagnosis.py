"""Where the fault is, and what a new head does about it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.auditing.folder import REPAIRED, RETRAIN
from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.location import Location, cdre_by_layer, locate
from shortcut_probe.auditing.new_head import NO_HEAD, Repair, refit
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.retraining import retraining_study
from shortcut_probe.cues.cue import Cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.asking import score
from shortcut_probe.effects.contrasts import Contrast
from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.stats import Estimate

ONE_CLASS = "The challenge rows have one class. To locate the fault and refit the head, add the others."


@dataclass
class Diagnosis:
    """By the keys of audit.json."""

    verdict: str = "not located"
    location: Location | None = None
    cdre: dict[str, Any] | None = None
    repair: Repair | None = None
    no_repair_because: str | None = None
    retraining_study: str | None = None
    _writers: dict[str, Callable[[Path], Any]] = field(default_factory=dict)

    def add_study(
        self, request: Request, train: LabelledFile, cue: Cue, predictor: Predictor, width: int
    ) -> None:
        """Unless a new head was enough. A study needs the model and the rows on disk."""
        source = request.data if request.train is None else request.train
        if (
            predictor.checkpoint
            and isinstance(source, str | os.PathLike)
            and not (self.repair and self.repair.is_enough)
        ):
            options = replace(request.options, **request.own_options.get("train", {}))
            study = retraining_study(
                predictor.checkpoint, width, options, train, cue, request.model_options.allow_pickle
            )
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
    """`failed` is a challenge set that the model failed, and `reference` its accuracy on the data."""
    predictor, found = model.predictor, Diagnosis()
    if not predictor.has_states:
        return Diagnosis(no_repair_because=NO_HEAD)
    # In the data's order, so that the rows which are sampled do not depend on how the cue was measured.
    place = pl.col("row").replace_strict(data.rows["row"], range(len(data.rows)))
    others = [(c.target.name, score(model, c.rows.sort(~pl.col("cue"), place))) for c in shortcuts]
    if others and (layers := cdre_by_layer(others[0][1], model)):
        found.cdre = {"cue": others[0][0], "layers": layers}
    if failed:
        hard = HardRows.of(failed, inputs.family, is_challenge=True)
    else:
        hard = HardRows.of(others.pop(0)[1], inputs.family if inputs.challenge is None else None, False)
    if hard.scored.rows["label"].n_unique() < 2:
        return replace(found, no_repair_because=ONE_CLASS)
    found.location = locate(hard, reference)
    found.verdict = found.location.place if found.location else "too few rows"
    if not found.location:
        inputs.notes.append(
            hard.lack or "Too few rows share neither a family nor a first text to locate the fault."
        )
    if isinstance(outcome := refit(hard, others, data, predictor), str):
        return replace(found, no_repair_because=outcome)
    found.repair, head = outcome
    found._writers[REPAIRED] = partial(predictor.save_with_head, head.weights, head.bias)
    return found
