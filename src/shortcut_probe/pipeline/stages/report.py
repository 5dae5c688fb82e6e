"""The stages that make a study's tables and figures."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.analyses.page import write_page
from shortcut_probe.analyses.registry import ANALYSES
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.analysis import PAGE, Analysis
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.provenance import check_provenance, data_notes
from shortcut_probe.pipeline.results import RunResult
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.report.style import house_style, save_figure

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
    return facts


def figures(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Draw a study's figures from its tables, and put both into its report."""
    analysis, folder = ANALYSES[settings.analysis], Path(job.folder)
    source = Path(str(job.context.study), "tables")
    tables = resolve_name(analysis.read_tables)(source)
    pictures = {draw(analysis, name, tables, folder): folder / f"{name}.png" for name in settings.figures}
    write_page(folder.with_name(PAGE), source, pictures)
    return {}


def draw(analysis: Analysis, name: str, tables: Any, folder: Path) -> str:
    """Returns the figure's caption."""
    with house_style():
        figure = resolve_name(analysis.figures[name].code)(tables, **analysis.figures[name].options)
        save_figure(figure, folder / name)
    number = name.replace("figure", "After the paper's Figure ") + ". " if name.startswith("figure") else ""
    return f"{number}{figure.get_suptitle()}."
