"""A run as a study plans it, and how to find runs and their jobs.

A run's *place* is its values of experiment, model, method, seed and so on, which label its row in the tables.
A *role* says what a job is to the run, such as "final" for the scoring of the final model. A role may end in
"@" and a step, for the checkpoints of a model that was trained elsewhere, or in ":" and the name of a set.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_probe.errors import UserError, listed, suggest

# A run's place in the tables, and under "jobs" the artefacts that they read: role -> "stage/key".
PlannedRun = dict[str, Any]

ALIASES = {"cue": "shortcut"}  # other names that a user may give to a key of a run's place


def find_roles(run: PlannedRun, *names: str) -> list[str]:
    """Return the run's roles that have these names, with those of single steps and single sets."""
    roles = []
    for name in names:
        for role, job in run["jobs"].items():
            # Other roles with a colon are measures, which a user may have given any name.
            is_of_a_set = job.startswith("extract") and role.startswith(f"{name}:")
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
            keys = {known for place in places for known in place} - {"jobs"}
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
