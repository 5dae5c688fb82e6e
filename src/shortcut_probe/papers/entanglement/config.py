"""The config keys of an entanglement experiment, and the settings that its own stages are given."""

import math
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.errors import suggest
from shortcut_probe.pipeline.config.own import CodeName, OwnMethod
from shortcut_probe.pipeline.config.schema import Count, Name, Positive, Section, Seed, Several, Share, one_of
from shortcut_probe.pipeline.config.study import Checkpoint, Experiment, LinearProbe, SourceName
from shortcut_probe.pipeline.registry import SHORTCUTS, STAGES
from shortcut_probe.pipeline.settings import Settings, Variant
from shortcut_probe.training.registry import ELSEWHERE, METHODS, STRENGTHS, method_entry

# Half of the rows for each label, and half of those for each value of the shortcut attribute.
BalancedCount = Annotated[int, Field(ge=20, multiple_of=4)]
# An own metric gets columns of its name, so it cannot have one of theirs.
TAKEN = {*STAGES, "cdre", "cka", "null_mean", "null_p95", "concept_accuracy", "shortcut_accuracy"}
TAKEN |= {"head_sensitivity", "experiment", "source", "shortcut", "model", "ratio", "method", "seed"}
TAKEN |= {"progress", "step", "design", "layer", "also_in"}


def _metric_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"'{name}' is not a usable name. Use letters, digits and '_'.")
    if name in TAKEN:
        raise ValueError(f"the tables use '{name}' already. Give yours another name.")
    return name


def _method_name(name: str) -> str:
    if name in (*METHODS, ELSEWHERE):
        raise ValueError(f"'{name}' is built in. Give yours another name.")
    return name


def _with_baseline(methods: list[str]) -> list[str]:
    """A refit starts from the baseline's run, so the tables show that too."""
    is_implied = "baseline" not in methods and any(method_entry(method).refits for method in methods)
    return ["baseline", *methods] if is_implied else methods


class TrainedElsewhere(Checkpoint):
    """How a fine-tuned model was trained, for its place in the tables."""

    ratio: Share | None = None
    seed: Seed | None = None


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


class LogitAdjustmentKeys(Section):
    strength: Several[Positive] = [1.0]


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
    models: Several[TrainedElsewhere] = [TrainedElsewhere(id="distilbert/distilgpt2")]
    shortcuts: Several[Annotated[str, AfterValidator(one_of("shortcut", SHORTCUTS))]] = ["capitalization"]
    ratios: Several[Share] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    methods: Annotated[Several[str], AfterValidator(_with_baseline)] = ["baseline"]
    own_methods: dict[Annotated[Name, AfterValidator(_method_name)], OwnMethod] = {}
    own_metrics: dict[Annotated[str, AfterValidator(_metric_name)], CodeName] = {}
    sizes: SetSizes = SetSizes()
    snapshots: EvenSnapshots = EvenSnapshots()
    probe: CdreProbe = CdreProbe()
    cdre: CdreKeys = CdreKeys()
    jtt: JttKeys = JttKeys()
    groupdro: GroupDroKeys = GroupDroKeys()
    poe: PoeKeys = PoeKeys()
    logit_adjustment: LogitAdjustmentKeys = LogitAdjustmentKeys()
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
        sections = [{} if method_entry(name).refits else self._settings(name) for name in self.methods]
        runs = sum(
            math.prod(len(value) for value in keys.values() if isinstance(value, list)) for keys in sections
        )
        return runs * len(self.models) * len(self.shortcuts) * len(self.ratios) * len(self.seeds)

    def options(self, name: str | None) -> dict[str, Any]:
        """The section that has this name, if there is one."""
        section = getattr(self, name or "", None)
        return section.model_dump() if section else {}

    def _settings(self, method: str) -> dict[str, Any]:
        if method in self.own_methods:
            return dict(self.own_methods[method].model_extra or {})
        return self.options(method_entry(method).section)

    def candidates(self, method: str) -> list[dict[str, Any]]:
        """A method's options for each combination of its listed values. A refit tries them all in one job."""
        options = self._settings(method)
        if method_entry(method).refits:
            return [options]
        values = (value if isinstance(value, list) else [value] for value in options.values())
        return [dict(zip(options, combination, strict=True)) for combination in product(*values)]

    def conflict(self) -> str | None:
        for method in self.methods:
            if method not in (known := [*METHODS, *self.own_methods]):
                return f"methods: there is no method '{method}'. {suggest(method, known)}"
        for model in self.models:
            if model.finetuned and self.methods != ["baseline"]:
                return (
                    f"{model.id} is fine-tuned already, so methods cannot apply to it. Give it an "
                    "experiment of its own, with `methods: [baseline]`."
                )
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
        regularises = any(method_entry(method).section == "cdre" for method in self.methods)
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


class DatasetSettings(Settings):
    labels: list[str]
    shortcut: Variant
    ratio: float
    seed: int
    sizes: dict[str, int]
    refits: bool = False
    edits: bool = False  # a method needs the training rows in every form


class ProbeSettings(Settings):
    C: float
    standardize: bool
    test_fraction: float
    permutations: int
    deep_fraction: float
    seed: int


class MetricSettings(Settings):
    code: str  # its hash
    deep_fraction: float


class RepairSettings(Settings):
    method: Variant
