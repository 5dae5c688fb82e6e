"""Draw the sets of one source, shortcut, ratio and seed."""

from typing import Any

from shortcut_probe.analyses.entanglement.sets import Sizes, build_sets, require_repair_rows
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.stages.artefacts import make_shortcut, read_rows, task_labels, write_rows


def run(job: Job) -> dict[str, Any]:
    settings = job.settings
    source, fetched = read_rows(job.input("source")), read_manifest(job.input("source"))
    sizes, shortcut = Sizes(**settings["sizes"]), make_shortcut(job)
    try:
        sets, facts = build_sets(
            source, task_labels(job), shortcut, settings["ratio"], settings["seed"], sizes
        )
        if settings.get("refits"):
            require_repair_rows(sets, task_labels(job), shortcut)
    except UserError as error:
        raise UserError(f"{fetched['settings']['source']}: {error}") from None
    write_rows(job, sets)
    return facts | {"labels": task_labels(job)}
