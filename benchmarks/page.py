"""Render the page of speed figures, results/measured/speed.md.

The figures are those that `python -m benchmarks` stores in speed.json, and the prose is in page.md beside
this file. A speed-up is the time of the code that we compare with, divided by ours.
"""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from shortcut_probe.files import read_json

TEMPLATE = Path(__file__).with_name("page.md")
RESULTS = Path("results/measured/speed.json")
TABLE1_RESULTS = RESULTS.with_name("table1-speed.json")
PAGE = RESULTS.with_suffix(".md")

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


def write_page() -> None:
    """Write the page from the stored figures."""
    results = read_json(RESULTS)
    speedups = [
        (work, peer, _speedup(results[key], target), _speedup(results["bf16"].get(key), target), target)
        for key, (work, peer, target) in COMPARISONS.items()
    ]
    growth = [
        (work, f"{entry['rows']:,}", entry["time"], entry["memory"] or "not measured")
        for work, entry in results["ten_times_the_rows"].items()
    ]
    no_op_seconds = results["workflow_seconds"]["no_op"]
    text = TEMPLATE.read_text(encoding="utf-8").format(
        **results,
        total_minutes=sum(results["minutes"].values()),
        speedups=_table(speedups, "Work", "Compared with", "Times as fast, fp32", "bf16", "Target"),
        growth=_table(growth, "Work", "From rows", "Time grows by", "Peak memory grows by"),
        no_op=f"takes {no_op_seconds} s" if no_op_seconds else "was not timed, as that study had not run",
        whole_studies=_whole_studies(read_json(TABLE1_RESULTS)),
    )
    PAGE.write_text(text, encoding="utf-8")


def _whole_studies(results: dict[str, Any]) -> str:
    """Return the table of the small Table 1s that were timed, with how far the two sides' numbers differ."""
    rows = []
    for entry in results.values():
        hardware = entry["hardware"]
        ours = entry["tables"]["ours"]
        peer = entry["tables"]["peer"]
        difference = max(abs(ours[run]["clean"] - peer[run]["clean"]) for run in ours)
        rows.append(
            (
                entry["model"].rpartition("/")[2],
                f"{entry['rows']:,}",
                f"{hardware['cores']} cores of an {hardware['cpu']}, {hardware['precision']}",
                f"{entry['seconds']['ours']:,} s",
                f"{entry['seconds']['peer']:,} s",
                f"**{entry['ratio']:.1f}**",
                f"{difference:.1f}",
            )
        )
    headings = ("Model", "Training rows", "Machine", "Ours", "The script", "Times as fast")
    return _table(rows, *headings, "Largest difference in clean accuracy")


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
