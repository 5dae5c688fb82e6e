"""The limits that a Snakemake profile sets."""

from pathlib import Path
from typing import Self

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config_files import load_config


class Limits(BaseModel):
    jobs: PositiveInt | None = None
    minutes: PositiveInt | None = Field(None, validation_alias=AliasPath("resources", "max_minutes"))
    shared_minutes: NonNegativeInt = Field(0, validation_alias=AliasPath("resources", "shared_minutes"))

    def capped(self, minutes: int) -> int:
        return min(minutes, self.minutes or minutes)

    @classmethod
    def of_profile(cls, folder: Path) -> Self:
        path = folder / "config.yaml"
        try:
            return cls.model_validate(load_config(path, []))
        except ValidationError:
            raise UserError(
                f"{path}: `jobs`, `max_minutes` and `shared_minutes` must be whole numbers."
            ) from None
