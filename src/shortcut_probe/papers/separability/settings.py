"""What this analysis's own stages are told."""

from shortcut_probe.pipeline.keys.settings import Settings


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
