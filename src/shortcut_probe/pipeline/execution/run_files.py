"""`run_files`, with which a user's own Snakemake rule asks for the files of a study's runs.

Each of a run's jobs has a *role*: "run" trains, "final" scores the final model, "snapshots" stores the states
during training, and "repair" refits the last layer.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import LOSSES, PREDICTIONS, ROWS, STATES
from shortcut_probe.pipeline.store.handover import CHECKPOINT
from shortcut_probe.pipeline.store.planned_runs import (
    ALIASES,
    PlannedRun,
    find_roles,
    matching_runs,
    place_of_run,
)

# For each kind of file: the roles whose jobs may have it, in order of preference, and the file's name.
KINDS = {
    "losses": (("run",), LOSSES),
    "checkpoint": (("run",), CHECKPOINT),
    "predictions": (("repair", "final"), PREDICTIONS),
    "states": (("snapshots", "final"), STATES),
    "state_rows": (("snapshots", "final"), PREDICTIONS),
    "rows": (("final",), ROWS),
}


def run_files(plan: Plan, /, kind: str, **which: Any) -> Callable[[Any], list[str]]:
    """Return a Snakemake input function that gives one kind of file of the chosen runs.

    `which` chooses runs by their model, seed and so on, or by a setting of their method. A rule's wildcards
    choose too, if they are named after a run's keys.
    """
    if kind not in KINDS:
        raise UserError(f"run_files: a run has no '{kind}'. {suggest(kind, KINDS)}")
    if kind == "checkpoint" and plan.study.keep == "none":
        raise UserError("run_files: with `keep: none`, a run has no checkpoint. Set `keep: final`.")

    def input_function(wildcards: Any) -> list[str]:
        keys = {*ALIASES, *(key for run in plan.runs for key in place_of_run(run))}
        wanted = {key: value for key, value in wildcards.items() if key in keys} | which
        places = [_method_settings(plan, run) | run["settings"] | run for run in plan.runs]
        files = []
        for index in matching_runs(places, wanted):
            files += _files_of_run(plan, plan.runs[index], kind)
        if not files:
            raise UserError(
                f"run_files: these runs were not trained here, or only refit a head, so they have no {kind}."
            )
        return list(dict.fromkeys(files))

    return input_function


def _method_settings(plan: Plan, run: PlannedRun) -> dict[str, Any]:
    """Return the options of a run's training method. A model that was trained elsewhere has none."""
    if "run" not in run["jobs"]:
        return {}
    training = plan.job_in(Path(run["jobs"]["run"]))
    return dict(training.settings["method"]["options"])


def _files_of_run(plan: Plan, run: PlannedRun, kind: str) -> list[str]:
    """Return a run's files of one kind, from the most preferred role that it has. There may be none."""
    role_names, file = KINDS[kind]
    if kind == "checkpoint" and "repair" in run["jobs"]:  # it would have the baseline's head
        return []
    for name in role_names:
        jobs = [plan.job_in(Path(run["jobs"][role])) for role in find_roles(run, name)]
        if not jobs:
            continue
        if file == ROWS:  # the rows that a job scored are in its inputs' folders
            return [str(folder / file) for job in jobs for folder in job.inputs_like("dataset")]
        return [str(job.path(file)) for job in jobs]
    return []
