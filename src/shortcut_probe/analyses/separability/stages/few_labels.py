"""Refit a linear head on stored states, with more and more challenge labels."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.analyses.separability.settings import FewLabelsSettings
from shortcut_probe.analyses.separability.stages.probing import families_of
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.models.predictor import Predictions
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import inherited, read_manifest
from shortcut_probe.pipeline.store import read_last_layer, write_table
from shortcut_probe.repairs.few_labels import refit_curve
from shortcut_probe.repairs.scored import Scored


def run(job: Job, settings: FewLabelsSettings) -> dict[str, Any]:
    challenge, ordinary = (_scored(job.input(f"states_{role}")) for role in ("challenge", "ordinary"))
    rows = challenge.rows
    points = [
        {"set": rows["set"][0], "draw": draw} | point
        for draw in range(settings.draws)
        for point in refit_curve(challenge, ordinary, families_of(rows), settings.labels, draw)
    ]
    curves = pl.DataFrame(points).filter(pl.len().over("labels") == settings.draws)
    write_table(job.path("curves.parquet"), curves)
    notes = inherited(job, "notes")
    if left_out := sorted(set(settings.labels) - set(curves["labels"])):
        notes.append(
            f"repair.labels: {len(rows):,} rows of {rows['set'][0]} are too few for a refit on "
            f"{left_out[0]:,} or more, since most are kept for scoring. Raise sizes.eval."
        )
    return {"notes": notes}


def _scored(folder: Path) -> Scored:
    """The new head is one linear layer on the states."""
    rows, states = read_last_layer(folder)
    predictions = Predictions(rows["logits"].to_numpy(), np.zeros(len(rows), dtype=bool), states, states)
    allowed = allowed_answers(rows["label"], read_manifest(folder)["labels"])
    return Scored(rows.select("set", "label", "subcase", split_group="premise"), allowed, predictions)
