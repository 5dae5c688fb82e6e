"""Draw a study's figures from its tables."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.report.style import house_style
from shortcut_probe.study.analyses import ANALYSES
from shortcut_probe.study.analysis import FIGURE_FORMATS
from shortcut_probe.study.job import Job


def run(job: Job) -> dict[str, Any]:
    analysis = ANALYSES[job.settings["analysis"]]
    tables = resolve_name(analysis.read_tables)(Path(job.context["tables"]))
    for name in job.settings["figures"]:
        with house_style():
            figure = resolve_name(analysis.figures[name].code)(tables, **analysis.figures[name].options)
            for suffix in FIGURE_FORMATS:
                # Without a date, the same tables give the same bytes.
                figure.savefig(job.path(f"{name}.{suffix}"), metadata={"CreationDate": None})
    return {}
