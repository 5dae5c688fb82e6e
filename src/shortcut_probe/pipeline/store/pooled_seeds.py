"""Joining the experiments of several studies that differ only in their seeds, so that a figure shows all.

Only experiments with evaluation sets are joined. The keys of those sets show that the studies read the same
data, which a source's name does not.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from shortcut_probe.pipeline.store.planned_runs import PlannedRun, has_sets
from shortcut_probe.pipeline.store.study_folder import STUDY
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, merge_shared_rows, split_shared_rows


class Pooled(NamedTuple):
    """What becomes of an experiment that is joined with others."""

    name: str  # of the joint experiment, as in "first/main+second/main"
    repeated_seeds: list[int | None]  # those that an earlier one of them has too


def pooled_experiments(runs: Sequence[PlannedRun]) -> dict[str, Pooled]:
    """Return, by its name in the combined tables, each experiment that is joined with another study's."""
    by_experiment = defaultdict(list)
    for run in runs:
        by_experiment[run["experiment"]].append(run)

    alike = defaultdict(list)
    for name, its_runs in by_experiment.items():
        # The runs of earlier releases do not record their settings, and so may differ in any.
        if all("settings" in run and has_sets(run) for run in its_runs):
            own_name = name.removeprefix(f"{its_runs[0][STUDY]}/")
            alike[own_name, frozenset(map(_without_seed, its_runs))].append(name)

    pooled = {}
    for names in (names for names in alike.values() if len(names) > 1):
        earlier_seeds: list[int | None] = []
        for name in names:
            pooled[name] = Pooled("+".join(names), earlier_seeds.copy())
            earlier_seeds += [run["seed"] for run in by_experiment[name]]
    return pooled


def _without_seed(run: PlannedRun) -> str:
    """Return, as JSON, a run's place, settings and evaluation sets, but not its seed or whose run it is."""
    values = {key: value for key, value in run.items() if key not in (STUDY, "experiment", "seed", "jobs")}
    sets = {role: job for role, job in run["jobs"].items() if role.startswith("rows:")}
    return json.dumps([values, sets], sort_keys=True)


def with_pooled_seeds(table: pl.DataFrame, pooled: dict[str, Pooled]) -> pl.DataFrame:
    """Give a tidy table's rows their joint experiments. A seed that several have is kept from the first."""
    if not pooled or "experiment" not in table or "seed" not in table:
        return table
    rows = split_shared_rows(table)
    seed = pl.col("seed").cast(pl.Int64)  # an empty column was read as text
    for name, (joint_name, repeated_seeds) in pooled.items():
        is_repeated = seed.is_in(pl.Series(repeated_seeds, dtype=pl.Int64).implode(), nulls_equal=True)
        rows = rows.remove(is_repeated, experiment=name)
        rows = rows.with_columns(pl.col("experiment").replace(name, joint_name))
    return merge_shared_rows(rows) if ALSO_IN in table else rows
