"""The keys of an entanglement experiment."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from shortcut_probe.study.config import Experiment, LinearProbe, Model, SourceName
from shortcut_probe.study.registry import METHODS, SHORTCUTS, SOURCES
from shortcut_probe.study.schema import Count, Positive, Section, Seed, Several, Share, one_of

# Half of the rows for each label, and half of those for each value of the shortcut attribute.
BalancedCount = Annotated[int, Field(ge=20, multiple_of=4)]


class Sizes(Section):
    train: Annotated[int, Field(ge=4)] = 2000
    eval: Annotated[int, Field(ge=4)] = 500
    track: Annotated[int, Field(ge=4)] = 100
    probe: BalancedCount = 100
    pool: BalancedCount = 200


class Snapshots(Section):
    count: Count = 10
    pooling: Literal["mean", "head"] = "mean"


class Probe(LinearProbe):
    test_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    permutations: Count = 20
    deep_fraction: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    seed: Seed = 0


class Cdre(LinearProbe):
    weight: Positive = 0.1
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    refit_every: Count = 10
    design: Literal["crossed", "applied"] = "crossed"


class Jtt(Section):
    first_epochs: Count = 2
    upweight: Positive = 5.0


class Cue(Section):
    label: str | None = Field(default=None, exclude_if=lambda label: label is None)


class LexicalOverlap(Cue):
    threshold: Annotated[float, Field(ge=0, lt=1)] | None = None


class Entanglement(Experiment):
    """Models x shortcuts x ratios x methods x seeds."""

    source: SourceName = "synthetic"
    models: Several[Model] = [Model(id="distilbert/distilgpt2")]
    shortcuts: Several[Annotated[str, AfterValidator(one_of("shortcut", SHORTCUTS))]] = ["capitalization"]
    ratios: Several[Share] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    methods: Several[Annotated[str, AfterValidator(one_of("method", METHODS))]] = ["baseline"]
    sizes: Sizes = Sizes()
    snapshots: Snapshots = Snapshots()
    probe: Probe = Probe()
    cdre: Cdre = Cdre()
    jtt: Jtt = Jtt()
    capitalization: Cue = Cue()
    lexical_overlap: LexicalOverlap = LexicalOverlap()

    @property
    def steps(self) -> int:
        rows_per_step = self.training.batch_size * self.training.accumulation
        return math.ceil(self.sizes.train / rows_per_step) * self.training.epochs

    def options(self, name: str) -> dict[str, Any]:
        """The settings of a method or a shortcut: the section that has its name, if there is one."""
        section = getattr(self, name, None)
        return section.model_dump() if section else {}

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
        if "cdre" in self.methods and self.steps <= self.cdre.warmup_steps:
            return (
                f"training has {self.steps} optimiser steps, but cdre.warmup_steps is "
                f"{self.cdre.warmup_steps}, so the regulariser would never act. "
                "Lower cdre.warmup_steps, or raise sizes.train or training.epochs."
            )
        if "cdre" in self.methods and self.training.batch_size < 3:
            return "the regulariser is a correlation over a batch. Set training.batch_size to 3 or more."
        if math.ceil(self.sizes.probe * self.probe.test_fraction) < 4:
            return (
                "the probes' held-out split needs a row from each of four groups. "
                "Raise sizes.probe or probe.test_fraction."
            )
        return None
