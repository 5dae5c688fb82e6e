"""The config keys of a separability experiment, the sets that it can score, and its stages' settings.

A model is fine-tuned on a *source* and scored on *evaluation sets*. Its *ordinary* sets are like its training
rows, and the others are challenge sets. docs/configuration.md describes each key. The classes that derive
from `Settings` are what a job is told, and their fields make up its cache key.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shortcut_probe.data.sources import SOURCES, source_title
from shortcut_probe.errors import suggest
from shortcut_probe.pipeline.config.own import ChallengeSet
from shortcut_probe.pipeline.config.schema import Count, Name, Section, Seed, Several, Share
from shortcut_probe.pipeline.config.study import (
    Checkpoint,
    Experiment,
    LinearProbe,
    SourceName,
    TokenKeys,
    Training,
)

# The size of a random sample of rows. The config's "all" becomes None.
SampleSize = Annotated[
    Annotated[int, Field(ge=20)] | None, BeforeValidator(lambda value: None if value == "all" else value)
]

_NLI_SETS = ["mnli_m", "mnli_mm", "snli", "sick", "hans", "st_lm", "st_n", "st_wo", "st_nu"]
# For each built-in source: all the sets that its models can answer, and those that are like its rows.
DEFAULT_SETS = {"mnli": _NLI_SETS, "snli": _NLI_SETS, "qqp": ["qqp", "paws"]}
ORDINARY_SETS = {"mnli": ["mnli_m", "mnli_mm"], "snli": ["snli"], "qqp": ["qqp"]}


@dataclass(frozen=True)
class EvaluationSet:
    """How an evaluation set is made from the splits of a source."""

    title: str
    version: int  # part of the set's cache key
    source: str
    splits: tuple[str, ...]
    suffixes: tuple[str, str] = ("", "")  # added to the premise and the hypothesis


_MISMATCHED = ("validation_mismatched",)
# "st" is the Stress Test: length mismatch, negation, word overlap and numerical reasoning.
EVALUATION_SETS = {
    "mnli_m": EvaluationSet("MNLI-m", 1, "mnli", ("validation_matched",)),
    "mnli_mm": EvaluationSet("MNLI-mm", 1, "mnli", _MISMATCHED),
    "snli": EvaluationSet("SNLI", 1, "snli", ("validation",)),
    "sick": EvaluationSet("SICK", 1, "sick", ("train", "validation", "test")),
    "hans": EvaluationSet("HANS", 1, "hans", ("validation",)),
    "st_lm": EvaluationSet("ST-LM", 1, "mnli", _MISMATCHED, (5 * " and true is true", "")),
    "st_n": EvaluationSet("ST-N", 1, "mnli", _MISMATCHED, ("", " and false is not true")),
    "st_wo": EvaluationSet("ST-WO", 1, "mnli", _MISMATCHED, ("", " and true is true")),
    "st_nu": EvaluationSet("ST-NU", 1, "stress_test", ("numerical",)),
    "qqp": EvaluationSet("QQP", 1, "qqp", ("validation",)),
    "paws": EvaluationSet("PAWS", 1, "paws", ("train",)),
}


def ordinary_sets(source: str) -> list[str]:
    """Return the sets that are like a source's training rows.

    A user's own source has one such set, which has the source's name and holds its validation rows.
    """
    return ORDINARY_SETS.get(source, [source])


def _require_free_name(name: str) -> str:
    """Return the name of a user's challenge set, unless the tables could mistake it for a built-in one."""
    if name in EVALUATION_SETS or name in SOURCES or name.endswith("_train"):
        raise ValueError(f"the name '{name}' is reserved for a built-in set. Give your set another name.")
    return name


class SampleSizes(Section):
    """The keys under `sizes`: how many rows to use for each purpose."""

    train: SampleSize = None
    eval: SampleSize = None  # of each evaluation set
    track: SampleSize = None  # of each set that is scored at every snapshot
    project: SampleSize = 30_000  # training rows in the PCA figures


class EvaluationTokens(TokenKeys):
    """The keys under `tokens`. Evaluation has its own limit, so that what a stress test adds is not cut."""

    eval_length: Annotated[int, Field(ge=8)] = 256


class LongTraining(Training):
    """The keys under `training`, with this study's defaults."""

    epochs: Count = 5
    accumulation: Count = 1
    weight_decay: Annotated[float, Field(ge=0)] = 0.02


class PeriodicSnapshots(Section):
    """The keys under `snapshots`: the steps between measurements during training, and the sets to measure."""

    every: Count | None = None
    sets: Several[str] | None = None


class LsProbe(LinearProbe):
    """The keys under `probe`, for the probe whose accuracy is linear separability (LS)."""

    folds: Annotated[int, Field(ge=2)] = 5
    layers: Literal["last", "all"] = "last"
    controls: bool = True  # whether to probe the untuned encoder and a bag of words too
    seed: Seed = 0


