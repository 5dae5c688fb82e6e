"""Which jobs share a submission, how much time each of them asks for, and how many share a local machine.

A *submission* is one SLURM job. Snakemake fills it with jobs of one *group*, up to that group's size, and
asks for the sum of their times. Both the rules and `shortcut-probe plan` take their groups from here.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.pipeline.estimates.costs import CUDA_MB, Costs
from shortcut_probe.pipeline.estimates.profile import ProfileLimits
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import is_done

# The kind of each stage's jobs, as a profile's `group-components` names it.
KINDS = dict.fromkeys(PROBE_STAGES, "probes") | dict.fromkeys(GPU_STAGES, "read")
KINDS |= {"finetune": "runs", "check": "checks"}
# The size of a group whose jobs ask for the time of a slow GPU, unless the profile sets one.
FIXED_SIZES = {"checks": 12, "runs": 8, "read": 8, "probes": 12}
# The sizes of groups whose time fits a named GPU. They are few, so that few submissions are partly empty.
FITTED_SIZES = (48, 32, 24, 16, 12, 8, 6, 4, 3, 2)
PAIR_MEMORY_SHARE = 0.6  # two runs train at once only if they need at most this share of the machine's memory


@dataclass(frozen=True)
class Group:
    """Jobs that may share submissions, `size` to each."""

    name: str
    size: int


ALONE = Group("", 1)


@dataclass(frozen=True)
class Grouping:
    """The submissions of one study under one profile."""

    costs: Costs
    limits: ProfileLimits

    def group(self, job: Job) -> Group:
        """Return the largest group in which a full submission of jobs like this one fits the time limit."""
        for size in self._sizes_to_try(job):
            needed = self.costs.minutes(job, attempt=1, sharing=size)
            if size > 1 and self.limits.capped_minutes(needed, size) == needed:
                return Group(f"{_family(job)}-{size}", size)
        return ALONE

    def minutes(self, job: Job, attempt: int, sharing: int) -> int:
        """Return a job's time request in a submission of `sharing` jobs, within its share of the limit."""
        return self.limits.capped_minutes(self.costs.minutes(job, attempt, sharing), sharing)

    def submissions(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Divide jobs into as many submissions as Snakemake will. It may choose other jobs for each."""
        members = defaultdict(list)
        for job in jobs:
            members[self.group(job)].append(job)
        submissions = []
        for group, grouped in members.items():
            starts = range(0, len(grouped), group.size)
            submissions += [grouped[start : start + group.size] for start in starts]
        return submissions

    def _sizes_to_try(self, job: Job) -> list[int]:
        """Return the sizes that a job's group may have, the largest first."""
        # Snakemake would add up a runtime that the user has set, past any limit.
        if job.stage not in KINDS or job.context.processes > 1 or job.stage in self.limits.timed_stages:
            return []
        kind = KINDS[job.stage]
        is_fitted = self.costs.fits_named_gpu(job)
        if kind in self.limits.group_components:
            largest = self.limits.group_components[kind]
        elif self.limits.takes_turns:
            largest = FITTED_SIZES[0] if is_fitted else FIXED_SIZES[kind]
        else:
            return []
        smaller = [size for size in FITTED_SIZES if size < largest] if is_fitted else []
        return [largest, *smaller]


def local_jobs_at_once(costs: Costs) -> int:
    """Return how many model jobs run at once without a cluster, which `parallel_runs` may say.

    Two runs on half of a processor's cores each end sooner than one after another on all of them. So by
    default there are two, unless there is a GPU, only one run is left, or memory is short.
    """
    plan = costs.plan
    if plan.study.parallel_runs != "auto":
        return plan.study.parallel_runs
    runs = [run for run in plan.jobs("finetune") if not is_done(run)]
    if len(runs) < 2 or shutil.which("nvidia-smi"):
        return 1
    needed_mb = max(costs.memory_mb(job, attempt=1) - CUDA_MB for job in plan.jobs(*GPU_STAGES))
    machine_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6
    return 2 if 2 * needed_mb <= PAIR_MEMORY_SHARE * machine_mb else 1


def _family(job: Job) -> str:
    """Return a name for the jobs that can be submitted together, whatever their length."""
    kind = KINDS[job.stage]
    if job.stage == "repair":  # other probes wait for it, and Snakemake would count such a chain as one job
        return f"{kind}-repair"
    if job.stage in GPU_STAGES:  # so that a submission loads only one model
        return f"{kind}-{job.settings['model'].rpartition('-')[2]}"
    return kind
