"""Read a model as it was fetched: step 0 of all the runs that begin from it, or a tuned checkpoint."""

from pathlib import Path
from typing import Any

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.extracting import facts_of, open_extraction, open_fetched


def run(job: Job) -> dict[str, Any]:
    extraction = open_extraction(job, *open_fetched(job))
    extraction.write(Path(job.folder), [0])
    return facts_of(extraction)
