"""Read what a Snakemake profile says about a cluster: its limits, its GPUs and its scratch folder.

A *submission* is one SLURM job. Several short jobs of a study may share one, as a Snakemake *group*, and
Snakemake then asks for the sum of their times.
"""

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from io import StringIO
from typing import Any, Self

from pydantic import BaseModel, PositiveInt, ValidationError

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.pipeline.estimates.gpus import Gpu, named_gpu
from shortcut_probe.pipeline.registry import GPU_STAGES, STAGES


class ProfileLimits(BaseModel):
    """A profile's limits. None means that none is set."""

    submits: bool = False  # whether jobs go to a cluster
    jobs: PositiveInt | None = None  # that run at a time
    max_minutes: PositiveInt | None = None  # the longest time that one submission may ask for
    takes_turns: bool = False  # whether the resource `turn` has the jobs of a submission run one at a time
    group_components: dict[str, PositiveInt] = {}  # for each kind of job, how many share a submission
    timed_stages: set[str] = set()  # those whose `runtime` the user has set
    gpus: dict[str, Gpu] = {}  # by stage, where the profile names a known one
    scratch: str = ""  # where runs work, on their node. It may hold variables that are set only there.

    def capped_minutes(self, minutes: int, jobs: int = 1) -> int:
        """Cut a job's time request to its share of the limit, in a submission of this many jobs."""
        return min(minutes, self.max_minutes // jobs) if self.max_minutes else minutes

    @classmethod
    def from_flags(cls, flags: Namespace) -> Self:
        """Take the limits from what `snakemake_flags` returns."""
        return cls.from_resources(
            flags.resources,
            flags.default_resources,
            flags.set_resources,
            submits=flags.executor not in (None, "local"),
            jobs=flags.jobs,
            group_components=flags.group_components,
        )

    @classmethod
    def from_resources(cls, limits: Any, defaults: Any, by_rule: Mapping[str, Any], **fields: Any) -> Self:
        """Take the limits from Snakemake's `resources`, `default-resources` and `set-resources`."""
        gpus = {stage: named_gpu(stage_resources(stage, defaults, by_rule)) for stage in GPU_STAGES}
        try:
            return cls(
                max_minutes=limits.get("max_minutes").value or None,
                takes_turns=limits.get("turn").value is not None,
                timed_stages={stage for stage in STAGES if "runtime" in stage_resources(stage, {}, by_rule)},
                gpus={stage: gpu for stage, gpu in gpus.items() if gpu},
                scratch=scratch_setting(defaults, by_rule),
                **fields,
            )
        except ValidationError:
            raise UserError("The profile's `jobs` and `max_minutes` must be whole numbers above 0.") from None


def scratch_setting(defaults: Any, by_rule: Mapping[str, Any]) -> str:
    """Return the scratch folder that a profile gives the runs, with its variables as they are, or ""."""
    return stage_resources("finetune", defaults, by_rule).get("scratch", "")


def stage_resources(stage: str, defaults: Any, by_rule: Mapping[str, Any]) -> dict[str, str]:
    """Return the resources that a profile gives a stage's jobs, as they are written but without quotes."""
    resources = dict((defaults or {}).items()) | dict(with_borrowed_resources(by_rule).get(stage, {}).items())
    return {name: str(resource.raw).strip("'\"") for name, resource in resources.items()}


def with_borrowed_resources(by_rule: Mapping[str, Any]) -> dict[str, Any]:
    """Return a profile's `set-resources`, where `intervene` has those of `extract_final` unless it is named.

    Both run a final model over a few rows, so a profile has to say only once where its GPUs are.
    """
    borrowed = {"intervene": by_rule["extract_final"]} if "extract_final" in by_rule else {}
    return borrowed | dict(by_rule)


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
