"""Build one evaluation set of the separability study."""

from typing import Any

from shortcut_probe.analyses.separability.rows import evaluation_rows
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import read_rows, write_rows


def run(job: Job) -> dict[str, Any]:
    settings, source = job.settings, read_rows(job.input("source"))
    rows = evaluation_rows(source, settings["set"], settings["suffixes"], settings["rows"])
    if min(rows["label"].n_unique(), rows["premise"].n_unique()) < 2:
        raise UserError(
            f"The {len(rows):,} rows of the set {settings['set']} have one label or one premise, so no "
            "probe can be cross-validated on them. Raise its size, or add rows to its file."
        )
    write_rows(job, rows)
    return {"rows": len(rows), "source_rows": len(source)}
