"""The files that each rule's jobs wait for, as Snakemake's input functions.

A job's inputs are other jobs, each in a *role* such as "model", "dataset", "run" or "states". A rule names a
role and the files that it reads, and the plan says which folders those are for the key in the wildcards. The
input's manifest is always among the files, since only that proves a folder whole.

Snakemake runs a job again if an input is missing or has a later date. The cache must survive being copied or
cleaned, so most inputs are declared only for as long as the job may still have to run.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.execution.progress import has_failed
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import (
    GPU_STAGES,
    PREDICTIONS,
    PROBE_STAGES,
    ROW_STAGES,
    ROWS,
    STAGES,
    STATES,
)
from shortcut_probe.pipeline.store.handover import CHECKPOINT, SNAPSHOTS, checkpoint_of, is_staged, will_train
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done, read_manifest

InputFunction = Callable[[Any], list[str]]  # from a job's wildcards to its files


class RuleInputs:
    """The inputs of a study's rules. A method that takes `wildcards` is itself an input function."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan = plan
        self._workflow = workflow
        self._finishing_times: dict[str, float | None] = {}  # by folder: the results of `_current_since`
        cache = plan.results / "cache"
        self.preflight_marker = str(cache / "preflight" / plan.key / "passed")
        self.ended_marker = str(cache / "ended" / "{key}")  # says that a staged run has had its turn

    def always(self, role: str, *names: str) -> InputFunction:
        """Wait for these files of every input whose role starts with `role`."""
        return lambda wildcards: _files_of(self._job(wildcards), role, *names)

    def until_done(self, role: str, *names: str) -> InputFunction:
        """Like `always`, but only until the job is done. Deleting the input then repeats no work."""

        def files(wildcards: Any) -> list[str]:
            job = self._job(wildcards)
            return [] if is_done(job) else _files_of(job, role, *names)

        return files

    def until_current(self, role: str, *names: str) -> InputFunction:
        """Like `always`, but only until the job has been done on the weights or states as they are now."""

        def files(wildcards: Any) -> list[str]:
            job = self._job(wildcards)
            return _files_of(job, role, *names) if self._may_run(job) else []

        return files

    def passed_preflight(self, wildcards: Any) -> list[str]:
        """Wait for the rule `preflight`, until the job is done."""
        return [] if is_done(self._job(wildcards)) else [self.preflight_marker]

    def training_rows(self, wildcards: Any) -> list[str]:
        """Wait for a run's rows until it is done, and again if it must train again for its lost weights."""
        run = self._job(wildcards)
        needs_rows = not is_done(run) or (will_train(run) and not checkpoint_of(Path(run.folder)))
        return _files_of(run, "dataset", ROWS) if needs_rows else []

    def weights_of_run(self, wildcards: Any) -> list[str]:
        """Wait for the weights that an extraction would load. If they are gone, Snakemake trains again."""
        job = self._job(wildcards)
        if "run" not in job.inputs or not self._may_run(job):
            return []
        names = {SNAPSHOTS} if job.stage == "extract_snapshots" else set()
        if self._plan.study.keep != "none":
            names.add(CHECKPOINT)
        elif not (job.input("run") / CHECKPOINT).exists():
            names.add(SNAPSHOTS)  # under `keep: none`, that folder holds the spare checkpoint
        return _files_of(job, "run", *sorted(names))

    def end_of_run(self, wildcards: Any) -> list[str]:
        """Wait for a run on a cluster to end, unless its results are staged already."""
        return [] if is_staged(self._job(wildcards)) else [self.ended_marker.format(key=wildcards.key)]

    def probes_within_reach(self, wildcards: Any) -> list[str]:
        """Wait for the probes whose inputs are there, and which have not failed themselves.

        On a cluster, a finished run's probes may have been held up in one submission with a failed run's.
        """
        manifests = []
        for job in self._plan.jobs(*PROBE_STAGES):
            has_inputs = all(Path(folder, MANIFEST).exists() for folder in job.inputs.values())
            if has_inputs and not has_failed(self._plan.log(job.stage, job.key)):
                manifests.append(str(job.path(MANIFEST)))
        return manifests

    def downloads(self) -> list[str]:
        """Return the manifests of all the study's models and sources."""
        return [str(job.path(MANIFEST)) for job in self._plan.jobs("fetch_model", "fetch_data")]

    def checks_and_data_sets(self) -> list[str]:
        """Return the manifests of the checks and data sets that the unfinished model jobs need."""
        manifests: set[str] = set()
        for job in self._plan.jobs(*GPU_STAGES):
            if not is_done(job):
                manifests.update(_files_of(job, "check"), _files_of(job, "dataset"))
        return sorted(manifests)

    def results(self) -> list[str]:
        """Return every file that the study's tables are made from."""
        files = []
        for job in self._plan.jobs(*GPU_STAGES, *PROBE_STAGES):
            files += [job.path(name) for name in (*STAGES[job.stage].files, MANIFEST)]
        read_by_tables = {job for run in self._plan.runs for job in run["jobs"].values()}
        is_new_config = not self._plan.stamp.exists()
        # For a new config, a check may have become stricter, and a run's texts may be in another data set.
        for job in self._plan.jobs(*ROW_STAGES, "check"):
            if is_new_config or f"{job.stage}/{job.key}" in read_by_tables:
                files.append(job.path(MANIFEST))
        return [str(file) for file in files]

    def _job(self, wildcards: Any) -> Job:
        return self._plan.job_with_key(wildcards.key)

    def _may_run(self, job: Job) -> bool:
        """Return whether a job is not current, or might be among those that the user has forced."""
        flags = self._workflow.dag_settings
        is_forced = flags.forceall or flags.forcerun or flags.forcetargets
        return bool(is_forced) or self._current_since(job) is None

    def _current_since(self, job: Job) -> float | None:
        """Return when a job finished, or None if it is unfinished or older than its weights or states.

        The times come from the manifests. The dates of files cannot say, because a copy changes them.
        """
        if job.folder not in self._finishing_times:
            self._finishing_times[job.folder] = None
            try:
                finished = read_manifest(Path(job.folder))["finished"]
            except UserError:
                return None
            folders = [*job.inputs_like("run"), *job.inputs_like("states")]
            input_times = [self._current_since(self._plan.job_in(folder)) for folder in folders]
            is_newest = all(time is not None and time <= finished for time in input_times)
            if is_newest and not _must_run_again(job):
                self._finishing_times[job.folder] = finished
        return self._finishing_times[job.folder]


def _files_of(job: Job, role: str, *names: str) -> list[str]:
    """Return these files and the manifest of each of a job's inputs whose role starts with `role`."""
    return [str(folder / name) for folder in job.inputs_like(role) for name in (*names, MANIFEST)]


def _must_run_again(job: Job) -> bool:
    """Return whether an extraction has lost some of its files, or a run must train again for such a loss."""
    if job.stage == "finetune":
        return will_train(job) or any(_must_run_again(extraction) for extraction in job.context.extractions)
    if job.stage not in GPU_STAGES or not Path(job.folder).exists():
        return False
    return not (job.path(STATES).exists() and job.path(PREDICTIONS).exists())
