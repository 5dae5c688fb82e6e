"""A study's own folder: the tables and figures, and the stamp that says which config they belong to."""

import atexit
import tempfile
from pathlib import Path

from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import FIGURE_FORMATS, PAGE
from shortcut_probe.pipeline.manifest import MANIFEST
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stamp import stamps_in


def stamp_file(plan: Plan) -> Path:
    return plan.folder / f"{plan.figures.key}.stamp"


def table_files(plan: Plan) -> list[Path]:
    return [plan.aggregate.path(name) for name in (*plan.table_names, MANIFEST)]


def figure_files(plan: Plan) -> list[Path]:
    """And the report, which the same job writes."""
    files = [f"{name}.{suffix}" for name in plan.figure_names for suffix in FIGURE_FORMATS]
    return [*(plan.figures.path(name) for name in (*files, MANIFEST)), plan.folder / PAGE]


def outdated_files(plan: Plan) -> list[Path]:
    """Tables and figures have fixed names, so those of another config go before this one's stamp comes."""
    return [*stamps_in(plan.folder), *OutputFolder(plan.folder).own_files("tables", "figures", PAGE)]


def change_markers(plan: Plan) -> list[Path]:
    """A new temporary file if the study's folder belongs to another config, and nothing otherwise.

    Snakemake does not look for a missing input while its target exists, but it does notice a newer one.
    """
    if stamp_file(plan).exists() or not plan.folder.exists():
        return []
    marker = tempfile.NamedTemporaryFile(prefix="changed-config-")  # noqa: SIM115
    atexit.register(marker.close)
    return [Path(marker.name)]


def closing_text(plan: Plan) -> str:
    """The main table and where the rest is. Empty if the run stopped short of this config's tables."""
    table = plan.aggregate.path(plan.analysis.main_table)
    if not (stamp_file(plan).exists() and table.exists()):
        return ""
    folders = [job for job in (plan.aggregate, plan.figures) if job.path(MANIFEST).exists()]
    places = [f"{Path(job.folder).name.capitalize()}: {job.folder}" for job in folders]
    places += [f"Report: {plan.folder / PAGE}"] if (plan.folder / PAGE).exists() else []
    return "\n".join(["", table.read_text(encoding="utf-8"), *places])
