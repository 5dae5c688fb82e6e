"""Draw a study's figures from its tables, and put both into its report."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.analyses.page import write_page
from shortcut_probe.analyses.registry import ANALYSES
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.report.style import house_style, save_figure


def run(job: Job, settings: ReportSettings) -> dict[str, Any]:
    analysis, folder, pictures = ANALYSES[settings.analysis], Path(job.folder).with_name("tables"), {}
    tables = resolve_name(analysis.read_tables)(folder)
    for name in settings.figures:
        with house_style():
            figure = resolve_name(analysis.figures[name].code)(tables, **analysis.figures[name].options)
            save_figure(figure, job.path(name))
        number = (
            name.replace("figure", "After the paper's Figure ") + ". " if name.startswith("figure") else ""
        )
        pictures[f"{number}{figure.get_suptitle()}."] = job.path(f"{name}.png")
    write_page(folder.parent / PAGE, folder, pictures)
    return {}
