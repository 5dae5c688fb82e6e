"""Draw the sets of one source, shortcut, ratio and seed."""

from functools import partial
from typing import Any

from shortcut_probe.analyses.entanglement.sets import Sizes, build_sets, require_repair_rows
from shortcut_probe.analyses.entanglement.settings import DatasetSettings
from shortcut_probe.errors import about
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.stages.artefacts import make_shortcut, read_rows, task_labels, write_rows


def run(job: Job, settings: DatasetSettings) -> dict[str, Any]:
    source, fetched = read_rows(job.input("source")), read_manifest(job.input("source"))
    labels, shortcut = task_labels(job, settings.labels), partial(make_shortcut, settings.shortcut)
    with about(fetched["settings"]["source"]):
        sets, facts = build_sets(
            source, labels, shortcut, settings.ratio, settings.seed, Sizes(**settings.sizes)
        )
        if settings.refits:
            require_repair_rows(sets, labels, facts["edited"])
    write_rows(job, sets)
    return facts | {"labels": labels}
