"""Which signal predicts failure? Each one's rank correlation with the gap."""

import numpy as np
import polars as pl

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.training.registry import METHODS

from .cells import with_task_titles
from .tables import own_columns

SIGNALS = {
    "cdre_crossed": "CDRE, crossed",
    "cdre_applied": "CDRE, applied",
    "shortcut_accuracy": "Shortcut-probe accuracy",
    "cka": "CKA with the cue",
    "head_sensitivity": "Head sensitivity",
}
MIN_RUNS = 4
UNCONTROLLED = "the applied probes can give the same CDRE for random labels, and no control rules that out"


def signals_of(runs: pl.DataFrame) -> dict[str, str]:
    return SIGNALS | own_columns(runs)


def trained(runs: pl.DataFrame) -> pl.DataFrame:
    """Each finished run once. A refit is no run of its own."""
    refits = [name for name, method in METHODS.items() if method.refits]
    return (
        runs.filter(~pl.col("method").is_in(refits))
        .drop_nulls("run")
        .unique("run", keep="first", maintain_order=True)
    )


def with_gap(runs: pl.DataFrame, signal: str) -> float | None:
    """Spearman's rho. None for too few runs, or for a signal or gap that never varies."""
    ranks = runs.drop_nulls(signal).select(pl.col(signal, "gap").round(4).rank())
    if len(ranks) < MIN_RUNS or min(column.n_unique() for column in ranks) < 2:
        return None
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def titled_runs(runs: pl.DataFrame) -> pl.DataFrame:
    return with_task_titles(trained(runs).with_columns(experiment=pl.lit("")))


def correlations(runs: pl.DataFrame) -> pl.DataFrame:
    runs = titled_runs(runs)
    scopes = {"All runs": runs, "Baseline runs": runs.filter(method="baseline")}
    scopes |= {f"{rows['task'][0]}, {rows['model'][0]}": rows for rows in runs.partition_by("task", "model")}
    rows = [
        (scope, len(rows), *(with_gap(rows, signal) for signal in signals_of(runs)))
        for scope, rows in scopes.items()
    ]
    schema = {"over": pl.String, "runs": pl.Int64} | dict.fromkeys(signals_of(runs), pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")


def signal_panel(runs: pl.DataFrame) -> Panel:
    rows = [
        {"Over": row["over"], "Runs": str(row["runs"])}
        | {
            title: "-" if row[signal] is None else f"{row[signal]:+z.2f}"
            for signal, title in signals_of(runs).items()
        }
        for row in correlations(runs).to_dicts()
    ]
    caption = (
        "Spearman's rank correlation of each signal, at the end of training, with the gap. A dash means "
        f"fewer than {MIN_RUNS} runs, or a value that never varies. Runs share seeds and rows, so they are "
        f"not independent. Note that {UNCONTROLLED}."
    )
    return Panel(caption, rows)
