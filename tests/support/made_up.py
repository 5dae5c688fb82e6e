"""Tables of studies that never ran, with numbers that a test chooses."""

from itertools import product

import polars as pl

from shortcut_probe.papers.entanglement import tables as entanglement
from shortcut_probe.papers.separability import tables as separability

RUN = (
    dict.fromkeys((*entanglement.SCORES, *entanglement.SIGNALS), 1.0)
    | {"cdre_crossed": 0.01, "cdre_applied": 0.01, "null_p95_crossed": 0.05, "null_p95_applied": 0.05}
    | {"train_rows": 9, "error_set": None, "penalty_on": None, "settings": None, "unbiased_clean": 85.0}
    | {"extra_labels": "none", "seconds": 1.0, "chance": 50.0, "unbiased_gap": 0.0}
    | {"penalty_design": "crossed", "penalty_weight": 0.1, "clean_rows": 500}
)
TYPES = {"error_set": pl.Int64, "penalty_on": pl.Float64, "settings": pl.String, "unbiased_clean": pl.Float64}
NO_CANDIDATES = pl.DataFrame([], [*entanglement.CELL, *entanglement.CANDIDATE])


def entanglement_tables(values, seeds=(0, 1, 2)):
    """`values(cell)` gives a run's numbers; the cell has `progress` too, which is 100 at the end."""
    runs, dynamics = [], []
    grid = [("sweep", ratio, "baseline") for ratio in (0.0, 0.5, 0.9, 0.99)]
    grid += [("fix", 0.99, method) for method in ("baseline", "cdre", "jtt", "pooled")]
    for (experiment, ratio, method), shortcut, seed in product(
        grid, ("capitalization", "speaker_prefix"), seeds
    ):
        cell = {"experiment": experiment, "source": "sst2", "shortcut": shortcut, "model": "m"}
        cell |= {"ratio": ratio, "method": method, "seed": seed}
        dynamics += [
            RUN | step | values(step)
            for at in (0.0, 25.0, 50.0, 100.0)
            if (step := cell | {"progress": at, "step": int(at)})
        ]
        runs.append(dynamics[-1] | {"run": f"{shortcut}-{ratio}-{method}-{seed}"})
    runs, dynamics = (
        pl.DataFrame(rows, schema_overrides=TYPES, infer_schema_length=None) for rows in (runs, dynamics)
    )
    return entanglement.EntanglementTables(
        runs.drop("progress", "step"), dynamics, pl.DataFrame(), NO_CANDIDATES
    )


def separability_tables(values, seeds=(0, 1, 2)):
    grid = [
        ("mnli", name, *rows)
        for name in ("mnli_m", "hans")
        for rows in (("all", 0.1), ("all", 1.0), ("balanced", 1.0))
    ]
    rows = {name: [] for name in separability.SCHEMAS}
    for (source, name, selection, fraction), seed in product(
        [*grid, ("qqp", "paws", "all", 1.0), ("qqp", "qqp", "all", 1.0)], seeds
    ):
        cell = {
            "experiment": "e",
            "source": source,
            "model": "m",
            "selection": selection,
            "fraction": fraction,
        }
        cell |= {"seed": seed, "set": name, "step": 100, "rows": 2000, "train_rows": seed and 500}
        cell |= dict.fromkeys(("accuracy", *separability.LS, *separability.CONTROLS), 50.0)
        cell |= {"chance": 50.0, "accuracy": 85.0 if name in ("mnli_m", "qqp") else 55.0}
        rows["scores"].append(cell | values(cell))
        rows["dynamics"] += [cell | {"step": step} | values(cell | {"step": step}) for step in (0, 100)]
    return separability.SeparabilityTables(
        **{
            name: pl.DataFrame(rows[name], separability.CELL | schema)
            for name, schema in separability.SCHEMAS.items()
        }
    )
