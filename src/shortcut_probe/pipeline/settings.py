"""What the shared stages are told. A job's key is the hash of its settings."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_serializer

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.study import Training


class Settings(BaseModel):
    """The fields are what a stage reads. Further entries only tell its inputs apart in the key."""

    model_config = ConfigDict(extra="allow", frozen=True)

    @model_serializer(mode="wrap")
    def _given_only(self, dump: Any) -> dict[str, Any]:
        """A new field with a default then changes no key."""
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}


class Variant(Settings):
    """A method or a shortcut, with the version of its code."""

    name: str
    version: int
    options: dict[str, Any]
    code: str | None = None  # the hash of a user's own
    needs: str | None = None  # of a user's method


class FetchSettings(Settings):
    source: str = ""
    id: str = ""  # on the hub
    revision: str = ""
    splits: list[str] | None = None
    random: bool = False  # weights in the model's shape, in place of its own


class TokenSettings(Settings):
    max_length: int
    pair_template: str = "{text}\n{text_pair}"


class ModelSettings(Settings):
    model: str  # the key of its fetch
    tokens: TokenSettings
    labels: list[str] = []  # empty for a user's own source, which has not been read yet
    head: dict[str, str] | None = None  # given to keep the model's own head; it renames the labels
    seed: int = 0
    precision: Literal["auto", "fp32"] = "auto"


class CheckSettings(ModelSettings):
    shortcut: Variant | None = None
    eval_length: int = 0
    # Of a tuned checkpoint:
    is_like_training: bool = False  # whether the rows of `source` are like those that it was tuned on
    may_merge: bool = False  # whether all of its sets have two labels, as HANS has


class FinetuneSettings(ModelSettings):
    method: Variant
    training: Training
    snapshots: int | dict[str, int]
    extra_snapshots: list[int] = []
    fp32_snapshots: bool = False  # see early_snapshots.py


class ExtractSettings(ModelSettings):
    class Part(Settings):
        input: str  # the role of the job that has the rows
        sets: list[str]
        layers: Literal["none", "last", "all", "readout"]
        pooling: str

    readings: list[Part]


class ReportSettings(Settings):
    analysis: str
    runs: list[dict[str, Any]] = []
    files: list[str] = []
    figures: list[str] = []
    allow_gaps: bool = False
    style: str | None = None


def wanted_splits(source: str, splits: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The required and the optional ones."""
    if splits:
        return list(splits), []
    first, *others = SOURCES[source].evaluation_splits
    return ["train", first], others
