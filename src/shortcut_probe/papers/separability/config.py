"""The config keys of a separability experiment, the sets that it can score, and its own stages' settings."""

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
from shortcut_probe.pipeline.settings import Settings

Rows = Annotated[
    Annotated[int, Field(ge=20)] | None, BeforeValidator(lambda value: None if value == "all" else value)
]

_STRESS = ["st_lm", "st_n", "st_wo", "st_nu"]
_NLI_SETS = ["mnli_m", "mnli_mm", "snli", "sick", "hans", *_STRESS]
DEFAULT_SETS = {"mnli": _NLI_SETS, "snli": _NLI_SETS, "qqp": ["qqp", "paws"]}
ORDINARY_SETS = {"mnli": ["mnli_m", "mnli_mm"], "snli": ["snli"], "qqp": ["qqp"]}  # like the training rows


@dataclass(frozen=True)
class EvaluationSet:
    title: str
    version: int
    source: str
    splits: tuple[str, ...]
    suffixes: tuple[str, str] = ("", "")  # added to the premise and the hypothesis


_MISMATCHED = ("validation_mismatched",)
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
    """That of a user's own source has its name, and its validation rows."""
    return ORDINARY_SETS.get(source, [source])


def _set_name(name: str) -> str:
    if name in EVALUATION_SETS or name in SOURCES or name.endswith("_train"):
        raise ValueError(f"the tables keep '{name}' for a built-in set. Give yours another name.")
    return name


class SampleSizes(Section):
    train: Rows = None
    eval: Rows = None
    track: Rows = None
    project: Rows = 30_000


class EvaluationTokens(TokenKeys):
    eval_length: Annotated[int, Field(ge=8)] = 256


class LongTraining(Training):
    epochs: Count = 5
    accumulation: Count = 1
    weight_decay: Annotated[float, Field(ge=0)] = 0.02


class PeriodicSnapshots(Section):
    every: Count | None = None
    sets: Several[str] | None = None


class LsProbe(LinearProbe):
    folds: Annotated[int, Field(ge=2)] = 5
    layers: Literal["last", "all"] = "last"
    controls: bool = True
    seed: Seed = 0


class FewLabelsKeys(Section):
    challenge: str | None = None
    ordinary: str | None = None
    labels: Several[Annotated[int, Field(ge=12)]] = [16, 32, 64, 128, 256, 512, 1024]
    draws: Count = 5


class SeparabilityExperiment(Experiment):
    """Models x selections x fractions x seeds, each scored on every evaluation set."""

    source: SourceName = "mnli"
    models: Several[Checkpoint] = [Checkpoint(id="distilbert/distilbert-base-uncased")]
    selections: Several[Literal["all", "balanced", "random"]] = ["all"]
    fractions: Several[Annotated[Share, Field(gt=0)]] = [1.0]
    challenge_sets: dict[Annotated[Name, AfterValidator(_set_name)], ChallengeSet] = {}
    evaluate: Several[str] | None = None
    project: str | None = None
    sizes: SampleSizes = SampleSizes()
    tokens: EvaluationTokens = EvaluationTokens()
    training: LongTraining = LongTraining()
    snapshots: PeriodicSnapshots = PeriodicSnapshots()
    probe: LsProbe = LsProbe()
    repair: FewLabelsKeys = FewLabelsKeys()

    @property
    def run_count(self) -> int:
        return len(self.models) * len(self.selections) * len(self.fractions) * len(self.seeds)

    @property
    def sets(self) -> list[str]:
        return self.evaluate or self._usable_sets

    @property
    def _usable_sets(self) -> list[str]:
        return [*DEFAULT_SETS.get(self.source, [self.source]), *self.challenge_sets]

    @property
    def tracked_sets(self) -> list[str]:
        return (self.snapshots.sets or self.sets) if self.snapshots.every else []

    @property
    def repair_sets(self) -> dict[str, str]:
        ordinary = self.repair.ordinary or ordinary_sets(self.source)[0]
        return {"challenge": self.repair.challenge, "ordinary": ordinary} if self.repair.challenge else {}

    def conflict(self) -> str | None:
        if self.source in SOURCES and self.source not in DEFAULT_SETS:
            return (
                f"this analysis fine-tunes on {', '.join(DEFAULT_SETS)} or your own `sources`, not on "
                f"{self.source}. Change `source`."
            )
        if self.source not in SOURCES and self.source in (*EVALUATION_SETS, *self.challenge_sets):
            return (
                f"'{self.source}' names both a source and an evaluation set. Give your source another name."
            )
        for name in (
            *self.sets,
            *self.tracked_sets,
            *self.repair_sets.values(),
            *filter(None, [self.project]),
        ):
            if name not in (*self._usable_sets, *EVALUATION_SETS):
                return f"there is no evaluation set '{name}'. {suggest(name, self._usable_sets)}"
            # The labels of a user's own source are compared once it has been read.
            if name not in self._usable_sets and self.source in SOURCES:
                return (
                    f"a model of {source_title(self.source)} cannot answer the set {name}, which has other "
                    f"labels. Choose from: {', '.join(self._usable_sets)}."
                )
        if self.repair != FewLabelsKeys() and not self.repair.challenge:
            return "`repair` has keys, but no set to repair. Set repair.challenge, for example to hans."
        if self.repair_sets and self.repair_sets["ordinary"] not in ordinary_sets(self.source):
            return (
                "repair.ordinary must be like the training rows. Choose from: "
                f"{', '.join(ordinary_sets(self.source))}."
            )
        if self.repair.challenge in ordinary_sets(self.source):
            return (
                f"repair.challenge is {self.repair.challenge}, which is like the training rows. Choose "
                "another set."
            )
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


class TrainingSetSettings(Settings):
    rows: int | None
    labels: list[str]
    selection: str
    fraction: float
    seed: int


class EvaluationSetSettings(Settings):
    set: str
    suffixes: list[str]
    rows: int | None
    # Of a user's own rows:
    split: str | None = None
    labels: dict[str, str] = {}  # the file's -> the task's
    subcase: str | None = None


class LsSettings(Settings):
    C: float
    folds: int
    seed: int
    standardize: bool = True


class FewLabelsSettings(Settings):
    labels: list[int]
    draws: int
