"""A run's files, for a rule of the user's own."""

from collections.abc import Callable
from typing import Any

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import LOSSES, PREDICTIONS, ROWS, STATES
from shortcut_probe.pipeline.store.handover import CHECKPOINT
from shortcut_probe.pipeline.store.planned_runs import ALIASES, PlannedRun, find_roles, matching

# For each kind: the roles that may have it, of which the first that a run has counts; and its file.
KINDS = {
    "losses": (("run",), LOSSES),
    "checkpoint": (("run",), CHECKPOINT),
    "predictions": (("repair", "final"), PREDICTIONS),
    "states": (("snapshots", "final"), STATES),
    "state_rows": (("snapshots", "final"), PREDICTIONS),
    "rows": (("final",), ROWS),
}


def run_files(plan: Plan, /, kind: str, **which: Any) -> Callable[[Any], list[str]]:
    """An input function. Wildcards with the names of a run's keys choose among the runs, as `which` does."""
    if kind not in KINDS:
        raise UserError(f"run_files: a run has no '{kind}'. {suggest(kind, KINDS)}")
    if kind == "checkpoint" and plan.study.keep == "none":
        raise UserError("run_files: with `keep: none`, a run has no checkpoint. Set `keep: final`.")

    def files(wildcards: Any) -> list[str]:
        keys = {*ALIASES, *plan.runs[0]}
        chosen = {key: value for key, value in wildcards.items() if key in keys} | which
        places = [_method_settings(plan, run) | run for run in plan.runs]
        found = [file for index in matching(places, chosen) for file in _files(plan, plan.runs[index], kind)]
        if not found:
            raise UserError(
                f"run_files: these runs were not trained here, or only refit a head, so they have no {kind}."
            )
        return list(dict.fromkeys(found))

    return files


def _job(plan: Plan, name: str) -> Job:
    return plan.job(*name.split("/"))


def _method_settings(plan: Plan, run: PlannedRun) -> dict[str, Any]:
    return dict(_job(plan, run["jobs"]["run"]).settings["method"]["options"]) if "run" in run["jobs"] else {}


def _files(plan: Plan, run: PlannedRun, kind: str) -> list[str]:
    roles, file = KINDS[kind]
    if kind == "checkpoint" and "repair" in run["jobs"]:  # it would have the baseline's head
        return []
    for wanted in roles:
        jobs = [_job(plan, run["jobs"][role]) for role in find_roles(run, wanted)]
        if jobs:
            folders = [
                folder
                for job in jobs
                for folder in (job.inputs_like("dataset") if file == ROWS else [job.path("")])
            ]
            return [str(folder / file) for folder in folders]
    return []
