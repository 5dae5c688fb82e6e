"""The limits that a Snakemake profile sets."""

from pathlib import Path
from typing import Self

from pydantic import AliasPath, BaseModel, Field, PositiveInt, ValidationError

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config_files import load_config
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
    def of_profile(cls, folder: Path) -> Self:
        path = folder / "config.yaml"
        try:
            return cls.model_validate(load_config(path, []))
        except ValidationError:
            raise UserError(
                f"{path}: `jobs`, `max_minutes` and `group-components` must be whole numbers."
            ) from None
