"""Read the limits that a Snakemake profile sets on a cluster, and work out what fits within them.

A *submission* is one SLURM job. Several short jobs of a study may share one, as a Snakemake *group*, and
Snakemake then asks for the sum of their times.
"""

import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from io import StringIO
from typing import Self

from pydantic import BaseModel, PositiveInt, ValidationError

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES


def group_name(stage: str) -> str:
    """Return a stage's group, as the profile's `group-components` names it, or "" if it has none."""
    groups = dict.fromkeys(PROBE_STAGES, "probes") | dict.fromkeys(GPU_STAGES, "read")
    groups |= {"finetune": "runs", "check": "checks"}
    return groups.get(stage, "")


class ProfileLimits(BaseModel):
    """A profile's limits. None means that none is set."""

    jobs: PositiveInt | None = None  # that run at a time
    max_minutes: PositiveInt | None = None  # the longest time that one submission may ask for
    group_components: dict[str, PositiveInt] = {}  # for each group, how many of its jobs share a submission

    def capped_minutes(self, minutes: int, jobs: int = 1) -> int:
        """Cut a job's time request to its share of the limit, in a submission of this many jobs."""
        return min(minutes, self.max_minutes // jobs) if self.max_minutes else minutes

    def jobs_per_submission(self, job: Job, minutes: int) -> int:
        """Return how many jobs may share a submission with a job that needs these minutes, itself included.

        The job is submitted alone if it uses several GPUs, or if a full group of its length would not fit.
        """
        group_size = self.group_components.get(group_name(job.stage), 1)
        group_fits = self.capped_minutes(minutes, group_size) == minutes
        return group_size if job.context.processes == 1 and group_fits else 1

    @classmethod
    def from_flags(cls, flags: Namespace) -> Self:
        """Take the limits from what `snakemake_flags` returns."""
        max_minutes = flags.resources.get("max_minutes").value or None
        try:
            return cls(jobs=flags.jobs, max_minutes=max_minutes, group_components=flags.group_components)
        except ValidationError:
            raise UserError("The profile's `jobs` and `max_minutes` must be whole numbers above 0.") from None


def snakemake_flags(arguments: Sequence[str]) -> Namespace:
    """Have Snakemake parse a command line, which finds the profiles and fills in their values."""
    from snakemake.cli import parse_args
    from snakemake.exceptions import CliException
    from snakemake_interface_common.exceptions import WorkflowError

    printed = StringIO()
    try:
        with redirect_stderr(printed):
            flags: Namespace = parse_args(list(arguments))[1]
    except SystemExit:  # it has printed the cause, after a hundred lines of usage
        cause = re.split("[Ee]rror: ", printed.getvalue(), maxsplit=1)[-1].strip()
        raise UserError(f"Snakemake cannot use the profile: {cause}") from None
    except (WorkflowError, ValueError, CliException) as error:
        raise UserError(f"Snakemake cannot use the profile ({first_line(error)}). Correct it.") from None
    return flags
