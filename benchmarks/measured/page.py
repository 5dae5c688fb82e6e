"""Render results/measured/README.md, the guide to the stored results.

The prose is in page.md beside this file. It links to the tables of each paper's report, so only the
tables that stand nowhere else are made here.
"""

from pathlib import Path

import polars as pl

from benchmarks.measured.studies import MEASURED, ROOT, STUDIES, MeasuredStudy
from benchmarks.probe_size import spreads
from shortcut_probe.files import read_json
from shortcut_probe.report.typesetting import Panel

PAGE = MEASURED / "README.md"
TEMPLATE = Path(__file__).with_name("page.md")


def render() -> str:
    """Return the page as Markdown, from the stored files alone."""
    return TEMPLATE.read_text(encoding="utf-8").format(
        studies=_table([_study_row(study) for study in STUDIES]),
        probe_size=_probe_size_table(),
        memory=_memory_table(),
        lora_memory=_lora_memory_table(),
    )


def _table(rows: list[dict[str, str]]) -> str:
    """Return a Markdown table. Each row maps the columns' headings to its cells."""
    return Panel("", rows).markdown()


def _study_row(study: MeasuredStudy) -> dict[str, str]:
    """Return a link to a study's config, its models, and how many of its parts are stored."""
    models = dict.fromkeys(run["model"] for run in study.plan.runs)
    planned = len(study.parts())
    stored = planned - len(study.missing_parts())
    return {
        "Study": f"[{study.file.stem}](../../{study.file.relative_to(ROOT)})",
        "Model": ", ".join(models),
        "Parts that have run": f"{stored} of {planned}",
    }


def _probe_size_table() -> str:
    """Tabulate CDRE's standard deviation over draws of the probe rows, with a column for each sample size."""
    deviations = spreads(pl.read_csv(MEASURED / "probe-size.csv"))
    rows = []
    for (task, design), sizes in deviations.group_by("case", "design", maintain_order=True):
        cells = {f"{size:,} rows": f"{sd:.3f}" for size, sd in sizes.select("rows", "sd").rows()}
        rows.append({"Task": task, "Design": design} | cells)
    return _table(rows)


def _memory_table() -> str:
    """Tabulate each stage's measured peak memory beside what its jobs ask SLURM for."""
    rows = []
    for stage, memory in read_json(MEASURED / "memory.json").items():
        request = f"{memory['request_mb']:,}" if memory["request_mb"] else "on the login node"
        rows.append({"Stage": f"`{stage}`", "Peak (MB)": f"{memory['peak_mb']:,}", "Request (MB)": request})
    return _table(rows)


def _lora_memory_table() -> str:
    """Tabulate each job's counted tensors and measured main memory, beside what is planned for it."""
    rows = []
    for job in read_json(MEASURED / "lora-memory.json"):
        is_measured = "host_mb" in job
        rows.append(
            {
                "Model": job["model"],
                "Stage": f"`{job['stage']}`",
                "Tensors (GB)": f"{job['tensor_bytes'] / 1e9:.1f}",
                "Estimate (GB)": f"{job['estimated_bytes'] / 1e9:.1f}",
                "Main memory (MB)": f"{job['host_mb']:,}" if is_measured else "",
                "Request (MB)": f"{job['request_mb']:,}" if is_measured else "",
            }
        )
    return _table(rows)
