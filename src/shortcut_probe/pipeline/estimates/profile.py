"""The limits that a Snakemake profile sets."""

import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from io import StringIO
from typing import Self

from pydantic import AliasPath, BaseModel, Field, PositiveInt, ValidationError

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES


def group_of(stage: str) -> str:
    """Its name under the profile's `group-components`."""
    groups = dict.fromkeys(PROBE_STAGES, "probes") | dict.fromkeys(GPU_STAGES, "read")
    return (groups | {"finetune": "runs", "check": "checks"}).get(stage, "")


class Limits(BaseModel):
    jobs: PositiveInt | None = None
    minutes: PositiveInt | None = Field(None, validation_alias=AliasPath("resources", "max_minutes"))
    groups: dict[str, PositiveInt] = Field({}, validation_alias="group-components")

    def capped(self, minutes: int, jobs: int = 1) -> int:
        """For one of so many jobs in a submission, whose times Snakemake adds up."""
        return min(minutes, self.minutes // jobs) if self.minutes else minutes

    def sharing(self, job: Job, minutes: int) -> int:
        """How many jobs its submission may have. It has its own unless that many of its length would fit."""
        jobs = self.groups.get(group_of(job.stage), 1)
        return jobs if job.context.processes == 1 and self.capped(minutes, jobs) == minutes else 1

    @classmethod
    def of_flags(cls, flags: Namespace) -> Self:
        """Take the limits from what `snakemake_flags` returns."""
        resources = {"max_minutes": flags.resources.get("max_minutes").value or None}
        limits = {"jobs": flags.jobs, "resources": resources, "group-components": flags.group_components}
        try:
            return cls.model_validate(limits)
        except ValidationError:
            raise UserError("The profile's `jobs` and `max_minutes` must be whole numbers above 0.") from None


def snakemake_flags(arguments: Sequence[str]) -> Namespace:
    """Have Snakemake parse a command line, which finds the profiles and fills in their values."""
    from snakemake.cli import parse_args
    from snakemake.exceptions import CliException
    from snakemake_interface_common.exceptions import WorkflowError

    said = StringIO()
    try:
        with redirect_stderr(said):
            flags: Namespace = parse_args(list(arguments))[1]
    except SystemExit:  # it has printed the cause, after a hundred lines of usage
        cause = re.split("[Ee]rror: ", said.getvalue(), maxsplit=1)[-1].strip()
        raise UserError(f"Snakemake cannot use the profile: {cause}") from None
    except (WorkflowError, ValueError, CliException) as error:
        raise UserError(f"Snakemake cannot use the profile ({first_line(error)}). Correct it.") from None
    return flags
