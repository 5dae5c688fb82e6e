"""Which runs each of the paper's numbered tables and figures shows, so that asking for one runs no others.

The runs are chosen from their places in the plan, by the functions that later choose them from the results.
"""

from collections.abc import Sequence

import polars as pl

from shortcut_probe.pipeline.registry import EXTRA_ROLES, NATURAL
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, without_roles

from . import figure_entries
from .cells import at_highest_ratio, keep_first, runs_that_vary, sweep_runs
from .tables import RUN_KEY

# The functions of `figures` that draw sweeps, by what they keep of them.
OF_FIRST_SEED = ("ratio_sweeps", "sweep_and_dynamics", "cdre_by_shortcut", "layer_heatmaps")
OF_HIGHEST_RATIO = ("dynamics_by_seed", "cdre_by_shortcut", "layer_heatmaps")
OF_SWEEPS = {"sweeps_by_seed", *OF_FIRST_SEED, *OF_HIGHEST_RATIO}


def runs_shown_in(name: str, runs: Sequence[PlannedRun]) -> Sequence[PlannedRun]:
    """Return the runs that the table or figure of this name needs. Most need them all.

    Those that need only some show neither LS nor an intervention, so their runs come without those jobs.
    """
    if any(run["ratio"] == NATURAL for run in runs):  # which ratio is the highest is not known yet
        return runs
    places = [{key: run[key] for key in RUN_KEY} for run in runs]
    table = pl.DataFrame(places, infer_schema_length=None).with_row_index()
    figure = figure_entries(runs).get(name)
    function = figure.code.partition(":")[2] if figure else None

    if name == "table1":
        table = keep_first(at_highest_ratio(runs_that_vary(table, "method")), "seed")
    elif name == "sweep":
        table = sweep_runs(table)
    elif figure and function in OF_SWEEPS and "metric" not in figure.options:
        if shortcuts := figure.options.get("shortcuts"):
            table = table.filter(pl.col("shortcut").is_in(shortcuts))
        table = sweep_runs(table)
        if function in OF_FIRST_SEED:
            table = keep_first(table, "seed")
        if function in OF_HIGHEST_RATIO:
            table = at_highest_ratio(table)
    else:
        return runs
    return [without_roles(runs[index], EXTRA_ROLES) for index in table["index"]]
