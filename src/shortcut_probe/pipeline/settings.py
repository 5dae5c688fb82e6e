"""The settings of every stage.

A job's cache key is the hash of its settings. So if a field is renamed here, every user's cached jobs run
again. The classes under `config/` describe what the user writes, and `runs/` derives these from those.
"""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_serializer

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.sections import Training


class Settings(BaseModel):
    """All that decides a job's result.

    The declared fields are what the stage reads. Extra entries are allowed, and only serve to change the
    key, such as the key of an input job.
    """

    model_config = ConfigDict(extra="allow", frozen=True)

    @model_serializer(mode="wrap")
    def _dump_given_fields(self, dump: Any) -> dict[str, Any]:
        """Dump only the fields that were given, so that adding a field with a default changes no key."""
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}


class Variant(Settings):
    """A training method or a shortcut, with its options and the version of its code."""

    name: str
    version: int
    options: dict[str, Any]
    code: str | None = None  # the hash of a user's method, or of what the functions of a user's cue return
    needs: str | None = None  # the extra labels that a user's method asks for


class FetchSettings(Settings):
    """The settings of `fetch_model` and `fetch_data`."""

    source: str = ""  # a data set's name
    id: str = ""  # the repository on the hub
    revision: str = ""
    splits: list[str] | None = None  # see `wanted_splits`
    random: bool = False  # whether to make random weights in the model's shape, and download none


class TokenSettings(Settings):
    """How a row becomes tokens."""

    max_length: int  # in tokens
    pair_template: str = "{text}\n{text_pair}"  # joins the two texts of a pair for a decoder


class ModelSettings(Settings):
    """What every job that loads a model is told."""

    model: str  # the key of the model's `fetch_model` job
    tokens: TokenSettings
    labels: list[str] = []  # empty for a user's own source, which has not been read yet
    # None gives the model a new head. A mapping keeps its own head, and renames the head's labels to ours.
    head: dict[str, str] | None = None
    # With a prompt, the model is a language model that answers it, and `head` renames the answer words.
    prompt: str | None = None
    seed: int = 0
    precision: Literal["auto", "fp32"] = "auto"  # "auto" is bf16 where the hardware has it


class CheckSettings(ModelSettings):
    """The settings of `check`, which tries a model before anything is trained."""

    shortcut: Variant | None = None
    eval_length: int = 0  # the token limit in evaluation, where the analysis has one of its own
    # These two are for a checkpoint that was fine-tuned elsewhere.
    is_like_training: bool = False  # whether the source's rows are like those that it was tuned on
    may_merge: bool = False  # whether all of its evaluation sets have two labels, as HANS has


class FinetuneSettings(ModelSettings):
    """The settings of a training run. A snapshot is the model at one step of the run."""

    method: Variant
    training: Training
    snapshots: int | dict[str, int]  # how many to take, or {"every": steps}
    extra_snapshots: list[int] = []  # further steps at which to take one
    fp32_snapshots: bool = False  # see early_snapshots.py


class ExtractSettings(ModelSettings):
    """The settings of a job that runs a model on rows, and stores its predictions and hidden states."""

    class Part(Settings):
        """Some sets of rows, and which of their hidden states to store."""

        input: str  # the role of the input job that has the rows
        sets: list[str]
        layers: Literal["none", "last", "all", "readout"]
        pooling: str  # how a text's token states become one vector

    readings: list[Part]


class InterveneSettings(ModelSettings):
    """The settings of an `intervene` job, which erases a direction from one layer at a time."""

    layers: int | None  # how many to try, evenly spaced; None is all of them
    scored: int | None  # the rows of each view; None is all of them
    direction_seed: int  # draws the random direction


class DatasetSettings(Settings):
    """The settings of a `dataset` job, which draws every set of rows for one ratio and seed."""

    labels: list[str]
    shortcut: Variant
    # With "natural", the training rows are those of the input `source_trained`, a `training_set` job.
    ratio: float | Literal["natural"]
    seed: int
    sizes: dict[str, int | None]  # by set. None is all the rows that there are, and 0 sets none aside.
    refits: bool = False  # a method refits the head, so every group needs enough repair rows
    edits: bool = False  # a method needs the training rows in every form
    random_draws: int = 0  # how many times the probe rows are also built with random labels
    min_train_rows: int = 0  # with fewer natural rows, a run would end before its regulariser starts


class ProbeSettings(Settings):
    """The settings of a `probe` job, which measures CDRE. They are the keys of `CdreProbe`."""

    C: float
    standardize: bool
    test_fraction: float
    permutations: int
    deep_fraction: float
    seed: int


class MetricSettings(Settings):
    """The settings of an `own_metric` job, which applies a user's function to stored states."""

    code: str  # the hash of the user's function
    deep_fraction: float


class RepairSettings(Settings):
    """The settings of a `repair` job, which fits a new head on stored states."""

    method: Variant


class ConflictSettings(Settings):
    """The settings of a `conflict` job, which probes the states where the cue conflicts with the label."""

    C: float  # the inverse L2 strength
    standardize: bool
    folds: int
    seed: int
    has_head: bool  # whether the model's answers mean anything, so that a fault can be located


class TrainingSetSettings(Settings):
    """What the stage `training_set` is told."""

    rows: int | None  # the size of the sample that is selected from; None is all of the training rows
    labels: list[str]
    selection: str
    fraction: float
    seed: int
    validation: int = 0  # further rows, which are not trained on, for choosing among candidate settings


class EvaluationSetSettings(Settings):
    """What the stage `evaluation_set` is told."""

    set: str
    suffixes: list[str]  # added to the premise and the hypothesis
    rows: int | None  # the size of the sample; None is the whole set
    # The rest are given only if the set or the task is a user's own.
    split: str | None = None  # the split to keep
    labels: dict[str, str] = {}  # for each of the set's labels, the task's
    subcase: str | None = None  # the column that has each row's subcase


class LsSettings(Settings):
    """What the stages `separability` and `bag_of_words` are told about their probe."""

    C: float  # the inverse L2 strength
    folds: int
    seed: int
    standardize: bool = True


class FewLabelsSettings(Settings):
    """What the stage `few_labels` is told: the numbers of challenge labels to try, and how often."""

    labels: list[int]
    draws: int


class ReportSettings(Settings):
    """The settings of `aggregate`, which writes a study's tables, and of `figures`."""

    analysis: str
    runs: list[dict[str, Any]] = []  # the planned runs
    files: list[str] = []  # the tables to write
    figures: list[str] = []
    allow_gaps: bool = False  # whether to write the tables although some jobs have not finished
    targets: list[str] = []  # the only tables and figures that were asked for, if not the whole study
    style: str | None = None


def wanted_splits(source: str, splits: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Return the splits of a built-in source that a fetch requires, and those that it takes if they exist.

    Without `splits`, it requires the training split and the first evaluation split.
    """
    if splits:
        return list(splits), []
    first, *others = SOURCES[source].evaluation_splits
    return ["train", first], others
