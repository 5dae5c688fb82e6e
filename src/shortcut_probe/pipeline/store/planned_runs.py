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


ALIASES = {"cue": "shortcut"}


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


def matching(places: Sequence[Mapping[str, Any]], which: Mapping[str, Any]) -> list[int]:
    """The numbers of those that have every value of `which`. A wildcard gives a number as text."""
    found = list(range(len(places)))
    for given, value in which.items():
        if not any((key := ALIASES.get(given, given)) in place for place in places):
            keys = {key for place in places for key in place} - {"jobs"}
            raise UserError(f"runs have no '{given}'. {suggest(given, {*keys, *ALIASES})}")
        values = [places[index].get(key) for index in found]
        if not (found := [index for index, own in zip(found, values, strict=True) if _is_same(own, value)]):
            raise UserError(
                f"no run has {_text(which)}. For {given}, choose from: {listed(dict.fromkeys(values))}."
            )
    return found


def _is_same(own: Any, value: Any) -> bool:
    if isinstance(own, int | float) and not isinstance(own, bool):
        try:
            return own == float(value)
        except (TypeError, ValueError):
            return False
    return str(own) == str(value)


def _text(which: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in which.items())
