"""Draw a study's figures from its tables."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.report.panels import house_style
from shortcut_probe.report.tables import read_tables
from shortcut_probe.study.job import Job
from shortcut_probe.study.registry import FIGURE_FORMATS, FIGURES


def run(job: Job) -> dict[str, Any]:
    tables = read_tables(Path(job.context["tables"]))
    for name in job.settings["figures"]:
        with house_style():
            figure = resolve_name(FIGURES[name].code)(tables, FIGURES[name].shortcuts)
            for suffix in FIGURE_FORMATS:
                # Without a date, the same tables give the same bytes.
                figure.savefig(job.path(f"{name}.{suffix}"), metadata={"CreationDate": None})
    return {}
