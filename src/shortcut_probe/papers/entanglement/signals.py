"""Which measure of a model's hidden states best predicts that it relies on a shortcut?

A *signal* is such a measure, taken at the end of training: CDRE, one of its rivals, or a user's own metric.
Each is rated by its rank correlation, over runs, with the *gap*: accuracy on rows whose cue points at the
label, minus accuracy on rows where the cue is no help.
"""

import numpy as np
import polars as pl

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.training.registry import METHODS

from .cells import setting_title, with_task_titles
from .tables import own_metric_titles

BUILT_IN_SIGNALS = {
    "cdre_crossed": "CDRE, crossed",
    "cdre_applied": "CDRE, applied",
    "shortcut_accuracy": "Shortcut-probe accuracy",
    "cka": "CKA with the cue",
    "head_sensitivity": "Head sensitivity",
}
MIN_RUNS = 4  # a correlation over fewer runs is not reported
APPLIED_DESIGN_CAVEAT = (
    "the applied probes can give the same CDRE for random labels, and no control rules that out"
)


def signal_titles(runs: pl.DataFrame) -> dict[str, str]:
    """Return each signal's heading, by the name of its column in `runs`."""
    return BUILT_IN_SIGNALS | own_metric_titles(runs)


def distinct_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Return each finished fine-tuning once, whichever experiments share it, with a `task` column.

    A method that only refits the head is left out, because its hidden states are the baseline's.
    """
    refits = [name for name, method in METHODS.items() if method.refits]
    trained = runs.filter(~pl.col("method").is_in(refits)).drop_nulls("run")
    distinct = trained.unique("run", keep="first", maintain_order=True)
    # The experiments are pooled, so their names must not split a task's title.
    return with_task_titles(distinct.with_columns(experiment=pl.lit("")))


def correlation_with_gap(runs: pl.DataFrame, signal: str) -> float | None:
    """Return Spearman's rho, or None if there are too few runs, or the signal or the gap never varies.

    Values that agree to four decimals count as ties.
    """
    ranks = runs.drop_nulls(signal).select(pl.col(signal, "gap").round(4).rank())
    if len(ranks) < MIN_RUNS or min(column.n_unique() for column in ranks) < 2:
        return None
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def correlations(runs: pl.DataFrame) -> pl.DataFrame:
    """Return each signal's correlation with the gap, in a column of the signal's name.

    There is a row for all runs, one for the baseline's, and one for each task and model. The column `over`
    says which, and `runs` counts them.
    """
    runs = distinct_runs(runs)
    signals = signal_titles(runs)
    subsets = {"All runs": runs, "Baseline runs": runs.filter(method="baseline")}
    for subset in runs.partition_by("task", "model"):
        subsets[setting_title(subset)] = subset
    rows = []
    for title, subset in subsets.items():
        values = [correlation_with_gap(subset, signal) for signal in signals]
        rows.append((title, len(subset), *values))
    schema = {"over": pl.String, "runs": pl.Int64} | dict.fromkeys(signals, pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")


def signal_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of `correlations` as the report shows it."""
    rows = []
    for subset in correlations(runs).to_dicts():
        row = {"Over": subset["over"], "Runs": str(subset["runs"])}
        for signal, title in signal_titles(runs).items():
            row[title] = "-" if subset[signal] is None else f"{subset[signal]:+z.2f}"
        rows.append(row)
    caption = (
        "Spearman's rank correlation of each signal, at the end of training, with the gap. A dash means "
        f"fewer than {MIN_RUNS} runs, or a value that never varies. Runs share seeds and rows, so they are "
        f"not independent. Note that {APPLIED_DESIGN_CAVEAT}."
    )
    return Panel(caption, rows)
