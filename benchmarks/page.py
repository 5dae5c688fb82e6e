"""docs/speed.md, from the measurements."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

# The work, the peer and our target.
RACES = {
    "finetune_sst2": (
        "fine-tuning distilgpt2 on capitalised SST-2, 2 x 32 rows a step",
        "`Trainer`, dynamic padding",
        3.5,
    ),
    "finetune_mnli": ("fine-tuning DistilBERT on MNLI, 32 rows a step", "the same", 2),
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
    rows = [
        (work, peer, _ratio(results[key], target), _ratio(results["bf16"].get(key), target), str(target))
        for key, (work, peer, target) in RACES.items()
    ]
    growth = [
        (name, f"{entry['rows']:,}", f"{entry['time']}", f"{entry['memory'] or 'not measured'}")
        for name, entry in results["ten_times_the_rows"].items()
    ]
    no_op = results["workflow_seconds"]["no_op"]
    template = Path(__file__).with_name("page.md").read_text(encoding="utf-8")
    return template.format(
        **results,
        total_minutes=sum(results["minutes"].values()),
        races=_table(rows, ("Work", "Compared with", "Times as fast, fp32", "bf16", "Target")),
        growth=_table(growth, ("Work", "From rows", "Time grows by", "Peak memory grows by")),
        no_op=f"takes {no_op} s" if no_op else "was not timed, since that study had not been run",
    )


def _ratio(race: dict[str, Any] | None, target: float) -> str:
    if not race:
        return ""
    ratio, (low, high) = race["ratio"], race["spread"]
    return f"**{ratio:.1f}** ({low:.1f} to {high:.1f})" + ("" if ratio >= target else f", missed at {ratio}")


def _table(rows: list[Any], headings: tuple[str, ...]) -> str:
    return str(tabulate(rows, headings, "github", disable_numparse=True))
