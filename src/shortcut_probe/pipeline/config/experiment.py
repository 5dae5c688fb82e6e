"""The config keys of an experiment, which is one grid of runs. docs/configuration.md describes each.

A *run* is a model, its training rows, a method and a seed. Its rows are either drawn so that a *cue* points
at the label in a given *ratio* of them, or *natural*, which means as the source has them. The keys are the
same under every analysis. The defaults here are those of the entanglement analysis.
"""

import math
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainSerializer, WrapValidator

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config import methods as keys
from shortcut_probe.pipeline.config.evaluation_sets import DEFAULT_SETS, EVALUATION_SETS, ordinary_sets
from shortcut_probe.pipeline.config.own import ChallengeSet, CodeName, OwnMethod
from shortcut_probe.pipeline.config.schema import AnyNumberOf, Name, Section, Seed, Several, Share, one_of
from shortcut_probe.pipeline.config.sections import (
    ALL,
    FewLabelsKeys,
    InterventionKeys,
    ProbeKeys,
    SetSizes,
    SnapshotKeys,
    TokenKeys,
    TrainingKeys,
)
from shortcut_probe.pipeline.config.study import SourceName, StudyModel
from shortcut_probe.pipeline.registry import NATURAL, SHORTCUTS, STAGES
from shortcut_probe.training.registry import METHODS, UNTRAINED_METHODS, method_entry

# A user's own metric gets columns and job roles of its name, so it cannot be one of these, or a stage's.
BUILT_IN_COLUMNS = {
    *("experiment", "source", "shortcut", "model", "ratio", "method", "seed", "also_in"),
    *("selection", "fraction", "progress", "step", "design", "layer"),
    *("cdre", "null_mean", "null_p95", "concept_accuracy", "shortcut_accuracy", "cka", "head_sensitivity"),
}


def _check_metric_name(name: str) -> str:
    """Return the name of a user's own metric, or raise an error if it cannot name a column."""
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"'{name}' is not a usable name. Use letters, digits and '_'.")
    if name in BUILT_IN_COLUMNS or name in STAGES:
        raise ValueError(f"the tables use '{name}' already. Give your metric another name.")
    return name


def _check_method_name(name: str) -> str:
    """Return the name of a user's own method, or raise an error if a built-in method has it."""
    if name in METHODS or name in UNTRAINED_METHODS:
        raise ValueError(f"'{name}' is built in. Give your method another name.")
    return name


def _with_baseline(methods: list[str]) -> list[str]:
    """Add the baseline if a method only refits its head. It is trained anyway, so the tables show it too."""
    is_implied = "baseline" not in methods and any(method_entry(method).refits for method in methods)
    return ["baseline", *methods] if is_implied else methods


def _check_set_name(name: str) -> str:
    """Return the name of a user's challenge set, unless the tables could mistake it for a built-in one."""
    if name in EVALUATION_SETS or name in SOURCES or name.endswith("_train"):
        raise ValueError(f"the name '{name}' is reserved for a built-in set. Give your set another name.")
    return name


def _check_ratio(value: Any, as_share: Any) -> Any:
    """Accept the word "natural", and check anything else as a share."""
    if isinstance(value, str) and value.isalpha() and value != NATURAL:
        raise ValueError(f"a ratio is a share from 0 to 1, or `{NATURAL}`. It is not '{value}'.")
    return value if value == NATURAL else as_share(value)


def _as_written(ratio: Any) -> Any:
    return ratio


Ratio = Annotated[Share, WrapValidator(_check_ratio), PlainSerializer(_as_written)]  # a share, or NATURAL
ShortcutName = Annotated[str, AfterValidator(one_of("shortcut", SHORTCUTS))]


