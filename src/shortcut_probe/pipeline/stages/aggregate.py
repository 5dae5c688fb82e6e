"""Gather a study's runs into its tables."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.analyses.registry import ANALYSES
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.provenance import check_provenance, data_notes
from shortcut_probe.pipeline.results import RunResult
from shortcut_probe.pipeline.settings import ReportSettings

logger = logging.getLogger(__name__)


def run(job: Job, settings: ReportSettings) -> dict[str, Any]:
    cache = Path(job.folder).parents[1] / "cache"
    results = [RunResult.read(cache, run, settings.allow_gaps) for run in settings.runs]
    if all(result.missing for result in results):
        raise UserError("No run of this study has finished yet, so there is nothing to put in a table.")
    manifests = [manifest for result in results for manifest in result.manifests.values()]
    warnings, facts = check_provenance(manifests)
    warnings += [result.gap() for result in results if result.missing]
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    write_report = resolve_name(ANALYSES[settings.analysis].write_report)
    write_report(results, [*warnings, *data_notes(manifests)], Path(job.folder), settings.files)
    return facts
