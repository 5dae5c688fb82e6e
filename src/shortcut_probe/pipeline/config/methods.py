"""The sections of the config that hold the settings of a training method or of a built-in cue.

Each has the name of its method or cue, and its fields are part of cache keys. A `Several` key takes one
value, or a list of *candidates* among which the validation rows choose.
"""

from typing import Annotated, Literal

from pydantic import Field

from shortcut_probe.pipeline.config.schema import Count, Positive, Section, Several
from shortcut_probe.pipeline.config.sections import LinearProbe
from shortcut_probe.training.registry import REFIT_C_VALUES


class CdreKeys(LinearProbe):
    """The settings of the CDRE regulariser, and of its adaptive variant."""

    weight: Several[Positive] = [0.1]
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    refit_every: Count = 10
    design: Several[Literal["crossed", "applied"]] = ["crossed"]


class JttKeys(Section):
    """The settings of Just Train Twice, which gives more weight to the rows that a first model got wrong."""

    first_epochs: Count = 2
    upweight: Several[Positive] = [5.0]


class GroupDroKeys(Section):
    """The settings of group DRO, which shifts weight to the groups with the highest loss."""

    step_size: Several[Positive] = [0.01]


class PoeKeys(Section):
    """The settings of the product of experts."""

    clip: Several[Annotated[float, Field(gt=0, lt=0.5)]] = [0.01]


class LogitAdjustmentKeys(Section):
    """The settings of logit adjustment."""

    strength: Several[Positive] = [1.0]


class RefitKeys(Section):
    """The inverse strengths of the L2 penalty that are tried when only the head is fitted again."""

    C: Several[Positive] = list(REFIT_C_VALUES)


class ShortcutKeys(Section):
    """The label that a built-in cue points at. Unset, it is left out of the cache key."""

    label: str | None = Field(default=None, exclude_if=lambda label: label is None)


class RemovalKeys(Section):
    """Whether to take the cue out of the source's own texts first. Unset, it is left out of the cache key."""

    remove_first: bool = Field(default=False, exclude_if=lambda is_set: not is_set)


class CapitalizationKeys(ShortcutKeys, RemovalKeys):
    """The settings of the capitalization shortcut."""


class OverlapKeys(ShortcutKeys):
    """The share of shared words above which overlap is high. By default, it is the training rows' median."""

    threshold: Annotated[float, Field(ge=0, lt=1)] | None = None
