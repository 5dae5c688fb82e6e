"""From a run's final checkpoint: predictions on the evaluation views."""

from typing import Any

import polars as pl

from shortcut_probe.data.sets import VIEWS
from shortcut_probe.stages.finetuned import open_finetuned
from shortcut_probe.states.extraction import Extraction
from shortcut_probe.states.store import PREDICTIONS
from shortcut_probe.study.job import Job


def run(job: Job) -> dict[str, Any]:
    run = open_finetuned(job)
    views = Extraction(run.sets.filter(pl.col("set").is_in(VIEWS)), run.tokenize)
    views.run(run.classifier, run.steps[-1])[0].write_parquet(job.path(PREDICTIONS))
    return run.facts
