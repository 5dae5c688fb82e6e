"""A study's own folder: the tables and figures, and the stamp that says which config they belong to."""

from pathlib import Path

from shortcut_probe.study.manifest import MANIFEST
from shortcut_probe.study.plan import Plan
from shortcut_probe.study.registry import FIGURE_FORMATS, FIGURES, TABLE_FILES


def stamp_file(plan: Plan) -> Path:
    return plan.folder / f"{plan.figures.key}.stamp"


def table_files(plan: Plan) -> list[Path]:
    return [plan.aggregate.path(name) for name in (*TABLE_FILES, MANIFEST)]


def figure_files(plan: Plan, names: list[str] | None = None) -> list[Path]:
    files = [f"{name}.{suffix}" for name in names or plan.figure_names for suffix in FIGURE_FORMATS]
    return [plan.figures.path(name) for name in (*files, MANIFEST)]


def restamp(plan: Plan) -> None:
    """Tables and figures have fixed names, so those of another config go before this one's stamp comes."""
    for path in (*plan.folder.glob("*.stamp"), *table_files(plan), *figure_files(plan, list(FIGURES))):
        path.unlink(missing_ok=True)
    stamp_file(plan).touch()


def closing_text(plan: Plan) -> str:
    table = plan.aggregate.path("table1.md").read_text(encoding="utf-8")
    return f"\n{table}\nTables:  {plan.aggregate.folder}\nFigures: {plan.figures.folder}"
