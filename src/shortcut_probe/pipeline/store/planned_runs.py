"""A run as a study plans it, and how to find runs and their jobs.

A run's *place* is its values of experiment, model, method, seed and so on, which label its row in the tables.
A *role* says what a job is to the run, such as "final" for the scoring of the final model. A role may end in
"@" and a step, for the checkpoints of a model that was trained elsewhere, or in ":" and the name of a set.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_probe.errors import UserError, listed, suggest
from shortcut_probe.pipeline.registry import PROBE_STAGES

# A run's place in the tables. Under "settings" are its `RunSettings`, and under "jobs" the artefacts that the
# tables read: role -> "stage/key". The runs of earlier releases have no "settings".
PlannedRun = dict[str, Any]
RunSettings = dict[str, Any]  # the config keys that apply to a run, by dotted name, such as "training.epochs"

ALIASES = {"cue": "shortcut"}  # other names that a user may give to a key of a run's place


def place_of_run(run: PlannedRun) -> dict[str, Any]:
    """Return the values that label a run's row in the tables."""
    return {key: value for key, value in run.items() if key not in ("settings", "jobs")}


def has_cue(run: PlannedRun) -> bool:
    """Return whether a run is measured with a cue."""
    return "shortcut" in run


def has_sets(run: PlannedRun) -> bool:
    """Return whether a run is scored on any evaluation set."""
    return any(":" in role for role in find_roles(run, "final"))


def layer_measures(run: PlannedRun) -> list[str]:
    """Return what is measured on a run's probe rows: "probe", which is CDRE, and a user's own metrics."""
    stages = ["own_metric", *(name for name, stage in PROBE_STAGES.items() if stage.by_layer)]
    roles = [role for role, job in run["jobs"].items() if job.partition("/")[0] in stages]
    return list(dict.fromkeys(role.partition(":")[0] for role in roles))


def find_roles(run: PlannedRun, *names: str) -> list[str]:
    """Return the run's roles that have these names, with those of single steps and single sets."""
    roles = []
    for name in names:
        for role, job in run["jobs"].items():
            # Other roles with a colon are measures, which a user may have given any name.
            is_of_a_set = job.startswith(("extract", "repair")) and role.startswith(f"{name}:")
            if role == name or role.startswith(f"{name}@") or is_of_a_set:
                roles.append(role)
    return roles


def matching_runs(places: Sequence[Mapping[str, Any]], wanted: Mapping[str, Any]) -> list[int]:
    """Return the indices of the runs' places that have every value of `wanted`.

    If there are none, the error names the first key that left no run, and the values that it could have had.
    """
    indices = list(range(len(places)))
    for name, value in wanted.items():
        key = ALIASES.get(name, name)
        if not any(key in place for place in places):
            keys = {known for place in places for known in place} - {"settings", "jobs"}
            raise UserError(f"runs have no '{name}'. {suggest(name, {*keys, *ALIASES})}")
        values = {index: places[index].get(key) for index in indices}
        indices = [index for index in indices if _is_same(values[index], value)]
        if not indices:
            request = ", ".join(f"{asked}={given}" for asked, given in wanted.items())
            choices = listed(dict.fromkeys(values.values()))
            raise UserError(f"no run has {request}. For {name}, choose from: {choices}.")
    return indices


def _is_same(stored: Any, wanted: Any) -> bool:
    """Return whether a run's value is the wanted one. A Snakemake wildcard gives even a number as text."""
    if isinstance(stored, int | float) and not isinstance(stored, bool):
        try:
            return stored == float(wanted)
        except (TypeError, ValueError):
            return False
    return str(stored) == str(wanted)


def without_roles(run: PlannedRun, roles: Sequence[str]) -> PlannedRun:
    """Return a run without its jobs of these roles."""
    return run | {"jobs": {role: job for role, job in run["jobs"].items() if role not in roles}}
