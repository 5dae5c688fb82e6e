"""From each snapshot of a run: the probe rows' states, and predictions on the tracked views."""

from typing import Any

import polars as pl

from shortcut_probe.progress import progress_bar
from shortcut_probe.stages.finetuned import open_finetuned
from shortcut_probe.states.extraction import Extraction
from shortcut_probe.states.store import PREDICTIONS, write_states
from shortcut_probe.study.job import Job, readable_part
from shortcut_probe.training.snapshots import load_snapshot


def run(job: Job) -> dict[str, Any]:
    run = open_finetuned(job)
    name = pl.col("set").str
    probed = Extraction(
        run.sets.filter(name.starts_with("probe_")), run.tokenize, "all", job.settings["pooling"]
    )
    tracked = Extraction(run.sets.filter(name.starts_with("tracked_")), run.tokenize)
    tables = []
    with progress_bar(f"{readable_part(job.key)} (states)", len(run.steps), "snapshot") as bar:
        for step in reversed(run.steps):  # the last step is the checkpoint, which is loaded already
            if step != run.steps[-1]:
                load_snapshot(run.classifier, job.input("run") / "snapshots", step)
            index, states = probed.run(run.classifier, step)
            write_states(job.path(""), step, states)
            tables += [index, tracked.run(run.classifier, step)[0]]
            bar.update()
    pl.concat(tables).sort("step", maintain_order=True).write_parquet(job.path(PREDICTIONS))
    return run.facts
