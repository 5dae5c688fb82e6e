"""Render the page of speed figures, results/measured/speed.md.

The figures are those that `python -m benchmarks` stores in speed.json, and the prose is in page.md beside
this file. A speed-up is the time of the code that we compare with, divided by ours.
"""

from pathlib import Path
from typing import Any

from tabulate import tabulate

TEMPLATE = Path(__file__).with_name("page.md")

# Each key of speed.json has a row: the work, the code that it is compared with, and the speed-up we aim for.
COMPARISONS = {
    "finetune_sst2": (
        "fine-tuning distilgpt2 on capitalised SST-2, 2 x 32 rows a step",
        "`Trainer`, dynamic padding",
        3.5,
    ),
    "finetune_mnli": ("fine-tuning DistilBERT on MNLI, 32 rows a step", "`Trainer`, dynamic padding", 2),
    "finetune_grouped": ("the worse of those two", "`Trainer`, length grouping", 1.1),
    "extract": (
        "extracting from DistilBERT on MNLI, all layers, mean-pooled",
        "a transformers loop, batches of 32",
        2,
    ),
    "cdre": ("CDRE on 500 x 2,048, two probes and 20 nulls a layer", "a loop of scikit-learn fits", 5),
    "separability": (
        "separability on 30,000 x 768, 5 folds and control",
        "scikit-learn's `cross_val_score`",
        8,
    ),
}


def render(results: dict[str, Any]) -> str:
    """Return the page as Markdown. `results` is the content of speed.json."""
    speedups = [
        (work, peer, _speedup(results[key], target), _speedup(results["bf16"].get(key), target), target)
        for key, (work, peer, target) in COMPARISONS.items()
    ]
    growth = [
        (work, f"{entry['rows']:,}", entry["time"], entry["memory"] or "not measured")
        for work, entry in results["ten_times_the_rows"].items()
    ]
    no_op_seconds = results["workflow_seconds"]["no_op"]
    return TEMPLATE.read_text(encoding="utf-8").format(
        **results,
        total_minutes=sum(results["minutes"].values()),
        speedups=_table(speedups, "Work", "Compared with", "Times as fast, fp32", "bf16", "Target"),
        growth=_table(growth, "Work", "From rows", "Time grows by", "Peak memory grows by"),
        no_op=f"takes {no_op_seconds} s" if no_op_seconds else "was not timed, as that study had not run",
    )


def _speedup(measured: dict[str, Any] | None, target: float) -> str:
    """Format a speed-up with its range over the rounds. The cell is empty if nothing was measured."""
    if not measured:
        return ""
    ratio = measured["ratio"]
    low, high = measured["spread"]
    cell = f"**{ratio:.1f}** ({low:.1f} to {high:.1f})"
    if ratio < target:
        # The unrounded figure shows a miss that rounding would hide.
        cell += f", missed at {ratio}"
    return cell


def _table(rows: list[Any], *headings: str) -> str:
    return str(tabulate(rows, headings, "github", disable_numparse=True))
