"""The sections of an experiment's config, such as `sizes`, `training` and `probe`.

docs/configuration.md describes every key. The defaults here are those of the entanglement analysis, and
another analysis may override them.
"""

from string import Formatter
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from shortcut_probe.pipeline.config.schema import Count, Positive, Section, Seed, Several

ALL = "all"

# The size of a random sample of rows. The config's "all" becomes None, and is written out as "all" again.
SampleSize = Annotated[
    Annotated[int, Field(ge=4)] | None,
    BeforeValidator(lambda size: None if size == ALL else size),
    PlainSerializer(lambda size: size or ALL, when_used="json"),
]
# Half of the rows for each label, and half of those for each value of the cue.
BALANCED_SIZE_STEP = 4
MIN_BALANCED_SIZE = 20
BalancedCount = Annotated[int, Field(ge=MIN_BALANCED_SIZE, multiple_of=BALANCED_SIZE_STEP)]


def _check_pair_template(value: str) -> str:
    """Require the two text fields, with no format spec, conversion or attribute access on either."""
    fields = [part[1:] for part in Formatter().parse(value) if part[1] is not None]
    if sorted(fields) != [("text", "", None), ("text_pair", "", None)]:
        raise ValueError("the template must hold {text} and {text_pair} once each, and no other field.")
    return value


def _check_warmup(share: float) -> float:
    """Refuse a warm-up that is no share of the steps, such as a number of steps."""
    if not 0 <= share < 1:
        raise ValueError(
            f"this is a share of the steps, from 0 to below 1, such as 0.1. It is not {share:g}."
        )
    return share


class SetSizes(Section):
    """The section `sizes`: how many rows to use for each purpose."""

    train: SampleSize = 2000
    eval: SampleSize = 500  # of each view and each evaluation set
    track: SampleSize = 100  # of each view and set that is scored at every snapshot
    probe: BalancedCount = 100
    pool: BalancedCount = 200
    validation: BalancedCount = 200
    project: SampleSize = 30_000  # training rows in the PCA figures


class TokenKeys(Section):
    """The section `tokens`: where a text is cut, and how a pair of texts is joined for a decoder."""

    max_length: Annotated[int, Field(ge=8)] = 128
    # Evaluation sets may have a limit of their own, so that what a stress test adds is not cut.
    eval_length: Annotated[int, Field(ge=8)] | None = None
    pair_template: Annotated[str, AfterValidator(_check_pair_template)] = "{text}\n{text_pair}"


class _Recipe(Section):
    """The keys under `training` but for the learning rate. A key with `exclude_if` is dumped only if set."""

    epochs: Annotated[int, Field(ge=0)] = 3  # with 0, the model is measured as it was fetched
    batch_size: Count = 32
    accumulation: Count = 2  # batches in one optimiser step
    decay: Literal["linear", "none"] = "linear"  # of the learning rate
    # The share of the steps over which the learning rate rises.
    warmup: Annotated[float, AfterValidator(_check_warmup), Field(exclude_if=lambda share: not share)] = 0.0
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    clip_norm: Positive = 1.0
    # The rank of LoRA's adapters. 0 trains all weights.
    lora: Annotated[int, Field(ge=0, exclude_if=lambda rank: not rank)] = 0


class Training(_Recipe):
    """How one run is trained. Its fields are part of the run's cache key."""

    learning_rate: Positive = 2e-5


class TrainingKeys(_Recipe):
    """The section `training`, in which the learning rate may be a list of candidates."""

    learning_rate: Several[Positive] = [2e-5]

    @property
    def candidates(self) -> list[Training]:
        """How a run is trained with each of the learning rates."""
        recipe = self.model_dump(exclude={"learning_rate"})
        return [Training(learning_rate=rate, **recipe) for rate in self.learning_rate]


class SnapshotKeys(Section):
    """The section `snapshots`: when a model is measured during training, and on what."""

    count: Count = 10  # evenly spaced. The last is the final model.
    every: Count | None = None  # the steps between two snapshots, in place of `count`
    # Further snapshots at the highest ratio, where a shortcut is often learned in the first 10% of steps.
    steps: Several[Count] | None = None
    pooling: Literal["mean", "head"] = "mean"  # how a text's states become one vector for CDRE's probes
    sets: Several[str] | None = None  # the evaluation sets that are scored at each snapshot

    @property
    def are_asked_for(self) -> bool:
        """Whether these keys name any snapshot besides the final model."""
        return bool(self.every or self.steps or self.count > 1)


class LinearProbe(Section):
    """The keys that every linear probe has."""

    C: Positive = 1.0  # the inverse strength of the penalty, as in scikit-learn
    standardize: bool = True


class ProbeKeys(LinearProbe):
    """The section `probe`, for the probes of CDRE and of linear separability (LS)."""

    seed: Seed = 0
    # These are for CDRE.
    test_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    permutations: Count = 20  # the shuffles of the shortcut that give CDRE's null
    deep_fraction: Annotated[float, Field(gt=0, le=1)] = 1 / 3  # the share of layers that count as deep
    # These are for LS.
    folds: Annotated[int, Field(ge=2)] = 5
    layers: Literal["last", "all"] = "all"
    controls: bool = True  # whether to probe the untuned encoder, and an evaluation set's words, too


# The keys under `probe` that decide the result of each measure's job.
CDRE_KEYS = {"C", "standardize", "seed", "test_fraction", "permutations", "deep_fraction"}
LS_KEYS = {"C", "standardize", "seed", "folds"}


class InterventionKeys(Section):
    """The section `intervention`, which erases the cue's direction from one layer at a time."""

    layers: Annotated[int, Field(ge=0)] | Literal["all"] = 4  # how many, evenly spaced. 0 turns it off.
    rows: SampleSize = 100  # of each view


class FewLabelsKeys(Section):
    """The section `repair`, which refits a model's head on a few labelled rows of a challenge set."""

    challenge: str | None = None
    ordinary: str | None = None  # the set that is mixed in, and whose accuracy should be kept
    labels: Several[Annotated[int, Field(ge=12)]] = [16, 32, 64, 128, 256, 512, 1024]
    draws: Count = 5  # repeats, each with other rows
