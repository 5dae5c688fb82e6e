"""What a separability study says to do about a challenge set, and the groups of rows that it scored."""

import polars as pl

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

from .claims import FIX, MODEL, against_all
from .few_labels import curves_of
from .tables import SeparabilityTables, cell_title, first_experiment, set_title

LEGEND = (
    f"A method works if it gains {FIX} points on the challenge set. A refit is judged on the subcases that "
    "it never saw, where the set has subcases."
)


def advice_panel(tables: SeparabilityTables) -> Panel:
    tried = []  # the cell, the method and its gain
    for rows in against_all(tables.scores).filter(set="hans", selection="balanced").partition_by(MODEL):
        tried.append((cell_title(rows), "balancing overlap", SeedMean.over_seeds(rows["change"]).mean))
    for curve in curves_of(tables):
        means = curve.group_by("labels").agg(pl.coalesce("unseen", "challenge").mean()).sort("labels").rows()
        tried.append(
            (
                cell_title(curve),
                f"a head refit on {means[-1][0]:,} challenge rows",
                means[-1][1] - means[0][1],
            )
        )
    gains = sorted(((gain, cell, method) for cell, method, gain in tried if gain is not None), reverse=True)
    sentences = []
    for cell in dict.fromkeys(cell for cell, _, _ in tried):
        if best := next(((gain, method) for gain, own, method in gains if own == cell), None):
            sentences.append(f"{cell}: use {best[1]}." if best[0] >= FIX else f"{cell}: no method worked.")
    return Panel(
        " ".join(sentences),
        [{"Cell": cell, "Method": method, "Gain": f"{gain:+z.1f}"} for gain, cell, method in gains],
    )


def group_panel(tables: SeparabilityTables) -> Panel:
    parts = first_experiment(tables.accuracies.drop_nulls("rows"), "model", "set")
    rows = [
        {"Model": model, "Set": set_title(name), "Part": part.strip() or "all", "Rows": f"{count:,}"}
        for model, name, part, count in parts.select("model", "set", "part", "rows")
        .unique(maintain_order=True)
        .rows()
    ]
    return Panel("The rows that were scored. In HANS, + is entailment and - is non-entailment.", rows)
