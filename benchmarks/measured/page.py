"""docs/results.md. Its tables are computed from the stored runs, and its words are in page.md."""

import json
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from benchmarks.measured.reports import tables_of
from benchmarks.measured.studies import MEASURED, ROOT, STUDIES, MeasuredStudy
from benchmarks.probe_size import spreads
from shortcut_probe.papers.claims import Claim, Verdict
from shortcut_probe.papers.entanglement import claims as entanglement
from shortcut_probe.papers.entanglement.rendering import sweep_panel
from shortcut_probe.papers.entanglement.repairs import repair_panels
from shortcut_probe.papers.entanglement.signals import signal_panel
from shortcut_probe.papers.separability import claims as separability
from shortcut_probe.papers.separability.few_labels import few_label_panels
from shortcut_probe.papers.separability.rendering import control_panel
from shortcut_probe.report.typesetting import Panel

PAGE = ROOT / "docs/results.md"
SHOWN_SETS = ("MNLI-mm", "HANS", "HANS, unseen subcases", "ST-N", "ST-NU", "PAWS")


def render() -> str:
    first, second = tables_of("entanglement"), tables_of("separability")
    repairs = [panel for panel in repair_panels(first.runs) if panel.rows[1:]]
    controls = [row for row in control_panel(second).rows if row["Set"] in SHOWN_SETS]
    return (
        Path(__file__)
        .with_name("page.md")
        .read_text(encoding="utf-8")
        .format(
            studies=_table([*map(_study, STUDIES)]),
            entanglement_claims=_claims(entanglement.claims(first)),
            sweep=sweep_panel(first.runs).markdown(),
            repairs=_panels(repairs, "Aligned", "Conflicting", "Extra labels", "Seconds"),
            signals=signal_panel(first.runs).markdown(),
            probe_size=_probe_size(),
            separability_claims=_claims(separability.claims(second)),
            controls=_table(controls),
            few_labels=_panels(few_label_panels(second), "Seconds"),
            memory=_memory(),
        )
    )


def _table(rows: list[dict[str, str]]) -> str:
    return Panel("", rows).markdown()


def _panels(panels: Sequence[Panel], *left_out: str) -> str:
    return "\n\n".join(
        f"{panel.caption}\n\n"
        + _table([{name: cell for name, cell in row.items() if name not in left_out} for row in panel.rows])
        for panel in panels
    )


def _study(study: MeasuredStudy) -> dict[str, str]:
    seeds = len(study.seeds)
    return {
        "Study": f"[{study.file.stem}](../{study.file.relative_to(ROOT)})",
        "Model": ", ".join(dict.fromkeys(run["model"] for run in study.plan.runs)),
        "Seeds that have run": f"{seeds - len(study.missing_seeds())} of {seeds}",
    }


def _claims(claims: Sequence[Claim]) -> str:
    """Cells that do not count are listed only for a claim that has no others."""
    parts = [_table([{"Claim": claim.statement, "Verdict": claim.verdict.value} for claim in claims])]
    for claim in claims:
        counted = [found for found in claim.findings if found.verdict]
        shown = claim.findings if claim.verdict == Verdict.UNKNOWN or not counted else counted
        rows = [{"Cell": c.cell, "Measured": c.text(claim.digits), "Verdict": c.outcome} for c in shown]
        evidence = _table(rows) if rows else "No study that has run could test it."
        parts.append(
            f"<details><summary>{claim.statement}</summary>\n\nRule: {claim.rule}\n\n{evidence}\n\n</details>"
        )
    return "\n\n".join(parts)


def _probe_size() -> str:
    table = spreads(pl.read_csv(MEASURED / "probe-size.csv"))
    return _table(
        [
            {"Task": rows["case"][0], "Design": rows["design"][0]}
            | {f"{size:,} rows": f"{sd:.3f}" for size, sd in rows.select("rows", "sd").rows()}
            for rows in table.partition_by("case", "design")
        ]
    )


def _memory() -> str:
    peaks = json.loads((MEASURED / "memory.json").read_text(encoding="utf-8"))
    return _table(
        [
            {"Stage": f"`{stage}`", "Peak (MB)": f"{peak['peak_mb']:,}"}
            | {"Request (MB)": f"{peak['request_mb']:,}" if peak["request_mb"] else "on the login node"}
            for stage, peak in peaks.items()
        ]
    )
