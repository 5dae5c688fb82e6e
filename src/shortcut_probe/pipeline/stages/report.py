"""The stages that make a study's tables and figures."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.papers.losses import write_losses
from shortcut_probe.papers.registry import ANALYSES
from shortcut_probe.pipeline.analysis import LOSS_TABLE
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.keys.settings import ReportSettings
from shortcut_probe.pipeline.stages.drawing import Drawing
from shortcut_probe.pipeline.stages.provenance import check_provenance, data_notes
from shortcut_probe.pipeline.store.results import RunResult

logger = logging.getLogger(__name__)


def aggregate(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Gather a study's runs into its tables."""
    cache = Path(str(job.context.study)).parent / "cache"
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
    if LOSS_TABLE in settings.files:
        write_losses(results, job.path(LOSS_TABLE))
    return facts


def figures(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Draw a study's figures from its tables, and put both into its report."""
    Drawing(Path(str(job.context.study)), settings.style).write(Path(job.folder).parent)
    return {}
