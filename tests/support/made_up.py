"""Tables of studies that never ran, with numbers that a test chooses.

A cell is a dict that says which run a row belongs to: its experiment, model, seed and so on.
"""

from itertools import product

import polars as pl

from shortcut_probe.papers.entanglement import tables as entanglement
from shortcut_probe.papers.separability import tables as separability
from shortcut_probe.papers.tidy.choosing import CANDIDATE_COLUMNS
from shortcut_probe.papers.tidy.cue_tables import SIGNALS

# The columns of an entanglement run that a test does not set.
RUN = (
    dict.fromkeys((*entanglement.SCORES, *SIGNALS), 1.0)
    | {"cdre_crossed": 0.01, "cdre_applied": 0.01, "null_p95_crossed": 0.05, "null_p95_applied": 0.05}
    | {"train_rows": 2000, "error_set": None, "penalty_on": None, "settings": None, "unbiased_clean": 85.0}
    | {"extra_labels": "none", "seconds": 1.0, "chance": 50.0, "unbiased_gap": 0.0}
    | {"penalty_design": "crossed", "penalty_weight": 0.1, "clean_rows": 500}
    | dict.fromkeys(entanglement.CONTROL_COLUMNS, 0.01)
    | {"ls": 1.0, "mean_cosine": 0.0, "mean_cosine_unbiased": 0.0, "model_weights": 10**9}
)
# The types of columns that may hold only nulls.
TYPES = {"error_set": pl.Int64, "penalty_on": pl.Float64, "settings": pl.String, "unbiased_clean": pl.Float64}
NO_CANDIDATES = pl.DataFrame([], [*entanglement.RUN_KEY, *CANDIDATE_COLUMNS])


def entanglement_tables(values, seeds=(0, 1, 2)):
    """Return the tables of a sweep over four ratios and of four methods, each for two shortcuts.

    `values(cell)` returns the columns that replace those of RUN. The cell has `step` and `progress` too,
    which are 100 at the end of training.
    """
    grid = [("sweep", ratio, "baseline") for ratio in (0.0, 0.5, 0.9, 0.99)]
    grid += [("fix", 0.99, method) for method in ("baseline", "cdre", "jtt", "pooled")]
    shortcuts = ("capitalization", "speaker_prefix")
    run_rows = []
    step_rows = []
    for (experiment, ratio, method), shortcut, seed in product(grid, shortcuts, seeds):
        cell = {"experiment": experiment, "source": "sst2", "shortcut": shortcut, "model": "m"}
        cell |= {"ratio": ratio, "method": method, "seed": seed}
        for step in (0, 25, 50, 100):
            at_step = cell | {"progress": float(step), "step": step}
            step_rows.append(RUN | at_step | values(at_step))
        run_rows.append(step_rows[-1] | {"run": f"{shortcut}-{ratio}-{method}-{seed}"})
    runs = pl.DataFrame(run_rows, schema_overrides=TYPES, infer_schema_length=None).drop("progress", "step")
    dynamics = pl.DataFrame(step_rows, schema_overrides=TYPES, infer_schema_length=None)
    return entanglement.EntanglementTables(runs, dynamics, dynamics.clear(), NO_CANDIDATES)


def separability_tables(values, seeds=(0, 1, 2)):
    """Return the tables of models of MNLI and of QQP, each scored on its own set and on a challenge set.

    `values(cell)` returns the columns that replace the defaults: an accuracy of 85 on a model's own set and
    of 55 on its challenge set, and 50 for every other score. Only `scores` and `dynamics` have rows.
    """
    selections = (("all", 0.1), ("all", 1.0), ("balanced", 1.0))
    grid = [("mnli", set_name, *selection) for set_name, selection in product(("mnli_m", "hans"), selections)]
    grid += [("qqp", "paws", "all", 1.0), ("qqp", "qqp", "all", 1.0)]
    rows = {name: [] for name in separability.SCHEMAS}
    for (source, set_name, selection, fraction), seed in product(grid, seeds):
        cell = {"experiment": "e", "source": source, "model": "m", "selection": selection}
        cell |= {"fraction": fraction, "seed": seed, "set": set_name, "step": 100, "rows": 2000}
        cell["train_rows"] = 400_000 if seed else 0
        cell |= dict.fromkeys(("accuracy", *separability.LS_METRICS, *separability.CONTROLS, "chance"), 50.0)
        cell["accuracy"] = 85.0 if set_name in ("mnli_m", "qqp") else 55.0
        rows["scores"].append(cell | values(cell))
        for step in (0, 100):
            at_step = cell | {"step": step}
            rows["dynamics"].append(at_step | values(at_step))
    tables = {
        name: pl.DataFrame(rows[name], separability.RUN_SCHEMA | schema)
        for name, schema in separability.SCHEMAS.items()
    }
    return separability.SeparabilityTables(**tables)