class Experiment(Section):
    """A grid of runs: models x shortcuts x training rows x methods x seeds.

    The training rows are one of the `ratios`. Natural rows are one of the `selections`, at one of the
    `fractions`. The selection "balanced" keeps equally many rows of each label at each level of word overlap,
    and "random" keeps as many rows at random.
    """

    source: SourceName = "synthetic"
    nli_classes: Annotated[int, Field(ge=2, le=3)] = (
        2  # with 2, MNLI and SNLI are entailment against the rest
    )
    models: Several[StudyModel] = [StudyModel(id="distilbert/distilgpt2")]
    # With None, the runs have a cue only if something needs one. Planning replaces it by a list.
    shortcuts: AnyNumberOf[ShortcutName] | None = ["capitalization"]
    ratios: Several[Ratio] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    selections: Several[Literal["all", "balanced", "random"]] = ["all"]
    fractions: Several[Annotated[Share, Field(gt=0)]] = [1.0]
    methods: Annotated[Several[str], AfterValidator(_with_baseline)] = ["baseline"]
    seeds: Several[Seed] = [42]

    own_methods: dict[Annotated[Name, AfterValidator(_check_method_name)], OwnMethod] = {}
    own_metrics: dict[Annotated[str, AfterValidator(_check_metric_name)], CodeName] = {}
    challenge_sets: dict[Annotated[Name, AfterValidator(_check_set_name)], ChallengeSet] = {}
    evaluate: AnyNumberOf[str] | None = None  # see `sets`
    project: str | None = None  # the challenge set for the PCA figures

    precision: Literal["auto", "fp32"] = "auto"
    sizes: SetSizes = SetSizes()
    tokens: TokenKeys = TokenKeys()
    training: TrainingKeys = TrainingKeys()
    snapshots: SnapshotKeys = SnapshotKeys()
    probe: ProbeKeys = ProbeKeys()
    intervention: InterventionKeys = InterventionKeys()
    repair: FewLabelsKeys = FewLabelsKeys()

    # These are the sections of the methods and shortcuts that have these names.
    cdre: keys.CdreKeys = keys.CdreKeys()
    jtt: keys.JttKeys = keys.JttKeys()
    groupdro: keys.GroupDroKeys = keys.GroupDroKeys()
    poe: keys.PoeKeys = keys.PoeKeys()
    logit_adjustment: keys.LogitAdjustmentKeys = keys.LogitAdjustmentKeys()
    refit: keys.RefitKeys = keys.RefitKeys()
    capitalization: keys.CapitalizationKeys = keys.CapitalizationKeys()
    speaker_prefix: keys.RemovalKeys = keys.RemovalKeys()
    lexical_overlap: keys.OverlapKeys = keys.OverlapKeys()

    @property
    def run_count(self) -> int:
        """The most runs that the grid can have. They are counted without a list, since a grid may be huge."""
        candidates = sum(map(self.candidate_count, self.methods))
        row_choices = len(self.ratios) * len(self.selections) * len(self.fractions)
        return candidates * row_choices * len(self.models) * len(self.shortcuts or [None]) * len(self.seeds)

    def is_trained(self, model: StudyModel) -> bool:
        """Return whether the study trains this model. Otherwise it measures the model as it is."""
        return self.training.epochs > 0 and not model.has_head

    @property
    def drawn_ratios(self) -> list[float]:
        """The ratios at which training rows are drawn, which are all but the natural one."""
        return [ratio for ratio in self.ratios if ratio != NATURAL]

    def steps(self, rows: int) -> int:
        """Return the number of optimiser steps in a run on this many training rows."""
        rows_per_step = self.training.batch_size * self.training.accumulation
        return math.ceil(rows / rows_per_step) * self.training.epochs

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

    def candidate_count(self, method: str) -> int:
        """Return how many models are trained for a method, with every learning rate and setting."""
        options = {} if method_entry(method).refits else self._method_options(method)
        settings = math.prod(len(value) for value in options.values() if isinstance(value, list))
        return settings * len(self.training.learning_rate)

    @property
    def regularises(self) -> bool:
        """Whether one of the methods is the CDRE regulariser, or its adaptive variant."""
        return any(method_entry(method).section == "cdre" for method in self.methods)

    @property
    def has_refits(self) -> bool:
        """Whether one of the methods only gives the baseline's model a new last layer."""
        return any(method_entry(method).refits for method in self.methods)

    @property
    def usable_sets(self) -> list[str]:
        """The evaluation sets that go with the source, and the user's own challenge sets."""
        return [*DEFAULT_SETS.get(self.source, [self.source]), *self.challenge_sets]

    @property
    def sets(self) -> list[str]:
        """The evaluation sets that each final model is scored on. By default they are the user's own."""
        if self.evaluate is None:
            return list(self.challenge_sets)
        if self.evaluate == [ALL] and ALL not in self.challenge_sets:
            return self.usable_sets
        return self.evaluate

    @property
    def tracked_sets(self) -> list[str]:
        """The evaluation sets that are scored at every snapshot.

        Snapshots that serve a cue do not score them unasked, since adding a set would then train a run again.
        """
        are_for_sets = self.snapshots.every or (self.snapshots.are_asked_for and not self.shortcuts)
        return self.snapshots.sets or (self.sets if are_for_sets else [])

    @property
    def repair_sets(self) -> dict[str, str]:
        """The "challenge" and the "ordinary" set of the head refit. Empty if no refit is asked for."""
        if not self.repair.challenge:
            return {}
        ordinary = self.repair.ordinary or ordinary_sets(self.source)[0]
        return {"challenge": self.repair.challenge, "ordinary": ordinary}

    @property
    def named_sets(self) -> list[str]:
        """Every evaluation set that is used for any purpose."""
        projected = [self.project] if self.project else []
        return [*self.sets, *self.repair_sets.values(), *self.tracked_sets, *projected]