class FewLabelsKeys(Section):
    """The keys under `repair`, which refit a model's head on a few labelled rows of a challenge set."""

    challenge: str | None = None
    ordinary: str | None = None  # the set that is mixed in, and whose accuracy should be kept
    labels: Several[Annotated[int, Field(ge=12)]] = [16, 32, 64, 128, 256, 512, 1024]
    draws: Count = 5  # repeats, each with other rows


class SeparabilityExperiment(Experiment):
    """A run for each model, selection, fraction and seed, which is scored on every evaluation set.

    The selection "balanced" keeps equally many training rows of each label at each level of word overlap, and
    "random" keeps as many rows at random. A run is then trained on a fraction of the selected rows.
    """

    source: SourceName = "mnli"
    models: Several[Checkpoint] = [Checkpoint(id="distilbert/distilbert-base-uncased")]
    selections: Several[Literal["all", "balanced", "random"]] = ["all"]
    fractions: Several[Annotated[Share, Field(gt=0)]] = [1.0]
    challenge_sets: dict[Annotated[Name, AfterValidator(_require_free_name)], ChallengeSet] = {}
    evaluate: Several[str] | None = None
    project: str | None = None  # the challenge set for the PCA figures
    sizes: SampleSizes = SampleSizes()
    tokens: EvaluationTokens = EvaluationTokens()
    training: LongTraining = LongTraining()
    snapshots: PeriodicSnapshots = PeriodicSnapshots()
    probe: LsProbe = LsProbe()
    repair: FewLabelsKeys = FewLabelsKeys()

    @property
    def run_count(self) -> int:
        """The number of runs in the grid. A finished checkpoint is counted for each seed, but has one run."""
        return len(self.models) * len(self.selections) * len(self.fractions) * len(self.seeds)

    @property
    def sets(self) -> list[str]:
        """The sets that each final model is scored on."""
        return self.evaluate or self._usable_sets

    @property
    def _usable_sets(self) -> list[str]:
        """The sets that go with the source, and the user's own challenge sets."""
        return [*DEFAULT_SETS.get(self.source, [self.source]), *self.challenge_sets]

    @property
    def tracked_sets(self) -> list[str]:
        """The sets that are scored at every snapshot."""
        if not self.snapshots.every:
            return []
        return self.snapshots.sets or self.sets

    @property
    def repair_sets(self) -> dict[str, str]:
        """The "challenge" and the "ordinary" set of the head refit. Empty if no refit is asked for."""
        if not self.repair.challenge:
            return {}
        ordinary = self.repair.ordinary or ordinary_sets(self.source)[0]
        return {"challenge": self.repair.challenge, "ordinary": ordinary}

    def conflict(self) -> str | None:
        """Return a message about the first keys that do not fit together, or None if all of them do."""
        return self._set_conflict() or self._repair_conflict() or self._training_conflict()

    def _set_conflict(self) -> str | None:
        """Return a message if the source cannot be used, or if a named set is unknown or does not suit it."""
        is_built_in = self.source in SOURCES
        if is_built_in and self.source not in DEFAULT_SETS:
            return (
                f"this analysis fine-tunes on {', '.join(DEFAULT_SETS)} or your own `sources`, not on "
                f"{self.source}. Change `source`."
            )
        if not is_built_in and self.source in (*EVALUATION_SETS, *self.challenge_sets):
            return (
                f"'{self.source}' names both a source and an evaluation set. Give your source another name."
            )
        names = [*self.sets, *self.tracked_sets, *self.repair_sets.values()]
        if self.project:
            names.append(self.project)
        for name in names:
            if name in self._usable_sets:
                continue
            if name not in EVALUATION_SETS:
                return f"there is no evaluation set '{name}'. {suggest(name, self._usable_sets)}"
            # The labels of a user's own source are compared with the set's once it has been read.
            if is_built_in:
                return (
                    f"a model of {source_title(self.source)} cannot answer the set {name}, which has other "
                    f"labels. Choose from: {', '.join(self._usable_sets)}."
                )
        return None

    def _repair_conflict(self) -> str | None:
        """Return a message if a head refit is asked for, but lacks a challenge set or an ordinary set."""
        ordinary = ordinary_sets(self.source)
        if self.repair != FewLabelsKeys() and not self.repair.challenge:
            return "`repair` has keys, but no set to repair. Set repair.challenge, for example to hans."
        if self.repair_sets and self.repair_sets["ordinary"] not in ordinary:
            return f"repair.ordinary must be like the training rows. Choose from: {', '.join(ordinary)}."
        if self.repair.challenge in ordinary:
            return (
                f"repair.challenge is {self.repair.challenge}, which is like the training rows. Choose "
                "another set."
            )
        return None

    def _training_conflict(self) -> str | None:
        """Return a message if a key about training would have no effect."""
        if self.snapshots.sets and not self.snapshots.every:
            return "snapshots.sets is set, but no snapshots are taken. Set snapshots.every."
        varies_training = self.selections != ["all"] or self.fractions != [1] or self.snapshots.every
        for model in self.models:
            if model.finetuned and varies_training:
                return (
                    f"{model.id} is fine-tuned already, so selections, fractions and snapshots cannot apply "
                    "to it. Give it an experiment of its own."
                )
        return None
