"""The config keys of an entanglement experiment, and the settings that its own stages are given.

A `Section` is a block of the config file, and docs/configuration.md lists its keys. A `Several` key takes one
value or a list. A `Settings` class holds what decides one job's result, so its fields are cache keys.
"""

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
from shortcut_probe.training.registry import EXTERNAL_METHOD, METHODS, REFIT_C_VALUES, method_entry

# Half of the rows for each label, and half of those for each value of the shortcut attribute.
BalancedCount = Annotated[int, Field(ge=20, multiple_of=4)]
# A user's own metric gets columns and job roles of its name, so it cannot be one of these, or a stage's.
BUILT_IN_COLUMNS = {
    *("experiment", "source", "shortcut", "model", "ratio", "method", "seed", "also_in"),
    *("progress", "step", "design", "layer"),
    *("cdre", "null_mean", "null_p95", "concept_accuracy", "shortcut_accuracy", "cka", "head_sensitivity"),
}
MIN_REGULARISED_BATCH = 3  # rows. The penalty is a correlation, which is always 1 or -1 over two.
PROBE_GROUPS = 4  # two values of the label, times two of the shortcut


def _check_metric_name(name: str) -> str:
    """Return the name of a user's own metric, or raise an error if it cannot name a column."""
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"'{name}' is not a usable name. Use letters, digits and '_'.")
    if name in BUILT_IN_COLUMNS or name in STAGES:
        raise ValueError(f"the tables use '{name}' already. Give your metric another name.")
    return name


def _check_method_name(name: str) -> str:
    """Return the name of a user's own method, or raise an error if a built-in method has it."""
    if name in (*METHODS, EXTERNAL_METHOD):
        raise ValueError(f"'{name}' is built in. Give your method another name.")
    return name


def _with_baseline(methods: list[str]) -> list[str]:
    """Add the baseline if a method only refits its head. It is trained anyway, so the tables show it too."""
    is_implied = "baseline" not in methods and any(method_entry(method).refits for method in methods)
    return ["baseline", *methods] if is_implied else methods


class TrainedElsewhere(Checkpoint):
    """A model of the study. If it is fine-tuned already, `ratio` and `seed` place it in the tables."""

    ratio: Share | None = None
    seed: Seed | None = None


class SetSizes(Section):
    """The number of rows in each set. `sets.py` says what the sets are for."""

    train: Annotated[int, Field(ge=4)] = 2000
    eval: Annotated[int, Field(ge=4)] = 500
    track: Annotated[int, Field(ge=4)] = 100
    probe: BalancedCount = 100
    pool: BalancedCount = 200
    validation: BalancedCount = 200


class EvenSnapshots(Section):
    """When the model is measured during training, and how each text's states are pooled for the probes."""

    count: Count = 10
    # Further snapshots at the highest ratio, where a shortcut is often learned in the first 10% of steps.
    steps: Several[Count] | None = None
    pooling: Literal["mean", "head"] = "mean"


class CdreProbe(LinearProbe):
    """The two linear probes, for the label and for the shortcut, whose weights CDRE compares."""

    test_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    permutations: Count = 20  # the shuffles of the shortcut that give CDRE's null
    deep_fraction: Annotated[float, Field(gt=0, le=1)] = 1 / 3  # the share of layers that count as deep
    seed: Seed = 0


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


class EntanglementExperiment(Experiment):
    """A grid of runs: models x shortcuts x ratios x methods x seeds.

    The keys from `cdre` on are the sections of the methods and shortcuts that have those names.
    """

    source: SourceName = "synthetic"
    models: Several[TrainedElsewhere] = [TrainedElsewhere(id="distilbert/distilgpt2")]
    shortcuts: Several[Annotated[str, AfterValidator(one_of("shortcut", SHORTCUTS))]] = ["capitalization"]
    ratios: Several[Share] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    methods: Annotated[Several[str], AfterValidator(_with_baseline)] = ["baseline"]
    own_methods: dict[Annotated[Name, AfterValidator(_check_method_name)], OwnMethod] = {}
    own_metrics: dict[Annotated[str, AfterValidator(_check_metric_name)], CodeName] = {}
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
        """The number of optimiser steps in one run."""
        rows_per_step = self.training.batch_size * self.training.accumulation
        return math.ceil(self.sizes.train / rows_per_step) * self.training.epochs

    @property
    def run_count(self) -> int:
        """The number of runs in the grid. It is counted without listing them, since a grid may be huge."""
        candidates = 0
        for method in self.methods:
            options = {} if method_entry(method).refits else self._method_options(method)
            candidates += math.prod(len(value) for value in options.values() if isinstance(value, list))
        return candidates * len(self.models) * len(self.shortcuts) * len(self.ratios) * len(self.seeds)

    def options(self, name: str | None) -> dict[str, Any]:
        """Return the keys of the section that has this name. They are empty if there is no such section."""
        section = getattr(self, name or "", None)
        return section.model_dump() if section else {}

    def _method_options(self, method: str) -> dict[str, Any]:
        """Return a method's settings as the config gives them. A value may be a list of several to try."""
        if method in self.own_methods:
            return dict(self.own_methods[method].model_extra or {})
        return self.options(method_entry(method).section)

    def candidates(self, method: str) -> list[dict[str, Any]]:
        """Return a method's settings for each combination of the values that are listed for them.

        A method that only refits the head keeps its lists, because it tries all their values in one job.
        """
        options = self._method_options(method)
        if method_entry(method).refits:
            return [options]
        values = (value if isinstance(value, list) else [value] for value in options.values())
        return [dict(zip(options, combination, strict=True)) for combination in product(*values)]

    def conflict(self) -> str | None:
        """Return the message for the first keys that do not fit together, or None if all do."""
        known_methods = [*METHODS, *self.own_methods]
        for method in self.methods:
            if method not in known_methods:
                return f"methods: there is no method '{method}'. {suggest(method, known_methods)}"
        for model in self.models:
            if model.finetuned and self.methods != ["baseline"]:
                return (
                    f"{model.id} is fine-tuned already, so methods cannot apply to it. Give it an "
                    "experiment of its own, with `methods: [baseline]`."
                )
        source = SOURCES.get(self.source)  # a user's own source is checked once it has been read
        if source and not source.positive:
            usable = ", ".join(name for name, entry in SOURCES.items() if entry.positive)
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
        if regularises and self.training.batch_size < MIN_REGULARISED_BATCH:
            return (
                "the regulariser is a correlation over a batch. "
                f"Set training.batch_size to {MIN_REGULARISED_BATCH} or more."
            )
        if math.ceil(self.sizes.probe * self.probe.test_fraction) < PROBE_GROUPS:
            return (
                "the probes' held-out split needs a row from each of the four groups of label and shortcut. "
                "Raise sizes.probe or probe.test_fraction."
            )
        return None
