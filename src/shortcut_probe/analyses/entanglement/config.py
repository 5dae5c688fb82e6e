"""The keys of an entanglement experiment."""

import math
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config import Experiment, LinearProbe, Model, SourceName
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.schema import Count, Positive, Section, Seed, Several, Share, one_of
from shortcut_probe.repairs.registry import METHODS, STRENGTHS

# Half of the rows for each label, and half of those for each value of the shortcut attribute.
BalancedCount = Annotated[int, Field(ge=20, multiple_of=4)]
MethodName = Annotated[str, AfterValidator(one_of("method", METHODS))]


def _with_baseline(methods: list[str]) -> list[str]:
    """A refit starts from the baseline's run, so the tables show that too."""
    is_implied = "baseline" not in methods and any(METHODS[method].refits for method in methods)
    return ["baseline", *methods] if is_implied else methods


class SetSizes(Section):
    train: Annotated[int, Field(ge=4)] = 2000
    eval: Annotated[int, Field(ge=4)] = 500
    track: Annotated[int, Field(ge=4)] = 100
    probe: BalancedCount = 100
    pool: BalancedCount = 200
    validation: BalancedCount = 200


class EvenSnapshots(Section):
    count: Count = 10
    # Further ones at the highest ratio, where a shortcut is often learned within the first tenth.
    steps: Several[Count] | None = None
    pooling: Literal["mean", "head"] = "mean"


class CdreProbe(LinearProbe):
    test_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    permutations: Count = 20
    deep_fraction: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    seed: Seed = 0


class CdreKeys(LinearProbe):
    weight: Several[Positive] = [0.1]
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    refit_every: Count = 10
    design: Several[Literal["crossed", "applied"]] = ["crossed"]


class JttKeys(Section):
    first_epochs: Count = 2
    upweight: Several[Positive] = [5.0]


class GroupDroKeys(Section):
    step_size: Several[Positive] = [0.01]


class PoeKeys(Section):
    clip: Several[Annotated[float, Field(gt=0, lt=0.5)]] = [0.01]


class RefitKeys(Section):
    C: Several[Positive] = list(STRENGTHS)


class ShortcutKeys(Section):
    label: str | None = Field(default=None, exclude_if=lambda label: label is None)


class RemovalKeys(Section):
    remove_first: bool = Field(default=False, exclude_if=lambda is_set: not is_set)


class CapitalizationKeys(ShortcutKeys, RemovalKeys):
    pass


class OverlapKeys(ShortcutKeys):
    threshold: Annotated[float, Field(ge=0, lt=1)] | None = None


class EntanglementExperiment(Experiment):
    """Models x shortcuts x ratios x methods x seeds."""

    source: SourceName = "synthetic"
    models: Several[Model] = [Model(id="distilbert/distilgpt2")]
    shortcuts: Several[Annotated[str, AfterValidator(one_of("shortcut", SHORTCUTS))]] = ["capitalization"]
    ratios: Several[Share] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    methods: Annotated[Several[MethodName], AfterValidator(_with_baseline)] = ["baseline"]
    sizes: SetSizes = SetSizes()
    snapshots: EvenSnapshots = EvenSnapshots()
    probe: CdreProbe = CdreProbe()
    cdre: CdreKeys = CdreKeys()
    jtt: JttKeys = JttKeys()
    groupdro: GroupDroKeys = GroupDroKeys()
    poe: PoeKeys = PoeKeys()
    refit: RefitKeys = RefitKeys()
    capitalization: CapitalizationKeys = CapitalizationKeys()
    speaker_prefix: RemovalKeys = RemovalKeys()
    lexical_overlap: OverlapKeys = OverlapKeys()

    @property
    def steps(self) -> int:
        rows_per_step = self.training.batch_size * self.training.accumulation
        return math.ceil(self.sizes.train / rows_per_step) * self.training.epochs

    @property
    def run_count(self) -> int:
        sections = [
            {} if METHODS[name].refits else self.options(METHODS[name].section) for name in self.methods
        ]
        runs = sum(
            math.prod(len(value) for value in keys.values() if isinstance(value, list)) for keys in sections
        )
        return runs * len(self.models) * len(self.shortcuts) * len(self.ratios) * len(self.seeds)

    def options(self, name: str | None) -> dict[str, Any]:
        """The section that has this name, if there is one."""
        section = getattr(self, name or "", None)
        return section.model_dump() if section else {}

    def candidates(self, method: str) -> list[dict[str, Any]]:
        """A method's options for each combination of its listed values. A refit tries them all in one job."""
        options = self.options(METHODS[method].section)
        if METHODS[method].refits:
            return [options]
        values = (value if isinstance(value, list) else [value] for value in options.values())
        return [dict(zip(options, combination, strict=True)) for combination in product(*values)]

    def conflict(self) -> str | None:
        source = SOURCES.get(self.source)  # a user's own is checked once it has been read
        if source and not source.positive:
            usable = ", ".join(name for name, source in SOURCES.items() if source.positive)
            return f"the source {self.source} is for `analysis: separability`. Choose from: {usable}."
        for shortcut in self.shortcuts:
            if shortcut in SHORTCUTS and SHORTCUTS[shortcut].needs_pairs and source and not source.has_pairs:
                return (
                    f"the shortcut {shortcut} compares two texts, but the source {self.source} has one. "
                    "Use `source: mnli`, or another shortcut."
                )
        regularises = any(METHODS[method].section == "cdre" for method in self.methods)
        if regularises and self.steps <= self.cdre.warmup_steps:
            return (
                f"training has {self.steps} optimiser steps, but cdre.warmup_steps is "
                f"{self.cdre.warmup_steps}, so the regulariser would never act. "
                "Lower cdre.warmup_steps, or raise sizes.train or training.epochs."
            )
        if regularises and self.training.batch_size < 3:
            return "the regulariser is a correlation over a batch. Set training.batch_size to 3 or more."
        if math.ceil(self.sizes.probe * self.probe.test_fraction) < 4:
            return (
                "the probes' held-out split needs a row from each of four groups. "
                "Raise sizes.probe or probe.test_fraction."
            )
        return None
